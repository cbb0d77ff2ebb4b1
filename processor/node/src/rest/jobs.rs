//! Deploying, describing and deleting jobs.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures::future::join_all;
use serde::Serialize;
use tokio::time::{sleep, timeout};
use trift_sql::{Position, SqlError};
use utoipa::ToSchema;

use super::parameters::Parameters;
use super::problem::Problem;
use super::reports::JobReport;
use super::{Api, SETTLE_TIMEOUT};
use crate::catalog::JobRecord;
use crate::cluster::Survey;
use crate::commands::Deployment;
use crate::job::{Phase, Statement};
use crate::names::check_name;

#[derive(Serialize, ToSchema)]
pub(super) struct JobList {
    jobs: Vec<JobReport>,
    /// By job, why its watched file is not deployed. Absent if all are.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    refused_files: BTreeMap<String, String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct DryRun {
    /// Whether the same request without `dry_run` would be refused, unless it had `replace=true`.
    needs_replace: bool,
    statements: Vec<Statement>,
    /// Those that the job would have.
    notices: Vec<String>,
}

/// List the jobs.
#[utoipa::path(get, path = "/v1/jobs", responses((status = 200, description = "Every job", body = JobList)))]
pub(super) async fn list(State(api): State<Api>) -> Result<Json<JobList>, Problem> {
    let reports = join_all(api.catalog().await?.deployed_jobs().map(|(name, _)| api.report(name))).await;
    // A job that has no report has just been deleted.
    let mut jobs: Vec<_> = reports.into_iter().flatten().collect();
    jobs.iter_mut().for_each(|job| job.sql = None);
    let survey = api.node.survey();
    let refused_files = survey.refused_files().into_iter().map(|(job, why)| (job.clone(), why.clone())).collect();
    Ok(Json(JobList { jobs, refused_files }))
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
    api.catalog().await?;
    Ok(Json(api.report(&name?).await?))
}

/// Deploy or edit a job. The answer waits a few seconds for it to start.
#[utoipa::path(put, path = "/v1/jobs/{job}",
    params(
        ("job" = String, Path),
        ("replace" = Option<bool>, Query, description = "Allow a change that drops state or repeats output"),
        ("dry_run" = Option<bool>, Query, description = "Change nothing, and answer with a `DryRun`"),
        ("savepoint" = Option<String>, Query, description = "Start from its state, and without a body with its script"),
    ),
    request_body(content = String, description = "A Flink SQL script", content_type = "text/plain"),
    responses(
        (status = 201, description = "The job is new", body = JobReport),
        (status = 200, description = "The job existed", body = JobReport),
        (status = 400, description = "The SQL is wrong", body = Problem, content_type = "application/problem+json"),
        (status = 409, description = "The change needs `replace=true`", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn deploy(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
    mut parameters: Parameters,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, Problem> {
    let (Path(name), sql, savepoint) = (name?, script(&body?)?, parameters.take("savepoint"));
    let (replace, dry_run) = (parameters.take_flag("replace")?, parameters.take_flag("dry_run")?);
    parameters.refuse_the_rest("`replace`, `dry_run` and `savepoint`")?;
    check_name("job", &name).map_err(Problem::bad_request)?;
    let job = name.clone();
    let deploy = move |node: &crate::node::Node| {
        node.deploy(&job, &Deployment { sql: &sql, replace, dry_run, savepoint: savepoint.as_deref() })
    };
    api.check_started()?;
    let outcome = api.planning(deploy).await?;
    if dry_run {
        let needs_replace = outcome.check_harmless(&name).is_err();
        return Ok(
            Json(DryRun { needs_replace, statements: outcome.statements, notices: outcome.notices }).into_response()
        );
    }
    // Once it runs its topics exist and its start is fixed, so the client's next record is sure to be read.
    api.settle(&name, |survey, job| survey.phase(job) >= Phase::Running).await;
    let mut report = api.report(&name).await?;
    report.statements = Some(outcome.statements);
    Ok((if outcome.is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(report)).into_response())
}

impl Api {
    /// Waits a few seconds for `is_done`, unless the job fails or is deleted. Gives whether it is done.
    pub(super) async fn settle(&self, name: &str, is_done: impl Fn(&Survey, &JobRecord) -> bool) -> bool {
        let is_over = |survey: &Survey| {
            survey.catalog.jobs.get(name).is_none_or(|job| is_done(survey, job) || survey.error(job).is_some())
        };
        let _ = timeout(SETTLE_TIMEOUT, self.watch(is_over)).await;
        let survey = self.node.survey();
        survey.catalog.jobs.get(name).is_some_and(|job| is_done(&survey, job))
    }
}

/// Delete a job, with its state and its internal topics. Its output, dead letters and savepoints stay.
#[utoipa::path(delete, path = "/v1/jobs/{job}", params(("job" = String, Path)), responses(
    (status = 204, description = "The job is gone"),
    (status = 404, description = "There is no such job", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn delete(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
) -> Result<StatusCode, Problem> {
    let Path(name) = name?;
    let deleted = name.clone();
    let job = api.command(move |node| node.delete(&deleted)).await?;
    let topics: Vec<_> = job.parts.iter().map(|part| part.of(&name).changelog_topic()).collect();
    let is_gone = async || {
        let topics = topics.clone();
        matches!(api.blocking(move |node| node.control.admin.describe(&topics)).await, Ok(Ok(left)) if left.is_empty())
    };
    // The deletion is durable. If cleaning up takes longer than this, it goes on by itself.
    let _ = timeout(SETTLE_TIMEOUT, async {
        while !is_gone().await {
            sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) fn script(body: &[u8]) -> Result<String, SqlError> {
    std::str::from_utf8(body).map(str::to_owned).map_err(|error| {
        let before = String::from_utf8_lossy(&body[..error.valid_up_to()]);
        let (line, column) =
            before.chars().fold((1, 1), |(line, column), c| if c == '\n' { (line + 1, 1) } else { (line, column + 1) });
        SqlError { position: Position { line, column }, message: "this is not UTF-8: save the script as UTF-8".into() }
    })
}
