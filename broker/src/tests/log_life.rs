//! Retention, DeleteRecords and compaction, as clients see them.

use std::time::Duration;

use tokio::time::sleep;

use super::client::{TRANSACTIONAL_ID, batches_in, fetch_request, ok};
use super::*;
use crate::api::{delete_records, list_offsets};
use crate::batch::tests::values_of;
use crate::batch::{Batch, BatchBuilder};
use crate::env::Clock;
use crate::types::{Offset, Producer};
use crate::wire::ErrorCode;

const EARLIEST: i64 = -2;

/// A broker with the topic `t`, which has one partition.
async fn start(settings_of_topic: &[(&str, &str)]) -> (Lab, Client) {
    let lab = Lab::boot(MemoryHost::new(0), MemoryDisk::new(0), settings()).await.unwrap();
    let mut client = lab.client();
    client.create("t", 1, settings_of_topic).await.unwrap();
    (lab, client)
}

async fn wait(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

fn keyed(lab: &Lab, transaction: Option<(Producer, i32)>, records: &[(&str, Option<&str>)]) -> Batch {
    let mut builder = BatchBuilder::new(lab.host.unix_ms(), transaction.map(|(producer, _)| producer));
    if let Some((producer, sequence)) = transaction {
        builder = builder.sequenced(producer, sequence);
    }
    records.iter().for_each(|(key, value)| builder.push(Some(key.as_bytes()), value.map(str::as_bytes)));
    builder.finish()
}

async fn put(lab: &Lab, client: &mut Client, key: &str, value: Option<&str>) -> i64 {
    client.produce("t", 0, keyed(lab, None, &[(key, value)])).await.unwrap()
}

async fn offset_at(client: &mut Client, timestamp: i64) -> i64 {
    use list_offsets::*;
    let partitions = vec![PartitionQuery { timestamp, ..Default::default() }];
    let request = Request { topics: vec![TopicQuery { name: "t".to_owned(), partitions }], ..Default::default() };
    let result = client.call::<Response>(&API, &request).await.topics[0].partitions.remove(0);
    ok(result.error).map(|()| result.offset.0).unwrap()
}

async fn delete_before(client: &mut Client, index: i32, offset: i64) -> Result<i64, ErrorCode> {
    use delete_records::*;
    let partitions = vec![PartitionTarget { index, offset: Offset(offset) }];
    let request = Request { topics: vec![TopicTarget { name: "t".to_owned(), partitions }], timeout_ms: 0 };
    let result = client.call::<Response>(&API, &request).await.topics[0].partitions.remove(0);
    ok(result.error).map(|()| result.low_watermark.0)
}

fn segment_count(lab: &Lab) -> usize {
    lab.disk
        .paths()
        .iter()
        .filter_map(|path| path.to_str())
        .filter(|it| it.contains("/t-0") && it.ends_with(".log"))
        .count()
}

#[tokio::test(start_paused = true)]
async fn deleted_records_stay_deleted_and_their_files_go() {
    let (lab, mut client) = start(&[("segment.bytes", "4096")]).await;
    let value = "x".repeat(1000);
    for _ in 0..20 {
        client.produce("t", 0, keyed(&lab, None, &[("a", Some(&value)), ("b", Some(&value))])).await.unwrap();
    }
    assert_eq!(delete_before(&mut client, 0, 41).await, Err(ErrorCode::OFFSET_OUT_OF_RANGE));
    assert_eq!(delete_before(&mut client, 0, -2).await, Err(ErrorCode::OFFSET_OUT_OF_RANGE));
    assert_eq!(delete_before(&mut client, 1, 0).await, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
    assert_eq!(delete_before(&mut client, 0, 33).await, Ok(33));
    assert_eq!(delete_before(&mut client, 0, 5).await, Ok(33));
    wait(5).await;
    assert_eq!(segment_count(&lab), 3);

    let (lab, mut client) = lab.crash().await;
    assert_eq!((offset_at(&mut client, EARLIEST).await, offset_at(&mut client, 0).await), (33, 33));
    assert_eq!(client.fetch(&fetch_request("t", 0, 32)).await.error, ErrorCode::OFFSET_OUT_OF_RANGE);
    assert_eq!(batches_in(&client.fetch(&fetch_request("t", 0, 33)).await)[0].base_offset(), Offset(32));
    assert_eq!(delete_before(&mut client, 0, -1).await, Ok(40));
    wait(5).await;
    assert_eq!(segment_count(&lab), 1);
    let (lab, mut client) = lab.crash().await;
    assert_eq!(put(&lab, &mut client, "a", Some("next")).await, 40);
}

#[tokio::test(start_paused = true)]
async fn retention_by_time_takes_old_segments_and_stops_at_an_open_transaction() {
    let (lab, mut client) = start(&[("retention.ms", "20000"), ("segment.ms", "1000")]).await;
    put(&lab, &mut client, "a", Some("old")).await;
    wait(10).await;
    let producer = client.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    client.add(producer, 0).await.unwrap();
    client.produce("t", 0, keyed(&lab, Some((producer, 0)), &[("a", Some("open"))])).await.unwrap();
    wait(5).await;
    assert_eq!(offset_at(&mut client, EARLIEST).await, 0);
    wait(30).await;
    assert_eq!(offset_at(&mut client, EARLIEST).await, 1);
    client.end(producer, true).await.unwrap();
    wait(30).await;
    assert_eq!((offset_at(&mut client, EARLIEST).await, segment_count(&lab)), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn records_that_arrive_old_can_be_read_for_a_while() {
    let (_lab, mut client) = start(&[]).await;
    client.produce("t", 0, client::plain(&["from 1970"])).await.unwrap();
    wait(200).await;
    assert_eq!(client.read("t", 0).await.unwrap(), ["from 1970"]);
    wait(200).await;
    assert_eq!(offset_at(&mut client, EARLIEST).await, 1);
}

#[tokio::test(start_paused = true)]
async fn retention_by_size_leaves_at_least_that_size_and_less_than_a_segment_more() {
    let (lab, mut client) = start(&[("retention.bytes", "10000"), ("segment.bytes", "4096")]).await;
    for _ in 0..50 {
        put(&lab, &mut client, "a", Some(&"x".repeat(1000))).await;
    }
    wait(5).await;
    let kept = 50 - offset_at(&mut client, EARLIEST).await;
    assert!((9..13).contains(&kept) && segment_count(&lab) <= 4, "{kept} records are left");
}

const COMPACT: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("segment.ms", "1000"),
    ("min.cleanable.dirty.ratio", "0"),
    ("delete.retention.ms", "20000"),
];

#[tokio::test(start_paused = true)]
async fn compaction_respects_transactions_and_producers_across_crashes() {
    let (lab, mut client) = start(&COMPACT).await;
    let producer = client.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    for (key, value) in [("a", Some("a1")), ("b", Some("b1")), ("a", Some("a2")), ("b", None)] {
        put(&lab, &mut client, key, value).await;
    }
    client.add(producer, 0).await.unwrap();
    client.produce("t", 0, keyed(&lab, Some((producer, 0)), &[("a", Some("aborted"))])).await.unwrap();
    wait(8).await;
    assert_eq!(client.read("t", 0).await.unwrap(), ["a1", "b1", "a2", ""]);
    client.end(producer, false).await.unwrap();
    client.add(producer, 0).await.unwrap();
    let committed = keyed(&lab, Some((producer, 1)), &[("c", Some("c1"))]);
    assert_eq!(client.produce("t", 0, committed.clone()).await, Ok(6));
    client.end(producer, true).await.unwrap();
    wait(8).await;
    assert_eq!(client.read("t", 0).await.unwrap(), ["a2", "", "c1"]);

    let (lab, mut client) = lab.crash().await;
    wait(30).await;
    assert_eq!(client.read("t", 0).await.unwrap(), ["a2", "c1"]);
    let (lab, mut client) = lab.crash().await;
    assert_eq!(client.read("t", 0).await.unwrap(), ["a2", "c1"]);

    put(&lab, &mut client, "c", None).await;
    wait(60).await;
    assert_eq!(client.read("t", 0).await.unwrap(), ["a2"]);
    let rest = batches_in(&client.fetch(&fetch_request("t", 0, 3)).await);
    assert_eq!((rest.len(), rest[0].end_offset(), values_of(&rest[0]).len()), (1, Offset(9), 0));
    assert_eq!(segment_count(&lab), 2);
    client.add(producer, 0).await.unwrap();
    // A partition that had forgotten the batch would store it again.
    assert_eq!(client.produce("t", 0, committed).await, Err(ErrorCode::UNKNOWN_PRODUCER_ID));
    assert_eq!(delete_before(&mut client, 0, 1).await, Err(ErrorCode::POLICY_VIOLATION));
}

#[tokio::test(start_paused = true)]
async fn the_lags_and_the_dirty_ratio_say_when_compaction_runs() {
    let lags = [("min.compaction.lag.ms", "20000"), ("max.compaction.lag.ms", "60000")];
    let ratio = ("min.cleanable.dirty.ratio", "0.9");
    let (lab, mut client) = start(&[COMPACT[0], COMPACT[1], lags[0], lags[1], ratio]).await;
    put(&lab, &mut client, "a", Some("1")).await;
    put(&lab, &mut client, "a", Some("2")).await;
    wait(15).await;
    assert_eq!(client.read("t", 0).await.unwrap(), ["1", "2"]);
    wait(15).await;
    assert_eq!(client.read("t", 0).await.unwrap(), ["2"]);
    put(&lab, &mut client, "a", Some("3")).await;
    wait(50).await;
    assert_eq!(client.read("t", 0).await.unwrap(), ["2", "3"]);
    wait(20).await;
    assert_eq!(client.read("t", 0).await.unwrap(), ["3"]);
}

#[tokio::test(start_paused = true)]
async fn a_topic_can_be_both_compacted_and_trimmed_and_then_costs_no_write() {
    let (lab, mut client) = start(&[("cleanup.policy", "compact,delete"), COMPACT[1], ("retention.ms", "30000")]).await;
    put(&lab, &mut client, "a", Some("1")).await;
    put(&lab, &mut client, "a", Some("2")).await;
    wait(10).await;
    assert_eq!(client.read("t", 0).await.unwrap(), ["2"]);
    wait(30).await;
    assert_eq!((offset_at(&mut client, EARLIEST).await, segment_count(&lab)), (2, 1));
    lab.disk.lose_power_after(1);
    wait(100).await;
    assert!(lab.disk.has_power());
}
