//! The join with a versioned table.
//!
//! Versions are named by their time, and a deletion is a version with a count of 0. A left row waits until the watermark
//! reaches its time or, if it came late, its own watermark. It is named by that moment, a sequence number and its time.

use super::layout::{Layout, Stored, emit_copies, section};
use super::pairs::Pairs;
use super::{LEFT, RIGHT};
use crate::collections::Sorted;
use crate::counts::Counts;
use crate::effects::RejectKind;
use crate::error::Result;
use crate::graph::JoinKind;
use crate::operators::process::{Arrival, Context, Logic, ordered_time, time_at};

pub(super) struct Temporal {
    layout: Layout,
    /// Empty between steps.
    pairs: Pairs,
    name: Vec<u8>,
    buffer: Vec<u8>,
    unmatched: u64,
}

impl Temporal {
    pub(super) fn new(layout: Layout, pairs: Pairs) -> Self {
        Self { layout, pairs, name: Vec::new(), buffer: Vec::new(), unmatched: 0 }
    }

    fn hold(&mut self, row: &Arrival<'_>, context: &mut Context<'_, '_>) -> Result<()> {
        let due = row.time.max(row.watermark);
        let name = [ordered_time(due), context.next_sequence().to_be_bytes(), ordered_time(row.time)];
        let mut waiting = context.state.open(section(LEFT), row.key);
        let is_first = waiting.first()?.is_none_or(|(first, _)| name.as_flattened() < first);
        waiting
            .put(name.as_flattened(), Stored { count: row.weight, matches: 0, row: row.row }.encode(&mut self.buffer));
        if is_first {
            context.set_alarm(row.key, due);
        }
        Ok(())
    }

    fn add_version(&mut self, row: &Arrival<'_>, context: &mut Context<'_, '_>) -> Result<()> {
        let versions = context.state.read(section(RIGHT), row.key)?;
        let earliest = versions.iter().next().map(|(name, _)| time_at(name)).transpose()?;
        let latest = version_at(versions, i64::MAX)?.map(|(time, _)| time);
        let is_deletion = row.weight < 0;
        let Some(time) = (if is_deletion && row.time == i64::MIN { latest } else { Some(row.time) }) else {
            return Ok(());
        };
        let version = Stored { count: (!is_deletion).into(), matches: 0, row: if is_deletion { &[] } else { row.row } };
        context.state.open(section(RIGHT), row.key).put(&ordered_time(time), version.encode(&mut self.buffer));
        // Each version but a key's earliest has an alarm, to free those before it.
        if let Some(earliest) = earliest.filter(|&earliest| earliest != time) {
            context.set_alarm(row.key, time.max(earliest));
        }
        if is_deletion {
            context.set_alarm(row.key, time);
        }
        Ok(())
    }

    /// Joins the left row that is in `name` and `buffer`.
    fn release(&mut self, key: &[u8], context: &mut Context<'_, '_>) -> Result<()> {
        let (due, time) = (time_at(&self.name)?, time_at(self.name.get(16..).unwrap_or_default())?);
        let Stored { count: weight, row, .. } = Stored::decode(&self.buffer)?;
        // A retraction is nearly always late. It should find the version that its insertion found, if that is still there.
        let moment = if weight < 0 { time } else { due };
        match version_at(context.state.read(section(RIGHT), key)?, moment)? {
            Some((since, version)) if since <= time && version.count > 0 => self.pairs.push(row, version.row, weight),
            Some((since, _)) if since > time && self.layout.kind == JoinKind::Inner => {
                let late = Arrival { key, row, order: &[], side: LEFT, weight, time, watermark: due };
                context.reject(&late, RejectKind::Late, || "the version for its time had been replaced".into())?;
            }
            _ => {
                self.unmatched += u64::from(weight > 0);
                self.layout.emit_alone((LEFT, false), row, weight, context)?;
            }
        }
        Ok(())
    }

    fn settle(&mut self, context: &mut Context<'_, '_>) -> Result<()> {
        if self.layout.kind == JoinKind::Inner {
            self.pairs.emit_matching(context)?;
        } else {
            let mut matching = self.pairs.matching(context)?.into_iter().peekable();
            for index in 0..self.pairs.len() {
                let (rows, weight) = self.pairs.get(index);
                match matching.next_if_eq(&index) {
                    Some(_) => emit_copies(&rows, weight, context)?,
                    None => self.layout.emit_alone((LEFT, false), rows[LEFT], weight, context)?,
                }
            }
        }
        self.pairs.clear();
        Ok(())
    }
}

impl Logic for Temporal {
    fn take(&mut self, rows: &[Arrival<'_>], context: &mut Context<'_, '_>) -> Result<usize> {
        for row in rows {
            match row.side {
                RIGHT => self.add_version(row, context)?,
                _ if self.layout.has_null_key(row) => {
                    self.layout.emit_alone((LEFT, false), row.row, row.weight, context)?;
                }
                _ => self.hold(row, context)?,
            }
        }
        Ok(rows.len())
    }

    fn wake(&mut self, key: &[u8], _: i64, context: &mut Context<'_, '_>) -> Result<()> {
        let (watermark, mut is_full) = (context.watermark, false);
        loop {
            let mut waiting = context.state.open(section(LEFT), key);
            let Some((name, value)) = waiting.first()? else { break };
            let due = time_at(name)?;
            if due > watermark || is_full {
                context.set_alarm(key, due);
                if due <= watermark {
                    return Ok(());
                }
                break;
            }
            name.clone_into(&mut self.name);
            value.clone_into(&mut self.buffer);
            waiting.remove(&self.name);
            self.release(key, context)?;
            if self.pairs.fill_a_batch() || self.pairs.copies() >= context.allowance() {
                self.settle(context)?;
            }
            is_full = context.is_full();
        }
        free_versions(key, context)
    }

    fn take_counts(&mut self, counts: &mut Counts) {
        counts.unmatched[LEFT] += std::mem::take(&mut self.unmatched);
        self.pairs.take_counts(counts);
    }

    fn finish(&mut self, context: &mut Context<'_, '_>) -> Result<()> {
        self.settle(context)
    }
}

/// The last version that is not after `time`, and its own time.
fn version_at(versions: &Sorted, time: i64) -> Result<Option<(i64, Stored<'_>)>> {
    let found = versions.last_up_to(&ordered_time(time));
    found.map(|(name, value)| Ok((time_at(name)?, Stored::decode(value)?))).transpose()
}

/// Of the versions that the watermark has reached, only the last is of use, and not even that if it is a deletion.
fn free_versions(key: &[u8], context: &mut Context<'_, '_>) -> Result<()> {
    let current = version_at(context.state.read(section(RIGHT), key)?, context.watermark)?;
    let Some((current, is_deletion)) = current.map(|(time, version)| (time, version.count == 0)) else { return Ok(()) };
    let mut versions = context.state.open(section(RIGHT), key);
    while let Some(time) = versions.first()?.map(|(name, _)| time_at(name)).transpose()?
        && (time < current || (time == current && is_deletion))
    {
        versions.remove(&ordered_time(time));
    }
    Ok(())
}
