//! What follows from a job's committed positions, and need not hold up its steps. An idle job sends no request.
//!
//! Neither chore needs fencing. A node that has lost its shards commits nothing more, so it can only trim too little,
//! or show an offset that is too old.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use trift_client::{Admin, Cluster, GroupOffsets, Partition};

use super::Job;
use crate::names;
use crate::worker::Stop;

const TRIM_INTERVAL: Duration = Duration::from_secs(5);
const OFFSETS_INTERVAL: Duration = Duration::from_secs(1);

/// Deletes the records below the resume offset in each shard's committed state. That offset only rises, and every later
/// owner of the shard starts from it or beyond. `partitions` has one for each shard.
pub(super) fn trim_shuffle(job: &Job, partitions: &[Partition], admin: &Admin, stop: &Stop) {
    let mut trimmed = vec![0; partitions.len()];
    repeat(job, TRIM_INTERVAL, "its shuffle grows", stop, || {
        let bounds: Vec<i64> = job.shards.iter().map(|shard| shard.borrow().shuffle_resume_offset).collect();
        let moved = (0..partitions.len()).filter(|&shard| bounds[shard] > trimmed[shard]);
        admin.delete_records(&moved.map(|shard| (partitions[shard].clone(), bounds[shard])).collect::<Vec<_>>())?;
        trimmed = bounds;
        Ok(())
    });
}

/// Copies the positions in `sources` to the job's group, for Kafka's lag tools. The job never reads them back.
pub(super) fn show_offsets(job: &Job, sources: &[Partition], cluster: &Cluster, stop: &Stop) {
    let sources = BTreeSet::from_iter(sources);
    let (mut group, mut shown) = (None, BTreeMap::new());
    repeat(job, OFFSETS_INTERVAL, "lag tools see old offsets", stop, || {
        let mut positions: BTreeMap<_, _> =
            job.shards.iter().flat_map(|shard| shard.borrow().positions.clone()).collect();
        positions.retain(|partition, _| sources.contains(partition));
        if positions != shown {
            let group = match &mut group {
                Some(group) => group,
                None => group.insert(GroupOffsets::new(cluster, &names::group(job.name()))?),
            };
            group.commit(positions.iter().map(|(partition, &offset)| (partition, offset)))?;
            shown = positions;
        }
        Ok(())
    });
}

/// Warns once for a run of failures: a broker that forbids the chore would say so in every round.
fn repeat(job: &Job, interval: Duration, consequence: &str, stop: &Stop, mut chore: impl FnMut() -> Result<()>) {
    let mut is_failing = false;
    stop.sleep(interval);
    while !stop.is_asked() {
        match chore() {
            Ok(()) => is_failing = false,
            Err(error) if is_failing => tracing::debug!("job {}: {error}", job.name()),
            Err(error) => {
                is_failing = true;
                tracing::warn!("job {}: {consequence} for now: {error}", job.name());
            }
        }
        stop.sleep(interval);
    }
}
