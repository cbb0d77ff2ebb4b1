//! Decides from a log's segments and its topic's settings what is due. It has no clock and does no I/O.

use crate::log::Extent;
use crate::partition::Bounds;
use crate::topics::TopicConfig;
use crate::types::{LogIndex, Offset};

/// Records with old timestamps stay in the last segment for this long, or for `retention.ms` if that is less. Kafka
/// looks only this often, and a replay of history relies on that to be read at all.
const GRACE_MS: i64 = 5 * 60 * 1000;

/// A last segment that is wholly trimmed is sealed, so that it can go, once it has this size or age. A partition that
/// is trimmed as fast as it is written would otherwise spend its time on that.
const TRIMMED_ROLL_BYTES: u64 = 1 << 20;
const TRIMMED_ROLL_MS: i64 = 60 * 1000;

/// One replica at one moment.
pub(super) struct View<'a> {
    /// Oldest first. The last is being written.
    pub(super) segments: Vec<Extent>,
    pub(super) bounds: Bounds,
    pub(super) clean_end: Offset,
    pub(super) config: &'a TopicConfig,
    pub(super) now_ms: i64,
}

impl View<'_> {
    fn sealed(&self) -> &[Extent] {
        &self.segments[..self.segments.len() - 1]
    }

    fn since(&self, ms: i64) -> i64 {
        self.now_ms.saturating_sub(ms)
    }

    /// How long ago its first record was written.
    fn age_ms(&self, segment: &Extent) -> Option<i64> {
        segment.seen.map(|seen| self.since(seen.first_ms))
    }

    /// The age of its youngest record, by their timestamps if they have any.
    fn youngest_ms(&self, segment: &Extent) -> i64 {
        let stated = Some(segment.end.max_timestamp).filter(|timestamp| *timestamp >= 0);
        stated.or(segment.seen.map(|seen| seen.last_ms)).map_or(i64::MAX, |ms| self.since(ms))
    }

    pub(super) fn is_roll_due(&self) -> bool {
        let active = &self.segments[self.segments.len() - 1];
        let Some(age_ms) = self.age_ms(active) else { return false };
        let is_trimmed = active.end.offset <= self.bounds.start;
        active.bytes() >= self.config.segment_bytes()
            || age_ms >= self.config.segment_ms()
            || (self.config.is_compacted() && age_ms >= self.config.max_compaction_lag_ms())
            || (is_trimmed && (active.bytes() >= TRIMMED_ROLL_BYTES || age_ms >= TRIMMED_ROLL_MS))
    }

    /// The first offset that retention leaves, if that is a change. It goes by whole segments.
    pub(super) fn trim_due(&self) -> Option<Offset> {
        let (retention_ms, retention_bytes) = (self.config.retention_ms(), self.config.retention_bytes());
        let first = self.segments.partition_point(|segment| segment.end.offset <= self.bounds.start);
        let mut bytes_left: u64 = self.segments[first..].iter().map(Extent::bytes).sum();
        let due = self.segments.iter().enumerate().skip(first).take_while(|(number, segment)| {
            bytes_left -= segment.bytes();
            let is_sealed = *number < self.sealed().len();
            let has_rested = |ms: i64| segment.seen.is_none_or(|seen| self.since(seen.last_ms) >= ms.min(GRACE_MS));
            let is_old = retention_ms.is_some_and(|ms| self.youngest_ms(segment) > ms && (is_sealed || has_rested(ms)));
            segment.end.offset <= self.bounds.stable && (is_old || retention_bytes.is_some_and(|it| bytes_left >= it))
        });
        due.last().map(|(_, segment)| segment.end.offset)
    }

    /// The sealed segments that hold nothing to read.
    pub(super) fn trimmed(&self) -> &[Extent] {
        &self.sealed()[..self.sealed().partition_point(|segment| segment.end.offset <= self.bounds.start)]
    }

    /// The last segment of a pass of compaction over entries before `end`, if one is due.
    pub(super) fn compaction_due(&self, end: LogIndex) -> Option<Extent> {
        if !self.config.is_compacted() {
            return None;
        }
        let is_dirty = |segment: &Extent| segment.end.offset > self.clean_end;
        let min_lag_ms = self.config.min_compaction_lag_ms();
        let kept = &self.sealed()[self.trimmed().len()..];
        let ready = kept.iter().take_while(|segment| {
            let has_waited = min_lag_ms == 0 || !is_dirty(segment) || self.youngest_ms(segment) >= min_lag_ms;
            has_waited && segment.end.offset <= self.bounds.stable && segment.end.index <= end
        });
        let ready = &kept[..ready.count()];
        let dirty = &ready[ready.partition_point(|segment| !is_dirty(segment))..];
        let bytes = |segments: &[Extent]| segments.iter().map(Extent::bytes).sum::<u64>() as f64;
        let is_dirty_enough = dirty.first().is_some_and(|first| {
            let is_half_done = (first.start.offset + 1..first.end.offset).contains(&self.clean_end);
            is_half_done
                || bytes(dirty) >= self.config.min_dirty_ratio() * bytes(ready)
                || self.age_ms(first).is_some_and(|age_ms| age_ms >= self.config.max_compaction_lag_ms())
        });
        let spent_ms = ready.iter().filter_map(|segment| segment.spent_ms).min();
        let has_expired = spent_ms.is_some_and(|ms| self.since(ms) >= self.config.delete_retention_ms());
        ready.last().copied().filter(|_| is_dirty_enough || has_expired)
    }

    /// Raft must let go of the entries before this one.
    pub(super) fn purge_due(&self) -> LogIndex {
        // Without its first entry, a new replica is sent segments, which is far quicker than entries.
        let first = LogIndex(u64::from(!self.sealed().is_empty()));
        let cleaned = self.trimmed().last().copied().into_iter().chain(self.compaction_due(LogIndex(u64::MAX)));
        cleaned.map(|segment| segment.end.index).fold(first, LogIndex::max)
    }
}
