//! How far a shard has read each part of a source.
//!
//! A part's name is a partition's number (4 big-endian bytes) and topic, a file's path, or `rows` for a generator.
//! The empty name marks that the shard has started, after which the start options no longer apply. A watched
//! folder keeps its watermarks there.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use trift_dataflow::{Changes, Keyspace, OperatorId, Store};

pub(super) const STARTED: &[u8] = b"";

/// Stored as its numbers in turn, big-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bookmark {
    /// The next offset, byte or row.
    pub(super) position: i64,
    pub(super) watermark: i64,
    /// The lines before `position`, in a file.
    pub(super) lines: i64,
    /// The id of the topic that `position` is an offset of.
    pub(super) topic_id: u128,
}

impl Bookmark {
    pub(super) fn at(position: i64) -> Self {
        Self { position, watermark: i64::MIN, lines: 0, topic_id: 0 }
    }

    pub(super) fn encode(self) -> Vec<u8> {
        let numbers = [self.position, self.watermark, self.lines].map(i64::to_be_bytes);
        [numbers.as_flattened(), &self.topic_id.to_be_bytes()].concat()
    }
}

pub(super) struct Bookmarks {
    keyspace: Keyspace,
    marks: BTreeMap<Vec<u8>, Bookmark>,
    moved: BTreeSet<Vec<u8>>,
    first_start: bool,
}

impl Bookmarks {
    pub(super) fn load(store: &dyn Store, source: OperatorId) -> Result<Self> {
        let (keyspace, mut marks) = (Keyspace::of_shard(source), BTreeMap::new());
        for (key, value) in store.scan(keyspace.prefix(), keyspace.prefix(), usize::MAX)? {
            let (numbers, topic_id) = value.split_last_chunk().unwrap_or((&[], &[0; 16]));
            let (&[position, watermark, lines], []) = numbers.as_chunks() else {
                bail!("a stored input position is damaged")
            };
            let [position, watermark, lines] = [position, watermark, lines].map(i64::from_be_bytes);
            let mark = Bookmark { position, watermark, lines, topic_id: u128::from_be_bytes(*topic_id) };
            marks.insert(key[Keyspace::LEN..].to_vec(), mark);
        }
        let mut bookmarks = Self { keyspace, first_start: marks.is_empty(), marks, moved: BTreeSet::new() };
        bookmarks.set(STARTED, bookmarks.get(STARTED).unwrap_or(Bookmark::at(0)));
        Ok(bookmarks)
    }

    pub(super) fn is_first_start(&self) -> bool {
        self.first_start
    }

    pub(super) fn get(&self, name: &[u8]) -> Option<Bookmark> {
        self.marks.get(name).copied()
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = (&[u8], Bookmark)> {
        self.marks.iter().map(|(name, mark)| (name.as_slice(), *mark)).filter(|(name, _)| *name != STARTED)
    }

    pub(super) fn set(&mut self, name: &[u8], mark: Bookmark) {
        if self.get(name) != Some(mark) {
            self.marks.insert(name.to_vec(), mark);
            self.moved.insert(name.to_vec());
        }
    }

    pub(super) fn checkpoint(&mut self, changes: &mut Changes) {
        for name in std::mem::take(&mut self.moved) {
            changes.write(0, self.keyspace, &name, Some(&self.marks[&name].encode()));
        }
    }
}
