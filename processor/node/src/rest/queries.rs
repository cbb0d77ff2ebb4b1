//! Checking a script, and running its `SELECT` for as long as the client listens.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use futures::stream::{self, StreamExt};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::Api;
use super::follow::{self, Events, READY};
use super::jobs::script;
use super::parameters::Parameters;
use super::problem::Problem;
use super::reading::{Ask, Reading};
use super::reports::view_report;
use crate::cluster::Survey;
use crate::job::lag;
use crate::names::{Generation, is_query};
use crate::queries::{Composed, RunningQuery};

/// It is also how soon a client that has gone is noticed.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
const DELETED: &str = "the query was deleted";

#[derive(Serialize, ToSchema)]
pub(super) struct Checked {
    /// Those that the job would have.
    notices: Vec<String>,
}

/// Check a script, which may end in a bare SELECT. Nothing changes.
#[utoipa::path(post, path = "/v1/check",
    params(("job" = Option<String>, Query, description = "A job whose definitions the script may use")),
    request_body(content = String, description = "A Flink SQL script", content_type = "text/plain"),
    responses(
        (status = 200, description = "It is right", body = Checked),
        (status = 400, description = "The SQL is wrong", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn check(
    State(api): State<Api>,
    mut parameters: Parameters,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Checked>, Problem> {
    let (sql, job) = (script(&body?)?, parameters.take("job"));
    parameters.refuse_the_rest("`job`")?;
    let catalog = if job.is_some() { api.catalog().await? } else { Arc::default() };
    let script = Composed::new(&catalog, &api.node.admission.library, job, &sql)?;
    Ok(Json(Checked { notices: api.planning(move |node| node.check_script(&script)).await? }))
}

/// Run the SELECT that a script ends in, and follow its result.
///
/// The events are `columns`, `progress`, and those of a view with `follow=true`.
#[utoipa::path(post, path = "/v1/queries", operation_id = "run_query",
    params(
        ("job" = Option<String>, Query, description = "A job whose definitions the script may use"),
        ("once" = Option<bool>, Query, description = "Send the rows once the present input is read, and close"),
    ),
    request_body(content = String, description = "Definitions, and one SELECT", content_type = "text/plain"),
    responses(
        (status = 200, description = "Events", body = String, content_type = "text/event-stream"),
        (status = 400, description = "The SQL is wrong", body = Problem, content_type = "application/problem+json"),
        (status = 429, description = "Too many queries run", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn run(
    State(api): State<Api>,
    headers: HeaderMap,
    mut parameters: Parameters,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, Problem> {
    let (sql, job, once) = (script(&body?)?, parameters.take("job"), parameters.take_flag("once")?);
    parameters.refuse_the_rest("`job` and `once`")?;
    let script = Composed::new(&*api.catalog().await?, &api.node.admission.library, job, &sql)?;
    let (query, draft) = api.planning(move |node| node.start_query(&script)).await?;
    let view = draft.plan.graph.views().next().map(view_report).ok_or_else(|| Problem::internal("it has no view"))?;
    let order = draft.order.iter();
    let order =
        order.map(|key| json!({"column": key.column, "descending": key.descending, "nulls_first": key.nulls_first}));
    let columns = json!({"columns": view.columns, "key": view.key, "order": Value::from_iter(order), "notices": draft.plan.notices});
    let (job, credential) = (query.generation.job.clone(), headers.get(header::AUTHORIZATION).cloned());
    let ask = Ask { job, view: view.name, follow: true, credential, ..Ask::default() };

    let rows = stream::once(result(api.clone(), query.generation.clone(), ask, once));
    let rows = rows.flat_map(|rows| rows.unwrap_or_else(|reason| stream::iter([follow::end(&reason)]).boxed()));
    let events = stream::iter([event("columns", &columns)]).chain(stream::select(rows, progress(api, query)));
    let events = stream::unfold(Some(events.boxed()), move |events| async move {
        let mut events = events?;
        let chunk = events.next().await?;
        let rest = (!once || chunk != READY).then_some(events);
        Some((chunk, rest))
    });
    Ok(follow::respond(follow::until_the_end(events.boxed())))
}

impl Api {
    /// A query's view may hold any topic's records, which a read token does not get.
    pub(super) fn check_may_read(&self, job: &str, headers: &HeaderMap) -> Result<(), Problem> {
        match is_query(job) && !self.tokens.may_administer(headers) {
            true => Err(Problem::new(StatusCode::FORBIDDEN, "a query's result needs an admin token")),
            false => Ok(()),
        }
    }
}

/// It waits without a limit, as `progress` ends a query that fails.
async fn result(api: Api, generation: Generation, ask: Ask, once: bool) -> Result<Events> {
    let failed = |problem: Problem| anyhow!(problem.detail);
    api.watch(|survey: &Survey| {
        survey.catalog.part(&generation.job, generation.id).is_none_or(|(_, part)| survey.running(part).is_some())
    })
    .await;
    let mut first = None;
    if once {
        let asked = ask.clone();
        let reading = api.blocking(|node| Reading::find(node, node.control.latest(), asked)).await;
        api.catch_up(&reading.map_err(failed)?.map_err(failed)?).await.map_err(failed)?;
        first = Some(figures(&api, generation.clone()).await?);
    }
    let follow = |reading: Arc<Reading>, api| async move {
        ensure!(reading.generation() == generation.id, DELETED);
        follow::events(reading, api).await
    };
    Ok(stream::iter(first).chain(api.read(ask, follow).await.map_err(failed)?).boxed())
}

/// The query runs for as long as this stream is kept.
fn progress(api: Api, query: RunningQuery) -> Events {
    let events = stream::unfold((api, query), async |(api, query)| {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let chunk = figures(&api, query.generation.clone()).await.unwrap_or_else(|reason| follow::end(&reason));
        Some((chunk, (api, query)))
    });
    events.boxed()
}

async fn figures(api: &Api, Generation { job: name, id }: Generation) -> Result<Vec<u8>> {
    let node = api.node.clone();
    let figures = tokio::task::spawn_blocking(move || {
        let survey = node.survey_of(&name);
        let Some((job, _)) = survey.catalog.part(&name, id) else { bail!(DELETED) };
        if let Some(cause) = survey.error(job) {
            bail!("the query failed: {cause}");
        }
        let (lag, dead_letters) = (lag(&node, &survey, &name, job).ok(), survey.total(job, |it| it.dead_letters));
        Ok(event("progress", &json!({"lag": lag, "dead_letters": dead_letters})))
    });
    figures.await?
}

fn event(name: &str, data: &Value) -> Vec<u8> {
    let mut chunk = Vec::new();
    follow::event(name, data.to_string().as_bytes(), &mut chunk);
    chunk
}
