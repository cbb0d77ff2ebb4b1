//! One revision of a part, as this node sees it: its plan, its topics, and how its other shards are doing.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use trift_client::{Admin, Mark, Partition};
use trift_connectors::SourceSpec;
use trift_dataflow::OperatorId;
use trift_sql::{Plan, SqlError};

use super::catch_up::unread_before;
use super::{Lull, ShardStatus, Standing, Topology};
use crate::admission;
use crate::catalog::{JobRecord, PartRecord};
use crate::names::{Generation, is_query};
use crate::node::Node;

pub(crate) struct Part {
    pub(crate) generation: Generation,
    pub(crate) shards: usize,
    /// Some shard is not running, so its last word of being idle may be out of date.
    pub(crate) lacks_a_shard: AtomicBool,
    /// Some shard is far behind with its shuffle or a join, so the sources must wait.
    pub(crate) is_congested: AtomicBool,
    /// By shard, as last heard.
    pub(super) standings: Mutex<Vec<Standing>>,
    pub(crate) lulls: Mutex<Vec<Lull>>,
    job_sql: String,
    record: PartRecord,
    planned: OnceLock<Result<Planned, SqlError>>,
    topology: Mutex<Option<Arc<Topology>>>,
    /// Held while the topics are made, so that a part's shards ask for them once.
    providing: Mutex<()>,
}

struct Planned {
    plan: Arc<Plan>,
    /// Why this node may not run it. It can still answer queries for it.
    refusal: Option<SqlError>,
}

/// The part's own statements, with the settings and the sinks of the script that the job has now.
pub(super) fn plan(script: &Plan, part: &PartRecord) -> Result<Plan, SqlError> {
    let mut plan = trift_sql::plan_outputs(&part.sql, &part.outputs)?;
    (plan.settings, plan.notices) = (script.settings.clone(), script.notices.clone());
    if let Some(graph) = Arc::get_mut(&mut plan.graph) {
        part.retired.iter().for_each(|&id| graph.add_retired(OperatorId(id)));
    }
    for sink in &mut plan.sinks {
        script.sinks.iter().find(|now| now.table == sink.table).inspect(|now| sink.spec = now.spec.clone());
    }
    Ok(plan)
}

/// Every partition that the plan's topics have now, once.
pub(crate) fn source_partitions(plan: &Plan, admin: &Admin) -> Result<Vec<Partition>> {
    Ok(admin.partitions(source_topics(plan))?)
}

pub(super) fn source_topics(plan: &Plan) -> BTreeSet<&String> {
    let topics = plan.sources.iter().map(|source| match &source.spec {
        SourceSpec::Topics { topics, .. } => topics.as_slice(),
        _ => &[],
    });
    topics.flatten().collect()
}

impl Part {
    pub(crate) fn new(name: &str, job: &JobRecord, part: &PartRecord) -> Self {
        Self {
            generation: part.of(name),
            shards: part.shards,
            lacks_a_shard: AtomicBool::new(true),
            is_congested: AtomicBool::new(false),
            standings: Mutex::default(),
            lulls: Mutex::default(),
            job_sql: job.sql.clone(),
            record: PartRecord { seed: None, ..part.clone() },
            planned: OnceLock::new(),
            topology: Mutex::default(),
            providing: Mutex::default(),
        }
    }

    /// The first call plans.
    pub(crate) fn plan(&self, node: &Node) -> Result<Arc<Plan>> {
        let planned = self.planned.get_or_init(|| {
            if is_query(&self.generation.job) {
                // Its client has had the notices.
                let plan = Plan { notices: Vec::new(), ..trift_sql::plan_query(&self.job_sql)?.plan };
                return Ok(Planned { refusal: node.admission.check(&plan, &plan).err(), plan: Arc::new(plan) });
            }
            let mut script = admission::plan(&self.job_sql)?;
            node.admission.add_notices(&mut script);
            let plan = plan(&script, &self.record)?;
            let refusal = node.admission.check(&plan, &script).err();
            Ok(Planned { plan: Arc::new(plan), refusal })
        });
        planned.as_ref().map(|planned| planned.plan.clone()).map_err(|error| anyhow!("{error}"))
    }

    /// Of all shards but this one.
    pub(crate) fn standing_beside(&self, shard: usize) -> Standing {
        let mut all = Standing::default();
        self.standings.lock().iter().enumerate().filter(|(index, _)| *index != shard).for_each(|(_, it)| all.add(it));
        all
    }

    pub(crate) fn is_refused(&self) -> bool {
        matches!(self.planned.get(), Some(Err(_) | Ok(Planned { refusal: Some(_), .. })))
    }

    /// The plan, if this node may run it, and its topics, which are created where they are missing.
    pub(crate) fn prepare(&self, node: &Node) -> Result<(Arc<Plan>, Arc<Topology>)> {
        let plan = self.plan(node)?;
        if let Some(Ok(Planned { refusal: Some(refusal), .. })) = self.planned.get() {
            return Err(refusal.clone().into());
        }
        self.check_topics(&node.control.admin)?;
        let _only_one = self.providing.lock();
        let known = self.topology.lock().clone();
        let provide = || Topology::provide(&node.control.admin, &self.generation, &plan, self.shards).map(Arc::new);
        let topology = known.map_or_else(provide, Ok)?;
        *self.topology.lock() = Some(topology.clone());
        Ok((plan, topology))
    }

    /// Forgets the topology if a topic has gained partitions or been replaced. Its shards then start again.
    pub(super) fn check_topics(&self, admin: &Admin) -> Result<()> {
        let known = self.topology.lock().clone();
        if let Some(known) = known
            && !known.is_current(admin)?
        {
            self.topology.lock().take_if(|topology| Arc::ptr_eq(topology, &known));
        }
        Ok(())
    }

    pub(crate) fn has_topology(&self, topology: &Arc<Topology>) -> bool {
        self.topology.lock().as_ref().is_some_and(|known| Arc::ptr_eq(known, topology))
    }

    /// The offsets that lie in the shuffle now, beyond what the shards have said that they have read.
    pub(super) fn shuffle_backlog(&self, node: &Node, shards: &[&ShardStatus]) -> Result<i64> {
        let partitions = self.shuffle_partitions(&*self.plan(node)?);
        Ok(unread_before(&node.control.admin.offsets(&partitions, Mark::HighWatermark)?, shards))
    }

    /// One for each shard, or none where no row can change shard.
    pub(crate) fn shuffle_partitions(&self, plan: &Plan) -> Vec<Partition> {
        let count = if self.shards > 1 && plan.graph.depth() > 0 { self.shards } else { 0 };
        (0..count as i32).map(|shard| Partition::new(&self.generation.shuffle_topic(), shard)).collect()
    }
}
