//! Writes single records and waits for each.

use std::sync::mpsc::{SyncSender, sync_channel};

use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message};
use trift_config::job::MAX_INTERNAL_RECORD_BYTES;

use crate::cluster::{Cluster, Context, Partition, Result};
use crate::persist::look_up;

pub struct Appender {
    producer: ThreadedProducer<Reply>,
}

struct Reply;

impl ClientContext for Reply {}

impl ProducerContext for Reply {
    type DeliveryOpaque = Box<SyncSender<Result<i64, KafkaError>>>;

    fn delivery(&self, result: &DeliveryResult<'_>, waiter: Self::DeliveryOpaque) {
        let _ = waiter.send(result.as_ref().map(Message::offset).map_err(|(error, _)| error.clone()));
    }
}

impl Appender {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let mut config = cluster.config();
        config
            .set("acks", "all")
            .set("linger.ms", "0")
            .set("message.timeout.ms", "15000")
            .set("message.max.bytes", MAX_INTERNAL_RECORD_BYTES.to_string());
        Ok(Self { producer: config.create_with_context(Reply).to("create a Kafka client")? })
    }

    /// Gives the record's offset. A retry may write it twice, so use this only where the last value of a key counts.
    pub fn append(&self, to: &Partition, key: &[u8], value: Option<&[u8]>) -> Result<i64> {
        let action = || format!("write to {to}");
        look_up(self.producer.client(), &to.topic)?;
        let (waiter, reply) = sync_channel(1);
        let mut record = BaseRecord::with_opaque_to(&to.topic, Box::new(waiter)).partition(to.index).key(key);
        record.payload = value;
        self.producer.send(record).map_err(|(error, _)| error).to(action())?;
        reply.recv().to(action())?.to(action())
    }
}
