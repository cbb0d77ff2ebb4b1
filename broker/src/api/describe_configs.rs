//! DescribeConfigs, for topics and for this broker. Defaults are included. Synonyms and documentation are not.

use trift_config::broker::limits;

use super::{Api, Call, distinct};
use crate::cluster::{NodeState, USUAL_COPIES};
use crate::node::Node;
use crate::topics::{Described, Kind};
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 32, name: "DescribeConfigs", versions: 0..=4, flexible_from: 4 };

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

const SET_ON_TOPIC: i8 = 1;
const SET_AT_START: i8 = 4;
const DEFAULT: i8 = 5;

const BOOLEAN: i8 = 1;
const STRING: i8 = 2;
const INT: i8 = 3;
const LONG: i8 = 5;
const DOUBLE: i8 = 6;
const LIST: i8 = 7;

message! {
    struct Request { resources: Vec<Resource>, include_synonyms: bool [1..], include_documentation: bool [3..] }
    struct Resource { kind: i8, name: String, keys: Option<Vec<String>> }

    struct Response { throttle_ms: i32, results: Vec<ResourceResult> }
    struct ResourceResult {
        error: ErrorCode,
        error_message: Option<String>,
        kind: i8,
        name: String,
        configs: Vec<Setting>,
    }
    struct Setting {
        name: String,
        value: Option<String>,
        read_only: bool,
        is_default: bool [..=0],
        source: i8 [1..],
        is_sensitive: bool,
        synonyms: Vec<Synonym> [1..],
        value_type: i8 [3..],
        documentation: Option<String> [3..],
    }
    struct Synonym { name: String, value: Option<String>, source: i8 }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let resources = distinct(request.resources, |resource| (resource.kind, resource.name.clone()));
    let topics = resources.iter().filter(|resource| resource.kind == TOPIC).map(|resource| &resource.name);
    // Without a controller, what this node knows must do.
    let _ = call.node.topics.look_up(topics).await;
    let results = resources.into_iter().map(|Resource { kind, name, keys }| match settings(call.node, kind, &name) {
        Ok(mut configs) => {
            let keys = keys.unwrap_or_default();
            configs.retain(|setting| keys.is_empty() || keys.contains(&setting.name));
            ResourceResult { kind, name, configs, ..Default::default() }
        }
        Err(Refusal { code, message }) => {
            ResourceResult { error: code, error_message: message, kind, name, configs: Vec::new() }
        }
    });
    Response { throttle_ms: 0, results: results.collect() }
}

fn settings(node: &Node, kind: i8, name: &str) -> Result<Vec<Setting>, Refusal> {
    match kind {
        TOPIC => Ok(node.topics.named(name)?.config.describe().map(topic_setting).collect()),
        // The empty name asks for what was changed for all brokers while they ran, which nothing can be.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name == node.settings.node_id.to_string() => Ok(broker_settings(node)),
        BROKER => Err(ErrorCode::INVALID_REQUEST.because(format!("this is broker {}", node.settings.node_id))),
        _ => Err(ErrorCode::INVALID_REQUEST.because("only topics and brokers have settings")),
    }
}

pub(super) fn source(setting: &Described) -> i8 {
    if setting.is_default { DEFAULT } else { SET_ON_TOPIC }
}

fn topic_setting(setting: Described) -> Setting {
    Setting {
        name: setting.name.to_owned(),
        is_default: setting.is_default,
        source: source(&setting),
        value_type: match setting.kind {
            Kind::Flag { .. } => BOOLEAN,
            Kind::Int { .. } => INT,
            Kind::Long { .. } => LONG,
            Kind::Ratio { .. } => DOUBLE,
            Kind::OneOf(_) => STRING,
            Kind::ListOf(_) => LIST,
        },
        value: Some(setting.value),
        ..Default::default()
    }
}

fn broker_settings(node: &Node) -> Vec<Setting> {
    let setting = |name: &str, value_type, value: &dyn ToString| Setting {
        name: name.to_owned(),
        value: Some(value.to_string()),
        read_only: true,
        source: SET_AT_START,
        value_type,
        ..Default::default()
    };
    vec![
        setting("auto.create.topics.enable", BOOLEAN, &node.settings.auto_create_topics),
        setting("broker.id", INT, &node.settings.node_id),
        setting(
            "default.replication.factor",
            INT,
            &node.topics.nodes().iter().filter(|node| node.state == NodeState::Active).count().min(USUAL_COPIES),
        ),
        setting("group.max.session.timeout.ms", INT, &limits::MAX_SESSION_TIMEOUT.as_millis()),
        setting("group.min.session.timeout.ms", INT, &limits::MIN_SESSION_TIMEOUT.as_millis()),
        setting("log.segment.bytes", INT, &limits::DEFAULT_SEGMENT_BYTES),
        setting("message.max.bytes", INT, &limits::DEFAULT_MAX_BATCH_BYTES),
        setting("num.partitions", INT, &node.settings.default_partitions),
        setting("socket.request.max.bytes", INT, &limits::MAX_REQUEST_BYTES),
        setting("transaction.max.timeout.ms", INT, &limits::MAX_TRANSACTION_TIMEOUT.as_millis()),
    ]
}
