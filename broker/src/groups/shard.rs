//! The state machine of one group partition: the membership and offsets of the groups that hash to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::membership::{Effects, Membership, Roster};
use super::offsets::{OffsetKey, Offsets, Position};
use crate::coordinator::{Machine, Origin, Record};
use crate::types::Outcome;
use crate::wire::ErrorCode;

#[derive(Serialize, Deserialize)]
pub(super) enum Key {
    Roster(Arc<str>),
    Offset(OffsetKey),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Value {
    Roster(Roster),
    Offset(Position),
}

#[derive(Default)]
pub(super) struct GroupShard {
    pub(super) offsets: Offsets,
    /// Each group's last assigned generation.
    stored: BTreeMap<Arc<str>, Roster>,
    /// Runs ahead of `stored` during a rebalance, which a restart sends back to its beginning.
    live: BTreeMap<Arc<str>, Membership>,
}

impl Machine for GroupShard {
    type Key = Key;
    type Value = Value;

    fn apply(&mut self, origin: Origin, key: Key, value: Option<Value>) {
        match (key, value) {
            (Key::Roster(group), Some(Value::Roster(roster))) => drop(self.stored.insert(group, roster)),
            (Key::Roster(group), _) => {
                self.stored.remove(&group);
                self.live.remove(&group);
            }
            (Key::Offset(key), Some(Value::Offset(position))) => self.offsets.apply(origin, key, Some(position)),
            (Key::Offset(key), _) => self.offsets.apply(origin, key, None),
        }
    }

    fn end_transaction(&mut self, producer_id: i64, outcome: Outcome) {
        self.offsets.end_transaction(producer_id, outcome);
    }

    /// Brings the stored generations to life. Their members get a whole session to find the new coordinator.
    fn resume(&mut self) {
        let now = Instant::now();
        let resumed = self.stored.iter().map(|(id, roster)| (Arc::clone(id), Membership::resume(now, roster.clone())));
        self.live = resumed.collect();
    }
}

impl GroupShard {
    /// Runs one step of a group. One that does not exist is empty, and is kept only if the step makes use of it.
    pub(super) fn step<T>(&mut self, group: &str, step: impl FnOnce(&mut Membership) -> T) -> T {
        if let Some(membership) = self.live.get_mut(group) {
            return step(membership);
        }
        let mut membership = Membership::default();
        let result = step(&mut membership);
        if !membership.is_unused() {
            self.live.insert(group.into(), membership);
        }
        result
    }

    pub(super) fn tick(&mut self, now: Instant) -> Vec<(Arc<str>, Effects)> {
        let mut changed = Vec::new();
        self.live.retain(|group, membership| {
            let mut effects = Effects::default();
            membership.tick(now, &mut effects);
            if effects.store.is_some() || !effects.answers.is_empty() {
                changed.push((Arc::clone(group), effects));
            }
            !membership.is_unused()
        });
        changed
    }

    /// Decides, and changes nothing.
    pub(super) fn stored_with_member_renamed(&self, group: &str, former: &str, new: &str) -> Option<Roster> {
        let mut roster = self.stored.get(group)?.clone();
        let ids = roster.members.iter_mut().map(|(profile, _)| &mut profile.id).chain([&mut roster.leader]);
        ids.filter(|id| *id == former).for_each(|id| new.clone_into(id));
        Some(roster)
    }

    /// The groups that have had members, or have offsets.
    pub(super) fn group_ids(&self) -> BTreeSet<Arc<str>> {
        self.live.keys().chain(self.offsets.groups()).cloned().collect()
    }

    /// A group's state, by Kafka's name, and its roster.
    pub(super) fn describe(&self, group: &str) -> Option<(&'static str, Roster)> {
        let describe = |membership: &Membership| (membership.state_name(), membership.roster());
        let only_offsets = || self.offsets.keys_of(group).next().map(|_| describe(&Membership::default()));
        self.live.get(group).map(describe).or_else(only_offsets)
    }

    /// Decides, and changes nothing.
    pub(super) fn delete(&self, group: &str) -> Result<Vec<Record<Self>>, ErrorCode> {
        let keys = self.offsets.keys_of(group).chain(self.offsets.unstable_keys_of(group));
        let mut records: Vec<_> = keys.map(|key| (Key::Offset(key.clone()), None)).collect();
        match self.live.get(group) {
            Some(membership) if !membership.is_empty() => return Err(ErrorCode::NON_EMPTY_GROUP),
            Some(_) => records.push((Key::Roster(group.into()), None)),
            None if records.is_empty() => return Err(ErrorCode::GROUP_ID_NOT_FOUND),
            None => {}
        }
        Ok(records)
    }
}
