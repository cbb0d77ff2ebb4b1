//! The topics that a job needs, and what the broker says of them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use trift_client::{Admin, Partition, TopicFacts, TopicSpec};
use trift_config::job::MAX_INTERNAL_RECORD_BYTES;
use trift_connectors::SinkSpec;
use trift_sql::Plan;

use super::part::source_topics;
use crate::names::{Generation, is_query};
use crate::store::TOMBSTONE_RETENTION;

pub(crate) struct Topology {
    /// Every topic that the job reads or writes.
    topics: BTreeMap<String, TopicFacts>,
    /// The topics of the sinks and of the dead letters.
    pub(crate) written: Vec<String>,
}

impl Topology {
    /// Creates the topics that are missing.
    pub(crate) fn provide(admin: &Admin, generation: &Generation, plan: &Plan, shards: usize) -> Result<Self> {
        if is_query(&generation.job) {
            let found = admin.describe(source_topics(plan))?;
            if let Some(topic) = source_topics(plan).into_iter().find(|topic| !found.contains_key(*topic)) {
                bail!("topic `{topic}` has been deleted");
            }
        }
        let plain = |name: &String| TopicSpec { name: name.clone(), partitions: None, settings: Vec::new() };
        let mut written = vec![TopicSpec { partitions: Some(1), ..plain(&generation.dead_letter_topic()) }];
        for sink in &plan.sinks {
            if let SinkSpec::Topic { topic, layout, .. } = &sink.spec {
                // A key's latest row must outlive retention.
                let settings = if layout.upsert { vec![("cleanup.policy", "compact".into())] } else { Vec::new() };
                written.push(TopicSpec { settings, ..plain(topic) });
            }
        }
        let internal = [changelog_topic(generation, shards), shuffle_topic(generation, shards)];
        let wanted: Vec<_> =
            source_topics(plan).into_iter().map(plain).chain(written.clone()).chain(internal).collect();
        Ok(Self { topics: admin.ensure_topics(&wanted)?, written: written.into_iter().map(|spec| spec.name).collect() })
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

pub(crate) fn changelog_topic(generation: &Generation, shards: usize) -> TopicSpec {
    let compacted = vec![
        ("cleanup.policy", "compact".into()),
        ("delete.retention.ms", TOMBSTONE_RETENTION.as_millis().to_string()),
        // Whatever the broker's defaults, a restore reads at most twice the live state, and the open segment.
        ("min.cleanable.dirty.ratio", "0.5".into()),
        ("min.compaction.lag.ms", "0".into()),
        // A store knows its last record by the timestamp that its writer gave it.
        ("message.timestamp.type", "CreateTime".into()),
    ];
    let settings = [compacted, internal_settings()].concat();
    TopicSpec { name: generation.changelog_topic(), partitions: Some(shards), settings }
}

fn shuffle_topic(generation: &Generation, shards: usize) -> TopicSpec {
    // However long a shard is down, what was sent to it must wait. Only the job's own trimming deletes it.
    let kept =
        vec![("cleanup.policy", "delete".into()), ("retention.ms", "-1".into()), ("retention.bytes", "-1".into())];
    TopicSpec {
        name: generation.shuffle_topic(),
        partitions: Some(shards),
        settings: [kept, internal_settings()].concat(),
    }
}
