//! Exactly once across crashes, clean stops and lost disks.

use std::thread::sleep;
use std::time::Duration;

use crate::support::clicks::{
    self, assert_exactly_once, assert_nothing_taken_back, dev_with_job, send, totals, traffic, view_totals,
};
use crate::support::process::Server;
use crate::support::{assert_mentions, eventually};

/// How long after a burst of input each kill comes, so that they strike different parts of a step.
const KILL_DELAYS_MS: [u64; 5] = [0, 30, 100, 250, 600];

#[test]
fn kills_of_the_whole_process_neither_lose_nor_repeat() {
    let mut dev = dev_with_job();
    let clicks = traffic(20_000, 200);
    let mut writer = dev.kafka.writer("clicks");
    for (burst, delay_ms) in clicks.chunks(clicks.len() / KILL_DELAYS_MS.len()).zip(KILL_DELAYS_MS) {
        burst.iter().for_each(|click| click.queue_on(&mut writer));
        sleep(Duration::from_millis(delay_ms));
        let seen = view_totals(&dev, "");
        dev.process.kill();
        dev.start_again(&[]);
        assert_nothing_taken_back(&seen, &view_totals(&dev, ""));
    }
    writer.finish();
    assert_exactly_once(&dev, &clicks);
}

#[test]
fn a_processor_that_loses_its_disk_gives_the_same_answers() {
    let broker = Server::broker(&[]);
    let mut processor = Server::processor(&broker);
    clicks::deploy(&processor);
    let clicks = traffic(12_000, 200);
    for burst in clicks.chunks(4_000) {
        let (settled, in_flight) = burst.split_at(burst.len() / 2);
        send(&broker, settled);
        let seen = view_totals(&processor, "fresh=true");
        send(&broker, in_flight);
        processor.process.kill();
        std::fs::remove_dir_all(processor.data_dir().join("processor")).unwrap();
        processor.start_again(&[]);
        assert_nothing_taken_back(&seen, &view_totals(&processor, ""));
    }
    assert_exactly_once(&processor, &clicks);
}

#[test]
fn a_processor_carries_on_after_its_broker_is_killed() {
    let mut broker = Server::broker(&[]);
    let processor = Server::processor(&broker);
    clicks::deploy(&processor);
    let clicks = traffic(9_000, 200);
    for (burst, delay_ms) in clicks.chunks(3_000).zip(KILL_DELAYS_MS) {
        send(&broker, burst);
        sleep(Duration::from_millis(delay_ms));
        broker.process.kill();
        broker.start_again(&[]);
    }
    assert_exactly_once(&processor, &clicks);
}

#[test]
fn a_job_resumes_after_a_clean_stop() {
    let mut dev = dev_with_job();
    let clicks = traffic(5_000, 50);
    let (before, after) = clicks.split_at(2_000);
    send(&dev, before);
    dev.process.stop_with("TERM");

    dev.start_again(&[]);
    dev.http.await_job("site", "status", "running");
    assert_eq!(view_totals(&dev, "fresh=true"), totals(before));
    send(&dev, after);
    assert_exactly_once(&dev, &clicks);
    dev.process.stop_with("INT");
}

#[test]
fn a_source_that_was_made_again_stops_the_job_and_is_not_read_from_the_old_offsets() {
    let broker = Server::broker(&[]);
    let mut processor = Server::processor(&broker);
    clicks::deploy(&processor);
    let clicks = traffic(300, 5);
    send(&broker, &clicks[..100]);
    assert_eq!(view_totals(&processor, "fresh=true"), totals(&clicks[..100]));
    processor.process.kill();

    broker.kafka.delete_topic("clicks");
    broker.kafka.create_topic("clicks", 3);
    send(&broker, &clicks);
    processor.start_again(&[]);
    processor.http.await_job("site", "status", "failing");
    assert_mentions(&processor.http.get("/v1/jobs/site").json()["error"].to_string(), &["clicks", "made again"]);
}

#[test]
fn a_second_processor_takes_a_share_of_a_running_job_and_both_serve_all_of_it() {
    let broker = Server::broker(&[]);
    let first = Server::processor(&broker);
    broker.kafka.create_topic("clicks", clicks::PARTITIONS);
    first.http.deploy("site", &clicks::sharded(4));
    let clicks = traffic(6_000, 50);
    send(&broker, &clicks[..3_000]);
    let second = Server::processor(&broker);
    send(&broker, &clicks[3_000..]);
    eventually("the second owns a shard", || {
        let nodes = first.http.get("/v1/nodes").expect(200).json();
        let mut listed = nodes["nodes"].as_array().unwrap().iter();
        let has_share = listed.any(|node| node["address"] == second.http.address && node["shards"] != 0);
        if has_share { Ok(()) } else { Err(nodes.to_string()) }
    });
    assert_eq!(view_totals(&first, "fresh=true"), totals(&clicks));
    assert_exactly_once(&second, &clicks);
}
