//! The brokers' topics, and their records.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use serde::Serialize;
use serde_json::Value;
use trift_client::{StoredRecord, is_internal_topic};
use trift_connectors::{SinkSpec, SourceSpec};
use utoipa::ToSchema;

use super::Api;
use super::parameters::Parameters;
use super::problem::Problem;
use super::records::Paging;
use crate::catalog::Catalog;
use crate::names::dead_letter_topic;
use crate::node::Node;

#[derive(Serialize, ToSchema)]
pub(super) struct TopicList {
    topics: Vec<TopicSummary>,
}

#[derive(Serialize, ToSchema)]
struct TopicSummary {
    name: String,
    partitions: usize,
    replicas: usize,
    /// The sum of each partition's end minus its start. Null while one's leader does not answer.
    records: Option<i64>,
    is_internal: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct TopicDetail {
    name: String,
    partitions: Vec<PartitionDetail>,
    settings: BTreeMap<String, String>,
}

#[derive(Serialize, ToSchema)]
struct PartitionDetail {
    partition: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    in_sync: Vec<i32>,
    /// Null, like `end`, while its leader does not answer.
    start: Option<i64>,
    end: Option<i64>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct RecordList {
    /// In the form that `trift produce --format records` takes.
    #[schema(value_type = Vec<Object>)]
    records: Vec<Value>,
    /// The `cursor` of the next page. Null on the last.
    next: Option<String>,
}

/// List the topics.
#[utoipa::path(get, path = "/v1/topics", operation_id = "list_topics",
    responses((status = 200, description = "Every topic, by name", body = TopicList)),
)]
pub(super) async fn list(State(api): State<Api>, parameters: Parameters) -> Result<Json<TopicList>, Problem> {
    parameters.refuse_the_rest("none")?;
    let layout = api.inspect(|brokers| brokers.layout(|_| true)).await?;
    let topics = layout.topics.into_iter().map(|(name, topic)| TopicSummary {
        name,
        partitions: topic.partitions.len(),
        replicas: topic.replicas(),
        records: topic.records(),
        is_internal: topic.is_internal,
    });
    Ok(Json(TopicList { topics: topics.collect() }))
}

/// Describe a topic.
#[utoipa::path(get, path = "/v1/topics/{topic}", operation_id = "show_topic", params(("topic" = String, Path)),
    responses(
        (status = 200, description = "Its partitions and its settings", body = TopicDetail),
        (status = 404, description = "There is no such topic", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn show(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
    parameters: Parameters,
) -> Result<Json<TopicDetail>, Problem> {
    parameters.refuse_the_rest("none")?;
    let Path(name) = name?;
    let missing = no_topic(&name);
    let detail = api.inspect(move |brokers| {
        let Some(topic) = brokers.layout(|it| it == name)?.topics.remove(&name) else { return Ok(None) };
        let partitions = topic.partitions.into_iter().map(|it| PartitionDetail {
            partition: it.index,
            leader: it.leader,
            replicas: it.replicas,
            in_sync: it.in_sync,
            start: it.offsets.as_ref().map(|offsets| offsets.start),
            end: it.offsets.map(|offsets| offsets.end),
        });
        // Settings take a permission of their own, which a processor may lack for a topic that it only reads.
        let settings = brokers.settings(&name).unwrap_or_default().into_iter().map(|(key, it)| (key, it.value));
        Ok(Some(TopicDetail { name, partitions: partitions.collect(), settings: settings.collect() }))
    });
    detail.await?.map(Json).ok_or(missing)
}

/// List a topic's committed records.
#[utoipa::path(get, path = "/v1/topics/{topic}/records",
    params(
        ("topic" = String, Path),
        ("limit" = Option<usize>, Query, description = "100 by default, and at most 10,000"),
        ("cursor" = Option<String>, Query, description = "The `next` of the page before"),
        ("latest" = Option<bool>, Query, description = "Give the last `limit` records"),
    ),
    responses(
        (status = 200, description = "A page of records", body = RecordList),
        (status = 403, description = "The topic is internal, or the token may only read and no job uses the topic",
            body = Problem, content_type = "application/problem+json"),
        (status = 404, description = "There is no such topic", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub(super) async fn records(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
    headers: HeaderMap,
    mut parameters: Parameters,
) -> Result<Json<RecordList>, Problem> {
    let (Path(name), paging) = (name?, Paging::take(&mut parameters)?);
    parameters.refuse_the_rest("`limit`, `cursor` and `latest`")?;
    let (missing, forbidden) = (no_topic(&name), |reason| Err(Problem::new(StatusCode::FORBIDDEN, reason)));
    if !trift_client::is_topic_name(&name) {
        return Err(missing);
    } else if is_internal_topic(&name) {
        return forbidden(format!("topic `{name}` is internal, and its records are not shown"));
    } else if !api.tokens.may_administer(&headers) {
        let (catalog, topic) = (api.catalog().await?, name.clone());
        if !api.blocking(move |node| is_used_by_a_job(node, &catalog, &topic)).await? {
            return forbidden(format!(
                "no job reads or writes topic `{name}`, so its records take a token from --http-admin-token-file"
            ));
        }
    }
    let page = api.read_topic(name, paging).await?.ok_or(missing)?;
    Ok(Json(RecordList { records: page.records.iter().map(StoredRecord::to_json).collect(), next: page.next }))
}

fn no_topic(name: &str) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, format!("there is no topic `{name}`: GET /v1/topics lists them"))
}

fn is_used_by_a_job(node: &Node, catalog: &Catalog, topic: &String) -> bool {
    let reads = |spec: &SourceSpec| matches!(spec, SourceSpec::Topics { topics, .. } if topics.contains(topic));
    let writes = |spec: &SinkSpec| matches!(spec, SinkSpec::Topic { topic: written, .. } if written == topic);
    catalog.deployed_jobs().any(|(name, job)| {
        let mut plans = job.parts.iter().filter_map(|part| node.part(name, job, part).plan(node).ok());
        dead_letter_topic(name) == *topic
            || plans.any(|plan| {
                plan.sources.iter().any(|source| reads(&source.spec)) || plan.sinks.iter().any(|it| writes(&it.spec))
            })
    })
}
