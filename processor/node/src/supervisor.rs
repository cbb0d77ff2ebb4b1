//! Makes the node run what the catalog says, and removes what former jobs left behind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use trift_client::TransactionalWriter;

use crate::catalog::Catalog;
use crate::job::Job;
use crate::names::{self, Generation};
use crate::node::Node;
use crate::worker::{Stop, Worker};

/// How often a wait for the catalog looks for a request to stop.
const STOP_CHECK: Duration = Duration::from_millis(200);

/// A job that takes longer is left to find itself fenced.
const JOB_STOP_TIMEOUT: Duration = Duration::from_secs(8);

pub(crate) fn supervise(node: &Arc<Node>, stop: &Stop) {
    let mut supervisor = Supervisor { node, jobs: BTreeMap::new(), settled: None };
    stop.retry(|| supervisor.settle_next_change(stop), |error| tracing::warn!("{error}"));
    Worker::stop_all(supervisor.jobs.into_values().map(|(_, worker)| worker));
    // Jobs hold stores, and the folder must be free for the next process once the node is gone.
    node.running.send_modify(|running| running.jobs.clear());
}

struct Supervisor<'a> {
    node: &'a Arc<Node>,
    jobs: BTreeMap<Generation, (Arc<Job>, Worker)>,
    /// The catalog position that has been carried out in full.
    settled: Option<i64>,
}

impl Supervisor<'_> {
    fn settle_next_change(&mut self, stop: &Stop) -> Result<()> {
        let control = &self.node.control;
        let Some(mut catalog) = control.wait_for(STOP_CHECK, |catalog| Some(catalog.position) != self.settled) else {
            return Ok(());
        };
        if catalog.placement.is_none() && catalog.newer_format.is_none() {
            // The brokers have been replaced by empty ones.
            catalog = control.claim_placement()?;
        }
        self.reconcile(&catalog)?;
        if control.is_placed_here(&catalog) {
            self.clean_up(stop)?;
        }
        self.settled = Some(catalog.position);
        self.node.running.send_modify(|running| running.cleaned = catalog.position);
        Ok(())
    }

    /// A former generation has stopped before its successor starts, so that their output never interleaves.
    fn reconcile(&mut self, catalog: &Catalog) -> Result<()> {
        let placed_here = self.node.control.is_placed_here(catalog);
        let former = self.jobs.extract_if(.., |generation, _| !placed_here || !catalog.holds(generation));
        let former = former.inspect(|(generation, _)| tracing::info!("stopping job {}", generation.job));
        Worker::stop_all_within(former.map(|(_, (_, worker))| worker), JOB_STOP_TIMEOUT);
        for (name, record) in catalog.jobs.iter().filter(|_| placed_here) {
            let generation = Generation { job: name.clone(), id: record.generation };
            if !self.jobs.contains_key(&generation) {
                self.jobs.insert(generation.clone(), Job::start(self.node, generation, record.clone())?);
            }
        }
        let jobs = self.jobs.iter().map(|(generation, (job, _))| (generation.job.clone(), job.clone())).collect();
        self.node.running.send_modify(|running| (running.jobs, running.position) = (jobs, Some(catalog.position)));
        Ok(())
    }

    /// A job's record is written before its topics are made. So topics listed before the catalog is confirmed, and
    /// absent from it, are of a former generation.
    fn clean_up(&self, stop: &Stop) -> Result<()> {
        let control = &self.node.control;
        let (topics, stores) = (control.admin.topics()?, self.node.state.store_names());
        let catalog = control.confirm_placement()?;
        let former = |name: &String| {
            Generation::owning(name)
                .filter(|generation| !catalog.holds(generation) && !self.jobs.contains_key(generation))
        };
        for generation in topics.keys().filter_map(former).collect::<BTreeSet<_>>() {
            // A transaction that a crash left open would block readers of the job's sinks until it timed out.
            for shard in 0..topics.get(&generation.changelog_topic()).copied().unwrap_or(0) {
                TransactionalWriter::fence(&control.cluster, &generation.shard(shard), 1, stop.0.clone())?;
            }
            if !catalog.jobs.contains_key(&generation.job)
                && let Err(error) = control.admin.delete_group(&names::group(&generation.job))
            {
                tracing::warn!("{error}");
            }
            control.admin.delete_topics(&[&generation.shuffle_topic(), &generation.changelog_topic()])?;
        }
        stores.iter().filter(|name| former(name).is_some()).try_for_each(|name| self.node.state.delete(name))
    }
}
