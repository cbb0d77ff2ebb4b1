//! Programs that are built on the library: `examples/rust`, and one whose job changes from build to build.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::clicks::{PARTITIONS, assert_exactly_once, assert_nothing_taken_back, send, traffic, view_totals};
use crate::support::process::{Process, Program, Server, write_file};
use crate::support::{assert_mentions, eventually_equal};

const SHOP: Program = Program { example: Some("shop"), build: "" };

fn build(build: &'static str) -> Program {
    Program { example: Some("builds"), build }
}

fn counts(server: &Server, job: &str, view: &str) -> Vec<(Value, u64)> {
    let rows = server.http.rows(job, view, "fresh=true");
    rows.iter().map(|row| (row["key"].clone(), row["count"].as_u64().unwrap())).collect()
}

#[test]
fn the_example_neither_loses_nor_repeats_when_it_is_killed_and_wiped() {
    let broker = Server::broker(&[]);
    broker.kafka.create_topic("clicks", PARTITIONS);
    let mut processor = Server::processor_built(SHOP, &broker);
    let clicks = traffic(12_000, 200);
    for (burst, delay_ms) in clicks.chunks(3_000).zip([0, 30, 100, 250]) {
        let (settled, in_flight) = burst.split_at(burst.len() / 2);
        send(&broker, settled);
        let seen = view_totals(&processor, "fresh=true");
        broker.kafka.send("lines", ["to be or not to be"; 100]);
        send(&broker, in_flight);
        sleep(Duration::from_millis(delay_ms));
        processor.process.kill();
        processor.wipe();
        processor.start_again(&[]);
        assert_nothing_taken_back(&seen, &view_totals(&processor, ""));
    }
    assert_exactly_once(&processor, &clicks);
    let expected = [("be", 800), ("not", 400), ("or", 400), ("to", 800)].map(|(word, count)| (json!(word), count));
    assert_eq!(counts(&processor, "word_count", "counts"), expected);
    assert_eq!(processor.http.get("/v1/jobs/word_count/views/counts/or").expect(200).json()["count"], 400);
}

#[test]
fn only_nodes_with_the_code_run_a_job_and_every_node_serves_it() {
    let broker = Server::broker(&[]);
    let (plain, shop) = (Server::processor(&broker), Server::processor_built(SHOP, &broker));
    let sql = "CREATE TABLE pages (page STRING) WITH ('connector' = 'kafka', 'topic' = 'pages', 'format' = 'raw');
        CREATE MATERIALIZED VIEW sections AS SELECT section(page) AS `key`, COUNT(*) AS `count` FROM pages GROUP BY section(page)";
    assert_mentions(&plain.http.put_job("sections", sql).expect(400).body, &["SECTION is not supported"]);
    shop.http.deploy("sections", sql);
    shop.http.await_job("word_count", "status", "running");
    broker.kafka.send("pages", ["/cart/1", "/cart/2", "/help"]);
    broker.kafka.send("lines", ["a b a"]);
    assert_eq!(counts(&plain, "sections", "sections"), [(json!("cart"), 2), (json!("help"), 1)]);
    assert_eq!(counts(&plain, "word_count", "counts"), [(json!("a"), 2), (json!("b"), 1)]);
    let mut events = shop.http.query("job=word_count&once=true", "SELECT SUM(`count`) AS words FROM counts");
    assert!(events.any(|(_, data)| data.contains(r#""words":3"#)));
    let nodes = plain.http.get("/v1/nodes").expect(200).json();
    let own = nodes["nodes"].as_array().unwrap().iter().find(|node| node["address"] == plain.http.address);
    assert_eq!(own.unwrap()["shards"], 0);
}

#[test]
fn a_named_step_keeps_its_state_in_a_new_build_and_none_is_lost_unasked() {
    let broker = Server::broker(&[]);
    broker.kafka.create_topic("words", 2);
    let mut processor = Server::processor_built(build("first"), &broker);
    broker.kafka.send("words", ["aa", "poison", "b", "aa"]);
    assert_eq!(counts(&processor, "words", "lengths"), [(json!(1), 1), (json!(2), 2)]);
    processor.http.await_job("words", "dead_letters", 2);
    processor.process.kill();

    processor.program = build("second");
    processor.spawn_again(&[]);
    processor.process.expect_failure(&["operator step lengths", "its state would be lost", "--replace"]);
    processor.start_again(&["--replace"]);
    broker.kafka.send("words", ["aa"]);
    assert_eq!(counts(&processor, "words", "counts"), [(json!("aa"), 3), (json!("b"), 1)]);
    assert_eq!(counts(&processor, "words", "initials"), [(json!("a"), 1)]);
    processor.process.kill();
    processor.wipe();

    processor.program = build("rekeyed");
    processor.spawn_again(&[]);
    processor.process.expect_failure(&["operator step counts", "another layout", "--replace"]);
    processor.start_again(&["--replace"]);
    eventually_equal("it has read all again", &vec![(json!(1), 1), (json!(2), 3)], || {
        counts(&processor, "words", "counts")
    });
}

#[test]
fn a_table_s_quiet_key_expires_and_starts_from_zero() {
    let broker = Server::broker(&[]);
    broker.kafka.create_topic("words", 2);
    let processor = Server::processor_built(build("expiring"), &broker);
    broker.kafka.send("words", ["a", "a"]);
    processor.http.get("/v1/jobs/words/views/counts?fresh=true").expect(200);
    eventually_equal("the key is gone", &Vec::new(), || counts(&processor, "words", "counts"));
    eventually_equal("it counts anew", &vec![(json!("a"), 1)], || {
        // On a stalled machine it can expire again before it is read.
        if counts(&processor, "words", "counts").is_empty() {
            broker.kafka.send("words", ["a"]);
        }
        counts(&processor, "words", "counts")
    });
}

#[test]
fn a_job_runs_over_files_by_its_name_and_a_panic_there_names_its_place() {
    let folder = TempDir::new().unwrap();
    let run = |text| {
        write_file(&folder, "words.txt", text);
        Process::spawn(build("files").command(&["run", "words", "--output", "csv"]).current_dir(&folder))
    };
    assert_eq!(run("b\na\nb\n").expect_success().lines().collect::<Vec<_>>(), ["key,count", "a,1", "b,2"]);
    run("a\npoison\n").expect_failure(&["builds.rs", "a bad word"]);
}
