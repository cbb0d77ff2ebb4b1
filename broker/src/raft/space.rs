//! How much room the node's disk has left, so that writes can be refused before they fail.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use trift_config::broker::limits::{MAX_DISK_RESERVE_BYTES, MIN_DISK_RESERVE_BYTES};

use crate::env::Disk;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Space {
    is_low: AtomicBool,
    is_exhausted: AtomicBool,
}

impl Space {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// Only the reserve is left, which is not for producers.
    pub(crate) fn is_low(&self) -> bool {
        self.is_low.load(Ordering::Relaxed)
    }

    /// Only a quarter of the reserve is left, which is for votes and for cleaning.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.is_exhausted.load(Ordering::Relaxed)
    }

    /// Follows the file system that holds `folder`, for ever.
    pub(crate) async fn watch(&self, disk: Arc<dyn Disk>, folder: PathBuf) {
        let mut most_free = 0;
        loop {
            let (asked, path) = (Arc::clone(&disk), folder.clone());
            // A disk that cannot tell says so soon enough when it is written to.
            if let Ok(free) = disk.run(move || asked.free_bytes(&path)).await {
                most_free = free.max(most_free);
                let reserve = (most_free / 16).clamp(MIN_DISK_RESERVE_BYTES, MAX_DISK_RESERVE_BYTES);
                self.is_exhausted.store(free < reserve / 4, Ordering::Relaxed);
                let (is_low, folder) = (free < reserve, folder.display());
                match (self.is_low.swap(is_low, Ordering::Relaxed), is_low) {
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
