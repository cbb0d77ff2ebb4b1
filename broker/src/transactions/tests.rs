//! The transaction state machine on a fake clock.

use super::shard::{Decision, ID_EXPIRY_MS};
use super::*;
use crate::coordinator::{Machine, Origin};
use crate::types::Offset;

const ID: &str = "writer";
const TIMEOUT_MS: i64 = 1000;
const FIRST: PartitionId = PartitionId { topic: Uuid::GROUPS, index: 1 };
const SECOND: PartitionId = PartitionId { topic: Uuid::GROUPS, index: 2 };

/// A shard whose records commit at once.
#[derive(Default)]
struct Story {
    shard: TransactionShard,
    records: i64,
}

impl Story {
    fn record(&mut self, change: Option<Registration>) {
        if change.is_some() {
            self.shard.apply(Origin { offset: Offset(self.records), transaction: None }, ID.to_owned(), change);
            self.records += 1;
        }
    }

    fn init(&mut self, claimed: Option<Producer>) -> Result<Producer, ErrorCode> {
        let registration = self.shard.init(0, ID, TIMEOUT_MS, claimed, 100 + self.records)?;
        let producer = registration.producer;
        self.record(Some(registration));
        Ok(producer)
    }

    fn add(&mut self, now_ms: i64, producer: Producer, participant: PartitionId) -> Result<(), ErrorCode> {
        self.shard.add(now_ms, ID, producer, &[participant].into()).map(|change| self.record(change))
    }

    fn end(&mut self, producer: Producer, outcome: Outcome) -> Result<(), ErrorCode> {
        self.shard.end(0, ID, producer, outcome).map(|change| self.record(change))
    }

    fn end_epoch(&mut self, producer: Producer, outcome: Outcome) -> Result<Producer, ErrorCode> {
        let successor = renewed(producer).unwrap_or(Producer { id: 100 + self.records, epoch: 0 });
        let (next, change) = self.shard.end_epoch(0, ID, (producer, successor), outcome)?;
        self.record(change);
        Ok(next)
    }

    fn time_out(&mut self) {
        let (_, aborted) = self.shard.expire(i64::MAX / 2).remove(0);
        self.record(Some(aborted));
        self.write_markers();
    }

    /// Runs through the epochs, and returns the last that a client is given.
    fn exhaust(&mut self) -> Producer {
        (0..i16::MAX - 1).map(|_| self.init(None).unwrap()).last().unwrap()
    }

    fn write_markers(&mut self) -> Decision {
        let (decided_at, decision) = self.shard.unmarked(ID).map(|(at, decision)| (at, decision.clone())).unwrap();
        self.shard.markers_written(ID, decided_at);
        decision
    }
}

#[test]
fn only_a_connection_that_cannot_have_been_given_up_ends_a_transaction() {
    let mut story = Story::default();
    let producer = story.init(None).unwrap();
    story.add(0, producer, FIRST).unwrap();
    // As a new coordinator finds it: open, with no connection known.
    assert!(story.shard.may_have_left(ID, producer, 5, true));
    assert!(!story.shard.may_have_left(ID, producer, 5, false));

    story.shard.note_connection(ID, producer, 5);
    let verdicts = |is_older| [4, 5, 6].map(|number| story.shard.may_have_left(ID, producer, number, is_older));
    assert_eq!((verdicts(true), verdicts(false)), ([true, false, true], [true, false, false]));
}

#[test]
fn writes_are_allowed_only_between_add_and_end() {
    let mut story = Story::default();
    let producer = story.init(None).unwrap();
    assert_eq!(story.end(producer, Outcome::Commit), Err(ErrorCode::INVALID_TXN_STATE));
    story.add(0, producer, FIRST).unwrap();
    assert_eq!(story.shard.verify(ID, producer, FIRST), Ok(Offset(1)));
    assert_eq!(story.shard.verify(ID, producer, SECOND), Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(story.shard.verify("other", producer, FIRST), Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
    story.end(producer, Outcome::Commit).unwrap();
    assert_eq!(story.shard.verify(ID, producer, FIRST), Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(story.end(producer, Outcome::Commit), Ok(()), "a repeat gets the same answer");
    assert_eq!(story.end(producer, Outcome::Abort), Err(ErrorCode::INVALID_TXN_STATE));
}

#[test]
fn a_decision_is_not_replaced_before_its_own_markers_are_written() {
    let mut story = Story::default();
    let producer = story.init(None).unwrap();
    for _ in 0..2 {
        story.add(0, producer, FIRST).unwrap();
        story.end(producer, Outcome::Commit).unwrap();
        story.shard.markers_written(ID, Offset(story.records - 3));
        assert_eq!(story.add(0, producer, FIRST), Err(ErrorCode::CONCURRENT_TRANSACTIONS));
        assert_eq!(story.init(None), Err(ErrorCode::CONCURRENT_TRANSACTIONS));
        story.write_markers();
    }
}

#[test]
fn only_participants_that_asked_need_markers_unless_an_earlier_coordinator_may_have_answered() {
    let mut story = Story::default();
    let producer = story.init(None).unwrap();
    let commit = |story: &mut Story| {
        story.end(producer, Outcome::Commit).unwrap();
        assert_eq!(story.write_markers().participants, [FIRST, SECOND].into());
        [FIRST, SECOND].map(|participant| story.shard.may_have_written(ID, participant))
    };
    story.add(0, producer, FIRST).unwrap();
    story.shard.verify(ID, producer, FIRST).unwrap();
    story.add(0, producer, SECOND).unwrap();
    assert_eq!(commit(&mut story), [true, false]);

    story.add(0, producer, FIRST).unwrap();
    story.shard.resume();
    story.shard.verify(ID, producer, FIRST).unwrap();
    assert_eq!(commit(&mut story), [true, true]);

    story.add(0, producer, SECOND).unwrap();
    story.shard.verify(ID, producer, SECOND).unwrap();
    assert_eq!(commit(&mut story), [false, true]);
}

#[test]
fn a_successor_aborts_what_is_open_and_fences_for_good() {
    let mut story = Story::default();
    let zombie = story.init(None).unwrap();
    story.add(0, zombie, FIRST).unwrap();
    let successor = story.init(None).unwrap();
    assert_eq!(successor, Producer { epoch: 1, ..zombie });
    assert_eq!(
        story.write_markers(),
        Decision { outcome: Outcome::Abort, producer: successor, participants: [FIRST].into() }
    );
    assert_eq!(story.add(0, zombie, FIRST), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(story.end(zombie, Outcome::Commit), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(story.init(Some(zombie)), Err(ErrorCode::PRODUCER_FENCED));
}

#[test]
fn a_repeated_renewal_gets_the_same_epoch() {
    let mut story = Story::default();
    let first = story.init(None).unwrap();
    let renewed = Ok(Producer { epoch: 1, ..first });
    assert_eq!([story.init(Some(first)), story.init(Some(first))], [renewed; 2]);
}

#[test]
fn the_timeout_runs_from_the_first_add_and_its_victim_may_renew() {
    let mut story = Story::default();
    let producer = story.init(None).unwrap();
    story.add(50, producer, FIRST).unwrap();
    story.add(900, producer, SECOND).unwrap();
    assert!(story.shard.expire(49 + TIMEOUT_MS).is_empty());
    let (_, aborted) = story.shard.expire(50 + TIMEOUT_MS).remove(0);
    story.record(Some(aborted));
    assert_eq!(story.write_markers().outcome, Outcome::Abort);
    assert_eq!(story.end(producer, Outcome::Commit), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(story.init(Some(producer)), Ok(Producer { epoch: 1, ..producer }));
    assert!(story.shard.expire(i64::MAX).is_empty());
}

#[test]
fn a_clock_that_goes_back_at_most_doubles_the_timeout() {
    let mut story = Story::default();
    let producer = story.init(None).unwrap();
    story.add(10 * TIMEOUT_MS, producer, FIRST).unwrap();
    assert!(story.shard.expire(9 * TIMEOUT_MS + 1).is_empty());
    assert_eq!(story.shard.expire(9 * TIMEOUT_MS).len(), 1);
}

#[test]
fn an_id_whose_epochs_run_out_is_replaced_and_still_gets_its_abort() {
    let mut story = Story::default();
    let last = story.exhaust();
    story.add(0, last, FIRST).unwrap();
    let successor = story.init(None).unwrap();
    assert!(successor.id != last.id && successor.epoch == 0);
    assert_eq!(story.write_markers().producer, Producer { epoch: last.epoch + 1, ..last });
}

#[test]
fn an_epoch_that_ends_with_its_transaction_can_only_repeat_itself() {
    let mut story = Story::default();
    let first = story.init(None).unwrap();
    let second = Producer { epoch: 1, ..first };
    story.add(0, first, FIRST).unwrap();
    assert_eq!([Outcome::Commit; 2].map(|outcome| story.end_epoch(first, outcome)), [Ok(second); 2]);
    assert_eq!(story.write_markers().producer, second);
    assert_eq!(story.end_epoch(first, Outcome::Abort), Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(story.add(0, first, FIRST), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(story.end_epoch(second, Outcome::Commit), Err(ErrorCode::INVALID_TXN_STATE));
    story.add(0, second, FIRST).unwrap();
    assert_eq!(story.end_epoch(first, Outcome::Commit), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(story.shard.describe(ID).unwrap().state, "Ongoing");
}

#[test]
fn an_abort_with_nothing_open_takes_an_epoch_once_the_last_markers_are_written() {
    let mut story = Story::default();
    let first = story.init(None).unwrap();
    story.add(0, first, FIRST).unwrap();
    let second = story.end_epoch(first, Outcome::Commit).unwrap();
    assert_eq!(story.end_epoch(second, Outcome::Abort), Err(ErrorCode::CONCURRENT_TRANSACTIONS));
    story.write_markers();
    let third = Ok(Producer { epoch: 2, ..first });
    assert_eq!([Outcome::Abort; 2].map(|outcome| story.end_epoch(second, outcome)), [third; 2]);
    assert!(story.write_markers().participants.is_empty());
}

#[test]
fn an_abort_gives_the_next_epoch_to_a_timeouts_victim_but_not_to_a_zombie() {
    let mut story = Story::default();
    let victim = story.init(None).unwrap();
    story.add(0, victim, FIRST).unwrap();
    story.time_out();
    assert_eq!(story.end_epoch(victim, Outcome::Commit), Err(ErrorCode::TRANSACTION_ABORTABLE));
    let zombie = story.end_epoch(victim, Outcome::Abort).unwrap();
    story.add(0, zombie, FIRST).unwrap();
    story.init(None).unwrap();
    assert_eq!(story.end_epoch(zombie, Outcome::Abort), Err(ErrorCode::PRODUCER_FENCED));
}

#[test]
fn the_last_epoch_ends_in_a_new_id_however_it_ends() {
    for outcome in [Outcome::Commit, Outcome::Abort] {
        let mut story = Story::default();
        let last = story.exhaust();
        story.add(0, last, FIRST).unwrap();
        if outcome == Outcome::Abort {
            story.time_out();
        }
        let successor = story.end_epoch(last, outcome).unwrap();
        assert!(successor.id != last.id && successor.epoch == 0);
        assert_eq!(story.end_epoch(last, outcome), Ok(successor));
        assert_eq!(story.write_markers().producer, Producer { epoch: last.epoch + 1, ..last });
        assert_eq!(story.add(0, last, FIRST), Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
        assert_eq!(story.add(0, successor, FIRST), Ok(()));
    }
}

#[test]
fn an_id_expires_only_with_nothing_open_and_no_markers_missing() {
    let mut story = Story::default();
    let producer = story.init(None).unwrap();
    let progress =
        |story: &Story| (story.shard.describe(ID).unwrap().state, story.shard.unused_ids(ID_EXPIRY_MS).len());
    assert_eq!(progress(&story), ("Empty", 1));
    story.add(0, producer, FIRST).unwrap();
    assert_eq!(progress(&story), ("Ongoing", 0));
    story.end(producer, Outcome::Commit).unwrap();
    assert_eq!(progress(&story), ("PrepareCommit", 0));
    story.write_markers();
    assert_eq!(progress(&story), ("CompleteCommit", 1));
    assert!(story.shard.unused_ids(ID_EXPIRY_MS - 1).is_empty());
}
