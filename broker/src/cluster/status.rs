//! How far the cluster is from what the catalog wants, as the controller sees it.

use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::{Catalog, NodeRecord, NodeState};
use crate::peers::{Lane, Liveness, Peers};

const READINESS_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(crate) struct AskReadiness;

/// The broker's own partitions count too.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ClusterStatus {
    pub(crate) controller: i32,
    pub(crate) partitions: i32,
    pub(crate) leaderless: i32,
    pub(crate) under_replicated: i32,
    pub(crate) nodes: Vec<NodeStatus>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct NodeStatus {
    pub(crate) record: NodeRecord,
    pub(crate) is_live: bool,
    pub(crate) is_ready: bool,
    /// Those that it should have, and those that it has yet to give up.
    pub(crate) replicas: i32,
    pub(crate) leaders: i32,
}

pub(super) fn survey(catalog: &Catalog, liveness: &Liveness) -> ClusterStatus {
    let nodes = catalog.nodes.iter().map(|(id, record)| NodeStatus {
        record: record.clone(),
        is_live: liveness.is_live(*id),
        is_ready: false,
        replicas: 0,
        leaders: 0,
    });
    let mut status = ClusterStatus { nodes: nodes.collect(), ..ClusterStatus::default() };
    for (id, placement) in catalog.topics.values().flat_map(|topic| topic.placements()) {
        let claimed = liveness.claimant(id);
        let is_whole = claimed.as_ref().is_some_and(|(_, claim)| placement.is_met_by(claim));
        status.partitions += 1;
        status.leaderless += i32::from(claimed.is_none());
        status.under_replicated += i32::from(!is_whole);
        for node in &mut status.nodes {
            let id = node.record.info.id.node;
            let still_votes = match &claimed {
                Some((_, claim)) => claim.voters.contains(&id),
                // Without a leader nobody can tell that a node on its way out is not needed.
                None => matches!(node.record.state, NodeState::Draining | NodeState::Leaving),
            };
            node.replicas += i32::from(still_votes || placement.replicas.contains(&id));
            node.leaders += i32::from(claimed.as_ref().is_some_and(|(leader, _)| *leader == id));
        }
    }
    status
}

impl ClusterStatus {
    pub(super) async fn with_readiness(mut self, peers: &Peers) -> Self {
        let ask = async |node: &mut NodeStatus| {
            let answer = peers.call(node.record.info.id.node, Lane::Control, &AskReadiness, READINESS_PATIENCE);
            node.is_ready = answer.await == Ok(true);
        };
        join_all(self.nodes.iter_mut().map(ask)).await;
        Self { controller: peers.id(), ..self }
    }
}
