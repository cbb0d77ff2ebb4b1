//! GROUP BY, with or without a window, in two phases.
//!
//! Most calls are made of *lanes*: columns of totals that merge by adding, or by keeping an extreme. A row's
//! contribution, a shard's partial result and a stored group all have the same lanes, so one merge serves them all.
//! Where lanes suffice, running totals and windows that overlap little work on whole columns. All else is a logic over
//! a [`Tally`], which adds bags of values to the lanes.

mod bags;
mod cache;
mod cells;
mod combine;
mod counted;
mod groups;
mod lanes;
mod layout;
mod merged;
mod ordered;
mod partials;
mod report;
mod running;
mod running_values;
mod sessions;
mod slices;
mod spread;
pub(crate) mod tally;
mod totals;
mod windows;

use std::sync::Arc;

use self::combine::Combine;
use self::layout::Layout;
use self::partials::Partials;
use self::report::Report;
use self::running::RunningTotals;
use self::running_values::RunningValues;
use self::sessions::Sessions;
use self::slices::Slices;
use self::spread::{MOST_WINDOWS, Spread};
use self::tally::Tally;
use self::windows::WindowTotals;
use super::Sender;
use super::keyed::{Halves, Keyed, Site, Timing};
use super::process::{FIRST_SECTION, Process, ordered_time, time_at};
use crate::error::Result;
use crate::graph::{Aggregate, Grid, Retention, Time, Window, WindowShape};
use crate::key_table::KeyTable;
use crate::shuffle::shard_of;

const TALLY: u8 = FIRST_SECTION;
/// A key's slices or sessions.
const SPANS: u8 = TALLY + Tally::SECTIONS;
/// A key's emitted results that may yet be retracted, named by end and start.
const SHOWN: u8 = SPANS + 1;

/// Two times that sort by the first: a slice's `last` and `first`, or a window's end and start.
fn name_of(major: i64, minor: i64) -> [u8; 16] {
    let mut name = [0; 16];
    name.copy_from_slice([major, minor].map(ordered_time).as_flattened());
    name
}

fn times_in(name: &[u8]) -> Result<(i64, i64)> {
    Ok((time_at(name)?, time_at(name.get(8..).unwrap_or_default())?))
}

impl Aggregate {
    /// The time's column and the windows' ends, if they close once and at regular instants of event time.
    fn grid(&self) -> Option<(usize, Grid)> {
        match self.window? {
            Window { shape: WindowShape::Session { .. } | WindowShape::Given, .. } => None,
            Window { time: Time::Event(time), shape, zone: None, allowed_lateness_ms: 0 } => Some((time, shape.ends())),
            _ => None,
        }
    }

    fn tumble(&self) -> Option<(usize, Grid)> {
        self.grid().filter(|_| matches!(self.window, Some(Window { shape: WindowShape::Tumble { .. }, .. })))
    }

    fn owes_a_row(&self, site: &Site<'_>) -> bool {
        self.row_when_empty && shard_of(&[], site.peers) == site.index
    }

    fn works_on_columns(&self, retracts: bool) -> bool {
        let overlaps_little = |window: Window| match window.shape {
            WindowShape::Hop { size, slide: step, .. } | WindowShape::Cumulate { size, step, .. } => {
                size <= step.saturating_mul(MOST_WINDOWS)
            }
            _ => true,
        };
        !self.calls.iter().any(|call| call.needs_values(retracts))
            && self.window.is_none_or(|window| !retracts && self.grid().is_some() && overlaps_little(window))
    }

    fn tally(&self, site: &Site<'_>) -> Result<Arc<Tally>> {
        Tally::new(&self.calls, &site.inputs[0].schema, site.inputs[0].updating, TALLY).map(Arc::new)
    }

    fn open_columns(&self, site: Site<'_>) -> Result<Halves> {
        let layout = Layout::new(self, &site.inputs[0].schema, site.output.schema.clone(), site.inputs[0].updating);
        let sender: Box<dyn Sender> = match self.grid().filter(|_| self.tumble().is_none()) {
            Some((_, ends)) => {
                let (held, absorbed) = (Partials::new(self, self.tally(&site)?), Combine::new(layout.clone()));
                Box::new(Spread { held, step_ms: ends.size_ms, absorbed })
            }
            None => Box::new(Combine::new(layout.clone())),
        };
        if let Some(window) = self.window {
            let receiver = WindowTotals::open(layout, window.shape, site.backing, site.rows_per_step)?;
            return Ok((vec![sender], Box::new(receiver)));
        }
        let owes_a_row = self.owes_a_row(&site);
        Ok((vec![sender], Box::new(RunningTotals::open(layout, site.backing, owes_a_row)?)))
    }

    fn open_logic(&self, site: Site<'_>) -> Result<Halves> {
        let tally = self.tally(&site)?;
        let (sender, timing) = (Box::new(Partials::new(self, tally.clone())), self.timing());
        let only_final_rows_matter = site.only_final_rows_matter && self.window.is_none();
        let remembers = site.output.updating && !only_final_rows_matter;
        let refreshes = site.backing.keys_expire && self.window.is_none();
        let report = Report::new(self, tally.clone(), site.output.schema.clone(), (remembers, refreshes));
        let receiver = match self.window {
            Some(window @ Window { shape: WindowShape::Session { gap }, .. }) => {
                Process::open(Sessions::new(window, gap, tally, report), site, timing)
            }
            Some(window) => Process::open(Slices::new(window, tally, report), site, timing),
            None => {
                let (owes_a_row, changed) = (self.owes_a_row(&site), KeyTable::default());
                Process::open(
                    RunningValues { tally, report, only_final_rows_matter, owes_a_row, changed },
                    site,
                    timing,
                )
            }
        };
        Ok((vec![sender], receiver?))
    }
}

impl Keyed for Aggregate {
    fn open(&self, site: Site<'_>) -> Result<Halves> {
        self.calls.iter().filter_map(|call| call.accumulation()).try_for_each(|code| code.map(drop))?;
        if self.works_on_columns(site.inputs[0].updating) { self.open_columns(site) } else { self.open_logic(site) }
    }

    fn timing(&self) -> Timing {
        match (self.window, self.grid()) {
            (None, _) => Timing::Timeless,
            (_, Some((_, grid))) => Timing::Boundaries(grid),
            (Some(Window { time: Time::Processing, .. }), _) => Timing::ProcessingTime,
            _ => Timing::EventTime { delay_ms: 0 },
        }
    }

    fn retention(&self) -> Retention {
        if self.window.is_some() { Retention::UntilClosed } else { Retention::UntilExpired }
    }

    fn depends_on_arrival_order(&self) -> bool {
        self.calls.iter().any(|call| call.depends_on_order())
    }
}
