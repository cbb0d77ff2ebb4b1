//! The thread that finds the partitions' leaders, and starts a fetcher for each.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Cursor, Delivery, State, Supply};
use crate::wire::{Directory, Leader, TopicId, TopicRoutes, code};

/// The first and the longest pause between searches for a leader.
const SEARCH_PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));
/// A leader that has been cut off from its cluster may not know that it was replaced.
const MAX_ROUTE_AGE: Duration = Duration::from_secs(300);
/// A broker that is behind names a former leader. If all go on doing so, they have been put back to a backup.
const MAX_STALE_ANSWERS: u32 = 12;
/// A broker that has just started may not know of a topic yet.
const MAX_ABSENCE: Duration = Duration::from_secs(10);

impl Supply {
    pub(super) fn keep_routes(self: Arc<Self>) {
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
