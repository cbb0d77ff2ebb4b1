//! Numbers distinct keys in the order in which they first appear, so that hash order never reaches any output.

use std::hash::{BuildHasher, Hasher};

use arrow::array::BinaryArray;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

pub(crate) struct KeyTable {
    numbers: HashTable<u32>,
    hasher: RandomState,
    bytes: Vec<u8>,
    /// Key `n` is `bytes[bounds[n]..bounds[n + 1]]`.
    bounds: Vec<usize>,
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

    pub(crate) fn key(&self, number: u32) -> &[u8] {
        key_at(&self.bytes, &self.bounds, number)
    }

    pub(crate) fn keys(&self, numbers: &[u32]) -> BinaryArray {
        BinaryArray::from_iter_values(numbers.iter().map(|&number| self.key(number)))
    }

    /// The key's number. A new key gets the table's former length.
    #[inline]
    pub(crate) fn intern(&mut self, key: &[u8]) -> u32 {
        let hash = hash(&self.hasher, key);
        match self.numbers.find(hash, |&number| self.key(number) == key) {
            Some(&number) => number,
            None => self.insert(hash, key),
        }
    }

    pub(crate) fn intern_all(&mut self, keys: &BinaryArray) -> Vec<u32> {
        let bytes = keys.value_data();
        keys.offsets().windows(2).map(|ends| self.intern(&bytes[ends[0] as usize..ends[1] as usize])).collect()
    }

    fn insert(&mut self, key_hash: u64, key: &[u8]) -> u32 {
        let number = self.len() as u32;
        let Self { numbers, hasher, bytes, bounds } = self;
        bytes.extend_from_slice(key);
        bounds.push(bytes.len());
        numbers.insert_unique(key_hash, number, |&other| hash(hasher, key_at(bytes, bounds, other)));
        number
    }

    /// Keeps the memory, as the next step is likely to need as much.
    pub(crate) fn clear(&mut self) {
        self.numbers.clear();
        self.bytes.clear();
        self.bounds.truncate(1);
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.bytes.len() + self.len() * (size_of::<usize>() + 2 * size_of::<u32>())
    }
}

#[inline]
fn key_at<'a>(bytes: &'a [u8], bounds: &[usize], number: u32) -> &'a [u8] {
    &bytes[bounds[number as usize]..bounds[number as usize + 1]]
}

#[inline]
fn hash(hasher: &RandomState, key: &[u8]) -> u64 {
    let mut state = hasher.build_hasher();
    state.write(key);
    state.finish()
}
