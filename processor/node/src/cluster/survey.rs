//! What one node knows of the whole cluster: the catalog, the members, and what each last said of its shards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Member;
use crate::catalog::{Catalog, JobRecord, NodeId, PartRecord};
use crate::job::{Phase, ShardStatus};

/// Unknown fields are ignored and missing ones have defaults, so that two releases can run side by side.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NodeReport {
    pub(crate) node: NodeId,
    pub(crate) speed: Option<f64>,
    /// The generations that it may not run, as it lacks their file root or its disk fails.
    pub(crate) refused: BTreeSet<u64>,
    /// By job, why the file that it watches is not deployed.
    pub(crate) refused_files: BTreeMap<String, String>,
    /// By generation and shard.
    pub(crate) shards: BTreeMap<u64, BTreeMap<usize, ShardStatus>>,
}

#[derive(Clone, Default)]
pub(crate) struct Survey {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) members: Arc<[Member]>,
    pub(crate) reports: BTreeMap<NodeId, Arc<NodeReport>>,
}

impl Survey {
    pub(crate) fn address(&self, node: NodeId) -> Option<&str> {
        self.members.iter().find(|member| member.id == node).map(|member| member.address.as_str())
    }

    /// By job, why its watched file is not deployed.
    pub(crate) fn refused_files(&self) -> BTreeMap<&String, &String> {
        self.reports.values().flat_map(|report| &report.refused_files).collect()
    }

    pub(crate) fn status_at(&self, node: NodeId, generation: u64, shard: usize) -> Option<&ShardStatus> {
        self.reports.get(&node)?.shards.get(&generation)?.get(&shard)
    }

    /// For each shard, what its owner has said under the present grant.
    pub(crate) fn owners<'a>(&'a self, part: &'a PartRecord) -> impl Iterator<Item = Option<&'a ShardStatus>> {
        (0..part.shards).map(move |shard| {
            let grant = self.catalog.grant(part, shard)?;
            self.status_at(grant.node, part.generation, shard).filter(|status| status.grant == Some(grant))
        })
    }

    /// The same for all of a job's parts.
    pub(crate) fn shards<'a>(&'a self, job: &'a JobRecord) -> impl Iterator<Item = Option<&'a ShardStatus>> {
        job.parts.iter().flat_map(|part| self.owners(part))
    }

    /// Every shard's status, if they are all running.
    pub(crate) fn running<'a>(&'a self, part: &'a PartRecord) -> Option<Vec<&'a ShardStatus>> {
        self.owners(part).map(|status| status.filter(|status| status.phase == Phase::Running)).collect()
    }

    pub(crate) fn phase(&self, job: &JobRecord) -> Phase {
        let of_shard = |status: Option<&ShardStatus>| status.map_or(Phase::Starting, |it| it.shown_phase(job.paused));
        self.shards(job).map(of_shard).min().unwrap_or_default()
    }

    pub(crate) fn error(&self, job: &JobRecord) -> Option<String> {
        self.shards(job).find_map(|status| status?.error.clone())
    }

    pub(crate) fn total(&self, job: &JobRecord, count: impl Fn(&ShardStatus) -> u64) -> u64 {
        self.shards(job).flatten().map(count).sum()
    }
}
