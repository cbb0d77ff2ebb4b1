//! A processor's folder is a cache. One that is newer than the brokers, another cluster's or damaged changes no answer.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{deploy_site, shards, site_on};
use crate::support::brokers::Brokers;
use crate::support::clicks::{PARTITIONS, assert_exactly_once, click, send, sharded, totals, traffic, view_totals};
use crate::support::process::{Process, Server};
use crate::support::{assert_mentions, eventually, eventually_equal};

const DISCARDED: &str = "discarding local state, as its last record is not at changelog offset";

fn await_standbys(node: &Server) {
    eventually("every shard has a warm standby", || {
        let job = node.http.job("site");
        if shards(&job).iter().all(|shard| shard["standbys"][0].is_string()) { Ok(()) } else { Err(job.to_string()) }
    });
}

/// Stops all brokers, runs the command on the folder and the archive of each, and starts them again.
fn while_stopped(brokers: &mut Brokers, archives: &TempDir, command: &str) {
    (1..=3).for_each(|id| brokers.node(id).process.stop_with("TERM"));
    for id in 1..=3 {
        let (folder, archive) = (brokers.node(id).data_dir(), archives.path().join(format!("broker-{id}.tar")));
        Process::spawn(Command::new("sh").args(["-c", command]).arg(archive).current_dir(folder)).expect_success();
    }
    (1..=3).for_each(|id| brokers.node(id).spawn_again(&[]));
    (1..=3).for_each(|id| brokers.node(id).wait_until_ready());
}

#[test]
fn jobs_go_on_from_a_backup_of_the_brokers_whatever_the_processors_have_seen_since() {
    let (mut brokers, archives) = (Brokers::three(), TempDir::new().unwrap());
    let mut nodes = [(); 2].map(|()| Server::processor_of(&brokers.kafka));
    deploy_site(&nodes[0], 2);
    let clicks = traffic(2_000, 1_000);
    let (before, after) = clicks.split_at(500);
    send(&nodes[0], before);
    assert_eq!(view_totals(&nodes[0], "fresh=true"), totals(before));

    // The processors run on, so the backup does not fall between two of their starts.
    while_stopped(&mut brokers, &archives, r#"tar -cf "$0" broker"#);
    let lost = Vec::from_iter((0..30).map(|id| click(5_000 + id, &format!("lost-{id}"), 10)));
    send(&nodes[0], &lost);
    let seen = totals(&[before, &lost].concat());
    assert_eq!(view_totals(&nodes[0], "fresh=true"), seen);
    await_standbys(&nodes[0]);
    for node in &nodes {
        eventually_equal("each folder has the later clicks", &seen, || view_totals(node, "stale=true"));
    }
    nodes.iter_mut().for_each(|node| node.process.stop_with("TERM"));
    while_stopped(&mut brokers, &archives, r#"rm -r broker && tar -xf "$0""#);

    // An owner finds a changelog that ends before its position.
    let [owner, standby] = &mut nodes;
    owner.start_again(&[]);
    assert_eq!(view_totals(owner, "fresh=true"), totals(before));
    assert_mentions(&owner.process.stderr(), &[DISCARDED]);

    // A standby finds one that has grown past it.
    send(owner, after);
    assert_eq!(view_totals(owner, "fresh=true"), totals(&clicks));
    standby.start_again(&[]);
    await_standbys(owner);
    assert_eq!(view_totals(standby, "stale=true"), totals(&clicks));
    owner.process.stop_with("TERM");
    assert_exactly_once(standby, &clicks);
    assert_eq!(standby.process.stderr().matches(DISCARDED).count(), 2);
}

#[test]
fn state_from_another_cluster_is_not_used_and_a_deleted_changelog_is_reported() {
    let (mut broker, [mut node]) = site_on(2);
    send(&broker, &[click(0, "elsewhere", 0)]);
    assert_eq!(view_totals(&node, "fresh=true").len(), 1);
    node.process.stop_with("TERM");
    broker.process.kill();
    broker.wipe();
    broker.start_again(&[]);
    node.start_again(&[]);
    deploy_site(&node, 2);
    let clicks = traffic(300, 20);
    send(&broker, &clicks);
    assert_exactly_once(&node, &clicks);

    node.process.stop_with("TERM");
    broker.kafka.delete_topic(&changelogs(&broker)[0]);
    node.start_again(&[]);
    node.http.await_failure("site", &["has lost the job's state", "replay"]);
}

#[test]
fn a_node_that_meets_a_later_format_of_jobs_says_so_and_deletes_nothing() {
    let (broker, [mut node]) = site_on(2);
    node.process.stop_with("TERM");
    let topics = broker.kafka.topics();
    // Were the job taken for deleted, its topics would go.
    let mut writer = broker.kafka.writer("_trift.jobs");
    writer.queue(0, Some(b"job/site@1000.0000000000000001"), Some(br#"{"format": 1000, "value": null}"#));
    writer.finish();
    node.spawn_again(&[]);
    node.process.logged_after("serving REST on ");
    assert_mentions(&node.http.request("DELETE", "/v1/jobs/site").expect(503).body, &["format 1000", "later release"]);
    node.process.stop_with("TERM");
    assert_eq!(broker.kafka.topics(), topics);
}

fn changelogs(broker: &Server) -> Vec<String> {
    broker.kafka.topics().into_iter().filter(|topic| topic.ends_with(".changelog")).collect()
}

/// Alters the first block of each large table, and gives their number.
fn damage_tables(folder: &Path) -> usize {
    let damage = |entry: fs::DirEntry| match entry.metadata().unwrap() {
        found if found.is_dir() => damage_tables(&entry.path()),
        found if folder.ends_with("tables") && found.len() > 16_384 => {
            fs::File::options().write(true).open(entry.path()).unwrap().write_all_at(b"damage", 100).unwrap();
            1
        }
        _ => 0,
    };
    fs::read_dir(folder).unwrap().map(Result::unwrap).map(damage).sum()
}

#[test]
fn a_lone_node_that_meets_a_damaged_table_restores_its_state_without_a_restart() {
    // So little that the state is flushed to tables.
    const MEMORY: &[&str] = &["--memory-mib", "16"];
    let mut dev = Server::dev(MEMORY);
    dev.kafka.create_topic("clicks", PARTITIONS);
    dev.http.deploy("site", sharded(2).split_once("CREATE TABLE copies").unwrap().0);
    let clicks = Vec::from_iter((0..600).map(|id| click(id, &format!("{:04}", id % 400).repeat(2_048), 0)));
    send(&dev, &clicks[..400]);
    view_totals(&dev, "fresh=true&limit=400");
    dev.process.stop_with("TERM");
    assert!(damage_tables(&dev.data_dir().join("processor")) > 0);

    dev.start_again(MEMORY);
    send(&dev, &clicks[400..]);
    // A failure of `assert_eq` would print every key.
    assert!(view_totals(&dev, "fresh=true&limit=400") == totals(&clicks));
    assert_mentions(&dev.process.stderr(), &["discarding the local state", "ChecksumMismatch"]);
}

// A release build has no points to crash at.
#[cfg(debug_assertions)]
#[test]
fn a_key_that_an_interrupted_rescale_copied_does_not_outlive_its_compacted_deletion() {
    use rdkafka::Message;

    let (broker, [mut node]) = site_on(2);
    let clicks = [click(0, "deleted", 0), click(1, "kept", 0)];
    send(&broker, &clicks);
    view_totals(&node, "fresh=true");
    let image = changelogs(&broker).remove(0);
    super::crashes::crash_during(&mut node, ("POST", "/v1/jobs/site/rescale?shards=1"), "seeding", 1);

    // As if the copy had stopped short of a deletion, and for longer than the image keeps one.
    let doomed = || {
        let mut records = broker.kafka.read(&image);
        records.retain(|record| record.key().unwrap().windows(7).any(|bytes| bytes == b"deleted"));
        records
    };
    let mut writer = broker.kafka.writer(&image);
    doomed().iter().for_each(|record| writer.queue(record.partition(), record.key(), None));
    writer.finish();
    let hurried = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1"), ("delete.retention.ms", "0")];
    broker.kafka.replace_settings(&image, &hurried);
    eventually_equal("compaction has dropped the key", &0, || doomed().len());

    node.start_again(&[]);
    node.http.await_settled("site");
    assert_eq!(view_totals(&node, "fresh=true"), totals(&clicks[1..]));
}
