//! IncrementalAlterConfigs. Each resource changes wholly or not at all.

pub(crate) use super::alter_configs::Response;
use super::alter_configs::{alter_all, edits};
use super::{Api, Call};
use crate::topics::Edit;
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 44, name: "IncrementalAlterConfigs", versions: 0..=1, flexible_from: 1 };

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

message! {
    struct Request { resources: Vec<Resource>, validate_only: bool }
    struct Resource { kind: i8, name: String, configs: Vec<Setting> }
    struct Setting { name: String, operation: i8, value: Option<String> }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let changes =
        request.resources.into_iter().map(|it| (it.kind, it.name, edits(false, it.configs.into_iter().map(edit))));
    alter_all(call.node, changes.collect(), request.validate_only).await
}

fn edit(Setting { name, operation, value }: Setting) -> Result<(String, Edit), Refusal> {
    let edit = match (operation, value) {
        (DELETE, _) => Edit::Delete,
        (SET, Some(value)) => Edit::Set(value),
        (APPEND, Some(value)) => Edit::Append(value),
        (SUBTRACT, Some(value)) => Edit::Subtract(value),
        (SET | APPEND | SUBTRACT, None) => {
            return Err(ErrorCode::INVALID_REQUEST.because(format!("{name} needs a value")));
        }
        _ => return Err(ErrorCode::INVALID_REQUEST.because(format!("the operation {operation} is not supported"))),
    };
    Ok((name, edit))
}
