//! The collections that are in memory, found by their prefixes.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::Sorted;

/// A collection's section, key and part.
#[derive(Clone, Copy)]
pub(super) struct Prefix<'a>(pub(super) u8, pub(super) &'a [u8], pub(super) &'a [u8]);

#[derive(Default)]
pub(super) struct Cached {
    /// Empty in a place that is free.
    pub(super) prefix: SmallVec<[u8; 23]>,
    pub(super) hash: u64,
    pub(super) entries: Sorted,
    /// The store may have entries from this name on that are not cached.
    pub(super) unread: Option<Box<[u8]>>,
    pub(super) key_group: u8,
    /// The step's journal refers to its place.
    pub(super) is_in_journal: bool,
}

impl Cached {
    #[inline]
    fn has(&self, Prefix(section, key, part): Prefix<'_>) -> bool {
        let own = self.prefix.as_slice();
        own.len() == 1 + key.len() + part.len()
            && own[0] == section
            && (key.is_empty() || own[1..=key.len()] == *key)
            && (part.is_empty() || own[1 + key.len()..] == *part)
    }

    pub(super) fn is_unread(&self, name: &[u8]) -> bool {
        self.unread.as_deref().is_some_and(|unread| name >= unread)
    }

    pub(super) fn store_key(&self, name: &[u8]) -> Vec<u8> {
        [&self.prefix, name].concat()
    }

    /// Without its entries.
    pub(super) fn memory_bytes(&self) -> usize {
        self.prefix.len() + size_of::<Self>() * 3 / 2
    }
}

/// A collection keeps its place until it is removed.
#[derive(Default)]
pub(super) struct Cache {
    pub(super) places: Vec<Cached>,
    free: Vec<u32>,
    by_prefix: HashTable<u32>,
    hasher: RandomState,
}

impl Cache {
    #[inline]
    pub(super) fn is_at(&self, place: usize, prefix: Prefix<'_>) -> bool {
        self.places.get(place).is_some_and(|cached| cached.has(prefix))
    }

    /// Gives its place, or else its hash.
    #[inline]
    pub(super) fn find(&self, prefix: Prefix<'_>) -> Result<usize, u64> {
        let mut hasher = self.hasher.build_hasher();
        hasher.write_u8(prefix.0);
        hasher.write(prefix.1);
        if !prefix.2.is_empty() {
            hasher.write(prefix.2);
        }
        let hash = hasher.finish();
        self.by_prefix.find(hash, |&place| self.is_at(place as usize, prefix)).map(|&place| place as usize).ok_or(hash)
    }

    pub(super) fn add(&mut self, Prefix(section, key, part): Prefix<'_>, hash: u64) -> usize {
        let place = self.free.pop().map_or(self.places.len(), |place| place as usize);
        if place == self.places.len() {
            self.places.push(Cached::default());
        }
        let cached = &mut self.places[place];
        cached.hash = hash;
        cached.prefix.reserve_exact(1 + key.len() + part.len());
        [&[section], key, part].iter().for_each(|piece| cached.prefix.extend_from_slice(piece));
        self.by_prefix.insert_unique(hash, place as u32, |&other| self.places[other as usize].hash);
        place
    }

    pub(super) fn remove(&mut self, place: usize) {
        let cached = &mut self.places[place];
        if let Ok(entry) = self.by_prefix.find_entry(cached.hash, |&other| other as usize == place) {
            entry.remove();
        }
        cached.prefix = SmallVec::new();
        // An empty leaf keeps its small buffers for the next key.
        if !cached.entries.is_empty() {
            cached.entries = Sorted::new();
        }
        self.free.push(place as u32);
    }

    /// Hashes stay as they are.
    pub(super) fn clear(&mut self) {
        (self.places, self.free, self.by_prefix) = Default::default();
    }
}
