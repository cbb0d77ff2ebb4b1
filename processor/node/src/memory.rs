//! The node's one memory budget, and each shard's share of it.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

const MIB: usize = 1 << 20;

pub(crate) struct Budget {
    bytes: usize,
    /// Owners and standbys.
    shards: AtomicUsize,
}

/// What one shard may hold in each place, by that place's own count, which leaves out the allocator's overhead.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub(crate) operator_caches: usize,
    /// For commits that are not on disk yet, and as much again for fjall's memtable.
    pub(crate) unsaved: usize,
    /// For all its readers.
    pub(crate) fetched: usize,
    /// What a step has yet to write. Its records take many times that while they are on their way.
    pub(crate) step: usize,
}

impl Budget {
    pub(crate) fn new(mib: Option<usize>) -> Self {
        let bytes =
            mib.map_or_else(|| available().map_or(1024 * MIB, |bytes| bytes / 2), |mib| mib.saturating_mul(MIB));
        Self { bytes, shards: AtomicUsize::new(1) }
    }

    pub(crate) fn block_cache(&self) -> usize {
        self.bytes / 4
    }

    pub(crate) fn divide_among(&self, shards: usize) {
        self.shards.store(shards.max(1), Ordering::Relaxed);
    }

    pub(crate) fn share(&self) -> Share {
        let bytes = (self.bytes - self.block_cache()) / self.shards.load(Ordering::Relaxed);
        Share {
            operator_caches: bytes / 8,
            unsaved: (bytes / 12).min(32 * MIB),
            fetched: bytes / 4,
            step: (bytes / 64).clamp(MIB / 4, 32 * MIB),
        }
    }
}

/// The least of the machine's memory and the limits of the process's control groups, of either version.
fn available() -> Option<usize> {
    let memory = fs::read_to_string("/proc/meminfo").ok()?;
    let kib: usize = memory.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mut least = kib << 10;
    for line in groups.lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let limit = |group| fs::read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok();
        least = Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).fold(least, usize::min);
    }
    Some(least)
}
