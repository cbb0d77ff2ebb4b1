//! Dead letters: what they keep, and the way back into a topic.

use std::process::Stdio;

use rdkafka::Message;
use rdkafka::message::Headers;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::clicks::{JOB, click, windows, written_windows};
use crate::support::process::{Process, Server, trift, write_file};
use crate::support::{assert_mentions, eventually_equal};

const COUNTS: &str = "CREATE TABLE counts (n INT) WITH ('connector' = 'kafka', 'topic' = 'counts', 'format' = 'json');
    CREATE MATERIALIZED VIEW total AS SELECT SUM(10 / n) AS total FROM counts;
    CREATE MATERIALIZED VIEW least AS SELECT MIN(20 / n) AS least FROM counts;";

fn letters(dev: &Server, job: &str, flags: &[&str]) -> Process {
    Process::spawn(trift(&["job", "dead-letters", job, "--processor", &dev.http.address]).args(flags))
}

fn produce(dev: &Server, topic: &str, flags: &[&str], input: &str) -> Process {
    let folder = TempDir::new().unwrap();
    let input = Stdio::from(std::fs::File::open(write_file(&folder, "input", input)).unwrap());
    Process::spawn(trift(&["produce", topic, "--brokers", &dev.kafka.address]).args(flags).stdin(input))
}

#[test]
fn originals_are_printed_once_and_can_be_mended_and_sent_again() {
    let dev = Server::dev(&[]);
    dev.http.deploy("sums", COUNTS);
    produce(&dev, "counts", &[], "{\"n\": 1}\r\n\n{\"n\": \"two\"}\n{\"n\": 0}").expect_success();
    dev.http.await_job("sums", "dead_letters", 3);
    let table = letters(&dev, "sums", &[]).expect_success();
    assert_mentions(&table, &["undecodable  counts/0@1", "found \"two\"", "failed       counts/0@2", "{\"n\": 0}"]);
    let failed = letters(&dev, "sums", &["--kind", "failed", "--last", "1", "--output", "jsonl"]).expect_success();
    assert_eq!(serde_json::from_str::<Value>(&failed).unwrap()["offset"], 2);

    let originals = letters(&dev, "sums", &["--originals"]).expect_success();
    assert_eq!(originals, "{\"n\": \"two\"}\n{\"n\": 0}\n");
    produce(&dev, "counts", &[], &originals.replace("\"two\"", "2").replace('0', "5")).expect_success();
    assert_eq!(dev.http.rows("sums", "total", "fresh=true"), [json!({"total": 17})]);
    letters(&dev, "other", &[]).expect_failure(&["no job", "other"]);
}

#[test]
fn an_original_keeps_its_bytes_its_key_its_headers_and_its_timestamp() {
    let dev = Server::dev(&[]);
    dev.http.deploy("sums", COUNTS);
    let record = json!({"timestamp": 1_900_000_000_000_i64, "key": "k", "value_base64": "/woA",
        "headers": [{"name": "trace", "value": "t1"}, {"name": "empty"}]});
    produce(&dev, "counts", &["--format", "records"], &record.to_string()).expect_success();
    dev.http.await_job("sums", "dead_letters", 1);
    letters(&dev, "sums", &["--originals"]).expect_failure(&["counts/0@0", "--originals=records"]);
    let originals = letters(&dev, "sums", &["--originals=records"]).expect_success();
    produce(&dev, "again", &["--format", "records"], &originals).expect_success();

    let copy = dev.kafka.read("again").remove(0);
    assert_eq!((copy.key(), copy.payload()), (Some(&b"k"[..]), Some(&b"\xff\n\0"[..])));
    assert_eq!(copy.timestamp().to_millis(), Some(1_900_000_000_000));
    let headers: Vec<_> = copy.headers().unwrap().iter().map(|header| (header.key, header.value)).collect();
    assert_eq!(headers, [("trace", Some(&b"t1"[..])), ("empty", None)]);
}

#[test]
fn letters_come_in_pages_and_outlive_their_job() {
    let dev = Server::dev(&["--default-partitions", "3"]);
    dev.http.deploy("sums", COUNTS);
    let page = |query: &str| dev.http.get(&format!("/v1/jobs/sums/dead-letters?{query}")).expect(200).json();
    assert_eq!(page(""), json!({"dead_letters": [], "next": null}));
    for round in 1..=5 {
        dev.kafka.send("counts", (0..5).map(|_| "bad"));
        dev.http.await_job("sums", "dead_letters", 5 * round);
    }
    dev.http.delete_job("sums").expect(204);
    let offsets = |page: &Value| -> Vec<_> {
        page["dead_letters"].as_array().unwrap().iter().map(|letter| letter["offset"].as_i64().unwrap()).collect()
    };
    let (mut seen, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let page = page(&format!("limit=4&cursor={from}"));
        seen.extend(offsets(&page));
        cursor = page["next"].as_str().map(String::from);
    }
    let mut latest = offsets(&page("latest=true&limit=5"));
    seen.sort();
    latest.sort();
    assert_eq!((seen, latest), (Vec::from_iter(0..25), Vec::from_iter(20..25)));
    dev.http.get("/v1/jobs/sums/dead-letters?cursor=x").expect(400);
}

#[test]
fn produce_names_the_line_that_it_cannot_write() {
    let dev = Server::dev(&["--auto-create-topics", "false"]);
    dev.kafka.create_topic_with("small", 1, &[("max.message.bytes", "1000")]);
    produce(&dev, "small", &["--key-separator", "="], "a=1\nb=\nc").expect_failure(&["line 3", "written: 2"]);
    let written = dev.kafka.read("small");
    let written: Vec<_> = written.iter().map(|record| (record.key().unwrap(), record.payload())).collect();
    assert_eq!(written, [(&b"a"[..], Some(&b"1"[..])), (b"b", None)]);
    produce(&dev, "small", &[], &"short\n".repeat(1000)).expect_success();
    produce(&dev, "small", &[], &"x".repeat(2000)).expect_failure(&["line 1", "max.message.bytes"]);
    produce(&dev, "small", &["--format", "records"], "{\"n\": 1}").expect_failure(&["no member \"n\""]);
    produce(&dev, "small", &["--partition", "1"], "a").expect_failure(&["no such partition"]);
    produce(&dev, "missing", &[], "a").expect_failure(&["no such topic"]);
}

#[test]
fn one_wild_event_time_makes_nothing_late() {
    const NEW_YEAR_MS: i64 = 1_767_225_600_000;
    let dev = Server::dev(&[]);
    dev.kafka.create_topic_with("clicks", 1, &[("retention.ms", "-1")]);
    dev.http.deploy("site", JOB);
    let good = [click(1, "a", 1), click(2, "a", 2), click(3, "b", 300)];
    let wild = r#"{"id": 9, "page": "a", "ts": "2026-01-02 00:00:01"}"#.to_owned();
    let mut writer = dev.kafka.writer("clicks");
    writer.timestamp_ms = Some(NEW_YEAR_MS);
    for value in [good[0].json(), wild, good[1].json(), good[2].json()] {
        writer.queue(0, None, Some(value.as_bytes()));
    }
    writer.finish();
    eventually_equal("the window is out", &windows(&good[..2]), || written_windows(&dev));
    let letters = dev.kafka.read_json("site.dead-letters");
    assert_eq!((letters.len(), &letters[0]["offset"]), (1, &json!(1)));
    assert_mentions(letters[0]["reason"].as_str().unwrap(), &["2026-01-02 00:00:01", "trift.max-event-time-lead"]);

    let lenient = "SET 'trift.max-event-time-lead' = '2 d';
        CREATE TABLE clicks (ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
        WITH ('connector' = 'kafka', 'topic' = 'clicks', 'format' = 'json');
        CREATE MATERIALIZED VIEW total AS SELECT COUNT(*) AS n FROM clicks;";
    dev.http.deploy("lenient", lenient);
    assert_eq!(dev.http.rows("lenient", "total", "fresh=true"), [json!({"n": 4})]);
}

#[test]
fn headers_and_timestamps_are_columns_in_both_directions() {
    let dev = Server::dev(&[]);
    dev.kafka.create_topic_with("copies", 1, &[("retention.ms", "-1"), ("message.timestamp.after.max.ms", "3600000")]);
    let job = "CREATE TABLE notes (due TIMESTAMP(3), headers MAP<STRING, BYTES> METADATA,
          texts MAP<STRING, STRING> METADATA FROM 'headers' VIRTUAL, kind STRING METADATA FROM 'timestamp-type' VIRTUAL,
          epoch INT METADATA FROM 'leader-epoch' VIRTUAL)
        WITH ('connector' = 'kafka', 'topic' = 'notes', 'format' = 'json');
        CREATE TABLE copies (due TIMESTAMP(3) METADATA FROM 'timestamp', trace STRING, kind STRING, has_epoch BOOLEAN,
          headers MAP<STRING, BYTES> METADATA)
        WITH ('connector' = 'kafka', 'topic' = 'copies', 'format' = 'json');
        INSERT INTO copies SELECT due, texts['trace'], kind, epoch >= 0, headers FROM notes;";
    dev.http.deploy("copy", job);
    let times = ["1960-01-01 00:00:00", "2026-01-01 00:00:00.5", "2999-01-01 00:00:00"];
    let notes = times.map(|due| json!({"due": due}).to_string()).join("\n");
    let headers = ["--header", "trace=old", "--header", "via=a=b", "--header", "trace=new"];
    produce(&dev, "notes", &headers, &notes).expect_success();
    dev.http.await_job("copy", "dead_letters", 2);

    let expected = vec![json!({"trace": "new", "kind": "CreateTime", "has_epoch": true})];
    eventually_equal("the copy is written", &expected, || dev.kafka.read_json("copies"));
    let copy = dev.kafka.read("copies").remove(0);
    assert_eq!(copy.timestamp().to_millis(), Some(1_767_225_600_500));
    let headers: Vec<_> = copy.headers().unwrap().iter().map(|header| (header.key, header.value.unwrap())).collect();
    assert_eq!(headers, [("via", &b"a=b"[..]), ("trace", b"new")]);
    let unwritable = job.replace("has_epoch BOOLEAN", "`offset` BIGINT METADATA");
    assert_mentions(&dev.http.put_job("other", &unwritable).expect(400).body, &["declare `offset` VIRTUAL"]);
}

#[test]
fn produce_reads_a_file_however_it_was_saved() {
    let (dev, folder) = (Server::dev(&[]), TempDir::new().unwrap());
    let path = folder.path().join("saved.txt");
    std::fs::write(&path, Vec::from_iter("\u{feff}é\r\n\r\nb".encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    produce(&dev, "lines", &[path.to_str().unwrap()], "").expect_success();
    produce(&dev, "lines", &[], "\u{feff}c\n").expect_success();
    let written = dev.kafka.read("lines");
    assert_eq!(Vec::from_iter(written.iter().filter_map(Message::payload)), ["é", "b", "c"].map(str::as_bytes));
    produce(&dev, "lines", &["missing.txt"], "").expect_failure(&["missing.txt"]);
}
