//! Holds a partition's rows until their time, and decides which are late.
//!
//! A row is *due* at the watermark at which Flink would fire its timer: its time, or if its own watermark is past that,
//! the next one. Rows leave in the order in which they are due and are judged then, so neither the ends of steps nor
//! the order in which shards deliver them change a result.

use super::sheet::{Calls, Standing};
use super::sliding::Released;
use super::{HEAD, ROWS};
use crate::effects::RejectKind;
use crate::error::{Error, Result};
use crate::graph::{Frame, Over, OverCall, Place, Time};
use crate::operators::process::{Arrival, Context, Logic, ordered_time, time_at};
use crate::packed::refill;

/// So many waiting rows are asked whether they arrived before their partition expired.
const LOOKAHEAD: usize = 64;
const UNREADABLE: Error = Error::Damaged("an OVER window's state cannot be read");

pub(super) struct Queue {
    calls: Calls,
    lateness: LateRule,
    /// Rows need not wait for the clock, and none is another's peer.
    is_immediate: bool,
    /// Peers must leave together.
    has_peers: bool,
    reach_ms: Option<i64>,
    released: Released,
    /// A waiting row's name is when it is due, its time, its order and its sequence number. Its value is its
    /// watermark and the row.
    name: Vec<u8>,
    value: Vec<u8>,
    /// The name of the row that left last, without its sequence number.
    peers: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum LateRule {
    Never,
    /// Flink's rule for frames without a start.
    BehindWatermark,
    /// Flink's rule for the others, and for sorting: the partition has emitted a row that is as late in time.
    BehindPartition,
}

#[derive(Clone, Copy, PartialEq)]
struct Head {
    rows: i64,
    peer_groups: i64,
    /// The time that it has reached, and when that was due.
    time: i64,
    due: i64,
    /// A time that no frame with any of its rows reaches, and when that is due. `i64::MIN` if it has none.
    expiry: i64,
    expiry_due: i64,
}

impl Head {
    const NEW: Self =
        Self { rows: 0, peer_groups: 0, time: i64::MIN, due: i64::MAX, expiry: i64::MIN, expiry_due: i64::MIN };

    fn read(key: &[u8], context: &mut Context<'_, '_>) -> Result<Self> {
        let mut stored = context.state.open(HEAD, key);
        let Some(value) = stored.get(&[])? else { return Ok(Self::NEW) };
        let numbers: [[u8; 8]; 6] = value.as_chunks().0.try_into().map_err(|_| UNREADABLE)?;
        let [rows, peer_groups, time, due, expiry, expiry_due] = numbers.map(i64::from_be_bytes);
        Ok(Self { rows, peer_groups, time, due, expiry, expiry_due })
    }

    fn write(self, key: &[u8], context: &mut Context<'_, '_>) {
        let numbers = [self.rows, self.peer_groups, self.time, self.due, self.expiry, self.expiry_due];
        let mut stored = context.state.open(HEAD, key);
        if self == Self::NEW {
            stored.remove(&[])
        } else {
            stored.put(&[], numbers.map(i64::to_be_bytes).as_flattened())
        }
    }

    fn expires(&self) -> Option<i64> {
        (self.expiry_due > i64::MIN).then_some(self.expiry_due)
    }
}

impl Queue {
    pub(super) fn new(over: &Over, calls: Calls) -> Self {
        let lateness = match over.time {
            Some(Time::Processing) => LateRule::Never,
            _ if over.bounded_frames().all(|frame| frame.is_some()) => LateRule::BehindPartition,
            _ => LateRule::BehindWatermark,
        };
        let measures_time = over.bounded_frames().flatten().any(|frame| frame.is_range)
            || calls.tracks.iter().any(|track| track.frame.measures_values());
        let is_immediate = lateness == LateRule::Never && over.order.is_empty() && !measures_time;
        let sees_peers = |call: &OverCall| {
            matches!(
                call,
                OverCall::Aggregate(_, Frame { is_range: true, .. }) | OverCall::Place(Place::Rank | Place::DenseRank)
            )
        };
        let has_peers = !is_immediate && over.calls.iter().any(sees_peers);
        let (released, name, value, peers) = Default::default();
        Self { calls, lateness, is_immediate, has_peers, reach_ms: over.reach_ms(), released, name, value, peers }
    }

    /// Whether nothing that is still to be emitted can save the row.
    fn is_surely_late(&self, row: &Arrival<'_>, context: &mut Context<'_, '_>) -> Result<bool> {
        Ok(match self.lateness {
            _ if row.time > row.watermark => false,
            LateRule::Never => false,
            LateRule::BehindWatermark => true,
            LateRule::BehindPartition => {
                let head = Head::read(row.key, context)?;
                row.time <= head.time && (self.reach_ms.is_none() || head.expiry_due > row.watermark)
            }
        })
    }

    fn hold(&mut self, row: &Arrival<'_>, context: &mut Context<'_, '_>) -> Result<()> {
        let due = if self.is_immediate { i64::MIN } else { row.time.max(row.watermark.saturating_add(1)) };
        let (sequence, keys_expire) = (context.next_sequence().to_be_bytes(), context.state.backing().keys_expire);
        let mut waiting = context.state.open(ROWS, row.key);
        let first_due = waiting.first()?.map(|(name, _)| time_at(name)).transpose()?;
        let name = refill(&mut self.name, &[&ordered_time(due), &ordered_time(row.time), row.order, &sequence]);
        waiting.put(name, refill(&mut self.value, &[&ordered_time(row.watermark), row.row]));
        // A time to live may have taken the alarm.
        if first_due.is_none_or(|first| due < first) || keys_expire {
            context.set_alarm(row.key, due.min(first_due.unwrap_or(due)));
        }
        Ok(())
    }

    /// Copies the partition's first waiting row, and says when it is due.
    fn peek(&mut self, key: &[u8], context: &mut Context<'_, '_>) -> Result<Option<i64>> {
        let mut waiting = context.state.open(ROWS, key);
        let Some((name, value)) = waiting.first()? else { return Ok(None) };
        if name.len() < 24 || value.len() < 8 {
            return Err(UNREADABLE);
        }
        name.clone_into(&mut self.name);
        value.clone_into(&mut self.value);
        time_at(name).map(Some)
    }

    /// Lets the copied row go, or rejects it.
    fn release(&mut self, key: &[u8], head: &mut Head, is_peer: bool, context: &mut Context<'_, '_>) -> Result<()> {
        context.state.open(ROWS, key).remove(&self.name);
        context.charge(1);
        let (due, time, row) = (time_at(&self.name)?, time_at(&self.name[8..])?, &self.value[8..]);
        if self.lateness == LateRule::BehindPartition && (time < head.time || time == head.time && due > head.due) {
            return reject(&Arrival { key, row, order: &[], side: 0, weight: 1, time, watermark: due }, context);
        }
        // A time to live may have left some of the partition's state behind.
        if head.rows == 0 && context.state.backing().keys_expire {
            self.released.forget(key);
        }
        (head.rows, head.peer_groups) = (head.rows + 1, head.peer_groups + i64::from(!is_peer));
        (head.time, head.due) = (time, due);
        // As in Flink, it is set half a frame further than it must be, so that it seldom moves.
        if let Some(reach) = self.reach_ms.filter(|&reach| head.expiry <= time.saturating_add(reach)) {
            head.expiry = time.saturating_add(reach).saturating_add(reach / 2 + 1);
            head.expiry_due = head.expiry.max(due);
        }
        let standing =
            Standing { number: head.rows, rank: head.rows, dense_rank: head.peer_groups, ..Standing::default() };
        self.released.add(key, row, time, standing, is_peer);
        refill(&mut self.peers, &[&self.name[..self.name.len() - 8]]);
        Ok(())
    }

    /// Frees the partition, unless a row arrived in time to keep it. Then, as in Flink, it only counts as having got here.
    fn expire(&mut self, key: &[u8], head: &mut Head, context: &mut Context<'_, '_>) -> Result<()> {
        let due = ordered_time(head.expiry_due);
        if context.state.open(ROWS, key).leading(LOOKAHEAD)?.any(|(_, value)| value < due.as_slice()) {
            *head = Head { time: head.expiry, due: head.expiry_due, expiry: i64::MIN, expiry_due: i64::MIN, ..*head };
        } else {
            *head = Head::NEW;
            self.released.forget(key);
        }
        Ok(())
    }
}

impl Logic for Queue {
    fn take(&mut self, rows: &[Arrival<'_>], context: &mut Context<'_, '_>) -> Result<usize> {
        for row in rows {
            if self.is_surely_late(row, context)? {
                reject(row, context)?;
            } else {
                (0..row.weight).try_for_each(|_| self.hold(row, context))?;
            }
        }
        Ok(rows.len())
    }

    fn wake(&mut self, key: &[u8], _: i64, context: &mut Context<'_, '_>) -> Result<()> {
        let stored = Head::read(key, context)?;
        let (mut head, mut has_begun) = (stored, false);
        self.peers.clear();
        let next_due = loop {
            let due = self.peek(key, context)?;
            let is_peer = self.has_peers && due.is_some() && self.name[..self.name.len() - 8] == self.peers;
            if !is_peer {
                if head
                    .expires()
                    .is_some_and(|expiry| expiry <= context.watermark && due.is_none_or(|due| expiry < due))
                {
                    self.expire(key, &mut head, context)?;
                }
                if self.released.is_large() {
                    self.released.emit(&self.calls, context)?;
                }
                if due.is_none_or(|due| due > context.watermark) || has_begun && context.is_full() {
                    break due;
                }
            }
            self.release(key, &mut head, is_peer, context)?;
            has_begun = true;
        };
        if head != stored {
            head.write(key, context);
        }
        if let Some(time) = next_due.into_iter().chain(head.expires()).min() {
            context.set_alarm(key, time);
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut Context<'_, '_>) -> Result<()> {
        self.released.emit(&self.calls, context)
    }
}

fn reject(row: &Arrival<'_>, context: &mut Context<'_, '_>) -> Result<()> {
    context.reject(row, RejectKind::Late, || "its time had passed".into())
}
