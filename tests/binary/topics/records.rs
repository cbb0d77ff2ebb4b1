//! `trift consume`, and the files that `trift produce` takes.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{command, run};
use crate::support::process::{Server, write_file};
use crate::support::{PATIENCE, assert_mentions, eventually, eventually_equal};
use crate::why::open_transaction;

#[test]
fn consume_starts_and_stops_where_it_is_told() {
    let broker = Server::broker(&[]);
    broker.kafka.create_topic("letters", 2);
    let mut writer = broker.kafka.writer("letters");
    for (second, (partition, letter)) in (0..).zip([(0, "a"), (0, "b"), (1, "c"), (0, "d")]) {
        // 2100-01-01, which retention leaves alone.
        writer.timestamp_ms = Some(4_102_444_800_000 + 1_000 * second);
        writer.queue(partition, Some(b"k\x1b\xff"), Some(letter.as_bytes()));
    }
    writer.finish();
    let read = |flags: &str| run(&broker, &format!("consume letters {flags}")).expect_success();
    for (flags, expected) in [
        ("--exit-at-end", "abcd"),
        ("--exit-at-end --from latest", ""),
        ("--exit-at-end --from 2 --partition 0", "d"),
        ("--exit-at-end --from 2100-01-01T00:00:01Z", "bcd"),
        ("--exit-at-end --last 2", "cd"),
        ("--count 2 --partition 0", "ab"),
    ] {
        let mut letters = Vec::from_iter(read(flags).lines().map(String::from));
        letters.sort();
        assert_eq!(letters.concat(), expected, "{flags}");
    }
    let table = "partition      offset  time                      key          value\n        \
                 1           0  2100-01-01T00:00:02.000Z  k\\u{1b}\\xff  c\n";
    assert_eq!(read("--partition 1 --count 1 --output table"), table);

    let folder = TempDir::new().unwrap();
    let records = read("--partition 0 --exit-at-end --output jsonl");
    run(&broker, &format!("produce copy --format records {}", write_file(&folder, "records", &records)))
        .expect_success();
    assert_eq!(
        run(&broker, "consume copy --exit-at-end --output jsonl").expect_success(),
        records.replace("letters", "copy")
    );

    let (first, rest) = (read("--group readers --count 1"), read("--group readers --exit-at-end"));
    let mut letters = Vec::from_iter(first.lines().chain(rest.lines()));
    letters.sort();
    assert_eq!((letters.concat().as_str(), broker.kafka.committed("readers", "letters")), ("abcd", Ok(4)));

    run(&broker, "consume leters").expect_failure(&["Did you mean `letters`?"]);
    run(&broker, "consume letters --partition 2").expect_failure(&["last partition is 1"]);
    run(&broker, "consume letters --from yesterday").expect_failure(&["earliest, latest"]);
    run(&broker, "consume letters --from 1 --group readers").expect_failure(&["trift group reset"]);
}

#[test]
fn consume_follows_what_is_committed_until_it_is_interrupted() {
    use rdkafka::producer::Producer;
    let broker = Server::broker(&[]);
    broker.kafka.create_topic("news", 1);
    broker.kafka.send("news", ["old"]);
    let producer = open_transaction(&broker, "news", "pending");
    assert_eq!(run(&broker, "consume news --exit-at-end").expect_success(), "old\n");
    let mut readers = ["consume news --last 5", "consume news --group readers"].map(|line| run(&broker, line));
    let shown = |text: &str| {
        readers.iter().for_each(|reader| eventually_equal("it is printed", &text.to_owned(), || reader.stdout()))
    };
    shown("old\n");
    producer.commit_transaction(PATIENCE).unwrap();
    shown("old\npending\n");
    readers[1].stop_with("INT");
    assert_eq!(run(&broker, "consume news --group readers --exit-at-end").expect_success(), "");

    broker.kafka.grow_topic("news", 2);
    let mut writer = broker.kafka.writer("news");
    writer.queue(1, None, Some(b"wider"));
    writer.finish();
    eventually_equal("the new partition is read", &"old\npending\nwider\n".to_owned(), || readers[0].stdout());
    readers[0].stop_with("INT");
    assert_eq!(readers.map(|reader| reader.stderr()), ["", ""]);

    let mut piped = command(&broker, "consume news --partition 1").stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(piped.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "wider");
    assert!(eventually("it ends with its pipe", || piped.try_wait().unwrap().ok_or("it runs".into())).success());
}

#[test]
fn produce_takes_documents_and_leaves_out_a_csv_header() {
    let (broker, folder) = (Server::broker(&[]), TempDir::new().unwrap());
    let produce = |name: &str, text: &str, flags: &str| {
        run(&broker, &format!("produce {name} {} {flags}", write_file(&folder, name, text)))
    };
    let values = |topic: &str| run(&broker, &format!("consume {topic} --exit-at-end")).expect_success();
    let objects = [json!({"a": 1, "b": [" x\n"]}), json!({"a": 2})];
    for (name, text) in [
        ("array.json", Value::from(objects.to_vec()).to_string()),
        ("indented.json", format!("{:#}", Value::from(objects.to_vec()))),
        ("documents.json", format!("{:#}\r\n{:#}", objects[0], objects[1])),
    ] {
        produce(name, &text, "").expect_success();
        assert_eq!(Vec::from_iter(values(name).lines().map(|line| line.parse::<Value>().unwrap())), objects);
    }
    produce("bad.json", "[\n{\"key\":\n\"k\"},\n{\"kee\": 1}\n]", "--format records")
        .expect_failure(&["line 4", "kee"]);
    produce("short.json", "[\n{\"a\": 1},\n", "").expect_failure(&["cut short"]);

    let mut sales =
        produce("sales.csv", "Sales,,\r\nday,item,sum\r\n1,\"tea\nfor two\",3\r\n2,cake,4\r\n3,pie,5\r\n", "");
    sales.expect_success();
    assert_mentions(&sales.stderr(), &["line 2", "day,item,sum", "`sales.csv`: 3"]);
    assert_eq!(values("sales.csv"), "1,\"tea\nfor two\",3\n2,cake,4\n3,pie,5\n");
    produce("names.csv", "name,city\nann,Oslo\n", "").expect_failure(&["--skip-lines"]);
    produce("names.csv", "name,city\nann,Oslo\n", "--skip-lines 1").expect_success();
    assert_eq!(values("names.csv"), "ann,Oslo\n");
}
