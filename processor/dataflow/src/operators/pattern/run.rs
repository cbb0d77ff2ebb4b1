//! One partition's work in a step: the rows that time has released, and its partial matches.

use trift_config::job::MAX_ROW_BYTES;

use super::automaton::Automaton;
use super::partial::Partial;
use crate::error::{Error, Result};
use crate::operators::process::{Arrival, Context, FIRST_SECTION, ordered_time, time_at};

/// Rows that wait for the watermark, named by time, order and sequence number.
pub(super) const WAITING: u8 = FIRST_SECTION;
/// Named by their places in the list.
const PARTIALS: u8 = FIRST_SECTION + 1;

pub(super) struct Run {
    pub(super) key: Vec<u8>,
    pub(super) partials: Vec<Partial>,
    /// No row before this time is still to come.
    pub(super) horizon: i64,
    /// The rows back to back, with each one's time and end.
    bytes: Vec<u8>,
    rows: Vec<(i64, usize)>,
    /// The time of the first row that goes on waiting.
    next_time: Option<i64>,
    stored_partials: usize,
}

/// Keeps a row until its time is released. Only a partition's earliest row needs an alarm.
pub(super) fn hold(row: &Arrival<'_>, name: &mut Vec<u8>, context: &mut Context<'_, '_>) -> Result<()> {
    name.clear();
    name.extend_from_slice(&ordered_time(row.time));
    name.extend_from_slice(row.order);
    name.extend_from_slice(&context.next_sequence().to_be_bytes());
    let mut waiting = context.state.open(WAITING, row.key);
    let earliest = waiting.first()?.map(|(name, _)| time_at(name)).transpose()?;
    waiting.put(name, row.row);
    if earliest.is_none_or(|earliest| row.time < earliest) {
        context.set_alarm(row.key, row.time);
    }
    Ok(())
}

impl Run {
    /// Takes up to `limit` rows out of the state.
    pub(super) fn load(key: &[u8], limit: usize, automaton: &Automaton, context: &mut Context<'_, '_>) -> Result<Self> {
        let (mut bytes, mut rows, mut next_time) = (Vec::new(), Vec::new(), None);
        let (mut names, mut name_ends) = (Vec::new(), vec![0]);
        let mut waiting = context.state.open(WAITING, key);
        for (name, row) in waiting.leading(limit + 1)? {
            let time = time_at(name)?;
            if time > context.watermark || rows.len() == limit {
                next_time = Some(time);
                break;
            }
            bytes.extend_from_slice(row);
            rows.push((time, bytes.len()));
            names.extend_from_slice(name);
            name_ends.push(names.len());
        }
        name_ends.windows(2).for_each(|ends| waiting.remove(&names[ends[0]..ends[1]]));

        let (variables, slots) = (automaton.pattern.variables.len(), automaton.blank.slots.len());
        let mut stored = context.state.open(PARTIALS, key);
        let entries = stored.all()?;
        // A sweep that is under way has removed the first places.
        let last_place =
            entries.iter().next_back().and_then(|(place, _)| place.first_chunk().copied()).map(u32::from_be_bytes);
        let stored_partials = last_place.map_or(0, |place| place as usize + 1);
        let partials = entries.iter().map(|(_, partial)| Partial::load(partial, variables, slots));
        let partials: Vec<_> =
            partials.collect::<Option<_>>().ok_or(Error::Damaged("a partial match cannot be read"))?;
        let horizon = next_time.map_or(context.watermark, |time| time.min(context.watermark));
        Ok(Self { key: key.to_vec(), stored_partials, partials, horizon, bytes, rows, next_time })
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn time(&self, at: usize) -> i64 {
        self.rows[at].0
    }

    pub(super) fn row(&self, at: usize) -> &[u8] {
        &self.bytes[at.checked_sub(1).map_or(0, |before| self.rows[before].1)..self.rows[at].1]
    }

    /// Gives back the partial matches that are too large to store.
    pub(super) fn save(&mut self, automaton: &Automaton, context: &mut Context<'_, '_>) -> Vec<Partial> {
        let mut oversized = Vec::new();
        if !self.rows.is_empty() || self.partials.len() != self.stored_partials {
            let (mut stored, mut bytes, mut place) = (context.state.open(PARTIALS, &self.key), Vec::new(), 0_u32);
            oversized.extend(self.partials.extract_if(.., |partial| {
                bytes.clear();
                partial.store(&mut bytes);
                if bytes.len() <= MAX_ROW_BYTES {
                    stored.put(&place.to_be_bytes(), &bytes);
                    place += 1;
                }
                bytes.len() > MAX_ROW_BYTES
            }));
            (place..self.stored_partials as u32).rev().for_each(|place| stored.remove(&place.to_be_bytes()));
        }
        // What waited for an oversized one is free.
        let freed = self.partials.first().filter(|first| first.is_complete).map(|_| self.horizon);
        if let Some(time) = [self.next_time, automaton.expiry(&self.partials), freed].into_iter().flatten().min() {
            context.set_alarm(&self.key, time);
        }
        oversized
    }
}
