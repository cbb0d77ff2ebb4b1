//! CreateAcls. It answers once every live node enforces them.

use trift_config::broker::limits::MAX_ACLS;

use super::{Api, Call};
use crate::node::Node;
use crate::security::{Acl, Change};
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 30, name: "CreateAcls", versions: 0..=3, flexible_from: 2 };

/// The pattern type of version 0.
pub(super) const LITERAL: i8 = 3;

message! {
    struct Request { acls: Vec<NewAcl> }
    struct NewAcl {
        resource_type: i8,
        name: String,
        pattern_type: i8 [1..] = LITERAL,
        principal: String,
        host: String,
        operation: i8,
        permission: i8,
    }

    struct Response { throttle_ms: i32, results: Vec<AclResult> }
    struct AclResult { error: ErrorCode, error_message: Option<String> }
}

/// An ACL that is stored and not enforced would only mislead.
pub(super) fn require_enforcement(node: &Node) -> Result<(), Refusal> {
    let disabled =
        || ErrorCode::SECURITY_DISABLED.because("no listener of this broker authenticates, so it has no ACLs");
    if node.security.is_enforced { Ok(()) } else { Err(disabled()) }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let room = MAX_ACLS.saturating_sub(call.node.topics.register().acls.len());
    let checked = request.acls.into_iter().enumerate().map(|(count, new)| {
        let NewAcl { resource_type, name, pattern_type, principal, host, operation, permission } = new;
        let acl = Acl { resource_type, pattern_type, name, principal, host, operation, permission };
        require_enforcement(call.node).and_then(|()| acl.check())?;
        let is_full = || ErrorCode::POLICY_VIOLATION.because(format!("a cluster holds up to {MAX_ACLS} ACLs"));
        if count < room { Ok(Change::Grant(acl)) } else { Err(is_full()) }
    });
    let checked: Vec<_> = checked.collect();
    let stored = call.node.topics.change_register(checked.iter().flatten().cloned().collect()).await;
    let results = checked.into_iter().map(|checked| {
        let Refusal { code, message } = checked.and(stored.clone()).err().unwrap_or_default();
        AclResult { error: code, error_message: message }
    });
    Response { throttle_ms: 0, results: results.collect() }
}
