//! Reads committed records from fixed partitions, in batches.
//!
//! The wrapper crate hands over one record a call, which costs more than a job's own work. So this module calls
//! librdkafka's batch interface itself.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::ptr::NonNull;

use rdkafka::Offset;
use rdkafka::bindings as native;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::{RDKafkaMessage, RDKafkaQueue, RDKafkaRespErr};

use crate::admin::{offsets_in, partition_list};
use crate::cluster::{Cluster, Context, Error, Partition, Result};
use crate::record::Header;

/// What the library allocates for each record, besides its bytes.
const RECORD_BYTES: usize = 400;

pub struct Reader {
    queue: NonNull<RDKafkaQueue>,
    consumer: BaseConsumer,
    partitions: Vec<Partition>,
    topic_names: Vec<CString>,
    positions: Vec<i64>,
    has_met_end: Vec<bool>,
    /// Taken from the library, and not yet handed out.
    held: VecDeque<Owned>,
}

struct Owned(NonNull<RDKafkaMessage>);

impl Owned {
    fn raw(&self) -> &RDKafkaMessage {
        // SAFETY: the message lives as long as its owner.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the message's only owner.
        unsafe { native::rd_kafka_message_destroy(self.0.as_ptr()) };
    }
}

// SAFETY: librdkafka's queues and messages may be used from any thread.
unsafe impl Send for Reader {}

impl Reader {
    /// Starts reading each partition at its offset. `wake` is called, on another thread, when records have come after
    /// a fetch that gave fewer than it asked for. What is fetched ahead takes roughly `memory_bytes` at most.
    pub fn new(
        cluster: &Cluster,
        from: Vec<(Partition, i64)>,
        memory_bytes: usize,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut config = cluster.config();
        config
            // Assigning partitions needs a group's name, though the group is never joined and nothing is committed.
            .set("group.id", "_trift.reader")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("isolation.level", "read_committed")
            // Records that are gone must be reported, never skipped.
            .set("auto.offset.reset", "error")
            // Compaction can leave the end of a log without a record or a marker to move the position there.
            .set("enable.partition.eof", "true")
            .set("fetch.queue.backoff.ms", "10")
            .set("fetch.error.backoff.ms", "50")
            // Half is for the queue, and half for the answer that fills it.
            .set("queued.max.messages.kbytes", (memory_bytes >> 11).clamp(256, 32 << 10).to_string())
            .set("queued.min.messages", (memory_bytes / 2 / RECORD_BYTES).clamp(1_000, 100_000).to_string())
            .set("fetch.max.bytes", (memory_bytes / 4).clamp(1_000_000, 50 << 20).to_string());
        if cluster.is_unhurried {
            config.set("fetch.min.bytes", "65536").set("fetch.wait.max.ms", "100");
        }
        let mut consumer: BaseConsumer = config.create().to("create a Kafka client")?;
        consumer.set_nonempty_callback(wake);
        let assignment = partition_list(from.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))))?;
        consumer.assign(&assignment).to("start reading")?;
        let (partitions, positions): (Vec<_>, _) = from.into_iter().unzip();
        let topic_names = partitions.iter().map(|partition| CString::new(partition.topic.as_str()));
        let topic_names = topic_names.collect::<Result<_, _>>().to("name a topic")?;
        // SAFETY: the client is alive. The reference that this takes is given back in `drop`, before the client goes.
        let queue = unsafe { native::rd_kafka_queue_get_consumer(consumer.client().native_ptr()) };
        let queue = NonNull::new(queue).ok_or("it has no queue").to("create a Kafka client")?;
        let has_met_end = vec![false; partitions.len()];
        Ok(Self { queue, consumer, partitions, topic_names, positions, has_met_end, held: VecDeque::new() })
    }

    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    /// For each partition, the offset after all that has been fetched. It passes markers, aborted records and what
    /// compaction has removed.
    pub fn positions(&self) -> &[i64] {
        &self.positions
    }

    /// Whether a fetch has reached the partition's stable offset at some time.
    pub(crate) fn has_met_end(&self, partition: usize) -> bool {
        self.has_met_end[partition]
    }

    /// Roughly how many offsets are unread, by what the broker last said.
    pub fn backlog(&self) -> i64 {
        let unread = |((partition, name), position): ((&Partition, &CString), &i64)| {
            let (mut start, mut end) = (0, 0);
            let client = self.consumer.client().native_ptr();
            // SAFETY: every pointer is valid for the call, which only reads a cache.
            unsafe {
                native::rd_kafka_get_watermark_offsets(client, name.as_ptr(), partition.index, &mut start, &mut end)
            };
            (end - position).max(0)
        };
        self.partitions.iter().zip(&self.topic_names).zip(&self.positions).map(unread).sum()
    }

    /// Up to `limit` records that have arrived, without waiting. After an error the reader must be dropped.
    pub fn fetch(&mut self, limit: usize) -> Result<Fetched<'_>> {
        self.fetch_while(limit, |_| true)
    }

    /// As `fetch`, but it ends after the first record for which `has_room` is false.
    pub fn fetch_while(&mut self, limit: usize, mut has_room: impl FnMut(&Message<'_>) -> bool) -> Result<Fetched<'_>> {
        // While records were held, others may have come without a wake-up.
        let more_queued = !self.held.is_empty() || self.take_from_library(limit) == limit;
        let (mut records, mut run) = (Vec::with_capacity(self.held.len()), None);
        while let Some(owned) = self.held.pop_front() {
            let raw = owned.raw();
            if raw.err == RDKafkaRespErr::RD_KAFKA_RESP_ERR__PARTITION_EOF {
                if let Some(partition) = self.partition_of(raw) {
                    self.positions[partition] = self.positions[partition].max(raw.offset);
                    self.has_met_end[partition] = true;
                }
                continue;
            }
            if raw.err != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
                self.fail_unless_passing(raw)?;
                continue;
            }
            let partition = match run {
                Some((topic, index, partition)) if (topic, index) == (raw.rkt, raw.partition) => partition,
                _ => self.partition_of(raw).ok_or("a record is from no assigned partition").to("read")?,
            };
            run = Some((raw.rkt, raw.partition, partition));
            self.positions[partition] = raw.offset + 1;
            records.push(Message { owned, partition, reader: PhantomData });
            if !has_room(&records[records.len() - 1]) {
                break;
            }
        }
        // Only the library knows of the markers that it has passed, and its position includes what is held.
        if self.held.is_empty() {
            let positions = self.consumer.position().to("find how far reading has got")?;
            for (known, position) in self.positions.iter_mut().zip(offsets_in(&positions, &self.partitions)?) {
                *known = position.map_or(*known, |position| position.max(*known));
            }
        }
        Ok(Fetched { records, more: more_queued || !self.held.is_empty() })
    }

    fn take_from_library(&mut self, limit: usize) -> usize {
        let mut messages = vec![std::ptr::null_mut(); limit];
        // SAFETY: the buffer has room for `limit` pointers, and those that the call writes become ours.
        let count =
            unsafe { native::rd_kafka_consume_batch_queue(self.queue.as_ptr(), 0, messages.as_mut_ptr(), limit) };
        messages.truncate(usize::try_from(count).unwrap_or(0));
        self.held.extend(messages.into_iter().filter_map(NonNull::new).map(Owned));
        self.held.len()
    }

    fn partition_of(&self, raw: &RDKafkaMessage) -> Option<usize> {
        // SAFETY: a message keeps its topic, and so the topic's name, alive.
        let topic = NonNull::new(raw.rkt)
            .map(|topic| unsafe { CStr::from_ptr(native::rd_kafka_topic_name(topic.as_ptr())) })?;
        let mut assigned = self.partitions.iter().zip(&self.topic_names);
        assigned.position(|(partition, name)| partition.index == raw.partition && name.as_c_str() == topic)
    }

    /// The library retries a lost connection by itself. Any other error may mean that it skipped records.
    fn fail_unless_passing(&self, raw: &RDKafkaMessage) -> Result<()> {
        use RDKafkaErrorCode::{AllBrokersDown, AutoOffsetReset, BrokerTransportFailure, OperationTimedOut, Resolve};
        let what = self.partition_of(raw).map_or("read".into(), |index| {
            format!("read {} at offset {}", self.partitions[index], self.positions[index])
        });
        match RDKafkaErrorCode::from(raw.err) {
            AllBrokersDown | BrokerTransportFailure | OperationTimedOut | Resolve => Ok(()),
            AutoOffsetReset => Err(Error::new(what, Error::OUT_OF_RANGE)),
            other => Err(Error::new(what, other)),
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.held.clear();
        // SAFETY: this gives back the reference taken in `new`. No `Fetched` outlives the reader.
        unsafe { native::rd_kafka_queue_destroy(self.queue.as_ptr()) };
    }
}

/// Records in the order of their arrival, which is offset order within each partition.
pub struct Fetched<'a> {
    records: Vec<Message<'a>>,
    more: bool,
}

impl Fetched<'_> {
    pub fn records(&self) -> &[Message<'_>] {
        &self.records
    }

    /// Whether more may have arrived, in which case no wake-up will come for it.
    pub fn is_full(&self) -> bool {
        self.more
    }
}

pub struct Message<'a> {
    owned: Owned,
    partition: usize,
    reader: PhantomData<&'a mut Reader>,
}

/// It keeps the reader borrowed until the message is destroyed, which must happen before the client is.
impl Drop for Message<'_> {
    fn drop(&mut self) {}
}

impl Message<'_> {
    /// Its partition's place in [`Reader::partitions`].
    pub fn partition(&self) -> usize {
        self.partition
    }

    pub fn offset(&self) -> i64 {
        self.owned.raw().offset
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.bytes(self.owned.raw().key, self.owned.raw().key_len)
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.bytes(self.owned.raw().payload, self.owned.raw().len)
    }

    pub fn timestamp_ms(&self) -> Option<i64> {
        // SAFETY: the message is alive, and the call accepts null for the timestamp's type.
        let timestamp = unsafe { native::rd_kafka_message_timestamp(self.owned.raw(), std::ptr::null_mut()) };
        (timestamp >= 0).then_some(timestamp)
    }

    /// Whether the broker set its timestamp, and not the producer.
    pub fn has_append_time(&self) -> bool {
        use native::rd_kafka_timestamp_type_t::{RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME, RD_KAFKA_TIMESTAMP_NOT_AVAILABLE};
        let mut kind = RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the message is alive.
        unsafe { native::rd_kafka_message_timestamp(self.owned.raw(), &mut kind) };
        kind == RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME
    }

    pub fn leader_epoch(&self) -> Option<i32> {
        // SAFETY: the message is alive.
        Some(unsafe { native::rd_kafka_message_leader_epoch(self.owned.raw()) }).filter(|&epoch| epoch >= 0)
    }

    pub fn headers(&self) -> Headers<'_> {
        let mut list = std::ptr::null_mut();
        // SAFETY: the message is alive. It owns the list, and the call leaves the pointer null if there is none.
        unsafe { native::rd_kafka_message_headers(self.owned.0.as_ptr(), &mut list) };
        Headers { list: NonNull::new(list), next: 0, message: PhantomData }
    }

    fn bytes(&self, start: *mut c_void, len: usize) -> Option<&[u8]> {
        // SAFETY: a key or value that is not null has `len` bytes, which live as long as the message.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), len) })
    }
}

/// A record's headers in order, each as its name and its value.
#[derive(Clone, Copy, Default)]
pub struct Headers<'a> {
    list: Option<NonNull<native::rd_kafka_headers_t>>,
    next: usize,
    message: PhantomData<&'a Owned>,
}

impl<'a> Headers<'a> {
    /// The wrapper's own way panics on a name that is not UTF-8.
    pub(crate) fn of(message: &'a BorrowedMessage<'_>) -> Self {
        let mut list = std::ptr::null_mut();
        // SAFETY: as in `Message::headers`.
        unsafe { native::rd_kafka_message_headers(message.ptr(), &mut list) };
        Self { list: NonNull::new(list), next: 0, message: PhantomData }
    }

    pub(crate) fn copied(self) -> Vec<Header> {
        self.map(|(name, value)| (String::from_utf8_lossy(name).into(), value.map(Vec::from))).collect()
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        let (list, mut name, mut value, mut len) = (self.list?.as_ptr(), std::ptr::null(), std::ptr::null(), 0);
        // SAFETY: the list lives as long as its message, and so do the name and the `len` bytes that the call points to.
        unsafe {
            let found = native::rd_kafka_header_get_all(list, self.next, &mut name, &mut value, &mut len);
            self.next += 1;
            (found == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).then(|| {
                let value = (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), len));
                (CStr::from_ptr(name).to_bytes(), value)
            })
        }
    }
}
