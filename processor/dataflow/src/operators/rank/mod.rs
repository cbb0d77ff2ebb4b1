//! Top-N, deduplication and sorting. Each kind of ranking keeps the least that it needs: a count, one row, the rows
//! within its places, or under retraction every row.

mod arrivals;
pub(super) mod counted;
mod journal;
mod leader;
mod top;

use self::arrivals::FirstArrivals;
use self::leader::Leader;
use self::top::Top;
use super::keyed::{Halves, Keyed, Site, Timing};
use super::process::{Arrival, Context, FIRST_SECTION, Process, Shipper, ordered_time};
use crate::effects::RejectKind;
use crate::error::Result;
use crate::graph::{Rank, RankTiming, Retention};

impl Keyed for Rank {
    fn is_pending(&self, section: u8, value: &[u8]) -> bool {
        section < FIRST_SECTION || matches!(self.timing, RankTiming::First(_)) && !value.is_empty()
    }

    fn open(&self, site: Site<'_>) -> Result<Halves> {
        let time = match self.timing {
            RankTiming::Window(column) | RankTiming::First(column) => Some(column),
            _ => None,
        };
        let sender = Box::new(Shipper::new(0, &self.partition, &self.order, time));
        let (mut rank, input_updates) = (self.clone(), site.inputs[0].updating);
        if site.only_final_rows_matter && site.output.updating {
            rank.timing = RankTiming::End;
        }
        let receiver = if rank.timing == RankTiming::Running && !site.output.updating {
            Process::open(FirstArrivals(rank), site, self.timing())?
        } else if rank.places == (1..=1) && !input_updates {
            Process::open(Leader::new(rank, site.feeds_event_time), site, self.timing())?
        } else {
            Process::open(Top::new(rank, input_updates), site, self.timing())?
        };
        Ok((vec![sender], receiver))
    }

    fn timing(&self) -> Timing {
        match self.timing {
            RankTiming::Window(_) | RankTiming::First(_) => Timing::EventTime { delay_ms: 0 },
            _ => Timing::Timeless,
        }
    }

    fn retention(&self) -> Retention {
        match self.timing {
            RankTiming::Window(_) | RankTiming::End => Retention::UntilClosed,
            _ => Retention::UntilExpired,
        }
    }

    fn depends_on_arrival_order(&self) -> bool {
        match self.timing {
            RankTiming::First(_) => false,
            RankTiming::Versions => true,
            _ => self.order.is_empty(),
        }
    }
}

impl Rank {
    /// The watermark at which the row's partition is emitted, unless it is emitted as it changes.
    fn due(&self, row: &Arrival<'_>) -> Option<i64> {
        match self.timing {
            RankTiming::Window(_) | RankTiming::First(_) => Some(row.time),
            RankTiming::End => Some(i64::MAX),
            RankTiming::Running | RankTiming::Versions => None,
        }
    }

    /// Whether the row is in time. If not, it is rejected.
    fn admits(&self, row: &Arrival<'_>, context: &mut Context<'_, '_>) -> Result<bool> {
        let reason = match self.timing {
            RankTiming::Window(_) if row.time <= row.watermark => "its window had closed",
            RankTiming::First(_) if row.time < row.watermark => "it is behind the watermark",
            _ => return Ok(true),
        };
        context.reject(row, RejectKind::Late, || reason.into()).map(|()| false)
    }

    /// Sorts arrivals that the order does not tell apart.
    fn tie_breaker(&self, sequence: u64) -> [u8; 8] {
        if self.newest_first { !sequence } else { sequence }.to_be_bytes()
    }

    fn emit(&self, row: &[u8], place: u64, weight: i64, context: &mut Context<'_, '_>) -> Result<()> {
        if self.numbered { context.emit(&[row, &bigint(place)], weight) } else { context.emit(&[row], weight) }
    }
}

/// As the row codec writes it.
fn bigint(number: u64) -> [u8; 9] {
    let mut encoded = [1; 9];
    encoded[1..].copy_from_slice(&ordered_time(number as i64));
    encoded
}

/// A stored count, or 0 if there is none.
fn count_in(value: Option<&[u8]>) -> Result<u64> {
    let bytes = value.map_or(Ok([0; 8]), <[u8; 8]>::try_from);
    bytes.map(u64::from_be_bytes).map_err(|_| crate::Error::Damaged("a ranking's count cannot be read"))
}
