//! DescribeAcls.

use std::sync::Arc;

use super::create_acls::{LITERAL, require_enforcement};
use super::{Api, Call};
use crate::node::Node;
use crate::security::{AclFilter, Register};
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 29, name: "DescribeAcls", versions: 0..=3, flexible_from: 2 };

message! {
    struct Request {
        resource_type: i8,
        name: Option<String>,
        pattern_type: i8 [1..] = LITERAL,
        principal: Option<String>,
        host: Option<String>,
        operation: i8,
        permission: i8,
    }

    struct Response { throttle_ms: i32, error: ErrorCode, error_message: Option<String>, resources: Vec<Guarded> }
    struct Guarded { resource_type: i8, name: String, pattern_type: i8 [1..] = LITERAL, acls: Vec<Entry> }
    struct Entry { principal: String, host: String, operation: i8, permission: i8 }
}

impl From<Request> for AclFilter {
    fn from(request: Request) -> Self {
        let Request { resource_type, name, pattern_type, principal, host, operation, permission } = request;
        Self { resource_type, pattern_type, name, principal, host, operation, permission }
    }
}

/// The users and ACLs as the controller has them.
pub(super) async fn latest_register(node: &Node) -> Result<Arc<Register>, Refusal> {
    node.topics.refresh().await.map_err(|_| ErrorCode::REQUEST_TIMED_OUT.because("the cluster has no controller"))?;
    Ok(node.topics.register())
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let register = match require_enforcement(call.node).and(latest_register(call.node).await) {
        Ok(register) => register,
        Err(Refusal { code, message }) => {
            return Response { error: code, error_message: message, ..Default::default() };
        }
    };
    let filter = AclFilter::from(request);
    let found: Vec<_> = register.acls.iter().filter(|acl| filter.matches(acl)).collect();
    let alike =
        found.chunk_by(|a, b| (a.resource_type, a.pattern_type, &a.name) == (b.resource_type, b.pattern_type, &b.name));
    let resources = alike.map(|acls| {
        let entries = acls.iter().map(|acl| Entry {
            principal: acl.principal.clone(),
            host: acl.host.clone(),
            operation: acl.operation,
            permission: acl.permission,
        });
        let (resource_type, pattern_type) = (acls[0].resource_type, acls[0].pattern_type);
        Guarded { resource_type, name: acls[0].name.clone(), pattern_type, acls: entries.collect() }
    });
    Response { resources: resources.collect(), ..Default::default() }
}
