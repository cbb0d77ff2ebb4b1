//! Fetches ahead of a reader: a thread for each broker that leads some of its partitions, and one that finds those.

mod fetching;
mod routing;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::batch::Batch;
use super::fetch::Terms;
use crate::cluster::{Cluster, Error, Partition};
use crate::wire::{Leader, TopicId};

/// Larger answers gain nothing, and fall out of the processor's caches.
const MAX_ANSWER_BYTES: usize = 4 << 20;
const MIN_ANSWER_BYTES: usize = 128 << 10;

/// Those of one partition come in the order of their offsets.
pub(super) enum Item {
    Batch(Batch),
    /// All before `offset` has been delivered. `is_end` says that this is the stable offset.
    Passed {
        offset: i64,
        is_end: bool,
    },
    Failure(Error),
}

/// What one answer gave, each item with its partition's place.
struct Delivery {
    items: Vec<(usize, Item)>,
    bytes: usize,
}

pub(super) struct Supply {
    cluster: Cluster,
    pub(super) partitions: Vec<Partition>,
    terms: Terms,
    wake: Box<dyn Fn() + Send + Sync>,
    is_closed: Arc<AtomicBool>,
    state: Mutex<State>,
    /// For the fetchers, and for the search.
    may_fetch: Condvar,
    lacks_leader: Condvar,
}

#[derive(Default)]
struct State {
    cursors: Vec<Cursor>,
    deliveries: VecDeque<Delivery>,
    queued_bytes: usize,
    /// The addresses that have a thread.
    fetchers: BTreeSet<String>,
    unreachable: Vec<String>,
    /// Counts the answers that had records.
    clock: u64,
}

#[derive(Default)]
struct Cursor {
    next_offset: i64,
    leader: Option<Leader>,
    highest_epoch: i32,
    /// How many searches in a row have named a leader of an earlier epoch.
    stale_answers: u32,
    /// As first seen.
    topic_id: TopicId,
    high_watermark: i64,
    has_met_end: bool,
    is_paused: bool,
    has_failed: bool,
    /// Counts its pauses, each of which voids the request that is under way.
    pauses: u64,
    /// A broker gives a batch of any size to the first partition that has one. So that takes turns.
    served_at: u64,
    largest_batch: usize,
}

impl Cursor {
    fn is_led_by(&self, address: &str) -> bool {
        !self.has_failed && self.leader.as_ref().is_some_and(|leader| leader.address == address)
    }

    fn lacks_leader(&self) -> bool {
        !self.has_failed && self.leader.is_none()
    }

    fn fail(&mut self, partition: &Partition, cause: String) -> Item {
        self.has_failed = true;
        Item::Failure(Error::new(format_args!("read {partition} at offset {}", self.next_offset), cause))
    }
}

impl Supply {
    pub(super) fn start(
        cluster: &Cluster,
        from: &[(Partition, i64)],
        memory_bytes: usize,
        wake: Box<dyn Fn() + Send + Sync>,
    ) -> io::Result<Arc<Self>> {
        // One answer is being read, one waits, and others are on their way.
        let max_bytes = (memory_bytes / 4).clamp(MIN_ANSWER_BYTES, MAX_ANSWER_BYTES);
        let (wait_ms, min_bytes) = if cluster.is_unhurried { (100, 64 << 10) } else { (500, 1) };
        let cursors = from
            .iter()
            .map(|&(_, next_offset)| Cursor { next_offset, highest_epoch: -1, ..Cursor::default() })
            .collect();
        let supply = Arc::new(Self {
            cluster: cluster.clone(),
            partitions: from.iter().map(|(partition, _)| partition.clone()).collect(),
            terms: Terms { max_wait: Duration::from_millis(wait_ms), min_bytes, max_bytes },
            wake,
            is_closed: Arc::default(),
            state: Mutex::new(State { cursors, ..State::default() }),
            may_fetch: Condvar::new(),
            lacks_leader: Condvar::new(),
        });
        let own = supply.clone();
        std::thread::Builder::new().name("find-leaders".into()).spawn(move || own.keep_routes())?;
        Ok(supply)
    }

    /// The threads end within a second or two.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        self.is_closed.store(true, Ordering::Relaxed);
        state.deliveries.clear();
        self.may_fetch.notify_all();
        self.lacks_leader.notify_all();
    }

    fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    /// The items of the next answer.
    pub(super) fn take(&self) -> Option<Vec<(usize, Item)>> {
        let mut state = self.state.lock();
        let delivery = state.deliveries.pop_front()?;
        state.queued_bytes -= delivery.bytes;
        self.may_fetch.notify_all();
        Some(delivery.items)
    }

    /// Drops what was fetched ahead, so that it takes no room from the others.
    pub(super) fn pause(&self, place: usize, position: i64) {
        let mut state = self.state.lock();
        state.deliveries.iter_mut().for_each(|delivery| delivery.items.retain(|(own, _)| *own != place));
        let cursor = &mut state.cursors[place];
        (cursor.is_paused, cursor.pauses, cursor.next_offset) = (true, cursor.pauses + 1, position);
        // Its failure may have been dropped too, and will then come again.
        (cursor.has_met_end, cursor.leader) = (false, cursor.leader.take().filter(|_| !cursor.has_failed));
        cursor.has_failed = false;
        self.lacks_leader.notify_all();
    }

    pub(super) fn resume(&self, place: usize) {
        self.state.lock().cursors[place].is_paused = false;
        self.may_fetch.notify_all();
    }

    pub(super) fn backlog(&self, positions: &[i64]) -> i64 {
        let state = self.state.lock();
        let active = state.cursors.iter().zip(positions).filter(|(cursor, _)| !cursor.is_paused);
        active.map(|(cursor, position)| cursor.high_watermark.saturating_sub(*position).max(0)).sum()
    }

    fn deliver(&self, state: &mut State, delivery: Delivery) {
        if !delivery.items.is_empty() && !self.is_closed() {
            state.queued_bytes += delivery.bytes;
            state.deliveries.push_back(delivery);
            (self.wake)();
        }
    }
}
