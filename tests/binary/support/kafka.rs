//! Creating, filling and reading topics with librdkafka.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use super::{PATIENCE, eventually};

pub(crate) struct Kafka {
    pub(crate) address: String,
}

impl Kafka {
    pub(crate) fn new(address: &str) -> Self {
        Self { address: address.to_owned() }
    }

    pub(crate) fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("reconnect.backoff.max.ms", "500");
        config
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    pub(crate) fn create_topic(&self, name: &str, partitions: i32) {
        self.create_topic_with(name, partitions, &[]);
    }

    /// The topic has the brokers' default number of replicas.
    pub(crate) fn create_topic_with(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(-1));
        let topic = settings.iter().fold(topic, |topic, (key, value)| topic.set(key, value));
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        block_on(self.admin().create_topics([&topic], &options)).unwrap().remove(0).unwrap();
    }

    pub(crate) fn replace_settings(&self, topic: &str, settings: &[(&str, &str)]) {
        let altered = AlterConfig::new(ResourceSpecifier::Topic(topic));
        let altered = settings.iter().fold(altered, |altered, (key, value)| altered.set(key, value));
        let options = AdminOptions::new().request_timeout(Some(PATIENCE));
        block_on(self.admin().alter_configs([&altered], &options)).unwrap().remove(0).unwrap();
    }

    pub(crate) fn delete_topic(&self, name: &str) {
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        block_on(self.admin().delete_topics(&[name], &options)).unwrap().remove(0).unwrap();
    }

    pub(crate) fn grow_topic(&self, name: &str, partitions: usize) {
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        let grown = NewPartitions::new(name, partitions);
        block_on(self.admin().create_partitions([&grown], &options)).unwrap().remove(0).unwrap();
    }

    pub(crate) fn delete_records(&self, topic: &str, partition: i32, below: i64) {
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        let mut bounds = TopicPartitionList::new();
        bounds.add_partition_offset(topic, partition, Offset::Offset(below)).unwrap();
        let starts = block_on(self.admin().delete_records(&bounds, &options)).unwrap();
        assert_eq!(starts.elements()[0].offset(), Offset::Offset(below));
    }

    pub(crate) fn setting(&self, topic: &str, name: &str) -> String {
        let options = AdminOptions::new().request_timeout(Some(PATIENCE));
        let described = block_on(self.admin().describe_configs([&ResourceSpecifier::Topic(topic)], &options));
        described.unwrap().remove(0).unwrap().get(name).unwrap().value.clone().unwrap()
    }

    pub(crate) fn topics(&self) -> BTreeSet<String> {
        let metadata = self.admin().inner().fetch_metadata(None, PATIENCE).unwrap();
        metadata.topics().iter().map(|topic| topic.name().to_owned()).collect()
    }

    /// Each partition's leader and replicas.
    fn placement(&self, topic: &str) -> Result<Vec<(i32, BTreeSet<i32>)>, String> {
        let client: BaseConsumer = self.config().create().unwrap();
        let metadata = client.fetch_metadata(Some(topic), PATIENCE).map_err(|error| error.to_string())?;
        let mut partitions: Vec<_> = metadata.topics()[0].partitions().iter().collect();
        partitions.sort_by_key(|part| part.id());
        let placement: Vec<_> =
            partitions.iter().map(|part| (part.leader(), part.replicas().iter().copied().collect())).collect();
        if placement.is_empty() { Err(format!("no topic {topic}")) } else { Ok(placement) }
    }

    /// Each partition's leader, once all have one.
    pub(crate) fn leaders(&self, topic: &str) -> Vec<i32> {
        eventually("every partition has a leader", || {
            let leaders: Vec<_> = self.placement(topic)?.into_iter().map(|(leader, _)| leader).collect();
            if leaders.contains(&-1) { Err(format!("{leaders:?}")) } else { Ok(leaders) }
        })
    }

    /// Waits until `wanted` holds for the replicas of every partition.
    #[track_caller]
    pub(crate) fn await_replicas(&self, topic: &str, what: &str, wanted: impl Fn(&BTreeSet<i32>) -> bool) {
        eventually(what, || {
            let placement = self.placement(topic)?;
            if placement.iter().all(|(_, replicas)| wanted(replicas)) { Ok(()) } else { Err(format!("{placement:?}")) }
        });
    }

    /// Each partition's first offset.
    pub(crate) fn starts(&self, topic: &str) -> Vec<i64> {
        eventually("the leaders give their first offsets", || {
            let client: BaseConsumer = self.config().create().unwrap();
            let start = |partition| client.fetch_watermarks(topic, partition, PATIENCE / 10).map(|(start, _)| start);
            (0..self.placement(topic)?.len() as i32)
                .map(start)
                .collect::<Result<_, _>>()
                .map_err(|error| error.to_string())
        })
    }

    /// The sum of the offsets that `group` has committed in `topic`.
    pub(crate) fn committed(&self, group: &str, topic: &str) -> Result<i64, String> {
        let client: BaseConsumer = self.config().set("group.id", group).create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(topic, 0, self.placement(topic)?.len() as i32 - 1);
        let offsets = client.committed_offsets(partitions, PATIENCE / 10).map_err(|error| error.to_string())?;
        Ok(offsets.elements().iter().map(|element| element.offset().to_raw().unwrap_or(0).max(0)).sum())
    }

    pub(crate) fn idempotent_producer(&self) -> FutureProducer {
        let mut config = self.config();
        config.set("enable.idempotence", "true").set("message.timeout.ms", PATIENCE.as_millis().to_string());
        config.create().unwrap()
    }

    pub(crate) fn writer(&self, topic: &str) -> Writer {
        Writer {
            producer: self.idempotent_producer(),
            topic: topic.to_owned(),
            timestamp_ms: None,
            deliveries: Vec::new(),
        }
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
        let consumer: BaseConsumer = config.set("auto.offset.reset", "error").create().unwrap();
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
                // Retention has overtaken the reader, which by default would skip to the end.
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => {
                    return self.read(topic);
                }
                // A broker of a cluster may be down.
                Some(Err(KafkaError::MessageConsumption(
                    RDKafkaErrorCode::BrokerTransportFailure | RDKafkaErrorCode::AllBrokersDown,
                ))) => {}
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
    /// For the records that are queued from now on, in place of the present time.
    pub(crate) timestamp_ms: Option<i64>,
    deliveries: Vec<DeliveryFuture>,
}

impl Writer {
    pub(crate) fn queue(&mut self, partition: i32, key: Option<&[u8]>, payload: Option<&[u8]>) {
        let record = FutureRecord {
            key,
            payload,
            timestamp: self.timestamp_ms,
            ..FutureRecord::to(&self.topic).partition(partition)
        };
        self.deliveries.push(self.producer.send_result(record).map_err(|(error, _)| error).unwrap());
    }

    /// Waits until everything queued is acknowledged.
    pub(crate) fn finish(&mut self) {
        for delivery in self.deliveries.drain(..) {
            block_on(delivery).unwrap().unwrap();
        }
    }
}
