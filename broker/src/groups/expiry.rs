//! Which offsets a group still needs, and when the others go. It has no clock and does no I/O.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::consumer::ConsumerGroup;
use super::roster::{CONSUMER, Roster, topics_in};
use crate::types::Uuid;

/// A week, as in Kafka.
pub(super) const RETENTION_MS: i64 = 7 * 24 * 60 * 60 * 1000;
/// How long a group without members or offsets stays listed. It is how often Kafka looks for them.
pub(super) const EMPTY_GROUP_MS: i64 = 10 * 60 * 1000;

/// When an offset was committed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub(super) committed_ms: i64,
    /// What an old client asked for in place of the week.
    pub(super) retention_ms: Option<i64>,
}

impl Stamp {
    /// For an offset that no member needs. The week starts again when its group loses its last member.
    pub(super) fn has_expired(self, now_ms: i64, emptied_ms: Option<i64>) -> bool {
        let (start, length) = match self.retention_ms {
            Some(retention_ms) => (self.committed_ms, retention_ms),
            None => (self.committed_ms.max(emptied_ms.unwrap_or(i64::MIN)), RETENTION_MS),
        };
        start.saturating_add(length) <= now_ms
    }
}

/// What this node knows of a topic.
pub(super) enum Fate {
    Named(String),
    Deleted,
    Unheard,
}

/// The topics that a group's members read.
pub(super) enum Interest {
    NoMembers,
    Topics {
        names: BTreeSet<String>,
        ids: BTreeSet<Uuid>,
    },
    /// The members are not consumers, or their subscriptions cannot be read.
    Opaque,
}

impl Interest {
    pub(super) fn of_classic(roster: &Roster) -> Self {
        let subscriptions = roster.members.iter().flat_map(|(profile, _)| &profile.protocols);
        match subscriptions.map(|(_, subscription)| topics_in(subscription)).collect::<Option<Vec<_>>>() {
            _ if roster.members.is_empty() => Self::NoMembers,
            Some(names) if roster.protocol_type == CONSUMER => {
                Self::Topics { names: names.into_iter().flatten().collect(), ids: BTreeSet::new() }
            }
            _ => Self::Opaque,
        }
    }

    pub(super) fn of_consumers(group: &ConsumerGroup) -> Self {
        if group.members.is_empty() {
            return Self::NoMembers;
        }
        let names = group.members.values().flat_map(|member| &member.subscription.names).cloned().collect();
        Self::Topics { names, ids: group.members.values().flat_map(|member| &member.topics).copied().collect() }
    }

    pub(super) fn covers(&self, id: Uuid, name: &str) -> bool {
        match self {
            Self::NoMembers => false,
            Self::Topics { names, ids } => names.contains(name) || ids.contains(&id),
            Self::Opaque => true,
        }
    }
}
