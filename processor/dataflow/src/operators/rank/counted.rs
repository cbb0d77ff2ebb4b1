//! Rows that may be retracted, in order. An entry's value is a [`CountedRow`].

use crate::error::Result;
use crate::operators::keyed_rows::{CountedRow, row_digest};
use crate::operators::process::{Arrival, Context};
use crate::packed::refill;

/// So much of a row sorts it among its ties.
const ROW_PREFIX_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Counter {
    /// Of the entry that is counted next.
    pub(crate) name: Vec<u8>,
    value: Vec<u8>,
}

impl Counter {
    /// Ties go by the rows' values, as a retraction does not say when its row arrived.
    pub(crate) fn name_by_value(&mut self, row: &Arrival<'_>) {
        match row.row.get(..ROW_PREFIX_BYTES) {
            Some(prefix) => refill(&mut self.name, &[row.order, prefix, &row_digest(row.row)]),
            None => refill(&mut self.name, &[row.order, row.row]),
        };
    }

    /// Adds the row's weight to its entry, and gives the count before and after. A count is negative while a
    /// retraction is ahead of its insertion.
    pub(crate) fn count(
        &mut self,
        section: u8,
        row: &Arrival<'_>,
        context: &mut Context<'_, '_>,
    ) -> Result<(i64, i64)> {
        let stored = context.state.open(section, row.key).get(&self.name)?.map(count_of).transpose()?;
        let (before, after) = (stored.unwrap_or(0), stored.unwrap_or(0) + row.weight);
        let is_kept = context.state.backing().keeps(after);
        let mut entries = context.state.open(section, row.key);
        if is_kept {
            entries.put(&self.name, refill(&mut self.value, &[&after.to_be_bytes(), row.row]));
        } else if stored.is_some() {
            entries.remove(&self.name);
        }
        Ok((before, if is_kept { after } else { 0 }))
    }
}

pub(super) fn count_of(value: &[u8]) -> Result<i64> {
    Ok(CountedRow::decode(value)?.count)
}
