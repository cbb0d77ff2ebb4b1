//! What foreign code may do at a key: keep ordered entries, set timers, and emit.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};

use crate::batch::Batch;
use crate::effects::RejectKind;
use crate::error::Result;
use crate::operators::{Context, FIRST_SECTION, ordered_time};

const ENTRIES: u8 = FIRST_SECTION;
/// Named by time and then key, as the frame's alarms are.
pub(crate) const CLOCK_TIMERS: u8 = FIRST_SECTION + 1;
/// The time of an alarm that only asks for another step. No timer has it.
pub(crate) const RESUME: i64 = i64::MIN;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Event,
    Processing,
}

/// An entry has a key, a part and a name. No part may begin with another, and with a name it has at most 2 KiB.
pub struct Scope<'s, 'a, 'r>(pub(crate) &'s mut Context<'a, 'r>);

impl Scope<'_, '_, '_> {
    /// What this step reaches. `i64::MAX` at the end of bounded input, when all timers go off.
    pub fn watermark(&self) -> i64 {
        self.0.watermark
    }

    pub fn clock_ms(&self) -> i64 {
        self.0.clock_ms
    }

    /// Whether rows that are not emitted again will expire downstream.
    pub fn keys_expire(&self) -> bool {
        self.0.state.backing().keys_expire
    }

    /// A number above all that it has given before.
    pub fn next_sequence(&mut self) -> u64 {
        self.0.next_sequence()
    }

    pub fn get<T>(&mut self, key: &[u8], part: &[u8], name: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        Ok(self.0.state.open_part(ENTRIES, key, part).get(name)?.map(read))
    }

    /// `None` removes it.
    pub fn put(&mut self, key: &[u8], part: &[u8], name: &[u8], value: Option<&[u8]>) {
        let mut entries = self.0.state.open_part(ENTRIES, key, part);
        match value {
            Some(value) => entries.put(name, value),
            None => entries.remove(name),
        }
    }

    /// Shows `visit` the names and values from `from` on, until it returns false.
    pub fn scan(
        &mut self,
        (key, part): (&[u8], &[u8]),
        from: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        self.0.state.open_part(ENTRIES, key, part).all()?.iter_from(from).all(|(name, value)| visit(name, value));
        Ok(())
    }

    /// Setting the same timer again changes nothing.
    pub fn set_timer(&mut self, key: &[u8], (domain, time): (Domain, i64), is_set: bool) {
        let time = time.max(RESUME + 1);
        match domain {
            Domain::Event if is_set => self.0.set_alarm(key, time),
            Domain::Event => self.0.clear_alarm(key, time),
            Domain::Processing => {
                let (name, mut timers) = ([&ordered_time(time), key].concat(), self.0.state.open(CLOCK_TIMERS, &[]));
                if is_set { timers.on_behalf_of(key).put(&name, &[]) } else { timers.on_behalf_of(key).remove(&name) }
            }
        }
    }

    /// The parts together are an encoded row of the operator's output.
    pub fn emit(&mut self, parts: &[&[u8]], weight: i64) -> Result<()> {
        self.0.emit(parts, weight)
    }

    /// Makes a dead letter, with these texts as its row.
    pub fn reject(&mut self, kind: RejectKind, reason: String, shown: [(&str, Option<String>); 2]) -> Result<()> {
        let columns = shown.map(|(name, text)| (name, Arc::new(StringArray::from(vec![text])) as ArrayRef));
        self.0.rejects.add(&Batch::insertions(RecordBatch::try_from_iter(columns)?), 0, kind, || reason);
        self.0.charge(1);
        Ok(())
    }
}
