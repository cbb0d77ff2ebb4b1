//! Reading a view's committed rows.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::parameters::Parameters;
use super::problem::Problem;
use super::reading::{Ask, Reading};
use super::{Api, follow};
use crate::query::{Comparison, Condition, Cursor};

const DEFAULT_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 100_000;

/// How a parameter's name begins, before its column's.
pub(super) const COMPARISONS: [(&str, Comparison); 4] = [
    ("where.", Comparison::Equal),
    ("from.", Comparison::AtLeast),
    ("to.", Comparison::Below),
    ("prefix.", Comparison::StartsWith),
];

impl Ask {
    pub(super) fn take_from(parameters: &mut Parameters) -> Result<Self, Problem> {
        let mut ask = Self { follow: parameters.take_flag("follow")?, ..Self::take_consistency(parameters)? };
        let limit =
            parameters.take_parsed("limit", "a whole number from 1", |it| it.parse().ok().filter(|&it| it > 0))?;
        let cursor = parameters.take_parsed("cursor", "not the `next` of a page", Cursor::decode)?;
        if ask.follow && (limit.is_some() || cursor.is_some() || ask.stale) {
            return Err(Problem::bad_request(
                "`follow` sends every row and change, so it takes no `limit`, `cursor` or `stale`",
            ));
        }
        if ask.follow && ask.open {
            return Err(Problem::bad_request("`follow` sends only committed changes, so it does not take `open`"));
        }
        (ask.limit, ask.cursor) = (limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT), cursor.unwrap_or_default());
        for (prefix, comparison) in COMPARISONS {
            let given = parameters.take_prefixed(prefix).into_iter();
            ask.conditions.extend(given.map(|(column, value)| Condition { column, comparison, value }));
        }
        Ok(ask)
    }

    fn take_consistency(parameters: &mut Parameters) -> Result<Self, Problem> {
        match (parameters.take_flag("fresh")?, parameters.take_flag("stale")?) {
            (true, true) => Err(Problem::bad_request("a read is either `fresh` or `stale`")),
            (fresh, stale) => Ok(Self { fresh, stale, open: parameters.take_flag("open")?, ..Self::default() }),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Rows<'a> {
    #[schema(value_type = Vec<Object>)]
    rows: Vec<&'a RawValue>,
    /// The cursor of the next page, or null after the last.
    next: Option<String>,
}

/// Read a view's rows in key order, or follow them.
///
/// `where.COLUMN`, `from.COLUMN`, `to.COLUMN` and `prefix.COLUMN` keep the rows where that column is equal to, at least,
/// below or starts with the value. They may be combined.
#[utoipa::path(get, path = "/v1/jobs/{job}/views/{view}",
    params(
        ("job" = String, Path),
        ("view" = String, Path),
        ("limit" = Option<usize>, Query, description = "The most rows in the page", minimum = 1),
        ("cursor" = Option<String>, Query, description = "The `next` of the page before"),
        ("fresh" = Option<bool>, Query, description = "Wait for every record acknowledged before this request"),
        ("stale" = Option<bool>, Query, description = "Let a standby answer, without asking the brokers"),
        ("open" = Option<bool>, Query, description = "Add the running totals of windows that have not closed"),
        ("follow" = Option<bool>, Query, description = "Send the rows, then each committed change, as server-sent events"),
    ),
    responses(
        (status = 200, description = "A page, or events", content((Rows = "application/json"), (String = "text/event-stream"))),
        (status = 404, description = "There is no such job or view", body = Problem, content_type = "application/problem+json"),
        (status = 422, description = "The open windows are too large", body = Problem, content_type = "application/problem+json"),
        (status = 503, description = "Try again after `Retry-After`", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn rows(
    State(api): State<Api>,
    path: Result<Path<(String, String)>, PathRejection>,
    headers: HeaderMap,
    mut parameters: Parameters,
) -> Result<Response, Problem> {
    let (Path((job, view)), credential) = (path?, headers.get(header::AUTHORIZATION).cloned());
    api.check_may_read(&job, &headers)?;
    let ask = Ask { job, view, credential, ..Ask::take_from(&mut parameters)? };
    parameters.refuse_the_rest(
        "`where.COLUMN`, `from.COLUMN`, `to.COLUMN`, `prefix.COLUMN`, `limit`, `cursor`, `fresh`, `stale`, `open` and `follow`",
    )?;
    if ask.follow {
        return api.read(ask, follow::events).await.map(follow::respond);
    }
    Ok(([(header::CONTENT_TYPE, "application/json")], api.read(ask, page_as_json).await?).into_response())
}

/// Pages can be read faster than they are written out, so the slot lasts for both.
async fn page_as_json(reading: Arc<Reading>, api: Api) -> anyhow::Result<Vec<u8>> {
    let _slot = if reading.query.is_lookup() { None } else { Some(api.answer_slots.acquire().await?) };
    let page = reading.page(api.clone()).await?;
    let rows = page.rows.iter().map(|(_, row)| serde_json::from_slice(row)).collect::<Result<_, _>>()?;
    let next = page.next.as_ref().map(Cursor::encode);
    let bytes: usize = page.rows.iter().map(|(_, row)| row.len() + 1).chain(next.iter().map(String::len)).sum();
    let mut json = Vec::with_capacity(bytes + r#"{"rows":[],"next":null}"#.len());
    serde_json::to_writer(&mut json, &Rows { rows, next })?;
    Ok(json)
}

/// Read the row with this key, in a view whose key is one column.
#[utoipa::path(get, path = "/v1/jobs/{job}/views/{view}/{key}",
    params(
        ("job" = String, Path),
        ("view" = String, Path),
        ("key" = String, Path),
        ("fresh" = Option<bool>, Query, description = "Wait for every record acknowledged before this request"),
        ("stale" = Option<bool>, Query, description = "Let a standby answer, without asking the brokers"),
        ("open" = Option<bool>, Query, description = "Add the running totals of windows that have not closed"),
    ),
    responses(
        (status = 200, description = "The row", body = Object),
        (status = 404, description = "There is no such row", body = Problem, content_type = "application/problem+json"),
        (status = 422, description = "The open windows are too large", body = Problem, content_type = "application/problem+json"),
        (status = 503, description = "Try again after `Retry-After`", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn row(
    State(api): State<Api>,
    path: Result<Path<(String, String, String)>, PathRejection>,
    headers: HeaderMap,
    mut parameters: Parameters,
) -> Result<Response, Problem> {
    let (Path((job, view, key)), credential) = (path?, headers.get(header::AUTHORIZATION).cloned());
    api.check_may_read(&job, &headers)?;
    let missing = Problem::new(StatusCode::NOT_FOUND, format!("view `{view}` has no row with that key"));
    let ask = Ask { job, view, key: Some(key), limit: 1, credential, ..Ask::take_consistency(&mut parameters)? };
    parameters.refuse_the_rest("`fresh`, `stale` and `open`")?;
    let (_, row) = api.read(ask, Reading::page).await?.rows.pop().ok_or(missing)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], row).into_response())
}
