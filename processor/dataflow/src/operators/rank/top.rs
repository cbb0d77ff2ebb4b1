//! Any places of a partition, as an entry for each row in the ranking's order.

use super::count_in;
use super::counted::Counter;
use super::journal::Journal;
use crate::error::Result;
use crate::graph::{Rank, RankTiming};
use crate::operators::keyed_rows::{CountedRow, row_digest};
use crate::operators::process::{Arrival, Context, FIRST_SECTION, Logic};
use crate::packed::{Packed, refill};

/// Each value is a [`CountedRow`].
const ENTRIES: u8 = FIRST_SECTION;
/// How many places a partition has emitted, while that takes several steps.
const PASSED: u8 = FIRST_SECTION + 1;
/// By its digest, the name of a row that may be retracted and that ranks by arrival alone.
const NAMES: u8 = FIRST_SECTION + 2;
/// Entries that are emitted between looks at the step's allowance.
const RUN: usize = if cfg!(test) { 2 } else { 1024 };

pub(super) struct Top {
    rank: Rank,
    input_updates: bool,
    counter: Counter,
    journal: Journal,
    buffer: Vec<u8>,
    run: Packed,
}

impl Top {
    pub(super) fn new(rank: Rank, input_updates: bool) -> Self {
        let (counter, journal, buffer, run) = Default::default();
        Self { rank, input_updates, counter, journal, buffer, run }
    }

    /// A row that falls beyond the last place can never return, so it is dropped.
    fn append(&mut self, row: &Arrival<'_>, context: &mut Context<'_, '_>) -> Result<()> {
        let (last_place, is_running) = (*self.rank.places.end(), self.rank.timing == RankTiming::Running);
        let name = refill(&mut self.counter.name, &[row.order, &self.rank.tie_breaker(context.next_sequence())]);
        let mut entries = context.state.open(ENTRIES, row.key);
        let is_new = !is_running && entries.first()?.is_none();
        let all = if last_place < u64::MAX { Some(entries.all()?) } else { None };
        let last = all.filter(|all| all.len() as u64 >= last_place).and_then(|all| all.iter().next_back());
        if let Some((last_name, last_value)) = last {
            if name > last_name {
                return Ok(());
            }
            if is_running {
                self.journal.note(row.key, last_name, CountedRow::decode(last_value)?.row, (1, 0));
            }
            let last_name = refill(&mut self.buffer, &[last_name]);
            entries.remove(last_name);
        }
        entries.put(name, refill(&mut self.buffer, &[&1_i64.to_be_bytes(), row.row]));
        match self.rank.due(row) {
            Some(due) if is_new => context.set_alarm(row.key, due),
            Some(_) => {}
            None => self.journal.note(row.key, name, row.row, (0, 1)),
        }
        Ok(())
    }

    fn update(&mut self, row: &Arrival<'_>, context: &mut Context<'_, '_>) -> Result<()> {
        let due = self.rank.due(row);
        if let Some(due) = due
            && context.state.open(ENTRIES, row.key).first()?.is_none()
        {
            context.set_alarm(row.key, due);
        }
        let counts = if self.rank.order.is_empty() {
            self.count_by_arrival(row, context)?
        } else {
            self.counter.name_by_value(row);
            self.counter.count(ENTRIES, row, context)?
        };
        if due.is_none() {
            self.journal.note(row.key, &self.counter.name, row.row, counts);
        }
        Ok(())
    }

    /// Equal rows stand together, where the first of them arrived.
    fn count_by_arrival(&mut self, row: &Arrival<'_>, context: &mut Context<'_, '_>) -> Result<(i64, i64)> {
        let (digest, fresh) = (row_digest(row.row), self.rank.tie_breaker(context.next_sequence()));
        refill(&mut self.counter.name, &[context.state.open(NAMES, row.key).get(&digest)?.unwrap_or(&fresh)]);
        let (before, after) = self.counter.count(ENTRIES, row, context)?;
        let mut names = context.state.open(NAMES, row.key);
        match after {
            0 => names.remove(&digest),
            _ => names.put(&digest, &self.counter.name),
        }
        Ok((before, after))
    }
}

impl Logic for Top {
    fn take(&mut self, rows: &[Arrival<'_>], context: &mut Context<'_, '_>) -> Result<usize> {
        for row in rows {
            if !self.rank.admits(row, context)? || self.rank.places.is_empty() {
                continue;
            }
            match self.input_updates {
                true => self.update(row, context)?,
                false => (0..row.weight).try_for_each(|_| self.append(row, context))?,
            }
        }
        Ok(rows.len())
    }

    /// Emits a run of entries and frees them. If more are left, it has itself woken again.
    fn wake(&mut self, key: &[u8], time: i64, context: &mut Context<'_, '_>) -> Result<()> {
        let passed_before = count_in(context.state.open(PASSED, key).get(&[])?)?;
        let mut entries = context.state.open(ENTRIES, key);
        self.run.copy_entries(entries.leading(RUN)?);
        self.run.entries().for_each(|(name, _)| entries.remove(name));
        let has_more = entries.first()?.is_some();
        let (places, mut passed) = (&self.rank.places, passed_before);
        for (_, value) in self.run.entries() {
            let CountedRow { count, row } = CountedRow::decode(value)?;
            let first = (passed + 1).max(*places.start());
            passed += count.max(0) as u64;
            let mut shown = first..=passed.min(*places.end());
            context.charge(usize::from(shown.is_empty()));
            shown.try_for_each(|place| self.rank.emit(row, place, 1, context))?;
            if self.input_updates && self.rank.order.is_empty() {
                context.state.open(NAMES, key).remove(&row_digest(row));
            }
        }
        if has_more {
            context.set_alarm(key, time);
        }
        if has_more && passed > 0 {
            context.state.open(PASSED, key).put(&[], &passed.to_be_bytes());
        } else if passed_before > 0 {
            context.state.open(PASSED, key).remove(&[]);
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut Context<'_, '_>) -> Result<()> {
        let is_trimmed = !self.input_updates || *self.rank.places.end() == u64::MAX;
        self.journal.emit(&self.rank, ENTRIES, is_trimmed, context)
    }
}
