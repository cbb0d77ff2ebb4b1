//! Numbers distinct keys in the order in which they first appear, so that hash order never reaches any output.

use std::hash::{BuildHasher, Hasher};

use arrow::array::{Array, BinaryArray};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

pub struct KeyTable {
    numbers: HashTable<Numbered>,
    hasher: RandomState,
    bytes: Vec<u8>,
    /// Key `n` is `bytes[bounds[n]..bounds[n + 1]]`.
    bounds: Vec<usize>,
}

/// A key's number, with as much of the key as decides most comparisons without a visit to its bytes.
#[derive(Clone, Copy)]
struct Numbered {
    ends: Ends,
    number: u32,
}

/// A key's length, and its first and last eight bytes. For up to sixteen bytes that is the whole key.
#[derive(Clone, Copy, PartialEq)]
#[repr(Rust, packed(4))]
struct Ends {
    first: u64,
    last: u64,
    len: u32,
}

impl Ends {
    #[inline]
    fn of(key: &[u8]) -> Self {
        let (first, last) = match (key.first_chunk(), key.last_chunk(), key.first_chunk(), key.last_chunk()) {
            (Some(first), Some(last), ..) => (u64::from_ne_bytes(*first), u64::from_ne_bytes(*last)),
            (.., Some(first), Some(last)) => (u32::from_ne_bytes(*first).into(), u32::from_ne_bytes(*last).into()),
            _ => (key.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)), 0),
        };
        Self { first, last, len: key.len() as u32 }
    }

    fn is_whole(self) -> bool {
        self.len <= 16
    }
}

impl Default for KeyTable {
    fn default() -> Self {
        Self { numbers: HashTable::new(), hasher: RandomState::default(), bytes: Vec::new(), bounds: vec![0] }
    }
}

impl KeyTable {
    pub(crate) fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn key(&self, number: u32) -> &[u8] {
        key_at(&self.bytes, &self.bounds, number)
    }

    pub(crate) fn keys(&self, numbers: &[u32]) -> BinaryArray {
        BinaryArray::from_iter_values(numbers.iter().map(|&number| self.key(number)))
    }

    /// The key's number. A new key gets the table's former length.
    #[inline]
    pub fn intern(&mut self, key: &[u8]) -> u32 {
        let ends = Ends::of(key);
        let hash = hash(&self.hasher, ends, || key);
        self.find(hash, ends, || key).unwrap_or_else(|| self.insert(hash, key))
    }

    /// Hashing comes first for many keys, so that the searches run side by side while they wait for memory.
    pub fn intern_all(&mut self, keys: &BinaryArray) -> Vec<u32> {
        const AT_ONCE: usize = 256;
        let (mut numbers, mut hashed) = (Vec::with_capacity(keys.len()), Vec::with_capacity(AT_ONCE));
        for start in (0..keys.len()).step_by(AT_ONCE) {
            let rows = start..keys.len().min(start + AT_ONCE);
            hashed.extend(rows.clone().map(|row| {
                let ends = Ends::of(keys.value(row));
                (hash(&self.hasher, ends, || keys.value(row)), ends)
            }));
            numbers.extend(rows.zip(hashed.drain(..)).map(|(row, (hash, ends))| {
                self.find(hash, ends, || keys.value(row)).unwrap_or_else(|| self.insert(hash, keys.value(row)))
            }));
        }
        numbers
    }

    #[inline(always)]
    fn find<'a>(&self, hash: u64, ends: Ends, key: impl Fn() -> &'a [u8]) -> Option<u32> {
        let mut candidates = self.numbers.iter_hash(hash);
        candidates.find(|it| it.ends == ends && (ends.is_whole() || self.key(it.number) == key())).map(|it| it.number)
    }

    #[inline(never)]
    fn insert(&mut self, key_hash: u64, key: &[u8]) -> u32 {
        let number = self.len() as u32;
        let Self { numbers, hasher, bytes, bounds } = self;
        bytes.extend_from_slice(key);
        bounds.push(bytes.len());
        let rehash = |other: &Numbered| hash(hasher, other.ends, || key_at(bytes, bounds, other.number));
        numbers.insert_unique(key_hash, Numbered { ends: Ends::of(key), number }, rehash);
        number
    }

    /// Keeps the memory, as the next step is likely to need as much.
    pub fn clear(&mut self) {
        self.numbers.clear();
        self.bytes.clear();
        self.bounds.truncate(1);
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + self.len() * (size_of::<usize>() + size_of::<Numbered>() * 3 / 2)
    }
}

#[inline]
fn key_at<'a>(bytes: &'a [u8], bounds: &[usize], number: u32) -> &'a [u8] {
    &bytes[bounds[number as usize]..bounds[number as usize + 1]]
}

#[inline(always)]
fn hash<'a>(hasher: &RandomState, ends: Ends, key: impl Fn() -> &'a [u8]) -> u64 {
    let mut state = hasher.build_hasher();
    if ends.is_whole() {
        state.write_u64(ends.first);
        state.write_u64(ends.last.wrapping_add(ends.len.into()));
    } else {
        state.write(key());
    }
    state.finish()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        /// Keys are all zeros but for one byte, so that many share their ends.
        #[test]
        fn keys_are_numbered_as_they_first_appear(marks in prop::collection::vec((0..24_usize, 0..24_usize), 0..700)) {
            let keys = Vec::from_iter(marks.iter().map(|&(len, at)| Vec::from_iter((0..len).map(|it| u8::from(it == at)))));
            let (mut table, mut seen) = (KeyTable::default(), Vec::new());
            let numbers = table.intern_all(&BinaryArray::from_iter_values(&keys));
            for (key, number) in keys.iter().zip(numbers) {
                if !seen.contains(key) {
                    seen.push(key.clone());
                }
                prop_assert_eq!((&seen[number as usize], table.key(number)), (key, key.as_slice()));
                prop_assert_eq!(table.intern(key), number);
            }
            prop_assert_eq!(table.len(), seen.len());
        }
    }
}
