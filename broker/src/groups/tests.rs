//! Rebalances on a fake clock, and offsets against transactions.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::expiry::RETENTION_MS;
use super::*;
use crate::coordinator::{Machine, Origin};
use crate::types::{Offset, Outcome, Uuid};

const SESSION_SECONDS: u64 = 10;
const REBALANCE_SECONDS: u64 = 30;

/// One group. A member's name is its id, and one that starts with `static` is static.
struct Story {
    group: Membership,
    now: Instant,
    effects: Effects,
    tickets: u64,
}

fn claim(member_id: &str, generation: i32) -> Claim<'_> {
    Claim { generation, member_id, instance_id: member_id.starts_with("static").then_some("instance") }
}

impl Story {
    fn new() -> Self {
        Self { group: Membership::default(), now: Instant::now(), effects: Effects::default(), tickets: 0 }
    }

    /// A stable group in generation 2, led by `a`.
    fn of_two() -> Self {
        let mut story = Self::new();
        for (name, arrival) in [("a", Arrival::New), ("b", Arrival::New), ("a", Arrival::Known)] {
            story.join(name, arrival, &["range"]).unwrap();
        }
        story.sync("a", 2).unwrap();
        story
    }

    fn join(&mut self, name: &str, arrival: Arrival, protocols: &[&str]) -> Result<Ticket, ErrorCode> {
        let profile = Profile {
            id: name.to_owned(),
            instance_id: claim(name, 0).instance_id.map(str::to_owned),
            client_id: String::new(),
            client_host: String::new(),
            session_timeout: Duration::from_secs(SESSION_SECONDS),
            rebalance_timeout: Duration::from_secs(REBALANCE_SECONDS),
            protocols: protocols.iter().map(|protocol| (protocol.to_string(), Bytes::new())).collect(),
        };
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        self.group.join(self.now, ticket, ("consumer".to_owned(), profile), arrival, &mut self.effects).map(|()| ticket)
    }

    /// A leader assigns each member its own name.
    fn sync(&mut self, name: &str, generation: i32) -> Result<Ticket, ErrorCode> {
        let assignments = self.members().into_iter().map(|id| (id.clone(), id.into())).collect();
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        self.group.sync(self.now, ticket, claim(name, generation), assignments, &mut self.effects).map(|()| ticket)
    }

    fn heartbeat(&mut self, name: &str, generation: i32) -> Result<(), ErrorCode> {
        self.group.heartbeat(self.now, claim(name, generation))
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.group.tick(self.now, &mut self.effects);
    }

    fn answer(&self, ticket: Ticket) -> Option<Result<Roster, ErrorCode>> {
        self.effects.answers.iter().find(|(answered, _)| *answered == ticket).map(|(_, answer)| answer.clone())
    }

    fn members(&self) -> Vec<String> {
        self.group.roster().members.into_iter().map(|(profile, _)| profile.id).collect()
    }
}

#[test]
fn a_newcomer_waits_for_the_others_and_then_for_the_leader() {
    let mut story = Story::new();
    assert_eq!(story.join("a", Arrival::NewUnconfirmed, &["range"]), Err(ErrorCode::MEMBER_ID_REQUIRED));
    let first = story.join("a", Arrival::Known, &["range"]).unwrap();
    assert_eq!(story.answer(first).unwrap().unwrap().generation, 1, "a first join does not wait");

    let newcomer = story.join("b", Arrival::New, &["range"]).unwrap();
    assert_eq!(story.answer(newcomer), None);
    assert_eq!(story.heartbeat("a", 1), Err(ErrorCode::REBALANCE_IN_PROGRESS));
    let leader = story.join("a", Arrival::Known, &["range"]).unwrap();
    assert_eq!([leader, newcomer].map(|ticket| story.answer(ticket).unwrap().unwrap().members.len()), [2, 0]);

    let follower = story.sync("b", 2).unwrap();
    assert!(story.answer(follower).is_none() && story.effects.store.is_none());
    story.sync("a", 2).unwrap();
    assert_eq!(story.answer(follower).unwrap().unwrap().members[0].1, "b");
    assert_eq!(story.effects.store, Some(story.group.roster()));
    assert_eq!(story.heartbeat("a", 1), Err(ErrorCode::ILLEGAL_GENERATION));
}

#[test]
fn a_silent_member_is_dropped_when_its_session_ends() {
    let mut story = Story::of_two();
    story.wait(SESSION_SECONDS - 1);
    assert_eq!(story.heartbeat("b", 2), Ok(()));
    story.wait(1);
    assert_eq!(story.heartbeat("a", 2), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    let rejoined = story.join("b", Arrival::Known, &["range"]).unwrap();
    assert_eq!(story.answer(rejoined).unwrap().unwrap().leader, "b");
}

#[test]
fn a_member_that_heartbeats_and_never_rejoins_is_dropped_at_the_deadline() {
    let mut story = Story::of_two();
    let rejoined = story.join("a", Arrival::Known, &["range"]).unwrap();
    for _ in 0..REBALANCE_SECONDS {
        assert_eq!(story.heartbeat("b", 2), Err(ErrorCode::REBALANCE_IN_PROGRESS));
        story.wait(1);
    }
    assert_eq!(story.answer(rejoined).unwrap().unwrap().generation, 3);
    assert_eq!(story.members(), ["a"]);
}

#[test]
fn a_followers_repeated_join_causes_no_rebalance() {
    let mut story = Story::of_two();
    let repeated = story.join("b", Arrival::Known, &["range"]).unwrap();
    assert_eq!(story.answer(repeated).unwrap().unwrap().generation, 2);
    assert_eq!(story.heartbeat("a", 2), Ok(()));
}

#[test]
fn the_shared_protocol_with_most_votes_wins() {
    let mut story = Story::new();
    story.join("a", Arrival::New, &["range", "sticky"]).unwrap();
    story.join("b", Arrival::New, &["own", "sticky", "range"]).unwrap();
    story.join("c", Arrival::New, &["sticky", "range"]).unwrap();
    assert_eq!(story.join("d", Arrival::New, &["own"]), Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL));
    story.join("a", Arrival::Known, &["range", "sticky"]).unwrap();
    assert_eq!(story.group.roster().protocol, "sticky");
}

#[test]
fn a_static_member_that_restarts_fences_its_predecessor() {
    let mut story = Story::new();
    story.join("static-old", Arrival::New, &["range"]).unwrap();
    story.join("static-new", Arrival::New, &["range"]).unwrap();
    assert_eq!(story.members(), ["static-new"]);
    assert_eq!(story.heartbeat("static-old", 1), Err(ErrorCode::FENCED_INSTANCE_ID));
}

#[test]
fn only_current_members_commit_while_there_are_any() {
    let Story { mut group, now, .. } = Story::of_two();
    assert_eq!(group.admit_commit(now, claim("a", 2), false), Ok(()));
    assert_eq!(group.admit_commit(now, claim("a", 1), true), Err(ErrorCode::ILLEGAL_GENERATION));
    assert_eq!(group.admit_commit(now, claim("", -1), false), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_eq!(group.admit_commit(now, claim("", -1), true), Ok(()), "old clients send no member in a transaction");
    assert_eq!(Membership::default().admit_commit(now, claim("", -1), false), Ok(()));
}

#[test]
fn whatever_members_do_each_request_is_answered_exactly_once() {
    for seed in 0..100 {
        let (random, mut story) = (&mut StdRng::seed_from_u64(seed), Story::new());
        let mut parked = Vec::new();
        for _ in 0..150 {
            let name = ["a", "b", "c", "static-1", "static-2"][random.random_range(0..5)];
            let arrival = if story.members().iter().any(|id| id == name) { Arrival::Known } else { Arrival::New };
            let generation = story.group.roster().generation;
            match random.random_range(0..10) {
                0..4 => parked.extend(story.join(name, arrival, &["range", "sticky"][..random.random_range(1..3)])),
                4..7 => parked.extend(story.sync(name, generation)),
                7 => drop(story.heartbeat(name, generation)),
                8 => drop(story.group.leave(story.now, name, None, &mut story.effects)),
                _ => story.wait(random.random_range(0..8)),
            }
            let roster = story.group.roster();
            assert_eq!(story.group.state_name() == "Empty", roster.members.is_empty(), "seed {seed}");
            if story.group.state_name() == "Stable" {
                // A static member may have inherited its part.
                let is_own = |(profile, part): &(Profile, Bytes)| part.first() == profile.id.as_bytes().first();
                assert!(roster.members.iter().all(is_own), "seed {seed}");
                assert_eq!(story.effects.store, Some(roster), "seed {seed}");
            }
        }
        (0..4).for_each(|_| story.wait(REBALANCE_SECONDS));
        assert!(story.group.is_empty(), "seed {seed}");
        let answered: BTreeSet<_> = story.effects.answers.iter().map(|(ticket, _)| *ticket).collect();
        assert!(answered.len() == story.effects.answers.len() && answered.into_iter().eq(parked), "seed {seed}");
    }
}

#[test]
fn the_last_offset_written_wins_once_its_transaction_commits() {
    let key = OffsetKey { group: "group".into(), topic: Uuid(1), partition: 0 };
    for seed in 0..30 {
        let (random, mut offsets) = (&mut StdRng::seed_from_u64(seed), Offsets::default());
        // The writes that were not aborted, each with its producer while its transaction is open.
        let mut writes: Vec<(Offset, Option<i64>)> = Vec::new();
        for offset in (0..60).map(Offset) {
            let producer = random.random_range(0..3);
            match random.random_range(0..4) {
                0 => {
                    offsets.end_transaction(producer, Outcome::Abort);
                    writes.retain(|(_, open)| *open != Some(producer));
                }
                1 => {
                    offsets.end_transaction(producer, Outcome::Commit);
                    writes.iter_mut().filter(|(_, open)| *open == Some(producer)).for_each(|(_, open)| *open = None);
                }
                _ => {
                    let transaction = random.random_ratio(3, 4).then_some(producer);
                    let position = Position { offset, leader_epoch: -1, metadata: String::new() };
                    offsets.apply(Origin { offset, transaction }, key.clone(), Some((position, Stamp::default())));
                    writes.push((offset, transaction));
                }
            }
            let expected = writes.iter().rfind(|(_, open)| open.is_none()).map(|(offset, _)| *offset);
            assert_eq!(offsets.get(&key).map(|position| position.offset), expected, "seed {seed}");
            assert_eq!(offsets.is_unstable(&key), writes.iter().any(|(_, open)| open.is_some()), "seed {seed}");
        }
    }
}

#[test]
fn a_static_member_that_restarts_unchanged_causes_no_rebalance() {
    let mut story = Story::new();
    story.join("static-old", Arrival::New, &["range"]).unwrap();
    story.sync("static-old", 1).unwrap();
    let joined = story.join("static-new", Arrival::New, &["range"]).unwrap();
    let Roster { generation, leader, former_leader, .. } = story.answer(joined).unwrap().unwrap();
    assert_eq!((generation, &*leader, former_leader.as_deref()), (1, "static-new", Some("static-old")));
    let synced = story.sync("static-new", 1).unwrap();
    assert_eq!(story.answer(synced).unwrap().unwrap().members[0].1, "static-old", "it inherits the assignment");
    assert_eq!(story.effects.store, Some(story.group.roster()));

    let changed = story.join("static-changed", Arrival::New, &["sticky"]).unwrap();
    assert_eq!(story.answer(changed).unwrap().unwrap().generation, 2);
}

#[test]
fn offsets_expire_a_week_after_their_last_reader() {
    let (mut shard, origin) = (GroupShard::default(), Origin { offset: Offset(0), transaction: None });
    for topic in [Uuid(1), Uuid(2)] {
        let position = Position { offset: Offset(7), leader_epoch: -1, metadata: String::new() };
        let key = OffsetKey { group: "group".into(), topic, partition: 0 };
        shard.apply(origin, Key::Offset(key), Some(Value::Offset(position, Stamp::default())));
    }
    let store = |shard: &mut GroupShard, roster, at| {
        shard.apply(origin, Key::Roster("group".into()), Some(Value::Roster(roster, at)));
        shard.resume();
    };
    let expired = |shard: &GroupShard, now_ms| shard.expired(now_ms, |id| Fate::Named(id.0.to_string())).len();
    let mut roster = Story::of_two().group.roster();
    store(&mut shard, roster.clone(), 0);
    assert_eq!(expired(&shard, RETENTION_MS), 0, "a subscription that cannot be read may cover anything");

    let reads_the_first = Bytes::from_static(b"\0\0\0\0\0\x01\0\x011");
    roster.members.iter_mut().for_each(|(profile, _)| profile.protocols[0].1 = reads_the_first.clone());
    store(&mut shard, roster.clone(), 0);
    assert_eq!([RETENTION_MS - 1, RETENTION_MS].map(|now_ms| expired(&shard, now_ms)), [0, 1]);

    roster.members.clear();
    store(&mut shard, roster, 500);
    assert_eq!([499, 500].map(|late| expired(&shard, RETENTION_MS + late)), [0, 3], "both offsets, and the group");
    assert_eq!(shard.expired(500, |_| Fate::Deleted).len(), 2);
}
