//! The state machine of the registry's partition.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::request::Answer;
use super::settings::{Config, Mode};
use crate::coordinator::{Machine, Origin, Record};
use crate::types::Uuid;

/// A change is known for a repeat until this many others have followed it.
const RECEIPTS: u64 = 1024;

/// A subject, or `None` for the whole registry.
pub(super) type Scope = Option<String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Key {
    Schema(i32),
    Version(String, i32),
    Config(Scope),
    Mode(Scope),
    /// It outlives the schemas, so that no id is given twice.
    LastId,
    Receipt(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Value {
    Avro(Arc<Document>),
    Version(Version),
    Config(Config),
    Mode(Mode),
    LastId(i32),
    Receipt(Arc<Receipt>),
}

/// All that decides whether two schemas are the same.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Document {
    pub(super) text: String,
    pub(super) references: Vec<Reference>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Reference {
    pub(super) name: String,
    pub(super) subject: String,
    pub(super) version: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) id: i32,
    /// Softly: its schema can still be had by id.
    pub(super) is_deleted: bool,
}

/// A node that hears no answer asks again, and deleting `latest` twice would delete two versions.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Receipt {
    sequence: u64,
    request: Uuid,
    answer: Answer,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct State {
    pub(super) schemas: BTreeMap<i32, Arc<Document>>,
    pub(super) subjects: BTreeMap<String, BTreeMap<i32, Version>>,
    pub(super) configs: BTreeMap<Scope, Config>,
    pub(super) modes: BTreeMap<Scope, Mode>,
    pub(super) last_id: i32,
    pub(super) schema_bytes: usize,
    pub(super) version_count: usize,
    /// Only an import gives one schema several ids.
    ids: HashMap<Arc<Document>, BTreeSet<i32>>,
    /// The subjects and versions that have each id.
    uses: BTreeMap<i32, BTreeSet<(String, i32)>>,
    /// A subject and version, and the id of a schema that refers to it.
    referrers: BTreeSet<(String, i32, i32)>,
    receipts: BTreeMap<u64, Arc<Receipt>>,
    changes: u64,
}

/// Requests are answered from a snapshot, outside the coordinator's lock. It is copied only if one is still in use.
#[derive(Default)]
pub(super) struct Ledger(pub(super) Arc<State>);

pub(super) type Records = Vec<Record<Ledger>>;

impl Machine for Ledger {
    type Key = Key;
    type Value = Value;

    fn apply(&mut self, _origin: Origin, key: Key, value: Option<Value>) {
        let state = Arc::make_mut(&mut self.0);
        match (key, value) {
            (Key::Schema(id), Some(Value::Avro(document))) => state.add_schema(id, document),
            (Key::Schema(id), _) => state.remove_schema(id),
            (Key::Version(subject, number), Some(Value::Version(version))) => {
                state.remove_version(&subject, number);
                state.uses.entry(version.id).or_default().insert((subject.clone(), number));
                state.subjects.entry(subject).or_default().insert(number, version);
                state.version_count += 1;
            }
            (Key::Version(subject, number), _) => state.remove_version(&subject, number),
            (Key::Config(scope), Some(Value::Config(config))) => _ = state.configs.insert(scope, config),
            (Key::Config(scope), _) => _ = state.configs.remove(&scope),
            (Key::Mode(scope), Some(Value::Mode(mode))) => _ = state.modes.insert(scope, mode),
            (Key::Mode(scope), _) => _ = state.modes.remove(&scope),
            (Key::LastId, Some(Value::LastId(id))) => state.last_id = id,
            (Key::Receipt(slot), Some(Value::Receipt(receipt))) => {
                state.changes = state.changes.max(receipt.sequence + 1);
                state.receipts.insert(slot, receipt);
            }
            (Key::LastId | Key::Receipt(_), _) => {}
        }
    }
}

impl Document {
    pub(super) fn bytes(&self) -> usize {
        self.text.len() + self.references.iter().map(|it| it.name.len() + it.subject.len()).sum::<usize>()
    }
}

impl State {
    fn add_schema(&mut self, id: i32, document: Arc<Document>) {
        self.remove_schema(id);
        self.schema_bytes += document.bytes();
        self.referrers.extend(document.references.iter().map(|it| (it.subject.clone(), it.version, id)));
        self.ids.entry(Arc::clone(&document)).or_default().insert(id);
        self.schemas.insert(id, document);
    }

    fn remove_schema(&mut self, id: i32) {
        let Some(document) = self.schemas.remove(&id) else { return };
        self.schema_bytes -= document.bytes();
        for reference in &document.references {
            self.referrers.remove(&(reference.subject.clone(), reference.version, id));
        }
        if self.ids.get_mut(&document).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.ids.remove(&document);
        }
    }

    fn remove_version(&mut self, subject: &str, number: i32) {
        let Some(versions) = self.subjects.get_mut(subject) else { return };
        let Some(Version { id, .. }) = versions.remove(&number) else { return };
        self.version_count -= 1;
        if versions.is_empty() {
            self.subjects.remove(subject);
        }
        if self.uses.get_mut(&id).is_some_and(|uses| uses.remove(&(subject.to_owned(), number)) && uses.is_empty()) {
            self.uses.remove(&id);
        }
    }

    /// In order of number.
    pub(super) fn versions(
        &self,
        subject: &str,
        with_deleted: bool,
    ) -> impl DoubleEndedIterator<Item = (i32, Version)> {
        let all = self.subjects.get(subject).into_iter().flatten().map(|(number, version)| (*number, *version));
        all.filter(move |(_, version)| with_deleted || !version.is_deleted)
    }

    pub(super) fn version(&self, subject: &str, number: i32) -> Option<Version> {
        self.subjects.get(subject)?.get(&number).copied()
    }

    pub(super) fn id_of(&self, document: &Document) -> Option<i32> {
        self.ids.get(document)?.first().copied()
    }

    /// The latest version of the subject that is this schema.
    pub(super) fn find(&self, subject: &str, document: &Document, with_deleted: bool) -> Option<(i32, Version)> {
        let ids = self.ids.get(document)?;
        self.versions(subject, with_deleted).rfind(|(_, version)| ids.contains(&version.id))
    }

    /// The subjects and versions that have the id, in order.
    pub(super) fn uses(&self, id: i32, with_deleted: bool) -> impl Iterator<Item = (&str, i32)> {
        let all = self.uses.get(&id).into_iter().flatten().map(|(subject, number)| (subject.as_str(), *number));
        all.filter(move |(subject, number)| with_deleted || !self.subjects[*subject][number].is_deleted)
    }

    /// The ids of the schemas that refer to a version, deleted ones included.
    pub(super) fn referrers(&self, subject: &str, number: i32) -> impl Iterator<Item = i32> {
        let bound = |id| (subject.to_owned(), number, id);
        self.referrers.range(bound(i32::MIN)..=bound(i32::MAX)).map(|(_, _, id)| *id)
    }

    pub(super) fn earlier_answer(&self, request: Uuid) -> Option<Answer> {
        self.receipts.values().find(|receipt| receipt.request == request).map(|receipt| receipt.answer.clone())
    }

    pub(super) fn receipt(&self, request: Uuid, answer: Answer) -> Record<Ledger> {
        let receipt = Receipt { sequence: self.changes, request, answer };
        (Key::Receipt(self.changes % RECEIPTS), Some(Value::Receipt(Arc::new(receipt))))
    }
}
