//! Formats other than JSON, in deployed jobs.

use std::fs;
use std::process::Command;

use rdkafka::Message;
use serde_json::json;
use tempfile::TempDir;

use crate::support::process::Server;
use crate::support::{eventually, eventually_equal};

#[test]
fn csv_becomes_change_data_which_another_job_reads_back() {
    let dev = Server::dev(&[]);
    let changes = "CREATE TABLE changes (city STRING, total BIGINT)
        WITH ('connector' = 'kafka', 'topic' = 'changes', 'format' = 'debezium-json');";
    let sums = format!(
        "CREATE TABLE sales (city STRING, amount BIGINT) WITH ('connector' = 'kafka', 'topic' = 'sales', 'format' = 'csv');
        CREATE TABLE large WITH ('topic' = 'large') LIKE sales;
        {changes}
        INSERT INTO large SELECT * FROM sales WHERE amount > 10;
        INSERT INTO changes SELECT city, SUM(amount) FROM sales GROUP BY city;"
    );
    dev.http.deploy("sums", &sums);
    dev.http.deploy("copy", &format!("{changes} CREATE MATERIALIZED VIEW totals AS SELECT * FROM changes;"));

    for (records, total) in [(["\"Oslo, Norway\",30", "Lima,x"], 30), (["\"Oslo, Norway\",4", "\"Lima"], 34)] {
        dev.kafka.send("sales", records);
        let expected = vec![json!({"city": "Oslo, Norway", "total": total})];
        eventually_equal("the copy is current", &expected, || dev.http.rows("copy", "totals", ""));
    }
    let large = dev.kafka.read("large");
    assert_eq!(large.iter().map(|record| record.payload().unwrap()).collect::<Vec<_>>(), [b"\"Oslo, Norway\",30"]);
    dev.http.await_job("sums", "dead_letters", 2);
}

#[test]
fn a_compressed_utf16_file_is_counted_once_across_a_crash() {
    const ROWS: u64 = 200_000;
    let folder = TempDir::new().unwrap();
    let (root, file) = (folder.path().to_str().unwrap(), folder.path().join("sales.csv"));
    let rows: String = (1..=ROWS).map(|number| format!("{number},0;Köln\r\n")).collect();
    let text = format!("\u{FEFF}Sales\r\nAmount;City\r\n{rows}");
    fs::write(&file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    assert!(Command::new("gzip").arg(&file).status().unwrap().success());

    let mut dev = Server::dev(&["--file-root", root]);
    let script = format!(
        "CREATE TABLE sales (city STRING, amount BIGINT)
           WITH ('connector' = 'filesystem', 'path' = '{root}', 'format' = 'csv');
         CREATE MATERIALIZED VIEW v AS SELECT city, SUM(amount) AS total FROM sales GROUP BY city;"
    );
    dev.http.deploy("sums", &script);
    eventually("some rows are counted", || dev.http.rows("sums", "v", "").pop().ok_or("no row".into()));
    dev.process.kill();
    dev.start_again(&["--file-root", root]);
    let expected = vec![json!({"city": "Köln", "total": ROWS * (ROWS + 1) / 2})];
    eventually_equal("every row is counted once", &expected, || dev.http.rows("sums", "v", ""));
}
