//! Slow and greedy clients, each beside one that behaves. Time is paused, so a duration here is a count of timeouts.

use std::net::Ipv4Addr;
use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};
use trift_config::broker::BrokerSettings;
use trift_config::broker::limits::{MAX_IDLE_TIME, MAX_LAG, MAX_REQUEST_ELEMENTS, MAX_STALL, OWN_BYTES};

use super::client::{Client, batches_in, fetch_request, plain, produce_request};
use super::groups::join_request;
use super::{Lab, settings};
use crate::api::{api_versions, delete_records, fetch, join_group, metadata, produce};
use crate::batch::tests::compressed;
use crate::env::memory::{MemoryDisk, MemoryHost};
use crate::types::Offset;
use crate::wire::{ErrorCode, Writer};

const POOL_BYTES: usize = 1 << 20;
/// Three fit what one address may have of a pool, and each is more than a connection has of its own.
const LARGE: usize = 250_000;
/// Long enough for all to happen that waits for no timeout.
const MOMENT: Duration = Duration::from_millis(500);
/// The last version that names topics.
const FETCH: i16 = 12;

const GREEDY: u8 = 2;
const OTHER: u8 = 3;

impl Lab {
    /// Has small pools, and the topic `t` with a large batch in the first of two partitions.
    async fn cramped(max_connections: usize) -> Self {
        let settings = BrokerSettings { pool_bytes: POOL_BYTES, max_connections, ..settings() };
        let lab = Self::boot(MemoryHost::new(0), MemoryDisk::new(0), settings).await.unwrap();
        let mut client = lab.client();
        client.create("t", 2, &[]).await.unwrap();
        client.produce("t", 0, plain(&[&"x".repeat(LARGE)])).await.unwrap();
        drop(client);
        sleep(MOMENT).await;
        lab
    }

    fn client_at(&self, host: u8) -> Client {
        Client::new(self.host.connect_from(Ipv4Addr::new(127, 0, 0, host).into()))
    }

    fn greedy_clients(&self, count: usize) -> Vec<Client> {
        (0..count).map(|_| self.client_at(GREEDY)).collect()
    }

    /// How long a new client takes to write a large batch and to read one.
    async fn round_trip(&self, host: u8) -> Duration {
        let (mut client, start) = (self.client_at(host), Instant::now());
        client.produce("t", 0, plain(&[&"y".repeat(LARGE)])).await.unwrap();
        assert!(!batches_in(&client.fetch(&fetch_request("t", 0, 0)).await).is_empty());
        start.elapsed()
    }
}

fn parked_fetch(index: i32) -> fetch::Request {
    fetch::Request { max_wait_ms: i32::MAX, min_bytes: i32::MAX, ..fetch_request("t", index, 0) }
}

#[tokio::test(start_paused = true)]
async fn requests_that_are_only_announced_take_no_memory() {
    let lab = Lab::cramped(1000).await;
    let mut greedy = lab.greedy_clients(100);
    for client in &mut greedy {
        client.stream.write_u32(LARGE as u32).await.unwrap();
    }
    sleep(MOMENT).await;
    assert!(lab.round_trip(GREEDY).await < MOMENT);
}

#[tokio::test(start_paused = true)]
async fn trickled_requests_delay_no_other_address_and_give_way_to_their_own() {
    let lab = Lab::cramped(1000).await;
    for mut client in lab.greedy_clients(9) {
        tokio::spawn(async move {
            client.stream.write_u32(LARGE as u32).await.unwrap();
            while client.stream.write_u8(0).await.is_ok() {
                sleep(Duration::from_millis(100)).await;
            }
        });
    }
    sleep(MOMENT).await;
    assert!(lab.round_trip(OTHER).await < MOMENT);
    assert!(lab.round_trip(GREEDY).await < 4 * MAX_LAG);
}

#[tokio::test(start_paused = true)]
async fn unread_fetches_are_bounded_and_give_way() {
    let lab = Lab::cramped(1000).await;
    let mut greedy = lab.greedy_clients(9);
    for client in &mut greedy {
        client.send(&fetch::API, FETCH, &fetch_request("t", 0, 0)).await;
    }
    sleep(MOMENT).await;
    let is_answered = |client: &mut Client| client.stream.read_u8().now_or_never().is_some();
    assert_eq!(greedy.iter_mut().map(is_answered).filter(|it| *it).count(), 3);
    assert!(lab.round_trip(OTHER).await < MOMENT);
    assert!(lab.round_trip(GREEDY).await < 4 * MAX_LAG);
    assert!(lab.metric("evicted_connections_total") >= 6);
}

#[tokio::test(start_paused = true)]
async fn unread_metadata_is_bounded_and_all_who_read_are_answered() {
    let lab = Lab::cramped(1000).await;
    let unknown = |number| metadata::TopicQuery { name: Some("x".repeat(LARGE / 10 + number)), ..Default::default() };
    let request = metadata::Request { topics: Some((0..10).map(unknown).collect()), ..Default::default() };
    let mut clients = lab.greedy_clients(5);
    for client in &mut clients {
        client.send(&metadata::API, 1, &request).await;
    }
    sleep(MOMENT).await;
    for client in &mut clients[3..] {
        assert!(client.stream.read_u8().now_or_never().is_none());
    }
    for client in &mut clients {
        assert_eq!(client.receive::<metadata::Response>(&metadata::API, 1).await.topics.len(), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_is_left_alone_while_nobody_waits() {
    let lab = Lab::cramped(1000).await;
    let mut slow = lab.client_at(GREEDY);
    slow.send(&fetch::API, FETCH, &fetch_request("t", 0, 0)).await;
    sleep(MAX_STALL / 2).await;
    lab.round_trip(GREEDY).await;
    assert!(slow.receive::<fetch::Response>(&fetch::API, FETCH).await.topics[0].partitions[0].records.bytes() > LARGE);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_pipelines_without_reading_is_no_longer_served() {
    let lab = Lab::cramped(1000).await;
    lab.client().produce("t", 1, plain(&[&"x".repeat(OWN_BYTES / 2)])).await.unwrap();
    let mut greedy = lab.client_at(GREEDY);
    for _ in 0..200 {
        greedy.send(&fetch::API, FETCH, &fetch_request("t", 1, 0)).await;
    }
    sleep(MOMENT).await;
    assert!((POOL_BYTES / 2..POOL_BYTES).contains(&(lab.metric("fetched_bytes_total") as usize)));
    assert!(lab.round_trip(OTHER).await < MOMENT);
    assert!(lab.round_trip(GREEDY).await < 2 * MAX_LAG);
}

#[tokio::test(start_paused = true)]
async fn parked_fetches_hold_no_records_and_end_with_their_clients() {
    let lab = Lab::cramped(3000).await;
    let mut greedy = lab.greedy_clients(2000);
    for (number, client) in greedy.iter_mut().enumerate() {
        client.send(&fetch::API, FETCH, &parked_fetch((number >= 20).into())).await;
    }
    sleep(MOMENT).await;
    assert_eq!(lab.metric("fetched_bytes_total"), 0);
    let start = Instant::now();
    assert_eq!(batches_in(&lab.client_at(GREEDY).fetch(&fetch_request("t", 0, 0)).await).len(), 1);
    assert!(start.elapsed() < MOMENT);
    assert!(lab.round_trip(OTHER).await < MOMENT);
    drop(greedy);
    sleep(MOMENT).await;
    assert_eq!(lab.metric("connections"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_large_fetch_does_not_stay_parked_on_memory_that_others_need() {
    let lab = Lab::cramped(1000).await;
    let forgotten = vec![fetch::Forgotten { name: "x".repeat(LARGE / 10), ..Default::default() }; 10];
    let mut greedy = lab.greedy_clients(3);
    for client in &mut greedy {
        client.send(&fetch::API, FETCH, &fetch::Request { forgotten: forgotten.clone(), ..parked_fetch(1) }).await;
    }
    sleep(MOMENT).await;
    assert!(lab.round_trip(GREEDY).await < MOMENT);
}

#[tokio::test(start_paused = true)]
async fn a_large_join_does_not_stay_parked_on_memory_that_others_need() {
    let lab = Lab::cramped(1000).await;
    let (mut request, mut greedy) = (join_request(600_000), lab.greedy_clients(3));
    // This member never joins again, so the next rebalance lasts its whole session.
    let first: join_group::Response = lab.client().call_version(&join_group::API, 0, &request).await;
    assert_eq!(first.error, ErrorCode::NONE);
    request.protocols[0].subscription = vec![0; LARGE].into();
    for client in &mut greedy {
        client.send(&join_group::API, 0, &request).await;
    }
    sleep(MOMENT).await;
    assert!(lab.round_trip(GREEDY).await < MOMENT);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_takes_every_connection_keeps_only_its_part() {
    let lab = Lab::cramped(6).await;
    let mut greedy = lab.greedy_clients(6);
    for client in &mut greedy {
        client.send(&fetch::API, FETCH, &parked_fetch(1)).await;
    }
    assert!(lab.client_at(GREEDY).is_closed().await);
    let mut others: Vec<_> = (0..3).map(|_| lab.client_at(OTHER)).collect();
    for host in [GREEDY, OTHER] {
        assert!(lab.client_at(host).is_closed().await);
    }
    for client in &mut others {
        assert_eq!(client.describe("t", false).await.partitions.len(), 2);
    }
    sleep(MOMENT).await;
    assert_eq!((lab.metric("connections"), lab.metric("evicted_connections_total")), (6, 3));
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_gives_its_place_up_and_is_closed_in_the_end() {
    let lab = Lab::cramped(2).await;
    let (mut busy, mut idle) = (lab.client_at(GREEDY), lab.client_at(GREEDY));
    sleep(MAX_STALL + MOMENT).await;
    busy.describe("t", false).await;
    let start = Instant::now();
    assert!(lab.round_trip(GREEDY).await < MOMENT);
    assert!(idle.is_closed().await && start.elapsed() < MOMENT);
    assert!(busy.is_closed().await && start.elapsed().abs_diff(MAX_IDLE_TIME) < MOMENT);
}

#[tokio::test(start_paused = true)]
async fn compressed_batches_queue_only_behind_their_own_address() {
    let lab = Lab::cramped(1000).await;
    let batch = compressed(plain(&[&"x".repeat(10_000)]), 4);
    let (mut greedy, mut modest) = (lab.greedy_clients(200), lab.client_at(OTHER));
    // A decompression takes as long as any job that is sent off the workers.
    lab.disk.set_max_delay_ms(100);
    for client in &mut greedy {
        client.send(&produce::API, 3, &produce_request("t", 1, batch.clone())).await;
    }
    sleep(Duration::from_millis(1)).await;
    assert!(modest.produce("t", 1, batch).await.unwrap() < 50);
}

#[tokio::test(start_paused = true)]
async fn a_request_of_many_batches_shares_its_worker() {
    const BATCHES: usize = 3000;
    let (lab, mut modest) = Lab::start().await;
    let (mut greedy, mut request) = (lab.client_at(GREEDY), produce_request("t", 0, plain(&["x"])));
    request.topics[0].partitions = vec![request.topics[0].partitions[0].clone(); BATCHES];
    greedy.send(&produce::API, 3, &request).await;
    while lab.metric("produced_records_total") == 0 {
        tokio::task::yield_now().await;
    }
    modest.call_version::<api_versions::Response>(&api_versions::API, 0, &api_versions::Request::default()).await;
    assert!(lab.metric("produced_records_total") < BATCHES as u64);
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_a_fetch_repeats_is_read_once() {
    let lab = Lab::cramped(1000).await;
    let mut request = parked_fetch(0);
    request.topics = vec![request.topics[0].clone(); 100];
    let response: fetch::Response = lab.client().call_version(&fetch::API, FETCH, &request).await;
    assert_eq!(batches_in(&response.topics[0].partitions[0]).len(), 1);
    assert!(response.topics[1..].iter().all(|topic| topic.partitions[0].error == ErrorCode::INVALID_REQUEST));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_served_in_rounds_answers_every_part_in_its_place() {
    use delete_records::*;
    let lab = Lab::cramped(1000).await;
    let target = |index, offset| TopicTarget {
        name: "t".to_owned(),
        partitions: vec![PartitionTarget { index, offset: Offset(offset) }; 300],
    };
    let request = Request { topics: vec![target(0, 1), target(1, 0)], timeout_ms: 30_000 };
    let response: Response = lab.client().call(&API, &request).await;
    for (index, start) in [(0, 1), (1, 0)] {
        let expected = PartitionResult { index, low_watermark: Offset(start), error: ErrorCode::NONE };
        assert_eq!(response.topics[index as usize].partitions, vec![expected; 300]);
    }
}

#[tokio::test(start_paused = true)]
async fn endless_elements_or_tagged_fields_close_the_connection() {
    let lab = Lab::cramped(1000).await;
    let (mut client, topics) = (lab.client(), Some(vec![metadata::TopicQuery::default(); MAX_REQUEST_ELEMENTS + 1]));
    client.send(&metadata::API, 1, &metadata::Request { topics, ..Default::default() }).await;
    assert!(client.is_closed().await);

    let mut writer = Writer::new(3, true);
    writer.tagged_fields(&vec![(0, Vec::new()); MAX_REQUEST_ELEMENTS + 1]);
    // ApiVersions 3 with no client id, the header's tagged fields, and an empty body.
    let frame = [&[0, 18, 0, 3, 0, 0, 0, 1, 255, 255], &writer.into_frame()[1][..], &[1, 1, 0]].concat();
    let mut client = lab.client();
    client.stream.write_u32(frame.len() as u32).await.unwrap();
    client.stream.write_all(&frame).await.unwrap();
    assert!(client.is_closed().await);
}
