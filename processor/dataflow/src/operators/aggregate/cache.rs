//! A write-back cache of groups over the store. A stored value is the group's lanes, encoded as a row.

use arrow::array::BinaryArray;

use super::groups::Groups;
use super::layout::Layout;
use crate::codec::{RowDecoder, encode_rows};
use crate::error::Result;
use crate::shuffle::key_group;
use crate::state::{Backing, Changes};

pub(super) struct GroupCache {
    pub(super) groups: Groups,
    flags: Vec<Flags>,
    /// The groups changed in this step, each once.
    pub(super) dirty: Vec<u32>,
    /// Nothing is stored that is not cached, so a new key needs no look-up.
    pub(super) complete: bool,
}

#[derive(Clone, Copy, Default)]
struct Flags {
    dirty: bool,
    stored: bool,
}

impl GroupCache {
    pub(super) fn new(layout: &Layout, complete: bool) -> Self {
        Self { groups: Groups::new(&layout.lanes), flags: Vec::new(), dirty: Vec::new(), complete }
    }

    /// The keys' groups, read from the store where they are not cached.
    pub(super) fn find(&mut self, keys: &BinaryArray, layout: &Layout, backing: &Backing) -> Result<Vec<u32>> {
        let cached = self.groups.len();
        let found = self.groups.keys.intern_all(keys);
        let mut loaded = Vec::new();
        if !self.complete {
            for group in cached as u32..self.groups.len() as u32 {
                loaded.extend(backing.get(self.groups.keys.key(group))?.map(|value| (group, value)));
            }
        }
        self.fill(&loaded, layout)?;
        Ok(found)
    }

    /// Caches scanned entries, except those that are cached already and so may be newer.
    pub(super) fn adopt(&mut self, entries: Vec<crate::state::Entry>, layout: &Layout) -> Result<()> {
        let cached = self.groups.len() as u32;
        let numbered = entries.into_iter().map(|(key, value)| (self.groups.keys.intern(&key), value));
        let loaded: Vec<_> = numbered.filter(|&(group, _)| group >= cached).collect();
        self.fill(&loaded, layout)
    }

    fn fill(&mut self, loaded: &[(u32, Vec<u8>)], layout: &Layout) -> Result<()> {
        self.groups.grow();
        self.flags.resize(self.groups.len(), Flags::default());
        if !loaded.is_empty() {
            let totals =
                RowDecoder::new(&layout.lane_types)?.decode(loaded.iter().map(|(_, value)| value.as_slice()))?;
            let groups: Vec<u32> = loaded.iter().map(|&(group, _)| group).collect();
            self.groups.merge(&groups, &totals);
            groups.iter().for_each(|&group| self.flags[group as usize].stored = true);
        }
        Ok(())
    }

    /// Marks groups as changed, and gives those that were not yet.
    pub(super) fn touch(&mut self, groups: &[u32]) -> &[u32] {
        let before = self.dirty.len();
        for &group in groups {
            if !std::mem::replace(&mut self.flags[group as usize].dirty, true) {
                self.dirty.push(group);
            }
        }
        &self.dirty[before..]
    }

    /// Writes the changed groups, and deletes those that have no rows left.
    pub(super) fn checkpoint(&mut self, backing: &Backing, changes: &mut Changes) -> Result<()> {
        if !backing.is_durable() {
            self.dirty.drain(..).for_each(|group| self.flags[group as usize].dirty = false);
        }
        for groups in std::mem::take(&mut self.dirty).chunks(self.groups.batch_len()) {
            let values = encode_rows(&self.groups.totals(groups), groups.len())?;
            for (index, &group) in groups.iter().enumerate() {
                let live = self.groups.has_remainder(group);
                let was = std::mem::replace(&mut self.flags[group as usize], Flags { dirty: false, stored: live });
                if live || was.stored {
                    let (key, value) = (self.groups.keys.key(group), live.then(|| values.value(index)));
                    changes.write_parts(&[&[key_group(key)], backing.keyspace.prefix(), key], value, !was.stored);
                }
            }
        }
        Ok(())
    }

    pub(super) fn pending_bytes(&self) -> usize {
        self.dirty.len() * self.groups.group_bytes()
    }
}
