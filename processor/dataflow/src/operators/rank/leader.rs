//! The first place of input that is only appended to. A partition is one entry, which a better row overwrites.

use crate::error::{Error, Result};
use crate::graph::{Rank, RankTiming};
use crate::key_table::KeyTable;
use crate::operators::process::{Arrival, Context, FIRST_SECTION, Logic, ordered_time, time_at};
use crate::packed::{Packed, refill};

/// A [`Held`] row. An empty value marks a key whose first row has been emitted.
const LEADER: u8 = FIRST_SECTION;

struct Held<'a> {
    time: i64,
    /// What judged it. Its retraction is no earlier, or a window would lose a row that it never counted.
    watermark: i64,
    order: &'a [u8],
    row: &'a [u8],
}

impl<'a> Held<'a> {
    fn encode<'b>(row: &Arrival<'_>, buffer: &'b mut Vec<u8>) -> &'b [u8] {
        let (times, order_len) = ([row.time, row.watermark].map(ordered_time), row.order.len() as u16);
        refill(buffer, &[times.as_flattened(), &order_len.to_be_bytes(), row.order, row.row])
    }

    fn decode(value: &'a [u8]) -> Result<Self> {
        let parts = value.get(16..).and_then(|rest| {
            let (order_len, rest) = rest.split_first_chunk()?;
            rest.split_at_checked(u16::from_be_bytes(*order_len).into())
        });
        let (order, row) = parts.ok_or(Error::Damaged("a ranking's first row cannot be read"))?;
        Ok(Self { time: time_at(value)?, watermark: time_at(&value[8..])?, order, row })
    }
}

pub(super) struct Leader {
    rank: Rank,
    /// The partitions whose leader this step has changed, and for each its entry before that, or nothing.
    changed: KeyTable,
    former: Packed,
    buffer: Vec<u8>,
    /// Before a window, each change is emitted, with the watermark of the row that caused it. A row counts in a window
    /// that closes before it is replaced, wherever a step ends.
    row_watermarks: Option<Vec<i64>>,
}

impl Leader {
    pub(super) fn new(rank: Rank, feeds_event_time: bool) -> Self {
        let row_watermarks = (feeds_event_time && rank.timing == RankTiming::Running).then(Vec::new);
        Self { rank, row_watermarks, changed: KeyTable::default(), former: Packed::default(), buffer: Vec::new() }
    }

    fn beats(&self, row: &Arrival<'_>, held: &Held<'_>) -> bool {
        // Once the row's own watermark has released the leader, it makes no difference whether a step has ended since.
        if matches!(self.rank.timing, RankTiming::First(_)) && held.time <= row.watermark.min(row.time) {
            return false;
        }
        let order = (row.time, row.order).cmp(&(held.time, held.order));
        order.is_lt() || order.is_eq() && self.rank.newest_first
    }

    fn challenge(&mut self, row: &Arrival<'_>, context: &mut Context<'_, '_>) -> Result<()> {
        let mut leader = context.state.open(LEADER, row.key);
        let value = leader.get(&[])?;
        if value.is_some_and(<[u8]>::is_empty) {
            return Ok(());
        }
        let held = value.map(Held::decode).transpose()?;
        if held.as_ref().is_some_and(|held| !self.beats(row, held)) {
            return Ok(());
        }
        if let Some(watermarks) = &mut self.row_watermarks {
            let former = held.map(|held| (held.row.to_vec(), held.watermark.max(row.watermark)));
            leader.put(&[], Held::encode(row, &mut self.buffer));
            let retraction = former.iter().map(|(former, watermark)| (&former[..], -1, *watermark));
            for (changed, weight, watermark) in retraction.chain([(row.row, 1, row.watermark)]) {
                watermarks.push(watermark);
                self.rank.emit(changed, 1, weight, context)?;
            }
            return Ok(());
        }
        if self.rank.timing == RankTiming::Running && self.changed.intern(row.key) as usize == self.former.len() {
            self.former.push(&[value.unwrap_or_default()]);
        }
        let former_time = held.map(|held| held.time);
        leader.put(&[], Held::encode(row, &mut self.buffer));
        if let Some(due) = self.rank.due(row).filter(|_| former_time != Some(row.time)) {
            former_time.into_iter().for_each(|time| context.clear_alarm(row.key, time));
            context.set_alarm(row.key, due);
        }
        if self.rank.timing == RankTiming::Versions { self.rank.emit(row.row, 1, 1, context) } else { Ok(()) }
    }
}

impl Logic for Leader {
    fn take(&mut self, rows: &[Arrival<'_>], context: &mut Context<'_, '_>) -> Result<usize> {
        for row in rows {
            if self.rank.admits(row, context)? {
                self.challenge(row, context)?;
            }
        }
        Ok(rows.len())
    }

    fn wake(&mut self, key: &[u8], _: i64, context: &mut Context<'_, '_>) -> Result<()> {
        let mut leader = context.state.open(LEADER, key);
        let Some(value) = leader.get(&[])?.filter(|value| !value.is_empty()) else { return Ok(()) };
        let row = refill(&mut self.buffer, &[Held::decode(value)?.row]);
        match self.rank.timing {
            RankTiming::First(_) => leader.put(&[], &[]),
            _ => leader.remove(&[]),
        }
        self.rank.emit(row, 1, 1, context)
    }

    fn take_row_watermarks(&mut self) -> Vec<i64> {
        self.row_watermarks.as_mut().map(std::mem::take).unwrap_or_default()
    }

    fn finish(&mut self, context: &mut Context<'_, '_>) -> Result<()> {
        let keys_expire = context.state.backing().keys_expire;
        for partition in 0..self.former.len() {
            let mut leader = context.state.open(LEADER, self.changed.key(partition as u32));
            let row = refill(&mut self.buffer, &[Held::decode(leader.get(&[])?.unwrap_or_default())?.row]);
            let former = Some(self.former.get(partition)).filter(|value| !value.is_empty());
            match former.map(Held::decode).transpose()? {
                Some(former) if former.row == row && !keys_expire => continue,
                Some(former) => self.rank.emit(former.row, 1, -1, context)?,
                None => {}
            }
            self.rank.emit(row, 1, 1, context)?;
        }
        self.changed.clear();
        self.former.clear();
        Ok(())
    }
}
