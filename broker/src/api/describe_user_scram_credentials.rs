//! DescribeUserScramCredentials: mechanisms and iteration counts, and never a salt or a key.

use std::collections::BTreeSet;

use super::describe_acls::latest_register;
use super::{Api, Call};
use crate::security::Hash;
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 50, name: "DescribeUserScramCredentials", versions: 0..=0, flexible_from: 0 };

message! {
    struct Request { users: Option<Vec<User>> }
    struct User { name: String }

    struct Response { throttle_ms: i32, error: ErrorCode, error_message: Option<String>, users: Vec<UserResult> }
    struct UserResult { name: String, error: ErrorCode, error_message: Option<String>, credentials: Vec<Summary> }
    struct Summary { mechanism: i8, iterations: i32 }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let register = match latest_register(call.node).await {
        Ok(register) => register,
        Err(Refusal { code, message }) => {
            return Response { error: code, error_message: message, ..Default::default() };
        }
    };
    let (mut names, mut repeated) = (BTreeSet::new(), BTreeSet::new());
    for User { name } in request.users.unwrap_or_default() {
        repeated.extend(names.replace(name));
    }
    if names.is_empty() {
        names.extend(register.credentials.keys().map(|(name, _)| name.clone()));
    }
    let users = names.into_iter().map(|name| {
        let stored = Hash::ALL.iter().filter_map(|hash| register.credential(&name, *hash));
        let credentials: Vec<_> =
            stored.map(|it| Summary { mechanism: it.hash.code(), iterations: it.iterations as i32 }).collect();
        let (error, problem) = match (repeated.contains(&name), credentials.is_empty()) {
            (false, false) => return UserResult { name, credentials, ..Default::default() },
            (true, _) => (ErrorCode::DUPLICATE_RESOURCE, "the request names the user twice"),
            (false, true) => (ErrorCode::RESOURCE_NOT_FOUND, "the user has no credential"),
        };
        UserResult { name, error, error_message: Some(problem.to_owned()), credentials: Vec::new() }
    });
    Response { users: users.collect(), ..Default::default() }
}
