//! Repeats a request until it has found the broker that can answer it.
//!
//! librdkafka sends a request where its cached metadata points. If that broker is dead it waits out the whole timeout,
//! and leaves the cache as it was for the next request. So each attempt is short, and fresh metadata follows a failure.

use std::time::{Duration, Instant};

use rdkafka::client::{Client, ClientContext};

use crate::cluster::{Context, Result};

/// Several elections' worth, and short enough for a REST request to wait for.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

const FIRST_TIMEOUT: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(50);

/// `attempt` is given its timeout, and must be safe to repeat. No attempt begins after `patience`.
pub(crate) fn persist<T>(
    client: &Client<impl ClientContext>,
    patience: Duration,
    attempt: impl FnMut(Duration) -> Result<T>,
) -> Result<T> {
    // If this fails, so will the next attempt, and with a more telling error.
    repeat(patience, attempt, |timeout| drop(client.fetch_metadata(None, timeout)))
}

/// Has a producer look a topic up. Its first record would otherwise wait for the library's once-a-second scan.
pub(crate) fn look_up(client: &Client<impl ClientContext>, topic: &str) -> Result<()> {
    let attempt = |timeout| client.fetch_metadata(Some(topic), timeout).to(format_args!("look up topic `{topic}`"));
    repeat(PATIENCE, attempt, drop).map(drop)
}

fn repeat<T>(
    patience: Duration,
    mut attempt: impl FnMut(Duration) -> Result<T>,
    mut refresh: impl FnMut(Duration),
) -> Result<T> {
    let (deadline, mut timeout) = (Instant::now() + patience, FIRST_TIMEOUT);
    loop {
        let started = Instant::now();
        let outcome = attempt(timeout);
        if outcome.is_ok() || Instant::now() >= deadline {
            return outcome;
        }
        // The broker may be slow rather than dead.
        if started.elapsed() > timeout / 2 {
            timeout *= 2;
        } else {
            std::thread::sleep(PAUSE);
        }
        refresh(timeout / 2);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::cluster::Error;

    #[test]
    fn a_request_to_a_dead_broker_is_repeated_with_fresh_metadata_and_more_time() {
        let knows_the_leader = Cell::new(false);
        let attempt = |timeout| {
            if knows_the_leader.get() {
                return Ok(timeout);
            }
            std::thread::sleep(timeout);
            Err(Error::new("ask", "timed out"))
        };
        let timeout = repeat(Duration::from_secs(600), attempt, |_| knows_the_leader.set(true));
        assert_eq!(timeout.unwrap(), 2 * FIRST_TIMEOUT);
    }

    #[test]
    fn a_lasting_failure_is_reported() {
        let outcome = repeat::<()>(2 * PAUSE, |_| Err(Error::new("ask", "refused")), drop);
        assert_eq!(outcome.unwrap_err().to_string(), "cannot ask: refused");
    }
}
