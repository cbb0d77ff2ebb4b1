//! What shards say of themselves, and the answers that follow: the job's phase, its lag and when a read is fresh.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;
use trift_client::{Mark, Partition};
use utoipa::ToSchema;

use super::{Job, Topology};
use crate::node::Node;

/// A job is in the earliest phase that any of its shards is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Phase {
    /// It has an error, and is being tried again.
    Failing,
    #[default]
    Starting,
    Restoring,
    Running,
}

/// Everything here is committed.
#[derive(Clone, Debug, Default)]
pub(crate) struct ShardStatus {
    pub(crate) phase: Phase,
    /// It stays until the shard has got past the step that failed.
    pub(crate) error: Option<String>,
    /// For each partition that the shard reads, the offset below which everything is in its state and output.
    pub(crate) positions: BTreeMap<Partition, i64>,
    /// Where a restart would resume reading the shuffle. Unlike its entry in `positions`, this is in the state.
    pub(crate) shuffle_resume_offset: i64,
    /// Work is left that no position shows: a file to read, or windows to close.
    pub(crate) busy: bool,
    pub(crate) dead_letters: u64,
    /// These two count from the start of the process.
    pub(crate) records_read: u64,
    pub(crate) commits: u64,
}

type Ends = BTreeMap<Partition, i64>;

impl ShardStatus {
    fn unread(&self, ends: &Ends) -> i64 {
        self.positions.iter().filter_map(|(partition, position)| Some((ends.get(partition)? - position).max(0))).sum()
    }
}

impl Job {
    pub(crate) fn phase(&self) -> Phase {
        let of_shard = |status: &ShardStatus| if status.error.is_some() { Phase::Failing } else { status.phase };
        self.shards.iter().map(|shard| of_shard(&shard.borrow())).min().unwrap_or_default()
    }

    pub(crate) fn error(&self) -> Option<String> {
        self.shards.iter().find_map(|shard| shard.borrow().error.clone())
    }

    pub(crate) fn total(&self, count: impl Fn(&ShardStatus) -> u64) -> u64 {
        self.shards.iter().map(|shard| count(&shard.borrow())).sum()
    }

    pub(crate) async fn wait_for_shards(&self, wanted: impl Fn(&ShardStatus) -> bool) {
        for shard in &self.shards {
            // The job holds the sender, so this cannot fail.
            let _ = shard.subscribe().wait_for(&wanted).await;
        }
    }

    /// The offsets not yet processed, in the sources and then in the shuffle, which is asked about afterwards so that
    /// a record is never missed on its way from one to the other.
    pub(crate) async fn lag(&self, node: &Arc<Node>) -> Result<u64> {
        let topology = self.running_topology().context("the job is not running")?;
        let mut lag = 0;
        for partitions in [&topology.source_partitions, &topology.shuffle_partitions] {
            let ends = ends(node, partitions).await?;
            lag += self.total(|status| status.unread(&ends) as u64);
        }
        Ok(lag)
    }

    /// Returns once every record acknowledged before the call has passed through every stage.
    pub(crate) async fn catch_up(&self, node: &Arc<Node>) -> Result<()> {
        let (topology, plan) =
            (self.current_topology(node).await?, self.plan.as_ref().ok().context("the job cannot run")?);
        let shuffles = std::iter::repeat_n(&topology.shuffle_partitions, plan.graph.depth());
        for partitions in std::iter::once(&topology.source_partitions).chain(shuffles) {
            let ends = ends(node, partitions).await?;
            self.wait_for_shards(|status| status.phase == Phase::Running && !status.busy && status.unread(&ends) == 0)
                .await;
        }
        Ok(())
    }

    /// Waits for the job to notice any partition that was added before the call.
    async fn current_topology(&self, node: &Arc<Node>) -> Result<Arc<Topology>> {
        let mut topologies = self.topology.subscribe();
        loop {
            let known = topologies.borrow_and_update().clone();
            if let Some(topology) = known {
                let (checked, node) = (topology.clone(), node.clone());
                if tokio::task::spawn_blocking(move || checked.is_current(&node.control.admin)).await?? {
                    return Ok(topology);
                }
            }
            topologies.changed().await?;
        }
    }

    fn running_topology(&self) -> Option<Arc<Topology>> {
        let has_positions = self.shards.iter().all(|shard| shard.borrow().phase == Phase::Running);
        self.topology.borrow().clone().filter(|_| has_positions)
    }
}

async fn ends(node: &Arc<Node>, partitions: &[Partition]) -> Result<Ends> {
    let (node, partitions) = (node.clone(), partitions.to_vec());
    tokio::task::spawn_blocking(move || {
        let offsets = node.control.admin.offsets(&partitions, Mark::HighWatermark)?;
        Ok(partitions.into_iter().zip(offsets).collect())
    })
    .await?
}
