//! Reads and writes a partition of changes to state.

use std::time::Duration;

use anyhow::{Result, ensure};
use trift_client::{Cluster, OutRecord, Partition, Reader, Transaction, TransactionalWriter};
use trift_dataflow::Changes;

use super::FETCH_RECORDS;
use crate::worker::{Stop, waker};

/// What is held at once while state is read or copied.
const CHUNK_BYTES: usize = 4 << 20;
const CHUNK_RECORDS: usize = 32_768;
/// Passing a marker wakes nobody.
const TICK: Duration = Duration::from_millis(50);

pub(crate) struct Replay {
    reader: Reader,
    is_drained: bool,
}

impl Replay {
    pub(crate) fn new(cluster: &Cluster, changelog: Partition, from: i64, memory_bytes: usize) -> Result<Self> {
        Ok(Self { reader: Reader::new(cluster, vec![(changelog, from)], memory_bytes, waker())?, is_drained: false })
    }

    pub(crate) fn position(&self) -> i64 {
        self.reader.positions()[0]
    }

    pub(super) fn backlog(&self) -> i64 {
        self.reader.backlog()
    }

    /// What has arrived, after a short wait if the last call left nothing.
    pub(super) fn next(&mut self) -> Result<Changes> {
        if self.is_drained {
            std::thread::park_timeout(TICK);
        }
        let mut changes = Changes::default();
        let fetched = self.reader.fetch_while(FETCH_RECORDS, |record| {
            changes.push(record.key().unwrap_or_default(), record.value());
            changes.bytes() < CHUNK_BYTES
        })?;
        self.is_drained = !fetched.is_full();
        Ok(changes)
    }

    /// `None` once it has reached `end`.
    pub(crate) fn next_before(&mut self, end: i64, stop: &Stop) -> Result<Option<Changes>> {
        ensure!(!stop.is_asked(), "stopped while reading state");
        (self.position() < end).then(|| self.next()).transpose()
    }
}

pub(super) fn is_full(changes: &Changes) -> bool {
    changes.bytes() >= CHUNK_BYTES || changes.len() >= CHUNK_RECORDS
}

/// The commit then gives the last one's offset.
pub(super) fn send(transaction: &mut Transaction<'_>, changelog: &Partition, changes: &Changes) -> Result<()> {
    let mut changes = changes.iter().peekable();
    while let Some((key, value)) = changes.next() {
        let (topic, partition) = (changelog.topic.as_str(), Some(changelog.index));
        let record = OutRecord { topic, partition, key: Some(key), value, ..OutRecord::default() };
        if changes.peek().is_some() { transaction.send(record)? } else { transaction.send_noted(record)? }
    }
    Ok(())
}

/// Writes them in a transaction of their own, and gives the offset after them if that is known.
pub(crate) fn commit(
    writer: &mut TransactionalWriter,
    changelog: &Partition,
    changes: &Changes,
) -> Result<Option<i64>> {
    let mut transaction = writer.begin()?;
    send(&mut transaction, changelog, changes)?;
    Ok(transaction.commit()?.map(|last| last + 1))
}

/// Writes records of state to a changelog that no shard owns.
pub(crate) fn fill(
    cluster: &Cluster,
    (id, changelog): (&str, &Partition),
    mut records: impl Iterator<Item = Result<(Vec<u8>, Option<Vec<u8>>)>>,
    stop: &Stop,
) -> Result<()> {
    let mut writer = TransactionalWriter::fence(cluster, id, super::PRODUCE_BATCH_BYTES, stop.0.clone())?;
    writer.prepare_topic(&changelog.topic)?;
    loop {
        ensure!(!stop.is_asked(), "stopped while copying state");
        let mut changes = Changes::default();
        while !is_full(&changes)
            && let Some((key, value)) = records.next().transpose()?
        {
            changes.push(&key, value.as_deref());
        }
        if changes.is_empty() {
            return Ok(());
        }
        commit(&mut writer, changelog, &changes)?;
    }
}
