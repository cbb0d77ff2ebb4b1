//! Groups' committed offsets, and those that wait for a transaction to end. It does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::expiry::Stamp;
use crate::coordinator::Origin;
use crate::types::{Offset, Outcome, Uuid};

/// The topic is named by id, so one that is deleted and created again starts with no offsets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct OffsetKey {
    pub(crate) group: Arc<str>,
    pub(crate) topic: Uuid,
    pub(crate) partition: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) offset: Offset,
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: String,
}

/// Each position comes with the offset of its own record, as the one written last wins.
type Positions = BTreeMap<OffsetKey, (Offset, Position, Stamp)>;

#[derive(Default)]
pub(crate) struct Offsets {
    committed: Positions,
    /// By producer id.
    in_transaction: BTreeMap<i64, Positions>,
}

impl Offsets {
    pub(super) fn apply(&mut self, origin: Origin, key: OffsetKey, position: Option<(Position, Stamp)>) {
        let Some((position, stamp)) = position else {
            for positions in self.in_transaction.values_mut().chain([&mut self.committed]) {
                positions.remove(&key);
            }
            return;
        };
        let positions = match origin.transaction {
            Some(producer_id) => self.in_transaction.entry(producer_id).or_default(),
            None => &mut self.committed,
        };
        positions.insert(key, (origin.offset, position, stamp));
    }

    pub(super) fn end_transaction(&mut self, producer_id: i64, outcome: Outcome) {
        let positions = self.in_transaction.remove(&producer_id).filter(|_| outcome == Outcome::Commit);
        for (key, (written_at, position, stamp)) in positions.unwrap_or_default() {
            if self.committed.get(&key).is_none_or(|(other_written_at, ..)| *other_written_at < written_at) {
                self.committed.insert(key, (written_at, position, stamp));
            }
        }
    }

    pub(crate) fn get(&self, key: &OffsetKey) -> Option<&Position> {
        self.committed.get(key).map(|(_, position, _)| position)
    }

    pub(super) fn stamp(&self, key: &OffsetKey) -> Option<Stamp> {
        self.committed.get(key).map(|(.., stamp)| *stamp)
    }

    /// Whether an open transaction may yet move it.
    pub(crate) fn is_unstable(&self, key: &OffsetKey) -> bool {
        self.in_transaction.values().any(|positions| positions.contains_key(key))
    }

    /// The partitions for which `group` has committed, sorted.
    pub(crate) fn keys_of<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a OffsetKey> {
        keys_of(&self.committed, group)
    }

    /// The partitions for which `group` has offsets in open transactions.
    pub(super) fn unstable_keys_of<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a OffsetKey> {
        self.in_transaction.values().flat_map(|positions| keys_of(positions, group))
    }

    /// Each group once for every offset it has.
    pub(super) fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        self.committed.keys().map(|key| &key.group)
    }
}

fn keys_of<'a>(positions: &'a Positions, group: &'a str) -> impl Iterator<Item = &'a OffsetKey> {
    let first = OffsetKey { group: group.into(), topic: Uuid(0), partition: i32::MIN };
    positions.range(first..).map(|(key, _)| key).take_while(move |key| *key.group == *group)
}
