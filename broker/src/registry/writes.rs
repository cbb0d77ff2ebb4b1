//! The requests that add and delete versions. Each decides on its records, and changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::candidate::Candidate;
use super::limits::{MAX_TOTAL_SCHEMA_BYTES, MAX_VERSIONS, MAX_VERSIONS_PER_SUBJECT};
use super::reads::{named_version, require_subject};
use super::request::{Answer, Attempt, Request, code, refuse};
use super::settings::Mode;
use super::state::{Document, Key, Records, State, Value, Version};

pub(super) fn register(state: &State, request: &Request, records: &mut Records) -> Attempt<Answer> {
    let (subject, scope) = (request.subject()?, request.scope()?);
    let mut candidate = Candidate::read(state, request)?;
    let is_meant = |(number, version): &(i32, Version)| {
        candidate.id.is_none_or(|id| id == version.id) && candidate.version.is_none_or(|it| it == *number)
    };
    let named = candidate.version.and_then(|number| Some((number, state.version(subject, number)?)));
    let named = named.filter(|(_, it)| !it.is_deleted && *state.schemas[&it.id] == candidate.document);
    if let Some((_, version)) = named.or_else(|| state.find(subject, &candidate.document, false)).filter(is_meant) {
        return Ok(Answer::ok(json!({"id": version.id})));
    }
    state.check_writable(&scope)?;
    check_references(state, &candidate.document)?;
    let exhausted = || Answer::error(code::NOT_PERMITTED, "an import has used the last id or version, 2^31-1");
    let last = state.versions(subject, true).next_back().map_or(0, |(number, _)| number);
    let next = last.checked_add(1);
    let number = candidate.version.or(next).ok_or_else(exhausted)?;
    let id = match (state.mode(&scope) == Mode::Import, candidate.id) {
        (true, Some(id)) if state.schemas.get(&id).is_some_and(|known| **known != candidate.document) => {
            return refuse(code::NOT_PERMITTED, format!("the id {id} belongs to another schema"));
        }
        (true, Some(_)) if state.version(subject, number).is_some() => {
            return refuse(code::NOT_PERMITTED, format!("Subject '{subject}' has a version {number} already"));
        }
        (true, Some(id)) => id,
        (true, None) => {
            return refuse(code::NOT_PERMITTED, format!("Subject '{subject}' is in IMPORT mode: give an \"id\""));
        }
        (false, Some(_)) => {
            return refuse(code::NOT_PERMITTED, format!("to choose an id, put subject '{subject}' in IMPORT mode"));
        }
        (false, None) if Some(number) != next => {
            return refuse(code::INVALID_SCHEMA, format!("version {number} does not follow the last one, {last}"));
        }
        (false, None) => {
            check_compatible(state, subject, &mut candidate)?;
            state.id_of(&candidate.document).or(state.last_id.checked_add(1)).ok_or_else(exhausted)?
        }
    };
    let new = Some(candidate.document).filter(|_| !state.schemas.contains_key(&id));
    check_room(state, subject, new.as_ref().map_or(0, Document::bytes))?;
    records.extend(new.map(|document| (Key::Schema(id), Some(Value::Avro(Arc::new(document))))));
    records.extend((id > state.last_id).then_some((Key::LastId, Some(Value::LastId(id)))));
    records.push((Key::Version(subject.to_owned(), number), Some(Value::Version(Version { id, is_deleted: false }))));
    Ok(Answer::ok(json!({"id": id})))
}

/// Clients fetch a reference by subject and version, and would not be shown a deleted one.
fn check_references(state: &State, document: &Document) -> Attempt<()> {
    for reference in &document.references {
        let (subject, number) = (&reference.subject, reference.version);
        if state.version(subject, number).is_none_or(|version| version.is_deleted) {
            let problem = format!("Invalid schema: it refers to version {number} of '{subject}', which is deleted");
            return refuse(code::INVALID_SCHEMA, problem);
        }
    }
    Ok(())
}

fn check_compatible(state: &State, subject: &str, candidate: &mut Candidate) -> Attempt<()> {
    let conflicts = candidate.conflicts_in(state, subject)?;
    if conflicts.is_empty() {
        return Ok(());
    }
    let (level, conflicts) = (json!(state.config(&Some(subject.to_owned())).level), conflicts.join("; "));
    let lead = format!("Schema being registered is incompatible with an earlier schema for subject \"{subject}\"");
    refuse(code::INCOMPATIBLE, format!("{lead}, whose level at /config is {level}: {conflicts}"))
}

fn check_room(state: &State, subject: &str, more_bytes: usize) -> Attempt<()> {
    let limit = if state.subjects.get(subject).is_some_and(|versions| versions.len() >= MAX_VERSIONS_PER_SUBJECT) {
        format!("a subject holds at most {MAX_VERSIONS_PER_SUBJECT} versions")
    } else if state.version_count >= MAX_VERSIONS || state.schema_bytes + more_bytes > MAX_TOTAL_SCHEMA_BYTES {
        format!("the registry holds at most {MAX_VERSIONS} versions and {MAX_TOTAL_SCHEMA_BYTES} bytes of schemas")
    } else {
        return Ok(());
    };
    refuse(code::NOT_PERMITTED, format!("{limit}: delete some permanently"))
}

pub(super) fn delete_subject(state: &State, request: &Request, records: &mut Records) -> Attempt<Answer> {
    let (subject, is_permanent) = (request.subject()?, request.flag("permanent")?);
    require_subject(state, subject, true)?;
    match (is_permanent, state.versions(subject, false).next()) {
        (true, Some(_)) => refuse(code::SUBJECT_NOT_DELETED, not_deleted(&format!("Subject '{subject}'"))),
        (false, None) => refuse(code::SUBJECT_DELETED, deleted_already(&format!("Subject '{subject}'"))),
        _ => {
            let numbers: BTreeSet<_> = state.versions(subject, is_permanent).map(|(number, _)| number).collect();
            delete(state, subject, &numbers, is_permanent, records)?;
            Ok(Answer::ok(Vec::from_iter(numbers)))
        }
    }
}

pub(super) fn delete_version(state: &State, request: &Request, records: &mut Records) -> Attempt<Answer> {
    let (subject, is_permanent) = (request.subject()?, request.flag("permanent")?);
    let (number, version) = named_version(state, request, is_permanent || request.version()?.is_some())?;
    let what = format!("Version {number} of subject '{subject}'");
    match (is_permanent, version.is_deleted) {
        (true, false) => refuse(code::VERSION_NOT_DELETED, not_deleted(&what)),
        (false, true) => refuse(code::VERSION_DELETED, deleted_already(&what)),
        _ => delete(state, subject, &[number].into(), is_permanent, records).map(|()| Answer::ok(number)),
    }
}

fn not_deleted(what: &str) -> String {
    format!("{what} must be deleted without ?permanent=true first.")
}

fn deleted_already(what: &str) -> String {
    format!("{what} was soft deleted. Add ?permanent=true to delete it for good.")
}

fn delete(
    state: &State,
    subject: &str,
    numbers: &BTreeSet<i32>,
    is_permanent: bool,
    records: &mut Records,
) -> Attempt<()> {
    let scope = Some(subject.to_owned());
    state.check_writable(&scope)?;
    // A softly deleted schema can still be had by id, so what it refers to must not go for good.
    let survives =
        |id: &i32| state.uses(*id, is_permanent).any(|(of, number)| of != subject || !numbers.contains(&number));
    let mut ids = BTreeSet::new();
    for (number, version) in state.versions(subject, true).filter(|(number, _)| numbers.contains(number)) {
        if let Some(id) = state.referrers(subject, number).find(survives) {
            let problem = format!("schema {id} refers to version {number} of '{subject}': delete its versions first");
            return refuse(code::REFERENCED, problem);
        }
        let remains = (!is_permanent).then_some(Value::Version(Version { is_deleted: true, ..version }));
        records.push((Key::Version(subject.to_owned(), number), remains));
        ids.insert(version.id);
    }
    if is_permanent {
        records.extend(ids.into_iter().filter(|id| !survives(id)).map(|id| (Key::Schema(id), None)));
        if state.versions(subject, true).count() == numbers.len() {
            records.extend([(Key::Config(scope.clone()), None), (Key::Mode(scope), None)]);
        }
    }
    Ok(())
}
