//! AlterUserScramCredentials. The client salts the password, so the broker never sees it. PLAIN uses the same users.

use std::collections::BTreeMap;

use bytes::Bytes;
use trift_config::broker::limits::{MAX_CREDENTIALS, MAX_ID_BYTES};

use super::describe_acls::latest_register;
use super::{Api, Call};
use crate::security::{ADMIN, ANONYMOUS, Change, Credential, Hash, ITERATIONS, Register};
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 51, name: "AlterUserScramCredentials", versions: 0..=0, flexible_from: 0 };

message! {
    struct Request { deletions: Vec<Deletion>, upsertions: Vec<Upsertion> }
    struct Deletion { name: String, mechanism: i8 }
    struct Upsertion { name: String, mechanism: i8, iterations: i32, salt: Bytes, salted_password: Bytes }

    struct Response { throttle_ms: i32, users: Vec<UserResult> }
    struct UserResult { name: String, error: ErrorCode, error_message: Option<String> }
}

pub(super) fn answer(outcomes: impl IntoIterator<Item = (String, Result<(), Refusal>)>) -> Response {
    let users = outcomes.into_iter().map(|(name, outcome)| {
        let Refusal { code, message } = outcome.err().unwrap_or_default();
        UserResult { name, error: code, error_message: message }
    });
    Response { throttle_ms: 0, users: users.collect() }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let (register, mut by_user) = (latest_register(call.node).await, BTreeMap::new());
    let register = || register.as_deref().map_err(Refusal::clone);
    let deletions = request.deletions.iter().map(|it| (&it.name, register().and_then(|known| delete(known, it))));
    let room = register().map_or(0, |known| MAX_CREDENTIALS.saturating_sub(known.credentials.len()));
    let upsertions = request
        .upsertions
        .iter()
        .enumerate()
        .map(|(count, it)| (&it.name, register().and_then(|known| upsert(call, known, it, count < room))));
    for (name, change) in deletions.chain(upsertions) {
        let repeated = || ErrorCode::DUPLICATE_RESOURCE.because("a request changes one credential of a user");
        by_user.entry(name.clone()).and_modify(|earlier| *earlier = Err(repeated())).or_insert(change);
    }
    let stored = call.node.topics.change_register(by_user.values().flatten().cloned().collect()).await;
    answer(by_user.into_iter().map(|(name, change)| (name, change.and(stored.clone()))))
}

fn hash(mechanism: i8) -> Result<Hash, Refusal> {
    let unknown = || ErrorCode::UNSUPPORTED_SASL_MECHANISM.because("use SCRAM-SHA-256 or SCRAM-SHA-512");
    Hash::ALL.into_iter().find(|hash| hash.code() == mechanism).ok_or_else(unknown)
}

fn delete(register: &Register, Deletion { name, mechanism }: &Deletion) -> Result<Change, Refusal> {
    let hash = hash(*mechanism)?;
    register
        .credential(name, hash)
        .ok_or_else(|| ErrorCode::RESOURCE_NOT_FOUND.because("the user has no such credential"))?;
    Ok(Change::RemoveCredential(name.clone(), hash))
}

fn upsert(call: &Call<'_>, register: &Register, new: &Upsertion, has_room: bool) -> Result<Change, Refusal> {
    let Upsertion { name, salt, salted_password, .. } = new;
    let (hash, iterations) = (hash(new.mechanism)?, new.iterations.max(0) as u32);
    let rules = [
        ((1..=MAX_ID_BYTES).contains(&name.len()) && name != "*", "a user's name has 1 to 4,096 bytes, and is not *"),
        (name != ANONYMOUS, "ANONYMOUS is the user of connections that prove none"),
        (
            name != ADMIN || call.node.settings.admin_password_file.is_none(),
            "admin's password is in --admin-password-file",
        ),
        (ITERATIONS.contains(&iterations), "use 4,096 to 16,384 iterations"),
        ((1..=MAX_ID_BYTES).contains(&salt.len()), "a salt has 1 to 4,096 bytes"),
        (salted_password.len() == hash.bytes(), "the salted password does not fit the mechanism"),
        (has_room || register.credential(name, hash).is_some(), "the cluster holds no more credentials"),
    ];
    match rules.iter().find(|(holds, _)| !holds) {
        Some((_, rule)) => Err(ErrorCode::UNACCEPTABLE_CREDENTIAL.because(*rule)),
        None => {
            Ok(Change::SetCredential(name.clone(), Credential::from_salted(hash, salted_password, salt, iterations)))
        }
    }
}
