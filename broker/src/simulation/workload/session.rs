//! The requests of a transactional producer, in either protocol.

use std::collections::BTreeMap;

use super::records::{Stream, Write, code_of};
use crate::api::{add_offsets_to_txn, add_partitions_to_txn, end_txn, init_producer_id, produce, txn_offset_commit};
use crate::groups::Claim;
use crate::simulation::client::{Client, Delayed, Target};
use crate::simulation::history::Place;
use crate::types::{Offset, Outcome, Producer};
use crate::wire::ErrorCode;

const TIMEOUT_MS: i32 = 2500;

pub(super) struct Session {
    pub(super) client: Client,
    pub(super) writer: u32,
    pub(super) id: String,
    /// Its owner raises it to begin the next.
    pub(super) transaction: u32,
    /// A classic TxnOffsetCommit got no answer, and could land in the next transaction unless that has a new epoch.
    pub(super) is_haunted: bool,
    producer: Producer,
    streams: BTreeMap<Place, Stream>,
}

impl Session {
    pub(super) async fn open(client: Client, writer: u32) -> Self {
        let (id, producer, streams) = (format!("writer-{writer}"), Producer::ABSENT, BTreeMap::new());
        let mut session = Self { client, writer, id, transaction: 0, is_haunted: false, producer, streams };
        session.start_epoch().await;
        session
    }

    fn coordinator(&self) -> Target {
        Target::Transaction(self.id.clone())
    }

    /// Aborts what is open.
    pub(super) async fn start_epoch(&mut self) {
        use init_producer_id::*;
        let request = Request { transactional_id: Some(self.id.clone()), timeout_ms: TIMEOUT_MS, ..Default::default() };
        let producer = self.client.demand(&self.coordinator(), &API, &request, |it: &Response| it.error).await.producer;
        self.take_epoch(producer);
        (self.is_haunted, self.client.lost_an_answer) = (false, false);
    }

    fn take_epoch(&mut self, producer: Producer) {
        let earlier = std::mem::replace(&mut self.producer, producer);
        let is_newer = earlier == Producer::ABSENT || earlier.id == producer.id && earlier.epoch < producer.epoch;
        assert!(is_newer, "{} gets {producer:?} after {earlier:?}", self.id);
        self.client.history.lock().got_producer_id(self.writer, producer.id);
        self.streams.values_mut().for_each(Stream::start_epoch);
    }

    /// Starts again after a transaction has failed, as only a timeout or a late InitProducerId may make it.
    pub(super) async fn recover(&mut self, code: ErrorCode) {
        let is_expected = matches!(code, ErrorCode::PRODUCER_FENCED | ErrorCode::INVALID_PRODUCER_EPOCH)
            || (code == ErrorCode::TRANSACTION_ABORTABLE && self.client.ends_epochs);
        assert!(is_expected, "transaction {} of {} fails with error {}", self.transaction, self.id, code.0);
        self.start_epoch().await;
    }

    async fn prepare(&mut self, place: Place) -> Result<Write, ErrorCode> {
        use add_partitions_to_txn::*;
        let topics = vec![TopicPartitions { name: place.topic.name(), partitions: vec![place.index] }];
        let request = Request { transactional_id: self.id.clone(), producer: self.producer, topics };
        let code = |response: &Response| response.topics[0].partitions[0].error;
        if !self.client.ends_epochs {
            self.client.call(&self.coordinator(), &API, &request, code).await?;
        }
        let stream = self.streams.entry(place).or_insert_with(|| Stream::new(place, self.writer));
        Ok(stream.next(self.producer, Some((&self.id, self.transaction))))
    }

    pub(super) async fn write(&mut self, place: Place) -> Result<(), ErrorCode> {
        let write = self.prepare(place).await?;
        let response = self.client.call(&Target::Leader(place), &produce::API, &write.request, code_of).await?;
        write.acknowledge(&mut self.client.history.lock(), &response);
        Ok(())
    }

    /// The transaction must then abort, and a classic producer needs a new epoch for the gap in its sequence.
    pub(super) async fn delay_write(&mut self, place: Place) -> Result<Option<Delayed<produce::Response>>, ErrorCode> {
        let write = self.prepare(place).await?;
        Ok(self.client.delay(&Target::Leader(place), &produce::API, &write.request, code_of).await)
    }

    pub(super) async fn send_offset(
        &mut self,
        group: &str,
        claim: Claim<'_>,
        place: Place,
        offset: i64,
    ) -> Result<(), ErrorCode> {
        use txn_offset_commit::*;
        let (transactional_id, producer) = (self.id.clone(), self.producer);
        let add = add_offsets_to_txn::Request { transactional_id, producer, group: group.to_owned() };
        let code = |response: &add_offsets_to_txn::Response| response.error;
        if !self.client.ends_epochs {
            self.client.call(&self.coordinator(), &add_offsets_to_txn::API, &add, code).await?;
        }

        let partitions = vec![PartitionOffset { index: place.index, offset: Offset(offset), ..Default::default() }];
        let request = Request {
            transactional_id: add.transactional_id,
            group: add.group,
            producer,
            generation: claim.generation,
            member_id: claim.member_id.to_owned(),
            instance_id: claim.instance_id.map(str::to_owned),
            topics: vec![TopicOffsets { name: place.topic.name(), partitions }],
        };
        let code = |response: &Response| response.topics[0].partitions[0].error;
        let lost_another = std::mem::take(&mut self.client.lost_an_answer);
        let sent = self.client.call(&Target::Group(group.to_owned()), &API, &request, code).await;
        self.is_haunted |= self.client.lost_an_answer && !self.client.ends_epochs;
        self.client.lost_an_answer |= lost_another;
        sent.map(drop)
    }

    fn ask_to_end(&self, outcome: Outcome) -> end_txn::Request {
        let commit = outcome == Outcome::Commit;
        if commit {
            self.client.history.lock().asks_to_commit(self.writer, self.transaction);
        }
        end_txn::Request { transactional_id: self.id.clone(), producer: self.producer, commit }
    }

    pub(super) async fn delay_end(&mut self, outcome: Outcome) -> Option<Delayed<end_txn::Response>> {
        let (request, code) = (self.ask_to_end(outcome), |response: &end_txn::Response| response.error);
        self.client.delay(&self.coordinator(), &end_txn::API, &request, code).await
    }

    pub(super) async fn end(&mut self, outcome: Outcome) -> Result<(), ErrorCode> {
        let (request, code) = (self.ask_to_end(outcome), |response: &end_txn::Response| response.error);
        let response = self.client.call(&self.coordinator(), &end_txn::API, &request, code).await?;
        if self.client.ends_epochs {
            self.take_epoch(response.producer);
        }
        self.client.history.lock().ended(self.writer, self.transaction, outcome, "EndTxn");
        Ok(())
    }
}
