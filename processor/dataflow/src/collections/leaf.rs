//! A short run of entries in order, packed into one buffer.

use std::cmp::Ordering;
use std::ops::Range;

const MAX_ENTRIES: usize = if cfg!(test) { 4 } else { 64 };
/// Beyond it a leaf is split too, as making room copies all of it.
const MAX_BYTES: usize = if cfg!(test) { 64 } else { 16 << 10 };
/// How much of the buffer may be dead, beyond as much as is live.
const SLACK_BYTES: usize = if cfg!(test) { 4 } else { 256 };

/// How an entry stands to the store.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    /// The store may have its name.
    pub(super) is_stored: bool,
    /// It has been put since the last checkpoint.
    pub(super) is_changed: bool,
}

/// A name, with its first eight bytes as a number. Names whose heads differ sort as those do.
#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    head: u64,
    pub(super) bytes: &'a [u8],
}

impl<'a> Name<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        let padded = || bytes.iter().zip((0..8).rev()).map(|(&byte, place)| u64::from(byte) << (8 * place)).sum();
        Self { head: bytes.first_chunk().map_or_else(padded, |head| u64::from_be_bytes(*head)), bytes }
    }
}

#[derive(Clone, Copy)]
struct Slot {
    head: u64,
    /// Of its name, which its value follows.
    start: u32,
    name_len: u32,
    value_len: u32,
    mark: Mark,
}

pub(super) const SLOT_BYTES: usize = size_of::<Slot>();

impl Slot {
    fn name(&self) -> Range<usize> {
        self.start as usize..(self.start + self.name_len) as usize
    }

    fn value(&self) -> Range<usize> {
        self.name().end..self.name().end + self.value_len as usize
    }

    fn whole(&self) -> Range<usize> {
        self.name().start..self.value().end
    }
}

#[derive(Default)]
pub(super) struct Leaf {
    slots: Vec<Slot>,
    bytes: Vec<u8>,
    live_bytes: usize,
}

impl Leaf {
    pub(super) const fn new() -> Self {
        Self { slots: Vec::new(), bytes: Vec::new(), live_bytes: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn entry(&self, at: usize) -> (&[u8], &[u8]) {
        let slot = &self.slots[at];
        (&self.bytes[slot.name()], &self.bytes[slot.value()])
    }

    pub(super) fn entries_from(&self, start: usize) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> {
        (start..self.len()).map(|at| self.entry(at))
    }

    pub(super) fn mark(&mut self, at: usize) -> &mut Mark {
        &mut self.slots[at].mark
    }

    #[inline]
    fn compare(&self, slot: &Slot, name: Name<'_>) -> Ordering {
        slot.head.cmp(&name.head).then_with(|| match name.bytes.len() {
            // The head was all of it.
            len @ ..=8 => (slot.name_len as usize).cmp(&len),
            _ => self.bytes[slot.name()].cmp(name.bytes),
        })
    }

    #[inline]
    pub(super) fn ends_before(&self, name: Name<'_>) -> bool {
        self.slots.last().is_none_or(|last| self.compare(last, name).is_lt())
    }

    /// Most collections are queues, so the ends are tried first.
    #[inline]
    pub(super) fn search(&self, name: Name<'_>) -> Result<usize, usize> {
        if self.ends_before(name) {
            return Err(self.len());
        }
        match self.compare(&self.slots[0], name) {
            Ordering::Less => self.slots.binary_search_by(|slot| self.compare(slot, name)),
            Ordering::Equal => Ok(0),
            Ordering::Greater => Err(0),
        }
    }

    pub(super) fn insert(&mut self, at: usize, name: Name<'_>, value: &[u8], mark: Mark) {
        if self.slots.capacity() == 0 {
            // Many collections never get a second entry.
            self.slots.reserve_exact(1);
        }
        let (start, name_len, value_len) = (self.bytes.len() as u32, name.bytes.len() as u32, value.len() as u32);
        self.slots.insert(at, Slot { head: name.head, start, name_len, value_len, mark });
        self.bytes.reserve(name.bytes.len() + value.len());
        self.bytes.extend_from_slice(name.bytes);
        self.bytes.extend_from_slice(value);
        self.live_bytes += name.bytes.len() + value.len();
    }

    /// Gives the former mark, and the former value's length.
    pub(super) fn replace(&mut self, at: usize, name: Name<'_>, value: &[u8], mark: Mark) -> (Mark, usize) {
        let slot = &mut self.slots[at];
        if slot.value().len() == value.len() {
            self.bytes[slot.value()].copy_from_slice(value);
            return (std::mem::replace(&mut slot.mark, mark), value.len());
        }
        let former = self.remove(at);
        self.insert(at, name, value, mark);
        former
    }

    /// Gives its mark, and its value's length.
    pub(super) fn remove(&mut self, at: usize) -> (Mark, usize) {
        let slot = self.slots.remove(at);
        self.live_bytes -= slot.whole().len();
        if self.slots.is_empty() && self.bytes.capacity() <= SLACK_BYTES {
            self.bytes.clear();
        } else if self.slots.is_empty() || self.bytes.len() > 2 * self.live_bytes + SLACK_BYTES {
            *self = self.copy(0..self.len());
        }
        (slot.mark, slot.value().len())
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.len() > MAX_ENTRIES || (self.live_bytes > MAX_BYTES && self.len() > 1)
    }

    /// Gives the entries from `at` on.
    pub(super) fn split_off(&mut self, at: usize) -> Self {
        let upper = self.copy(at..self.len());
        *self = self.copy(0..at);
        upper
    }

    fn copy(&self, places: Range<usize>) -> Self {
        let mut slots = self.slots[places].to_vec();
        let live_bytes = slots.iter().map(|slot| slot.whole().len()).sum();
        let mut bytes = Vec::with_capacity(live_bytes);
        for slot in &mut slots {
            let start = bytes.len() as u32;
            bytes.extend_from_slice(&self.bytes[slot.whole()]);
            slot.start = start;
        }
        Self { slots, bytes, live_bytes }
    }
}
