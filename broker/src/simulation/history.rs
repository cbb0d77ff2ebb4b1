//! The checker: all that clients were told, and whether it can be true together. A contradiction is a panic.
//!
//! An answer is checked when it arrives, so that a failure's time is near its cause. Only what compaction has removed
//! waits for the end, when every transaction's outcome is known.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::clock::latest_reading_since;
use super::ownership::Ownership;
use crate::types::{Outcome, Uuid};

pub(super) const RETENTION_MS: i64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Kept,
    Compacted,
    /// Loses its start to DeleteRecords.
    Trimmed,
    /// Loses its start to `retention.ms`.
    Expiring,
    /// One of the topics that have the same name, one after another.
    Passing(Uuid),
}

impl Topic {
    pub(super) fn name(self) -> String {
        let name = match self {
            Self::Kept => "kept",
            Self::Compacted => "compacted",
            Self::Trimmed => "trimmed",
            Self::Expiring => "expiring",
            Self::Passing(_) => "passing",
        };
        name.to_owned()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) topic: Topic,
    pub(super) index: i32,
}

impl std::fmt::Debug for Place {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}-{}", self.topic.name(), self.index)
    }
}

/// What makes a record's value unique. A writer's serials rise in the order that it sends them to a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Value {
    pub(super) writer: u32,
    pub(super) serial: u32,
    /// The writer's transaction, counted from 1, or 0 for none.
    pub(super) transaction: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Content {
    /// A tombstone has no value.
    Record {
        key: u8,
        value: Option<Value>,
        timestamp: i64,
    },
    Marker(Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    /// The writer has asked for a commit, and nobody has heard the outcome.
    InDoubt,
    Decided(Outcome),
}

#[derive(Default)]
struct Log {
    contents: BTreeMap<i64, Content>,
    offsets: BTreeMap<(u32, u32), i64>,
    /// The leader epoch of each batch that was read, by its first offset.
    epochs: BTreeMap<i64, i32>,
    leaders: BTreeMap<i32, i32>,
    /// The offsets that some reader found compacted away.
    holes: BTreeSet<i64>,
    may_trim_to: i64,
}

#[derive(Default)]
pub(super) struct History {
    logs: BTreeMap<Place, Log>,
    /// A transaction that is not here cannot have committed.
    fates: BTreeMap<(u32, u32), Fate>,
    producer_ids: BTreeMap<i64, u32>,
    /// The input that each of the group's transactions has consumed.
    inputs: BTreeMap<(u32, u32), Range<i64>>,
    pub(super) ownership: Ownership,
}

impl History {
    fn log(&mut self, place: Place) -> &mut Log {
        self.logs.entry(place).or_default()
    }

    /// An acknowledgement or a reader puts `content` at `offset`.
    pub(super) fn holds(&mut self, place: Place, offset: i64, content: Content) {
        let log = self.log(place);
        let known = *log.contents.entry(offset).or_insert(content);
        assert!(known == content, "{place:?} lost a record: offset {offset} held {known:?}, and now {content:?}");
        let Content::Record { value: Some(value), .. } = content else { return };
        let id = (value.writer, value.serial);
        let first = *log.offsets.entry(id).or_insert(offset);
        assert!(first == offset, "{place:?} has {value:?} both at offset {first} and at {offset}");
        let before = log.offsets.range((id.0, 0)..id).next_back().is_none_or(|(_, other)| *other < offset);
        let after = log.offsets.range(id..(id.0 + 1, 0)).nth(1).is_none_or(|(_, other)| *other > offset);
        assert!(before && after, "{place:?} has {value:?} out of order at offset {offset}");
    }

    /// A reader found nothing at these offsets, and something after them.
    pub(super) fn lacks(&mut self, place: Place, offsets: Range<i64>) {
        assert!(offsets.is_empty() || place.topic == Topic::Compacted, "{place:?} lost the offsets {offsets:?}");
        self.log(place).holes.extend(offsets);
    }

    /// The offset after the last that anyone has heard of.
    pub(super) fn end(&mut self, place: Place) -> i64 {
        self.log(place).contents.last_key_value().map_or(0, |(offset, _)| offset + 1)
    }

    pub(super) fn allow_trim(&mut self, place: Place, offset: i64) {
        let log = self.log(place);
        log.may_trim_to = log.may_trim_to.max(offset);
    }

    /// A broker says that nothing is left below `start`.
    pub(super) fn starts_at(&mut self, place: Place, start: i64) {
        let log = self.log(place);
        let may_be_gone = |content: &Content| match content {
            Content::Record { timestamp, .. } => timestamp + RETENTION_MS <= latest_reading_since(*timestamp),
            Content::Marker(_) => true,
        };
        let is_allowed = match place.topic {
            Topic::Expiring => log.contents.range(..start).rev().take(50).all(|(_, content)| may_be_gone(content)),
            _ => start <= log.may_trim_to,
        };
        assert!(is_allowed, "{place:?} lost records: it has nothing below offset {start}");
    }

    pub(super) fn written_in(&mut self, place: Place, offset: i64, epoch: i32) {
        let epochs = &mut self.log(place).epochs;
        let is_same = *epochs.entry(offset).or_insert(epoch) == epoch;
        let before = epochs.range(..offset).next_back().is_none_or(|(_, other)| *other <= epoch);
        let after = epochs.range(offset + 1..).next().is_none_or(|(_, other)| *other >= epoch);
        assert!(is_same && before && after, "the leader epoch of {place:?} goes back around offset {offset}");
    }

    pub(super) fn led(&mut self, place: Place, epoch: i32, leader: i32) {
        let first = *self.log(place).leaders.entry(epoch).or_insert(leader);
        assert!(first == leader, "both node {first} and node {leader} lead {place:?} in epoch {epoch}");
    }

    pub(super) fn got_producer_id(&mut self, writer: u32, id: i64) {
        let first = *self.producer_ids.entry(id).or_insert(writer);
        assert!(first == writer, "both writer {first} and writer {writer} got the producer id {id}");
    }

    pub(super) fn asks_to_commit(&mut self, writer: u32, transaction: u32) {
        self.fates.entry((writer, transaction)).or_insert(Fate::InDoubt);
    }

    /// `witness` shows how a transaction ended. All its records, its offset and its writer must agree.
    pub(super) fn ended(&mut self, writer: u32, transaction: u32, outcome: Outcome, witness: &str) {
        let fate = self.fates.entry((writer, transaction)).or_insert(Fate::Decided(Outcome::Abort));
        assert!(
            [Fate::InDoubt, Fate::Decided(outcome)].contains(fate),
            "transaction {transaction} of writer {writer} is {fate:?}, but {witness} shows {outcome:?}"
        );
        *fate = Fate::Decided(outcome);
    }

    /// The key and value of a record that a read_committed reader is given.
    fn visible(&self, content: &Content) -> Option<(u8, Option<Value>)> {
        let Content::Record { key, value, .. } = *content else { return None };
        let transaction = value.filter(|value| value.transaction > 0).map(|value| (value.writer, value.transaction));
        let is_committed = |id| self.fates.get(&id) == Some(&Fate::Decided(Outcome::Commit));
        transaction.is_none_or(is_committed).then_some((key, value))
    }

    /// Checks a compacted partition once all writing is over. `table` is what reading it from its start gave.
    pub(super) fn compacts_to(&self, place: Place, table: &BTreeMap<u8, Value>) {
        let log = &self.logs[&place];
        let visible = log.contents.iter().filter_map(|(offset, content)| Some((*offset, self.visible(content)?)));
        let latest: BTreeMap<_, _> = visible.map(|(offset, (key, value))| (key, (offset, value))).collect();
        let mut expected = BTreeMap::new();
        for (key, (offset, value)) in latest {
            let Some(value) = value else { continue };
            assert!(!log.holes.contains(&offset), "{place:?} lost the latest value of key {key}, at offset {offset}");
            expected.insert(key, value);
        }
        assert!(*table == expected, "{place:?} reads as {table:?}, and should as {expected:?}");
    }

    fn values(&self, place: Place) -> impl Iterator<Item = (&Content, Value)> {
        let contents = self.logs.get(&place).into_iter().flat_map(|log| log.contents.values());
        contents.filter_map(|content| match content {
            Content::Record { value, .. } => Some((content, (*value)?)),
            Content::Marker(_) => None,
        })
    }

    /// Checks that a partition has no record of a deleted namesake, whose transactions came before `first`.
    pub(super) fn begins_with(&self, place: Place, first: u32) {
        let old = self.values(place).map(|(_, value)| value).find(|value| value.transaction < first);
        assert!(old.is_none(), "{place:?} has {old:?} from before it was created");
    }

    pub(super) fn consumes(&mut self, writer: u32, transaction: u32, input: Range<i64>) {
        self.inputs.insert((writer, transaction), input);
    }

    /// Checks, once `output` has been read, that the group has processed its input up to `committed` exactly once.
    pub(super) fn processed_once(&self, output: Place, committed: i64) {
        let visible = self.values(output).filter(|(content, _)| self.visible(content).is_some());
        let mut transactions: Vec<_> = visible.map(|(_, value)| (value.writer, value.transaction)).collect();
        transactions.dedup();
        let mut next = 0;
        for (id, input) in transactions.iter().filter_map(|id| Some((id, self.inputs.get(id)?))) {
            assert!(input.start == next, "{output:?} has the result of {input:?} from {id:?}, after that of ..{next}");
            next = input.end;
        }
        assert!(next == committed, "{output:?} has the results of ..{next}, and the group's offset is {committed}");
    }

    pub(super) fn summary(&self) -> String {
        let offsets: usize = self.logs.values().map(|log| log.contents.len()).sum();
        let commits = self.fates.values().filter(|fate| **fate == Fate::Decided(Outcome::Commit)).count();
        let holes: usize = self.logs.values().map(|log| log.holes.len()).sum();
        format!("{offsets} offsets, {holes} compacted, {commits} commits")
    }
}
