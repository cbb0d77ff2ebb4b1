//! Rolls, trims, deletes and compacts the logs of one node.
//!
//! Only the first offset is replicated, by the leader. Each replica cleans its own files, in its own time.

mod policy;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::time::{Instant, MissedTickBehavior, timeout};
use trift_config::broker::limits::MAX_PURGE_DELAY;

use policy::View;

use crate::env::Env;
use crate::partition::Partition;
use crate::topics::TopicConfig;
use crate::types::LogIndex;

const ROUND: Duration = Duration::from_secs(1);
/// A partition whose cleaning failed, as on a full disk, is left alone for this long.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// A trim that finds no majority is given up, and proposed again in a later round.
const TRIM_TIMEOUT: Duration = Duration::from_secs(5);
/// Partitions that roll, checkpoint or delete at once. Each takes a thread while it waits for the disk.
const CONCURRENT_CHORES: usize = 16;

/// Since when a follower has lacked the entries before `end`, which were due to be purged.
#[derive(Clone, Copy)]
struct Hold {
    end: LogIndex,
    since: Instant,
}

struct Cleaner {
    env: Env,
    chores: Semaphore,
    /// One at a time, which bounds the memory for keys and leaves the other cores to clients.
    compactions: Semaphore,
}

/// Looks at every partition once a round, for ever. A look takes no disk call.
pub(crate) async fn run(env: Env, partitions: impl Fn() -> Vec<(Arc<Partition>, TopicConfig)> + Send + Sync) {
    let cleaner = &Cleaner { env, chores: Semaphore::new(CONCURRENT_CHORES), compactions: Semaphore::new(1) };
    let (mut running, mut busy) = (FuturesUnordered::new(), BTreeSet::new());
    let mut holds = BTreeMap::new();
    let mut rounds = tokio::time::interval_at(Instant::now() + ROUND, ROUND);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            Some(name) = running.next() => {
                busy.remove::<String>(&name);
                continue;
            }
            _ = rounds.tick() => {}
        }
        let mut earlier_holds = std::mem::take(&mut holds);
        for (partition, config) in partitions() {
            partition.log().set_segment_bytes(config.segment_bytes());
            let view = cleaner.view(&partition, &config);
            let mut hold = earlier_holds.remove(partition.name());
            let purge_end = allowed_purge(view.purge_due(), &partition, &mut hold);
            holds.extend(hold.map(|hold| (partition.name().to_owned(), hold)));
            if has_work(&partition, &view, purge_end) && busy.insert(partition.name().to_owned()) {
                running.push(cleaner.tend(partition, config, purge_end));
            }
        }
    }
}

/// How much of what is `due` may be purged. A follower that is passed over has to be sent the whole log.
fn allowed_purge(due: LogIndex, partition: &Partition, hold: &mut Option<Hold>) -> LogIndex {
    let unpurged = partition.log().first_unpurged();
    let due = partition.group().needed_after_transfers().map_or(due, |needed| needed.min(due));
    let needed = (due > unpurged).then(|| partition.needed_by_followers()).flatten();
    let Some(needed) = needed.filter(|needed| *needed < due) else {
        *hold = None;
        return due;
    };
    hold.take_if(|hold| hold.end <= needed.max(unpurged));
    let hold = hold.get_or_insert(Hold { end: due, since: Instant::now() });
    let is_overdue = hold.since.elapsed() >= shrinkable!(MAX_PURGE_DELAY, ROUND);
    rare!(FollowerPassedOver, is_overdue);
    if is_overdue { hold.end.min(due) } else { needed }
}

fn has_files_to_delete(partition: &Partition, view: &View<'_>) -> bool {
    let log = partition.log();
    view.trimmed().first().is_some_and(|segment| segment.end.index <= log.first_unpurged()) || log.has_litter()
}

fn has_work(partition: &Partition, view: &View<'_>, purge_end: LogIndex) -> bool {
    let unpurged = partition.log().first_unpurged();
    view.is_roll_due()
        || purge_end > unpurged
        || (partition.leader_epoch().is_some() && view.trim_due().is_some())
        || has_files_to_delete(partition, view)
        || view.compaction_due(unpurged).is_some()
}

impl Cleaner {
    fn view<'a>(&self, partition: &Partition, config: &'a TopicConfig) -> View<'a> {
        let (log, now_ms) = (partition.log(), self.env.clock.unix_ms());
        View { bounds: partition.bounds(), segments: log.observe(now_ms), clean_end: log.clean_end(), config, now_ms }
    }

    /// Does what is due, and returns the partition's name.
    async fn tend(&self, partition: Arc<Partition>, config: TopicConfig, purge_end: LogIndex) -> String {
        let name = partition.name().to_owned();
        let cleaned = self.clean(&partition, &config, purge_end).await;
        if let Err(error) = cleaned
            && error.kind() != io::ErrorKind::Interrupted
        {
            tracing::warn!(partition = %name, "cannot clean a partition: {error}");
            drop(partition);
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
        name
    }

    async fn clean(&self, partition: &Partition, config: &TopicConfig, purge_end: LogIndex) -> io::Result<()> {
        let (log, view) = (partition.log(), || self.view(partition, config));
        if let Some(start) = view().trim_due().filter(|_| partition.leader_epoch().is_some()) {
            // Whatever came of it, the next round sees.
            let _outcome = timeout(TRIM_TIMEOUT, partition.trim(start)).await;
        }
        {
            let _turn = self.chores.acquire().await;
            partition.purge_before(purge_end).await;
            // Deleting comes first, since it makes room for the rest.
            if has_files_to_delete(partition, &view()) {
                log.delete_below(partition.bounds().start).await?;
            }
            if view().is_roll_due() {
                log.roll().await?;
            }
        }
        if let Some(last) = view().compaction_due(log.first_unpurged()) {
            let _turn = self.compactions.acquire().await;
            partition.compact(&self.env, last.end.offset, config.delete_retention_ms()).await?;
        }
        Ok(())
    }
}
