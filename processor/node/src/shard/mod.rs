//! One shard's thread. An owner takes the shard over, restores its state, and then commits step after step.
//!
//! Safety rests on the transactional id. Taking it fences the former owner, and only then is the changelog read to its
//! end. After any failure everything uncommitted is dropped, and the shard is taken over afresh.

pub(crate) mod changelog;
mod dead_letters;
mod file_sink;
mod meter;
mod outbox;
mod records;
mod rhythm;
mod seed;
mod shuffle;
mod snapshot;
mod sources;
mod standby;
mod steps;
mod sweeper;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use trift_client::{Cluster, Mark, Partition, TransactionalWriter};
use trift_sql::Plan;

use self::changelog::Replay;
use self::steps::Steps;
use crate::catalog::{Grant, PartRecord};
use crate::crash;
use crate::job::{Part, Phase, ShardFigures, ShardStatus, Topology};
use crate::node::{LocalShard, Node, unix_ms};
use crate::store::ShardStore;
use crate::worker::Stop;

/// Records taken from a reader at once, and so rows in a source's batch.
const FETCH_RECORDS: usize = 4096;
/// The producer's usual batch, which is below a broker's usual limit.
const PRODUCE_BATCH_BYTES: usize = 1_000_000;

/// The `max.message.bytes` of each topic that users own and the job writes. Read at each takeover, as it can change.
type BatchLimits = BTreeMap<String, usize>;

/// A shard on this node.
#[derive(Clone)]
pub(crate) struct Post {
    pub(crate) node: Arc<Node>,
    pub(crate) part: Arc<Part>,
    pub(crate) index: usize,
    pub(crate) local: Arc<LocalShard>,
}

/// One attempt to run a shard that is this node's.
pub(crate) struct ShardContext {
    post: Post,
    grant: Grant,
    record: PartRecord,
    plan: Arc<Plan>,
    topology: Arc<Topology>,
}

impl std::ops::Deref for ShardContext {
    type Target = Post;

    fn deref(&self) -> &Post {
        &self.post
    }
}

impl Post {
    fn job(&self) -> &str {
        &self.part.generation.job
    }

    fn count(&self) -> usize {
        self.part.shards
    }

    fn store(&self) -> &Arc<ShardStore> {
        &self.local.store
    }

    fn changelog(&self) -> Partition {
        self.part.generation.changelog(self.index)
    }

    fn publish(&self, change: impl FnOnce(&mut ShardStatus)) {
        change(&mut self.local.status.lock());
        self.node.news.send_replace(());
    }

    /// Stops answering reads, and forgets all that was said but the counts.
    fn reset(&self, grant: Option<Grant>, error: Option<String>) {
        self.store().stop_serving();
        self.publish(|status| {
            let ShardStatus { dead_letters, records_read, commits, .. } = *status;
            *status = ShardStatus { grant, error, dead_letters, records_read, commits, ..ShardStatus::default() };
        });
    }

    /// Gives the part's record, if the brokers say that the grant still holds.
    fn confirm(&self, grant: Grant) -> Result<PartRecord> {
        let (catalog, generation) = (self.node.control.current()?, &self.part.generation);
        let part = catalog.part(&generation.job, generation.id).map(|(_, part)| part);
        part.filter(|part| catalog.grant(part, self.index) == Some(grant)).cloned().context("the shard has been moved")
    }

    fn end_of(&self, changelog: &Partition) -> Result<i64> {
        Ok(self.node.control.admin.offsets(std::slice::from_ref(changelog), Mark::HighWatermark)?[0])
    }

    fn replay(&self, changelog: Partition, from: i64) -> Result<Replay> {
        Replay::new(&self.node.control.cluster, changelog, from, self.node.memory.share().fetched)
    }

    /// Replays what the store lacks. If its state does not provably stem from this changelog, that is everything.
    fn resume(&self, cluster: &Cluster, end: i64, stop: &Stop) -> Result<Replay> {
        let (store, changelog) = (self.store(), self.changelog());
        let replay = |from| Replay::new(cluster, changelog.clone(), from, self.node.memory.share().fetched);
        let Some(anchor) = store.begin_restore(SystemTime::now())? else { return replay(0) };
        // Its topic has been deleted. Starting from nothing would write all output again.
        ensure!(end > 0, "{changelog} has lost the job's state: replay the job, or start it from a savepoint");
        if anchor.offset < end {
            let mut tail = replay(anchor.offset)?;
            if tail.starts_with(anchor, stop)? {
                return Ok(tail);
            }
        }
        let (job, shard, offset) = (self.job(), self.index, anchor.offset);
        tracing::info!(job, shard, "discarding local state, as its last record is not at changelog offset {offset}");
        store.discard(SystemTime::now())?;
        replay(0)
    }
}

impl ShardContext {
    /// How many of the `usual` rows it takes at once: fewer after each overflow, down to one.
    fn portion(&self, usual: usize) -> usize {
        usual.checked_shr(self.local.overflows.load(Ordering::Relaxed).saturating_mul(3)).unwrap_or(0).max(1)
    }

    /// After a calm spell it takes more rows again, for which the steps must be opened anew.
    fn forgives_overflow(&self, calm: Duration) -> bool {
        const SPELL: Duration = Duration::from_secs(300);
        /// More change nothing, as it then takes one row at a time.
        const MOST: u32 = 7;
        let lower = |overflows: u32| overflows.min(MOST).checked_sub(1);
        calm > SPELL && self.local.overflows.fetch_update(Ordering::Relaxed, Ordering::Relaxed, lower).is_ok()
    }

    /// For one of its sources' readers, or its shuffle's.
    fn reader_bytes(&self) -> usize {
        self.node.memory.share().fetched / (self.plan.sources.len() + 1)
    }
}

/// Owns the shard under `grant`, or without one follows it, until it is stopped.
pub(crate) fn run(post: &Post, grant: Option<Grant>, stop: &Stop) {
    post.reset(grant, None);
    *post.local.figures.lock() = ShardFigures { grant, since_ms: unix_ms(), ..ShardFigures::default() };
    stop.retry(
        || grant.map_or_else(|| standby::follow(post, stop), |grant| own(post, grant, stop)),
        |error| {
            tracing::warn!(job = post.job(), shard = post.index, "a shard will start again: {error}");
            post.node.tallies.restarted(post.job());
            post.reset(grant, Some(error));
        },
    );
    post.reset(None, None);
    if let Err(error) = post.store().save() {
        tracing::warn!(job = post.job(), shard = post.index, "{error:#}");
    }
}

/// Returns when it is stopped, when the part's topics have changed, or to take more rows at a time.
fn own(post: &Post, grant: Grant, stop: &Stop) -> Result<()> {
    let record = post.confirm(grant)?;
    let (plan, topology) = post.part.prepare(&post.node)?;
    let context = &ShardContext { post: post.clone(), grant, record, plan, topology };
    let limit = |topic: &String| anyhow::Ok((topic.clone(), post.node.control.admin.batch_limit(topic)?));
    let limits = context.topology.written.iter().map(limit).collect::<Result<_>>()?;
    let mut writer = fence(context, &limits, stop)?;
    crash::point("fenced");
    post.publish(|status| status.phase = Phase::Restoring);
    let started = SystemTime::now();
    restore(context, stop)?;
    crash::point("restored");
    seed::take(context, &mut writer, stop)?;
    post.store().mark_current(started, Some(grant));
    Steps::open(context, writer, &limits)?.run(stop).map_err(|error| match error.downcast_ref() {
        Some(trift_dataflow::Error::TooLarge(excess)) => {
            post.local.overflows.fetch_add(1, Ordering::Relaxed);
            anyhow::anyhow!("{excess}. If fewer rows at a time do not help, the processor needs more memory")
        }
        _ => error,
    })
}

/// A node that has lost its shards must not fence their new owner, or else the two would take turns for ever. It can
/// be paused between asking and fencing, so it asks again before it commits anything that the new owner would miss.
fn fence(context: &ShardContext, limits: &BatchLimits, stop: &Stop) -> Result<TransactionalWriter> {
    let (generation, cluster) = (&context.part.generation, &context.node.control.cluster);
    let batch_bytes = limits.values().copied().fold(PRODUCE_BATCH_BYTES, usize::min);
    let writer = TransactionalWriter::fence(cluster, &generation.shard(context.index), batch_bytes, stop.0.clone())?;
    context.confirm(context.grant)?;
    Ok(writer)
}

/// Replays the changelog from the store's position to the high watermark, which fencing has made final.
fn restore(context: &ShardContext, stop: &Stop) -> Result<()> {
    const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
    let (store, end, post) = (context.store(), context.end_of(&context.changelog())?, &context.post);
    if end == 0 && store.begin_restore(SystemTime::now())?.is_none() {
        return Ok(());
    }
    let mut replay = post.resume(&post.node.control.cluster, end, stop)?;
    let (start, mut logged) = (store.offset(), Instant::now());
    tracing::info!(job = post.job(), shard = post.index, "replaying changelog offsets {start} to {end}");
    while let Some(changes) = replay.next_before(end, stop)? {
        store.apply(&changes, replay.last(), context.node.memory.share().unsaved)?;
        context.publish(|status| status.restored = (replay.position() - start, end - start));
        if logged.elapsed() > PROGRESS_INTERVAL {
            tracing::info!(
                job = post.job(),
                shard = post.index,
                "{}% restored",
                100 * (replay.position() - start) / (end - start)
            );
            logged = Instant::now();
        }
        crash::point("restoring");
    }
    // Anything beyond is another owner's, and may be half a transaction.
    ensure!(replay.position() == end, "another node has taken the shard over");
    Ok(())
}
