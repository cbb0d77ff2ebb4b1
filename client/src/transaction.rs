//! Writes records in transactions.
//!
//! The wrapper crate's commit polls for 100 ms, so the calls that wait go straight to librdkafka.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rdkafka::bindings as native;
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafka;
use rdkafka::{ClientContext, Message};
use trift_config::job::MAX_INTERNAL_RECORD_BYTES;

use crate::cluster::{Cluster, Context, Error, Result};
use crate::persist::look_up;
use crate::record::Header;

/// The broker aborts a transaction that is open for longer, so that a dead writer blocks readers no longer than this.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);
/// Calls wait in slices of this length, in order to notice a request to stop.
const SLICE_MS: i32 = 2000;

/// After any error the writer must be dropped. The next one with its id settles what it left open.
pub struct TransactionalWriter {
    producer: ThreadedProducer<Deliveries>,
    stop: Arc<AtomicBool>,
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

impl<'a> OutRecord<'a> {
    /// Its delivery is reported with `tag`.
    pub(crate) fn tagged(self, tag: usize) -> BaseRecord<'a, [u8], [u8], usize> {
        let Self { topic, partition, key, value, timestamp_ms, headers } = self;
        let add = |list: OwnedHeaders, (name, value): &Header| {
            list.insert(rdkafka::message::Header { key: name, value: value.as_ref() })
        };
        let headers = (!headers.is_empty()).then(|| headers.iter().fold(OwnedHeaders::new(), add));
        BaseRecord { topic, partition, key, payload: value, timestamp: timestamp_ms, headers, delivery_opaque: tag }
    }
}

struct Deliveries {
    /// The offset of the last record that the caller asked to know of, or -1.
    noted_offset: AtomicI64,
    first_failure: OnceLock<String>,
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    /// 1 for a record whose offset is wanted.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, noted: usize) {
        match result {
            Ok(message) if noted == 1 => self.noted_offset.store(message.offset(), Ordering::SeqCst),
            Ok(_) => {}
            Err((error, message)) => {
                self.first_failure.get_or_init(|| format!("topic `{}`: {error}", message.topic()));
            }
        }
    }
}

impl TransactionalWriter {
    /// Fences every earlier writer with this id, and ends its open transaction.
    ///
    /// No batch of several records exceeds `batch_bytes`. Once `stop` is set, a call that has to wait gives up.
    pub fn fence(cluster: &Cluster, id: &str, batch_bytes: usize, stop: Arc<AtomicBool>) -> Result<Self> {
        let mut config = cluster.config();
        config
            .set("transactional.id", id)
            .set("transaction.timeout.ms", TRANSACTION_TIMEOUT.as_millis().to_string())
            .set("partitioner", "murmur2_random")
            .set("message.max.bytes", MAX_INTERNAL_RECORD_BYTES.to_string())
            .set("batch.size", batch_bytes.max(1).to_string())
            .set("batch.num.messages", "100000")
            // The caller bounds what one transaction holds.
            .set("queue.buffering.max.messages", "0")
            .set("queue.buffering.max.kbytes", i32::MAX.to_string());
        let deliveries = Deliveries { noted_offset: AtomicI64::new(-1), first_failure: OnceLock::new() };
        let writer = Self { producer: config.create_with_context(deliveries).to("create a Kafka client")?, stop };
        // The library asks for the coordinator on a half-second timer unless it has a connection already.
        writer.producer.client().fetch_cluster_id(Duration::from_millis(SLICE_MS as u64));
        // SAFETY: `call` passes a live client.
        writer.call("take over a transactional id", |client| unsafe {
            native::rd_kafka_init_transactions(client, SLICE_MS)
        })?;
        Ok(writer)
    }

    /// Looks a topic up ahead of its first record, which would otherwise wait for the library's once-a-second scan.
    pub fn prepare_topic(&self, topic: &str) -> Result<()> {
        look_up(self.producer.client(), topic)
    }

    pub fn begin(&mut self) -> Result<Transaction<'_>> {
        self.producer.context().noted_offset.store(-1, Ordering::SeqCst);
        self.producer.begin_transaction().to("begin a transaction")?;
        Ok(Transaction { writer: self })
    }

    /// Repeats a call of the transactional interface for as long as it says that it can be resumed.
    fn call(&self, action: &str, call: impl Fn(*mut RDKafka) -> *mut native::rd_kafka_error_t) -> Result<()> {
        let deadline = Instant::now() + TRANSACTION_TIMEOUT;
        loop {
            let error = call(self.producer.client().native_ptr());
            if error.is_null() {
                return Ok(());
            }
            // SAFETY: the error is ours and not null. Its text is copied before it is destroyed.
            let (retriable, cause) = unsafe {
                let cause = CStr::from_ptr(native::rd_kafka_error_string(error)).to_string_lossy().into_owned();
                let retriable = native::rd_kafka_error_is_retriable(error) != 0;
                native::rd_kafka_error_destroy(error);
                (retriable, cause)
            };
            if !retriable || Instant::now() > deadline || self.stop.load(Ordering::Relaxed) {
                return Err(Error::new(action, self.producer.context().first_failure.get().unwrap_or(&cause)));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

pub struct Transaction<'a> {
    writer: &'a TransactionalWriter,
}

impl Transaction<'_> {
    pub fn send(&mut self, record: OutRecord<'_>) -> Result<()> {
        self.enqueue(record, 0)
    }

    /// As `send`, and the commit gives the record's offset.
    pub fn send_noted(&mut self, record: OutRecord<'_>) -> Result<()> {
        self.enqueue(record, 1)
    }

    fn enqueue(&mut self, record: OutRecord<'_>, noted: usize) -> Result<()> {
        let topic = record.topic;
        self.writer.producer.send(record.tagged(noted)).map_err(|(error, _)| {
            let earlier = self.writer.producer.context().first_failure.get().cloned();
            Error::new(format_args!("write to topic `{topic}`"), earlier.unwrap_or_else(|| error.to_string()))
        })
    }

    /// Gives the noted record's offset, unless there is none or the broker took it for a duplicate.
    /// After an error the outcome is unknown.
    pub fn commit(self) -> Result<Option<i64>> {
        // SAFETY: `call` passes a live client.
        let commit = |client| unsafe { native::rd_kafka_commit_transaction(client, SLICE_MS) };
        self.writer.call("commit a transaction", commit)?;
        let noted = self.writer.producer.context().noted_offset.load(Ordering::SeqCst);
        Ok((noted >= 0).then_some(noted))
    }
}
