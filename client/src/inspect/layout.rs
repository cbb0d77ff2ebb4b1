//! Which brokers there are, which partitions they hold, and where those start and end.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{Attempt, Inspector};
use crate::cluster::Result;
use crate::wire::{Fields, Request};

const LIST_OFFSETS: i16 = 2;
const METADATA: i16 = 3;
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

/// Every topic of the processors' own begins with this, and no job's SQL may name one.
pub const INTERNAL_PREFIX: &str = "_trift.";

pub fn is_internal_topic(name: &str) -> bool {
    name.starts_with(INTERNAL_PREFIX)
        || matches!(name, "__consumer_offsets" | "__transaction_state" | "__cluster_metadata" | "__share_group_state")
}

/// Whether Kafka allows it.
pub fn is_topic_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(is_allowed) && !matches!(name, "." | "..")
}

pub struct Layout {
    /// Those that are up, by id.
    pub brokers: Vec<Broker>,
    pub controller: Option<i32>,
    /// Those that the user may describe.
    pub topics: BTreeMap<String, Topic>,
}

pub struct Broker {
    pub id: i32,
    pub address: String,
}

pub struct Topic {
    pub is_internal: bool,
    /// In order.
    pub partitions: Vec<Placement>,
}

pub struct Placement {
    pub index: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
    /// From its first offset to its high watermark, if that was asked for and its leader answered.
    pub offsets: Option<Range<i64>>,
}

impl Topic {
    pub fn replicas(&self) -> usize {
        self.partitions.iter().map(|partition| partition.replicas.len()).max().unwrap_or(0)
    }

    /// Markers, aborted records and the gaps of compaction count too.
    pub fn records(&self) -> Option<i64> {
        self.partitions.iter().map(|partition| partition.offsets.as_ref().map(|it| it.end - it.start)).sum()
    }
}

impl Inspector {
    /// With the offsets of the topics for which `is_measured` holds.
    pub fn layout(&mut self, is_measured: impl Fn(&str) -> bool) -> Result<Layout> {
        let mut layout = self.persist("list the topics", Self::metadata)?;
        let mut led = BTreeMap::<i32, BTreeMap<&str, Vec<i32>>>::new();
        for (name, topic) in layout.topics.iter().filter(|(name, _)| is_measured(name)) {
            for (leader, index) in topic.partitions.iter().filter_map(|it| Some((it.leader?, it.index))) {
                led.entry(leader).or_default().entry(name).or_default().push(index);
            }
        }
        let mut found = BTreeMap::new();
        for (leader, topics) in led {
            // What the other brokers lead is still worth showing.
            let Ok(starts) = self.offsets(leader, &topics, EARLIEST) else { continue };
            let Ok(ends) = self.offsets(leader, &topics, LATEST) else { continue };
            found.extend(starts.into_iter().filter_map(|(key, start)| ends.get(&key).map(|&end| (key, start..end))));
        }
        for ((name, index), offsets) in found {
            let partition = layout.topics.get_mut(&name).and_then(|it| it.partitions.get_mut(index as usize));
            partition.into_iter().for_each(|partition| partition.offsets = Some(offsets.clone()));
        }
        Ok(layout)
    }

    pub(super) fn metadata(&mut self) -> Attempt<Layout> {
        self.metadata_of(&Request::plain(METADATA, 4).count(-1).i8(0))
    }

    pub(super) fn brokers(&mut self) -> Attempt<BTreeSet<i32>> {
        let layout = self.metadata_of(&Request::plain(METADATA, 4).count(0).i8(0))?;
        Ok(layout.brokers.iter().map(|broker| broker.id).collect())
    }

    fn metadata_of(&mut self, request: &Request) -> Attempt<Layout> {
        let layout = self.ask_any(request, |fields| {
            let (_throttle, mut brokers) = (fields.i32()?, fields.list(broker)?);
            brokers.sort_by_key(|broker| broker.id);
            let (_cluster_id, controller) = (fields.nullable_string()?, node(fields)?);
            let topics = fields.list(topic)?.into_iter().filter(|(_, topic)| !topic.partitions.is_empty());
            Some(Layout { brokers, controller, topics: topics.collect() })
        })?;
        self.addresses = layout.brokers.iter().map(|broker| (broker.id, broker.address.clone())).collect();
        Ok(layout)
    }

    fn offsets(
        &mut self,
        leader: i32,
        topics: &BTreeMap<&str, Vec<i32>>,
        time: i64,
    ) -> Attempt<BTreeMap<(String, i32), i64>> {
        let mut request = Request::plain(LIST_OFFSETS, 2).i32(-1).i8(0).count(topics.len() as i32);
        for (&name, indexes) in topics {
            request = request.string(name).count(indexes.len() as i32);
            request = indexes.iter().fold(request, |request, &index| request.i32(index).i64(time));
        }
        self.ask(leader, &request, |fields| {
            let (_throttle, mut found) = (fields.i32()?, BTreeMap::new());
            fields.list(|fields| {
                let name = fields.string()?;
                fields.list(|fields| {
                    let (index, error, _time, offset) = (fields.i32()?, fields.i16()?, fields.i64()?, fields.i64()?);
                    found.extend((error == 0 && offset >= 0).then(|| ((name.clone(), index), offset)));
                    Some(())
                })
            })?;
            Some(found)
        })
    }
}

fn node(fields: &mut Fields<'_>) -> Option<Option<i32>> {
    fields.i32().map(|id| (id >= 0).then_some(id))
}

fn broker(fields: &mut Fields<'_>) -> Option<Broker> {
    let (id, host, port, _rack) = (fields.i32()?, fields.string()?, fields.i32()?, fields.nullable_string()?);
    Some(Broker { id, address: crate::wire::address(&host, port) })
}

fn topic(fields: &mut Fields<'_>) -> Option<(String, Topic)> {
    let (_error, name, is_internal) = (fields.i16()?, fields.string()?, fields.i8()? != 0);
    let mut partitions = fields.list(|fields| {
        let (_error, index, leader) = (fields.i16()?, fields.i32()?, node(fields)?);
        let (replicas, in_sync) = (fields.values(Fields::i32)?, fields.values(Fields::i32)?);
        Some(Placement { index, leader, replicas, in_sync, offsets: None })
    })?;
    partitions.sort_by_key(|partition| partition.index);
    let is_internal = is_internal || is_internal_topic(&name);
    Some((name, Topic { is_internal, partitions }))
}
