//! What a keyed operator's definition tells the graph and the shard.

use std::any::Any;
use std::fmt::Debug;

use super::{Receiver, Sender};
use crate::error::Result;
use crate::graph::{Grid, Retention, Shape};
use crate::state::Backing;

/// A sender for each input, and the receiver.
pub(crate) type Halves = (Vec<Box<dyn Sender>>, Box<dyn Receiver>);

pub(crate) trait Keyed: Any + Debug + Send + Sync {
    fn open(&self, site: Site<'_>) -> Result<Halves>;

    fn timing(&self) -> Timing;

    fn retention(&self) -> Retention;

    /// Whether a stored entry stands for work that is still to be done. A time to live must spare it.
    fn is_pending(&self, _section: u8, _value: &[u8]) -> bool {
        false
    }

    /// Its clock is then stored, so that it never goes back.
    fn reads_clock(&self) -> bool {
        matches!(self.timing(), Timing::ProcessingTime)
    }

    /// Whether more than ties can change with the order in which rows arrive.
    fn depends_on_arrival_order(&self) -> bool {
        false
    }
}

/// Where one shard's part of an operator runs.
pub(crate) struct Site<'a> {
    pub(crate) label: &'a str,
    pub(crate) inputs: Vec<&'a Shape>,
    pub(crate) output: &'a Shape,
    pub(crate) backing: Backing,
    /// Roughly the most rows to emit in one step.
    pub(crate) rows_per_step: usize,
    /// Nothing sees the output before the end of input, so an operator that updates may emit only its final rows.
    pub(crate) only_final_rows_matter: bool,
    /// A later operator goes by event time.
    pub(crate) feeds_event_time: bool,
    /// This shard's place among the `peers` that share the keys.
    pub(crate) index: usize,
    pub(crate) peers: usize,
}

/// Which progress an operator acts on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Timing {
    /// Only the end of input.
    Timeless,
    /// Watermarks that reach the last millisecond of one of these spans.
    Boundaries(Grid),
    /// Every watermark. A row that it emits may be `delay_ms` behind them.
    EventTime { delay_ms: i64 },
    /// The clock.
    ProcessingTime,
    /// The end of its second input's loading.
    Lookup,
}

impl Timing {
    pub(crate) fn reads_watermarks(self) -> bool {
        matches!(self, Self::Boundaries(_) | Self::EventTime { .. })
    }
}
