//! What is left to read in each of a shard's partitions of a source, and which of them wait for the others.

use std::time::Duration;

use trift_client::{Admin, Mark, Partition};

use super::bookmarks::Bookmark;
use super::lead::{GRACE, Lead};

/// Fewer unread offsets are the ordinary lag of live traffic.
pub(super) const MIN_BACKLOG: i64 = 1024;
/// A partition that gives nothing for so long holds no other back: it has an open transaction, or no leader.
const MAX_STALL: Duration = Duration::from_secs(10);

pub(super) struct Part {
    pub(super) partition: Partition,
    pub(super) mark: Bookmark,
    pub(super) last_record: Duration,
    /// Its end when the shard opened, if a lookup waits for that.
    pub(super) loads_until: i64,
    /// Its end as last asked for, if it is read in step.
    pub(super) end: i64,
    /// For how long it has been asked in vain for records that it has.
    stalled_for: Duration,
    lead: Lead,
}

impl Part {
    pub(super) fn new(partition: Partition, mark: Bookmark) -> Self {
        let (last_record, stalled_for, lead) = Default::default();
        Self { partition, mark, last_record, loads_until: 0, end: 0, stalled_for, lead }
    }

    /// Notes where a fetch has left it, `waited` after the one before.
    pub(super) fn move_to(&mut self, position: i64, waited: Duration) {
        let is_stalled = position == self.mark.position && position < self.end;
        self.stalled_for = if is_stalled { self.stalled_for + waited } else { Duration::ZERO };
        self.mark.position = position;
    }

    fn has_backlog(&self) -> bool {
        self.end - self.mark.position >= MIN_BACKLOG && self.stalled_for < MAX_STALL
    }
}

pub(super) fn ask_for_ends(parts: &mut [Part], admin: &Admin) -> anyhow::Result<()> {
    let partitions: Vec<_> = parts.iter().map(|part| part.partition.clone()).collect();
    parts.iter_mut().zip(admin.offsets(&partitions, Mark::HighWatermark)?).for_each(|(part, end)| part.end = end);
    Ok(())
}

pub(super) fn backlog_watermark(parts: &[Part]) -> Option<i64> {
    parts.iter().filter(|part| part.has_backlog()).map(|part| part.mark.watermark).min()
}

/// For each partition, whether it is too far ahead. The slowest never is.
pub(super) fn ahead(parts: &mut [Part], now: Duration) -> Vec<bool> {
    let slowest = backlog_watermark(parts);
    let is_ahead = |part: &mut Part| {
        let (own, slowest) = ((part.mark.watermark, part.mark.position as u64), slowest.filter(|_| part.has_backlog()));
        part.lead.is_too_long(own, slowest, now, GRACE)
    };
    parts.iter_mut().map(is_ahead).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_waits_only_for_one_that_has_records_and_gives_them() {
        let part = |index, watermark, end| Part {
            end,
            ..Part::new(Partition::new("t", index), Bookmark { watermark, ..Bookmark::at(0) })
        };
        let parts = &mut [part(0, 9_000, 1 << 20), part(1, 5, 1 << 20), part(2, i64::MIN, 0)];
        assert_eq!(ahead(parts, Duration::ZERO), [false; 3]);
        parts[0].move_to(100_000, GRACE);
        assert_eq!(ahead(parts, GRACE / 2), [false; 3]);
        assert_eq!(ahead(parts, GRACE), [true, false, false]);
        parts[1].move_to(0, MAX_STALL);
        assert_eq!(ahead(parts, GRACE + MAX_STALL), [false; 3]);
    }
}
