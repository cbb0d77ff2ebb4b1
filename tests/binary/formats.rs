//! Formats other than JSON, from a topic to a topic.

use rdkafka::Message;
use serde_json::json;

use crate::support::eventually_equal;
use crate::support::process::Server;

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
