//! Makes the node run the shards that the catalog gives it, and removes the state that it no longer needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use crate::catalog::{Catalog, Grant};
use crate::job;
use crate::names::{Generation, is_query};
use crate::node::Node;
use crate::shard;
use crate::worker::{Stop, Worker};

/// How often it looks for a request to stop.
const TICK: Duration = Duration::from_millis(200);
/// The same, while a shard's next duty waits for its last to end.
const HANDOVER_TICK: Duration = Duration::from_millis(5);
/// State that is neither run nor followed here is kept this long, in case its shard comes back.
const IDLE_STATE_LIFE: Duration = Duration::from_secs(10 * 60);

type ShardId = (Generation, usize);

/// The grant under which a shard is owned here, or `None` where it is followed.
type Duty = Option<Grant>;

pub(crate) fn supervise(node: &Arc<Node>, stop: &Stop) {
    let mut supervisor =
        Supervisor { node, shards: BTreeMap::new(), stewards: BTreeMap::new(), idle_since: BTreeMap::new(), seen: -1 };
    stop.retry(|| supervisor.settle(), |error| tracing::warn!("{error}"));
    Worker::stop_all(
        supervisor.shards.into_values().map(|(_, worker)| worker).chain(supervisor.stewards.into_values()),
    );
}

struct Supervisor<'a> {
    node: &'a Arc<Node>,
    shards: BTreeMap<ShardId, (Duty, Worker)>,
    stewards: BTreeMap<String, Worker>,
    idle_since: BTreeMap<ShardId, Instant>,
    /// The position of the last catalog.
    seen: i64,
}

impl Supervisor<'_> {
    fn settle(&mut self) -> Result<()> {
        let is_handing_over = self.shards.values().any(|(_, worker)| worker.is_stopping());
        let tick = if is_handing_over { HANDOVER_TICK } else { TICK };
        self.node.control.wait_for(tick, |catalog| catalog.position != self.seen);
        let catalog = self.node.control.latest();
        if catalog.newer_format.is_some() {
            self.seen = catalog.position;
            self.shards.clear();
            return Ok(());
        }
        if std::mem::replace(&mut self.seen, catalog.position) != catalog.position {
            self.shards.values().map(|(_, worker)| worker).chain(self.stewards.values()).for_each(Worker::wake);
        }
        self.renew_a_failed_disk();
        let started = self.run_shards(&catalog);
        self.run_stewards(&catalog)?;
        self.discard_state(&catalog).and(started)
    }

    /// All shards start again on an empty database. While none can be made, they keep failing with the cause.
    fn renew_a_failed_disk(&mut self) {
        let Err(failure) = self.node.state.check() else { return };
        if self.node.has_just_renewed_its_disk() {
            return;
        }
        tracing::warn!("discarding the local state, which the changelogs will restore: {failure}");
        *self.node.disk_failure.lock() = Some(Instant::now());
        if let Err(error) = self.node.state.renew() {
            return tracing::warn!("cannot make new local state, and will try again in a minute: {error:#}");
        }
        self.node.shards.lock().clear();
        self.idle_since.clear();
        self.shards.values().for_each(|(_, worker)| worker.ask_to_stop());
    }

    fn duties(&self, catalog: &Catalog) -> BTreeMap<ShardId, Duty> {
        let (own_id, mut duties) = (self.node.peers.own_id, BTreeMap::new());
        for (name, part) in catalog.jobs.iter().flat_map(|(name, job)| job.parts.iter().map(move |part| (name, part))) {
            let seats = catalog.placement.parts.get(&part.generation).into_iter().flat_map(|placed| &placed.seats);
            for (index, seat) in seats.enumerate().take(part.shards) {
                if seat.holders().any(|node| node == own_id) {
                    duties.insert((part.of(name), index), catalog.grant(part, index).filter(|it| it.node == own_id));
                }
            }
        }
        duties
    }

    /// A shard has one thread at a time. One that is slow to stop holds up no other shard.
    fn run_shards(&mut self, catalog: &Catalog) -> Result<()> {
        let duties = self.duties(catalog);
        self.node.memory.divide_among(duties.len());
        self.shards.retain(|_, (_, worker)| !worker.is_finished());
        for (id, (duty, worker)) in &self.shards {
            if duties.get(id) != Some(duty) {
                worker.ask_to_stop();
            }
        }
        let mut outcome = Ok(());
        for ((generation, index), duty) in duties {
            let id = (generation.clone(), index);
            let Some((job, part)) = catalog.part(&generation.job, generation.id) else { continue };
            if !self.shards.contains_key(&id) {
                let (node, part) = (self.node.clone(), self.node.part(&generation.job, job, part));
                let local = match node.open_shard(&generation, index) {
                    Ok(local) => local,
                    Err(error) => {
                        outcome = Err(error.context("cannot make a shard's local store"));
                        continue;
                    }
                };
                let run = move |stop: &Stop| shard::run(&shard::Post { node, part, index, local }, duty, stop);
                self.idle_since.remove(&id);
                self.shards.insert(id, (duty, Worker::spawn(format!("shard-{index}"), run)?));
            }
        }
        outcome
    }

    fn run_stewards(&mut self, catalog: &Catalog) -> Result<()> {
        self.stewards.retain(|name, _| catalog.jobs.contains_key(name));
        for name in catalog.jobs.keys() {
            if !self.stewards.contains_key(name) {
                let (node, job) = (self.node.clone(), name.clone());
                self.stewards
                    .insert(name.clone(), Worker::spawn("job".into(), move |stop| job::steward(&node, &job, stop))?);
            }
        }
        self.node.parts.lock().retain(|&(generation, revision), known| {
            catalog.part(&known.generation.job, generation).is_some_and(|(_, part)| part.revision <= revision)
        });
        Ok(())
    }

    fn discard_state(&mut self, catalog: &Catalog) -> Result<()> {
        let stored = self.node.shards.lock().clone();
        for (id, shard) in stored.into_iter().filter(|(id, _)| !self.shards.contains_key(id)) {
            let (generation, index) = &id;
            let is_gone = catalog.part(&generation.job, generation.id).is_none();
            if is_gone || self.idle_since.get(&id).is_some_and(|since| since.elapsed() > IDLE_STATE_LIFE) {
                self.node.shards.lock().remove(&id);
                self.idle_since.remove(&id);
                match is_query(&generation.job) {
                    true => shard.store.discard(SystemTime::now())?,
                    false => self.node.state.delete(&generation.shard(*index))?,
                }
            } else if let std::collections::btree_map::Entry::Vacant(slot) = self.idle_since.entry(id) {
                slot.insert(Instant::now());
                shard.store.retire()?;
            }
        }
        Ok(())
    }
}
