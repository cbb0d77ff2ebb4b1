//! Health, metrics and the API's own description.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use futures::future::join_all;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use utoipa::OpenApi;

use super::problem::Problem;
use super::{Api, jobs, views};
use crate::job::{Phase, ShardStatus};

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
        views::rows,
        views::row,
        health,
        readiness,
        metrics,
        openapi
    )
)]
struct Description;

pub(super) async fn index() -> String {
    let mut text = String::from("Trift\n\n");
    for (path, item) in Description::openapi().paths.paths {
        for (method, operation) in [("GET", item.get), ("PUT", item.put), ("DELETE", item.delete)] {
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
    (status = 200, description = "It reaches the brokers, and has the jobs"),
    (status = 503, description = "Not now", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn readiness(State(api): State<Api>) -> Result<&'static str, Problem> {
    api.jobs(|_| false).await.map(|_| "ready\n")
}

/// Give metrics, in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The metrics", body = String)))]
pub(super) async fn metrics(State(api): State<Api>) -> Result<impl IntoResponse, Problem> {
    type ByJob<M> = Family<[(&'static str, String); 1], M>;
    let jobs: Vec<_> = api.node.running.borrow().jobs.values().cloned().collect();
    let lags = join_all(jobs.iter().map(|job| tokio::time::timeout(LAG_TIMEOUT, job.lag(&api.node)))).await;
    let labels: Vec<_> = jobs.iter().map(|job| [("job_name", job.name().to_owned())]).collect();

    let mut registry = Registry::with_prefix("trift_job");
    let mut count = |name, help, of_shard: fn(&ShardStatus) -> u64| {
        let family = ByJob::<Counter>::default();
        for (job, labels) in jobs.iter().zip(&labels) {
            family.get_or_create(labels).inc_by(job.total(of_shard));
        }
        registry.register(name, help, family);
    };
    count("records_read", "Source records committed since the job started on this node", |shard| shard.records_read);
    count("commits", "Transactions committed since the job started on this node", |shard| shard.commits);
    count("dead_letters", "Dead letters that the job has written", |shard| shard.dead_letters);
    let (running, lag) = (ByJob::<Gauge>::default(), ByJob::<Gauge>::default());
    for ((job, labels), job_lag) in jobs.iter().zip(&labels).zip(lags) {
        running.get_or_create(labels).set((job.phase() == Phase::Running).into());
        if let Ok(Ok(offsets)) = job_lag {
            lag.get_or_create(labels).set(offsets as i64);
        }
    }
    registry.register("running", "1 while every shard of the job runs", running);
    registry.register("lag", "Offsets not yet processed, in the source topics and between shards", lag);

    let mut text = api.more_metrics.map(|more| more()).unwrap_or_default();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(Problem::internal)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
