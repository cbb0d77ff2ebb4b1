//! Replicas that need another's segments: they were down while the log was deleted or compacted, or are damaged.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rdkafka::Message;

use crate::support::brokers::Brokers;
use crate::support::eventually;

const TOPIC: &str = "history";
/// One for each node to lead, once the cluster has evened out.
const PARTITIONS: i32 = 3;
const ABSENT: i32 = 3;

/// A record's partition, offset, key and value.
type Record = (i32, i64, String, Option<String>);

fn records(brokers: &Brokers) -> Vec<Record> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let messages = brokers.kafka.read(TOPIC).into_iter();
    let mut records: Vec<_> = messages
        .map(|message| {
            (message.partition(), message.offset(), text(message.key().unwrap()), message.payload().map(text))
        })
        .collect();
    records.sort();
    records
}

/// Writes the same to every partition, each round in a batch of its own, and keeps a copy.
struct History(Vec<Record>);

impl History {
    fn write(&mut self, brokers: &Brokers, rounds: impl IntoIterator<Item = Vec<(String, Option<String>)>>) {
        let mut writer = brokers.kafka.writer(TOPIC);
        for round in rounds {
            for (key, value) in round {
                let offset = self.end();
                for partition in 0..PARTITIONS {
                    writer.queue(partition, Some(key.as_bytes()), value.as_deref().map(str::as_bytes));
                    self.0.push((partition, offset, key.clone(), value.clone()));
                }
            }
            writer.finish();
        }
    }

    fn end(&self) -> i64 {
        self.0.len() as i64 / i64::from(PARTITIONS)
    }

    fn sorted(&self, keep: impl Fn(&Record) -> bool) -> Vec<Record> {
        let mut kept: Vec<_> = self.0.iter().filter(|record| keep(record)).cloned().collect();
        kept.sort();
        kept
    }
}

/// Ten keys, with about 5 KiB of values.
fn round(number: usize) -> Vec<(String, Option<String>)> {
    (0..10).map(|key| (format!("key-{key}"), Some(format!("{number:0500}")))).collect()
}

/// Starts the absent node, checks that it is sent segments, and reads the topic through it.
fn read_with_the_returned_node_leading(brokers: &mut Brokers) -> Vec<Record> {
    let transferred = |brokers: &mut Brokers| -> u64 {
        [1, 2].map(|id| brokers.node(id).http.metric("trift_broker_transferred_bytes_total")).iter().sum()
    };
    let before = transferred(brokers);
    brokers.node(ABSENT).start_again(&[]);
    let read = read_while_leading(brokers, ABSENT);
    assert!(transferred(brokers) > before, "no segment was transferred");
    read
}

/// Reads the topic while `node` leads a partition of it.
fn read_while_leading(brokers: &Brokers, node: i32) -> Vec<Record> {
    eventually("the node leads a partition throughout a read", || {
        let before = brokers.kafka.leaders(TOPIC);
        let read = before.contains(&node).then(|| records(brokers));
        read.filter(|_| brokers.kafka.leaders(TOPIC) == before).ok_or(format!("{before:?}"))
    })
}

#[test]
fn a_follower_catches_up_across_retention() {
    let mut brokers = Brokers::three();
    brokers.kafka.create_topic_with(TOPIC, PARTITIONS, &[("segment.bytes", "16384"), ("retention.bytes", "65536")]);
    let mut history = History(Vec::new());
    history.write(&brokers, (0..2).map(round));
    brokers.node(ABSENT).process.stop_with("TERM");
    let missed_from = history.end();
    history.write(&brokers, (2..40).map(round));
    // A raised first offset is not enough: until its file goes, an entry can still be sent.
    eventually("the others have deleted records that the follower never had", || {
        let first_missed = round(2).remove(0).1.unwrap();
        let left = [1, 2].map(|id| find_in_segments(&brokers.node(id).data_dir(), first_missed.as_bytes()).len());
        if left == [0, 0] { Ok(()) } else { Err(format!("{left:?}")) }
    });

    let read = read_with_the_returned_node_leading(&mut brokers);
    let start = |partition| read.iter().find(|record| record.0 == partition).unwrap().1;
    for partition in 0..PARTITIONS {
        // 64 KiB hold more than a hundred of these records.
        assert!((missed_from + 1..history.end() - 100).contains(&start(partition)), "{}", start(partition));
    }
    assert!(read == history.sorted(|record| record.1 >= start(record.0)), "the log differs from what was written");

    history.write(&brokers, [round(40)]);
    assert_eq!(records(&brokers).last(), history.0.last());
}

#[test]
fn a_follower_catches_up_across_compaction_and_forgets_a_deleted_key() {
    let mut brokers = Brokers::three();
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.bytes", "16384"),
        ("segment.ms", "500"),
        ("min.cleanable.dirty.ratio", "0.01"),
        ("delete.retention.ms", "500"),
    ];
    brokers.kafka.create_topic_with(TOPIC, PARTITIONS, &settings);
    let mut history = History(Vec::new());
    let once = |key: &str, value: Option<&str>| vec![(key.to_owned(), value.map(str::to_owned))];
    history.write(&brokers, [once("kept", Some("early")), once("deleted", Some("early")), round(0)]);
    brokers.await_status("the follower has the first records", |status| status.is_healthy());
    brokers.node(ABSENT).process.stop_with("TERM");
    history.write(&brokers, [once("deleted", None), once("missed", Some("late"))]);
    let mut rounds = 1..;
    eventually("the leaders have dropped the deleted key and its tombstone", || {
        history.write(&brokers, rounds.by_ref().take(4).map(round));
        records(&brokers)
            .into_iter()
            .find(|record| record.2 == "deleted")
            .map_or(Ok(()), |left| Err(format!("{left:?}")))
    });

    let read = read_with_the_returned_node_leading(&mut brokers);
    assert!(read.iter().all(|record| history.0.contains(record)), "a record has changed or moved");
    assert!(read.iter().all(|record| record.2 != "deleted"), "the deleted key is back");
    let last_round = history.end() - 10;
    for record in history.sorted(|record| record.1 >= last_round || ["kept", "missed"].contains(&record.2.as_str())) {
        assert!(read.contains(&record), "the last value of {} is gone from partition {}", record.2, record.0);
    }
}

#[test]
fn a_damaged_segment_is_never_served_and_is_fetched_anew() {
    let mut brokers = Brokers::three();
    brokers.kafka.create_topic_with(TOPIC, PARTITIONS, &[("segment.bytes", "16384")]);
    let mut history = History(Vec::new());
    history.write(&brokers, [vec![("key".into(), Some("to be damaged".into()))]]);
    history.write(&brokers, (0..12).map(round));
    let written = history.sorted(|_| true);
    let victim = brokers.kafka.leaders(TOPIC)[0];
    let places = find_in_segments(&brokers.node(victim).data_dir(), b"to be damaged");
    assert!(!places.is_empty());
    for (segment, position) in places {
        File::options().write(true).open(segment).unwrap().write_all_at(b"has been lost", position).unwrap();
    }

    // Only a read finds the damage, and the first ones may be answered from memory.
    eventually("the node rebuilds a replica", || {
        assert!(records(&brokers) == written, "the log differs from what was written");
        match brokers.node(victim).http.metric("trift_broker_rebuilt_replicas_total") {
            0 => Err("it has rebuilt none".into()),
            _ => Ok(()),
        }
    });
    assert!(read_while_leading(&brokers, victim) == written, "the repaired log differs from what was written");
    brokers.await_status("all is replicated", |status| status.is_healthy());
}

/// Each segment of a node that holds `wanted`, with its position there.
fn find_in_segments(data_dir: &Path, wanted: &[u8]) -> Vec<(PathBuf, u64)> {
    let list = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = list(&data_dir.join("broker/partitions")).flat_map(|replica| list(&replica));
    let find = |segment: PathBuf| {
        let position = fs::read(&segment).ok()?.windows(wanted.len()).position(|bytes| bytes == wanted)?;
        Some((segment, position as u64))
    };
    files.filter(|file| file.extension() == Some("log".as_ref())).filter_map(find).collect()
}
