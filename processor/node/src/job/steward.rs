//! A thread for each job on each node, so that one job's trouble delays no other. It tells the job's shards here how
//! the others are doing. On the leader it also carries out what has been asked of the job.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::chores::{Chore, LagGroup, Trimmer};
use super::cut::Cutter;
use super::{CatchUp, ShardStatus, edit};
use crate::catalog::{Change, JobRecord, Stage};
use crate::cluster::Survey;
use crate::node::Node;
use crate::worker::Stop;

const TICK: Duration = Duration::from_millis(100);
/// While the job's sources are halted for a cut.
const HURRIED_TICK: Duration = Duration::from_millis(5);
/// Sources wait while more records than this lie in any shard's shuffle.
const MAX_SHUFFLE_BACKLOG: i64 = 1024;
/// A rebuilt view takes over once it gets through all its input in this time.
const CAUGHT_UP_WITHIN: Duration = Duration::from_secs(5);
const MAX_IDLING: Duration = Duration::from_secs(3600);

struct Steward<'a> {
    node: &'a Node,
    name: &'a str,
    chores: [Chore; 3],
    trimmer: Trimmer,
    lag_group: LagGroup,
    cutter: Cutter,
    /// By the generation that is rebuilding views.
    rebuilds: BTreeMap<u64, Rebuild>,
    /// Those last logged. An edit may bring others.
    notices: Vec<String>,
}

struct Rebuild {
    /// No earlier round counts, as a silent partition may still hold windows open that the old view has closed.
    not_before: Instant,
    /// With its start.
    round: Option<(CatchUp, Instant)>,
}

pub(crate) fn steward(node: &Node, name: &str, stop: &Stop) {
    let mut steward = Steward {
        node,
        name,
        chores: [
            Chore::every(3, "new partitions go unnoticed"),
            Chore::every(5, "its shuffle grows"),
            Chore::every(1, "lag tools see old offsets"),
        ],
        trimmer: Trimmer::default(),
        lag_group: LagGroup::default(),
        cutter: Cutter::default(),
        rebuilds: BTreeMap::new(),
        notices: Vec::new(),
    };
    stop.retry(|| steward.tick().map(std::thread::park_timeout), |error| tracing::warn!(job = name, "{error}"));
}

impl Steward<'_> {
    /// Gives the time until the next.
    fn tick(&mut self) -> Result<Duration> {
        let (node, name, survey) = (self.node, self.name, self.node.survey_of(self.name));
        let Some(job) = survey.catalog.jobs.get(name).filter(|_| survey.catalog.newer_format.is_none()) else {
            return Ok(TICK);
        };
        let parts: Vec<_> = job.parts.iter().map(|record| node.part(name, job, record)).collect();
        for (record, part) in job.parts.iter().zip(&parts) {
            // Planning it tells the leader whether this node may run it.
            if let Ok(plan) = part.plan(node)
                && plan.notices != self.notices
            {
                plan.notices.iter().for_each(|notice| tracing::info!(job = name, "{notice}"));
                self.notices.clone_from(&plan.notices);
            }
            let standing = |status: Option<&ShardStatus>| status.map(|it| it.standing.clone()).unwrap_or_default();
            *part.standings.lock() = survey.owners(record).map(standing).collect();
            *part.lulls.lock() =
                survey.owners(record).map(|it| it.map(|it| it.lull.clone().heard_now()).unwrap_or_default()).collect();
            let is_congested =
                survey.owners(record).flatten().any(|it| it.has_backlog || it.shuffle_backlog > MAX_SHUFFLE_BACKLOG);
            part.is_congested.store(is_congested, Ordering::Relaxed);
            part.lacks_a_shard.store(survey.running(record).is_none(), Ordering::Relaxed);
        }
        let [topics, trimming, offsets] = &mut self.chores;
        topics.run_if_due(name, || parts.iter().try_for_each(|part| part.check_topics(&node.control.admin)));
        if !node.peers.is_leader() {
            return Ok(TICK);
        }
        trimming.run_if_due(name, || self.trimmer.trim(node, &survey, name, job));
        if job.asked_at.is_none() {
            offsets.run_if_due(name, || self.lag_group.show(node, &survey, name, job));
        }
        let next = match self.cutter.advance(node, &survey, name, job)? {
            None if job.cut.is_none() => self.settle(&survey, job)?,
            next => next,
        };
        if let Some(next) = next {
            node.control.swap(&survey.catalog, &Change::Job(name, Some(&next)))?;
        }
        let is_halted = job.cut.as_ref().is_some_and(|cut| !matches!(cut.stage, Stage::Copying(_)));
        Ok(if is_halted { HURRIED_TICK } else { TICK })
    }

    /// Lets go of what the job has outgrown: a seed that has been taken, or views that have been rebuilt.
    fn settle(&mut self, survey: &Survey, job: &JobRecord) -> Result<Option<JobRecord>> {
        if let Some(seeded) = job.parts.iter().position(|part| part.seed.is_some() && survey.running(part).is_some()) {
            let mut next = job.clone();
            next.parts[seeded].seed = None;
            return Ok(Some(next));
        }
        let mut rebuilds = std::mem::take(&mut self.rebuilds);
        for (place, record) in job.parts.iter().enumerate() {
            let supersedes = |label| job.parts[..place].iter().any(|earlier| earlier.superseded.contains(label));
            if job.paused || !record.outputs.iter().any(supersedes) || survey.running(record).is_none() {
                continue;
            }
            let part = self.node.part(self.name, job, record);
            let plan = part.plan(self.node)?;
            // A shard doubts its peers' idleness for one timeout after its own partitions have waited for theirs.
            let idling = plan.settings.idle_timeout.filter(|_| plan.graph.has_windows());
            let idling = idling.map_or(Duration::ZERO, |timeout| 2 * timeout.min(MAX_IDLING) + Duration::from_secs(1));
            let new = Rebuild { not_before: Instant::now() + idling, round: None };
            let rebuild =
                self.rebuilds.entry(record.generation).or_insert(rebuilds.remove(&record.generation).unwrap_or(new));
            match &mut rebuild.round {
                None if Instant::now() < rebuild.not_before => {}
                None => rebuild.round = Some((CatchUp::start(self.node, part)?, Instant::now())),
                Some((round, started)) => {
                    if round.has_passed_stage(survey) && !round.next_stage(&self.node.control.admin)? {
                        if started.elapsed() < CAUGHT_UP_WITHIN {
                            return Ok(Some(edit::take_over(job, place)));
                        }
                        rebuild.round = None;
                    }
                }
            }
        }
        Ok(None)
    }
}
