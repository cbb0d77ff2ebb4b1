//! `trift run` over ranges of topics, and into topics.

use serde_json::json;
use tempfile::TempDir;

use crate::support::process::{Process, Server, trift, write_file};

fn run(broker: &Server, script: &str) -> Process {
    let folder = TempDir::new_in(broker.data_dir().parent().unwrap()).unwrap();
    let script = write_file(&folder, "job.sql", script);
    _ = folder.keep();
    Process::spawn(&mut trift(&["run", &script, "--output", "csv", "--brokers", &broker.kafka.address]))
}

fn numbers(options: &str) -> String {
    let table = "'connector' = 'kafka', 'topic' = 'numbers', 'format' = 'json'";
    format!("CREATE TABLE numbers (n INT, o BIGINT METADATA FROM 'offset') WITH ({table}, {options});")
}

const LATEST: &str = "'scan.bounded.mode' = 'latest-offset'";

#[test]
fn a_run_reads_the_range_that_it_is_given() {
    let broker = Server::broker(&[]);
    broker.kafka.create_topic("numbers", 1);
    broker.kafka.send("numbers", (0..10_000).map(|n| json!({"n": n}).to_string()));
    let summary =
        |options: &str| run(&broker, &format!("{} SELECT COUNT(*), MIN(n), MAX(o) FROM numbers", numbers(options)));
    let between = |from: i64, until: i64| {
        let bound = |kind, offset| {
            format!(
                "'scan.{kind}.mode' = 'specific-offsets', 'scan.{kind}.specific-offsets' = 'partition:0,offset:{offset}'"
            )
        };
        format!("{}, {}", bound("startup", from), bound("bounded", until))
    };
    let until_1970 = "'scan.bounded.mode' = 'timestamp', 'scan.bounded.timestamp-millis' = '1'";
    for (options, expected) in [(LATEST, "10000,0,9999"), (&between(10, 5000), "4990,10,4999"), (until_1970, "0,,")] {
        assert_eq!(summary(options).expect_success().lines().last(), Some(expected));
    }
    summary(&between(0, 10_001)).expect_failure(&["has the offsets 0..10000"]);
    broker.kafka.send("numbers", ["oops"]);
    summary(LATEST).expect_failure(&["partition 0 of topic `numbers`, offset 10000"]);
}

#[test]
fn a_run_writes_its_final_rows_to_topics_or_nothing_at_all() {
    let broker = Server::broker(&[]);
    broker.kafka.create_topic("numbers", 3);
    broker.kafka.send("numbers", (0..1000).map(|n| json!({"n": n}).to_string()));
    let script = |divisor: &str| {
        numbers(LATEST)
            + "CREATE TABLE copies (n INT) WITH ('connector' = 'kafka', 'topic' = 'copies', 'format' = 'json');
               CREATE TABLE counts (k INT, c BIGINT, PRIMARY KEY (k) NOT ENFORCED)
               WITH ('connector' = 'upsert-kafka', 'topic' = 'counts', 'key.format' = 'json', 'value.format' = 'json');
               INSERT INTO counts SELECT MOD(n, 2), COUNT(*) FROM numbers GROUP BY MOD(n, 2);"
            + &format!("INSERT INTO copies SELECT n / {divisor} FROM numbers;")
    };
    run(&broker, &script("(999 - n)")).expect_failure(&["topic `numbers`"]);
    assert!(!broker.kafka.topics().contains("copies"));
    run(&broker, &script("1")).expect_success();
    let mut copies: Vec<_> = broker.kafka.read_json("copies").iter().map(|row| row["n"].as_u64().unwrap()).collect();
    copies.sort_unstable();
    assert_eq!(copies, Vec::from_iter(0..1000));
    let counts = broker.kafka.read_json("counts");
    assert!(counts.len() == 2 && counts.iter().all(|row| row["c"] == 500), "{counts:?}");
}
