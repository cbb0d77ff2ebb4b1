//! CreateTopics. It answers once the topics can be written to, whatever the request's timeout.

use futures::future::join_all;
use trift_config::broker::limits::MAX_PARTITIONS;

use super::describe_configs::source;
use super::{Api, Call};
use crate::cluster::{Created, Layout};
use crate::node::Node;
use crate::topics::TopicConfig;
use crate::types::Uuid;
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 19, name: "CreateTopics", versions: 0..=7, flexible_from: 5 };

const DEFAULT: i32 = -1;

message! {
    struct Request { topics: Vec<NewTopic>, timeout_ms: i32, validate_only: bool [1..] }
    struct NewTopic {
        name: String,
        partitions: i32 = DEFAULT,
        replication_factor: i16 = -1,
        assignments: Vec<Assignment>,
        configs: Vec<Setting>,
    }
    struct Assignment { partition: i32, brokers: Vec<i32> }
    struct Setting { name: String, value: Option<String> }

    struct Response { throttle_ms: i32 [2..], topics: Vec<TopicResult> }
    struct TopicResult {
        name: String,
        id: Uuid [7..],
        error: ErrorCode,
        error_message: Option<String> [1..],
        partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Vec<Effective> [5..],
    }
    struct Effective { name: String, value: Option<String>, read_only: bool, source: i8, is_sensitive: bool }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    // Together, so that their records in the catalog share syncs.
    let topics = call.in_rounds(request.topics.into_iter().enumerate(), |(place, topic)| async move {
        let name = topic.name.clone();
        // Even a topic that is only validated is answered with all its settings.
        let created = match place {
            ..MAX_PARTITIONS => create(call.node, topic, request.validate_only).await,
            _ => Err(ErrorCode::INVALID_REQUEST.because(format!("a request names up to {MAX_PARTITIONS} topics"))),
        };
        match created {
            Ok(created) => TopicResult { name, ..created },
            Err(Refusal { code, message }) => {
                TopicResult { name, error: code, error_message: message, ..Default::default() }
            }
        }
    });
    let response = Response { topics: topics.await, ..Default::default() };
    // Only now, so that all the topics elect their leaders at once.
    let created = response.topics.iter().filter(|topic| !request.validate_only && topic.error == ErrorCode::NONE);
    join_all(created.map(|topic| call.node.topics.await_leaders(topic.id, 0..topic.partitions))).await;
    response
}

async fn create(node: &Node, topic: NewTopic, validate_only: bool) -> Result<TopicResult, Refusal> {
    let layout = layout(node, &topic)?;
    let config = TopicConfig::parse(topic.configs.into_iter().map(|setting| (setting.name, setting.value)))?;
    let Created { id, partitions, copies } = match validate_only {
        true => node.topics.validate(&topic.name, layout, config.clone()).await?,
        false => node.topics.register_topic(&topic.name, layout, config.clone()).await?,
    };
    let config = config.under(&node.topics.defaults());
    let configs = config.describe().map(|setting| Effective {
        name: setting.name.to_owned(),
        source: source(setting.layers[0].0),
        value: Some(setting.layers[0].2.clone()),
        ..Default::default()
    });
    let (partitions, configs) = (partitions as i32, configs.collect());
    Ok(TopicResult { id, partitions, replication_factor: copies as i16, configs, ..Default::default() })
}

fn layout(node: &Node, topic: &NewTopic) -> Result<Layout, Refusal> {
    let factor = i32::from(topic.replication_factor);
    if !topic.assignments.is_empty() {
        if (topic.partitions, factor) != (DEFAULT, DEFAULT) {
            return Err(ErrorCode::INVALID_REQUEST.because("give either assignments or counts, not both"));
        }
        let mut assignments: Vec<_> = topic.assignments.iter().collect();
        assignments.sort_by_key(|assignment| assignment.partition);
        if !assignments.iter().zip(0..).all(|(assignment, index)| assignment.partition == index) {
            return Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT.because("number the partitions from 0, without gaps"));
        }
        return Ok(Layout::Pinned(assignments.into_iter().map(|assignment| assignment.brokers.clone()).collect()));
    }
    let copies = match factor {
        DEFAULT => None,
        1.. => Some(factor as usize),
        _ => return Err(ErrorCode::INVALID_REPLICATION_FACTOR.because("a topic needs at least one replica")),
    };
    match topic.partitions {
        DEFAULT => Ok(Layout::Counts { partitions: node.settings.default_partitions as usize, copies }),
        count @ 1.. => Ok(Layout::Counts { partitions: count as usize, copies }),
        _ => Err(ErrorCode::INVALID_PARTITIONS.because("a topic needs at least one partition")),
    }
}
