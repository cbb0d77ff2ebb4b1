//! The leader's side of a cut, which a savepoint, a rescale and a rewind all begin with.
//!
//! Once every shard says that it is frozen, none commits until the job's record changes, not even under a new owner.
//! If each has then read its shuffle to the end, their states are those of one instant with nothing in between.
//! Draining first only makes that likely. Every stage is in the job's record, so a new leader carries on.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use trift_connectors::SourceSpec;

use super::{CutProgress, Phase, ShardStatus};
use crate::catalog::{Change, Cut, Image, JobRecord, Marks, Savepoint, Stage};
use crate::cluster::Survey;
use crate::names::Generation;
use crate::node::Node;

/// The sources wait this long for a shard that is not running. It outlasts a failing shard's back-off.
const PATIENCE: Duration = Duration::from_secs(10);
/// After that, or after a failed copy, they run this long before the next attempt.
const RESPITE: Duration = Duration::from_secs(10);

/// They go into the job's record, and name every file that it has read.
const MAX_MARKS_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Cutter {
    lacking_since: Option<Instant>,
    not_before: Option<Instant>,
}

impl Cutter {
    /// The job's next record, if it is time for one.
    pub(super) fn advance(
        &mut self,
        node: &Node,
        survey: &Survey,
        name: &str,
        job: &JobRecord,
    ) -> Result<Option<JobRecord>> {
        let with = |cut| Ok(Some(JobRecord { cut, ..job.clone() }));
        let begin = || with(Some(Cut { id: rand::random(), stage: Stage::Draining }));
        let Some(cut) = &job.cut else {
            self.lacking_since = None;
            // A shard that fails on its input runs once that is halted.
            let can_halt = |shard: &ShardStatus| shard.phase == Phase::Running || shard.error.is_some();
            let may_begin = job.needs_a_cut()
                && self.not_before.is_none_or(|time| Instant::now() > time)
                && survey.shards(job).all(|shard| shard.is_some_and(can_halt));
            return if may_begin { begin() } else { Ok(None) };
        };
        if job.wanted_savepoint.as_ref().and_then(|it| survey.catalog.savepoints.get(it)).is_some_and(|it| it.is_whole)
        {
            return Ok(Some(JobRecord { cut: None, wanted_savepoint: None, ..job.clone() }));
        }
        let at = |stage| with(Some(Cut { id: cut.id, stage }));
        if !job.needs_a_cut() {
            return with(None);
        }
        let parts = job.parts.iter().map(|part| survey.running(part)).collect::<Option<Vec<_>>>();
        if parts.is_some() && survey.error(job).is_none() {
            self.lacking_since = None;
        } else if self.lacking_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return with(self.give_up());
        }
        let Some(parts) = parts else { return Ok(None) };
        let is_drained = || {
            for (record, shards) in job.parts.iter().zip(&parts) {
                if node.part(name, job, record).shuffle_backlog(node, shards)? > 0 {
                    return Ok(false);
                }
            }
            anyhow::Ok(true)
        };
        let mut shards = parts.iter().flatten();
        match &cut.stage {
            Stage::Draining => {
                node.peers.hurry();
                if shards.all(|shard| shard.is_halted) && is_drained()? { at(Stage::Frozen) } else { Ok(None) }
            }
            Stage::Frozen => {
                node.peers.hurry();
                match parts.iter().map(|shards| gather_marks(cut, shards)).collect::<Option<Vec<_>>>() {
                    None if shards.any(|shard| !shard.is_halted) => begin(),
                    None => Ok(None),
                    Some(marks) if serde_json::to_vec(&marks)?.len() > MAX_MARKS_BYTES => {
                        tracing::warn!(job = name, "cannot save or rescale a job that has read so many files");
                        with(self.give_up())
                    }
                    Some(_) if !is_drained()? => begin(),
                    Some(marks) if job.wanted_savepoint.is_some() => at(Stage::Copying(marks)),
                    Some(marks) => reseed(node, name, job, marks).map(Some),
                }
            }
            // A snapshot is gone with the owner that held it.
            Stage::Copying(_) if shards.clone().any(|shard| progress(cut, shard).is_none()) => with(self.give_up()),
            Stage::Copying(marks) if shards.all(|shard| progress(cut, shard) == Some(&CutProgress::Copied)) => {
                store_savepoint(node, survey, name, job, cut, marks).map(|()| None)
            }
            Stage::Copying(_) => Ok(None),
        }
    }

    fn give_up(&mut self) -> Option<Cut> {
        self.not_before = Some(Instant::now() + RESPITE);
        None
    }
}

fn progress<'a>(cut: &Cut, shard: &'a ShardStatus) -> Option<&'a CutProgress> {
    shard.cut.as_ref().filter(|(id, _)| *id == cut.id).map(|(_, progress)| progress)
}

/// `None` unless they are all frozen.
fn gather_marks(cut: &Cut, shards: &[&ShardStatus]) -> Option<Marks> {
    let mut all = Marks::default();
    for shard in shards {
        let CutProgress::Frozen(marks) = progress(cut, shard)? else { return None };
        all.merge(marks);
    }
    Some(all)
}

/// A part that changes is never unfrozen, so its own changelog serves as the image.
fn reseed(node: &Node, name: &str, job: &JobRecord, marks: Vec<Marks>) -> Result<JobRecord> {
    let mut next = JobRecord { cut: None, wanted_rewind: None, ..job.clone() };
    for (part, mut marks) in next.parts.iter_mut().zip(marks) {
        if job.wanted_rewind.is_some() {
            let plan = node.part(name, job, part).plan(node)?;
            for source in plan.sources.iter().filter(|source| matches!(source.spec, SourceSpec::Topics { .. })) {
                marks.bookmarks.remove(&plan.graph.operator_id(source.node).0);
            }
            // Counts of arrivals go on, as the rows that are kept are stored under them.
            for node in plan.graph.nodes() {
                marks.watermarks.remove(&plan.graph.operator_id(node).0);
            }
        } else if part.shards == job.shards {
            continue;
        }
        *part = part.successor(job.shards, Some(Image { generation: part.of(name), shards: part.shards, marks }));
        part.floors = job.wanted_rewind.clone().unwrap_or_default();
    }
    Ok(next)
}

/// It takes two calls. The copies are sure to exist only if one catalog has both the cut and a savepoint that holds
/// them: had an edit ended the cut just before the savepoint was stored, they might have been deleted in between.
fn store_savepoint(
    node: &Node,
    survey: &Survey,
    name: &str,
    job: &JobRecord,
    cut: &Cut,
    marks: &[Marks],
) -> Result<()> {
    let Some(wanted) = &job.wanted_savepoint else { return Ok(()) };
    let parts = job.parts.iter().zip(marks).map(|(part, marks)| {
        let generation = Generation { job: name.into(), id: cut.copy_of(part.generation) };
        part.successor(part.shards, Some(Image { generation, shards: part.shards, marks: marks.clone() }))
    });
    let taken_at_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64;
    let mut savepoint =
        Savepoint { job: name.into(), sql: job.sql.clone(), taken_at_ms, parts: parts.collect(), is_whole: false };
    savepoint.is_whole = survey.catalog.savepoints.get(wanted).is_some_and(|it| it.images().eq(savepoint.images()));
    node.control.swap(&survey.catalog, &Change::Savepoint(wanted, Some(&savepoint))).map(drop)
}
