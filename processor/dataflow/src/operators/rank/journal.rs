//! What a step has done to a running ranking's entries, and the rows that this moves.
//!
//! The ranking before the step is never copied: it is the stored one with the step's changes undone.

use std::ops::Range;

use super::counted::count_of;
use crate::collections::Collection;
use crate::error::Result;
use crate::graph::Rank;
use crate::key_table::KeyTable;
use crate::operators::keyed_rows::CountedRow;
use crate::operators::process::Context;
use crate::packed::Packed;

#[derive(Default)]
pub(super) struct Journal {
    partitions: KeyTable,
    bytes: Packed,
    changes: Vec<Change>,
}

struct Change {
    partition: u32,
    /// Where the entry's name is in the journal's bytes. Its row comes next.
    name: usize,
    before: u64,
    after: u64,
}

impl Journal {
    /// A row that is retracted ahead of its insertion takes no place.
    pub(super) fn note(&mut self, key: &[u8], name: &[u8], row: &[u8], (before, after): (i64, i64)) {
        let (partition, name) = (self.partitions.intern(key), self.bytes.push(&[name]));
        self.bytes.push(&[row]);
        self.changes.push(Change { partition, name, before: before.max(0) as u64, after: after.max(0) as u64 });
    }

    /// `is_trimmed` says that no entry lies beyond the last place.
    pub(super) fn emit(
        &mut self,
        rank: &Rank,
        section: u8,
        is_trimmed: bool,
        context: &mut Context<'_, '_>,
    ) -> Result<()> {
        let Self { partitions, bytes, changes } = self;
        let entry = |change: &Change| (change.partition, bytes.get(change.name));
        changes.sort_by(|one, other| entry(one).cmp(&entry(other)));
        changes.dedup_by(|later, earlier| {
            let is_same = entry(later) == entry(earlier);
            earlier.after = if is_same { later.after } else { earlier.after };
            is_same
        });
        let keys_expire = context.state.backing().keys_expire;
        changes.retain(|change| change.before != change.after || keys_expire);
        let shows_every_entry = !rank.numbered && *rank.places.start() == 1 && is_trimmed;
        let mut moves = Moves { rank, keys_expire, passed: (0, 0), rows: Packed::default(), list: Vec::new() };
        for changes in changes.chunk_by(|one, next| one.partition == next.partition) {
            if shows_every_entry {
                changes.iter().for_each(|change| moves.pass_changed(change, bytes));
            } else {
                let mut entries = context.state.open(section, partitions.key(changes[0].partition));
                moves.walk(&mut entries, changes, bytes)?;
            }
            moves.emit(context)?;
        }
        partitions.clear();
        bytes.clear();
        changes.clear();
        Ok(())
    }
}

/// Goes down one partition's ranking, as it was and as it is.
struct Moves<'a> {
    rank: &'a Rank,
    keys_expire: bool,
    /// How many places are taken so far, before and after the step.
    passed: (u64, u64),
    rows: Packed,
    /// A row's index, its place and its weight.
    list: Vec<(usize, u64, i64)>,
}

impl Moves<'_> {
    fn walk(&mut self, entries: &mut Collection<'_>, changes: &[Change], bytes: &Packed) -> Result<()> {
        let last = *self.rank.places.end();
        let added = changes.iter().map(|change| change.after.saturating_sub(change.before)).sum();
        let count = entries_covering(entries, last.saturating_add(added))?;
        let (mut stored, mut changes) = (entries.leading(count)?.peekable(), changes.iter().peekable());
        while self.passed.0.min(self.passed.1) < last && (changes.peek().is_some() || self.passed.0 != self.passed.1) {
            let next_name = stored.peek().map(|(name, _)| *name);
            if let Some(change) = changes.next_if(|change| next_name.is_none_or(|name| bytes.get(change.name) <= name))
            {
                stored.next_if(|(name, _)| *name == bytes.get(change.name));
                self.pass_changed(change, bytes);
            } else {
                let Some((_, value)) = stored.next() else { break };
                let CountedRow { count, row } = CountedRow::decode(value)?;
                self.pass(row, count.max(0) as u64, count.max(0) as u64);
            }
        }
        Ok(())
    }

    /// Where keys expire, a row that was written again is sent again, which keeps its copies alive.
    fn pass_changed(&mut self, change: &Change, bytes: &Packed) {
        let row = bytes.get(change.name + 1);
        if self.keys_expire && change.before == change.after {
            self.pass(row, change.before, 0);
            self.pass(row, 0, change.after);
        } else {
            self.pass(row, change.before, change.after);
        }
    }

    /// The next row, and how many places it took and takes.
    fn pass(&mut self, row: &[u8], before: u64, after: u64) {
        let places = &self.rank.places;
        let shown = |passed: &mut u64, count: u64| -> Range<u64> {
            let first = (*passed + 1).max(*places.start());
            *passed += count;
            first..(*places.end().min(passed) + 1).max(first)
        };
        let (old, new) = (shown(&mut self.passed.0, before), shown(&mut self.passed.1, after));
        let (index, listed) = (self.rows.len(), self.list.len());
        if self.rank.numbered {
            let only_in = |one: &Range<u64>, other: &Range<u64>| {
                (one.start..one.end.min(other.start)).chain(one.start.max(other.end)..one.end)
            };
            self.list.extend(only_in(&old, &new).map(|place| (index, place, -1)));
            self.list.extend(only_in(&new, &old).map(|place| (index, place, 1)));
        } else {
            let weight = (new.end - new.start) as i64 - (old.end - old.start) as i64;
            self.list.extend((weight != 0).then_some((index, 0, weight)));
        }
        if self.list.len() > listed {
            self.rows.push(&[row]);
        }
    }

    /// Retractions go first, so that the last word on a place is the row that has it.
    fn emit(&mut self, context: &mut Context<'_, '_>) -> Result<()> {
        for sign in [-1, 1] {
            for &(row, place, weight) in self.list.iter().filter(|(.., weight)| weight.signum() == sign) {
                self.rank.emit(self.rows.get(row), place, weight, context)?;
            }
        }
        self.passed = (0, 0);
        self.rows.clear();
        self.list.clear();
        Ok(())
    }
}

/// How many leading entries are enough to fill so many places.
fn entries_covering(entries: &mut Collection<'_>, places: u64) -> Result<usize> {
    let mut count = usize::try_from(places).unwrap_or(usize::MAX);
    while count < usize::MAX {
        let (mut seen, mut filled) = (0, 0);
        for (_, value) in entries.leading(count)? {
            (seen, filled) = (seen + 1, filled + count_of(value)?.max(0) as u64);
        }
        if seen < count || filled >= places {
            break;
        }
        count = count.saturating_mul(2);
    }
    Ok(count)
}
