//! Creating, filling and reading topics with librdkafka.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use super::PATIENCE;

pub(crate) struct Kafka {
    pub(crate) address: String,
}

impl Kafka {
    pub(crate) fn new(address: &str) -> Self {
        Self { address: address.to_owned() }
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("reconnect.backoff.max.ms", "500");
        config
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    pub(crate) fn create_topic(&self, name: &str, partitions: i32) {
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        block_on(self.admin().create_topics([&topic], &options)).unwrap().remove(0).unwrap();
    }

    pub(crate) fn delete_topic(&self, name: &str) {
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        block_on(self.admin().delete_topics(&[name], &options)).unwrap().remove(0).unwrap();
    }

    pub(crate) fn topics(&self) -> BTreeSet<String> {
        let metadata = self.admin().inner().fetch_metadata(None, PATIENCE).unwrap();
        metadata.topics().iter().map(|topic| topic.name().to_owned()).collect()
    }

    pub(crate) fn writer(&self, topic: &str) -> Writer {
        let producer = self.config().set("enable.idempotence", "true").create().unwrap();
        Writer { producer, topic: topic.to_owned(), deliveries: Vec::new() }
    }

    /// Appends to partition 0, and returns once every value is acknowledged.
    pub(crate) fn send<V: AsRef<[u8]>>(&self, topic: &str, values: impl IntoIterator<Item = V>) {
        let mut writer = self.writer(topic);
        for value in values {
            writer.queue(0, None, Some(value.as_ref()));
        }
        writer.finish();
    }

    /// Everything committed so far, in order within each partition. A topic that is yet to be created is empty.
    pub(crate) fn read(&self, topic: &str) -> Vec<OwnedMessage> {
        let mut config = self.config();
        config.set("group.id", "reader").set("enable.auto.commit", "false").set("isolation.level", "read_committed");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "50").set("check.crcs", "true");
        let consumer: BaseConsumer = config.create().unwrap();
        let metadata = consumer.fetch_metadata(Some(topic), PATIENCE).unwrap();
        let mut unread: BTreeSet<i32> = metadata.topics()[0].partitions().iter().map(|part| part.id()).collect();
        let mut assignment = TopicPartitionList::new();
        for &partition in &unread {
            assignment.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        }
        consumer.assign(&assignment).unwrap();

        let (mut messages, deadline) = (Vec::new(), Instant::now() + PATIENCE);
        while !unread.is_empty() {
            assert!(Instant::now() < deadline, "never reached the end of {topic} {unread:?}");
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => messages.push(message.detach()),
                Some(Err(KafkaError::PartitionEOF(partition))) => _ = unread.remove(&partition),
                Some(Err(error)) => panic!("reading {topic}: {error}"),
                None => {}
            }
        }
        messages
    }

    pub(crate) fn read_json(&self, topic: &str) -> Vec<Value> {
        self.read(topic).iter().map(|message| serde_json::from_slice(message.payload().unwrap()).unwrap()).collect()
    }
}

/// An idempotent producer, which retries across a broker's restarts.
pub(crate) struct Writer {
    producer: FutureProducer,
    topic: String,
    deliveries: Vec<DeliveryFuture>,
}

impl Writer {
    pub(crate) fn queue(&mut self, partition: i32, key: Option<&[u8]>, payload: Option<&[u8]>) {
        let record = FutureRecord { key, payload, ..FutureRecord::to(&self.topic).partition(partition) };
        self.deliveries.push(self.producer.send_result(record).map_err(|(error, _)| error).unwrap());
    }

    /// Waits until everything queued is acknowledged.
    pub(crate) fn finish(&mut self) {
        for delivery in self.deliveries.drain(..) {
            block_on(delivery).unwrap().unwrap();
        }
    }
}
