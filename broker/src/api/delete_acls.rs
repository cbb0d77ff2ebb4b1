//! DeleteAcls. An ACL that several filters match is listed under the first.

use super::create_acls::{LITERAL, require_enforcement};
use super::describe_acls::{self, latest_register};
use super::{Api, Call};
use crate::security::{Acl, AclFilter, Change};
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 31, name: "DeleteAcls", versions: 0..=3, flexible_from: 2 };

/// Each is compared with every ACL.
const MAX_FILTERS: usize = 1000;

message! {
    struct Request { filters: Vec<describe_acls::Request> }

    struct Response { throttle_ms: i32, results: Vec<FilterResult> }
    struct FilterResult { error: ErrorCode, error_message: Option<String>, deleted: Vec<Deleted> }
    struct Deleted {
        error: ErrorCode,
        error_message: Option<String>,
        resource_type: i8,
        name: String,
        pattern_type: i8 [1..] = LITERAL,
        principal: String,
        host: String,
        operation: i8,
        permission: i8,
    }
}

pub(super) fn refuse_all(filters: usize, Refusal { code, message }: Refusal) -> Response {
    let result = FilterResult { error: code, error_message: message, deleted: Vec::new() };
    Response { throttle_ms: 0, results: vec![result; filters] }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let filters: Vec<AclFilter> = request.filters.into_iter().map(Into::into).collect();
    delete(call, &filters).await.unwrap_or_else(|refusal| refuse_all(filters.len(), refusal))
}

async fn delete(call: &Call<'_>, filters: &[AclFilter]) -> Result<Response, Refusal> {
    require_enforcement(call.node)?;
    if filters.len() > MAX_FILTERS {
        return Err(ErrorCode::INVALID_REQUEST.because(format!("a request has up to {MAX_FILTERS} filters")));
    }
    let (mut results, mut changes) = (vec![FilterResult::default(); filters.len()], Vec::new());
    for acl in &latest_register(call.node).await?.acls {
        if let Some(first) = filters.iter().position(|filter| filter.matches(acl)) {
            changes.push(Change::Revoke(acl.clone()));
            let Acl { resource_type, pattern_type, name, principal, host, operation, permission } = acl.clone();
            let deleted = Deleted {
                resource_type,
                name,
                pattern_type,
                principal,
                host,
                operation,
                permission,
                ..Default::default()
            };
            results[first].deleted.push(deleted);
        }
    }
    call.node.topics.change_register(changes).await?;
    Ok(Response { throttle_ms: 0, results })
}
