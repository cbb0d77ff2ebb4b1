//! A schema that a request carries: its references, its stored form, and how it gets on with earlier versions.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::avro::{Effort, Parser, Schema, obstacles};
use super::limits::{MAX_REFERENCED_BYTES, MAX_REFERENCES, MAX_SCHEMA_BYTES};
use super::request::{Answer, Attempt, Request, code, refuse, refuse_others, without_context};
use super::settings::Level;
use super::state::{Document, Reference, State, Version};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    schema: Option<String>,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
    id: Option<i32>,
    version: Option<i32>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

/// A reading of another registry has these, and an import may send it on as it is.
const DESCRIPTIVE: [&str; 3] = ["subject", "guid", "ts"];

pub(super) struct Candidate {
    pub(super) document: Document,
    /// What the request wants them to be.
    pub(super) id: Option<i32>,
    pub(super) version: Option<i32>,
    schema: Schema,
    level: Level,
    effort: Effort,
}

fn invalid(problem: String) -> Answer {
    Answer::error(code::INVALID_SCHEMA, format!("Invalid schema: {problem}"))
}

impl Candidate {
    pub(super) fn read(state: &State, request: &Request) -> Attempt<Self> {
        let (config, mut body) = (state.config(&request.scope()?), request.json::<Body>()?);
        if let Some(kind) = body.schema_type.filter(|kind| kind != "AVRO") {
            return refuse(code::INVALID_SCHEMA, format!("the schema type {kind} is not supported: only AVRO is"));
        }
        body.others.retain(|name, _| !DESCRIPTIVE.contains(&name.as_str()));
        refuse_others(&body.others, code::INVALID_SCHEMA)?;
        let text = body.schema.ok_or_else(|| invalid("the request has no \"schema\"".into()))?;
        let mut document = Document { text, references: body.references.unwrap_or_default() };
        if document.bytes() > MAX_SCHEMA_BYTES || document.references.len() > MAX_REFERENCES {
            let rule = format!("a schema has at most {MAX_SCHEMA_BYTES} bytes and {MAX_REFERENCES} references");
            return refuse(code::TOO_LARGE, rule);
        }
        for Reference { subject, version, .. } in &mut document.references {
            *subject = without_context(subject)?.to_owned();
            if *version == -1 {
                *version = state.versions(subject, false).next_back().map_or(-1, |(latest, _)| latest);
            }
        }
        let (normalizes, mut effort) =
            (request.flag("normalize")? || config.normalize == Some(true), Effort::default());
        let (schema, json) = parse(state, &document, normalizes, &mut effort).map_err(invalid)?;
        document.text = json.to_string();
        let (id, version) = (body.id.filter(|id| *id > 0), body.version.filter(|version| *version > 0));
        Ok(Self { document, id, version, schema, level: config.level.unwrap_or_default(), effort })
    }

    /// What keeps it from being the subject's next version.
    pub(super) fn conflicts_in(&mut self, state: &State, subject: &str) -> Attempt<Vec<String>> {
        let compared = if self.level.is_transitive() { usize::MAX } else { 1 };
        for earlier in state.versions(subject, false).rev().take(compared) {
            let conflicts = self.conflicts_with(state, earlier)?;
            if !conflicts.is_empty() {
                return Ok(conflicts);
            }
        }
        Ok(Vec::new())
    }

    pub(super) fn conflicts_with(&mut self, state: &State, (number, version): (i32, Version)) -> Attempt<Vec<String>> {
        if self.level == Level::None {
            return Ok(Vec::new());
        }
        let (earlier, _) = parse(state, &state.schemas[&version.id], false, &mut self.effort).map_err(invalid)?;
        let mut conflicts = Vec::new();
        for (applies, reader, writer, lead) in [
            (self.level.is_backward(), &self.schema, &earlier, format!("the new schema cannot read version {number}")),
            (self.level.is_forward(), &earlier, &self.schema, format!("version {number} cannot read the new schema")),
        ] {
            if applies {
                let found = obstacles(reader, writer, &mut self.effort).map_err(invalid)?;
                conflicts.extend(found.iter().map(|obstacle| format!("{lead}: {obstacle}")));
            }
        }
        Ok(conflicts)
    }
}

fn parse(state: &State, document: &Document, normalizes: bool, effort: &mut Effort) -> Result<(Schema, Value), String> {
    let (mut parser, mut referenced) = (Parser::new(normalizes), Vec::new());
    gather(state, document, &mut BTreeSet::new(), &mut referenced)?;
    if referenced.iter().map(|it| it.text.len()).sum::<usize>() > MAX_REFERENCED_BYTES {
        return Err(format!("the schemas that it refers to have more than {MAX_REFERENCED_BYTES} bytes"));
    }
    for referenced in referenced {
        parser.add(&referenced.text, effort).map_err(|problem| format!("among its references, {problem}"))?;
    }
    let json = parser.add(&document.text, effort)?;
    Ok((parser.finish(), json))
}

/// Lists what `document` refers to, each once and after all that it needs.
fn gather<'a>(
    state: &'a State,
    document: &Document,
    seen: &mut BTreeSet<i32>,
    listed: &mut Vec<&'a Document>,
) -> Result<(), String> {
    for Reference { subject, version, .. } in &document.references {
        let missing = || format!("it refers to version {version} of subject '{subject}', which does not exist");
        let Version { id, .. } = state.version(subject, *version).ok_or_else(missing)?;
        if seen.insert(id) {
            if seen.len() > MAX_REFERENCES {
                return Err(format!("it refers to more than {MAX_REFERENCES} schemas, directly or not"));
            }
            gather(state, &state.schemas[&id], seen, listed)?;
            listed.push(&state.schemas[&id]);
        }
    }
    Ok(())
}
