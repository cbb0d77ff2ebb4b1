//! A deployed job's `filesystem` sink. Rows wait in the shard's state, and so outlive its disk.
//!
//! A commit seals the rows that wait, under a name. Only then are the files written, and a later commit deletes the
//! rows. Whoever finds sealed rows writes the same files under the same names, so a crash repeats nothing.
//!
//! No image carries these rows. So a shard that is halted seals and writes them before it says that it is.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use trift_config::job::MAX_ROW_BYTES;
use trift_connectors::{PartFiles, RecordLayout, Rolling, folders_of};
use trift_dataflow::{Batch, Changes, Keyspace, RowDecoder, Store, encode_rows};

use crate::node::unix_ms;

const HEAD: &[u8] = &[0];
/// Then the entry's number. Its value is rows, each after its weight and its length as big-endian numbers of 8 bytes.
const ROWS: u8 = 1;
const ENTRY_BYTES: usize = 512 << 10;

/// Stored as JSON.
#[derive(Serialize, Deserialize)]
struct Head {
    name: String,
    opened_ms: i64,
    entries: Range<u64>,
    bytes: u64,
    /// The table's folder when it was sealed.
    sealed_for: Option<PathBuf>,
}

pub(super) struct FileSink {
    keyspace: Keyspace,
    folder: PathBuf,
    layout: RecordLayout,
    rolling: Rolling,
    head: Option<Head>,
    /// This step's entries.
    new: Vec<Vec<u8>>,
    /// Those whose files have been written, and that are still stored.
    published: Range<u64>,
}

fn entry_name(number: u64) -> Vec<u8> {
    [&[ROWS][..], &number.to_be_bytes()].concat()
}

impl FileSink {
    pub(super) fn open(
        keyspace: Keyspace,
        folder: &Path,
        layout: &RecordLayout,
        rolling: Rolling,
        store: &dyn Store,
    ) -> Result<Self> {
        let head = store.get(&keyspace.store_key(HEAD))?.map(|stored| serde_json::from_slice(&stored)).transpose()?;
        let mut sink = Self {
            keyspace,
            folder: folder.into(),
            layout: layout.clone(),
            rolling,
            head,
            new: Vec::new(),
            published: 0..0,
        };
        sink.publish(store, true).map(|()| sink)
    }

    /// Gives the rows that it cannot take, and why.
    pub(super) fn write(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>> {
        let (encoded, mut refused) = (encode_rows(batch.rows.columns(), batch.len())?, Vec::new());
        for (place, folder) in folders_of(&self.layout, &batch.rows).into_iter().enumerate() {
            let row = encoded.value(place);
            let too_large = || format!("it has {} bytes, over the limit of {MAX_ROW_BYTES}", row.len());
            if let Some(reason) = folder.err().or_else(|| (row.len() > MAX_ROW_BYTES).then(too_large)) {
                refused.push((place, reason));
                continue;
            }
            let mut entry = self.new.pop_if(|entry| entry.len() < ENTRY_BYTES).unwrap_or_default();
            entry.extend([batch.weight(place), row.len() as i64].map(i64::to_be_bytes).as_flattened());
            entry.extend_from_slice(row);
            self.new.push(entry);
        }
        Ok(refused)
    }

    pub(super) fn bytes(&self) -> usize {
        self.new.iter().map(Vec::len).sum()
    }

    pub(super) fn has_waiting_rows(&self) -> bool {
        self.head.is_some()
    }

    pub(super) fn forget_published(&mut self, changes: &mut Changes) {
        self.delete_entries(changes, true);
    }

    fn delete_entries(&mut self, changes: &mut Changes, with_head: bool) {
        if with_head && !self.published.is_empty() {
            changes.write(0, self.keyspace, HEAD, None);
        }
        self.published.by_ref().for_each(|number| changes.write(0, self.keyspace, &entry_name(number), None));
    }

    pub(super) fn checkpoint(&mut self, changes: &mut Changes, must_roll: bool) -> Result<()> {
        let (now_ms, next, has_changed) = (unix_ms(), self.published.end, !self.new.is_empty());
        // New rows bring a head of their own.
        self.delete_entries(changes, !has_changed);
        for entry in self.new.drain(..) {
            let head = self.head.get_or_insert_with(|| {
                let name = format!("part-{:016}-{:016x}", now_ms * 1000, rand::random::<u64>());
                Head { name, opened_ms: now_ms, entries: next..next, bytes: 0, sealed_for: None }
            });
            changes.write(0, self.keyspace, &entry_name(head.entries.end), Some(&entry));
            (head.entries.end, head.bytes) = (head.entries.end + 1, head.bytes + entry.len() as u64);
        }
        let is_old = |head: &Head| u128::from(now_ms.abs_diff(head.opened_ms)) >= self.rolling.interval.as_millis();
        let due = self.head.as_mut().filter(|head| must_roll || head.bytes >= self.rolling.bytes || is_old(head));
        let is_sealed = due.map(|head| head.sealed_for = Some(self.folder.clone())).is_some();
        if has_changed || is_sealed {
            changes.write(0, self.keyspace, HEAD, self.head.as_ref().map(serde_json::to_vec).transpose()?.as_deref());
        }
        Ok(())
    }

    /// Writes the files of the rows that a commit has sealed, if any.
    pub(super) fn publish(&mut self, store: &dyn Store, is_repeat: bool) -> Result<()> {
        let Some(head) = self.head.take_if(|head| head.sealed_for.is_some()) else { return Ok(()) };
        // The former owner may have written them, and no stored path says where this node writes.
        let former = head.sealed_for.as_ref().filter(|folder| **folder != self.folder);
        former.inspect(|former| tracing::warn!("the file {} may be in {} too", head.name, former.display()));
        let write = || {
            let mut files = PartFiles::new(&self.folder, &head.name, &self.layout)?;
            if is_repeat {
                files.remove_former_drafts();
            }
            for number in head.entries.clone() {
                let entry = store.get(&self.keyspace.store_key(&entry_name(number)))?;
                files.write(&self.decode(&entry.context("rows that wait for a file are missing")?)?)?;
            }
            anyhow::Ok(files.settle().and_then(|()| files.publish(&mut Vec::new()))?)
        };
        write().with_context(|| format!("cannot write {}", self.folder.display()))?;
        self.published = head.entries;
        Ok(())
    }

    fn decode(&self, mut entry: &[u8]) -> Result<Batch> {
        let (mut rows, mut weights) = (RowDecoder::for_schema(&self.layout.schema)?, Vec::new());
        while !entry.is_empty() {
            let mut number = || Some(i64::from_be_bytes(*entry.split_off(..8)?.first_chunk()?));
            let framed =
                number().zip(number()).and_then(|(weight, len)| Some((weight, entry.split_off(..len as usize)?)));
            let (weight, row) = framed.context("rows that wait for a file are damaged")?;
            rows.push(row)?;
            weights.push(weight);
        }
        let rows = RecordBatch::try_new(self.layout.schema.clone(), rows.finish()?)?;
        Ok(Batch { rows, weights: Some(weights.into()), origins: None })
    }
}
