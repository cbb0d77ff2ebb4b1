//! A deployed job on this node: it provides the job's topics and runs a thread for each shard.

mod chores;
mod status;
mod topology;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use tokio::sync::watch;
use trift_sql::Plan;

pub(crate) use self::status::{Phase, ShardStatus};
pub(crate) use self::topology::{Topology, internal_settings};
use crate::catalog::JobRecord;
use crate::names::Generation;
use crate::node::Node;
use crate::shard::{self, ShardContext};
use crate::store::ShardStore;
use crate::worker::{Stop, Worker};

const PARTITION_CHECK_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Job {
    pub(crate) generation: Generation,
    pub(crate) record: Arc<JobRecord>,
    /// A stored job can be refused, if this node lacks the file root that admitted it.
    pub(crate) plan: Result<Arc<Plan>, String>,
    pub(crate) stores: Vec<Arc<ShardStore>>,
    pub(crate) shards: Vec<watch::Sender<ShardStatus>>,
    topology: watch::Sender<Option<Arc<Topology>>>,
}

impl Job {
    pub(crate) fn start(
        node: &Arc<Node>,
        generation: Generation,
        record: Arc<JobRecord>,
    ) -> Result<(Arc<Self>, Worker)> {
        let job = Arc::new(Self {
            plan: node.admission.admit(&record.sql).map(Arc::new).map_err(|error| error.to_string()),
            stores: (0..record.shards)
                .map(|shard| node.state.store(&generation.shard(shard)))
                .collect::<Result<_>>()?,
            shards: (0..record.shards).map(|_| watch::Sender::default()).collect(),
            topology: watch::Sender::new(None),
            generation,
            record,
        });
        let (node, running) = (node.clone(), job.clone());
        let worker = Worker::spawn("job".into(), move |stop| match &running.plan {
            Ok(plan) => {
                plan.notices.iter().for_each(|notice| tracing::info!("job {}: {notice}", running.name()));
                stop.retry(|| running.run(&node, plan, stop), |error| running.fail(&error));
            }
            Err(error) => running.fail(error),
        })?;
        Ok((job, worker))
    }

    pub(crate) fn name(&self) -> &str {
        &self.generation.job
    }

    /// Returns when it is stopped, or when its topics have changed and the shards must start again.
    fn run(self: &Arc<Self>, node: &Arc<Node>, plan: &Arc<Plan>, stop: &Stop) -> Result<()> {
        let topology = Arc::new(Topology::provide(&node.control.admin, &self.generation, plan, self.shards.len())?);
        self.topology.send_replace(Some(topology.clone()));
        tracing::info!("starting job {} on {} shards", self.name(), self.shards.len());
        let mut workers = Vec::new();
        let spawned = (0..self.shards.len()).try_for_each(|index| {
            let context = ShardContext {
                node: node.clone(),
                job: self.clone(),
                plan: plan.clone(),
                topology: topology.clone(),
                index,
            };
            workers.push(Worker::spawn(format!("shard-{index}"), move |stop| shard::run(&context, stop))?);
            anyhow::Ok(())
        });
        let spawned = spawned.and_then(|()| {
            if !topology.shuffle_partitions.is_empty() {
                let (job, node, partitions) = (self.clone(), node.clone(), topology.shuffle_partitions.clone());
                let trim = move |stop: &Stop| chores::trim_shuffle(&job, &partitions, &node.control.admin, stop);
                workers.push(Worker::spawn("trim".into(), trim)?);
            }
            let (job, node, sources) = (self.clone(), node.clone(), topology.source_partitions.clone());
            let show = move |stop: &Stop| chores::show_offsets(&job, &sources, &node.control.cluster, stop);
            workers.push(Worker::spawn("offsets".into(), show)?);
            Ok(())
        });
        while spawned.is_ok() && !stop.is_asked() {
            stop.sleep(PARTITION_CHECK_INTERVAL);
            if !stop.is_asked() && matches!(topology.is_current(&node.control.admin), Ok(false)) {
                break;
            }
        }
        Worker::stop_all(workers);
        spawned
    }

    fn fail(&self, error: &str) {
        tracing::error!("job {}: {error}", self.name());
        self.shards.iter().for_each(|shard| shard.send_modify(|status| status.error = Some(error.into())));
    }
}
