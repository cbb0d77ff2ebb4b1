//! A shard's state on disk at one instant.

use std::sync::Arc;

use anyhow::{Context, Result};
use fjall::Readable;
use trift_dataflow::{Entry, Store};

use super::disk::Disk;
use super::stamps::unstamped;

#[derive(Clone)]
pub(crate) struct Snapshot {
    snapshot: fjall::Snapshot,
    keyspace: fjall::Keyspace,
    disk: Arc<Disk>,
}

impl Snapshot {
    pub(super) fn new(disk: &Arc<Disk>, keyspace: &fjall::Keyspace) -> Self {
        Self { snapshot: disk.database.snapshot(), keyspace: keyspace.clone(), disk: disk.clone() }
    }

    /// In key order, the entries that begin with `prefix` and are not before `from`.
    pub(crate) fn entries(&self, prefix: &[u8], from: &[u8]) -> impl Iterator<Item = Result<Entry>> + use<> {
        self.stored(prefix, from).map(|entry| {
            let (key, stored) = entry?;
            Ok((key.to_vec(), bare_value(&stored).context("a stored value is too short")?))
        })
    }

    /// The same as changelog records: each key with its key group, and each value with its stamp.
    pub(crate) fn records(&self, prefix: &[u8], from: &[u8]) -> impl Iterator<Item = Result<Entry>> + use<> {
        self.stored(prefix, from).map(|entry| {
            let (key, stored) = entry?;
            let (key_group, value) = stored.split_at_checked(1).context("a stored value is too short")?;
            Ok(([key_group, &key].concat(), value.to_vec()))
        })
    }

    fn stored(&self, prefix: &[u8], from: &[u8]) -> impl Iterator<Item = Result<fjall::KvPair>> + use<> {
        let in_prefix = from <= prefix || from.starts_with(prefix);
        let start = std::ops::Bound::Included(from.max(prefix).into());
        // With an end, the scan need not pass over the deletions that follow the prefix.
        let range =
            in_prefix.then(|| self.snapshot.range(&self.keyspace, (start, fjall::util::prefix_to_range(prefix).1)));
        let disk = self.disk.clone();
        range.into_iter().flatten().map(move |entry| disk.read(entry.into_inner()))
    }
}

impl Store for Snapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, trift_dataflow::Error> {
        let stored = self.disk.read(self.snapshot.get(&self.keyspace, key)).map_err(store_error)?;
        Ok(stored.and_then(|stored| bare_value(&stored)))
    }

    fn scan(&self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<Entry>, trift_dataflow::Error> {
        self.entries(prefix, from).take(limit).collect::<Result<_>>().map_err(store_error)
    }
}

pub(super) fn bare_value(stored: &[u8]) -> Option<Vec<u8>> {
    unstamped(stored.get(1..)?)
}

pub(super) fn store_error(error: anyhow::Error) -> trift_dataflow::Error {
    let text = format!("{error:#}");
    trift_dataflow::Error::Store(text.trim_start_matches("cannot read local state: ").into())
}
