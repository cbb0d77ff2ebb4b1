//! What has passed through an operator, and where its time stands. No result depends on any of it.

use crate::effects::RejectKind;
use crate::progress::Progress;

/// A reason can quote a whole value.
const MAX_SAMPLE_CHARS: usize = 300;

/// A retraction counts as a row. Pairs of numbers are for a join's two sides, and other operators use the first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub rows_in: [u64; 2],
    pub rows_out: u64,
    /// Rows that did not meet a filter's condition.
    pub filtered: u64,
    pub late: u64,
    pub failed: u64,
    /// The reason for one of the late rows, and for one of the failed ones.
    pub late_sample: Option<String>,
    pub failed_sample: Option<String>,
    /// Insertions whose join key had a NULL, which equals nothing.
    pub null_keys: [u64; 2],
    /// Insertions for which the other side had no row with their key, within the join's bounds, when they looked.
    pub unmatched: [u64; 2],
    /// Pairs with equal keys, and those of them that did not meet the rest of the join's condition.
    pub pairs: u64,
    pub refused_pairs: u64,
}

impl Counts {
    pub fn add(&mut self, more: &Self) {
        for side in 0..2 {
            self.rows_in[side] += more.rows_in[side];
            self.null_keys[side] += more.null_keys[side];
            self.unmatched[side] += more.unmatched[side];
        }
        self.rows_out += more.rows_out;
        self.filtered += more.filtered;
        self.late += more.late;
        self.failed += more.failed;
        self.pairs += more.pairs;
        self.refused_pairs += more.refused_pairs;
        self.late_sample = more.late_sample.clone().or(self.late_sample.take());
        self.failed_sample = more.failed_sample.clone().or(self.failed_sample.take());
    }

    pub fn reject(&mut self, kind: RejectKind, reason: &str) {
        let (count, sample) = match kind == RejectKind::Late {
            true => (&mut self.late, &mut self.late_sample),
            false => (&mut self.failed, &mut self.failed_sample),
        };
        *count += 1;
        sample.get_or_insert_with(|| Self::sample_of(reason));
    }

    pub fn sample_of(reason: &str) -> String {
        reason.chars().take(MAX_SAMPLE_CHARS).collect()
    }
}

/// One shard's part of an operator, as of the last flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gauge {
    pub progress: Progress,
    /// The watermark, or in processing time the clock, at which its next window closes or its next timer fires.
    pub due: Option<i64>,
}
