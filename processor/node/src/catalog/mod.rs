//! What the control topic says: the jobs, the savepoints, and the nodes that run each shard.
//!
//! Any node may write it, so each change is a compare-and-swap. A record's key is `SUBJECT@REVISION.NONCE`. A subject's
//! highest revision counts, and of two records with one revision the first in the log. As no two keys are equal,
//! compaction drops only what has been tombstoned. A deletion is a revision too, and stays, so that a writer that wakes
//! from a pause cannot bring its subject back.

mod jobs;
mod offsets;
mod placement;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::jobs::{Cut, Image, JobRecord, Marks, PartRecord, Savepoint, Stage};
pub(crate) use self::offsets::Offsets;
pub(crate) use self::placement::{Grant, NodeId, PlacedPart, Placement, Seat};
use crate::names::{check_name, is_query};

/// A job's format also covers its changelog, whose records have no version of their own.
pub(crate) const FORMAT: u32 = 1;
/// Far more changes than can come between a write and its writer's look at the outcome.
const REMEMBERED_WINNERS: usize = 1024;

#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    pub(crate) jobs: BTreeMap<String, Arc<JobRecord>>,
    pub(crate) savepoints: BTreeMap<String, Arc<Savepoint>>,
    pub(crate) placement: Arc<Placement>,
    /// The offset after the last record applied.
    pub(crate) position: i64,
    /// Set once a record from a later release is met. Nothing may be run or deleted on such partial knowledge.
    pub(crate) newer_format: Option<u32>,
    /// The keys of records that have lost or been superseded, and await their tombstones.
    pub(crate) garbage: BTreeSet<String>,
    versions: BTreeMap<String, Version>,
    recent_winners: VecDeque<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Version {
    revision: u64,
    nonce: u64,
}

/// `None` deletes.
pub(crate) enum Change<'a> {
    Job(&'a str, Option<&'a JobRecord>),
    Savepoint(&'a str, Option<&'a Savepoint>),
    Placement(&'a Placement),
}

pub(crate) struct Proposal {
    pub(crate) key: String,
    pub(crate) value: Vec<u8>,
    nonce: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Versioned<T> {
    pub(crate) format: u32,
    pub(crate) value: T,
}

impl Version {
    fn key(self, subject: &str) -> String {
        format!("{subject}@{}.{:016x}", self.revision, self.nonce)
    }

    fn parse(key: &str) -> Option<(&str, Self)> {
        let (subject, version) = key.rsplit_once('@')?;
        let (revision, nonce) = version.split_once('.')?;
        let version = Self { revision: revision.parse().ok()?, nonce: u64::from_str_radix(nonce, 16).ok()? };
        (version.key(subject) == key && version.revision < u64::MAX).then_some((subject, version))
    }
}

impl Catalog {
    /// A record that wins only if its subject is still as this catalog has it.
    pub(crate) fn propose(&self, change: &Change<'_>) -> serde_json::Result<Proposal> {
        fn encode(value: impl Serialize) -> serde_json::Result<Vec<u8>> {
            serde_json::to_vec(&Versioned { format: FORMAT, value })
        }
        let (subject, value) = match change {
            Change::Job(name, job) => (format!("job/{name}"), encode(job)?),
            Change::Savepoint(name, savepoint) => (format!("savepoint/{name}"), encode(savepoint)?),
            Change::Placement(placement) => ("placement".into(), encode(placement)?),
        };
        let revision = self.versions.get(&subject).map_or(1, |version| version.revision + 1);
        let version = Version { revision, nonce: rand::random() };
        Ok(Proposal { key: version.key(&subject), value, nonce: version.nonce })
    }

    pub(crate) fn has_accepted(&self, proposal: &Proposal) -> bool {
        self.recent_winners.contains(&proposal.nonce)
    }

    /// Gives `None` for a record that is not ours, which changes nothing.
    pub(crate) fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Option<()> {
        let key = std::str::from_utf8(key).ok()?;
        let Some(value) = value else {
            self.garbage.remove(key);
            return Some(());
        };
        let Versioned { format, .. } = serde_json::from_slice::<Versioned<serde::de::IgnoredAny>>(value).ok()?;
        if format > FORMAT {
            self.newer_format = Some(format);
            return None;
        }
        let (subject, version) = Version::parse(key)?;
        let former = self.versions.get(subject).copied();
        if former.is_some_and(|former| former.revision >= version.revision) {
            // A retried write repeats its record.
            self.garbage.extend((former != Some(version)).then(|| key.to_owned()));
            return Some(());
        }
        match subject.split_once('/').filter(|(_, name)| check_name("job", name).is_ok() || is_query(name)) {
            Some(("job", name)) => set(&mut self.jobs, name, decode(value)?, JobRecord::is_sound)?,
            Some(("savepoint", name)) => set(&mut self.savepoints, name, decode(value)?, Savepoint::is_sound)?,
            None if subject == "placement" => self.placement = decode(value)?,
            _ => return None,
        }
        self.garbage.extend(former.map(|former| former.key(subject)));
        self.versions.insert(subject.into(), version);
        self.recent_winners.push_front(version.nonce);
        self.recent_winners.truncate(REMEMBERED_WINNERS);
        Some(())
    }

    /// Without the temporary ones of queries.
    pub(crate) fn deployed_jobs(&self) -> impl Iterator<Item = (&String, &Arc<JobRecord>)> {
        self.jobs.iter().filter(|(name, _)| !is_query(name))
    }

    pub(crate) fn part(&self, job: &str, generation: u64) -> Option<(&Arc<JobRecord>, &PartRecord)> {
        let job = self.jobs.get(job)?;
        Some((job, job.parts.iter().find(|part| part.generation == generation)?))
    }

    /// Who may write a shard. Nobody may, from a part's revision until the leader has fenced its former owners.
    pub(crate) fn grant(&self, part: &PartRecord, shard: usize) -> Option<Grant> {
        self.placement
            .parts
            .get(&part.generation)
            .filter(|placed| placed.revision == part.revision)?
            .seats
            .get(shard)?
            .owner
    }

    /// The placed parts that have been revised or removed, and whose former owners have yet to be fenced.
    pub(crate) fn outdated_parts(&self) -> impl Iterator<Item = (u64, &PlacedPart)> {
        self.placement.parts.iter().map(|(generation, placed)| (*generation, placed)).filter(|(generation, placed)| {
            self.part(&placed.job, *generation).is_none_or(|(_, part)| part.revision != placed.revision)
        })
    }

    /// The generations whose topics are in use.
    pub(crate) fn held_generations(&self) -> BTreeSet<u64> {
        let mut held: BTreeSet<_> = self.placement.parts.keys().copied().collect();
        for job in self.jobs.values() {
            held.extend(job.parts.iter().map(|part| part.generation));
            held.extend(job.cut.iter().flat_map(|cut| job.parts.iter().map(|part| cut.copy_of(part.generation))));
        }
        let parts = self.jobs.values().map(|job| &job.parts).chain(self.savepoints.values().map(|it| &it.parts));
        held.extend(parts.flatten().filter_map(|part| Some(part.seed.as_ref()?.generation.id)));
        held
    }
}

fn decode<T: DeserializeOwned>(value: &[u8]) -> Option<T> {
    Some(serde_json::from_slice::<Versioned<T>>(value).ok()?.value)
}

fn set<T>(all: &mut BTreeMap<String, Arc<T>>, name: &str, value: Option<T>, is_sound: fn(&T) -> bool) -> Option<()> {
    match value {
        Some(value) => all.insert(name.into(), Arc::new(Some(value).filter(is_sound)?)),
        None => all.remove(name),
    };
    Some(())
}
