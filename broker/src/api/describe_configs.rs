//! DescribeConfigs, for topics, groups and this broker. Defaults and synonyms are included. Documentation is not.

use trift_config::broker::limits;

use super::{Api, Call, distinct};
use crate::cluster::{Configurable, NodeState, USUAL_COPIES};
use crate::topics::{Described, Kind, Owner, Source};
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 32, name: "DescribeConfigs", versions: 0..=4, flexible_from: 4 };

pub(super) const TOPIC: i8 = 2;
const BROKER: i8 = 4;
pub(super) const GROUP: i8 = 32;

const SET_ON_TOPIC: i8 = 1;
const SET_ON_BROKER: i8 = 2;
const SET_ON_CLUSTER: i8 = 3;
const SET_AT_START: i8 = 4;
const DEFAULT: i8 = 5;
const SET_ON_GROUP: i8 = 8;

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
    let results = resources.into_iter().map(|Resource { kind, name, keys }| match settings(call, kind, &name) {
        Ok(mut configs) => {
            let keys = keys.unwrap_or_default();
            configs.retain(|setting| keys.is_empty() || keys.contains(&setting.name));
            if !request.include_synonyms {
                configs.iter_mut().for_each(|setting| setting.synonyms.clear());
            }
            ResourceResult { kind, name, configs, ..Default::default() }
        }
        Err(Refusal { code, message }) => {
            ResourceResult { error: code, error_message: message, kind, name, configs: Vec::new() }
        }
    });
    Response { throttle_ms: 0, results: results.collect() }
}

pub(super) fn resource(kind: i8, name: &str) -> Result<Configurable, Refusal> {
    let refuse = |problem: &str| ErrorCode::INVALID_REQUEST.because(problem);
    Ok(Configurable::Other(match kind {
        TOPIC => return Ok(Configurable::Topic(name.to_owned())),
        BROKER if name.is_empty() => Owner::AllBrokers,
        BROKER => Owner::Broker(name.parse().map_err(|_| refuse("a broker is named by its id"))?),
        GROUP if (1..=limits::MAX_ID_BYTES).contains(&name.len()) => Owner::Group(name.to_owned()),
        GROUP => return Err(refuse(&format!("a group's id has 1 to {} bytes", limits::MAX_ID_BYTES))),
        _ => return Err(refuse("only topics, groups and brokers have settings")),
    }))
}

fn settings(call: &Call<'_>, kind: i8, name: &str) -> Result<Vec<Setting>, Refusal> {
    let node = call.node;
    let owner = match resource(kind, name)? {
        Configurable::Topic(name) => return Ok(node.topics.named(&name)?.config.describe().map(changeable).collect()),
        Configurable::Other(owner) => owner,
    };
    let own = node.topics.settings_of(&owner).into_iter().map(changeable);
    let defaults = node.topics.defaults().describe().into_iter().map(changeable);
    match owner {
        Owner::Group(_) => Ok(own.collect()),
        // The empty name asks for what was changed for all brokers while they ran.
        Owner::AllBrokers => Ok(defaults.chain(own).filter(|setting| !setting.is_default).collect()),
        Owner::Broker(id) if id == node.settings.node_id => Ok(fixed(call).chain(defaults).chain(own).collect()),
        Owner::Broker(_) => {
            Err(ErrorCode::INVALID_REQUEST.because(format!("this is broker {}", node.settings.node_id)))
        }
    }
}

pub(super) fn source(source: Source) -> i8 {
    match source {
        Source::Topic => SET_ON_TOPIC,
        Source::Group => SET_ON_GROUP,
        Source::Broker => SET_ON_BROKER,
        Source::Cluster => SET_ON_CLUSTER,
        Source::Default => DEFAULT,
    }
}

fn changeable(setting: Described) -> Setting {
    let synonym =
        |(from, name, value): (_, &str, _)| Synonym { name: name.to_owned(), value: Some(value), source: source(from) };
    let synonyms: Vec<_> = setting.layers.into_iter().map(synonym).collect();
    Setting {
        name: setting.name.to_owned(),
        is_default: synonyms[0].source == DEFAULT,
        source: synonyms[0].source,
        value_type: match setting.kind {
            Kind::Flag { .. } | Kind::Off => BOOLEAN,
            Kind::Int { .. } => INT,
            Kind::Long { .. } => LONG,
            Kind::Ratio { .. } => DOUBLE,
            Kind::OneOf(_) | Kind::Text { .. } => STRING,
            Kind::ListOf(_) | Kind::Replicas => LIST,
        },
        value: synonyms[0].value.clone(),
        synonyms,
        ..Default::default()
    }
}

fn fixed(call: &Call<'_>) -> impl Iterator<Item = Setting> {
    let node = call.node;
    let setting = |name: &str, value_type, value: &dyn ToString| Setting {
        name: name.to_owned(),
        value: Some(value.to_string()),
        read_only: true,
        source: SET_AT_START,
        synonyms: vec![Synonym { name: name.to_owned(), value: Some(value.to_string()), source: SET_AT_START }],
        value_type,
        ..Default::default()
    };
    let fixed = [
        setting("auto.create.topics.enable", BOOLEAN, &node.settings.auto_create_topics),
        setting("broker.id", INT, &node.settings.node_id),
        setting(
            "default.replication.factor",
            INT,
            &node.topics.nodes().iter().filter(|node| node.state == NodeState::Active).count().min(USUAL_COPIES),
        ),
        setting("group.max.session.timeout.ms", INT, &limits::MAX_SESSION_TIMEOUT.as_millis()),
        setting("group.min.session.timeout.ms", INT, &limits::MIN_SESSION_TIMEOUT.as_millis()),
        setting("log.dirs", STRING, &node.settings.data_dir.display()),
        setting("num.partitions", INT, &node.settings.default_partitions),
        setting("socket.request.max.bytes", INT, &limits::MAX_REQUEST_BYTES),
        setting("transaction.max.timeout.ms", INT, &limits::MAX_TRANSACTION_TIMEOUT.as_millis()),
    ];
    let rack = node.settings.rack.as_ref().map(|rack| setting("broker.rack", STRING, rack));
    let registry = node.registry.url(&call.client.broker).map(|url| setting("schema.registry.url", STRING, &url));
    fixed.into_iter().chain(rack).chain(registry)
}
