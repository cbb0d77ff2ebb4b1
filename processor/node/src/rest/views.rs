//! Reading a view's committed rows.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::time::timeout;
use trift_dataflow::View;
use utoipa::ToSchema;

use super::parameters::Parameters;
use super::problem::Problem;
use super::{Api, follow};
use crate::job::{Job, Phase};
use crate::query::{Cursor, Page, ViewQuery};
use crate::store::NotServing;

const DEFAULT_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 100_000;
/// Shorter than the half minute after which clients and proxies tend to give up without an answer.
const FRESH_TIMEOUT: Duration = Duration::from_secs(25);
/// A short restore is waited out, which spares clients a retry.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, ToSchema)]
pub(super) struct Rows<'a> {
    #[schema(value_type = Vec<Object>)]
    rows: Vec<&'a RawValue>,
    /// The cursor of the next page, or null after the last.
    next: Option<String>,
}

/// Read a view's rows in key order, or follow them.
///
/// `where.COLUMN=VALUE` keeps the rows where that column has that value, and may be repeated.
#[utoipa::path(get, path = "/v1/jobs/{job}/views/{view}",
    params(
        ("job" = String, Path),
        ("view" = String, Path),
        ("limit" = Option<usize>, Query, description = "The most rows in the page", minimum = 1),
        ("cursor" = Option<String>, Query, description = "The `next` of the page before"),
        ("fresh" = Option<bool>, Query, description = "Wait for every record acknowledged before this request"),
        ("follow" = Option<bool>, Query, description = "Send the rows, then each committed change, as server-sent events"),
    ),
    responses(
        (status = 200, description = "A page, or events", content((Rows = "application/json"), (String = "text/event-stream"))),
        (status = 404, description = "There is no such job or view", body = Problem, content_type = "application/problem+json"),
        (status = 503, description = "Try again after `Retry-After`", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn rows(
    State(api): State<Api>,
    path: Result<Path<(String, String)>, PathRejection>,
    mut parameters: Parameters,
) -> Result<Response, Problem> {
    let Path((job, view)) = path?;
    let (fresh, follows) = (parameters.take_flag("fresh")?, parameters.take_flag("follow")?);
    let (limit, cursor, filters) =
        (parameters.take("limit"), parameters.take("cursor"), parameters.take_prefixed("where."));
    parameters.refuse_the_rest("`where.COLUMN`, `limit`, `cursor`, `fresh` and `follow`")?;
    if follows && (limit.is_some() || cursor.is_some()) {
        return Err(Problem::bad_request("`follow` sends every row, so it takes no `limit` or `cursor`"));
    }
    let limit = limit.map_or(Some(DEFAULT_LIMIT), |limit| limit.parse().ok().filter(|&limit| limit > 0));
    let limit = limit.ok_or_else(|| Problem::bad_request("`limit` is a whole number from 1"))?.min(MAX_LIMIT);
    let cursor = cursor.map_or(Some(Cursor::default()), |cursor| Cursor::decode(&cursor));
    let cursor = cursor.ok_or_else(|| Problem::bad_request("`cursor` is not the `next` of a page"))?;

    let job = api.job(&job).await?;
    let filters = filters.iter().map(|(column, value)| (column.as_str(), value.as_str()));
    let query = ViewQuery::new(find_view(&job, &view)?, filters).map_err(Problem::bad_request)?;
    wait_until_readable(&api, &job, fresh).await?;
    if follows {
        return follow::events(&api, job, query).await;
    }
    let page = read_page(&api, job, query, cursor, limit).await?;
    let rows =
        page.rows.iter().map(|row| serde_json::from_slice(row)).collect::<Result<_, _>>().map_err(Problem::internal)?;
    Ok(axum::Json(Rows { rows, next: page.next.map(|next| next.encode()) }).into_response())
}

/// Read the row with this key, in a view whose key is one column.
#[utoipa::path(get, path = "/v1/jobs/{job}/views/{view}/{key}",
    params(
        ("job" = String, Path),
        ("view" = String, Path),
        ("key" = String, Path),
        ("fresh" = Option<bool>, Query, description = "Wait for every record acknowledged before this request"),
    ),
    responses(
        (status = 200, description = "The row", body = Object),
        (status = 404, description = "There is no such row", body = Problem, content_type = "application/problem+json"),
        (status = 503, description = "Try again after `Retry-After`", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn row(
    State(api): State<Api>,
    path: Result<Path<(String, String, String)>, PathRejection>,
    mut parameters: Parameters,
) -> Result<Response, Problem> {
    let (Path((job, name, key)), fresh) = (path?, parameters.take_flag("fresh")?);
    parameters.refuse_the_rest("`fresh`")?;
    let job = api.job(&job).await?;
    let view = find_view(&job, &name)?;
    let Some(&[column]) = view.key.as_deref() else {
        return Err(Problem::bad_request(format!("view `{name}` has no one-column key: use ?where.COLUMN=VALUE")));
    };
    let query = ViewQuery::new(view, [(view.schema.field(column).name().as_str(), key.as_str())])
        .map_err(Problem::bad_request)?;
    wait_until_readable(&api, &job, fresh).await?;
    match read_page(&api, job, query, Cursor::default(), 1).await?.rows.pop() {
        Some(row) => Ok(([(header::CONTENT_TYPE, "application/json")], row).into_response()),
        None => Err(Problem::new(StatusCode::NOT_FOUND, format!("view `{name}` has no row with that key"))),
    }
}

fn find_view<'a>(job: &'a Job, name: &str) -> Result<&'a View, Problem> {
    let graph = &job.plan.as_ref().map_err(Problem::unavailable)?.graph;
    graph.views().find(|view| view.name == name).ok_or_else(|| {
        let known: Vec<_> = graph.views().map(|view| format!("`{}`", view.name)).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        Problem::new(
            StatusCode::NOT_FOUND,
            format!("job `{}` has no materialized view `{name}`. It has: {known}", job.name()),
        )
    })
}

async fn wait_until_readable(api: &Api, job: &Job, fresh: bool) -> Result<(), Problem> {
    if !fresh {
        // The stores themselves refuse to answer if this was not long enough.
        let _ = timeout(
            RESTORE_TIMEOUT,
            job.wait_for_shards(|shard| shard.phase == Phase::Running || shard.error.is_some()),
        )
        .await;
        return Ok(());
    }
    match timeout(FRESH_TIMEOUT, job.catch_up(&api.node)).await {
        Ok(caught_up) => caught_up.map_err(Problem::unavailable),
        Err(_) => Err(Problem::unavailable(job.error().unwrap_or_else(|| {
            "the job has not caught up yet: it has a backlog, or a source topic has an open transaction".into()
        }))),
    }
}

async fn read_page(api: &Api, job: Arc<Job>, query: ViewQuery, from: Cursor, limit: usize) -> Result<Page, Problem> {
    api.blocking(move |_| query.page(&job.stores, &from, limit).map_err(|error| read_failure(&job, error))).await?
}

pub(super) fn read_failure(job: &Job, error: anyhow::Error) -> Problem {
    match job.error() {
        _ if !error.is::<NotServing>() => Problem::internal(error),
        Some(cause) => Problem::unavailable(format!("the job is failing: {cause}")),
        None => Problem::unavailable(error),
    }
}
