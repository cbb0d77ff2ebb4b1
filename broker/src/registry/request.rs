//! A request as it travels to the registry's leader, and its answer.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::limits::MAX_SUBJECT_BYTES;
use super::state::Scope;
use crate::types::Uuid;

/// Confluent's error codes. The first three digits are the HTTP status.
pub(super) mod code {
    pub(in crate::registry) const BAD_REQUEST: u32 = 400;
    pub(in crate::registry) const NO_SUBJECT: u32 = 40401;
    pub(in crate::registry) const NO_VERSION: u32 = 40402;
    pub(in crate::registry) const NO_SCHEMA: u32 = 40403;
    pub(in crate::registry) const SUBJECT_DELETED: u32 = 40404;
    pub(in crate::registry) const SUBJECT_NOT_DELETED: u32 = 40405;
    pub(in crate::registry) const VERSION_DELETED: u32 = 40406;
    pub(in crate::registry) const VERSION_NOT_DELETED: u32 = 40407;
    pub(in crate::registry) const NO_CONFIG: u32 = 40408;
    pub(in crate::registry) const NO_MODE: u32 = 40409;
    pub(in crate::registry) const INCOMPATIBLE: u32 = 409;
    pub(in crate::registry) const INVALID_SCHEMA: u32 = 42201;
    pub(in crate::registry) const INVALID_VERSION: u32 = 42202;
    pub(in crate::registry) const INVALID_CONFIG: u32 = 42203;
    pub(in crate::registry) const INVALID_MODE: u32 = 42204;
    pub(in crate::registry) const NOT_PERMITTED: u32 = 42205;
    pub(in crate::registry) const REFERENCED: u32 = 42206;
    pub(in crate::registry) const INVALID_SUBJECT: u32 = 42208;
    pub(in crate::registry) const TOO_LARGE: u32 = 42209;
    pub(in crate::registry) const UNAVAILABLE: u32 = 503;
}

/// An error quotes what it was sent, which may be long.
const MAX_MESSAGE_CHARS: usize = 4096;

/// Nodes of different releases exchange it, so a new one goes last.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Action {
    ListSubjects,
    LookUp,
    DeleteSubject,
    ListVersions,
    Register,
    GetVersion,
    GetVersionText,
    ListReferrers,
    DeleteVersion,
    ListSchemas,
    GetSchema,
    GetSchemaText,
    ListSubjectsOfSchema,
    ListVersionsOfSchema,
    Check,
    GetConfig,
    SetConfig,
    DeleteConfig,
    GetMode,
    SetMode,
    DeleteMode,
}

impl Action {
    pub(super) fn may_write(self) -> bool {
        use Action::*;
        matches!(self, Register | DeleteSubject | DeleteVersion | SetConfig | DeleteConfig | SetMode | DeleteMode)
    }
}

pub(super) type Parameters = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    /// The node that was asked chooses it, so that a repeat is known for one.
    pub(super) id: Uuid,
    pub(super) action: Action,
    pub(super) path: Parameters,
    pub(super) query: Parameters,
    pub(super) body: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub(super) status: u16,
    pub(super) json: String,
}

impl Answer {
    pub(super) fn ok(json: impl Into<Value>) -> Self {
        Self { status: 200, json: json.into().to_string() }
    }

    pub(super) fn error(code: u32, message: impl Display) -> Self {
        let status = if code < 1000 { code } else { code / 100 } as u16;
        let message: String = message.to_string().chars().take(MAX_MESSAGE_CHARS).collect();
        Self { status, json: json!({"error_code": code, "message": message}).to_string() }
    }
}

/// The error is the answer to give instead.
pub(super) type Attempt<T> = Result<T, Answer>;

pub(super) fn refuse<T>(code: u32, message: impl Display) -> Attempt<T> {
    Err(Answer::error(code, message))
}

/// Takes the name of the default context off a subject or a prefix.
pub(super) fn without_context(name: &str) -> Attempt<&str> {
    match name.strip_prefix(":.:").or_else(|| name.strip_prefix(":*:")) {
        Some(rest) => Ok(rest),
        None if name.starts_with(":.") => refuse(code::INVALID_SUBJECT, "schema contexts are not supported"),
        None => Ok(name),
    }
}

impl Request {
    pub(super) fn scope(&self) -> Attempt<Scope> {
        self.path.get("subject").map(|_| self.subject().map(str::to_owned)).transpose()
    }

    pub(super) fn subject(&self) -> Attempt<&str> {
        let subject = without_context(self.path.get("subject").map_or("", String::as_str))?;
        if !(1..=MAX_SUBJECT_BYTES).contains(&subject.len()) || subject.contains(char::is_control) {
            let rule = format!("a subject has 1 to {MAX_SUBJECT_BYTES} bytes, and no control characters");
            return refuse(code::INVALID_SUBJECT, rule);
        }
        Ok(subject)
    }

    /// `None` for the latest.
    pub(super) fn version(&self) -> Attempt<Option<i32>> {
        match self.path.get("version").map(String::as_str) {
            None | Some("latest" | "-1") => Ok(None),
            Some(text) => match text.parse() {
                Ok(number @ 1..) => Ok(Some(number)),
                _ => refuse(code::INVALID_VERSION, format!("{text:?} is no version: use 1 to 2^31-1, or `latest`")),
            },
        }
    }

    /// Python's client sends `True`.
    pub(super) fn flag(&self, name: &str) -> Attempt<bool> {
        let Some(text) = self.query.get(name) else { return Ok(false) };
        text.to_lowercase().parse().or_else(|_| refuse(code::BAD_REQUEST, format!("`{name}` must be true or false")))
    }

    /// The part of a list that `offset` and `limit` ask for. A negative limit is none.
    pub(super) fn page<T>(&self, items: impl Iterator<Item = T>) -> Attempt<impl Iterator<Item = T>> {
        let number = |name: &str| match self.query.get(name).map(|text| text.parse::<i64>()) {
            Some(Err(_)) => refuse(code::BAD_REQUEST, format!("`{name}` must be a whole number")),
            given => Ok(given.and_then(|number| usize::try_from(number.ok()?).ok())),
        };
        Ok(items.skip(number("offset")?.unwrap_or(0)).take(number("limit")?.unwrap_or(usize::MAX)))
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> Attempt<T> {
        serde_json::from_str(&self.body)
            .or_else(|error| refuse(code::BAD_REQUEST, format!("cannot read the request's JSON: {error}")))
    }
}

/// Refuses the attributes of a body that ask for what this registry lacks. Clients send empty ones unasked.
pub(super) fn refuse_others(others: &BTreeMap<String, Value>, code: u32) -> Attempt<()> {
    fn says_nothing(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.is_empty(),
            Value::Object(entries) => entries.values().all(says_nothing),
            _ => value.is_null() || value == false,
        }
    }
    match others.iter().find(|(_, value)| !says_nothing(value)) {
        Some((name, _)) => refuse(code, format!("{name:?} is not supported: leave it out")),
        None => Ok(()),
    }
}
