//! Taking, listing and deleting savepoints.

use arrow::temporal_conversions::timestamp_ms_to_datetime;
use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::Api;
use super::parameters::Parameters;
use super::problem::Problem;
use crate::catalog::Catalog;
use crate::commands::{Refusal, job_taking};
use crate::names::check_name;

type Name = Result<Path<String>, PathRejection>;

#[derive(Serialize, ToSchema)]
pub(super) struct SavepointReport {
    name: String,
    job: String,
    /// `taking`, `ready`, or `incomplete`: it is being imported, or was cut short.
    status: &'static str,
    /// In UTC. Null while it is being taken.
    taken_at: Option<String>,
    /// The job's script. Null while it is being taken.
    sql: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct SavepointList {
    savepoints: Vec<SavepointReport>,
}

fn report(catalog: &Catalog, name: &str) -> Result<SavepointReport, Refusal> {
    let Some(savepoint) = catalog.savepoints.get(name).filter(|it| it.is_whole || job_taking(catalog, name).is_none())
    else {
        let job = job_taking(catalog, name).ok_or_else(|| Refusal::NoSavepoint(name.into()))?;
        return Ok(SavepointReport { name: name.into(), job: job.into(), status: "taking", taken_at: None, sql: None });
    };
    Ok(SavepointReport {
        name: name.into(),
        job: savepoint.job.clone(),
        status: if savepoint.is_whole { "ready" } else { "incomplete" },
        taken_at: timestamp_ms_to_datetime(savepoint.taken_at_ms).map(|time| format!("{time:?}Z")),
        sql: Some(savepoint.sql.clone()),
    })
}

/// List the savepoints.
#[utoipa::path(get, path = "/v1/savepoints", operation_id = "list_savepoints",
    responses((status = 200, description = "Every savepoint", body = SavepointList)),
)]
pub(super) async fn list(State(api): State<Api>) -> Result<Json<SavepointList>, Problem> {
    let catalog = api.catalog().await?;
    let names = catalog.savepoints.keys().chain(catalog.jobs.values().flat_map(|job| &job.wanted_savepoint));
    let names: std::collections::BTreeSet<_> = names.collect();
    Ok(Json(SavepointList { savepoints: names.into_iter().flat_map(|name| report(&catalog, name)).collect() }))
}

/// Describe a savepoint.
#[utoipa::path(get, path = "/v1/savepoints/{savepoint}", operation_id = "show_savepoint", params(("savepoint" = String, Path)), responses(
    (status = 200, description = "The savepoint", body = SavepointReport),
    (status = 404, description = "There is no such savepoint", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn show(State(api): State<Api>, name: Name) -> Result<Json<SavepointReport>, Problem> {
    Ok(Json(report(&*api.catalog().await?, &name?)?))
}

/// Take a savepoint of a job.
#[utoipa::path(put, path = "/v1/savepoints/{savepoint}", params(("savepoint" = String, Path), ("job" = String, Query)), responses(
    (status = 201, description = "It is ready", body = SavepointReport),
    (status = 202, description = "It is still being taken", body = SavepointReport),
    (status = 409, description = "The name is in use", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn take(
    State(api): State<Api>,
    name: Name,
    mut parameters: Parameters,
) -> Result<(StatusCode, Json<SavepointReport>), Problem> {
    let (Path(name), job) = (name?, parameters.take("job"));
    parameters.refuse_the_rest("`job`")?;
    let job = job.ok_or_else(|| Problem::bad_request("give `job`, the job to take it of"))?;
    check_name("savepoint", &name).map_err(Problem::bad_request)?;
    let asked = (job.clone(), name.clone());
    api.command(move |node| node.ask_for_savepoint(&asked.0, &asked.1)).await?;
    api.settle(&job, |_, job| job.wanted_savepoint.as_ref() != Some(&name)).await;
    let report = report(&api.node.control.latest(), &name)?;
    Ok((if report.sql.is_some() { StatusCode::CREATED } else { StatusCode::ACCEPTED }, Json(report)))
}

/// Delete a savepoint, or call off one that is being taken.
#[utoipa::path(delete, path = "/v1/savepoints/{savepoint}", operation_id = "delete_savepoint", params(("savepoint" = String, Path)), responses(
    (status = 204, description = "It is gone"),
    (status = 404, description = "There is no such savepoint", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn delete(State(api): State<Api>, name: Name) -> Result<StatusCode, Problem> {
    let Path(name) = name?;
    api.command(move |node| node.delete_savepoint(&name)).await.map(|()| StatusCode::NO_CONTENT)
}
