//! The requests that read subjects and schemas.

use std::ops::Bound;

use serde_json::{Value, json};

use super::candidate::Candidate;
use super::limits::MAX_LIST_BYTES;
use super::request::{Answer, Attempt, Request, code, refuse, without_context};
use super::state::{Document, State, Version};

fn list<T: Into<Value>>(request: &Request, items: impl Iterator<Item = T>) -> Attempt<Answer> {
    let mut json = String::from("[");
    for item in request.page(items)? {
        if json.len() > 1 {
            json.push(',');
        }
        json += &item.into().to_string();
        if json.len() > MAX_LIST_BYTES {
            let advice = format!("the list has over {MAX_LIST_BYTES} bytes: ask for a part, with offset and limit");
            return refuse(code::NOT_PERMITTED, advice);
        }
    }
    Ok(Answer { status: 200, json: json + "]" })
}

/// A version with its schema, which is copied only if it is on the page that was asked for.
struct Entry<'a>(&'a State, &'a str, (i32, Version));

impl From<Entry<'_>> for Value {
    fn from(Entry(state, subject, (number, version)): Entry<'_>) -> Self {
        let mut json = json!({"subject": subject, "version": number, "id": version.id});
        if version.is_deleted {
            json["deleted"] = true.into();
        }
        with_schema(json, &state.schemas[&version.id])
    }
}

fn with_schema(mut json: Value, document: &Document) -> Value {
    json["schemaType"] = "AVRO".into();
    if !document.references.is_empty() {
        json["references"] = json!(document.references);
    }
    json["schema"] = document.text.as_str().into();
    json
}

pub(super) fn require_subject(state: &State, subject: &str, with_deleted: bool) -> Attempt<()> {
    match state.versions(subject, with_deleted).next() {
        Some(_) => Ok(()),
        None => refuse(code::NO_SUBJECT, format!("Subject '{subject}' not found.")),
    }
}

/// The version that the request's path names.
pub(super) fn named_version(state: &State, request: &Request, with_deleted: bool) -> Attempt<(i32, Version)> {
    let (subject, wanted) = (request.subject()?, request.version()?);
    require_subject(state, subject, with_deleted)?;
    let found = state.versions(subject, with_deleted).rfind(|(number, _)| wanted.is_none_or(|it| it == *number));
    found.ok_or_else(|| Answer::error(code::NO_VERSION, format!("Version {} not found.", wanted.unwrap_or(-1))))
}

fn named_schema<'a>(state: &'a State, request: &Request) -> Attempt<(i32, &'a Document)> {
    let text = request.path.get("id").map_or("", String::as_str);
    let found = text.parse::<i32>().ok().and_then(|id| Some((id, &**state.schemas.get(&id)?)));
    found.ok_or_else(|| Answer::error(code::NO_SCHEMA, format!("Schema {text} not found.")))
}

fn prefixed<'a>(state: &'a State, request: &'a Request) -> Attempt<impl Iterator<Item = &'a str>> {
    let prefix = without_context(request.query.get("subjectPrefix").map_or("", String::as_str))?;
    let from_prefix = state.subjects.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
    Ok(from_prefix.map(|(subject, _)| subject.as_str()).take_while(move |subject| subject.starts_with(prefix)))
}

/// Whether a list shows what is deleted, and whether it shows the rest.
fn shown(request: &Request) -> Attempt<(bool, bool)> {
    // The second spelling is Python's.
    let only_deleted = request.flag("deletedOnly")? || request.flag("deleted_only")?;
    Ok((only_deleted || request.flag("deleted")?, !only_deleted))
}

pub(super) fn list_subjects(state: &State, request: &Request) -> Attempt<Answer> {
    let (deleted, live) = shown(request)?;
    let is_shown = |subject: &&str| if state.versions(subject, false).next().is_some() { live } else { deleted };
    list(request, prefixed(state, request)?.filter(is_shown))
}

pub(super) fn list_versions(state: &State, request: &Request) -> Attempt<Answer> {
    let (subject, (deleted, live)) = (request.subject()?, shown(request)?);
    require_subject(state, subject, deleted)?;
    list(request, state.versions(subject, deleted).filter(|(_, it)| live || it.is_deleted).map(|(number, _)| number))
}

pub(super) fn list_schemas(state: &State, request: &Request) -> Attempt<Answer> {
    let (deleted, only_latest) = (request.flag("deleted")?, request.flag("latestOnly")?);
    let entries = prefixed(state, request)?.flat_map(|subject| {
        let earlier = if only_latest { state.versions(subject, deleted).count().saturating_sub(1) } else { 0 };
        state.versions(subject, deleted).skip(earlier).map(move |version| Entry(state, subject, version))
    });
    list(request, entries)
}

pub(super) fn look_up(state: &State, request: &Request) -> Attempt<Answer> {
    let (subject, deleted) = (request.subject()?, request.flag("deleted")?);
    require_subject(state, subject, deleted)?;
    let Candidate { document, .. } = Candidate::read(state, request)?;
    match state.find(subject, &document, false).or_else(|| state.find(subject, &document, deleted)) {
        Some(version) => Ok(Answer::ok(Entry(state, subject, version))),
        None => refuse(code::NO_SCHEMA, format!("Schema not found in subject '{subject}'.")),
    }
}

pub(super) fn get_version(state: &State, request: &Request) -> Attempt<Answer> {
    let version = named_version(state, request, request.flag("deleted")?)?;
    Ok(Answer::ok(Entry(state, request.subject()?, version)))
}

pub(super) fn get_version_text(state: &State, request: &Request) -> Attempt<Answer> {
    let (_, version) = named_version(state, request, request.flag("deleted")?)?;
    Ok(Answer { status: 200, json: state.schemas[&version.id].text.clone() })
}

pub(super) fn list_referrers(state: &State, request: &Request) -> Attempt<Answer> {
    let (number, _) = named_version(state, request, true)?;
    list(request, state.referrers(request.subject()?, number).filter(|id| state.uses(*id, false).next().is_some()))
}

pub(super) fn get_schema(state: &State, request: &Request) -> Attempt<Answer> {
    let json = if request.flag("fetchMaxId")? { json!({"maxId": state.last_id}) } else { json!({}) };
    Ok(Answer::ok(with_schema(json, named_schema(state, request)?.1)))
}

pub(super) fn get_schema_text(state: &State, request: &Request) -> Attempt<Answer> {
    Ok(Answer { status: 200, json: named_schema(state, request)?.1.text.clone() })
}

pub(super) fn list_subjects_of_schema(state: &State, request: &Request) -> Attempt<Answer> {
    let uses = state.uses(named_schema(state, request)?.0, request.flag("deleted")?);
    let mut subjects: Vec<_> = uses.map(|(subject, _)| subject).collect();
    subjects.dedup();
    list(request, subjects.into_iter())
}

pub(super) fn list_versions_of_schema(state: &State, request: &Request) -> Attempt<Answer> {
    let uses = state.uses(named_schema(state, request)?.0, request.flag("deleted")?);
    list(request, uses.map(|(subject, number)| json!({"subject": subject, "version": number})))
}

pub(super) fn check(state: &State, request: &Request) -> Attempt<Answer> {
    let (subject, mut candidate) = (request.subject()?, Candidate::read(state, request)?);
    let is_first = request.version()?.is_none() && state.versions(subject, false).next().is_none();
    let conflicts = match request.path.contains_key("version") && !is_first {
        true => candidate.conflicts_with(state, named_version(state, request, false)?)?,
        false => candidate.conflicts_in(state, subject)?,
    };
    let mut json = json!({"is_compatible": conflicts.is_empty()});
    if request.flag("verbose")? {
        json["messages"] = conflicts.into();
    }
    Ok(Answer::ok(json))
}
