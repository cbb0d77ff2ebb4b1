//! The routes that processors ask one another. They only read, and are guarded like any other.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};

use super::parameters::Parameters;
use super::problem::Problem;
use super::reading::{Ask, Reading};
use super::views::COMPARISONS;
use super::{Api, follow};
use crate::cluster::NodeReport;

pub(super) const VIEW_PATH: &str = "/internal/view";

pub(super) async fn report(State(api): State<Api>) -> Json<NodeReport> {
    Json(api.node.report())
}

/// Asks for some shards of one generation.
pub(super) fn view_path(ask: &Ask, generation: u64, shards: &[usize]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for condition in &ask.conditions {
        let prefixes = COMPARISONS.iter().filter(|(_, comparison)| *comparison == condition.comparison);
        query.extend_pairs(prefixes.map(|(prefix, _)| (format!("{prefix}{}", condition.column), &condition.value)));
    }
    let shards: Vec<_> = shards.iter().map(usize::to_string).collect();
    query.extend_pairs([("job", &ask.job), ("view", &ask.view), ("shards", &shards.join(","))]);
    query.extend_pairs([("generation", generation.to_string()), ("stale", ask.stale.to_string())]);
    query.append_pair("open", &ask.open.to_string());
    match ask.follow {
        true => query.append_pair("follow", "true"),
        false => query.extend_pairs([("cursor", ask.cursor.encode()), ("limit", ask.limit.to_string())]),
    };
    format!("{VIEW_PATH}?{}", query.finish())
}

/// It ignores parameters that it does not know, which a later release may send.
pub(super) async fn view(
    State(api): State<Api>,
    headers: HeaderMap,
    mut parameters: Parameters,
) -> Result<Response, Problem> {
    let (job, view) = (parameters.take("job").unwrap_or_default(), parameters.take("view").unwrap_or_default());
    api.check_may_read(&job, &headers)?;
    let generation = parameters.take_parsed("generation", "a number", |text| text.parse::<u64>().ok())?;
    let numbers =
        |text: &str| text.split(',').map(|it| it.parse().ok()).collect::<Option<std::collections::BTreeSet<usize>>>();
    let shards = Vec::from_iter(parameters.take_parsed("shards", "a list of numbers", numbers)?.unwrap_or_default());
    let ask = Ask { job, view, ..Ask::take_from(&mut parameters)? };
    let catalog = if ask.stale { api.node.control.latest() } else { api.catalog().await? };
    let reading = Arc::new(api.blocking(|node| Reading::find(node, catalog, ask)).await??);
    if Some(reading.generation()) != generation {
        return Err(Problem::unavailable("the view is moving to another part of its job"));
    }
    if reading.ask.follow {
        return follow::local_events(&api, reading, shards).await.map(follow::respond).map_err(Problem::unavailable);
    }
    let (turns, node) = (api.turns_for(&reading.query), api.node.clone());
    let page = turns.run(move || reading.local_page(&node, &shards)?.encode()).await.map_err(Problem::internal)?;
    Ok(page.map_err(Problem::unavailable)?.into_response())
}
