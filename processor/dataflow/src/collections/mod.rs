//! An operator's state as ordered collections, some for each key, behind a write-back cache.
//!
//! Each entry is a record of the store: `section (1 byte), key, part, name`, in its key's group. So a change costs the
//! same in a collection of any size, and only as much of one is read as is asked for.

mod sorted;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;

use foldhash::fast::RandomState;
use hashbrown::HashMap;

use self::sorted::Entry;
pub(crate) use self::sorted::Sorted;
use crate::error::Result;
use crate::shuffle::key_group;
use crate::state::{Backing, Changes};

/// Entries read from the store at once.
const PAGE: usize = if cfg!(test) { 2 } else { 256 };
/// What later pages of a whole collection aim at.
const PAGE_BYTES: usize = 8 << 20;

pub(crate) struct Collections {
    cached: HashMap<Vec<u8>, Cached, RandomState>,
    /// Nothing is stored that is not cached.
    is_complete: bool,
    ledger: Ledger,
    sought: Vec<u8>,
}

struct Cached {
    entries: Sorted,
    /// The store may have entries from this name on that are not cached.
    unread: Option<Box<[u8]>>,
}

struct Ledger {
    backing: Backing,
    /// What this step has changed, by store key. Empty without a store.
    written: BTreeMap<Vec<u8>, Write>,
    written_bytes: usize,
    cached_bytes: usize,
    /// Of the collection that was opened last.
    prefix: Vec<u8>,
    left_empty: bool,
}

struct Write {
    key_group: u8,
    value: Option<Vec<u8>>,
    may_be_stored: bool,
}

impl Collections {
    pub(crate) fn new(backing: Backing) -> Result<Self> {
        let is_complete = backing.scan(&[], &[], 1)?.is_empty();
        let (written, prefix) = Default::default();
        let ledger = Ledger { backing, written, written_bytes: 0, cached_bytes: 0, prefix, left_empty: false };
        Ok(Self { cached: HashMap::default(), is_complete, ledger, sought: Vec::new() })
    }

    pub(crate) fn backing(&self) -> &Backing {
        &self.ledger.backing
    }

    /// A key's collection in a section. A name in it may take 2 KiB, and more if the key leaves room.
    pub(crate) fn open(&mut self, section: u8, key: &[u8]) -> Collection<'_> {
        self.open_part(section, key, &[])
    }

    /// One of several collections of a key. Within a section, no part may begin with another.
    pub(crate) fn open_part(&mut self, section: u8, key: &[u8], part: &[u8]) -> Collection<'_> {
        let Self { cached, is_complete, ledger, .. } = self;
        if std::mem::take(&mut ledger.left_empty) && *is_complete {
            cached.remove(ledger.prefix.as_slice());
            ledger.cached_bytes -= ledger.collection_bytes();
        }
        ledger.prefix.clear();
        ledger.prefix.push(section);
        ledger.prefix.extend_from_slice(key);
        ledger.prefix.extend_from_slice(part);
        let added_bytes = ledger.collection_bytes();
        let cached = cached.entry_ref(ledger.prefix.as_slice()).or_insert_with(|| {
            ledger.cached_bytes += added_bytes;
            Cached { entries: Sorted::default(), unread: (!*is_complete).then(Box::default) }
        });
        ledger.left_empty = cached.entries.is_empty();
        let key_group = if ledger.backing.is_durable() { key_group(key) } else { 0 };
        Collection { cached, ledger, key_group }
    }

    /// All of a key's collection in a section. Unlike opening it, this costs nothing for a key that has none.
    pub(crate) fn read(&mut self, section: u8, key: &[u8]) -> Result<&Sorted> {
        static NONE: Sorted = Sorted::new();
        if !self.is_complete {
            self.open(section, key).all()?;
        }
        Ok(self.find(section, key).map_or(&NONE, |cached| &cached.entries))
    }

    /// Whether the cache alone shows that a collection has no entries.
    pub(crate) fn is_known_empty(&mut self, section: u8, key: &[u8]) -> bool {
        self.is_complete && self.find(section, key).is_none()
    }

    fn find(&mut self, section: u8, key: &[u8]) -> Option<&Cached> {
        self.sought.clear();
        self.sought.push(section);
        self.sought.extend_from_slice(key);
        self.cached.get(&self.sought)
    }

    pub(crate) fn checkpoint(&mut self, changes: &mut Changes) {
        for (key, write) in std::mem::take(&mut self.ledger.written) {
            changes.write(write.key_group, self.ledger.backing.keyspace, &key, write.value.as_deref());
        }
        self.ledger.written_bytes = 0;
    }

    pub(crate) fn written_bytes(&self) -> usize {
        self.ledger.written_bytes
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.ledger.cached_bytes
    }

    /// Only between steps, and only with a store.
    pub(crate) fn evict(&mut self) {
        (self.cached, self.is_complete, self.ledger.cached_bytes) = (HashMap::default(), false, 0);
    }
}

impl Ledger {
    fn collection_bytes(&self) -> usize {
        self.prefix.len() + 2 * size_of::<(Vec<u8>, Cached)>()
    }

    fn store_key(&self, name: &[u8]) -> Vec<u8> {
        [&self.prefix, name].concat()
    }
}

pub(crate) struct Collection<'a> {
    cached: &'a mut Cached,
    ledger: &'a mut Ledger,
    key_group: u8,
}

impl Collection<'_> {
    /// Files the next changes under this key's group, for a collection that spans keys.
    pub(crate) fn on_behalf_of(&mut self, key: &[u8]) -> &mut Self {
        if self.ledger.backing.is_durable() {
            self.key_group = key_group(key);
        }
        self
    }

    /// Reads no other entry.
    pub(crate) fn get(&mut self, name: &[u8]) -> Result<Option<&[u8]>> {
        if self.is_unread(name) && self.cached.entries.get(name).is_none() {
            let key = self.ledger.store_key(name);
            if !self.ledger.written.contains_key(&key)
                && let Some(value) = self.ledger.backing.get(&key)?
            {
                self.cache(name, &value);
            }
        }
        Ok(self.cached.entries.get(name))
    }

    pub(crate) fn all(&mut self) -> Result<&Sorted> {
        let (before, mut limit) = (self.ledger.cached_bytes, PAGE);
        while self.cached.unread.is_some() {
            let earlier = self.ledger.cached_bytes;
            self.read_page(limit)?;
            self.ledger.backing.ceiling.check_key(self.ledger.cached_bytes.saturating_sub(before))?;
            let entry_bytes = self.ledger.cached_bytes.saturating_sub(earlier) / limit;
            limit = (PAGE_BYTES / entry_bytes.max(1)).clamp(1, PAGE * PAGE);
        }
        Ok(&self.cached.entries)
    }

    /// The first `count` entries, or all if there are fewer.
    pub(crate) fn leading(&mut self, count: usize) -> Result<impl Iterator<Item = (&[u8], &[u8])>> {
        while self.cached.unread.is_some()
            && self.cached.entries.iter().nth(count.saturating_sub(1)).is_none_or(|(name, _)| self.is_unread(name))
        {
            self.read_page(count.max(PAGE))?;
        }
        Ok(self.cached.entries.iter().take(count))
    }

    pub(crate) fn first(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        Ok(self.leading(1)?.next())
    }

    pub(crate) fn put(&mut self, name: &[u8], value: &[u8]) {
        let was_cached = self.cache(name, value);
        self.record(name, Some(value), was_cached);
    }

    pub(crate) fn remove(&mut self, name: &[u8]) {
        let former = self.cached.entries.remove(name);
        self.ledger.cached_bytes -= former.as_ref().map_or(0, Entry::memory_bytes);
        self.ledger.left_empty = self.cached.entries.is_empty();
        self.record(name, None, former.is_some());
    }

    fn is_unread(&self, name: &[u8]) -> bool {
        self.cached.unread.as_deref().is_some_and(|unread| name >= unread)
    }

    /// Whether it replaced an entry.
    fn cache(&mut self, name: &[u8], value: &[u8]) -> bool {
        let entry = Entry::new(name, value);
        self.ledger.cached_bytes += entry.memory_bytes();
        self.ledger.left_empty = false;
        self.cached.entries.insert(entry).map(|former| self.ledger.cached_bytes -= former.memory_bytes()).is_some()
    }

    /// An entry that comes and goes within a step is never written.
    fn record(&mut self, name: &[u8], value: Option<&[u8]>, was_cached: bool) {
        if !self.ledger.backing.is_durable() {
            return;
        }
        let (key, is_stored) = (self.ledger.store_key(name), was_cached || self.is_unread(name));
        let key_len = key.len();
        let size = |value: Option<&[u8]>| key_len + value.map_or(0, <[u8]>::len);
        let write =
            |may_be_stored| Write { key_group: self.key_group, value: value.map(<[u8]>::to_vec), may_be_stored };
        match self.ledger.written.entry(key) {
            Slot::Vacant(_) if !is_stored && value.is_none() => return,
            Slot::Vacant(slot) => {
                slot.insert(write(is_stored));
            }
            Slot::Occupied(mut earlier) => {
                self.ledger.written_bytes -= size(earlier.get().value.as_deref());
                if !earlier.get().may_be_stored && value.is_none() {
                    earlier.remove();
                    return;
                }
                earlier.insert(write(earlier.get().may_be_stored));
            }
        }
        self.ledger.written_bytes += size(value);
    }

    fn read_page(&mut self, limit: usize) -> Result<()> {
        let from = self.ledger.store_key(&self.cached.unread.take().unwrap_or_default());
        let (page, start) = (self.ledger.backing.scan(&self.ledger.prefix, &from, limit)?, self.ledger.prefix.len());
        if let Some((last, _)) = page.last().filter(|_| page.len() == limit) {
            self.cached.unread = Some([&last[start..], &[0]].concat().into());
        }
        for (key, value) in page {
            if !self.ledger.written.contains_key(&key) {
                self.cache(&key[start..], &value);
            }
        }
        Ok(())
    }
}
