//! Moves a group's purge point, below which its log may be deleted and compacted.

use std::time::Duration;

use openraft::async_runtime::watch::WatchReceiver;

use super::{Group, LogId, Replica};
use crate::types::LogIndex;

/// The cleaner comes back, so it need not wait long for either.
const CHECKPOINT_PATIENCE: Duration = Duration::from_secs(2);
/// A purge takes no disk call, but Raft puts it off while a follower is being sent the entries.
const PURGE_PATIENCE: Duration = Duration::from_millis(100);

impl<R: Replica> Group<R> {
    /// Checkpoints if need be, and purges the applied entries before `end`. The log says how far that got.
    pub(crate) async fn purge_before(&self, end: LogIndex) {
        let end_of = |id: Option<LogId>| id.map_or(0, |id| id.index + 1);
        let (end, checkpointed) = {
            let metrics = self.raft.metrics();
            let now = metrics.borrow_watched();
            if now.running_state.is_err() {
                return;
            }
            (end.0.min(end_of(now.last_applied)), end_of(now.snapshot))
        };
        if end <= self.log.first_unpurged().0 {
            return;
        }
        let wait = self.raft.wait(Some(CHECKPOINT_PATIENCE));
        if checkpointed < end
            && (self.raft.trigger().snapshot().await.is_err()
                || wait.metrics(|now| end_of(now.snapshot) >= end, "checkpoint").await.is_err())
        {
            return;
        }
        if self.raft.trigger().purge_log(end - 1).await.is_ok() {
            let wait = self.raft.wait(Some(PURGE_PATIENCE));
            drop(wait.metrics(|now| end_of(now.purged) >= end, "purge").await);
        }
    }

    /// Runs `act` while the replica's state and its log agree, and neither is replaced.
    pub(crate) async fn at_rest<T>(&self, act: impl FnOnce() -> T) -> T {
        self.machine.at_rest(act).await
    }
}
