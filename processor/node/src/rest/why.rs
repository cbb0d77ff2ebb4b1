//! A job's live graph and its diagnosis, for which the other nodes and the brokers are asked.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderValue, header};
use futures::future::join_all;
use serde::Serialize;
use tokio::time::timeout;
use trift_client::{Mark, Partition};
use utoipa::ToSchema;

use super::Api;
use super::parameters::Parameters;
use super::problem::Problem;
use crate::catalog::{JobRecord, NodeId, Offsets, Stage};
use crate::cluster::{Peers, Survey};
use crate::commands::Refusal;
use crate::job::ShardFigures;
use crate::node::{Node, unix_ms};
use crate::why::{self, Evidence, Finding, JobGraph, Log, PartEvidence, ShardEvidence};

pub(super) const FIGURES_PATH: &str = "/internal/figures";

/// For each node, and for the brokers. Whoever does not answer is left out, as that is when an answer is needed most.
const PATIENCE: Duration = Duration::from_secs(3);
/// A diagnosis asks the brokers several things in turn.
const DIAGNOSIS_PATIENCE: Duration = Duration::from_secs(12);

/// By generation and shard.
type Figures = BTreeMap<u64, BTreeMap<usize, ShardFigures>>;

#[derive(Serialize, ToSchema)]
pub(super) struct Diagnosis {
    /// The most important first. There is always one.
    findings: Vec<Finding>,
    #[serde(flatten)]
    graph: JobGraph,
}

/// Say why a job gives the output that it gives, or none.
#[utoipa::path(get, path = "/v1/jobs/{job}/why", params(("job" = String, Path)), responses(
    (status = 200, description = "The findings, and the graph", body = Diagnosis),
    (status = 404, description = "There is no such job", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn diagnose(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
    headers: HeaderMap,
    parameters: Parameters,
) -> Result<Json<Diagnosis>, Problem> {
    parameters.refuse_the_rest("none")?;
    let evidence = api.evidence(name?.0, &headers, (read_log, DIAGNOSIS_PATIENCE)).await?;
    api.blocking(move |_| Json(Diagnosis { findings: why::diagnose(&evidence), graph: why::graph(&evidence) })).await
}

/// Give a job's operators and shards, with live figures.
#[utoipa::path(get, path = "/v1/jobs/{job}/graph", params(("job" = String, Path)), responses(
    (status = 200, description = "The graph", body = JobGraph),
    (status = 404, description = "There is no such job", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn graph(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
    headers: HeaderMap,
    parameters: Parameters,
) -> Result<Json<JobGraph>, Problem> {
    parameters.refuse_the_rest("none")?;
    let evidence = api.evidence(name?.0, &headers, (read_ends, PATIENCE)).await?;
    api.blocking(move |_| Json(why::graph(&evidence))).await
}

pub(super) async fn figures(
    State(api): State<Api>,
    headers: HeaderMap,
    mut parameters: Parameters,
) -> Result<Json<Figures>, Problem> {
    let job = parameters.take("job").unwrap_or_default();
    api.check_may_read(&job, &headers).map(|()| Json(local_figures(&api.node, &job)))
}

fn local_figures(node: &Node, job: &str) -> Figures {
    let mut all = Figures::new();
    for ((generation, index), shard) in node.shards.lock().iter().filter(|((generation, _), _)| generation.job == job) {
        all.entry(generation.id).or_default().insert(*index, shard.figures.lock().clone());
    }
    all
}

/// It is given the job's positions.
type LogReader = fn(&Node, &Offsets) -> Result<Log>;

impl Api {
    async fn evidence(
        &self,
        name: String,
        headers: &HeaderMap,
        (read, patience): (LogReader, Duration),
    ) -> Result<Evidence, Problem> {
        self.check_started()?;
        self.check_may_read(&name, headers)?;
        // Only a job that this node has not heard of is worth a wait for the catalog.
        if !self.node.control.latest().jobs.contains_key(&name) {
            self.catalog().await?;
        }
        let survey = self.node.survey_of(&name);
        let job = survey.catalog.jobs.get(&name).cloned().ok_or_else(|| Refusal::NoJob(name.clone()))?;
        let owners: BTreeSet<_> = survey.shards(&job).filter_map(|status| Some(status?.grant?.node)).collect();
        let ask = async |owner| {
            let asking = timeout(PATIENCE, self.figures_of(owner, &name, headers.get(header::AUTHORIZATION)));
            (owner, asking.await.ok().and_then(Result::ok).unwrap_or_default())
        };
        let figures = BTreeMap::from_iter(join_all(owners.into_iter().map(ask).collect::<Vec<_>>()).await);
        let evidence = self.blocking(move |node| gather(node, &survey, (name, &job), figures)).await?;
        let positions = evidence.positions();
        let log = match timeout(patience, self.blocking(move |node| read(node, &positions))).await {
            Ok(log) => log?.unwrap_or_else(|error| Log { error: Some(error.to_string()), ..Log::default() }),
            Err(_) => Log { error: Some("the request timed out".into()), ..Log::default() },
        };
        Ok(Evidence { log, now_ms: unix_ms(), ..evidence })
    }

    async fn figures_of(&self, owner: NodeId, job: &str, credential: Option<&HeaderValue>) -> Result<Figures> {
        if owner == self.node.peers.own_id {
            return Ok(local_figures(&self.node, job));
        }
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("job", job).finish();
        let body = self.node.peers.get(owner, &format!("{FIGURES_PATH}?{query}"), credential).await?;
        Ok(serde_json::from_slice(&Peers::read(body).await?)?)
    }
}

fn gather(
    node: &Node,
    survey: &Survey,
    (name, job): (String, &JobRecord),
    mut all: BTreeMap<NodeId, Figures>,
) -> Evidence {
    let (mut parts, mut refusals) = (Vec::new(), Vec::new());
    for record in &job.parts {
        let shards = survey.owners(record).enumerate().map(|(index, status)| {
            let Some(grant) = survey.catalog.grant(record, index) else { return ShardEvidence::default() };
            let figures = all.get_mut(&grant.node).and_then(|all| all.get_mut(&record.generation)?.remove(&index));
            ShardEvidence {
                node: survey.address(grant.node).map(String::from),
                status: status.cloned(),
                figures: figures.filter(|figures| figures.grant == Some(grant)),
            }
        });
        match node.part(&name, job, record).plan(node) {
            Ok(plan) => parts.push(PartEvidence { plan, sql: record.sql.clone(), shards: shards.collect() }),
            Err(error) => refusals.push(error.to_string()),
        }
    }
    let is_being_cut = job.cut.as_ref().is_some_and(|cut| !matches!(cut.stage, Stage::Copying(_)));
    Evidence { job: name, is_paused: job.paused, is_being_cut, parts, refusals, ..Evidence::default() }
}

fn partitions(positions: &Offsets) -> Vec<Partition> {
    positions.iter().map(|(partition, _)| partition).collect()
}

fn read_ends(node: &Node, positions: &Offsets) -> Result<Log> {
    Ok(Log { ends: Offsets::at(Mark::HighWatermark, partitions(positions), &node.control.admin)?, ..Log::default() })
}

fn read_log(node: &Node, positions: &Offsets) -> Result<Log> {
    let admin = &node.control.admin;
    let mut log =
        Log { starts: Offsets::at(Mark::Start, partitions(positions), admin)?, ..read_ends(node, positions)? };
    let unread = log.ends.iter().filter(|(partition, end)| positions.get(partition) < Some(*end)).collect();
    log.transactions = node.control.cluster.open_transactions(&unread)?;
    if log.ends.iter().any(|(_, end)| end == 0) {
        log.topics = admin.topics()?.into_keys().collect();
    }
    Ok(log)
}
