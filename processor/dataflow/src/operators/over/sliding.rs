//! Moves each frame along a partition's rows in time: a row is added to the totals once, and taken out once.

use std::ops::Range;

use super::sheet::{Calls, Sheet, Standing, Track};
use super::{AHEAD, INSIDE, LAGGED};
use crate::collections::Collection;
use crate::error::Result;
use crate::operators::aggregate::tally::Tally;
use crate::operators::process::{Context, ordered_time, time_at};
use crate::operators::{BATCH_BYTES, BATCH_ROWS};
use crate::packed::{Packed, refill};

/// The rows that have left the queue, of any number of partitions, and whose results are still to be computed.
#[derive(Default)]
pub(super) struct Released {
    keys: Packed,
    rows: Packed,
    groups: Vec<Peers>,
}

/// Without rows, it says that the partition starts afresh.
struct Peers {
    key: usize,
    rows: Range<usize>,
    time: i64,
    first: Standing,
}

impl Released {
    pub(super) fn add(&mut self, key: &[u8], row: &[u8], time: i64, standing: Standing, is_peer: bool) {
        let (key, row) = (self.index_of(key), self.rows.push(&[row]));
        match self.groups.last_mut().filter(|_| is_peer) {
            Some(peers) => peers.rows.end += 1,
            None => self.groups.push(Peers { key, rows: row..row + 1, time, first: standing }),
        }
    }

    pub(super) fn forget(&mut self, key: &[u8]) {
        let key = self.index_of(key);
        self.groups.push(Peers { key, rows: 0..0, time: 0, first: Standing::default() });
    }

    fn index_of(&mut self, key: &[u8]) -> usize {
        let last = self.groups.last().map(|peers| peers.key);
        last.filter(|&last| self.keys.get(last) == key).unwrap_or_else(|| self.keys.push(&[key]))
    }

    pub(super) fn is_large(&self) -> bool {
        self.rows.len() >= BATCH_ROWS || self.rows.bytes() + self.keys.bytes() >= BATCH_BYTES
    }

    pub(super) fn emit(&mut self, calls: &Calls, context: &mut Context<'_, '_>) -> Result<()> {
        if self.groups.is_empty() {
            return Ok(());
        }
        let mut sheet = Sheet::new(calls, &self.rows)?;
        let mut buffer = Vec::new();
        for groups in self.groups.chunk_by(|one, next| one.key == next.key) {
            let mut partition = Partition { key: self.keys.get(groups[0].key), calls, buffer: &mut buffer, context };
            if partition.context.state.backing().keys_expire {
                calls.tracks.iter().try_for_each(|track| partition.mend(track))?;
            }
            for peers in groups {
                if peers.rows.is_empty() { partition.clear()? } else { partition.pass(peers, &mut sheet)? }
            }
        }
        sheet.finish()?.into_iter().try_for_each(|(_, batch)| context.emit_batch(batch))?;
        self.keys.clear();
        self.rows.clear();
        self.groups.clear();
        Ok(())
    }
}

/// A contribution is named by its row's *position* and then its number. The position is what the frame's distances
/// count: the row's number, its time, or for a RANGE that only tells peers apart, its dense rank.
struct Partition<'a, 'c, 'r> {
    key: &'a [u8],
    calls: &'a Calls,
    buffer: &'a mut Vec<u8>,
    context: &'a mut Context<'c, 'r>,
}

const NAME_BYTES: usize = 16;

impl Partition<'_, '_, '_> {
    fn pass(&mut self, peers: &Peers, sheet: &mut Sheet<'_>) -> Result<()> {
        let (calls, numbered) = (self.calls, || peers.rows.clone().zip(peers.first.number..));
        for (row, number) in numbered() {
            for (index, track) in calls.tracks.iter().enumerate() {
                let contribution = |(row, number)| (sheet.contributions[index].value(row), number);
                match track.frame.is_range {
                    true if row > peers.rows.start => continue,
                    true if track.frame.measures_values() => {
                        self.slide(track, peers.time, numbered().map(contribution))?
                    }
                    true => self.slide(track, peers.first.dense_rank, numbered().map(contribution))?,
                    false => self.slide(track, number, [contribution((row, number))])?,
                }
                sheet.read(index, self.key, self.context)?;
            }
            for (index, shift) in calls.shifts.iter().enumerate() {
                let mut lagged = self.context.state.open_part(LAGGED, self.key, &(index as u16).to_be_bytes());
                lagged.put(&ordered_time(number), sheet.argument(index, row));
                let wanted = number.saturating_add(shift.distance);
                sheet.shift_to(index, if wanted > 0 { lagged.get(&ordered_time(wanted))? } else { None });
                if wanted > 0 {
                    lagged.remove(&ordered_time(wanted));
                }
            }
            sheet.end_row(Standing { number, ..peers.first }, self.context)?;
        }
        Ok(())
    }

    /// Moves the frame to `position`, where there are new rows, each with its number. As in Flink, rows are taken out
    /// before others are added, which decides how floating-point sums round.
    fn slide<'a>(
        &mut self,
        track: &Track,
        position: i64,
        rows: impl IntoIterator<Item = (&'a [u8], i64)>,
    ) -> Result<()> {
        let group = (self.key, track.part.as_slice());
        let first = track.frame.start.map_or(i64::MIN, |start| position.saturating_add(start));
        let last = position.saturating_add(track.frame.end.unwrap_or(0));
        while track.frame.start.is_some() && self.pop(INSIDE, track, |position| position < first)? {
            track.tally.add(self.context, group, &self.buffer[NAME_BYTES..], -1)?;
        }
        let enter = |context: &mut Context<'_, '_>, name: &[u8], contribution: &[u8]| {
            if time_at(name)? < first {
                return Ok(());
            } else if track.frame.start.is_some() {
                context.state.open_part(INSIDE, group.0, group.1).put(name, contribution);
            }
            track.tally.add(context, group, contribution, 1)
        };
        while last < position && self.pop(AHEAD, track, |position| position <= last)? {
            let (name, contribution) = self.buffer.split_at(NAME_BYTES);
            enter(self.context, name, contribution)?;
        }
        for (contribution, number) in rows {
            let name = [ordered_time(position), ordered_time(number)];
            match last < position {
                true => self.open(AHEAD, &track.part).put(name.as_flattened(), contribution),
                false => enter(self.context, name.as_flattened(), contribution)?,
            }
        }
        Ok(())
    }

    /// Moves the first entry to the buffer, if its position is wanted.
    fn pop(&mut self, section: u8, track: &Track, is_wanted: impl Fn(i64) -> bool) -> Result<bool> {
        let mut entries = self.context.state.open_part(section, self.key, &track.part);
        let Some((name, contribution)) = entries.first()? else { return Ok(false) };
        if name.len() != NAME_BYTES {
            return Err(crate::Error::Damaged("a row of a frame has no position"));
        } else if !is_wanted(time_at(name)?) {
            return Ok(false);
        }
        let entry = refill(self.buffer, &[name, contribution]);
        entries.remove(&entry[..NAME_BYTES]);
        Ok(true)
    }

    /// A time to live takes a frame's old rows and leaves them in its totals, which are then added up again.
    fn mend(&mut self, track: &Track) -> Result<()> {
        if track.frame.start.is_none() {
            return Ok(());
        }
        let group = (self.key, track.part.as_slice());
        self.buffer.clear();
        track.tally.read(self.context.state, group, self.buffer)?;
        let counted = Tally::rows(self.buffer)?;
        let mut inside = self.open(INSIDE, &track.part);
        if inside.all()?.len() as i64 == counted {
            return Ok(());
        }
        let mut left = Packed::default();
        left.copy_entries(inside.all()?.iter());
        track.tally.clear(self.context.state, group)?;
        left.entries().try_for_each(|(_, contribution)| track.tally.add(self.context, group, contribution, 1))
    }

    fn clear(&mut self) -> Result<()> {
        for track in &self.calls.tracks {
            track.tally.clear(self.context.state, (self.key, &track.part))?;
            self.empty(INSIDE, &track.part)?;
            if track.frame.end < Some(0) {
                self.empty(AHEAD, &track.part)?;
            }
        }
        (0..self.calls.shifts.len() as u16).try_for_each(|shift| self.empty(LAGGED, &shift.to_be_bytes()))
    }

    fn empty(&mut self, section: u8, part: &[u8]) -> Result<()> {
        let mut entries = self.context.state.open_part(section, self.key, part);
        while let Some((name, _)) = entries.first()? {
            let name = refill(self.buffer, &[name]);
            entries.remove(name);
        }
        Ok(())
    }

    fn open(&mut self, section: u8, part: &[u8]) -> Collection<'_> {
        self.context.state.open_part(section, self.key, part)
    }
}
