//! Health, metrics and the API's own description.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use futures::future::join_all;
use serde::Serialize;
use utoipa::{OpenApi, ToSchema};

use super::problem::Problem;
use super::{Api, brokers, dead_letters, jobs, lifecycle, queries, savepoints, topics, views, why};
use crate::catalog::JobRecord;
use crate::job;

/// A scrape must answer while the brokers do not.
const LAG_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(OpenApi)]
#[openapi(
    info(title = "Trift", description = "Deploy Flink SQL jobs and read their committed state."),
    paths(
        jobs::list,
        jobs::show,
        jobs::deploy,
        jobs::delete,
        queries::check,
        queries::run,
        dead_letters::list,
        why::diagnose,
        why::graph,
        lifecycle::pause,
        lifecycle::resume,
        lifecycle::rescale,
        lifecycle::replay,
        savepoints::list,
        savepoints::show,
        savepoints::take,
        savepoints::delete,
        topics::list,
        topics::show,
        topics::records,
        brokers::groups,
        brokers::group,
        brokers::list,
        nodes,
        views::rows,
        views::row,
        health,
        readiness,
        metrics,
        openapi
    ),
    components(schemas(jobs::DryRun))
)]
struct Description;

pub(super) fn index() -> String {
    let mut text = String::from("Trift\n\n");
    for (path, item) in Description::openapi().paths.paths {
        for (method, operation) in [("GET", item.get), ("PUT", item.put), ("POST", item.post), ("DELETE", item.delete)]
        {
            text.extend(
                operation.map(|operation| format!("{method:7}{path:36}{}\n", operation.summary.unwrap_or_default())),
            );
        }
    }
    text
}

/// Describe the API.
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "An OpenAPI document", body = Object)))]
pub(super) async fn openapi() -> Json<utoipa::openapi::OpenApi> {
    let mut description = Description::openapi();
    description.info.license = None;
    Json(description)
}

/// Tell whether the process is alive.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "It is")))]
pub(super) async fn health() -> &'static str {
    "alive\n"
}

/// Tell whether the node can serve.
#[utoipa::path(get, path = "/readyz", responses(
    (status = 200, description = "It reaches the brokers, and has joined the processors"),
    (status = 503, description = "Not now", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn readiness(State(api): State<Api>) -> Result<&'static str, Problem> {
    api.catalog().await.map(|_| "ready\n")
}

#[derive(Serialize, ToSchema)]
pub(super) struct NodeList {
    nodes: Vec<NodeSummary>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct NodeSummary {
    address: String,
    is_leader: bool,
    /// Whether it answered when this node last asked.
    is_reachable: bool,
    /// Comparable only between nodes. Null until it has been measured, which a node that is alone never is.
    speed: Option<f64>,
    shards: usize,
    standbys: usize,
}

/// List the processors.
#[utoipa::path(get, path = "/v1/nodes", responses((status = 200, description = "Every processor", body = NodeList)))]
pub(super) async fn nodes(State(api): State<Api>) -> Result<Json<NodeList>, Problem> {
    api.catalog().await?;
    let survey = api.node.survey();
    let seats = || survey.catalog.placement.parts.values().flat_map(|placed| &placed.seats);
    let nodes = survey.members.iter().enumerate().map(|(place, member)| NodeSummary {
        address: member.address.clone(),
        is_leader: place == 0,
        is_reachable: survey.reports.contains_key(&member.id),
        speed: survey.reports.get(&member.id).and_then(|report| report.speed).map(f64::round),
        shards: seats().filter(|seat| seat.owner.is_some_and(|grant| grant.node == member.id)).count(),
        standbys: seats().filter(|seat| seat.standbys.contains(&member.id)).count(),
    });
    Ok(Json(NodeList { nodes: nodes.collect() }))
}

/// Give metrics, in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The metrics", body = String)))]
pub(super) async fn metrics(State(api): State<Api>) -> Result<impl IntoResponse, Problem> {
    let survey = api.node.survey();
    let (names, jobs): (Vec<_>, Vec<_>) =
        survey.catalog.deployed_jobs().map(|(name, job)| (name.clone(), job.clone())).unzip();
    let lag_of = |(name, job): (&String, &Arc<JobRecord>)| {
        let (survey, name, job) = (survey.clone(), name.clone(), job.clone());
        tokio::time::timeout(LAG_TIMEOUT, api.blocking(move |node| job::lag(node, &survey, &name, &job)))
    };
    let lags = join_all(names.iter().zip(&jobs).map(lag_of).collect::<Vec<_>>()).await;
    let lags = lags.into_iter().map(|lag| lag.ok()?.ok()?.ok()).collect();
    let registry = api.blocking(move |node| crate::metrics::registry(node, &survey, lags)).await?;
    let mut text = api.more_metrics.map(|more| more()).unwrap_or_default();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(Problem::internal)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
