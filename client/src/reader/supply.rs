//! Fetches ahead of a reader: a thread for each broker that leads some of its partitions, and one that finds those.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::batch::{Batch, committed};
use super::fetch::{Answer, Link, Question, Terms};
use crate::cluster::{Cluster, Error, Partition};
use crate::wire::{Connection, Directory, Leader, TopicId, TopicRoutes, code};

/// Larger answers gain nothing, and fall out of the processor's caches.
const MAX_ANSWER_BYTES: usize = 4 << 20;
const MIN_ANSWER_BYTES: usize = 128 << 10;
const MIN_PARTITION_BYTES: usize = 16 << 10;
/// The first and the longest pause between searches for a leader.
const SEARCH_PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));
/// A leader that has been cut off from its cluster may not know that it was replaced.
const MAX_ROUTE_AGE: Duration = Duration::from_secs(300);
/// A broker that is behind names a former leader. If all go on doing so, they have been put back to a backup.
const MAX_STALE_ANSWERS: u32 = 12;
/// A broker that has just started may not know of a topic yet.
const MAX_ABSENCE: Duration = Duration::from_secs(10);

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
}

/// A partition's place, and how often it had been paused when it was asked for.
type Asked = (usize, u64);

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

    fn keep_routes(self: Arc<Self>) {
        let mut directory = Directory::new(&self.cluster, self.is_closed.clone());
        let topics = Vec::from_iter(BTreeSet::from_iter(self.partitions.iter().map(|it| it.topic.as_str())));
        let (mut absent_since, mut pause) = (BTreeMap::new(), SEARCH_PAUSES.0);
        while !self.is_closed() {
            match directory.topics(&topics) {
                Ok(routes) => self.route(&routes, &mut absent_since),
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => self.give_up(&cause),
                Err(_) => absent_since.clear(),
            }
            std::thread::sleep(pause);
            let (mut state, waiting_since) = (self.state.lock(), Instant::now());
            let is_routed = |state: &mut State| !self.is_closed() && !state.cursors.iter().any(Cursor::lacks_leader);
            self.lacks_leader.wait_while_for(&mut state, is_routed, MAX_ROUTE_AGE);
            state.unreachable.drain(..).for_each(|address| directory.suspect(&address));
            let is_same_trouble = waiting_since.elapsed() < SEARCH_PAUSES.1;
            pause = if is_same_trouble { (2 * pause).min(SEARCH_PAUSES.1) } else { SEARCH_PAUSES.0 };
        }
    }

    fn route(self: &Arc<Self>, routes: &BTreeMap<String, TopicRoutes>, absent_since: &mut BTreeMap<usize, Instant>) {
        let (state, mut items) = (&mut *self.state.lock(), Vec::new());
        for (place, (partition, cursor)) in self.partitions.iter().zip(&mut state.cursors).enumerate() {
            let Some(topic) = routes.get(&partition.topic).filter(|_| !cursor.has_failed) else { continue };
            let is_absent = topic.error == code::UNKNOWN_TOPIC_OR_PARTITION
                || topic.error == code::NONE && !topic.leaders.contains_key(&partition.index);
            let since = absent_since.remove(&place).unwrap_or_else(Instant::now);
            absent_since.extend(is_absent.then_some((place, since)));
            let routed = match is_absent && since.elapsed() > MAX_ABSENCE {
                true => Err("there is no such partition".into()),
                false => cursor.follow(topic, partition.index),
            };
            let started = routed.and_then(|()| match &cursor.leader {
                Some(Leader { address, .. }) if !state.fetchers.contains(address) => {
                    let (own, led) = (self.clone(), address.clone());
                    let thread = std::thread::Builder::new().name("fetch".into()).spawn(move || own.fetch_from(&led));
                    thread.map(|_| _ = state.fetchers.insert(address.clone())).map_err(|cause| cause.to_string())
                }
                _ => Ok(()),
            });
            items.extend(started.err().map(|cause| (place, cursor.fail(partition, cause))));
        }
        self.deliver(state, Delivery { items, bytes: 0 });
        self.may_fetch.notify_all();
    }

    fn give_up(&self, cause: &io::Error) {
        let state = &mut *self.state.lock();
        let stranded = state.cursors.iter_mut().enumerate().filter(|(_, cursor)| cursor.lacks_leader());
        let items = stranded.map(|(place, cursor)| (place, cursor.fail(&self.partitions[place], cause.to_string())));
        let items = items.collect();
        self.deliver(state, Delivery { items, bytes: 0 });
    }

    fn fetch_from(&self, address: &str) {
        let open = || {
            let patience = self.cluster.answer_timeout + self.terms.max_wait;
            Link::new(Connection::open_until(&self.cluster, address, patience, self.is_closed.clone())?)
        };
        let mut kept = None;
        while let Some((asked, questions)) = self.next_questions(address) {
            let fetched = kept.take().map_or_else(open, Ok).and_then(|mut link| {
                let answers = link.fetch(&questions, self.terms)?;
                kept = Some(link);
                Ok(answers)
            });
            let state = &mut *self.state.lock();
            let Ok((answers, bytes)) = fetched else {
                state.cursors.iter_mut().filter(|it| it.is_led_by(address)).for_each(|cursor| cursor.leader = None);
                state.unreachable.push(address.to_owned());
                self.lacks_leader.notify_all();
                continue;
            };
            let mut items = Vec::new();
            for (question, answer) in answers {
                let ((place, pauses), offset) = (asked[question], questions[question].offset);
                // While its leader changed, two threads may have asked for the same records.
                if (state.cursors[place].pauses, state.cursors[place].next_offset) == (pauses, offset) {
                    items.extend(self.accept(state, place, answer).into_iter().map(|item| (place, item)));
                }
            }
            self.deliver(state, Delivery { items, bytes });
        }
    }

    /// Waits until there is room. `None` ends the thread.
    fn next_questions(&self, address: &str) -> Option<(Vec<Asked>, Vec<Question<'_>>)> {
        let mut state = self.state.lock();
        let mut places = Vec::new();
        while places.is_empty() {
            if self.is_closed() || !state.cursors.iter().any(|cursor| cursor.is_led_by(address)) {
                state.fetchers.remove(address);
                return None;
            }
            let is_wanted = |&place: &usize| state.cursors[place].is_led_by(address) && !state.cursors[place].is_paused;
            places.extend((0..state.cursors.len()).filter(is_wanted));
            if places.is_empty() || state.queued_bytes >= self.terms.max_bytes {
                places.clear();
                self.may_fetch.wait(&mut state);
            }
        }
        places.sort_by_key(|&place| state.cursors[place].served_at);
        let share = (self.terms.max_bytes / places.len()).max(MIN_PARTITION_BYTES);
        let ask = |place: usize| {
            let (cursor, partition) = (&state.cursors[place], &self.partitions[place]);
            let (topic_id, offset) = (cursor.topic_id, cursor.next_offset);
            let leader_epoch = cursor.leader.as_ref().map_or(-1, |leader| leader.epoch);
            let max_bytes = share.max(cursor.largest_batch).min(self.terms.max_bytes);
            ((place, cursor.pauses), Question { partition, topic_id, leader_epoch, offset, max_bytes })
        };
        Some(places.into_iter().map(ask).unzip())
    }

    fn accept(&self, state: &mut State, place: usize, answer: Answer) -> Vec<Item> {
        let (cursor, partition) = (&mut state.cursors[place], &self.partitions[place]);
        let found = match answer.error {
            code::NONE => committed(answer.records, cursor.next_offset, answer.aborted),
            code::OFFSET_OUT_OF_RANGE => Err(Error::OUT_OF_RANGE.into()),
            error if code::is_passing(error) => {
                cursor.leader = None;
                self.lacks_leader.notify_all();
                return Vec::new();
            }
            error => Err(code::explain(error)),
        };
        let found = match found {
            Ok(found) => found,
            Err(cause) => return vec![cursor.fail(partition, cause)],
        };
        let (offset, is_end) = (found.next_offset, found.next_offset >= answer.stable_offset);
        let (has_moved, is_news) = (offset > cursor.next_offset, is_end && !cursor.has_met_end);
        if has_moved {
            state.clock += 1;
            (cursor.served_at, cursor.largest_batch) = (state.clock, 0);
        }
        cursor.largest_batch = cursor.largest_batch.max(found.largest_bytes);
        (cursor.next_offset, cursor.high_watermark) = (offset, answer.high_watermark);
        cursor.has_met_end |= is_end;
        let passed = (has_moved || is_news).then_some(Item::Passed { offset, is_end });
        found.batches.into_iter().map(Item::Batch).chain(passed).collect()
    }

    fn deliver(&self, state: &mut State, delivery: Delivery) {
        if !delivery.items.is_empty() && !self.is_closed() {
            state.queued_bytes += delivery.bytes;
            state.deliveries.push_back(delivery);
            (self.wake)();
        }
    }
}

impl Cursor {
    fn follow(&mut self, topic: &TopicRoutes, index: i32) -> Result<(), String> {
        match topic.error {
            code::NONE if ![self.topic_id, topic.id].contains(&TopicId::default()) && self.topic_id != topic.id => {
                Err("its topic was deleted and made again".into())
            }
            code::NONE => {
                self.topic_id = self.topic_id.max(topic.id);
                let named = topic.leaders.get(&index).cloned().flatten();
                let is_stale = named.as_ref().is_some_and(|leader| leader.epoch < self.highest_epoch);
                self.stale_answers = if is_stale { self.stale_answers + 1 } else { 0 };
                if let Some(leader) = named.filter(|_| !is_stale || self.stale_answers > MAX_STALE_ANSWERS) {
                    (self.highest_epoch, self.leader) = (leader.epoch, Some(leader));
                }
                Ok(())
            }
            error if code::is_passing(error) => Ok(()),
            error => Err(code::explain(error)),
        }
    }

    fn fail(&mut self, partition: &Partition, cause: String) -> Item {
        self.has_failed = true;
        Item::Failure(Error::new(format_args!("read {partition} at offset {}", self.next_offset), cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_former_leader_is_followed_only_once_every_answer_names_it() {
        let led_in = |epoch| {
            let leaders = [(0, Some(Leader { address: "broker".into(), epoch }))].into();
            TopicRoutes { error: code::NONE, id: [1; 16], leaders }
        };
        let mut cursor = Cursor::default();
        cursor.follow(&led_in(5), 0).unwrap();
        cursor.leader = None;
        for _ in 0..MAX_STALE_ANSWERS {
            cursor.follow(&led_in(4), 0).unwrap();
            assert!(cursor.lacks_leader());
        }
        cursor.follow(&led_in(4), 0).unwrap();
        assert!(cursor.is_led_by("broker"));
        assert!(cursor.follow(&TopicRoutes { id: [2; 16], ..led_in(9) }, 0).is_err());
    }
}
