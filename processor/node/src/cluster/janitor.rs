//! The leader's work after a job has changed: it fences the former owners, and deletes the topics that nothing uses.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use trift_client::TransactionalWriter;

use crate::catalog::{Change, Grant, Placement};
use crate::names::{self, Generation};
use crate::node::Node;
use crate::worker::Stop;

const TICK: Duration = Duration::from_millis(200);
/// A node that wakes from a pause can create a deleted job's topics again, and nothing in the catalog shows that.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const FENCED_AT_ONCE: usize = 16;

pub(crate) fn tidy_up(node: &Arc<Node>, stop: &Stop) {
    let (mut seen, mut swept) = (-1, None::<(BTreeSet<u64>, Instant)>);
    let tick = || {
        node.control.wait_for(TICK, |catalog| catalog.position != seen);
        let catalog = node.control.latest();
        seen = catalog.position;
        if catalog.newer_format.is_some() {
            return Ok(());
        }
        node.end_abandoned_queries(&catalog)?;
        if !node.peers.is_leader() {
            return Ok(());
        }
        if catalog.outdated_parts().next().is_some() {
            return retire_parts(node, stop);
        }
        let held = catalog.held_generations();
        if swept.as_ref().is_none_or(|(before, when)| *before != held || when.elapsed() > SWEEP_INTERVAL) {
            delete_topics(node)?;
            swept = Some((held, Instant::now()));
        }
        node.control.collect_garbage(&catalog)
    };
    stop.retry(tick, |error| tracing::warn!("former jobs are not being cleared away: {error}"));
}

/// A former owner may be paused in the middle of a step, or have died with a transaction open. Once it is fenced it
/// commits nothing more, as it finds its part changed before it takes the shard again.
fn retire_parts(node: &Node, stop: &Stop) -> Result<()> {
    let control = &node.control;
    let fenced = control.current()?;
    let mut ids = Vec::new();
    for (id, placed) in fenced.outdated_parts() {
        ids.extend((0..placed.seats.len()).map(|shard| Generation { job: placed.job.clone(), id }.shard(shard)));
    }
    for ids in ids.chunks(FENCED_AT_ONCE) {
        std::thread::scope(|scope| {
            let fence = |id: &String| TransactionalWriter::fence(&control.cluster, id, 1, stop.0.clone()).map(drop);
            let threads: Vec<_> = ids.iter().map(|id| scope.spawn(move || fence(id))).collect();
            threads.into_iter().try_for_each(|it| Ok::<_, anyhow::Error>(it.join().map_err(|_| anyhow!("a panic"))??))
        })?;
    }
    loop {
        let catalog = control.latest();
        let mut placement = Placement::clone(&catalog.placement);
        for (id, before) in fenced.outdated_parts() {
            let Some(placed) = placement.parts.get_mut(&id).filter(|it| it.revision == before.revision) else {
                continue;
            };
            match fenced.part(&before.job, id) {
                Some((_, part)) => {
                    placed.revision = part.revision;
                    placed.seats.iter_mut().flat_map(|seat| &mut seat.owner).for_each(|it| *it = Grant::to(it.node));
                }
                None => drop(placement.parts.remove(&id)),
            }
        }
        if control.swap(&catalog, &Change::Placement(&placement))? {
            return Ok(());
        }
    }
}

/// A generation is in the catalog before its topics are made. So topics that are listed before the catalog is
/// confirmed, and are absent from it, are of a former one.
fn delete_topics(node: &Node) -> Result<()> {
    let (admin, topics) = (&node.control.admin, node.control.admin.topics()?);
    let catalog = node.control.current()?;
    let held = catalog.held_generations();
    let former = topics.keys().filter_map(|topic| Generation::owning(topic)).filter(|it| !held.contains(&it.id));
    for generation in former.collect::<BTreeSet<_>>() {
        if names::is_query(&generation.job) {
            admin.delete_topics(&[&generation.dead_letter_topic()])?;
        } else if !catalog.jobs.contains_key(&generation.job)
            && let Err(error) = admin.delete_group(&names::group(&generation.job))
        {
            tracing::warn!("{error}");
        }
        admin.delete_topics(&[&generation.shuffle_topic(), &generation.changelog_topic()])?;
    }
    Ok(())
}
