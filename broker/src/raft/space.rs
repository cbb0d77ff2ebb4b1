//! How much room the node's disk has left, so that writes can be refused before they fail.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use trift_config::broker::limits::{MAX_DISK_RESERVE_BYTES, MIN_DISK_RESERVE_BYTES};

use crate::env::{Access, Disk};
use crate::stored;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The first check is in the second poll, which keeps its write out of the way of the start.
const POLLS_PER_BALLAST_CHECK: u64 = 50;
/// Room that is given back when something else fills the disk, since even reads need leaders, and those need votes.
const BALLAST_BYTES: u64 = MIN_DISK_RESERVE_BYTES / 2;

/// Keeps or drops the ballast in the data folder, and returns the room that is then free. Blocks.
pub(crate) fn trim_ballast(disk: &dyn Disk, root: &Path, may_load: bool) -> io::Result<u64> {
    let (path, free) = (root.join("ballast"), disk.free_bytes(root)?);
    if free < BALLAST_BYTES / 2 && disk.remove_file(&path).is_ok() {
        return disk.free_bytes(root);
    }
    let is_loaded =
        || disk.open(&path, Access::Read).and_then(|mut file| file.size()).is_ok_and(|it| it == BALLAST_BYTES);
    if may_load && (4 * BALLAST_BYTES..u64::MAX).contains(&free) && !is_loaded() {
        // Not zeros, which some file systems keep no room for.
        let block: Vec<_> =
            (0..1u32 << 14).flat_map(|word| stored::checksum(&word.to_le_bytes()).to_le_bytes()).collect();
        disk.open(&path, Access::Create)?.write_at(0, &vec![&block[..]; BALLAST_BYTES as usize / block.len()])?;
    }
    Ok(free)
}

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

    /// `None` until the disk has told.
    pub(crate) fn free_bytes(&self) -> Option<i64> {
        (self.reserve.load(Ordering::Relaxed) > 0).then(|| self.free.load(Ordering::Relaxed).max(0))
    }

    /// Only the reserve is left, which is not for producers.
    pub(crate) fn is_low(&self) -> bool {
        self.free.load(Ordering::Relaxed) < self.reserve.load(Ordering::Relaxed) as i64
    }

    /// Only a quarter of the reserve is left, which is for votes and for cleaning.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.free.load(Ordering::Relaxed) < self.reserve.load(Ordering::Relaxed) as i64 / 4
    }

    /// Follows the file system that holds the data folder, for ever.
    pub(crate) async fn watch(&self, disk: Arc<dyn Disk>, folder: PathBuf) {
        let (mut most_free, mut was_low) = (0, false);
        for polls in 1u64.. {
            let (asked, path) = (Arc::clone(&disk), folder.clone());
            // A disk that cannot tell says so soon enough when it is written to.
            if let Ok(free) = disk.run(move || trim_ballast(&*asked, &path, polls % POLLS_PER_BALLAST_CHECK == 2)).await
            {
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
