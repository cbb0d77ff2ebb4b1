//! What all parts of a node share.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::admission::Admission;
use crate::catalog::{JobRecord, PartRecord};
use crate::cluster::{NodeReport, Peers, Survey};
use crate::control::Control;
use crate::job::{Part, ShardFigures, ShardStatus};
use crate::memory::Budget;
use crate::metrics::Tallies;
use crate::names::{Generation, is_query};
use crate::queries::Attended;
use crate::registry::Directory;
use crate::store::{LocalState, ShardStore};

/// For this long after its disk has failed, a node asks to be given no shards, and does not start afresh again.
const DISK_DISTRUST: Duration = Duration::from_secs(60);

pub(crate) struct Node {
    pub(crate) control: Arc<Control>,
    pub(crate) peers: Peers,
    pub(crate) admission: Admission,
    pub(crate) state: LocalState,
    pub(crate) memory: Budget,
    /// The schema registry of the broker in this process, if there is one. It asks for no token.
    pub(crate) own_registry: Option<axum::Router>,
    pub(crate) registries: Directory,
    /// Every shard that has state on this node's disk, running or not.
    pub(crate) shards: Mutex<BTreeMap<(Generation, usize), Arc<LocalShard>>>,
    /// By generation and revision.
    pub(crate) parts: Mutex<BTreeMap<(u64, u64), Arc<Part>>>,
    /// `None` until it has been measured, which a node that is alone never is.
    pub(crate) speed: Mutex<Option<f64>>,
    /// When local state was last discarded for a failure of the disk.
    pub(crate) disk_failure: Mutex<Option<Instant>>,
    pub(crate) queries: Attended,
    pub(crate) tallies: Tallies,
    /// By job, why the watched file of that name is not deployed.
    pub(crate) refused_files: Mutex<BTreeMap<String, String>>,
    /// Told whenever a survey might differ from the last.
    pub(crate) news: watch::Sender<()>,
}

pub(crate) struct LocalShard {
    pub(crate) store: Arc<ShardStore>,
    pub(crate) status: Mutex<ShardStatus>,
    pub(crate) figures: Mutex<ShardFigures>,
    /// How often a step has reached the ceiling on memory.
    pub(crate) overflows: AtomicU32,
}

pub(crate) fn unix_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

impl Node {
    pub(crate) fn part(&self, name: &str, job: &JobRecord, part: &PartRecord) -> Arc<Part> {
        let mut parts = self.parts.lock();
        parts.entry((part.generation, part.revision)).or_insert_with(|| Arc::new(Part::new(name, job, part))).clone()
    }

    pub(crate) fn local_shard(&self, generation: &Generation, index: usize) -> Option<Arc<LocalShard>> {
        self.shards.lock().get(&(generation.clone(), index)).cloned()
    }

    /// Only one thread may call this.
    pub(crate) fn open_shard(&self, generation: &Generation, index: usize) -> Result<Arc<LocalShard>> {
        if let Some(shard) = self.local_shard(generation, index) {
            return Ok(shard);
        }
        let shard = Arc::new(LocalShard {
            store: match is_query(&generation.job) {
                true => self.state.scratch_store()?,
                false => self.state.store(&generation.shard(index))?,
            },
            status: Mutex::default(),
            figures: Mutex::default(),
            overflows: AtomicU32::new(0),
        });
        self.shards.lock().insert((generation.clone(), index), shard.clone());
        Ok(shard)
    }

    pub(crate) fn has_just_renewed_its_disk(&self) -> bool {
        self.disk_failure.lock().is_some_and(|when| when.elapsed() < DISK_DISTRUST)
    }

    pub(crate) fn report(&self) -> NodeReport {
        self.report_on(..)
    }

    fn report_on(&self, shards: impl RangeBounds<(Generation, usize)>) -> NodeReport {
        let mut report = NodeReport { node: self.peers.own_id, speed: *self.speed.lock(), ..NodeReport::default() };
        report.refused_files = self.refused_files.lock().clone();
        for ((generation, index), shard) in self.shards.lock().range(shards) {
            let status = shard.status.lock().clone();
            let status =
                ShardStatus { stored_offset: shard.store.offset(), lull: status.lull.unless_stale(), ..status };
            report.shards.entry(generation.id).or_default().insert(*index, status);
        }
        let refuses_all = self.has_just_renewed_its_disk() || self.state.check().is_err();
        report.refused.extend(
            self.parts.lock().values().filter(|part| refuses_all || part.is_refused()).map(|it| it.generation.id),
        );
        report
    }

    /// What this node knows of the cluster now. It asks nobody.
    pub(crate) fn survey(&self) -> Survey {
        self.survey_with(self.report())
    }

    /// The same, without this node's shards of other jobs.
    pub(crate) fn survey_of(&self, job: &str) -> Survey {
        let of_job = |id| Generation { job: job.into(), id };
        self.survey_with(self.report_on((of_job(0), 0)..=(of_job(u64::MAX), usize::MAX)))
    }

    fn survey_with(&self, own: NodeReport) -> Survey {
        let mut reports = self.peers.reports();
        reports.insert(self.peers.own_id, Arc::new(own));
        Survey { catalog: self.control.latest(), members: self.peers.members(), reports }
    }
}
