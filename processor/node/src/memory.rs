//! The node's one memory budget, and each shard's share of it.

use std::sync::atomic::{AtomicUsize, Ordering};

use trift_config::memory::{available, budget};

const MIB: usize = 1 << 20;

pub(crate) struct Budget {
    bytes: usize,
    ceiling: usize,
    /// Owners and standbys.
    shards: AtomicUsize,
}

/// What one shard may hold in each place, by that place's own count, which leaves out the allocator's overhead.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub(crate) operator_caches: usize,
    /// For commits that are not on disk yet, and half as much again for fjall's memtable. With the caches it should
    /// hold the rows of two steps, which is how long most wait for a watermark.
    pub(crate) unsaved: usize,
    /// For all its readers.
    pub(crate) fetched: usize,
    /// What a step has yet to write. Its records take several times that while they are on their way.
    pub(crate) step: usize,
}

impl Budget {
    pub(crate) fn new(mib: Option<usize>) -> Self {
        let bytes = budget(mib);
        let ceiling = (available().unwrap_or(0) / 8).max(bytes / 4);
        Self { bytes, ceiling, shards: AtomicUsize::new(1) }
    }

    pub(crate) fn block_cache(&self) -> usize {
        self.bytes / 8
    }

    /// For what a shard must hold at once, whatever its share: one key's rows, or all that one row gives.
    pub(crate) fn ceiling(&self) -> usize {
        self.ceiling
    }

    pub(crate) fn divide_among(&self, shards: usize) {
        self.shards.store(shards.max(1), Ordering::Relaxed);
    }

    pub(crate) fn share(&self) -> Share {
        let bytes = (self.bytes - self.block_cache()) / self.shards.load(Ordering::Relaxed);
        Share {
            operator_caches: bytes / 4,
            unsaved: (bytes / 7).min(96 * MIB),
            fetched: bytes / 10,
            step: (bytes / 14).clamp(MIB / 4, 32 * MIB),
        }
    }
}
