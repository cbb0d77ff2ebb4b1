//! Topics, their settings and their offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use futures::executor::block_on;
use futures::future::join_all;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use crate::cluster::{Cluster, Context, Error, Partition, Result};
use crate::describe::{TopicFacts, describe};
use crate::persist::{PATIENCE, persist};

const CHANGE_PATIENCE: Duration = Duration::from_secs(15);

pub struct Admin {
    cluster: Cluster,
    admin: AdminClient<DefaultClientContext>,
    /// Reads uncommitted, so that the end it finds is the high watermark and not the stable offset.
    offsets: BaseConsumer,
}

#[derive(Clone, Debug)]
pub struct TopicSpec {
    pub name: String,
    /// `None` takes the broker's default.
    pub partitions: Option<usize>,
    pub settings: Vec<(&'static str, String)>,
}

/// A place in a partition.
#[derive(Clone, Copy, Debug)]
pub enum Mark {
    Start,
    HighWatermark,
    /// The first record at or after this time, or else the high watermark.
    TimestampMs(i64),
}

impl Admin {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let admin = cluster.config().create().to("create a Kafka client")?;
        let offsets =
            cluster.config().set("isolation.level", "read_uncommitted").create().to("create a Kafka client")?;
        Ok(Self { cluster: cluster.clone(), admin, offsets })
    }

    /// Every topic, with its number of partitions.
    pub fn topics(&self) -> Result<BTreeMap<String, usize>> {
        let metadata = self.query(|consumer, timeout| {
            consumer.fetch_metadata(None, timeout).to(format_args!("list the topics at {}", self.cluster.servers()))
        })?;
        let listed = metadata.topics().iter().filter(|topic| !topic.partitions().is_empty());
        Ok(listed.map(|topic| (topic.name().to_owned(), topic.partitions().len())).collect())
    }

    /// Those of the named topics that exist.
    pub fn describe<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<BTreeMap<String, TopicFacts>> {
        let names: BTreeSet<_> = names.into_iter().map(String::as_str).collect();
        let names = Vec::from_iter(names);
        self.query(|consumer, timeout| describe(consumer.client(), &names, timeout))
    }

    /// Every partition of those of the named topics that exist.
    pub fn partitions<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<Vec<Partition>> {
        let topics = self.describe(names)?;
        Ok(topics.iter().flat_map(|(name, it)| (0..it.partitions as i32).map(|at| Partition::new(name, at))).collect())
    }

    /// Creates those that are missing, and describes them all.
    pub fn ensure_topics(&self, wanted: &[TopicSpec]) -> Result<BTreeMap<String, TopicFacts>> {
        let describe = || self.describe(wanted.iter().map(|spec| &spec.name));
        let existing = describe()?;
        let missing: BTreeMap<_, _> =
            wanted.iter().filter(|spec| !existing.contains_key(&spec.name)).map(|spec| (&spec.name, spec)).collect();
        if missing.is_empty() {
            return Ok(existing);
        }
        let requests: Vec<_> = missing.values().map(|spec| request(spec)).collect();
        self.change("create topic", RDKafkaErrorCode::TopicAlreadyExists, |options| {
            block_on(self.admin.create_topics(&requests, options))
        })?;
        // Brokers may learn of a new topic a moment after its creation is confirmed.
        for _ in 0..50 {
            let topics = describe()?;
            if missing.keys().all(|&name| topics.contains_key(name)) {
                return Ok(topics);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Err(Error::new("create topics", "the broker accepted them and does not list them"))
    }

    pub fn delete_topics(&self, names: &[&str]) -> Result<()> {
        self.change("delete topic", RDKafkaErrorCode::UnknownTopicOrPartition, |options| {
            block_on(self.admin.delete_topics(names, options))
        })
    }

    pub fn delete_group(&self, name: &str) -> Result<()> {
        self.change("delete group", RDKafkaErrorCode::GroupIdNotFound, |options| {
            block_on(self.admin.delete_groups(&[name], options))
        })
    }

    /// Deletes each partition's records below its offset. The partitions must be distinct.
    pub fn delete_records(&self, below: &[(Partition, i64)]) -> Result<()> {
        if below.is_empty() {
            return Ok(());
        }
        let request = partition_list(below.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))))?;
        persist(self.admin.inner(), PATIENCE, |timeout| {
            let outcomes = block_on(self.admin.delete_records(&request, &options(timeout))).to("delete records")?;
            outcomes.elements().iter().try_for_each(|outcome| {
                let partition = Partition::new(outcome.topic(), outcome.partition());
                outcome.error().to(format_args!("delete records of {partition}"))
            })
        })
    }

    /// The topic's `max.message.bytes`.
    pub fn batch_limit(&self, topic: &str) -> Result<usize> {
        self.setting(topic, "max.message.bytes")?.parse().to(format_args!("read the settings of topic `{topic}`"))
    }

    pub fn setting(&self, topic: &str, key: &str) -> Result<String> {
        let value = self.settings(topic)?.remove(key).ok_or_else(|| format!("the broker gave no {key}"));
        value.to(format_args!("read the settings of topic `{topic}`"))
    }

    pub fn settings(&self, topic: &str) -> Result<BTreeMap<String, String>> {
        let action = || format!("read the settings of topic `{topic}`");
        persist(self.admin.inner(), PATIENCE, |timeout| {
            let described =
                block_on(self.admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options(timeout)));
            let entries = described.to(action())?.into_iter().flatten().flat_map(|topic| topic.entries);
            let settings: BTreeMap<_, _> = entries.filter_map(|entry| Some((entry.name, entry.value?))).collect();
            let settings = Some(settings).filter(|settings| !settings.is_empty());
            settings.ok_or("the broker gave none, which takes the DescribeConfigs permission").to(action())
        })
    }

    /// The value of `key` on each broker that answers and has it. At least one must answer.
    pub fn broker_settings(&self, key: &str) -> Result<Vec<String>> {
        let action = "read the brokers' settings";
        let metadata = self.query(|consumer, timeout| consumer.fetch_metadata(None, timeout).to(action))?;
        let brokers: Vec<_> = metadata.brokers().iter().map(|broker| ResourceSpecifier::Broker(broker.id())).collect();
        // A request can name only the broker that it goes to.
        let options = options(PATIENCE);
        let answers = block_on(join_all(brokers.iter().map(|broker| self.admin.describe_configs([broker], &options))));
        if let Some(Err(error)) = answers.first().filter(|_| answers.iter().all(Result::is_err)) {
            return Err(Error::new(action, error));
        }
        Ok(answers.into_iter().flatten().flatten().flatten().filter_map(|it| it.get(key)?.value.clone()).collect())
    }

    /// The offset of `mark` in each of `partitions`, which must be distinct.
    pub fn offsets(&self, partitions: &[Partition], mark: Mark) -> Result<Vec<i64>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let query = match mark {
            Mark::Start => Offset::Beginning,
            Mark::HighWatermark => Offset::End,
            Mark::TimestampMs(time) => Offset::Offset(time.max(0)),
        };
        // Asked first, so that a record written between the two requests is not skipped.
        let ends = match mark {
            Mark::TimestampMs(_) => self.offsets(partitions, Mark::HighWatermark)?,
            _ => Vec::new(),
        };
        let request = partition_list(partitions.iter().map(|partition| (partition, query)))?;
        let found = self.query(|consumer, timeout| {
            offsets_in(&consumer.offsets_for_times(request.clone(), timeout).to("list offsets")?, partitions)
        })?;
        let offsets = found.into_iter().enumerate();
        offsets
            .map(|(index, offset)| offset.or(ends.get(index).copied()).ok_or("the broker gave none").to("list offsets"))
            .collect()
    }

    /// From each partition's first offset to its high watermark.
    pub fn ranges(&self, partitions: &[Partition]) -> Result<Vec<Range<i64>>> {
        let (starts, ends) = (self.offsets(partitions, Mark::Start)?, self.offsets(partitions, Mark::HighWatermark)?);
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
    }

    /// What `group` has committed for each of `partitions`.
    pub fn committed(&self, group: &str, partitions: &[Partition]) -> Result<Vec<Option<i64>>> {
        let consumer: BaseConsumer =
            self.cluster.config().set("group.id", group).create().to("create a Kafka client")?;
        let request = partition_list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
        let found =
            consumer.committed_offsets(request, PATIENCE).to(format_args!("read the offsets of group `{group}`"))?;
        offsets_in(&found, partitions)
    }

    fn query<T>(&self, attempt: impl Fn(&BaseConsumer, Duration) -> Result<T>) -> Result<T> {
        // Nothing else polls this client, so its notices of lost connections would pile up.
        while self.offsets.poll(Duration::ZERO).is_some() {}
        persist(self.offsets.client(), PATIENCE, |timeout| attempt(&self.offsets, timeout))
    }

    /// `done` is the code for a change that has been made already, as by an attempt whose answer was lost.
    fn change(
        &self,
        action: &str,
        done: RDKafkaErrorCode,
        attempt: impl Fn(&AdminOptions) -> KafkaResult<Vec<Result<String, (String, RDKafkaErrorCode)>>>,
    ) -> Result<()> {
        persist(self.admin.inner(), CHANGE_PATIENCE, |timeout| {
            let outcomes = attempt(&options(2 * timeout)).to(format_args!("{action}s"))?;
            let failure = outcomes.into_iter().filter_map(Result::err).find(|(_, code)| *code != done);
            let Some((name, code)) = failure else { return Ok(Ok(())) };
            let error = Error::new(format_args!("{action} `{name}`"), code);
            if passes_with_failover(code) { Err(error) } else { Ok(Err(error)) }
        })?
    }
}

fn request(spec: &TopicSpec) -> NewTopic<'_> {
    let partitions = spec.partitions.map_or(-1, |count| count as i32);
    let topic = NewTopic::new(&spec.name, partitions, TopicReplication::Fixed(-1));
    spec.settings.iter().fold(topic, |topic, (key, value)| topic.set(key, value))
}

fn options(timeout: Duration) -> AdminOptions {
    AdminOptions::new().request_timeout(Some(timeout)).operation_timeout(Some(timeout))
}

fn passes_with_failover(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        code,
        NotController
            | NotCoordinator
            | CoordinatorNotAvailable
            | CoordinatorLoadInProgress
            | LeaderNotAvailable
            | RequestTimedOut
            | OperationTimedOut
            | BrokerTransportFailure
    )
}

pub(crate) fn partition_list<'a>(
    entries: impl IntoIterator<Item = (&'a Partition, Offset)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in entries {
        list.add_partition(&partition.topic, partition.index)
            .set_offset(offset)
            .to(format_args!("address {partition}"))?;
    }
    Ok(list)
}

pub(crate) fn offsets_in(list: &TopicPartitionList, partitions: &[Partition]) -> Result<Vec<Option<i64>>> {
    let entries = list.elements();
    let by_name: BTreeMap<_, _> = entries.iter().map(|entry| ((entry.topic(), entry.partition()), entry)).collect();
    let offset = |partition: &Partition| {
        let Some(entry) = by_name.get(&(partition.topic.as_str(), partition.index)) else { return Ok(None) };
        entry.error().to(format_args!("find an offset of {partition}"))?;
        Ok(if let Offset::Offset(offset) = entry.offset() { Some(offset) } else { None })
    };
    partitions.iter().map(offset).collect()
}
