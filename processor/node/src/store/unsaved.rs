//! The commits that are not on disk yet, folded by key.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry as Place;

/// Its share of the table, and what the allocator rounds up.
const ENTRY_OVERHEAD_BYTES: usize = 56;

#[derive(Default)]
pub(super) struct Unsaved {
    entries: HashTable<Entry>,
    hasher: RandomState,
    bytes: usize,
}

struct Entry {
    /// The key, and then the value as fjall will hold it. An empty one is a deletion.
    bytes: Box<[u8]>,
    hash: u32,
    key_len: u16,
    /// The disk lacks the key. So a deletion need not reach it, which spares it most rows that wait for a watermark.
    is_new: bool,
}

impl Entry {
    fn parts(&self) -> (&[u8], &[u8]) {
        self.bytes.split_at(self.key_len.into())
    }

    fn memory_bytes(&self) -> usize {
        self.bytes.len() + ENTRY_OVERHEAD_BYTES
    }
}

/// The table looks at both ends of a hash.
fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Unsaved {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.bytes
    }

    /// An empty value is a deletion.
    pub(super) fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let hash = self.hasher.hash_one(key) as u32;
        self.entries.find(widened(hash), |it| it.hash == hash && it.parts().0 == key).map(|entry| entry.parts().1)
    }

    /// The key must be shorter than 64 KiB. `is_creation` promises that the state lacks it.
    pub(super) fn write(&mut self, key_group: u8, key: &[u8], value: Option<&[u8]>, is_creation: bool) {
        let hash = self.hasher.hash_one(key) as u32;
        let entry = |is_new| {
            let bytes = value.map_or_else(|| key.into(), |value| [key, &[key_group], value].concat().into());
            Entry { bytes, hash, key_len: key.len() as u16, is_new }
        };
        match self.entries.entry(widened(hash), |it| it.hash == hash && it.parts().0 == key, |it| widened(it.hash)) {
            Place::Vacant(place) => self.bytes += place.insert(entry(is_creation)).get().memory_bytes(),
            Place::Occupied(place) if value.is_none() && place.get().is_new => {
                self.bytes -= place.remove().0.memory_bytes();
            }
            Place::Occupied(place) => match (place.into_mut(), value) {
                (former, Some(value)) if former.bytes.len() == key.len() + 1 + value.len() => {
                    former.bytes[key.len()] = key_group;
                    former.bytes[key.len() + 1..].copy_from_slice(value);
                }
                (former, _) => {
                    self.bytes -= former.memory_bytes();
                    *former = entry(former.is_new);
                    self.bytes += former.memory_bytes();
                }
            },
        }
    }

    /// Keys and values, in the order of the keys.
    pub(super) fn sorted(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        // The first bytes decide most comparisons, without a visit to the entries.
        let head = |key: &[u8]| {
            let (mut head, len) = ([0; 24], key.len().min(24));
            head[..len].copy_from_slice(&key[..len]);
            std::array::from_fn::<_, 3, _>(|word| u64::from_be_bytes(head.as_chunks().0[word]))
        };
        let mut entries: Vec<_> = self.entries.iter().map(|entry| (head(entry.parts().0), entry)).collect();
        entries.sort_unstable_by(|one, other| one.0.cmp(&other.0).then_with(|| one.1.parts().0.cmp(other.1.parts().0)));
        entries.into_iter().map(|(_, entry)| entry.parts())
    }

    /// It keeps the table, which is likely to fill again.
    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// A write of length 0 is a deletion. Only some creations say that they are.
        #[test]
        fn a_save_brings_the_disk_up_to_date(writes in prop::collection::vec((0..9_u8, 0..3_usize, any::<bool>(), 0..12), 0..200)) {
            let (mut unsaved, mut disk, mut model) = (Unsaved::default(), BTreeMap::new(), BTreeMap::new());
            for (number, (key, len, is_told, saves)) in writes.into_iter().chain([(0, 0, false, 0)]).enumerate() {
                let (key, value) = ([vec![0; 22 + usize::from(key % 3)], vec![key / 3]].concat(), vec![number as u8; len]);
                let is_creation = is_told && len > 0 && !model.contains_key(&key);
                unsaved.write(7, &key, (len > 0).then_some(&value), is_creation);
                if len > 0 { model.insert(key.clone(), [&[7], &value[..]].concat()) } else { model.remove(&key) };
                let seen = unsaved.get(&key).or(disk.get(&key).map(Vec::as_slice)).filter(|it| !it.is_empty());
                prop_assert_eq!(seen, model.get(&key).map(Vec::as_slice));
                if saves == 0 {
                    prop_assert!(Vec::from_iter(unsaved.sorted()).is_sorted());
                    disk.extend(unsaved.sorted().map(|(key, value)| (key.to_vec(), value.to_vec())));
                    disk.retain(|_, value| !value.is_empty());
                    prop_assert_eq!(&disk, &model);
                    unsaved.clear();
                }
            }
        }

        #[test]
        fn what_comes_and_goes_leaves_nothing(keys in prop::collection::btree_set(any::<[u8; 2]>(), 0..50)) {
            let mut unsaved = Unsaved::default();
            keys.iter().for_each(|key| unsaved.write(0, key, Some(b"row"), true));
            keys.iter().for_each(|key| unsaved.write(0, key, None, false));
            prop_assert!(unsaved.is_empty() && unsaved.memory_bytes() == 0);
        }
    }
}
