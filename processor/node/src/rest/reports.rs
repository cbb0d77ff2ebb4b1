//! How a job is described.

use std::sync::Arc;

use serde::Serialize;
use trift_dataflow::View;
use utoipa::ToSchema;

use super::Api;
use super::problem::Problem;
use crate::catalog::{JobRecord, NodeId, PartRecord};
use crate::cluster::Survey;
use crate::commands::Refusal;
use crate::job::{self, Phase, Statement};
use crate::node::Node;

#[derive(Serialize, ToSchema)]
pub(super) struct JobReport {
    name: String,
    status: Phase,
    /// Why the job is failing.
    error: Option<String>,
    /// How much of what is being restored has been read. Null unless some shard is being restored.
    restored_percent: Option<u8>,
    /// Offsets not yet processed, in the source topics and between shards. Null unless the job is running or paused.
    lag: Option<u64>,
    dead_letters: u64,
    /// What each part has, or is being rescaled to.
    shards: usize,
    /// What has been asked for and is not done yet: `savepoint`, `rescale`, `replay` or `rebuild`.
    pending: Vec<&'static str>,
    views: Vec<ViewReport>,
    /// One for each deployment whose statements still run.
    parts: Vec<PartReport>,
    /// Why its watched file is not deployed, what was accepted and ignored, which state grows without bound, and the text
    /// of each `EXPLAIN`.
    notices: Vec<String>,
    /// The script as last deployed. The list of jobs leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) sql: Option<String>,
    /// Only in the answer to a deployment: what became of each statement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) statements: Option<Vec<Statement>>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ViewReport {
    pub(super) name: String,
    pub(super) columns: Vec<String>,
    /// The columns that identify a row. Null where none do.
    pub(super) key: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct PartReport {
    statements: Vec<String>,
    shards: Vec<ShardReport>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ShardReport {
    /// The address of the node that runs it.
    node: Option<String>,
    /// The nodes that could take it over at once.
    standbys: Vec<String>,
}

impl Api {
    pub(super) async fn report(&self, name: &str) -> Result<JobReport, Problem> {
        let name = name.to_owned();
        self.command(move |node| {
            let survey = node.survey();
            let job = survey.catalog.jobs.get(&name).ok_or_else(|| match survey.refused_files().remove(&name) {
                Some(reason) => Refusal::RefusedFile(name.clone(), reason.clone()),
                None => Refusal::NoJob(name.clone()),
            })?;
            Ok(report(node, &survey, name, job))
        })
        .await
    }
}

pub(super) fn pending(job: &JobRecord) -> Vec<&'static str> {
    let wishes = [
        ("savepoint", job.wanted_savepoint.is_some()),
        ("rescale", job.parts.iter().any(|part| part.shards != job.shards)),
        ("replay", job.wanted_rewind.is_some()),
        ("rebuild", job.parts.iter().any(|part| !part.superseded.is_empty())),
    ];
    wishes.into_iter().filter_map(|(wish, is_pending)| is_pending.then_some(wish)).collect()
}

fn report(node: &Node, survey: &Survey, name: String, job: &JobRecord) -> JobReport {
    let plans: Vec<Arc<_>> = job.parts.iter().filter_map(|part| node.part(&name, job, part).plan(node).ok()).collect();
    let mut views = Vec::<ViewReport>::new();
    for view in plans.iter().flat_map(|plan| plan.graph.views()) {
        if views.iter().all(|earlier| earlier.name != view.name) {
            views.push(view_report(view));
        }
    }
    let is_restoring = survey.shards(job).flatten().any(|shard| shard.phase == Phase::Restoring);
    let (read, total) = (survey.total(job, |it| it.restored.0 as u64), survey.total(job, |it| it.restored.1 as u64));
    let refusal = survey.refused_files().remove(&name).map(|reason| format!("its file is not deployed: {reason}"));
    JobReport {
        lag: job::lag(node, survey, &name, job).ok(),
        name,
        status: survey.phase(job),
        error: survey.error(job),
        restored_percent: is_restoring.then(|| (100 * read / total.max(1)).min(100) as u8),
        dead_letters: survey.total(job, |shard| shard.dead_letters),
        shards: job.shards,
        pending: pending(job),
        views,
        parts: job.parts.iter().map(|part| part_report(survey, part)).collect(),
        notices: refusal.into_iter().chain(plans.iter().take(1).flat_map(|plan| plan.notices.clone())).collect(),
        sql: Some(job.sql.clone()),
        statements: None,
    }
}

pub(super) fn view_report(view: &View) -> ViewReport {
    let columns: Vec<_> = view.schema.fields().iter().map(|field| field.name().clone()).collect();
    let key = view.key.as_ref().map(|key| key.iter().map(|&column| columns[column].clone()).collect());
    ViewReport { name: view.name.clone(), columns, key }
}

fn part_report(survey: &Survey, part: &PartRecord) -> PartReport {
    let address = |node: NodeId| survey.address(node).map(String::from);
    let seats = survey.catalog.placement.parts.get(&part.generation).into_iter().flat_map(|placed| &placed.seats);
    let shards = seats.enumerate().map(|(shard, seat)| {
        let is_warm = |&node: &NodeId| survey.status_at(node, part.generation, shard).is_some_and(|it| it.is_warm);
        let standbys = seat.standbys.iter().copied().filter(is_warm).filter_map(address).collect();
        ShardReport { node: seat.owner.and_then(|grant| address(grant.node)), standbys }
    });
    PartReport { statements: part.outputs.clone(), shards: shards.collect() }
}
