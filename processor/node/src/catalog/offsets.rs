//! An offset for each of some partitions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trift_client::{Admin, Mark, Partition};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Offsets(BTreeMap<String, BTreeMap<i32, i64>>);

impl Offsets {
    /// Asks the brokers. The partitions must be distinct.
    pub(crate) fn at(mark: Mark, partitions: Vec<Partition>, admin: &Admin) -> Result<Self, trift_client::Error> {
        let offsets = admin.offsets(&partitions, mark)?;
        Ok(partitions.into_iter().zip(offsets).collect())
    }

    pub(crate) fn get(&self, partition: &Partition) -> Option<i64> {
        self.0.get(&partition.topic)?.get(&partition.index).copied()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Partition, i64)> {
        self.0
            .iter()
            .flat_map(|(topic, offsets)| offsets.iter().map(|(&index, &at)| (Partition::new(topic, index), at)))
    }
}

/// A partition that comes twice, as when two tables read it, gets its lesser offset.
impl FromIterator<(Partition, i64)> for Offsets {
    fn from_iter<T: IntoIterator<Item = (Partition, i64)>>(entries: T) -> Self {
        let mut all = Self::default();
        for (Partition { topic, index }, offset) in entries {
            let least = all.0.entry(topic).or_default().entry(index).or_insert(offset);
            *least = offset.min(*least);
        }
        all
    }
}
