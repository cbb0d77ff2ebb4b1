//! The changes that users make to jobs and savepoints. Each only stores a wish, which the leader then carries out.

use std::sync::Arc;

use anyhow::Context;
use trift_client::{Mark, Partition};
use trift_connectors::{SinkSpec, SourceSpec, StartAt};
use trift_sql::SqlError;

use crate::admission;
use crate::catalog::{Catalog, Change, JobRecord, Offsets, PartRecord};
use crate::job::{Base, Statement, edit, source_partitions};
use crate::names::is_query;
use crate::node::Node;

/// One node may have to run them all, and each has a thread and a few connections.
const MAX_SHARDS_IN_ALL: usize = 512;
/// Each keeps its own script, and a job's record must fit a topic.
const MAX_PARTS: usize = 12;
/// With two, a second node can help at once. Beyond 16 they mostly add shuffle traffic, unless the job asks for them.
const DEFAULT_SHARDS: (usize, usize) = (2, 16);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Sql(#[from] SqlError),
    #[error("{0}")]
    Invalid(String),
    #[error("there is no job `{0}`: GET /v1/jobs lists them")]
    NoJob(String),
    #[error("there is no job `{0}`, as its file is not deployed: {1}")]
    RefusedFile(String, String),
    #[error("there is no savepoint `{0}`: GET /v1/savepoints lists them")]
    NoSavepoint(String),
    #[error("{0}")]
    NeedsReplace(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Busy(String),
    #[error("{0:#}")]
    Unavailable(#[from] anyhow::Error),
}

type Result<T, E = Refusal> = std::result::Result<T, E>;

pub(crate) struct Deployment<'a> {
    /// With a savepoint it may be blank, and stands for that one's script.
    pub(crate) sql: &'a str,
    pub(crate) replace: bool,
    pub(crate) dry_run: bool,
    pub(crate) savepoint: Option<&'a str>,
}

pub(crate) struct Outcome {
    pub(crate) is_new: bool,
    /// The job already has this script.
    pub(crate) is_same: bool,
    /// A savepoint takes the place of a job that exists.
    pub(crate) overwrites: bool,
    pub(crate) statements: Vec<Statement>,
    pub(crate) notices: Vec<String>,
}

/// Where a replay starts in each partition.
pub(crate) enum ReplayFrom {
    Mark(Mark),
    Offset(i64),
    /// The partitions that are not listed start at their earliest offsets.
    Offsets(Vec<(i32, i64)>),
}

impl Outcome {
    pub(crate) fn check_harmless(&self, job: &str) -> Result<()> {
        let harms = self.statements.iter().filter_map(|it| Some(format!("for `{}`, {}", it.name, it.harm?)));
        let harms: Vec<_> = harms.chain(self.overwrites.then(|| "its present state would be lost".into())).collect();
        match harms.is_empty() {
            true => Ok(()),
            false => Err(Refusal::NeedsReplace(format!("job `{job}` is left as it is, because {}", harms.join("; ")))),
        }
    }
}

impl Node {
    pub(crate) fn deploy(&self, name: &str, deployment: &Deployment<'_>) -> Result<Outcome> {
        self.deploy_if(name, deployment, |_| true)
    }

    /// `is_wanted` has the last word before a change is stored. It is asked after the job that the change is made from
    /// was read, so a wish that has been overtaken cannot undo a later one.
    pub(crate) fn deploy_if(
        &self,
        name: &str,
        deployment: &Deployment<'_>,
        mut is_wanted: impl FnMut(&Outcome) -> bool,
    ) -> Result<Outcome> {
        loop {
            let catalog = self.control.current()?;
            let stored = catalog.jobs.get(name);
            let base = match (deployment.savepoint, stored) {
                (Some(savepoint), _) => self.base_from(&catalog, savepoint)?,
                (None, Some(job)) => Base { record: JobRecord::clone(job), is_past: false },
                (None, None) => {
                    Base { record: JobRecord { shards: self.default_shards(), ..Default::default() }, is_past: false }
                }
            };
            let sql = if base.is_past && deployment.sql.trim().is_empty() { &base.record.sql } else { deployment.sql };
            let (sql, overwrites) = (self.admission.library.complete(sql), base.is_past && stored.is_some());
            let plan = self.admission.admit(&sql)?;
            self.check_registries(&plan)??;
            let is_same = !base.is_past
                && admission::plan(&base.record.sql).is_ok_and(|it| it.canonical_text == plan.canonical_text);
            let (mut job, statements) = edit(base, (&sql, &plan), |source| self.has_all_its_input(source))?;
            if deployment.savepoint.is_some() {
                job.parts.iter_mut().for_each(|part| part.shards = job.shards);
            }
            let outcome = Outcome { is_new: stored.is_none(), is_same, overwrites, statements, notices: plan.notices };
            if !is_same {
                check_size(&catalog, name, &job)?;
            }
            if is_same || deployment.dry_run || !is_wanted(&outcome) {
                return Ok(outcome);
            }
            if !deployment.replace {
                outcome.check_harmless(name)?;
            }
            // Planning can take long, and a savepoint that is deleted meanwhile loses its topics.
            if let Some(savepoint) = deployment.savepoint
                && self.control.current()?.savepoints.get(savepoint) != catalog.savepoints.get(savepoint)
            {
                continue;
            }
            if self.control.swap(&catalog, &Change::Job(name, Some(&job)))? {
                return Ok(outcome);
            }
        }
    }

    fn base_from(&self, catalog: &Catalog, name: &str) -> Result<Base> {
        let savepoint = catalog.savepoints.get(name).ok_or_else(|| Refusal::NoSavepoint(name.into()))?;
        if !savepoint.is_whole {
            return Err(Refusal::Conflict(format!("savepoint `{name}` is not complete")));
        }
        let parts: Vec<_> = savepoint.parts.iter().map(|part| part.successor(part.shards, part.seed.clone())).collect();
        let record = JobRecord { sql: savepoint.sql.clone(), shards: parts[0].shards, parts, ..Default::default() };
        Ok(Base { record, is_past: true })
    }

    fn default_shards(&self) -> usize {
        let own = std::thread::available_parallelism().map_or(1, usize::from);
        let cores = self.peers.members().iter().fold(0, |cores, member| member.cores.saturating_add(cores));
        cores.max(own).clamp(DEFAULT_SHARDS.0, DEFAULT_SHARDS.1)
    }

    /// An upsert topic keeps each key's last row, which is all that counts.
    fn has_all_its_input(&self, source: &SourceSpec) -> anyhow::Result<bool> {
        let SourceSpec::Topics { topics, start, layout, .. } = source else { return Ok(true) };
        if layout.upsert || matches!(start, StartAt::Latest | StartAt::GroupOffsets(_)) {
            return Ok(layout.upsert);
        }
        let admin = &self.control.admin;
        let is_plain = |topic: &String| admin.setting(topic, "cleanup.policy").is_ok_and(|it| !it.contains("compact"));
        let is_untrimmed = admin.offsets(&admin.partitions(topics)?, Mark::Start)?.iter().all(|&start| start == 0);
        Ok(is_untrimmed && admin.describe(topics)?.keys().all(is_plain))
    }

    pub(crate) fn delete(&self, name: &str) -> Result<Arc<JobRecord>> {
        loop {
            let catalog = self.control.current()?;
            let job = catalog.jobs.get(name).ok_or_else(|| Refusal::NoJob(name.into()))?;
            if self.control.swap(&catalog, &Change::Job(name, None))? {
                return Ok(job.clone());
            }
        }
    }

    /// `change` may be called again, if somebody else has changed the job meanwhile.
    fn amend(&self, name: &str, change: impl Fn(&Catalog, &mut JobRecord) -> Result<()>) -> Result<()> {
        loop {
            let catalog = self.control.current()?;
            let stored = catalog.jobs.get(name).filter(|_| !is_query(name));
            let stored = stored.ok_or_else(|| Refusal::NoJob(name.into()))?;
            let mut job = JobRecord::clone(stored);
            change(&catalog, &mut job)?;
            check_size(&catalog, name, &job)?;
            if job == **stored || self.control.swap(&catalog, &Change::Job(name, Some(&job)))? {
                return Ok(());
            }
        }
    }

    pub(crate) fn pause(&self, name: &str) -> Result<()> {
        self.amend(name, |_, job| {
            job.paused = true;
            Ok(())
        })
    }

    pub(crate) fn resume(&self, name: &str, skip_lost_input: bool) -> Result<()> {
        self.amend(name, |_, job| {
            job.paused = false;
            if skip_lost_input {
                let starts = Offsets::at(Mark::Start, self.partitions_read(name, job)?, &self.control.admin);
                let starts = starts.map_err(anyhow::Error::from)?;
                job.cut = None;
                for part in &mut job.parts {
                    let raised =
                        starts.iter().map(|(at, start)| (at.clone(), start.max(part.floors.get(&at).unwrap_or(0))));
                    (part.floors, part.revision) = (raised.collect(), part.revision + 1);
                }
            }
            Ok(())
        })
    }

    pub(crate) fn rescale(&self, name: &str, shards: usize) -> Result<()> {
        self.amend(name, |_, job| {
            job.shards = shards;
            Ok(())
        })
    }

    pub(crate) fn replay(&self, name: &str, from: &ReplayFrom, keep_state: bool) -> Result<()> {
        self.amend(name, |_, job| {
            let floors = self.resolve(from, self.partitions_read(name, job)?)?;
            job.wanted_rewind = keep_state.then(|| floors.clone());
            if !keep_state {
                let plan = admission::plan(&job.sql)?;
                let writes_files = plan.sinks.iter().any(|sink| matches!(sink.spec, SinkSpec::Files { .. }));
                if writes_files && !matches!(from, ReplayFrom::Mark(Mark::Start)) && !self.is_at_rest(name, job) {
                    let advice = "pause it first, and wait until it is paused";
                    return Err(Refusal::Conflict(format!(
                        "job `{name}` would drop rows that wait for files: {advice}"
                    )));
                }
                let outputs = plan.outputs.into_iter().map(|output| output.label).collect();
                (job.parts, job.cut) =
                    (vec![PartRecord { floors, ..PartRecord::new(&job.sql, outputs, job.shards) }], None);
            }
            Ok(())
        })
    }

    fn is_at_rest(&self, name: &str, job: &JobRecord) -> bool {
        job.paused && self.survey_of(name).shards(job).all(|shard| shard.is_some_and(|shard| shard.is_halted))
    }

    fn partitions_read(&self, name: &str, job: &JobRecord) -> anyhow::Result<Vec<Partition>> {
        let mut partitions = std::collections::BTreeSet::new();
        for part in &job.parts {
            partitions.extend(source_partitions(&*self.part(name, job, part).plan(self)?, &self.control.admin)?);
        }
        Ok(partitions.into_iter().collect())
    }

    fn resolve(&self, from: &ReplayFrom, partitions: Vec<Partition>) -> Result<Offsets> {
        let offsets = |mark| self.control.admin.offsets(&partitions, mark).context("cannot find where to start");
        let (starts, ends) = (offsets(Mark::Start)?, offsets(Mark::HighWatermark)?);
        let chosen = match from {
            ReplayFrom::Mark(mark) => {
                return Ok(offsets(*mark)?.into_iter().zip(partitions).map(|(at, it)| (it, at)).collect());
            }
            ReplayFrom::Offset(offset) => vec![*offset; partitions.len()],
            ReplayFrom::Offsets(listed) => {
                if let Some((index, _)) =
                    listed.iter().find(|(index, _)| partitions.iter().all(|it| it.index != *index))
                {
                    return Err(Refusal::Invalid(format!("the job reads no partition {index}")));
                }
                let find = |partition: &Partition| Some(listed.iter().find(|(index, _)| *index == partition.index)?.1);
                partitions.iter().zip(&starts).map(|(partition, start)| find(partition).unwrap_or(*start)).collect()
            }
        };
        for (((partition, offset), start), end) in partitions.iter().zip(&chosen).zip(starts).zip(ends) {
            if !(start..=end).contains(offset) {
                return Err(Refusal::Invalid(format!(
                    "{partition} runs from offset {start} to {end}, and lacks {offset}"
                )));
            }
        }
        Ok(partitions.into_iter().zip(chosen).collect())
    }

    pub(crate) fn ask_for_savepoint(&self, name: &str, savepoint: &str) -> Result<()> {
        self.amend(name, |catalog, job| {
            if catalog.savepoints.contains_key(savepoint) || job_taking(catalog, savepoint).is_some_and(|it| it != name)
            {
                return Err(Refusal::Conflict(format!(
                    "savepoint `{savepoint}` exists: delete it, or choose another name"
                )));
            }
            match job.wanted_savepoint.replace(savepoint.into()) {
                Some(other) if other != savepoint => {
                    Err(Refusal::Conflict(format!("savepoint `{other}` is still being taken")))
                }
                _ => Ok(()),
            }
        })
    }

    /// One that is still being taken is called off.
    pub(crate) fn delete_savepoint(&self, name: &str) -> Result<()> {
        let mut was_wanted = false;
        if let Some(job) = job_taking(&*self.control.current()?, name) {
            was_wanted = true;
            self.amend(job, |_, job| {
                job.wanted_savepoint.take_if(|wanted| wanted == name).inspect(|_| job.cut = None);
                Ok(())
            })?;
        }
        loop {
            let catalog = self.control.current()?;
            // Deleting what is not there yet makes the leader's attempt to store it lose.
            if !was_wanted && !catalog.savepoints.contains_key(name) {
                return Err(Refusal::NoSavepoint(name.into()));
            }
            if self.control.swap(&catalog, &Change::Savepoint(name, None))? {
                return Ok(());
            }
        }
    }
}

pub(crate) fn job_taking<'a>(catalog: &'a Catalog, savepoint: &str) -> Option<&'a str> {
    catalog
        .jobs
        .iter()
        .find(|(_, job)| job.wanted_savepoint.as_deref() == Some(savepoint))
        .map(|(name, _)| name.as_str())
}

pub(crate) fn check_size(catalog: &Catalog, name: &str, job: &JobRecord) -> Result<()> {
    if job.parts.len() > MAX_PARTS {
        let advice = "replay it, which makes one part of them, or put the new statements in another job";
        return Err(Refusal::Conflict(format!("a job's edits may add up to {MAX_PARTS} parts: {advice}")));
    }
    let others = catalog.jobs.iter().filter(|(other, _)| *other != name).map(|(_, job)| &**job);
    if others.chain([job]).map(|job| job.shards * job.parts.len()).sum::<usize>() > MAX_SHARDS_IN_ALL {
        let advice = "delete a job, or give one fewer shards";
        return Err(Refusal::Conflict(format!("all jobs together have at most {MAX_SHARDS_IN_ALL} shards: {advice}")));
    }
    Ok(())
}
