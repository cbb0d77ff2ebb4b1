//! Jobs over replicated brokers, and over logs that are trimmed and compacted.

use std::fs;

use rdkafka::Message;

use crate::support::brokers::Brokers;
use crate::support::clicks::{self, assert_exactly_once, click, send, totals, traffic, view_totals};
use crate::support::process::Server;
use crate::support::{eventually, eventually_equal};

const EAGER_COMPACTION: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("segment.ms", "100"),
    ("min.cleanable.dirty.ratio", "0"),
    ("delete.retention.ms", "100"),
];

#[test]
fn a_job_is_exactly_once_while_each_broker_is_killed_in_turn() {
    let mut brokers = Brokers::three();
    let processor = Server::processor_of(&brokers.kafka);
    clicks::deploy(&processor);
    let clicks = traffic(6_000, 200);
    let mut writer = brokers.kafka.writer("clicks");
    for (victim, burst) in (1..).zip(clicks.chunks(2_000)) {
        let (before, after) = burst.split_at(1_000);
        before.iter().for_each(|click| click.queue_on(&mut writer));
        writer.finish();
        after.iter().for_each(|click| click.queue_on(&mut writer));
        brokers.node(victim).process.kill();
        writer.finish();
        // This needs every transaction and every one of the processor's clients to get over the dead broker.
        assert_eq!(view_totals(&processor, "fresh=true"), totals(&clicks[..2_000 * victim as usize]));
        eventually_equal("lag tools see the job's offsets", &Ok(2_000 * i64::from(victim)), || {
            brokers.kafka.committed("trift.site", "clicks")
        });
        if victim < 3 {
            brokers.node(victim).start_again(&[]);
        }
    }
    assert_exactly_once(&processor, &clicks);

    // Jobs come and go while a broker is down.
    processor.http.delete_job("site").expect(204);
    processor.http.deploy("site", clicks::JOB);
    let all = [clicks.as_slice(), &clicks::closing(&clicks)].concat();
    assert_eq!(view_totals(&processor, "fresh=true"), totals(&all));
}

#[test]
fn a_wiped_processor_restores_from_a_compacted_changelog_and_a_trimmed_shuffle_across_broker_kills() {
    const PAGES: u64 = 30;
    const ROUNDS: u64 = 16;
    let mut brokers = Brokers::three();
    let mut processor = Server::processor_of(&brokers.kafka);
    brokers.kafka.create_topic("clicks", clicks::PARTITIONS);
    processor.http.deploy("site", &format!("SET 'trift.shards' = '2';\n{}", clicks::JOB));
    let topic = |suffix| brokers.kafka.topics().into_iter().find(|topic| topic.ends_with(suffix)).unwrap();
    let (changelog, shuffle) = (topic(".changelog"), topic(".shuffle"));
    for topic in ["_trift.jobs", &changelog, &shuffle] {
        brokers.kafka.await_replicas(topic, "an internal topic is replicated", |replicas| replicas.len() == 3);
    }

    let setting = |topic, name| brokers.kafka.setting(topic, name);
    assert_eq!([setting("_trift.jobs", "cleanup.policy"), setting(&changelog, "cleanup.policy")], ["compact"; 2]);
    assert_eq!([setting(&shuffle, "retention.ms"), setting(&shuffle, "retention.bytes")], ["-1"; 2]);

    // A changelog's own segments take too long to fill, so the job starts over with one that is compacted eagerly.
    processor.process.kill();
    fs::remove_dir_all(processor.data_dir()).unwrap();
    [&changelog, &shuffle].into_iter().for_each(|topic| brokers.kafka.delete_topic(topic));
    brokers.kafka.create_topic_with(&changelog, 2, &EAGER_COMPACTION);
    processor.start_again(&[]);

    // Each round rewrites the same state.
    let page = |id: u64| format!("p{}", id % PAGES);
    let clicks: Vec<_> = (0..PAGES * (ROUNDS + 1)).map(|id| click(id, &page(id), 0)).collect();
    let (before, after) = clicks.split_at((PAGES * ROUNDS) as usize);
    let first_victim = brokers.kafka.leaders(&changelog)[0];
    let mut writer = brokers.kafka.writer("clicks");
    for (number, round) in (0..).zip(before.chunks(PAGES as usize)) {
        round.iter().for_each(|click| click.queue_on(&mut writer));
        writer.finish();
        if number == ROUNDS / 2 {
            brokers.node(first_victim).process.kill();
        }
        processor.http.get("/v1/jobs/site/views/totals?fresh=true&limit=1").expect(200);
    }

    eventually("the shuffle is trimmed of every frame", || match brokers.kafka.read(&shuffle).len() {
        0 if brokers.kafka.starts(&shuffle).iter().all(|&start| start > 0) => Ok(()),
        frames => Err(format!("{frames} frames")),
    });
    eventually("most of each changelog partition's first records are gone", || {
        let messages = brokers.kafka.read(&changelog);
        let early =
            |partition| messages.iter().filter(|read| read.partition() == partition && read.offset() < 100).count();
        if early(0) < 50 && early(1) < 50 { Ok(()) } else { Err(format!("{} and {} of 100", early(0), early(1))) }
    });

    // The node that missed the trimming and the compaction is needed for every majority from here on.
    brokers.node(first_victim).start_again(&[]);
    brokers.node(first_victim % 3 + 1).process.kill();
    processor.process.kill();
    fs::remove_dir_all(processor.data_dir()).unwrap();
    processor.start_again(&[]);
    assert_eq!(view_totals(&processor, ""), totals(before));
    send(&processor, after);
    assert_exactly_once(&processor, &clicks);
}

#[test]
fn a_processor_starts_from_a_control_topic_whose_last_records_are_compacted_away() {
    let broker = Server::broker(&[]);
    broker.kafka.create_topic_with("_trift.jobs", 1, &EAGER_COMPACTION);
    let mut processor = Server::processor(&broker);
    clicks::deploy(&processor);
    processor.http.deploy("brief", &clicks::JOB.replace("copies", "others").replace("per-minute", "elsewhere"));
    processor.http.delete_job("brief").expect(204);
    // The topic ends with the deletions of superseded records, until compaction drops those too.
    let subjects = ["job/brief", "job/site", "placement"].map(String::from).to_vec();
    eventually_equal("each subject has only its last record", &subjects, || {
        let subject = |key: &[u8]| str::from_utf8(key).unwrap().split_once('@').unwrap().0.to_owned();
        clicks::sorted(broker.kafka.read("_trift.jobs").iter().map(|read| subject(read.key().unwrap())))
    });
    processor.process.kill();

    processor.start_again(&[]);
    processor.http.get("/v1/jobs/brief").expect(404);
    let clicks = traffic(300, 5);
    send(&broker, &clicks);
    assert_exactly_once(&processor, &clicks);
}

#[test]
fn input_that_expires_before_it_is_read_stops_the_job() {
    let broker = Server::broker(&[]);
    let settings = [("segment.bytes", "4096"), ("retention.bytes", "16384")];
    broker.kafka.create_topic_with("clicks", clicks::PARTITIONS, &settings);
    let mut processor = Server::processor(&broker);
    processor.http.deploy("site", clicks::JOB);
    let clicks = traffic(3_000, 5);
    let (read, unread) = clicks.split_at(30);
    send(&broker, read);
    assert_eq!(view_totals(&processor, "fresh=true"), totals(read));

    processor.process.kill();
    unread.chunks(300).for_each(|batch| send(&broker, batch));
    eventually("retention has passed the job's offsets", || {
        let starts = broker.kafka.starts("clicks");
        if starts.iter().all(|&start| start > 10) { Ok(()) } else { Err(format!("{starts:?}")) }
    });
    processor.spawn_again(&[]);
    eventually("the job names what it has lost", || {
        let job = processor.http.try_get("/v1/jobs/site")?.body;
        if job.contains("`clicks` at offset 10") && job.contains("were deleted") { Ok(()) } else { Err(job) }
    });
}
