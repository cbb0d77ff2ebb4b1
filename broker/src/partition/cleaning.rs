//! Where a partition's state meets the cleaning of its log: what compaction must know, and reads that it cannot upset.

use std::io;
use std::ops::Range;

use trift_config::broker::limits::MAX_COMPACTION_KEYS;

use super::{Aborted, Partition};
use crate::batch::Batch;
use crate::env::Env;
use crate::log::{Budget, Rules};
use crate::types::{LogIndex, Offset};

impl Partition {
    /// The first batches of `range`, which must lie below the bounds, and the aborted transactions among them. Blocks.
    ///
    /// The two must be of one moment. Cleaning forgets a transaction once its records are gone, and later takes its
    /// marker: a consumer that was told of it then would skip the producer's records for ever.
    pub(crate) fn read(&self, range: Range<Offset>, budget: Budget) -> io::Result<(Vec<Batch>, Vec<Aborted>)> {
        loop {
            let clean_end = self.log().clean_end();
            let batches = self.log().batches(range.clone(), budget)?;
            let state = self.committed.state.lock();
            let Some(last) = batches.last().filter(|_| state.bounds().start <= range.start) else {
                return Ok(Default::default());
            };
            let aborted = state.aborted_within(range.start.max(clean_end)..last.end_offset());
            if self.log().clean_end() == clean_end {
                return Ok((batches, aborted));
            }
        }
    }

    /// As `read`, without a disk call, if all of `range` is in memory and fits `max_bytes`.
    pub(crate) fn read_recent(&self, range: Range<Offset>, max_bytes: usize) -> Option<(Vec<Batch>, Vec<Aborted>)> {
        // A slow reader must not keep alive the whole requests that they came in.
        let batches = self.log().recent_batches(range.clone(), max_bytes)?.iter().map(Batch::copied).collect();
        let state = self.committed.state.lock();
        // Memory may still have aborted records that cleaning has removed and forgotten.
        let is_remembered = state.bounds().start.max(self.log().clean_end()) <= range.start;
        is_remembered.then(|| (batches, state.aborted_within(range)))
    }

    /// On a leader, the first entry that some live follower lacks.
    pub(crate) fn needed_by_followers(&self) -> Option<LogIndex> {
        self.group.slowest_live_follower().map(LogIndex::next)
    }

    /// Lets the applied entries before `end` be deleted or compacted, as far as Raft agrees.
    pub(crate) async fn purge_before(&self, end: LogIndex) {
        self.group.purge_before(end).await;
    }

    /// One pass over the sealed segments below `end`, the stable offset and the purge point.
    pub(crate) async fn compact(&self, env: &Env, end: Offset, delete_retention_ms: i64) -> io::Result<()> {
        let plan = || {
            let state = self.committed.state.lock();
            let (start, end) = (state.bounds().start, end.min(state.bounds().stable));
            let aborted = state.aborted_within(start..end).into_iter();
            let aborted = aborted.map(|it| ((it.producer_id, it.first_offset), it.marker_offset)).collect();
            let now_ms = env.clock.unix_ms();
            let max_keys = shrinkable!(MAX_COMPACTION_KEYS, 10);
            let rules = Rules { start, aborted, now_ms, delete_retention_ms, max_keys };
            (self.log().compaction(end), rules)
        };
        let (compaction, rules) = self.group.at_rest(plan).await;
        let compacted = env.disk.run(move || compaction.run(&rules)).await;
        self.group.at_rest(|| self.committed.state.lock().forget_aborted_before(self.log().clean_end())).await;
        compacted
    }
}
