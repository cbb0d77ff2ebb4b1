//! Compares the replicas of every partition, the broker's own too, by reading each node's files. Clients see only the
//! leader's. Damage that such a read finds must be repaired.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use super::machine::Machine;
use super::world::World;
use crate::log::Budget;
use crate::partition::Partition;
use crate::topics::TopicConfig;
use crate::types::Outcome;

/// The leader epoch, whether it was aborted, the key and the value.
type Record = (i32, bool, Option<Vec<u8>>, Option<Vec<u8>>);

#[derive(Default)]
struct Contents {
    /// By offset.
    records: BTreeMap<i64, Record>,
    /// The offset of each key's latest committed value, which no compaction may change.
    latest: BTreeMap<Vec<u8>, i64>,
}

fn read(replica: &Partition) -> io::Result<Contents> {
    let (mut contents, bounds) = (Contents::default(), replica.bounds());
    let mut next = bounds.start;
    while next < bounds.committed {
        let (batches, aborted) = replica.read(next..bounds.committed, Budget { bytes: 1 << 20, at_least_one: true })?;
        next = batches.last().unwrap_or_else(|| panic!("a replica of {} ends early", replica.name())).end_offset();
        let (mut aborted, mut hidden) = (aborted.into_iter().peekable(), BTreeSet::new());
        for batch in batches {
            while let Some(transaction) = aborted.next_if(|transaction| transaction.first_offset < batch.end_offset()) {
                hidden.insert(transaction.producer_id);
            }
            let producer_id = batch.producer().map_or(-1, |producer| producer.id);
            if batch.marker() == Some(Outcome::Abort) {
                hidden.remove(&producer_id);
            }
            let is_aborted = batch.is_transactional() && hidden.contains(&producer_id);
            let counts = !is_aborted && batch.marker().is_none() && batch.end_offset() <= bounds.stable;
            let walked = batch.for_each_record(|record| {
                let (key, value) = (record.key.map(<[u8]>::to_vec), record.value.map(<[u8]>::to_vec));
                let offset = batch.base_offset().0 + record.offset_delta;
                if let Some(key) = key.as_ref().filter(|_| counts) {
                    contents.latest.remove(key);
                    contents.latest.extend(value.is_some().then(|| (key.clone(), offset)));
                }
                contents.records.insert(offset, (batch.leader_epoch(), is_aborted, key, value));
                Ok(())
            });
            walked.expect("a stored batch is well-formed");
        }
    }
    Ok(contents)
}

/// Fails if a replica cannot be read, and panics if two differ. They must have the same bounds.
fn compare(name: &str, replicas: &[(Arc<Partition>, TopicConfig)]) -> io::Result<()> {
    let all = replicas.iter().map(|(replica, _)| read(replica)).collect::<io::Result<Vec<_>>>()?;
    let (first, config) = &replicas[0];
    for (index, other) in all.iter().enumerate() {
        for (offset, record) in all.iter().flat_map(|contents| &contents.records) {
            let is_alike = other.records.get(offset).map_or(config.is_compacted(), |found| found == record);
            assert!(is_alike, "the replicas of {name} differ at offset {offset}");
        }
        assert!(other.latest == all[0].latest, "the replicas of {name} differ in their keys' latest values");
        let producers = replicas[index].0.describe_producers();
        assert!(producers == first.describe_producers(), "the replicas of {name} differ in their producers");
    }
    Ok(())
}

/// The partitions whose replicas have yet to catch up or to be repaired. Once there are none, all must be alike.
pub(super) fn unlike(world: &World) -> Vec<String> {
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    for (replica, config) in world.machines.iter().flat_map(Machine::replicas) {
        partitions.entry(replica.name().to_owned()).or_default().push((replica, config));
    }
    let mut awaited = world.unready();
    for (name, replicas) in &partitions {
        if replicas.iter().any(|(replica, _)| replica.bounds() != replicas[0].0.bounds()) {
            awaited.push(format!("the replicas of {name} to have the same bounds"));
        }
    }
    if awaited.is_empty() {
        let unreadable = partitions.iter().filter_map(|(name, replicas)| compare(name, replicas).err());
        awaited.extend(unreadable.map(|error| format!("a repair ({error})")));
    }
    awaited
}
