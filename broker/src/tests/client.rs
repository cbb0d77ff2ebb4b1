//! A small Kafka client for tests. It never retries, and uses each API's newest version unless told otherwise.
//! Its transactions are those from before KIP-890.

use std::collections::BTreeSet;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::api::*;
use crate::batch::tests::{batch_of, split, values_of};
use crate::batch::{Batch, BatchBuilder};
use crate::types::{Offset, Producer};
use crate::wire::{ErrorCode, Reader, Wire, Writer};

pub(super) const TRANSACTIONAL_ID: &str = "writer";
pub(super) const GROUP: &str = "group";
pub(super) const TRANSACTION_TIMEOUT_MS: i32 = 60_000;

/// The last version that names topics rather than their ids.
const FETCH_BY_NAME: i16 = 12;

/// The last versions that know nothing of KIP-890.
const CLASSIC_PRODUCE: i16 = 10;
const CLASSIC_OFFSET_COMMIT: i16 = 3;
const CLASSIC_END: i16 = 4;

pub(super) struct Client {
    pub(super) stream: DuplexStream,
    sent: i32,
    received: i32,
}

pub(super) fn ok(code: ErrorCode) -> Result<(), ErrorCode> {
    if code == ErrorCode::NONE { Ok(()) } else { Err(code) }
}

pub(super) fn plain(values: &[&str]) -> Batch {
    batch_of(BatchBuilder::new(0, None), values)
}

pub(super) fn transactional(producer: Producer, sequence: i32, value: &str) -> Batch {
    batch_of(BatchBuilder::new(0, Some(producer)).sequenced(producer, sequence), &[value])
}

pub(super) fn produce_request(topic: &str, index: i32, batch: Batch) -> produce::Request {
    let transactional_id = batch.is_transactional().then(|| TRANSACTIONAL_ID.to_owned());
    let partitions = vec![produce::PartitionData { index, records: batch.into_bytes() }];
    let topics = vec![produce::TopicData { name: topic.to_owned(), partitions }];
    produce::Request { transactional_id, acks: -1, timeout_ms: 30_000, topics }
}

/// A read_committed fetch that does not wait.
pub(super) fn fetch_request(topic: &str, index: i32, offset: i64) -> fetch::Request {
    let query = fetch::PartitionQuery { index, offset: Offset(offset), max_bytes: 1 << 20, ..Default::default() };
    let topics = vec![fetch::TopicQuery { name: topic.to_owned(), partitions: vec![query], ..Default::default() }];
    fetch::Request { read_committed: true, min_bytes: 1, topics, ..Default::default() }
}

pub(super) fn batches_in(result: &fetch::PartitionResult) -> Vec<Batch> {
    split(result.records.0.concat().into())
}

impl Client {
    pub(super) fn new(stream: DuplexStream) -> Self {
        Self { stream, sent: 0, received: 0 }
    }

    pub(super) async fn send(&mut self, api: &Api, version: i16, request: &impl Wire) {
        self.sent += 1;
        let mut writer = Writer::new(version, version >= api.flexible_from);
        api.key.encode(&mut writer);
        version.encode(&mut writer);
        self.sent.encode(&mut writer);
        let null_client_id = -1i16;
        null_client_id.encode(&mut writer);
        writer.no_tagged_fields();
        request.encode(&mut writer);
        self.stream.write_all(&writer.into_frame().concat()).await.unwrap();
    }

    pub(super) async fn receive<T: Wire>(&mut self, api: &Api, version: i16) -> T {
        let mut frame = vec![0; self.stream.read_u32().await.unwrap() as usize];
        self.stream.read_exact(&mut frame).await.unwrap();
        let mut reader = Reader::new(frame.into(), version, version >= api.flexible_from);
        let correlation_id = i32::decode(&mut reader).unwrap();
        assert!(std::mem::replace(&mut self.received, correlation_id) < correlation_id, "answers are out of order");
        if api.key != api_versions::API.key {
            reader.skip_tagged_fields().unwrap();
        }
        let response = T::decode(&mut reader).unwrap();
        assert!(reader.into_rest().is_empty());
        response
    }

    pub(super) async fn call_version<T: Wire>(&mut self, api: &Api, version: i16, request: &impl Wire) -> T {
        self.send(api, version, request).await;
        let response = self.receive(api, version).await;
        assert_eq!(self.received, self.sent);
        response
    }

    pub(super) async fn call<T: Wire>(&mut self, api: &Api, request: &impl Wire) -> T {
        self.call_version(api, *api.versions.end(), request).await
    }

    /// Whether the broker closes the connection without another byte.
    pub(super) async fn is_closed(&mut self) -> bool {
        self.stream.read_u8().await.is_err()
    }

    pub(super) async fn create(
        &mut self,
        name: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> Result<(), ErrorCode> {
        use create_topics::*;
        let configs =
            configs.iter().map(|(name, value)| Setting { name: name.to_string(), value: Some(value.to_string()) });
        let topic = NewTopic { name: name.to_owned(), partitions, configs: configs.collect(), ..Default::default() };
        ok(self.call::<Response>(&API, &Request { topics: vec![topic], ..Default::default() }).await.topics[0].error)
    }

    pub(super) async fn delete(&mut self, name: &str) -> Result<(), ErrorCode> {
        use delete_topics::*;
        let topics = vec![Target { name: Some(name.to_owned()), ..Default::default() }];
        ok(self.call::<Response>(&API, &Request { topics, ..Default::default() }).await.topics[0].error)
    }

    pub(super) async fn describe(&mut self, name: &str, allow_creation: bool) -> metadata::TopicInfo {
        use metadata::*;
        let topics = Some(vec![TopicQuery { name: Some(name.to_owned()), ..Default::default() }]);
        self.call::<Response>(&API, &Request { topics, allow_creation, ..Default::default() }).await.topics.remove(0)
    }

    pub(super) async fn produce(&mut self, topic: &str, index: i32, batch: Batch) -> Result<i64, ErrorCode> {
        self.produce_version(CLASSIC_PRODUCE, topic, index, batch).await
    }

    pub(super) async fn produce_version(
        &mut self,
        version: i16,
        topic: &str,
        index: i32,
        batch: Batch,
    ) -> Result<i64, ErrorCode> {
        let request = produce_request(topic, index, batch);
        let response: produce::Response = self.call_version(&produce::API, version, &request).await;
        let result = &response.topics[0].partitions[0];
        ok(result.error).map(|()| result.base_offset.0)
    }

    pub(super) async fn fetch(&mut self, request: &fetch::Request) -> fetch::PartitionResult {
        self.call_version::<fetch::Response>(&fetch::API, FETCH_BY_NAME, request).await.topics[0].partitions.remove(0)
    }

    /// What a read_committed consumer delivers.
    pub(super) async fn read(&mut self, topic: &str, index: i32) -> Result<Vec<String>, ErrorCode> {
        let (mut values, mut next) = (Vec::new(), Offset(0));
        loop {
            let result = self.fetch(&fetch_request(topic, index, next.0)).await;
            ok(result.error)?;
            if next == result.stable_offset {
                return Ok(values);
            }
            let mut aborted = result.aborted.iter().flatten().peekable();
            let mut hidden = BTreeSet::new();
            for batch in batches_in(&result) {
                next = batch.end_offset();
                while let Some(transaction) = aborted.next_if(|transaction| transaction.first_offset < next) {
                    hidden.insert(transaction.producer_id);
                }
                let producer_id = batch.producer().unwrap_or(Producer::ABSENT).id;
                if batch.marker().is_some() {
                    hidden.remove(&producer_id);
                } else if !hidden.contains(&producer_id) {
                    values.extend(values_of(&batch));
                }
            }
        }
    }

    pub(super) async fn init(&mut self, transactional_id: Option<&str>) -> Result<Producer, ErrorCode> {
        use init_producer_id::*;
        let transactional_id = transactional_id.map(str::to_owned);
        let request = Request { transactional_id, timeout_ms: TRANSACTION_TIMEOUT_MS, ..Default::default() };
        let response: Response = self.call(&API, &request).await;
        ok(response.error).map(|()| response.producer)
    }

    /// Adds a partition of `t` to the transaction.
    pub(super) async fn add(&mut self, producer: Producer, index: i32) -> Result<(), ErrorCode> {
        use add_partitions_to_txn::*;
        let topics = vec![TopicPartitions { name: "t".to_owned(), partitions: vec![index] }];
        let request = Request { transactional_id: TRANSACTIONAL_ID.to_owned(), producer, topics };
        ok(self.call::<Response>(&API, &request).await.topics[0].partitions[0].error)
    }

    /// Adds the group's offset in partition 0 of `t` to the transaction.
    pub(super) async fn send_offset(&mut self, producer: Producer, offset: i64) -> Result<(), ErrorCode> {
        let (transactional_id, group) = (TRANSACTIONAL_ID.to_owned(), GROUP.to_owned());
        let add = add_offsets_to_txn::Request { transactional_id, producer, group };
        ok(self.call::<add_offsets_to_txn::Response>(&add_offsets_to_txn::API, &add).await.error)?;
        self.commit_in_transaction(CLASSIC_OFFSET_COMMIT, producer, offset).await
    }

    /// The second half of `send_offset`.
    pub(super) async fn commit_in_transaction(
        &mut self,
        version: i16,
        producer: Producer,
        offset: i64,
    ) -> Result<(), ErrorCode> {
        use txn_offset_commit::*;
        let partitions = vec![PartitionOffset { offset: Offset(offset), ..Default::default() }];
        let topics = vec![TopicOffsets { name: "t".to_owned(), partitions }];
        let request = Request {
            transactional_id: TRANSACTIONAL_ID.to_owned(),
            group: GROUP.to_owned(),
            producer,
            topics,
            ..Default::default()
        };
        ok(self.call_version::<Response>(&API, version, &request).await.topics[0].partitions[0].error)
    }

    pub(super) async fn end(&mut self, producer: Producer, commit: bool) -> Result<(), ErrorCode> {
        let request = end_txn::Request { transactional_id: TRANSACTIONAL_ID.to_owned(), producer, commit };
        ok(self.call_version::<end_txn::Response>(&end_txn::API, CLASSIC_END, &request).await.error)
    }

    /// Ends a transaction as KIP-890 does, and returns the next epoch.
    pub(super) async fn end_epoch(&mut self, producer: Producer, commit: bool) -> Result<Producer, ErrorCode> {
        let request = end_txn::Request { transactional_id: TRANSACTIONAL_ID.to_owned(), producer, commit };
        let response: end_txn::Response = self.call(&end_txn::API, &request).await;
        ok(response.error).map(|()| response.producer)
    }

    /// One transaction as a stream processor makes it: `step` goes to both partitions of `t` and to the offset.
    pub(super) async fn transact(
        &mut self,
        producer: Producer,
        sequence: i32,
        step: i64,
        commit: bool,
    ) -> Result<(), ErrorCode> {
        for index in 0..2 {
            self.add(producer, index).await?;
            self.produce("t", index, transactional(producer, sequence, &step.to_string())).await?;
        }
        self.send_offset(producer, step).await?;
        self.end(producer, commit).await
    }

    /// The group's stable offset in partition 0 of `t`.
    pub(super) async fn committed(&mut self) -> Result<i64, ErrorCode> {
        use offset_fetch::*;
        let topics = Some(vec![TopicQuery { name: "t".to_owned(), partitions: vec![0] }]);
        let groups = vec![GroupQuery { group: GROUP.to_owned(), topics, ..Default::default() }];
        let response: Response = self.call(&API, &Request { groups, require_stable: true, ..Default::default() }).await;
        let result = &response.groups[0].topics[0].partitions[0];
        ok(result.error).map(|()| result.offset.0)
    }
}
