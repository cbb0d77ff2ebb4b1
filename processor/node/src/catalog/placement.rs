//! Which node runs each shard, and which keep copies of its state.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Random for each start of a process.
pub(crate) type NodeId = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Placement {
    /// By generation.
    pub(crate) parts: BTreeMap<u64, PlacedPart>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PlacedPart {
    pub(crate) job: String,
    /// The part's revision that the grants are for.
    pub(crate) revision: u64,
    /// One for each shard.
    pub(crate) seats: Vec<Seat>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub(crate) owner: Option<Grant>,
    pub(crate) standbys: Vec<NodeId>,
    /// It follows as a standby does, and becomes the owner once it is warm.
    pub(crate) heir: Option<NodeId>,
}

/// One spell of ownership. A node that loses a shard and gets it back has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) node: NodeId,
    id: u64,
}

impl Grant {
    pub(crate) fn to(node: NodeId) -> Self {
        Self { node, id: rand::random() }
    }
}

impl Seat {
    /// Every node that holds the shard's state, the owner first.
    pub(crate) fn holders(&self) -> impl Iterator<Item = NodeId> {
        self.owner.map(|grant| grant.node).into_iter().chain(self.standbys.iter().copied()).chain(self.heir)
    }
}
