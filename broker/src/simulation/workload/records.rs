//! Turns the checker's records into batches and back.

use rand::{random_range, random_ratio};

use crate::api::produce;
use crate::batch::tests::compressed;
use crate::batch::{Batch, BatchBuilder};
use crate::simulation::client::BROKER_TIMEOUT_MS;
use crate::simulation::clock::unix_ms;
use crate::simulation::history::{Content, History, Place, Topic, Value};
use crate::types::Producer;
use crate::wire::ErrorCode;

/// Few, so that compaction has work.
const KEYS: u8 = 12;

/// One writer's stream of batches to one partition.
pub(super) struct Stream {
    place: Place,
    writer: u32,
    serial: u32,
    sequence: i32,
}

/// A batch that is sent, as often as it takes.
pub(super) struct Write {
    pub(super) request: produce::Request,
    place: Place,
    contents: Vec<Content>,
}

impl Stream {
    pub(super) fn new(place: Place, writer: u32) -> Self {
        Self { place, writer, serial: 0, sequence: 0 }
    }

    pub(super) fn start_epoch(&mut self) {
        self.sequence = 0;
    }

    /// `transaction` is the transactional id and the transaction's number.
    pub(super) fn next(&mut self, producer: Producer, transaction: Option<(&str, u32)>) -> Write {
        let (place, timestamp) = (self.place, unix_ms());
        let builder = BatchBuilder::new(timestamp, transaction.map(|_| producer));
        let (mut builder, mut contents) = (builder.sequenced(producer, self.sequence), Vec::new());
        for _ in 0..random_range(1..4) {
            (self.serial, self.sequence) = (self.serial + 1, self.sequence + 1);
            let (writer, serial, number) = (self.writer, self.serial, transaction.map_or(0, |(_, number)| number));
            // A tombstone cannot name its transaction.
            let has_value = place.topic != Topic::Compacted || transaction.is_some() || random_ratio(4, 5);
            let (key, width) = (random_range(0..KEYS), random_range(0..600));
            let text = format!("{writer} {serial} {number} {:width$}", "");
            builder.push(Some(&[key]), has_value.then_some(text.as_bytes()));
            let value = has_value.then_some(Value { writer, serial, transaction: number });
            contents.push(Content::Record { key, value, timestamp });
        }
        let batch =
            if random_ratio(1, 8) { compressed(builder.finish(), random_range(0..5)) } else { builder.finish() };
        let partitions = vec![produce::PartitionData { index: place.index, records: batch.into_bytes() }];
        let request = produce::Request {
            transactional_id: transaction.map(|(id, _)| id.to_owned()),
            acks: -1,
            timeout_ms: BROKER_TIMEOUT_MS,
            topics: vec![produce::TopicData { name: place.topic.name(), partitions }],
        };
        Write { request, place, contents }
    }
}

pub(super) fn code_of(response: &produce::Response) -> ErrorCode {
    response.topics[0].partitions[0].error
}

impl Write {
    pub(super) fn acknowledge(&self, history: &mut History, response: &produce::Response) {
        let offsets = response.topics[0].partitions[0].base_offset.0..;
        self.contents.iter().zip(offsets).for_each(|(content, offset)| history.holds(self.place, offset, *content));
    }
}

/// What a fetched batch holds, by offset.
pub(super) fn contents(batch: &Batch) -> Vec<(i64, Content)> {
    if let Some(outcome) = batch.marker() {
        return vec![(batch.base_offset().0, Content::Marker(outcome))];
    }
    let parse = |bytes: &[u8]| {
        let mut numbers = str::from_utf8(bytes).ok()?.split(' ').map(|number| number.parse().ok());
        Some(Value { writer: numbers.next()??, serial: numbers.next()??, transaction: numbers.next()?? })
    };
    let mut contents = Vec::new();
    let walked = batch.for_each_record(|record| {
        let value = record.value.map(|bytes| parse(bytes).expect("a served value is one that was written"));
        let (key, timestamp) = (record.key.expect("every record has a key")[0], record.timestamp);
        contents.push((batch.base_offset().0 + record.offset_delta, Content::Record { key, value, timestamp }));
        Ok(())
    });
    walked.map(|()| contents).expect("a served batch is well-formed")
}
