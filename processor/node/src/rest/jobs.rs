//! Deploying, describing and deleting jobs.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use futures::future::join_all;
use serde::Serialize;
use tokio::time::timeout;
use trift_dataflow::View;
use trift_sql::{Position, SqlError};
use utoipa::ToSchema;

use super::parameters::Parameters;
use super::problem::Problem;
use super::{Api, SETTLE_TIMEOUT, no_such_job};
use crate::job::{Job, Phase};
use crate::names::check_job_name;
use crate::node::{Deployment, Refusal};

#[derive(Serialize, ToSchema)]
pub(super) struct JobReport {
    name: String,
    status: Phase,
    /// Why the job is failing.
    error: Option<String>,
    /// Offsets not yet processed, in the source topics and between shards. Null unless the job is running.
    lag: Option<u64>,
    dead_letters: u64,
    shards: usize,
    views: Vec<ViewReport>,
    /// What the script says that was accepted and ignored.
    notices: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ViewReport {
    name: String,
    columns: Vec<String>,
    /// The columns that identify a row. Null where none do.
    key: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct JobList {
    jobs: Vec<JobReport>,
}

/// List the jobs.
#[utoipa::path(get, path = "/v1/jobs", responses((status = 200, description = "Every job", body = JobList)))]
pub(super) async fn list(State(api): State<Api>) -> Result<Json<JobList>, Problem> {
    Ok(Json(JobList { jobs: join_all(api.jobs(|_| true).await?.iter().map(|job| report(&api, job))).await }))
}

/// Describe a job.
#[utoipa::path(get, path = "/v1/jobs/{job}", params(("job" = String, Path)), responses(
    (status = 200, description = "The job", body = JobReport),
    (status = 404, description = "There is no such job", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn show(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<JobReport>, Problem> {
    Ok(Json(report(&api, &*api.job(&name?).await?).await))
}

/// Deploy a job. The answer waits a few seconds for it to start.
#[utoipa::path(put, path = "/v1/jobs/{job}",
    params(("job" = String, Path), ("replace" = Option<bool>, Query, description = "Let other SQL replace the job and its state")),
    request_body(content = String, description = "A Flink SQL script", content_type = "text/plain"),
    responses(
        (status = 201, description = "The job is new", body = JobReport),
        (status = 200, description = "The job existed", body = JobReport),
        (status = 400, description = "The SQL is wrong", body = Problem, content_type = "application/problem+json"),
        (status = 409, description = "The job exists with other SQL", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn deploy(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
    mut parameters: Parameters,
    body: Result<Bytes, BytesRejection>,
) -> Result<(StatusCode, Json<JobReport>), Problem> {
    let (Path(name), sql, replace) = (name?, script(&body?)?, parameters.take_flag("replace")?);
    parameters.refuse_the_rest("`replace`")?;
    check_job_name(&name).map_err(Problem::bad_request)?;
    api.check_started()?;
    let deployed = name.clone();
    let deployment = api.blocking(move |node| {
        let plan = node.admission.admit(&sql)?;
        node.control.confirm_placement().map_err(Problem::unavailable)?;
        node.deploy(&deployed, &sql, &plan, replace).map_err(|refusal| match refusal {
            Refusal::Differs(_) => {
                Problem::new(StatusCode::CONFLICT, format!("{refusal}: add ?replace=true to do that"))
            }
            Refusal::TooManyShards => Problem::new(StatusCode::CONFLICT, refusal),
            Refusal::Unavailable(_) => Problem::unavailable(refusal),
        })
    });
    let status = if deployment.await?? == Deployment::New { StatusCode::CREATED } else { StatusCode::OK };
    let job = api.job(&name).await?;
    // Once it runs its topics exist and its start is fixed, so the client's next record is sure to be read.
    let _ =
        timeout(SETTLE_TIMEOUT, job.wait_for_shards(|shard| shard.phase == Phase::Running || shard.error.is_some()))
            .await;
    Ok((status, Json(report(&api, &job).await)))
}

/// Delete a job, with its state and its internal topics. Its output and dead letters stay.
#[utoipa::path(delete, path = "/v1/jobs/{job}", params(("job" = String, Path)), responses(
    (status = 204, description = "The job is gone"),
    (status = 404, description = "There is no such job", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn delete(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
) -> Result<StatusCode, Problem> {
    let Path(name) = name?;
    api.check_started()?;
    let missing = no_such_job(&name);
    let position = api.blocking(move |node| node.delete(&name)).await?.map_err(Problem::unavailable)?.ok_or(missing)?;
    // The deletion is durable. If cleaning up takes longer than this, it goes on by itself.
    let _ = timeout(SETTLE_TIMEOUT, api.node.running.subscribe().wait_for(|running| running.cleaned >= position)).await;
    Ok(StatusCode::NO_CONTENT)
}

fn script(body: &[u8]) -> Result<String, SqlError> {
    std::str::from_utf8(body).map(str::to_owned).map_err(|error| {
        let before = String::from_utf8_lossy(&body[..error.valid_up_to()]);
        let (line, column) =
            before.chars().fold((1, 1), |(line, column), c| if c == '\n' { (line + 1, 1) } else { (line, column + 1) });
        SqlError { position: Position { line, column }, message: "this is not UTF-8: save the script as UTF-8".into() }
    })
}

async fn report(api: &Api, job: &Job) -> JobReport {
    let plan = job.plan.as_ref().ok();
    JobReport {
        name: job.name().into(),
        lag: job.lag(&api.node).await.ok(),
        status: job.phase(),
        error: job.error(),
        dead_letters: job.total(|shard| shard.dead_letters),
        shards: job.record.shards,
        views: plan.iter().flat_map(|plan| plan.graph.views()).map(view_report).collect(),
        notices: plan.map(|plan| plan.notices.clone()).unwrap_or_default(),
    }
}

fn view_report(view: &View) -> ViewReport {
    let columns: Vec<_> = view.schema.fields().iter().map(|field| field.name().clone()).collect();
    let key = view.key.as_ref().map(|key| key.iter().map(|&column| columns[column].clone()).collect());
    ViewReport { name: view.name.clone(), columns, key }
}
