//! Writes records in transactions, on the caller's thread.
//!
//! librdkafka takes microseconds and hundreds of bytes for each record, and a job's changelog has millions. Here a record
//! goes straight into its batch.

mod brokers;
mod coordinator;
mod delivery;
#[cfg(test)]
mod tests;
mod topic;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use trift_records::{Header, Origin, TRANSACTIONAL};

use self::brokers::Brokers;
use self::coordinator::Coordinator;
use self::delivery::{Delivery, Queue};
use self::topic::Topic;
use crate::cluster::{Cluster, Error, Result};

/// The broker aborts a transaction that is open for longer, so that a dead writer blocks readers no longer than this.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);

/// After any error the writer must be dropped. The next one with its id settles what it left open.
pub struct TransactionalWriter {
    brokers: Brokers,
    coordinator: Coordinator,
    topics: Vec<Topic>,
    batch_bytes: usize,
    /// A transaction has begun, and is not known to have committed.
    is_unsettled: bool,
}

#[derive(Clone, Copy, Default)]
pub struct OutRecord<'a> {
    pub topic: &'a str,
    /// `None` places it as Java's client would.
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// `None` is the time of writing.
    pub timestamp_ms: Option<i64>,
    pub headers: &'a [Header],
}

impl TransactionalWriter {
    /// Fences every earlier writer with this id, and ends its open transaction.
    ///
    /// No batch of several records exceeds `batch_bytes`. Once `stop` is set, a call that has to wait gives up.
    pub fn fence(cluster: &Cluster, id: &str, batch_bytes: usize, stop: Arc<AtomicBool>) -> Result<Self> {
        Self::fence_for(TRANSACTION_TIMEOUT, cluster, id, batch_bytes, stop)
    }

    /// The same, for transactions that may last `timeout`.
    pub fn fence_for(
        timeout: Duration,
        cluster: &Cluster,
        id: &str,
        batch_bytes: usize,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        let (mut brokers, mut coordinator) = (Brokers::new(cluster, stop), Coordinator::new(id));
        brokers.persist("take over a transactional id", |brokers| coordinator.init(brokers, timeout))?;
        Ok(Self { brokers, coordinator, topics: Vec::new(), batch_bytes, is_unsettled: false })
    }

    pub fn begin(&mut self) -> Result<Transaction<'_>> {
        if std::mem::replace(&mut self.is_unsettled, true) {
            return Err(Error::new("begin a transaction", "the last one did not commit"));
        }
        // If this fails, so will the write, and with a more telling error.
        self.topics.iter_mut().filter(|it| it.is_old()).for_each(|topic| drop(topic.refresh(&mut self.brokers)));
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let added = BTreeSet::new();
        Ok(Transaction {
            writer: self,
            now_ms,
            latest_topic: 0,
            added,
            noted: None,
            noted_offset: None,
            has_failed: false,
        })
    }

    fn place_of(&mut self, name: &str) -> Result<usize> {
        if let Some(place) = self.topics.iter().position(|topic| topic.name == name) {
            return Ok(place);
        }
        self.topics.push(self.brokers.persist("look up a topic", |brokers| Topic::look_up(name, brokers))?);
        Ok(self.topics.len() - 1)
    }

    /// Gives the drafts their sequences. The queues are in the order of their topics.
    fn seal(&mut self) -> Vec<Queue> {
        let (Coordinator { producer_id, producer_epoch, .. }, mut queues) = (&self.coordinator, Vec::new());
        let (producer_id, producer_epoch) = (*producer_id, *producer_epoch);
        for (place, topic) in self.topics.iter_mut().enumerate() {
            for index in topic.written.drain(..) {
                let partition = &mut topic.partitions[index];
                let batches = std::mem::take(&mut partition.drafts).into_iter().map(|draft| {
                    let (base_sequence, count) = (partition.next_sequence, draft.count());
                    partition.next_sequence = base_sequence.wrapping_add(count) & i32::MAX;
                    draft
                        .finish(Origin { attributes: TRANSACTIONAL, producer_id, producer_epoch, base_sequence }, count)
                });
                queues.push(Queue { topic: place, partition: index, batches: batches.collect(), offsets: Vec::new() });
            }
        }
        queues
    }
}

pub struct Transaction<'a> {
    writer: &'a mut TransactionalWriter,
    now_ms: i64,
    latest_topic: usize,
    /// The topics' places and the partitions that the coordinator knows of.
    added: BTreeSet<(usize, usize)>,
    noted: Option<Noted>,
    noted_offset: Option<i64>,
    has_failed: bool,
}

/// Where a record is among the drafts.
struct Noted {
    topic: usize,
    partition: usize,
    batch: usize,
    record: i32,
}

impl Transaction<'_> {
    /// Keeps the record until the next flush or the commit.
    #[inline]
    pub fn send(&mut self, record: OutRecord<'_>) -> Result<()> {
        self.push(&record).map(drop)
    }

    /// As `send`, and the commit gives the record's offset.
    pub fn send_noted(&mut self, record: OutRecord<'_>) -> Result<()> {
        let (partition, topic) = (self.push(&record)?, self.latest_topic);
        let drafts = &self.writer.topics[topic].partitions[partition].drafts;
        self.noted =
            drafts.last().map(|it| Noted { topic, partition, batch: drafts.len() - 1, record: it.count() - 1 });
        Ok(())
    }

    fn push(&mut self, record: &OutRecord<'_>) -> Result<usize> {
        let writer = &mut *self.writer;
        let had_failed = std::mem::replace(&mut self.has_failed, true);
        if writer.topics.get(self.latest_topic).is_none_or(|topic| topic.name != record.topic) {
            self.latest_topic = writer.place_of(record.topic)?;
        }
        let partition = writer.topics[self.latest_topic].push(record, self.now_ms, writer.batch_bytes);
        let lacking = || Error::new(format_args!("write to topic `{}`", record.topic), "it has no such partition");
        partition.ok_or_else(lacking).inspect(|_| self.has_failed = had_failed)
    }

    /// Returns once the brokers have acknowledged every record so far.
    pub fn flush(&mut self) -> Result<()> {
        const ACTION: &str = "write in a transaction";
        if std::mem::replace(&mut self.has_failed, true) {
            return Err(Error::new(ACTION, "some of its records may be missing"));
        }
        let mut queues = self.writer.seal();
        let TransactionalWriter { brokers, coordinator, topics, .. } = self.writer;
        let new: Vec<_> = queues.iter().filter(|queue| self.added.insert((queue.topic, queue.partition))).collect();
        let new = new.chunk_by(|one, next| one.topic == next.topic).map(|queues| {
            (topics[queues[0].topic].name.as_str(), queues.iter().map(|queue| queue.partition as i32).collect())
        });
        let new: Vec<_> = new.collect();
        if !new.is_empty() {
            brokers.persist(ACTION, |brokers| coordinator.add(brokers, &new))?;
        }
        let mut delivery = Delivery { transactional_id: &coordinator.id, topics, queues: &mut queues };
        brokers.persist(ACTION, |brokers| delivery.attempt(brokers))?;
        if let Some(noted) = self.noted.take() {
            let queue = queues.iter().find(|queue| (queue.topic, queue.partition) == (noted.topic, noted.partition));
            self.noted_offset =
                queue.and_then(|it| it.offsets[noted.batch]).map(|first| first + i64::from(noted.record));
        }
        self.has_failed = false;
        Ok(())
    }

    /// Gives the noted record's offset, unless there is none or the broker took it for a duplicate.
    /// After an error the outcome is unknown.
    pub fn commit(mut self) -> Result<Option<i64>> {
        self.flush()?;
        let TransactionalWriter { brokers, coordinator, is_unsettled, .. } = self.writer;
        if !self.added.is_empty() {
            brokers.persist("commit a transaction", |brokers| coordinator.commit(brokers))?;
        }
        *is_unsettled = false;
        Ok(self.noted_offset)
    }
}
