//! Sequences, transactions and epochs, against answers worked out from the whole log.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use trift_config::broker::limits::MAX_PRODUCERS_PER_PARTITION;

use super::*;
use crate::batch::BatchBuilder;
use crate::batch::tests::batch_of;
use crate::stored;
use crate::types::{Outcome, Producer};

/// A sequencer whose every proposal commits at once.
struct Subject {
    sequencer: Sequencer,
    state: PartitionState,
    term: Term,
    log: Vec<Batch>,
}

impl Subject {
    fn new() -> Self {
        let mut state = PartitionState::default();
        state.apply(Term(1), None).unwrap();
        Self { sequencer: Sequencer::new(Term(1), &state), state, term: Term(1), log: Vec::new() }
    }

    fn append(&mut self, batch: Batch) -> Result<Offset, ErrorCode> {
        let (offset, batch) = self.sequencer.sequence(batch)?;
        if let Some(batch) = batch {
            self.state.apply(self.term, Some(&Command::Batch(batch.clone()))).unwrap();
            self.log.push(batch);
        }
        Ok(offset)
    }

    /// Goes through a checkpoint into a later term.
    fn restart(&mut self, terms: u64) {
        self.state = stored::decode("state", &stored::encode(&self.state)).unwrap();
        self.term = Term(self.term.0 + terms);
        self.state.apply(self.term, None).unwrap();
        self.sequencer = Sequencer::new(self.term, &self.state);
    }
}

fn idempotent(id: i64, epoch: i16, sequence: i32, records: usize) -> Batch {
    batch_of(BatchBuilder::new(0, None).sequenced(Producer { id, epoch }, sequence), &vec!["x"; records])
}

fn transactional(id: i64) -> Batch {
    batch_of(BatchBuilder::new(0, Some(Producer { id, epoch: 0 })), &["x", "y"])
}

fn expected_offset(log: &[Batch], batch: &Batch) -> Result<Offset, ErrorCode> {
    let (producer, next) = (batch.producer().unwrap(), log.last().map_or(Offset(0), Batch::end_offset));
    let own = || log.iter().rev().filter(|earlier| earlier.producer().unwrap().id == producer.id);
    let Some(last) = own().next() else { return Ok(next) };
    let identity = |batch: &Batch| (batch.producer(), batch.base_sequence(), batch.offset_count());
    let due = match producer.epoch.cmp(&last.producer().unwrap().epoch) {
        Ordering::Less => return Err(ErrorCode::INVALID_PRODUCER_EPOCH),
        Ordering::Equal => last.base_sequence() + last.offset_count() as i32,
        Ordering::Greater => 0,
    };
    match own().take(5).find(|earlier| identity(earlier) == identity(batch)) {
        Some(original) => Ok(original.base_offset()),
        None if batch.base_sequence() == due => Ok(next),
        None => Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER),
    }
}

#[test]
fn retries_gaps_and_zombies_get_the_answers_that_the_log_implies() {
    for seed in 0..20 {
        let (random, mut subject) = (&mut StdRng::seed_from_u64(seed), Subject::new());
        for step in 0..900 {
            let epoch = step / 300 + i16::from(random.random_ratio(1, 9));
            let batch =
                idempotent(random.random_range(0..2), epoch, random.random_range(0..12), random.random_range(1..3));
            let expected = expected_offset(&subject.log, &batch);
            assert_eq!(subject.append(batch), expected, "seed {seed}, step {step}");
            if random.random_ratio(1, 30) {
                subject.restart(1);
            }
        }
    }
}

#[test]
fn five_batches_are_remembered_and_sequences_wrap() {
    let mut subject = Subject::new();
    assert_eq!(subject.append(idempotent(1, 0, i32::MAX - 1, 3)), Ok(Offset(0)));
    for sequence in 1..=5 {
        assert_eq!(subject.append(idempotent(1, 0, i32::MAX - 1, 3)), Ok(Offset(0)));
        assert_eq!(subject.append(idempotent(1, 0, sequence, 1)), Ok(Offset(2) + sequence.into()));
    }
    assert_eq!(subject.append(idempotent(1, 0, i32::MAX - 1, 3)), Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
}

#[test]
fn a_reused_sequence_is_never_taken_for_a_retry() {
    let (mut subject, producer) = (Subject::new(), Producer { id: 1, epoch: 0 });
    let batch = |producer, sequence, values: &[&str]| {
        batch_of(BatchBuilder::new(0, Some(producer)).sequenced(producer, sequence), values)
    };
    assert_eq!(subject.append(batch(producer, 0, &["aborted"])), Ok(Offset(0)));
    assert_eq!(subject.append(batch(producer, 0, &["aborted"])), Ok(Offset(0)));
    subject.append(BatchBuilder::marker(0, producer, Outcome::Abort, Term(1))).unwrap();
    assert_eq!(subject.append(batch(producer, 0, &["new"])), Err(ErrorCode::UNKNOWN_PRODUCER_ID));
    assert_eq!(subject.append(batch(producer, 0, &["new", "longer"])), Err(ErrorCode::UNKNOWN_PRODUCER_ID));

    // A batch that was sent behind the refused one opens the next transaction.
    assert_eq!(subject.append(batch(producer, 1, &["behind"])), Ok(Offset(2)));
    subject.restart(1);
    assert_eq!(subject.append(batch(producer, 0, &["new"])), Err(ErrorCode::UNKNOWN_PRODUCER_ID));
    assert_eq!(subject.append(batch(producer, 1, &["behind"])), Ok(Offset(2)));
    subject.append(BatchBuilder::marker(0, producer, Outcome::Abort, Term(2))).unwrap();
    assert_eq!(subject.append(batch(Producer { epoch: 1, ..producer }, 0, &["new"])), Ok(Offset(4)));

    // The aborted batch arrives late, just before the one that has inherited its sequence.
    let producer = Producer { epoch: 1, ..producer };
    assert_eq!(subject.append(batch(producer, 1, &["late"])), Ok(Offset(5)));
    subject.restart(0);
    assert_eq!(subject.append(batch(producer, 1, &["heir"])), Err(ErrorCode::UNKNOWN_PRODUCER_ID));
}

#[test]
fn the_longest_silent_producer_is_forgotten_unless_its_transaction_is_open() {
    let mut subject = Subject::new();
    subject.append(transactional(0)).unwrap();
    for id in 1..=MAX_PRODUCERS_PER_PARTITION as i64 {
        subject.append(idempotent(id, 0, 0, 1)).unwrap();
    }
    assert_eq!(subject.append(idempotent(0, 0, 0, 1)), Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(subject.append(idempotent(2, 0, 9, 1)), Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert!(subject.append(idempotent(1, 0, 9, 1)).is_ok());
}

#[test]
fn the_stable_offset_and_aborted_lists_match_the_transactions_that_ran() {
    for seed in 0..20 {
        let (random, mut subject) = (&mut StdRng::seed_from_u64(seed), Subject::new());
        let (mut open, mut aborted) = ([None; 4], Vec::new());
        for _ in 0..200 {
            let (id, before) = (random.random_range(0..4usize), subject.state.bounds().committed);
            if random.random() {
                open[id].get_or_insert(subject.append(transactional(id as i64)).unwrap());
            } else {
                let outcome = if random.random() { Outcome::Abort } else { Outcome::Commit };
                subject
                    .append(BatchBuilder::marker(0, Producer { id: id as i64, epoch: 0 }, outcome, Term(1)))
                    .unwrap();
                assert_eq!(subject.state.bounds().committed, before + i64::from(open[id].is_some()));
                aborted.extend(open[id].take().filter(|_| outcome == Outcome::Abort).map(|first| (first, before, id)));
            }
            let bounds = subject.state.bounds();
            assert_eq!(bounds.stable, open.iter().flatten().min().copied().unwrap_or(bounds.committed));

            let end = Offset(random.random_range(0..=bounds.stable.0));
            let start = Offset(random.random_range(0..=end.0));
            aborted.sort();
            let overlapping = aborted.iter().filter(|(first, marker, _)| *first < end && *marker >= start);
            let found =
                subject.state.aborted_within(start..end).into_iter().map(|it| (it.first_offset, it.producer_id));
            assert!(found.eq(overlapping.map(|(first, _, id)| (*first, *id as i64))), "seed {seed}");
        }
    }
}

#[test]
fn an_epoch_ends_where_the_next_begins() {
    let mut subject = Subject::new();
    subject.append(idempotent(1, 0, 0, 4)).unwrap();
    subject.restart(2);
    subject.append(idempotent(1, 0, 4, 2)).unwrap();
    let ends = [-1, 0, 1, 2, 3, 4].map(|epoch| subject.state.end_of_epoch(epoch).map(|(epoch, end)| (epoch, end.0)));
    assert_eq!(ends, [None, Some((0, 0)), Some((1, 4)), Some((1, 4)), Some((3, 6)), None]);
    assert_eq!([0, 3, 4, 6].map(|offset| subject.state.epoch_at(Offset(offset))), [1, 1, 3, 3]);
}

#[test]
fn a_batch_with_a_wrong_base_offset_is_named_and_changes_nothing() {
    let mut subject = Subject::new();
    subject.append(idempotent(1, 0, 0, 3)).unwrap();
    let before = stored::encode(&subject.state);
    for wrong in [2, 4] {
        let mut batch = idempotent(1, 0, 3, 1);
        batch.assign(Offset(wrong), Term(2));
        let problem = subject.state.apply(Term(2), Some(&Command::Batch(batch))).unwrap_err();
        assert!(problem.contains(&format!("base offset {wrong}")) && problem.contains("reached offset 3"), "{problem}");
        assert_eq!(stored::encode(&subject.state), before);
    }
}
