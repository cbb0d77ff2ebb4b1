//! The topics that a job needs, and what the broker says of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use trift_client::{Admin, Partition, TopicFacts, TopicSpec};
use trift_config::job::MAX_INTERNAL_RECORD_BYTES;
use trift_connectors::{SinkSpec, SourceSpec};
use trift_sql::Plan;

use crate::names::Generation;
use crate::store::TOMBSTONE_RETENTION;

pub(crate) struct Topology {
    /// Every topic that the job reads or writes.
    topics: BTreeMap<String, TopicFacts>,
    /// Each partition that a source reads, once.
    pub(crate) source_partitions: Vec<Partition>,
    /// One for each shard, or none where no row can change shard.
    pub(crate) shuffle_partitions: Vec<Partition>,
    /// The topics of the sinks and of the dead letters.
    pub(crate) written: Vec<String>,
}

impl Topology {
    /// Creates the topics that are missing.
    pub(crate) fn provide(admin: &Admin, generation: &Generation, plan: &Plan, shards: usize) -> Result<Self> {
        let plain = |name: &String| TopicSpec { name: name.clone(), partitions: None, settings: Vec::new() };
        let mut read = BTreeSet::new();
        for source in &plan.sources {
            if let SourceSpec::Topics { topics, .. } = &source.spec {
                read.extend(topics);
            }
        }
        let mut written = vec![TopicSpec { partitions: Some(1), ..plain(&generation.dead_letter_topic()) }];
        for sink in &plan.sinks {
            if let SinkSpec::Topic { topic, layout, .. } = &sink.spec {
                // A key's latest row must outlive retention.
                let settings = if layout.upsert { vec![("cleanup.policy", "compact".into())] } else { Vec::new() };
                written.push(TopicSpec { settings, ..plain(topic) });
            }
        }
        let wanted: Vec<_> =
            read.iter().copied().map(plain).chain(written.clone()).chain(internal_topics(generation, shards)).collect();
        let (topics, written) = (admin.ensure_topics(&wanted)?, written.into_iter().map(|spec| spec.name).collect());
        let mut topology = Self { topics, written, source_partitions: Vec::new(), shuffle_partitions: Vec::new() };
        topology.source_partitions = read.into_iter().flat_map(|topic| topology.partitions_of(topic)).collect();
        if shards > 1 && plan.graph.depth() > 0 {
            topology.shuffle_partitions =
                (0..shards as i32).map(|shard| Partition::new(&generation.shuffle_topic(), shard)).collect();
        }
        Ok(topology)
    }

    pub(crate) fn partitions_of(&self, topic: &str) -> Vec<Partition> {
        (0..self.topics.get(topic).map_or(0, |facts| facts.partitions) as i32)
            .map(|index| Partition::new(topic, index))
            .collect()
    }

    pub(crate) fn id_of(&self, topic: &str) -> u128 {
        self.topics.get(topic).map_or(0, |facts| facts.id)
    }

    /// Whether the job's topics are still the same ones, with the partitions that they had.
    pub(crate) fn is_current(&self, admin: &Admin) -> Result<bool> {
        Ok(admin.describe(self.topics.keys())? == self.topics)
    }
}

/// A broker compacts and frees only whole segments that are no longer written to, so an internal topic's are small and
/// short-lived. Apache Kafka refuses a batch that is larger than a segment. Each segment is a file, which forbids a
/// much shorter life: a large state that changes slowly gathers them for days before compacting is worth its cost.
pub(crate) fn internal_settings() -> Vec<(&'static str, String)> {
    const SEGMENT_LIFE: Duration = Duration::from_secs(10 * 60);
    vec![
        ("max.message.bytes", MAX_INTERNAL_RECORD_BYTES.to_string()),
        ("segment.bytes", MAX_INTERNAL_RECORD_BYTES.to_string()),
        ("segment.ms", SEGMENT_LIFE.as_millis().to_string()),
    ]
}

fn internal_topics(generation: &Generation, shards: usize) -> [TopicSpec; 2] {
    let topic = |name, mut settings: Vec<_>| {
        settings.extend(internal_settings());
        TopicSpec { name, partitions: Some(shards), settings }
    };
    let compacted = vec![
        ("cleanup.policy", "compact".into()),
        ("delete.retention.ms", TOMBSTONE_RETENTION.as_millis().to_string()),
        // Whatever the broker's defaults, a restore reads at most twice the live state, and the open segment.
        ("min.cleanable.dirty.ratio", "0.5".into()),
        ("min.compaction.lag.ms", "0".into()),
    ];
    // However long a shard is down, what was sent to it must wait. Only the job's own trimming deletes it.
    let kept =
        vec![("cleanup.policy", "delete".into()), ("retention.ms", "-1".into()), ("retention.bytes", "-1".into())];
    [topic(generation.changelog_topic(), compacted), topic(generation.shuffle_topic(), kept)]
}
