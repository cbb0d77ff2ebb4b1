//! A writer's connections, and its patience with the failures that an election or a restart brings.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::TRANSACTION_TIMEOUT;
use crate::cluster::{Cluster, Error, Result};
use crate::wire::{Connection, Directory, code};

/// The first and the longest pause between attempts.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(200));

/// Why an attempt failed.
#[derive(Debug)]
pub(super) enum Setback {
    /// Its outcome may be unknown, and it can be repeated.
    Passing(String),
    Final(String),
}

impl Setback {
    pub(super) fn of(topic: Option<&str>, error: i16) -> Self {
        let cause = topic.map(|topic| format!("topic `{topic}`: ")).unwrap_or_default() + &code::explain(error);
        if code::is_passing(error) { Self::Passing(cause) } else { Self::Final(cause) }
    }
}

impl From<io::Error> for Setback {
    fn from(cause: io::Error) -> Self {
        Self::Passing(cause.to_string())
    }
}

pub(super) struct Brokers {
    pub(super) cluster: Cluster,
    pub(super) directory: Directory,
    stop: Arc<AtomicBool>,
    connections: BTreeMap<String, Connection>,
}

impl Brokers {
    pub(super) fn new(cluster: &Cluster, stop: Arc<AtomicBool>) -> Self {
        let directory = Directory::new(cluster, stop.clone());
        Self { cluster: cluster.clone(), directory, stop, connections: BTreeMap::new() }
    }

    /// After a failure the connection is closed, since answers may still be due on it.
    pub(super) fn with<T>(
        &mut self,
        address: &str,
        work: impl FnOnce(&mut Connection) -> io::Result<T>,
    ) -> Result<T, Setback> {
        let outcome = match self.connections.entry(address.to_owned()) {
            Entry::Occupied(open) => work(open.into_mut()),
            Entry::Vacant(place) => {
                Connection::open_until(&self.cluster, address, self.cluster.answer_timeout, self.stop.clone())
                    .and_then(|connection| work(place.insert(connection)))
            }
        };
        outcome.map_err(|cause| {
            self.connections.remove(address);
            self.directory.suspect(address);
            Setback::Passing(format!("{address}: {cause}"))
        })
    }

    /// Repeats an attempt until it succeeds, fails for good, or has failed for as long as a transaction may last.
    pub(super) fn persist<T>(
        &mut self,
        action: &str,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Setback>,
    ) -> Result<T> {
        let (deadline, mut pause) = (Instant::now() + TRANSACTION_TIMEOUT, PAUSES.0);
        loop {
            match attempt(self) {
                Ok(outcome) => return Ok(outcome),
                Err(Setback::Passing(_)) if Instant::now() < deadline && !self.stop.load(Ordering::Relaxed) => {}
                Err(Setback::Passing(cause) | Setback::Final(cause)) => return Err(Error::new(action, cause)),
            }
            std::thread::sleep(pause);
            pause = (2 * pause).min(PAUSES.1);
        }
    }
}
