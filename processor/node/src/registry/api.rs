//! The part of Confluent's REST API that jobs use.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use axum::http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use trift_connectors::Registered;

use super::transport::{Answer, Transport};

/// Of one schema, direct or not.
const MAX_REFERENCES: usize = 200;
/// With its references.
const MAX_SCHEMA_BYTES: usize = 16 << 20;
const SCHEMA_NOT_FOUND: u64 = 40403;
const NO_REGISTRY: &str = "the answer is not a schema registry's";

pub(super) struct Registry {
    transport: Transport,
    /// Of any schema that it has.
    known_id: Option<u32>,
    misses: Misses,
}

/// What is known to be missing for the records of one fetch.
#[derive(Default)]
struct Misses {
    ids: BTreeSet<u32>,
    /// Asked for after the first miss, as bytes that are no Avro would each name another id.
    greatest_id: Option<u32>,
}

impl Registry {
    pub(super) fn new(transport: Transport) -> Self {
        Self { transport, known_id: None, misses: Misses::default() }
    }

    pub(super) fn forget_misses(&mut self) {
        self.misses = Misses::default();
    }

    pub(super) fn register(&mut self, subject: &str, schema: &str) -> Result<u32> {
        let (path, body) = (format!("/subjects/{}", segment(subject)), json!({"schema": schema}));
        let mut answer = self.transport.call(&format!("{path}/versions"), Some(&body))?;
        if answer.status == StatusCode::FORBIDDEN {
            // Whoever may only read can still use a schema that another has registered.
            answer = self.transport.call(&path, Some(&body)).ok().filter(|it| it.status.is_success()).unwrap_or(answer);
        }
        id_in(&answer.success()?["id"]).context(NO_REGISTRY)
    }

    pub(super) fn schema(&mut self, id: u32) -> Result<Registered> {
        if i32::try_from(id).is_err() || self.misses.ids.contains(&id) || self.is_past_the_last(id)? {
            return Ok(Registered::Missing);
        }
        let answer = self.transport.call(&format!("/schemas/ids/{id}"), None)?;
        // A 404 without the code may be a proxy's, or a wrong path's.
        if answer.status == StatusCode::NOT_FOUND && answer.body["error_code"] == SCHEMA_NOT_FOUND {
            self.misses.ids.insert(id);
            return Ok(Registered::Missing);
        }
        let (found, mut texts) = (answer.success()?, Vec::new());
        self.known_id = Some(id);
        Ok(match self.gather(&found, &mut BTreeSet::new(), &mut texts)? {
            Ok(()) => Registered::Avro(texts),
            Err(reason) => Registered::Unusable(reason),
        })
    }

    fn is_past_the_last(&mut self, id: u32) -> Result<bool> {
        if !self.misses.ids.is_empty() && self.misses.greatest_id.is_none() {
            self.misses.greatest_id = Some(self.greatest_id()?.unwrap_or(u32::MAX));
        }
        Ok(self.misses.greatest_id.is_some_and(|greatest| id > greatest))
    }

    /// A registry tells it only along with a schema, and not every one does.
    fn greatest_id(&mut self) -> Result<Option<u32>> {
        if self.known_id.is_none() {
            let Answer { status, body } = self.transport.call("/schemas?deleted=true&limit=1", None)?;
            if status.is_success() && body == json!([]) {
                return Ok(Some(0));
            }
            self.known_id = id_in(&body[0]["id"]);
        }
        let Some(id) = self.known_id else { return Ok(None) };
        Ok(id_in(&self.transport.call(&format!("/schemas/ids/{id}?fetchMaxId=true"), None)?.body["maxId"]))
    }

    /// Appends the schemas that `found` refers to, and then its own. The inner error is final.
    fn gather(
        &mut self,
        found: &Value,
        seen: &mut BTreeSet<String>,
        texts: &mut Vec<String>,
    ) -> Result<Result<(), String>> {
        if let Some(kind) = found["schemaType"].as_str().filter(|kind| *kind != "AVRO") {
            return Ok(Err(format!("it is {:.16}, and not Avro", kind.escape_debug().to_string())));
        }
        for reference in found["references"].as_array().into_iter().flatten() {
            let named = reference["subject"].as_str().zip(reference["version"].as_i64());
            let (subject, version) = named.context(NO_REGISTRY)?;
            let path = format!("/subjects/{}/versions/{version}?deleted=true", segment(subject));
            if !seen.insert(path.clone()) {
                continue;
            }
            if seen.len() > MAX_REFERENCES {
                return Ok(Err(format!("it refers to more than {MAX_REFERENCES} others")));
            }
            let other = self.transport.call(&path, None)?.success().context("for a schema that it refers to")?;
            if let Err(reason) = self.gather(&other, seen, texts)? {
                return Ok(Err(reason));
            }
        }
        texts.push(found["schema"].as_str().context(NO_REGISTRY)?.into());
        let is_small = texts.iter().map(String::len).sum::<usize>() <= MAX_SCHEMA_BYTES;
        Ok(if is_small { Ok(()) } else { Err(format!("with its references it has over {MAX_SCHEMA_BYTES} bytes")) })
    }
}

fn id_in(number: &Value) -> Option<u32> {
    number.as_u64()?.try_into().ok()
}

/// A subject as one part of a path.
fn segment(subject: &str) -> String {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(subject, ESCAPED).to_string()
}
