//! A transactional producer. Each transaction writes to a few partitions and commits its own number as an offset, so
//! that a successor can tell how the last one ended.

use std::time::Duration;

use rand::{random_range, random_ratio};
use tokio::time::sleep;
use tracing::debug;

use super::offsets::{commit, committed};
use super::records::{Stream, code_of};
use super::{PLACES, Shift};
use crate::api::{add_offsets_to_txn, add_partitions_to_txn, end_txn, init_producer_id, produce, txn_offset_commit};
use crate::simulation::OFFSETS_OUTSIDE;
use crate::simulation::client::{Client, Target, pause};
use crate::types::{Offset, Outcome, Producer};
use crate::wire::ErrorCode;

const TIMEOUT_MS: i32 = 2500;

struct Writer {
    client: Client,
    writer: u32,
    /// Both the transactional id and the group.
    id: String,
    producer: Producer,
    streams: Vec<Stream>,
    transaction: u32,
    /// The offset that the group must have, unless the newest transaction has committed unheard.
    offset: i64,
}

pub(super) async fn run(client: Client, shift: Shift) {
    shift.has_topics.cancelled().await;
    let (writer, id) = (shift.number, format!("writer-{}", shift.number));
    let streams = PLACES.iter().map(|place| Stream::new(*place, writer)).collect();
    let mut writer = Writer { client, writer, id, producer: Producer::ABSENT, streams, transaction: 0, offset: -1 };
    writer.start_epoch().await;
    loop {
        let is_last = shift.is_over.is_cancelled();
        let outcome = match random_range(0..12) {
            _ if is_last => Some(Outcome::Commit),
            _ if writer.transaction == 1 => Some(Outcome::Abort),
            0 => None,
            1 | 2 => Some(Outcome::Abort),
            _ => Some(Outcome::Commit),
        };
        let result = writer.transact(outcome).await;
        debug!("{}: transaction {} with {outcome:?} gives {result:?}", writer.id, writer.transaction);
        match result {
            Ok(()) if is_last => break,
            Ok(()) if outcome.is_none() && random_ratio(1, 3) => sleep(Duration::from_secs(3)).await,
            Ok(()) | Err(ErrorCode::PRODUCER_FENCED | ErrorCode::INVALID_PRODUCER_EPOCH) => {}
            Err(ErrorCode::TRANSACTION_ABORTABLE) if writer.client.ends_epochs => {}
            Err(code) => panic!("transaction {} of {} fails with error {}", writer.transaction, writer.id, code.0),
        }
        // A request that got no answer could land in the next transaction, unless that has a new epoch (KAFKA-17754).
        let may_be_haunted = writer.client.lost_an_answer && !writer.client.ends_epochs;
        if result.is_err() || outcome.is_none() || may_be_haunted {
            writer.start_epoch().await;
        } else if outcome == Some(Outcome::Abort) || random_ratio(1, 3) {
            writer.check_offset().await;
        }
        pause(shift.rest_ms).await;
    }
    writer.check_offset().await;
    // Only its timeout can end this one. Whether it got as far as a write does not matter.
    if random_ratio(1, 8) {
        writer.transact(None).await.ok();
    }
}

impl Writer {
    fn coordinator(&self) -> Target {
        Target::Transaction(self.id.clone())
    }

    async fn start_epoch(&mut self) {
        use init_producer_id::*;
        let request = Request { transactional_id: Some(self.id.clone()), timeout_ms: TIMEOUT_MS, ..Default::default() };
        let producer = self.client.demand(&self.coordinator(), &API, &request, |it: &Response| it.error).await.producer;
        self.take_epoch(producer);
        self.check_offset().await;
        self.client.lost_an_answer = false;
    }

    fn take_epoch(&mut self, producer: Producer) {
        let earlier = std::mem::replace(&mut self.producer, producer);
        let is_newer = earlier == Producer::ABSENT || earlier.id == producer.id && earlier.epoch < producer.epoch;
        assert!(is_newer, "{} gets {producer:?} after {earlier:?}", self.id);
        self.client.history.lock().got_producer_id(self.writer, producer.id);
        self.streams.iter_mut().for_each(Stream::start_epoch);
    }

    /// No transaction may be open.
    async fn check_offset(&mut self) {
        let found = committed(&mut self.client, &self.id).await;
        let outcome = if found == i64::from(self.transaction) { Outcome::Commit } else { Outcome::Abort };
        if outcome == Outcome::Abort {
            assert!(found == self.offset, "{} lost its offset {}, and has {found}", self.id, self.offset);
        }
        self.client.history.lock().ended(self.writer, self.transaction, outcome, "its offset");
        self.offset = found;
    }

    /// Without an outcome, the transaction is left open.
    async fn transact(&mut self, outcome: Option<Outcome>) -> Result<(), ErrorCode> {
        self.transaction += 1;
        for _ in 0..random_range(1..4) {
            self.write(random_range(0..PLACES.len())).await?;
        }
        self.send_offset().await?;
        let Some(outcome) = outcome else { return Ok(()) };
        let commit = outcome == Outcome::Commit;
        if commit {
            self.client.history.lock().asks_to_commit(self.writer, self.transaction);
        }
        let request = end_txn::Request { transactional_id: self.id.clone(), producer: self.producer, commit };
        let code = |response: &end_txn::Response| response.error;
        let response = self.client.call(&self.coordinator(), &end_txn::API, &request, code).await?;
        if self.client.ends_epochs {
            self.take_epoch(response.producer);
        }
        self.client.history.lock().ended(self.writer, self.transaction, outcome, "EndTxn");
        if commit {
            self.offset = self.transaction.into();
        }
        Ok(())
    }

    async fn write(&mut self, stream: usize) -> Result<(), ErrorCode> {
        use add_partitions_to_txn::*;
        let place = self.streams[stream].place;
        let topics = vec![TopicPartitions { name: place.topic.name(), partitions: vec![place.index] }];
        let request = Request { transactional_id: self.id.clone(), producer: self.producer, topics };
        let code = |response: &Response| response.topics[0].partitions[0].error;
        if !self.client.ends_epochs {
            self.client.call(&self.coordinator(), &API, &request, code).await?;
        }

        let write = self.streams[stream].next(self.producer, Some((&self.id, self.transaction)));
        let response = self.client.call(&Target::Leader(place), &produce::API, &write.request, code_of).await?;
        write.acknowledge(&mut self.client.history.lock(), &response);
        Ok(())
    }

    async fn send_offset(&mut self) -> Result<(), ErrorCode> {
        use txn_offset_commit::*;
        if std::env::var_os(OFFSETS_OUTSIDE).is_some() {
            commit(&mut self.client, &self.id, self.transaction.into()).await;
            return Ok(());
        }
        let (transactional_id, group, producer) = (self.id.clone(), self.id.clone(), self.producer);
        let add = add_offsets_to_txn::Request { transactional_id, producer, group };
        let code = |response: &add_offsets_to_txn::Response| response.error;
        if !self.client.ends_epochs {
            self.client.call(&self.coordinator(), &add_offsets_to_txn::API, &add, code).await?;
        }

        let offset = Offset(self.transaction.into());
        let partitions = vec![PartitionOffset { index: PLACES[0].index, offset, ..Default::default() }];
        let topics = vec![TopicOffsets { name: PLACES[0].topic.name(), partitions }];
        let (transactional_id, group) = (add.transactional_id, add.group);
        let request = Request { transactional_id, group, producer, topics, ..Default::default() };
        let code = |response: &Response| response.topics[0].partitions[0].error;
        self.client.call(&Target::Group(self.id.clone()), &API, &request, code).await.map(drop)
    }
}
