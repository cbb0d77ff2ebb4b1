//! AlterConfigs. What a request leaves out goes back to its default.

use std::collections::BTreeMap;

use super::describe_configs::resource;
use super::{Api, Call};
use crate::cluster::Configure;
use crate::node::Node;
use crate::topics::{Edit, Edits};
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 33, name: "AlterConfigs", versions: 0..=2, flexible_from: 2 };

message! {
    struct Request { resources: Vec<Resource>, validate_only: bool }
    struct Resource { kind: i8, name: String, configs: Vec<Setting> }
    struct Setting { name: String, value: Option<String> }

    struct Response { throttle_ms: i32, results: Vec<ResourceResult> }
    struct ResourceResult { error: ErrorCode, error_message: Option<String>, kind: i8, name: String }
}

/// A resource's kind and name, and what to do with it.
pub(super) type Change = (i8, String, Result<Edits, Refusal>);

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let changes = request.resources.into_iter().map(|Resource { kind, name, configs }| {
        let given =
            configs.into_iter().map(|setting| Ok((setting.name, setting.value.map_or(Edit::Delete, Edit::Set))));
        (kind, name, edits(true, given))
    });
    alter_all(call.node, changes.collect(), request.validate_only).await
}

pub(super) fn edits(
    replace_all: bool,
    given: impl Iterator<Item = Result<(String, Edit), Refusal>>,
) -> Result<Edits, Refusal> {
    let mut by_name = BTreeMap::new();
    for entry in given {
        let (name, edit) = entry?;
        if by_name.insert(name.clone(), edit).is_some() {
            return Err(ErrorCode::INVALID_REQUEST.because(format!("{name} is named twice")));
        }
    }
    Ok(Edits { replace_all, by_name })
}

pub(super) async fn alter_all(node: &Node, changes: Vec<Change>, validate_only: bool) -> Response {
    let mut counts = BTreeMap::new();
    changes.iter().for_each(|(kind, name, _)| *counts.entry((*kind, name.clone())).or_insert(0) += 1);
    let mut results = Vec::new();
    for (kind, name, edits) in changes {
        let altered = match edits {
            _ if counts[&(kind, name.clone())] > 1 => Err(ErrorCode::INVALID_REQUEST.because("it is named twice")),
            Ok(edits) => alter(node, kind, &name, edits, validate_only).await,
            Err(refusal) => Err(refusal),
        };
        let Refusal { code, message } = altered.err().unwrap_or_default();
        results.push(ResourceResult { error: code, error_message: message, kind, name });
    }
    if !validate_only && results.iter().any(|result| result.error == ErrorCode::NONE) {
        node.topics.spread().await;
    }
    Response { throttle_ms: 0, results }
}

async fn alter(node: &Node, kind: i8, name: &str, edits: Edits, validate_only: bool) -> Result<(), Refusal> {
    node.topics.ask_controller(&Configure { target: resource(kind, name)?, edits, validate_only }).await
}
