//! What all parts of a node share, and the changes that users make to its jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use trift_config::job::MAX_SHARDS;
use trift_sql::Plan;

use crate::admission::{self, Admission};
use crate::catalog::{Catalog, Change, JobRecord};
use crate::control::Control;
use crate::job::Job;
use crate::store::LocalState;

/// Each shard has a thread and a few connections, so a node stops far short of its file and thread limits.
const MAX_SHARDS_PER_NODE: usize = 512;
/// Beyond this, shards mostly add shuffle traffic unless the job asks for them.
const MAX_DEFAULT_SHARDS: usize = 16;

pub(crate) struct Node {
    pub(crate) control: Control,
    pub(crate) admission: Admission,
    pub(crate) state: LocalState,
    pub(crate) running: watch::Sender<Running>,
    /// Makes looking at the catalog and changing it one step.
    pub(crate) changing_jobs: Mutex<()>,
}

/// How far the supervisor has carried the catalog out.
#[derive(Clone, Default)]
pub(crate) struct Running {
    pub(crate) jobs: BTreeMap<String, Arc<Job>>,
    /// The catalog position that `jobs` reflects. `None` while the node starts.
    pub(crate) position: Option<i64>,
    /// The catalog position up to which former jobs' topics and state are gone.
    pub(crate) cleaned: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Deployment {
    New,
    Unchanged,
    Replaced,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("job `{0}` exists with other SQL. Replacing it drops its state and writes its output again")]
    Differs(String),
    #[error("a node runs at most {MAX_SHARDS_PER_NODE} shards: delete a job, or lower `trift.shards`")]
    TooManyShards,
    #[error("{0:#}")]
    Unavailable(#[from] anyhow::Error),
}

impl Node {
    /// Stores the job, unless the same one is stored. The supervisor then starts it.
    pub(crate) fn deploy(&self, name: &str, sql: &str, plan: &Plan, replace: bool) -> Result<Deployment, Refusal> {
        let _only_change = self.changing_jobs.lock();
        let catalog = self.control.current()?;
        let deployment = judge(&catalog, name, plan, replace)?;
        if deployment != Deployment::Unchanged {
            let job = JobRecord { generation: rand::random(), shards: shards_for(plan), sql: sql.into() };
            self.control.write(&Change::Deploy(name, &job))?;
        }
        Ok(deployment)
    }

    /// Gives the catalog position of the deletion, or `None` if there is no such job.
    pub(crate) fn delete(&self, name: &str) -> anyhow::Result<Option<i64>> {
        let _only_change = self.changing_jobs.lock();
        if !self.control.confirm_placement()?.jobs.contains_key(name) {
            return Ok(None);
        }
        Ok(Some(self.control.write(&Change::Delete(name))?.position))
    }
}

/// What deploying `plan` as `name` would do.
pub(crate) fn judge(catalog: &Catalog, name: &str, plan: &Plan, replace: bool) -> Result<Deployment, Refusal> {
    let is_same = |stored: &JobRecord| {
        admission::plan(&stored.sql).is_ok_and(|stored| stored.canonical_text == plan.canonical_text)
    };
    let deployment = match catalog.jobs.get(name) {
        None => Deployment::New,
        Some(stored) if is_same(stored) => return Ok(Deployment::Unchanged),
        Some(_) if replace => Deployment::Replaced,
        Some(_) => return Err(Refusal::Differs(name.into())),
    };
    let others: usize = catalog.jobs.iter().filter(|(other, _)| *other != name).map(|(_, job)| job.shards).sum();
    if others + shards_for(plan) > MAX_SHARDS_PER_NODE { Err(Refusal::TooManyShards) } else { Ok(deployment) }
}

fn shards_for(plan: &Plan) -> usize {
    let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(MAX_DEFAULT_SHARDS);
    plan.settings.shards.unwrap_or_else(cores).clamp(1, MAX_SHARDS)
}
