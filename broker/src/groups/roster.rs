//! The members of a classic group, as requests, answers and records show them.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::wire::{Reader, Wire};

/// The protocol type of ordinary consumers.
pub(super) const CONSUMER: &str = "consumer";

/// What a member says of itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub(crate) id: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) client_host: String,
    pub(crate) session_timeout: Duration,
    pub(crate) rebalance_timeout: Duration,
    /// Each protocol's name and subscription, in order of preference.
    pub(crate) protocols: Vec<(String, Bytes)>,
}

impl Profile {
    /// Whether it asks for what `earlier` did. A consumer's bytes also tell what it owns, which a restart changes.
    pub(super) fn subscribes_as(&self, earlier: &Self, protocol_type: &str, protocol: &str) -> bool {
        let Some((own, other)) = self.subscription(protocol).zip(earlier.subscription(protocol)) else { return false };
        own == other || protocol_type == CONSUMER && topics_in(own).is_some_and(|own| Some(own) == topics_in(other))
    }

    pub(crate) fn subscription(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, subscription)| subscription)
    }
}

/// Who a request claims to come from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim<'a> {
    pub(crate) generation: i32,
    pub(crate) member_id: &'a str,
    pub(crate) instance_id: Option<&'a str>,
}

/// How a joining member came by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// It sent the id.
    Known,
    /// The id was made for this request.
    New,
    /// As `New`, but it must come back with the id, so that lost answers leave no ghosts (KIP-394).
    NewUnconfirmed,
}

/// A generation of a group. It is stored once assigned, so that members carry on across a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Roster {
    pub(crate) generation: i32,
    pub(crate) protocol_type: String,
    pub(crate) protocol: String,
    pub(crate) leader: String,
    /// Each with its assignment. In an answer, only those that the receiver needs.
    pub(crate) members: Vec<(Profile, Bytes)>,
    /// In the answer to a static leader that has restarted and must not assign again, the id that it had.
    #[serde(skip)]
    pub(crate) former_leader: Option<String>,
}

/// The topics in a consumer's subscription, every version of which starts with them.
pub(super) fn topics_in(subscription: &Bytes) -> Option<BTreeSet<String>> {
    let mut reader = Reader::new(subscription.clone(), 0, false);
    let _version = i16::decode(&mut reader).ok()?;
    Vec::<String>::decode(&mut reader).ok().map(BTreeSet::from_iter)
}
