//! The reader against librdkafka's mock cluster and its producer, which share no code with it, and against a model.

use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use trift_records::{ABORT_KEY, COMMIT_KEY, CONTROL, Draft, Origin, TRANSACTIONAL, at};

use super::batch::{Aborted, committed};
use super::fetch::{Question, read_answers};
use super::*;
use crate::wire::Request;
use crate::{StoredRecord, fuzz};

/// Waits for that many.
pub(crate) fn read(reader: &mut Reader, count: usize) -> Result<Vec<StoredRecord>> {
    let (partitions, deadline) = (reader.partitions().to_vec(), Instant::now() + Duration::from_secs(60));
    let mut records = Vec::new();
    while records.len() < count {
        assert!(Instant::now() < deadline, "only {} of {count} records have come", records.len());
        let fetched = reader.fetch(7.min(count - records.len()))?;
        records.extend(fetched.records().iter().map(|it| StoredRecord::of(&partitions[it.partition()], it)));
        if !fetched.is_full() {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    Ok(records)
}

fn write(cluster: &Cluster, codec: &str, partition: i32, numbers: std::ops::Range<i64>) {
    let producer: BaseProducer = cluster.config().set("compression.codec", codec).create().unwrap();
    for number in numbers {
        let (key, value) = (number.to_string(), "x".repeat(number as usize));
        let headers = OwnedHeaders::new().insert(Header { key: "codec", value: Some(codec) });
        let record = BaseRecord::to("t").partition(partition).key(&key).payload(&value).headers(headers);
        producer.send(record.timestamp(5000 - number)).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(Duration::from_secs(60)).unwrap();
}

fn offsets(records: Result<Vec<StoredRecord>>) -> Vec<(i32, i64)> {
    records.unwrap().iter().map(|record| (record.partition.index, record.offset)).collect()
}

#[test]
fn every_codec_is_read_from_the_middle_of_a_batch_with_or_without_topic_ids() {
    const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
    let brokers = MockCluster::new(1).unwrap();
    brokers.create_topic("t", 1, 1).unwrap();
    let cluster = Cluster::new(&brokers.bootstrap_servers());
    (0..).zip(CODECS).for_each(|(turn, codec)| write(&cluster, codec, 0, 100 * turn..100 * (turn + 1)));
    for (fetch, metadata) in [(13, 10), (11, 7)] {
        brokers.apiversion(RDKafkaApiKey::Fetch, Some(0), Some(fetch)).unwrap();
        brokers.apiversion(RDKafkaApiKey::Metadata, Some(0), Some(metadata)).unwrap();
        let mut reader = Reader::new(&cluster, vec![(Partition::new("t", 0), 30)], 0, || {}).unwrap();
        for (number, record) in (30..).zip(read(&mut reader, 470).unwrap()) {
            let content = crate::Content {
                timestamp_ms: Some(5000 - number),
                key: Some(number.to_string().into()),
                value: Some("x".repeat(number as usize).into()),
                headers: vec![("codec".into(), Some(CODECS[number as usize / 100].into()))],
            };
            assert_eq!((record.offset, record.content), (number, content));
        }
        assert_eq!(reader.positions(), [500]);
    }
}

#[test]
fn it_follows_leaders_and_a_paused_partition_misses_nothing() {
    let brokers = MockCluster::new(2).unwrap();
    brokers.create_topic("t", 2, 2).unwrap();
    (0..2).for_each(|index| brokers.partition_leader("t", index, Some(1)).unwrap());
    let cluster = Cluster::new(&brokers.bootstrap_servers());
    write(&cluster, "none", 0, 0..20);
    let from = (0..2).map(|index| (Partition::new("t", index), 0)).collect();
    let mut reader = Reader::new(&cluster, from, 0, || {}).unwrap();
    assert_eq!(offsets(read(&mut reader, 2)), [(0, 0), (0, 1)]);

    reader.set_paused(0, true);
    brokers.partition_leader("t", 1, Some(2)).unwrap();
    write(&cluster, "none", 1, 0..3);
    assert_eq!(offsets(read(&mut reader, 3)), [(1, 0), (1, 1), (1, 2)]);

    brokers.broker_down(1).unwrap();
    brokers.partition_leader("t", 0, Some(2)).unwrap();
    reader.set_paused(0, false);
    assert_eq!(offsets(read(&mut reader, 18)), Vec::from_iter((2..20).map(|offset| (0, offset))));
}

#[test]
fn a_lasting_refusal_is_reported_with_its_place() {
    let brokers = MockCluster::new(1).unwrap();
    brokers.create_topic("t", 1, 1).unwrap();
    let cluster = Cluster::new(&brokers.bootstrap_servers());
    let failure = |offset| {
        let mut reader = Reader::new(&cluster, vec![(Partition::new("t", 0), offset)], 0, || {}).unwrap();
        read(&mut reader, 1).unwrap_err()
    };
    assert!(failure(9).is_out_of_range());
    brokers.topic_error("t", RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).unwrap();
    let refusal = failure(0).to_string();
    assert!(refusal.starts_with("cannot read partition 0 of topic `t` at offset 0: TopicAuthorizationFailed"));
}

fn batch_at(offset: i64, producer_id: i64, attributes: i16, key: &[u8]) -> Vec<u8> {
    let mut draft = Draft::new(0);
    draft.push(0, [Some(key), None], &[("name".into(), None)], usize::MAX);
    let mut batch = draft.finish(Origin { attributes, producer_id, producer_epoch: 0, base_sequence: 0 }, 1);
    batch[..at::LENGTH].copy_from_slice(&offset.to_be_bytes());
    batch
}

#[test]
fn a_damaged_batch_is_reported_after_those_before_it() {
    let mut log = [0, 1].map(|offset| batch_at(offset, -1, 0, b"key"));
    log[1][at::RECORDS + 6] ^= 1;
    assert_eq!(committed(log.concat().into(), 0, Vec::new()).unwrap().next_offset, 1);
    assert_eq!(committed(log[1].clone().into(), 1, Vec::new()).err().unwrap(), "its batch is damaged");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Each step has a producer, which writes, commits, aborts, or writes outside a transaction.
    #[test]
    fn exactly_the_committed_batches_are_kept(
        mut steps in prop::collection::vec((0..3_i64, 0..6_u8), 0..40),
        (start, length, torn) in (0..40_usize, 0..40_usize, 0..60_usize),
    ) {
        steps.extend((0..3).map(|producer| (producer, 0)));
        let (mut log, mut open, mut aborted, mut visible) = (Vec::new(), [const { Vec::new() }; 3], Vec::new(), Vec::new());
        for (offset, &(producer, step)) in (0..).zip(&steps) {
            let own = &mut open[producer as usize];
            log.push(match step {
                0 => batch_at(offset, producer, TRANSACTIONAL | CONTROL, COMMIT_KEY),
                1 => batch_at(offset, producer, TRANSACTIONAL | CONTROL, ABORT_KEY),
                2 => batch_at(offset, producer, 0, b""),
                _ => batch_at(offset, producer, TRANSACTIONAL, b""),
            });
            match step {
                0 => visible.append(own),
                1 => aborted.extend(std::mem::take(own).first().map(|&first_offset| (offset, Aborted { producer, first_offset }))),
                2 => visible.push(offset),
                _ => own.push(offset),
            }
        }
        let range = start.min(log.len())..(start + length).min(log.len());
        let bytes = [log[range.clone()].concat(), log[0][..torn].to_vec()].concat();
        let listed = aborted.into_iter().filter(|(marker, _)| *marker >= range.start as i64).map(|(_, it)| it).collect();
        let found = committed(bytes.into(), range.start as i64, listed).unwrap();
        visible.sort_unstable();
        visible.retain(|&offset| range.contains(&(offset as usize)));
        prop_assert_eq!(Vec::from_iter(found.batches.iter().map(Batch::base_offset)), visible);
        prop_assert_eq!(found.next_offset, range.end as i64);
    }
}

#[test]
fn fuzz_fetch_answers() {
    let partition = Partition::new("t", 0);
    let question = [Question { partition: &partition, topic_id: [7; 16], leader_epoch: 0, offset: 0, max_bytes: 0 }];
    let records = [batch_at(0, 5, TRANSACTIONAL, b"a"), batch_at(1, 5, CONTROL, ABORT_KEY), batch_at(2, -1, 0, b"b")];
    // A request's writer spells an answer's fields too.
    let sample = |by_id: bool| {
        let fields = if by_id { Request::flexible(0, 0) } else { Request::plain(0, 0) };
        let start = fields.frame().len();
        let fields = fields.i32(1).end().i32(0).i16(0).i32(0).count(1);
        let fields = if by_id { fields.raw(&[7; 16]) } else { fields.string("t") };
        let fields = fields.count(1).i32(0).i16(0).i64(3).i64(3).i64(0).count(1).i64(5).i64(0).end().i32(-1);
        [&[by_id.into()], &fields.bytes(&records.concat()).end().end().frame()[start..]].concat()
    };
    let count_records = |input: &[u8]| {
        let (by_id, frame) = input.split_first()?;
        let (_, mut answers) = read_answers(&Bytes::copy_from_slice(frame), &question, by_id & 1 == 1)?;
        let (_, answer) = answers.pop()?;
        let (mut bytes, mut start) = (answer.records.to_vec(), 0);
        // Checksums are repaired, so that the code behind them is reached.
        while let Some(length) = bytes.get(start + at::LENGTH..).and_then(<[u8]>::first_chunk) {
            let end = start + at::LEADER_EPOCH + u32::from_be_bytes(*length) as usize;
            bytes.get_mut(start..end).filter(|it| it.len() >= at::RECORDS).into_iter().for_each(trift_records::seal);
            start = end;
        }
        let mut count = 0;
        for batch in committed(bytes.into(), 0, answer.aborted).ok()?.batches {
            let records = batch.records().ok()?;
            let mut unread = &records[..];
            while let Some((record, rest)) = Record::split_first(unread, batch.base_timestamp()) {
                assert!(rest.len() + record.headers.count() < unread.len());
                (unread, count) = (rest, count + 1);
            }
        }
        Some(count)
    };
    let samples = [sample(false), sample(true)];
    assert_eq!(samples.each_ref().map(|sample| count_records(sample)), [Some(1); 2]);
    fuzz::check(&samples, 5000, |input| _ = count_records(input));
}

#[test]
fn a_pause_drops_nothing_of_other_partitions() {
    let from = (0..2).map(|index| (Partition::new("t", index), 0)).collect();
    let mut reader = Reader::new(&Cluster::new("no address"), from, 0, || {}).unwrap();
    let found = committed([0, 1].map(|offset| batch_at(offset, -1, 0, b"")).concat().into(), 0, Vec::new()).unwrap();
    reader.unopened.extend(found.batches.into_iter().map(|batch| (0, Item::Batch(batch))));
    reader.unopened.push_back((1, Item::Passed { offset: 5, is_end: true }));
    assert_eq!(reader.fetch(1).unwrap().records().len(), 1);
    reader.set_paused(0, true);
    assert!(reader.fetch(1).unwrap().records().is_empty());
    assert_eq!(reader.positions(), [1, 5]);
}
