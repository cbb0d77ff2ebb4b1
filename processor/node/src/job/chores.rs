//! What follows from a job's committed positions, and need not hold up its steps. An idle job sends no request for it.
//!
//! Neither chore needs fencing. A former leader knows only old positions, so it can only trim too little, or show an
//! offset that is too old.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use trift_client::{GroupOffsets, Partition};

use crate::catalog::{JobRecord, Offsets};
use crate::cluster::Survey;
use crate::names;
use crate::node::Node;

/// Something to do now and then.
pub(super) struct Chore {
    interval: Duration,
    due: Instant,
    /// What its failure means to a user.
    consequence: &'static str,
    is_failing: bool,
}

impl Chore {
    pub(super) fn every(seconds: u64, consequence: &'static str) -> Self {
        let interval = Duration::from_secs(seconds);
        Self { interval, due: Instant::now() + interval, consequence, is_failing: false }
    }

    /// Warns once for a run of failures: a broker that forbids the chore would say so in every round.
    pub(super) fn run_if_due(&mut self, job: &str, chore: impl FnOnce() -> Result<()>) {
        if Instant::now() < self.due {
            return;
        }
        let outcome = chore();
        match &outcome {
            Err(error) if self.is_failing => tracing::debug!(job, "{error}"),
            Err(error) => tracing::warn!(job, "{} for now: {error}", self.consequence),
            Ok(()) => {}
        }
        (self.is_failing, self.due) = (outcome.is_err(), Instant::now() + self.interval);
    }
}

#[derive(Default)]
pub(super) struct Trimmer {
    trimmed: BTreeMap<Partition, i64>,
}

impl Trimmer {
    /// Deletes the records below the resume offset in each shard's committed state. That offset only rises, and every
    /// later owner of the shard starts from it or beyond.
    pub(super) fn trim(&mut self, node: &Node, survey: &Survey, name: &str, job: &JobRecord) -> Result<()> {
        let mut bounds = BTreeMap::new();
        for part in &job.parts {
            let (topic, shards) = (part.of(name).shuffle_topic(), (0..).zip(survey.owners(part)));
            bounds.extend(shards.filter_map(|(at, it)| Some((Partition::new(&topic, at), it?.shuffle_resume_offset))));
        }
        let moved = bounds.iter().filter(|(partition, bound)| *bound > self.trimmed.get(partition).unwrap_or(&0));
        node.control
            .admin
            .delete_records(&moved.map(|(partition, bound)| (partition.clone(), *bound)).collect::<Vec<_>>())?;
        self.trimmed = bounds;
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct LagGroup {
    group: Option<GroupOffsets>,
    shown: Offsets,
}

impl LagGroup {
    /// Copies the source positions to the job's group, for Kafka's lag tools. The job never reads them back.
    pub(super) fn show(&mut self, node: &Node, survey: &Survey, name: &str, job: &JobRecord) -> Result<()> {
        let positions: Offsets = survey.shards(job).flatten().flat_map(|shard| shard.positions.iter()).collect();
        let listed: Vec<_> = positions.iter().collect();
        if positions != self.shown && !listed.is_empty() {
            let group = match &mut self.group {
                Some(group) => group,
                none => none.insert(GroupOffsets::new(&node.control.cluster, &names::group(name))?),
            };
            group.commit(listed.iter().map(|(partition, offset)| (partition, *offset)))?;
            self.shown = positions;
        }
        Ok(())
    }
}
