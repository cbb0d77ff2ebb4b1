//! The small value types that every layer shares.

use std::fmt;
use std::ops::Add;

use serde::{Deserialize, Serialize};

/// No offset, index, term or file size gets this far. One that is read is held below it, so that no sum overflows.
pub(crate) const UNREACHED: u64 = 1 << 62;

/// A record's place in its partition, as Kafka clients see it. Raft's own entries take none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Offset(pub(crate) i64);

impl Offset {
    /// How the protocol says "no offset".
    pub(crate) const ABSENT: Self = Self(-1);

    pub(crate) fn is_possible(self) -> bool {
        (0..UNREACHED as i64).contains(&self.0)
    }
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0 + records)
    }
}

/// An entry's place in a Raft log. One entry holds one whole batch, or none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LogIndex(pub(crate) u64);

impl LogIndex {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// A Raft term, which clients see as the partition's leader epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Term(pub(crate) u64);

impl Term {
    pub(crate) fn leader_epoch(self) -> i32 {
        i32::try_from(self.0).unwrap_or(i32::MAX)
    }
}

/// One incarnation of a producer. A higher epoch fences all lower ones of the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producer {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

impl Producer {
    /// How the protocol says "no producer".
    pub(crate) const ABSENT: Self = Self { id: -1, epoch: -1 };
}

/// How a transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Abort,
    Commit,
}

/// A random id for a topic, a cluster or a group member. Zero means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Uuid(pub(crate) u128);

impl Uuid {
    /// The broker's own partitions are kept as topics that clients never see. No random id is this small.
    pub(crate) const METADATA: Self = Self(1);
    pub(crate) const GROUPS: Self = Self(2);
    pub(crate) const TRANSACTIONS: Self = Self(3);
    pub(crate) const SCHEMAS: Self = Self(4);

    pub(crate) fn is_internal(self) -> bool {
        (Self::METADATA..=Self::SCHEMAS).contains(&self)
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", self.0)
    }
}

/// A replica's name in Raft. One that starts again from nothing has forgotten its votes, so it counts as someone else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ReplicaId {
    pub(crate) node: i32,
    pub(crate) incarnation: u64,
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{:x}", self.node, self.incarnation)
    }
}

/// A partition of a topic, or one of the broker's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct PartitionId {
    pub(crate) topic: Uuid,
    pub(crate) index: i32,
}

impl PartitionId {
    pub(crate) const METADATA: Self = Self { topic: Uuid::METADATA, index: 0 };
}
