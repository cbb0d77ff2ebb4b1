//! The transaction state machine on a fake clock.

use super::shard::Decision;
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
        let registration = self.shard.init(ID, TIMEOUT_MS, claimed, 100 + self.records)?;
        let producer = registration.producer;
        self.record(Some(registration));
        Ok(producer)
    }

    fn add(&mut self, now_ms: i64, producer: Producer, participant: PartitionId) -> Result<(), ErrorCode> {
        self.shard.add(now_ms, ID, producer, &[participant].into()).map(|change| self.record(change))
    }

    fn end(&mut self, producer: Producer, outcome: Outcome) -> Result<(), ErrorCode> {
        self.shard.end(ID, producer, outcome).map(|change| self.record(change))
    }

    fn write_markers(&mut self) -> Decision {
        let (decided_at, decision) = self.shard.unmarked(ID).map(|(at, decision)| (at, decision.clone())).unwrap();
        self.shard.markers_written(ID, decided_at);
        decision
    }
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
fn an_id_whose_epochs_run_out_is_replaced_and_still_gets_its_abort() {
    let mut story = Story::default();
    let last = (0..i16::MAX - 1).map(|_| story.init(None).unwrap()).last().unwrap();
    story.add(0, last, FIRST).unwrap();
    let successor = story.init(None).unwrap();
    assert!(successor.id != last.id && successor.epoch == 0);
    assert_eq!(story.write_markers().producer, Producer { epoch: last.epoch + 1, ..last });
}
