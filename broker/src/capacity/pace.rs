//! Keeps a client that sends or reads slowly from holding memory that others wait for.

use std::io;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use trift_config::broker::limits::{MAX_LAG, MAX_STALL, MIN_BYTES_PER_SECOND};

use super::Tenant;

/// Follows one transfer. Bytes earn the client time and waiting for it spends that, but it cannot save much up.
pub(crate) struct Pace<'a> {
    tenant: &'a Tenant,
    credit: Duration,
}

impl<'a> Pace<'a> {
    pub(crate) fn new(tenant: &'a Tenant) -> Self {
        Self { tenant, credit: MAX_LAG }
    }

    /// Awaits one read or write, which returns how many bytes it moved.
    pub(crate) async fn step(&mut self, transfer: impl Future<Output = io::Result<usize>>) -> io::Result<usize> {
        let (start, tenant, credit) = (Instant::now(), self.tenant, self.credit);
        let lags = async {
            sleep(credit).await;
            tenant.is_in_the_way().await;
        };
        let moved = tokio::select! {
            biased;
            moved = timeout(MAX_STALL, transfer) => moved??,
            () = lags => {
                tenant.evict("it was too slow to send its request or to read its response");
                return Err(io::ErrorKind::TimedOut.into());
            }
        };
        let earned = Duration::from_micros(moved as u64 * 1_000_000 / MIN_BYTES_PER_SECOND);
        self.credit = (credit.saturating_sub(start.elapsed()) + earned).min(MAX_LAG);
        Ok(moved)
    }
}
