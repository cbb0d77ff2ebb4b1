//! An ordered map of byte strings that is as cheap for one entry as for millions.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use super::leaf::{Leaf, Mark, Name};

/// Invariant: no later leaf is empty, and the first is only if there is no other.
#[derive(Default)]
pub(crate) struct Sorted {
    first: Leaf,
    later: Option<Box<Later>>,
    len: usize,
}

/// Each leaf is filed under the name that was its first when it was made.
#[derive(Default)]
struct Later(BTreeMap<Box<[u8]>, Leaf>);

impl Sorted {
    pub(super) const fn new() -> Self {
        Self { first: Leaf::new(), later: None, len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn get(&self, name: &[u8]) -> Option<&[u8]> {
        let name = Name::new(name);
        let leaf = self.leaf_of(name);
        Some(leaf.entry(leaf.search(name).ok()?).1)
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<(&[u8], &[u8])> {
        (!self.is_empty()).then(|| self.first.entry(0))
    }

    /// Names and their values.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> {
        self.first.entries_from(0).chain(self.leaves(Unbounded, Unbounded).flat_map(|leaf| leaf.entries_from(0)))
    }

    /// The entries that are not before `name`.
    pub(crate) fn iter_from<'a>(
        &'a self,
        name: &[u8],
    ) -> impl DoubleEndedIterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let leaf = self.leaf_of(Name::new(name));
        let (Ok(start) | Err(start)) = leaf.search(Name::new(name));
        leaf.entries_from(start).chain(self.leaves(Excluded(name), Unbounded).flat_map(|leaf| leaf.entries_from(0)))
    }

    /// The last entry that is not after `name`.
    pub(crate) fn last_up_to(&self, name: &[u8]) -> Option<(&[u8], &[u8])> {
        self.leaves(Unbounded, Included(name)).rev().chain(iter::once(&self.first)).find_map(|leaf| {
            let at = leaf.search(Name::new(name)).map_or_else(|after| after.checked_sub(1), Some)?;
            Some(leaf.entry(at))
        })
    }

    /// The later leaves that are filed between two names.
    fn leaves<'a>(
        &'a self,
        from: Bound<&[u8]>,
        to: Bound<&[u8]>,
    ) -> impl DoubleEndedIterator<Item = &'a Leaf> + use<'a> {
        self.later.as_ref().map(|later| later.0.range::<[u8], _>((from, to))).unwrap_or_default().map(|(_, leaf)| leaf)
    }

    #[inline]
    fn leaf_of(&self, name: Name<'_>) -> &Leaf {
        if self.later.is_none() || !self.first.ends_before(name) {
            return &self.first;
        }
        self.leaves(Unbounded, Included(name.bytes)).next_back().unwrap_or(&self.first)
    }

    #[inline]
    fn leaf_of_mut(&mut self, name: Name<'_>) -> &mut Leaf {
        let Some(later) = self.later.as_mut().filter(|_| self.first.ends_before(name)) else { return &mut self.first };
        let found = match later.0.last_key_value().is_some_and(|(filed, _)| **filed <= *name.bytes) {
            true => later.0.values_mut().next_back(),
            false => later.0.range_mut::<[u8], _>((Unbounded, Included(name.bytes))).next_back().map(|(_, leaf)| leaf),
        };
        found.unwrap_or(&mut self.first)
    }

    /// `mark` is given the former one. Gives that too, with the former value's length.
    pub(super) fn put(
        &mut self,
        name: &[u8],
        value: &[u8],
        mark: impl FnOnce(Option<Mark>) -> Mark,
    ) -> Option<(Mark, usize)> {
        let name = Name::new(name);
        let leaf = self.leaf_of_mut(name);
        let (at, former) = match leaf.search(name) {
            Ok(at) => {
                let mark = mark(Some(*leaf.mark(at)));
                (at, Some(leaf.replace(at, name, value, mark)))
            }
            Err(at) => {
                leaf.insert(at, name, value, mark(None));
                (at, None)
            }
        };
        if leaf.is_overfull() {
            // Entries that come in order leave full leaves behind.
            let upper = leaf.split_off(if at + 1 == leaf.len() { at } else { leaf.len() / 2 });
            self.later.get_or_insert_default().0.insert(upper.entry(0).0.into(), upper);
        }
        self.len += usize::from(former.is_none());
        former
    }

    /// Gives its mark, and its value's length.
    pub(super) fn remove(&mut self, name: &[u8]) -> Option<(Mark, usize)> {
        let leaf = self.leaf_of_mut(Name::new(name));
        let former = leaf.remove(leaf.search(Name::new(name)).ok()?);
        if leaf.len() == 0 {
            self.drop_leaf_of(name);
        }
        self.len -= 1;
        Some(former)
    }

    fn drop_leaf_of(&mut self, name: &[u8]) {
        let Some(later) = &mut self.later else { return };
        if self.first.len() == 0 {
            self.first = later.0.pop_first().unwrap_or_default().1;
        } else if let Some((filed, _)) = later.0.range::<[u8], _>((Unbounded, Included(name))).next_back() {
            later.0.remove(&filed.clone());
        }
        self.later.take_if(|later| later.0.is_empty());
    }

    /// Gives the former mark, and the value.
    pub(super) fn remark(&mut self, name: &[u8], mark: Mark) -> Option<(Mark, &[u8])> {
        let leaf = self.leaf_of_mut(Name::new(name));
        let at = leaf.search(Name::new(name)).ok()?;
        Some((std::mem::replace(leaf.mark(at), mark), leaf.entry(at).1))
    }
}
