//! The bytes that classic consumers exchange through JoinGroup and SyncGroup.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::Partitions;
use crate::types::{PartitionId, Uuid};
use crate::wire::{Reader, Wire, Writer, message};

message! {
    struct Wish {
        names: Vec<String>,
        user_data: Option<Bytes>,
        owned: Vec<Share> [1..],
        generation: i32 [2..],
        rack: Option<String> [3..],
    }
    struct Grant { shares: Vec<Share>, user_data: Option<Bytes> }
    struct Share { topic: String, partitions: Vec<i32> }
}

/// Each starts with its version. Later versions only append fields.
pub(crate) fn read<T: Wire>(bytes: &Bytes) -> Option<T> {
    let mut reader = Reader::new(bytes.clone(), 0, false);
    let version = i16::decode(&mut reader).ok()?;
    T::decode(&mut Reader::new(reader.into_rest(), version, false)).ok()
}

pub(crate) fn write(version: i16, value: &impl Wire) -> Bytes {
    let mut writer = Writer::new(version, false);
    version.encode(&mut writer);
    value.encode(&mut writer);
    writer.into_frame()[1..].concat().into()
}

/// Leaves out topics that are gone, and indexes that no partition can have.
pub(crate) fn partitions_in(shares: &[Share], id_of: impl Fn(&str) -> Option<Uuid>) -> Partitions {
    let known = shares.iter().filter_map(|share| Some((id_of(&share.topic)?, &share.partitions)));
    known
        .flat_map(|(topic, indexes)| {
            indexes.iter().filter(|index| **index >= 0).map(move |&index| PartitionId { topic, index })
        })
        .collect()
}

/// In version 0, which every client reads and no later one adds to.
pub(crate) fn grant(partitions: &Partitions, name_of: impl Fn(Uuid) -> Option<String>) -> Bytes {
    let mut by_topic = BTreeMap::<Uuid, Vec<i32>>::new();
    partitions.iter().for_each(|partition| by_topic.entry(partition.topic).or_default().push(partition.index));
    let shares = by_topic.into_iter().filter_map(|(id, partitions)| Some(Share { topic: name_of(id)?, partitions }));
    write(0, &Grant { shares: shares.collect(), user_data: None })
}
