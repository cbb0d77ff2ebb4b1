//! Knows which records of a pass of compaction have a later one with the same key.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use siphasher::sip128::SipHasher13;

use crate::types::Offset;

/// A sixth more memory than the keys take.
const MARKS_PER_KEY: usize = 32;

/// The latest offset of each key below `end`. Keys are held as 128-bit hashes under a secret seed, so that their
/// size does not matter and nobody can make two collide.
pub(super) struct Latest {
    hasher: SipHasher13,
    offsets: HashTable<([u64; 2], Offset)>,
    /// A bit for each offset from the first that was noted, set once it is superseded. This spares most records a
    /// second hash, and a lookup that misses the CPU's caches.
    marks: Vec<u64>,
    max_marks: usize,
    first: Option<Offset>,
    pub(super) end: Offset,
}

impl Latest {
    pub(super) fn new(end: Offset, max_keys: usize) -> Self {
        let (hasher, max_marks) = (SipHasher13::new_with_key(&rand::random()), max_keys.saturating_mul(MARKS_PER_KEY));
        Self { hasher, offsets: HashTable::new(), marks: Vec::new(), max_marks, first: None, end }
    }

    pub(super) fn len(&self) -> usize {
        self.offsets.len()
    }

    fn hash(&self, key: &[u8]) -> [u64; 2] {
        self.hasher.hash(key).as_u64().into()
    }

    /// Its word and its bit in `marks`.
    fn mark_of(&self, offset: Offset) -> Option<(usize, u64)> {
        let place = usize::try_from(offset.0 - self.first?.0).ok().filter(|place| *place < self.max_marks)?;
        Some((place / 64, 1 << (place % 64)))
    }

    /// Offsets must rise, and leave out no record that will be asked about.
    pub(super) fn note(&mut self, key: &[u8], offset: Offset) {
        self.first.get_or_insert(offset);
        let hash = self.hash(key);
        let former = match self.offsets.entry(hash[0], |(other, _)| *other == hash, |(other, _)| other[0]) {
            Entry::Occupied(known) => std::mem::replace(&mut known.into_mut().1, offset),
            Entry::Vacant(place) => {
                place.insert((hash, offset));
                return;
            }
        };
        if let Some((word, bit)) = self.mark_of(former) {
            self.marks.resize(self.marks.len().max(word + 1), 0);
            self.marks[word] |= bit;
        }
    }

    pub(super) fn supersedes(&self, key: &[u8], offset: Offset) -> bool {
        if let Some((word, bit)) = self.mark_of(offset) {
            return self.marks.get(word).is_some_and(|marks| marks & bit != 0);
        }
        let hash = self.hash(key);
        self.offsets.find(hash[0], |(other, _)| *other == hash).is_some_and(|(_, latest)| *latest > offset)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_a_search_before_within_and_beyond_its_marks() {
        for seed in 0..20 {
            let mut random = StdRng::seed_from_u64(seed);
            let keys: Vec<u8> = (0..300).map(|_| random.random_range(0..100)).collect();
            let (noted, mut latest) =
                (random.random_range(0..100)..random.random_range(100..300), Latest::new(Offset(0), 3));
            noted.clone().for_each(|at| latest.note(&[keys[at]], Offset(at as i64)));
            for (at, key) in keys.iter().enumerate() {
                let has_later = noted.clone().any(|later| later > at && keys[later] == *key);
                assert_eq!(latest.supersedes(&[*key], Offset(at as i64)), has_later, "seed {seed}, offset {at}");
            }
        }
    }
}
