//! How much room the node's disk has left, so that writes can be refused before they fail.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use trift_config::broker::limits::{MAX_DISK_RESERVE_BYTES, MIN_DISK_RESERVE_BYTES};

use crate::env::Disk;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Space {
    /// As last polled, less what was written since: a fast disk takes more than the reserve between two polls.
    free: AtomicI64,
    reserve: AtomicU64,
}

impl Space {
    pub(crate) fn new() -> Self {
        Self { free: AtomicI64::new(i64::MAX), reserve: AtomicU64::new(0) }
    }

    pub(crate) fn spend(&self, bytes: usize) {
        self.free.fetch_sub(bytes as i64, Ordering::Relaxed);
    }

    /// Only the reserve is left, which is not for producers.
    pub(crate) fn is_low(&self) -> bool {
        self.free.load(Ordering::Relaxed) < self.reserve.load(Ordering::Relaxed) as i64
    }

    /// Only a quarter of the reserve is left, which is for votes and for cleaning.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.free.load(Ordering::Relaxed) < self.reserve.load(Ordering::Relaxed) as i64 / 4
    }

    /// Follows the file system that holds `folder`, for ever.
    pub(crate) async fn watch(&self, disk: Arc<dyn Disk>, folder: PathBuf) {
        let (mut most_free, mut was_low) = (0, false);
        loop {
            let (asked, path) = (Arc::clone(&disk), folder.clone());
            // A disk that cannot tell says so soon enough when it is written to.
            if let Ok(free) = disk.run(move || asked.free_bytes(&path)).await {
                most_free = free.max(most_free);
                let reserve = (most_free / 16).clamp(MIN_DISK_RESERVE_BYTES, MAX_DISK_RESERVE_BYTES);
                self.free.store(free.try_into().unwrap_or(i64::MAX), Ordering::Relaxed);
                self.reserve.store(reserve, Ordering::Relaxed);
                let (is_low, folder) = (free < reserve, folder.display());
                match (std::mem::replace(&mut was_low, is_low), is_low) {
                    (false, true) => tracing::warn!(
                        "{folder} has less than {} MiB free, so producers are refused: make room, or delete records",
                        reserve >> 20
                    ),
                    (true, false) => tracing::info!("{folder} has room again"),
                    _ => {}
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
