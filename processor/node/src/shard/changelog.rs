//! Reads and writes a partition of changes to state.

use std::time::Duration;

use anyhow::{Result, ensure};
use trift_client::{Cluster, Message, OutRecord, Partition, Reader, Transaction, TransactionalWriter};
use trift_dataflow::Changes;

use super::FETCH_RECORDS;
use crate::crash;
use crate::node::unix_ms;
use crate::store::Anchor;
use crate::worker::{Stop, waker};

/// What is held at once while state is read or copied.
const CHUNK_BYTES: usize = 4 << 20;
const CHUNK_RECORDS: usize = 32_768;
/// How often a wait looks whether to stop.
const TICK: Duration = Duration::from_millis(50);

pub(crate) struct Replay {
    reader: Reader,
    is_drained: bool,
    last: Option<Anchor>,
}

impl Replay {
    pub(crate) fn new(cluster: &Cluster, changelog: Partition, from: i64, memory_bytes: usize) -> Result<Self> {
        let reader = Reader::new(cluster, vec![(changelog, from)], memory_bytes, waker())?;
        Ok(Self { reader, is_drained: false, last: None })
    }

    /// Takes the record at the offset where it starts, and says whether that is `anchor`.
    pub(super) fn starts_with(&mut self, anchor: Anchor, stop: &Stop) -> Result<bool> {
        while self.position() <= anchor.offset {
            ensure!(!stop.is_asked(), "stopped while reading state");
            let fetched = self.reader.fetch(1)?;
            match fetched.records().first() {
                Some(record) => self.last = Some(anchor_of(record)),
                None if fetched.is_full() => {}
                None => std::thread::park_timeout(TICK),
            }
        }
        Ok(self.last == Some(anchor))
    }

    /// The last record that it has given.
    pub(super) fn last(&self) -> Option<Anchor> {
        self.last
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
        self.last = fetched.records().last().map(anchor_of).or(self.last);
        Ok(changes)
    }

    /// `None` once it has reached `end`.
    pub(crate) fn next_before(&mut self, end: i64, stop: &Stop) -> Result<Option<Changes>> {
        ensure!(!stop.is_asked(), "stopped while reading state");
        (self.position() < end).then(|| self.next()).transpose()
    }
}

fn anchor_of(record: &Message<'_>) -> Anchor {
    let timestamp_ms = record.timestamp_ms().unwrap_or_default();
    Anchor::new(record.offset(), timestamp_ms, record.key().unwrap_or_default(), record.value())
}

pub(super) fn is_full(changes: &Changes) -> bool {
    changes.bytes() >= CHUNK_BYTES || changes.len() >= CHUNK_RECORDS
}

/// Ends the transaction with the changes, and gives the last record if its offset is known.
pub(super) fn commit(
    mut transaction: Transaction<'_>,
    changelog: &Partition,
    changes: &Changes,
) -> Result<Option<Anchor>> {
    let (topic, partition, timestamp_ms) = (changelog.topic.as_str(), Some(changelog.index), unix_ms());
    let record = |(key, value)| OutRecord {
        topic,
        partition,
        key: Some(key),
        value,
        timestamp_ms: Some(timestamp_ms),
        headers: &[],
    };
    // An anchor should outlast compaction. Key group 0 has the positions and watermarks, which every step rewrites.
    let last = changes.iter().enumerate().max_by_key(|(_, (key, _))| key.first() != Some(&0));
    for (place, change) in changes.iter().enumerate() {
        if last.is_some_and(|(last, _)| last != place) {
            transaction.send(record(change))?;
        }
    }
    last.map_or(Ok(()), |(_, change)| transaction.send_noted(record(change)))?;
    crash::point_after("changelog-sent", || drop(transaction.flush()));
    let offset = transaction.commit()?;
    Ok(offset.zip(last).map(|(offset, (_, (key, value)))| Anchor::new(offset, timestamp_ms, key, value)))
}

/// Writes records of state to a changelog that no shard owns.
pub(crate) fn fill(
    cluster: &Cluster,
    (id, changelog): (&str, &Partition),
    mut records: impl Iterator<Item = Result<(Vec<u8>, Option<Vec<u8>>)>>,
    stop: &Stop,
) -> Result<()> {
    let mut writer = TransactionalWriter::fence(cluster, id, super::PRODUCE_BATCH_BYTES, stop.0.clone())?;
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
        commit(writer.begin()?, changelog, &changes)?;
    }
}
