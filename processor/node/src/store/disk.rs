//! One fjall database, from its opening until its first failure.
//!
//! fjall takes no write after one has failed, and a damaged table stays damaged. So after any failure nothing more is
//! read or written, and the node makes a new database.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use fjall::config::PartitioningPolicy;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};

/// The least that fjall takes. A restart reads its journals into memory.
const JOURNAL_BYTES: u64 = 64 << 20;

/// Out of reach, as a store rotates its own memtable. Beyond it each commit would queue a request for fjall's worker,
/// and a lone worker blocks for ever on its own full queue.
const MEMTABLE_BYTES: u64 = 1 << 30;

/// One fewer than makes fjall's own commit wait, which it does for ever if the flush then fails.
const UNFLUSHED_MEMTABLES: usize = 3;

/// With more new tables than this, writes take the journal's way, on which fjall holds them back until it has compacted.
const UNCOMPACTED_TABLES: usize = 12;

/// A key and its value, which is empty for a deletion.
type Write<'a> = (&'a [u8], &'a [u8]);

pub(super) struct Disk {
    pub(super) database: Database,
    pub(super) path: PathBuf,
    failure: OnceLock<String>,
}

impl Disk {
    pub(super) fn open(path: &Path, cache_bytes: usize) -> Result<Self> {
        let builder = Database::builder(path).cache_size(cache_bytes as u64).max_journaling_size(JOURNAL_BYTES);
        // The first of several workers spins for as long as the others all compact, which takes a core. With only
        // one, a flush waits for a compaction, and that holds back a shard which writes faster than it.
        let has_cores_to_spare = std::thread::available_parallelism().is_ok_and(|cores| cores.get() >= 4);
        let database = if has_cores_to_spare { builder } else { builder.worker_threads(1) }.open()?;
        Ok(Self { database, path: path.into(), failure: OnceLock::new() })
    }

    pub(super) fn keyspace(&self, name: &str) -> Result<Keyspace> {
        self.check()?;
        // A large table's filter or index, if whole, would not fit the block cache, and be read again for each key.
        let partitioned = || PartitioningPolicy::new([false, true]);
        let options = || {
            let options = KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES);
            options.filter_block_partitioning_policy(partitioned()).index_block_partitioning_policy(partitioned())
        };
        self.wrote(self.database.keyspace(name, options))
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.database.list_keyspace_names().iter().map(|name| name.to_string()).collect()
    }

    /// Writes all or nothing, through the journal and the memtable.
    pub(super) fn commit<'a>(&self, keyspace: &Keyspace, writes: impl Iterator<Item = Write<'a>>) -> Result<()> {
        self.await_flushes(keyspace)?;
        let mut batch = self.database.batch();
        for (key, stored) in writes {
            if stored.is_empty() { batch.remove(keyspace, key) } else { batch.insert(keyspace, key, stored) }
        }
        self.wrote(batch.commit())
    }

    pub(super) fn may_ingest(&self, keyspace: &Keyspace) -> bool {
        keyspace.l0_table_count() < UNCOMPACTED_TABLES
    }

    /// Writes all or nothing, straight to a table. That costs several syncs, and far less for each key. Keys must rise.
    pub(super) fn ingest<'a>(&self, keyspace: &Keyspace, mut writes: impl Iterator<Item = Write<'a>>) -> Result<()> {
        self.wrote(keyspace.start_ingestion().and_then(|mut table| {
            writes.try_for_each(|(key, stored)| match stored.is_empty() {
                true => table.write_tombstone(key),
                false => table.write(key, stored),
            })?;
            table.finish()
        }))
    }

    fn await_flushes(&self, keyspace: &Keyspace) -> Result<()> {
        while keyspace.sealed_memtable_count() >= UNFLUSHED_MEMTABLES {
            // Only a write tells of a flush that has failed.
            self.wrote(self.database.persist(PersistMode::Buffer))?;
            std::thread::sleep(Duration::from_millis(10));
        }
        self.check()
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| bail!("{failure}"))
    }

    /// Takes the outcome of a read.
    pub(super) fn read<T>(&self, outcome: Result<T, impl Display>) -> Result<T> {
        outcome.map_err(|cause| self.fail(format!("cannot read local state: {cause}")))
    }

    /// Takes the outcome of a write.
    pub(super) fn wrote<T>(&self, outcome: Result<T, impl Display>) -> Result<T> {
        outcome.map_err(|cause| self.fail(format!("cannot write local state: {cause}")))
    }

    fn fail(&self, failure: String) -> anyhow::Error {
        anyhow!("{}", self.failure.get_or_init(|| failure))
    }
}
