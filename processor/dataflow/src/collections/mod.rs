//! An operator's state as ordered collections, some for each key, behind a write-back cache.
//!
//! Each entry is a record of the store: `section (1 byte), key, part, name`, in its key's group. So a change costs the
//! same in a collection of any size, and only as much of one is read as is asked for.

mod cache;
mod leaf;
mod sorted;

use foldhash::HashSet;

use self::cache::{Cache, Cached, Prefix};
use self::leaf::{Mark, SLOT_BYTES};
pub(crate) use self::sorted::Sorted;
use crate::error::Result;
use crate::packed::Packed;
use crate::shuffle::key_group;
use crate::state::{Backing, Changes};
use crate::stored_keys::StoredKeys;

/// Entries read from the store at once.
const PAGE: usize = if cfg!(test) { 2 } else { 256 };
/// What later pages of a whole collection aim at.
const PAGE_BYTES: usize = 8 << 20;
/// More sections share their places in `Collections::last_opened`.
const USUAL_SECTIONS: usize = 16;

const AS_STORED: Mark = Mark { is_stored: true, is_changed: false };

pub(crate) struct Collections {
    cache: Cache,
    /// The collections that the store may have beyond the cache.
    stored: StoredKeys,
    /// A place for each section. It is likely to be opened again, so it stays even if it is empty.
    last_opened: [usize; USUAL_SECTIONS],
    /// The place that eviction has looked at last.
    hand: usize,
    ledger: Ledger,
}

struct Ledger {
    backing: Backing,
    /// The entries that this step has touched, and their names. Empty without a store.
    journal: Vec<Touch>,
    names: Packed,
    /// The store keys that this step has removed from what is unread, and that a read must not bring back.
    removed: HashSet<Vec<u8>>,
    written_bytes: usize,
    cached_bytes: usize,
}

struct Touch {
    place: u32,
    key_group: u8,
    kind: TouchKind,
}

/// An entry's first touch in a step tells whether the store has it. One that comes and goes is never written.
#[derive(Clone, Copy, PartialEq)]
enum TouchKind {
    Creation,
    Update,
    Deletion,
}

impl Collections {
    pub(crate) fn new(backing: Backing) -> Result<Self> {
        let stored = StoredKeys::new(backing.scan(&[], &[], 1)?.is_empty());
        let (journal, names, removed) = Default::default();
        let ledger = Ledger { backing, journal, names, removed, written_bytes: 0, cached_bytes: 0 };
        Ok(Self { cache: Cache::default(), stored, last_opened: [usize::MAX; USUAL_SECTIONS], hand: 0, ledger })
    }

    pub(crate) fn backing(&self) -> &Backing {
        &self.ledger.backing
    }

    /// A key's collection in a section. A name in it may take 2 KiB, and more if the key leaves room.
    #[inline]
    pub(crate) fn open(&mut self, section: u8, key: &[u8]) -> Collection<'_> {
        self.open_part(section, key, &[])
    }

    /// One of several collections of a key. Within a section, no part may begin with another.
    #[inline]
    pub(crate) fn open_part(&mut self, section: u8, key: &[u8], part: &[u8]) -> Collection<'_> {
        let (prefix, last) = (Prefix(section, key, part), usize::from(section) % USUAL_SECTIONS);
        if !self.cache.is_at(self.last_opened[last], prefix) {
            self.drop_if_empty(self.last_opened[last]);
            self.last_opened[last] = self.place_of(prefix);
        }
        let place = self.last_opened[last];
        let cached = &mut self.cache.places[place];
        Collection { key_group: cached.key_group, cached, place, ledger: &mut self.ledger }
    }

    fn place_of(&mut self, prefix: Prefix<'_>) -> usize {
        self.cache.find(prefix).unwrap_or_else(|hash| {
            let place = self.cache.add(prefix, hash);
            let cached = &mut self.cache.places[place];
            cached.unread = self.stored.may_have(hash).then(Box::default);
            cached.key_group = if self.ledger.backing.is_durable() { key_group(prefix.1) } else { 0 };
            self.ledger.cached_bytes += cached.memory_bytes();
            place
        })
    }

    /// An empty collection stays if it spares a search of the store.
    fn drop_if_empty(&mut self, place: usize) {
        if let Some(cached) = self.cache.places.get(place)
            && cached.entries.is_empty()
            && !(cached.is_in_journal || cached.prefix.is_empty() || self.stored.may_have(cached.hash))
        {
            self.ledger.cached_bytes -= cached.memory_bytes();
            self.cache.remove(place);
        }
    }

    /// All of a key's collection in a section. Unlike opening it, this costs nothing for a key that has none.
    pub(crate) fn read(&mut self, section: u8, key: &[u8]) -> Result<&Sorted> {
        static NONE: Sorted = Sorted::new();
        let place = match self.cache.find(Prefix(section, key, &[])) {
            Ok(place) if self.cache.places[place].unread.is_none() => place,
            Err(hash) if !self.stored.may_have(hash) => return Ok(&NONE),
            _ => {
                let mut collection = self.open(section, key);
                collection.all()?;
                collection.place
            }
        };
        Ok(&self.cache.places[place].entries)
    }

    /// Whether the cache alone shows that a collection has no entries.
    pub(crate) fn is_known_empty(&self, section: u8, key: &[u8]) -> bool {
        match self.cache.find(Prefix(section, key, &[])).map(|place| &self.cache.places[place]) {
            Ok(cached) => cached.entries.is_empty() && cached.unread.is_none(),
            Err(hash) => !self.stored.may_have(hash),
        }
    }

    pub(crate) fn checkpoint(&mut self, changes: &mut Changes) {
        let (journal, names) = (std::mem::take(&mut self.ledger.journal), std::mem::take(&mut self.ledger.names));
        let keyspace = self.ledger.backing.keyspace;
        for (touch, name) in journal.iter().zip(names.iter()) {
            let Cached { prefix, entries, is_in_journal, .. } = &mut self.cache.places[touch.place as usize];
            *is_in_journal = false;
            let value = match entries.remark(name, AS_STORED) {
                Some((mark, value)) if mark.is_changed => Some(value),
                None if touch.kind == TouchKind::Deletion => None,
                _ => continue,
            };
            let key = [&[touch.key_group], keyspace.prefix(), prefix.as_slice(), name];
            changes.write_parts(&key, value, touch.kind == TouchKind::Creation);
        }
        journal.iter().for_each(|touch| self.drop_if_empty(touch.place as usize));
        (self.ledger.removed, self.ledger.written_bytes) = Default::default();
    }

    pub(crate) fn written_bytes(&self) -> usize {
        self.ledger.written_bytes
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.ledger.cached_bytes
    }

    /// Forgets collections until at most `kept_bytes` are cached. Only between steps, and only with a store.
    ///
    /// Rows that wait for a watermark are read in the order of their coming, so the oldest are the worst to lose.
    /// Going by place keeps as many as fit, whatever the order of use.
    pub(crate) fn evict(&mut self, kept_bytes: usize) {
        let (all_bytes, count) = (self.ledger.cached_bytes, self.cache.places.len());
        if kept_bytes == 0 {
            let stored = self.cache.places.iter().filter(|cached| !cached.entries.is_empty());
            stored.for_each(|cached| self.stored.note(cached.hash, all_bytes));
            self.ledger.cached_bytes = 0;
            return self.cache.clear();
        }
        // An empty one mostly stands for a key that is done with.
        for takes_any in [false, true] {
            for _ in 0..count {
                if self.ledger.cached_bytes <= kept_bytes {
                    return;
                }
                self.hand = (self.hand + 1) % count;
                let cached = &self.cache.places[self.hand];
                if cached.prefix.is_empty() || !(takes_any || cached.entries.is_empty()) {
                    continue;
                }
                if !cached.entries.is_empty() {
                    self.stored.note(cached.hash, all_bytes);
                }
                let entries = cached.entries.iter().map(|(name, value)| memory_bytes(name, value.len()));
                self.ledger.cached_bytes -= cached.memory_bytes() + entries.sum::<usize>();
                self.cache.remove(self.hand);
            }
        }
    }
}

pub(crate) struct Collection<'a> {
    cached: &'a mut Cached,
    place: usize,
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
    #[inline]
    pub(crate) fn get(&mut self, name: &[u8]) -> Result<Option<&[u8]>> {
        if self.cached.is_unread(name) && self.cached.entries.get(name).is_none() {
            self.read_entry(name)?;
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
        self.read_leading(count)?;
        Ok(self.cached.entries.iter().take(count))
    }

    #[inline]
    pub(crate) fn first(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        if self.cached.unread.is_some() {
            self.read_leading(1)?;
        }
        Ok(self.cached.entries.first())
    }

    pub(crate) fn put(&mut self, name: &[u8], value: &[u8]) {
        let is_unread = self.cached.is_unread(name);
        let mark =
            |former: Option<Mark>| Mark { is_stored: former.map_or(is_unread, |it| it.is_stored), is_changed: true };
        let former = self.cached.entries.put(name, value, mark);
        self.ledger.cached_bytes += memory_bytes(name, value.len());
        self.ledger.cached_bytes -= former.map_or(0, |(_, len)| memory_bytes(name, len));
        if self.ledger.backing.is_durable() {
            match former {
                Some((Mark { is_changed: true, .. }, len)) => self.ledger.written_bytes -= len,
                _ if mark(former.map(|(mark, _)| mark)).is_stored => self.touch(name, TouchKind::Update),
                _ => self.touch(name, TouchKind::Creation),
            }
            self.ledger.written_bytes += value.len();
        }
    }

    pub(crate) fn remove(&mut self, name: &[u8]) {
        let former = self.cached.entries.remove(name);
        self.ledger.cached_bytes -= former.map_or(0, |(_, len)| memory_bytes(name, len));
        if !self.ledger.backing.is_durable() {
            return;
        }
        if let Some((Mark { is_changed: true, .. }, len)) = former {
            self.ledger.written_bytes -= self.cached.prefix.len() + name.len() + len;
        }
        let is_deletion = match self.cached.is_unread(name) {
            true => self.ledger.removed.insert(self.cached.store_key(name)),
            false => former.is_some_and(|(mark, _)| mark.is_stored),
        };
        if is_deletion {
            self.touch(name, TouchKind::Deletion);
        }
    }

    fn touch(&mut self, name: &[u8], kind: TouchKind) {
        self.cached.is_in_journal = true;
        self.ledger.journal.push(Touch { place: self.place as u32, key_group: self.key_group, kind });
        self.ledger.names.push(&[name]);
        self.ledger.written_bytes += self.cached.prefix.len() + name.len();
    }

    fn read_entry(&mut self, name: &[u8]) -> Result<()> {
        let key = self.cached.store_key(name);
        if let Some(value) = self.ledger.backing.get(&key)? {
            self.take_stored(&key, &value);
        }
        Ok(())
    }

    fn read_leading(&mut self, count: usize) -> Result<()> {
        let is_short = |cached: &Cached| {
            cached.entries.iter().nth(count.saturating_sub(1)).is_none_or(|(name, _)| cached.is_unread(name))
        };
        while self.cached.unread.is_some() && is_short(self.cached) {
            self.read_page(count.max(PAGE))?;
        }
        Ok(())
    }

    fn read_page(&mut self, limit: usize) -> Result<()> {
        let unread = self.cached.unread.take().unwrap_or_default();
        let page = self.ledger.backing.scan(&self.cached.prefix, &self.cached.store_key(&unread), limit)?;
        if let Some((last, _)) = page.last().filter(|_| page.len() == limit) {
            self.cached.unread = Some([&last[self.cached.prefix.len()..], &[0]].concat().into());
        }
        page.iter().for_each(|(key, value)| self.take_stored(key, value));
        Ok(())
    }

    /// Caches an entry of the store, unless this step knows better.
    fn take_stored(&mut self, key: &[u8], value: &[u8]) {
        let name = &key[self.cached.prefix.len()..];
        if !self.ledger.removed.contains(key) && self.cached.entries.get(name).is_none() {
            self.cached.entries.put(name, value, |_| AS_STORED);
            self.ledger.cached_bytes += memory_bytes(name, value.len());
        }
    }
}

/// With some of the room that a leaf keeps free.
fn memory_bytes(name: &[u8], value_len: usize) -> usize {
    name.len() + value_len + 2 * SLOT_BYTES
}
