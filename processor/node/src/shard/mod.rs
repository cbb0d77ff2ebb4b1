//! One shard's thread: take the shard over, restore its state, then commit step after step.
//!
//! Safety rests on the transactional id. Taking it fences the former owner, and only then is the changelog read to its
//! end. After any failure everything uncommitted is dropped, and the shard is taken over afresh.

mod dead_letters;
mod outbox;
mod shuffle;
mod sources;
mod steps;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use trift_client::{Mark, Partition, Reader, TransactionalWriter};
use trift_dataflow::Changes;
use trift_sql::Plan;

use self::steps::Steps;
use crate::job::{Job, Phase, ShardStatus, Topology};
use crate::node::Node;
use crate::store::ShardStore;
use crate::worker::{Stop, waker};

/// Records taken from a reader at once, and so rows in a source's batch.
const FETCH_RECORDS: usize = 4096;
/// The producer's usual batch, which is below a broker's usual limit.
const PRODUCE_BATCH_BYTES: usize = 1_000_000;

/// The `max.message.bytes` of each topic that users own and the job writes. Read at each takeover, as it can change.
type BatchLimits = BTreeMap<String, usize>;

pub(crate) struct ShardContext {
    pub(crate) node: Arc<Node>,
    pub(crate) job: Arc<Job>,
    pub(crate) plan: Arc<Plan>,
    pub(crate) topology: Arc<Topology>,
    pub(crate) index: usize,
}

impl ShardContext {
    fn count(&self) -> usize {
        self.job.shards.len()
    }

    fn store(&self) -> &Arc<ShardStore> {
        &self.job.stores[self.index]
    }

    fn changelog(&self) -> Partition {
        Partition::new(&self.job.generation.changelog_topic(), self.index as i32)
    }

    fn publish(&self, change: impl FnOnce(&mut ShardStatus)) {
        self.job.shards[self.index].send_modify(change);
    }

    fn confirm_ownership(&self) -> Result<()> {
        ensure!(
            self.node.control.confirm_placement()?.holds(&self.job.generation),
            "the job has been deleted or replaced"
        );
        Ok(())
    }

    fn stop_serving(&self, error: Option<String>) {
        self.store().stop_serving();
        self.publish(|status| (status.phase, status.error) = (Phase::Starting, error));
    }
}

pub(crate) fn run(context: &ShardContext, stop: &Stop) {
    let name = format!("job {}, shard {}", context.job.name(), context.index);
    stop.retry(
        || own(context, stop),
        |error| {
            tracing::warn!("{name} will start again: {error}");
            context.stop_serving(Some(error));
        },
    );
    context.stop_serving(None);
    if let Err(error) = context.store().save() {
        tracing::warn!("{name}: {error:#}");
    }
}

fn own(context: &ShardContext, stop: &Stop) -> Result<()> {
    let limit = |topic: &String| anyhow::Ok((topic.clone(), context.node.control.admin.batch_limit(topic)?));
    let limits = context.topology.written.iter().map(limit).collect::<Result<_>>()?;
    let writer = fence(context, &limits, stop)?;
    context.publish(|status| status.phase = Phase::Restoring);
    restore(context, stop)?;
    Steps::open(context, writer, &limits)?.run(stop)
}

/// A node that has lost its shards must not fence their new owner, or else the two would take turns for ever. It can
/// be paused between asking and fencing, so it asks again before it commits anything that the new owner would miss.
fn fence(context: &ShardContext, limits: &BatchLimits, stop: &Stop) -> Result<TransactionalWriter> {
    let generation = &context.job.generation;
    let batch_bytes = limits.values().copied().fold(PRODUCE_BATCH_BYTES, usize::min);
    context.confirm_ownership()?;
    let writer = TransactionalWriter::fence(
        &context.node.control.cluster,
        &generation.shard(context.index),
        batch_bytes,
        stop.0.clone(),
    )?;
    context.confirm_ownership()?;
    for topic in limits.keys().chain([&generation.changelog_topic(), &generation.shuffle_topic()]) {
        writer.prepare_topic(topic)?;
    }
    Ok(writer)
}

/// Replays the changelog from the store's position to the high watermark, which fencing has made final.
fn restore(context: &ShardContext, stop: &Stop) -> Result<()> {
    let (control, store, changelog) = (&context.node.control, context.store(), context.changelog());
    let started = SystemTime::now();
    let end = control.admin.offsets(std::slice::from_ref(&changelog), Mark::HighWatermark)?[0];
    let start = store.begin_restore(started)?;
    ensure!(start <= end, "{changelog} has lost records of the job's state: delete the job and deploy it again");
    if start < end {
        tracing::info!(
            "job {}, shard {}: replaying changelog offsets {start} to {end}",
            context.job.name(),
            context.index
        );
        let mut reader = Reader::new(&control.cluster, vec![(changelog, start)], waker())?;
        while reader.positions()[0] < end {
            ensure!(!stop.is_asked(), "stopped while restoring");
            let (fetched, mut changes) = (reader.fetch(FETCH_RECORDS)?, Changes::default());
            fetched.records().iter().for_each(|record| changes.push(record.key().unwrap_or_default(), record.value()));
            let drained = !fetched.is_full();
            drop(fetched);
            store.apply(&changes, Some(reader.positions()[0]), context.node.state.cache_bytes_per_shard())?;
            if drained && reader.positions()[0] < end {
                std::thread::park_timeout(Duration::from_millis(200));
            }
        }
        // Anything beyond is another owner's, and may be half a transaction.
        ensure!(reader.positions()[0] == end, "another node has taken the shard over");
    }
    store.mark_current(started);
    Ok(())
}
