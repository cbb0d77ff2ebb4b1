//! How operators name, read and change their durable state.
//!
//! A changelog key is `key group (1 byte), operator id (4), section (1), key`. A [`Store`] is addressed without the key
//! group, so that one operator's entries lie together in key order.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ceiling::Ceiling;
use crate::error::Result;
use crate::graph::OperatorId;
use crate::shuffle::key_group;

/// A store key and its value.
pub type Entry = (Vec<u8>, Vec<u8>);

/// One shard's committed state.
pub trait Store: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Up to `limit` entries in key order, which begin with `prefix` and are not before `from`.
    fn scan(&self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<Entry>>;
}

/// The start that all keys of one section of one operator's state share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Keyspace([u8; Self::LEN]);

impl Keyspace {
    pub const LEN: usize = 5;

    /// State that belongs to a key, and would move with its key group.
    pub fn keyed(operator: OperatorId) -> Self {
        Self::section(operator, 1)
    }

    /// State that belongs to the shard, such as positions and watermarks. It is filed under key group 0.
    pub fn of_shard(operator: OperatorId) -> Self {
        Self::section(operator, 0)
    }

    fn section(operator: OperatorId, section: u8) -> Self {
        let [a, b, c, d] = operator.0.to_be_bytes();
        Self([a, b, c, d, section])
    }

    pub fn prefix(&self) -> &[u8] {
        &self.0
    }

    pub fn store_key(&self, key: &[u8]) -> Vec<u8> {
        [self.prefix(), key].concat()
    }
}

/// A step's changes to state, as changelog records.
#[derive(Debug, Default)]
pub struct Changes {
    bytes: Vec<u8>,
    entries: Vec<Change>,
}

#[derive(Clone, Copy, Debug)]
struct Change {
    key_len: u32,
    /// `None` for a deletion.
    value_len: Option<u32>,
    is_creation: bool,
}

impl Changes {
    /// `None` deletes the key.
    pub fn write(&mut self, key_group: u8, keyspace: Keyspace, key: &[u8], value: Option<&[u8]>) {
        self.write_parts(&[&[key_group], keyspace.prefix(), key], value, false);
    }

    /// `is_creation` promises that the store lacks the key.
    #[inline]
    pub(crate) fn write_parts(&mut self, key: &[&[u8]], value: Option<&[u8]>, is_creation: bool) {
        let start = self.bytes.len();
        key.iter().for_each(|part| self.bytes.extend_from_slice(part));
        let key_len = (self.bytes.len() - start) as u32;
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.entries.push(Change { key_len, value_len: value.map(|value| value.len() as u32), is_creation });
    }

    /// Adds a record that was read from a changelog.
    pub fn push(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.write_parts(&[key], value, false);
    }

    /// The same changes, with `suffix` after every value.
    pub fn with_suffix(&self, suffix: &[u8]) -> Self {
        let (mut bytes, mut entries) =
            (Vec::with_capacity(self.bytes() + self.len() * suffix.len()), self.entries.clone());
        let mut rest = self.bytes.as_slice();
        for Change { key_len, value_len, .. } in &mut entries {
            bytes.extend_from_slice(rest.split_off(..(*key_len + value_len.unwrap_or(0)) as usize).unwrap_or_default());
            if let Some(len) = value_len {
                bytes.extend_from_slice(suffix);
                *len += suffix.len() as u32;
            }
        }
        Self { bytes, entries }
    }

    pub(crate) fn write_keyed(&mut self, keyspace: Keyspace, key: &[u8], value: Option<&[u8]>) {
        self.write(key_group(key), keyspace, key, value);
    }

    /// The bytes of all keys and values.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Changelog keys and their values, in the order of writing.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = self.bytes.as_slice();
        self.entries.iter().map(move |change| {
            let mut take = |len: u32| rest.split_off(..len as usize).unwrap_or_default();
            (take(change.key_len), change.value_len.map(take))
        })
    }

    /// For each change, whether the store is known to lack its key. A changelog does not say so.
    pub fn creations(&self) -> impl Iterator<Item = bool> {
        self.entries.iter().map(|change| change.is_creation)
    }
}

/// An operator's part of the store. Without a store, its state lives in its memory alone.
#[derive(Clone)]
pub(crate) struct Backing {
    pub(crate) keyspace: Keyspace,
    pub(crate) store: Option<Arc<dyn Store>>,
    /// Then, as in Flink, an unchanged result is sent again to keep its copies alive, and the retraction of what has
    /// expired is ignored.
    pub(crate) keys_expire: bool,
    pub(crate) ceiling: Ceiling,
}

impl Backing {
    pub(crate) fn is_durable(&self) -> bool {
        self.store.is_some()
    }

    /// Whether something that has occurred `count` times, net of retractions, belongs in the state.
    pub(crate) fn keeps(&self, count: i64) -> bool {
        count > 0 || (count < 0 && !self.keys_expire)
    }

    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.store.as_ref().map_or(Ok(None), |store| store.get(&self.keyspace.store_key(key)))
    }

    /// As [`Store::scan`], with keys relative to the keyspace.
    pub(crate) fn scan(&self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<Entry>> {
        let Some(store) = &self.store else { return Ok(Vec::new()) };
        let from = self.keyspace.store_key(from.max(prefix));
        let mut entries = store.scan(&self.keyspace.store_key(prefix), &from, limit)?;
        for (key, _) in &mut entries {
            key.drain(..Keyspace::LEN);
        }
        Ok(entries)
    }
}

/// An ordered map over the store that also sees the current step's own writes.
pub(crate) struct StateMap {
    pub(crate) backing: Backing,
    written: BTreeMap<Vec<u8>, (u8, Option<Vec<u8>>)>,
}

impl StateMap {
    pub(crate) fn new(backing: Backing) -> Self {
        Self { backing, written: BTreeMap::new() }
    }

    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.written.get(key).map_or_else(|| self.backing.get(key), |(_, value)| Ok(value.clone()))
    }

    pub(crate) fn with_prefix(&self, prefix: &[u8]) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let mut entries: BTreeMap<_, _> = self.backing.scan(prefix, prefix, usize::MAX)?.into_iter().collect();
        for (key, (_, value)) in self.written.range(prefix.to_vec()..).take_while(|(key, _)| key.starts_with(prefix)) {
            match value {
                Some(value) => entries.insert(key.clone(), value.clone()),
                None => entries.remove(key),
            };
        }
        Ok(entries)
    }

    pub(crate) fn write(&mut self, key_group: u8, key: Vec<u8>, value: Option<Vec<u8>>) {
        if value.is_none() && !self.backing.is_durable() {
            self.written.remove(&key);
        } else {
            self.written.insert(key, (key_group, value));
        }
    }

    pub(crate) fn checkpoint(&mut self, changes: &mut Changes) {
        if self.backing.is_durable() {
            for (key, (key_group, value)) in std::mem::take(&mut self.written) {
                changes.write(key_group, self.backing.keyspace, &key, value.as_deref());
            }
        }
    }
}
