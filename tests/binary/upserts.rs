//! `upsert-kafka` as a source and as a sink.

use std::collections::BTreeMap;

use rdkafka::Message;
use serde_json::{Value, json};

use crate::support::eventually_equal;
use crate::support::kafka::Writer;
use crate::support::process::Server;

const JOB: &str = "
CREATE TABLE accounts (id STRING, city STRING, balance BIGINT, PRIMARY KEY (id) NOT ENFORCED)
WITH ('connector' = 'upsert-kafka', 'topic' = 'accounts', 'key.format' = 'raw', 'value.format' = 'json');

CREATE TABLE cities (city STRING, total BIGINT, holders BIGINT, PRIMARY KEY (city) NOT ENFORCED)
WITH ('connector' = 'upsert-kafka', 'topic' = 'cities', 'key.format' = 'raw', 'value.format' = 'json');

INSERT INTO cities SELECT city, SUM(balance), COUNT(*) FROM accounts GROUP BY city;

CREATE MATERIALIZED VIEW residents AS SELECT city, COUNT(*) AS accounts FROM accounts GROUP BY city;
";

/// An account always goes to the same partition, as a keyed record does.
fn set_account(writer: &mut Writer, id: i32, city_and_balance: Option<(&str, i64)>) {
    let key = id.to_string();
    let value =
        city_and_balance.map(|(city, balance)| json!({"id": key, "city": city, "balance": balance}).to_string());
    writer.queue(id % 2, Some(key.as_bytes()), value.as_deref().map(str::as_bytes));
    writer.finish();
}

/// The last record of each key, with `None` for a tombstone.
#[track_caller]
fn await_cities(dev: &Server, expected: &[(&str, Option<(i64, i64)>)]) {
    let row = |city, (total, holders)| json!({"city": city, "total": total, "holders": holders});
    let expected: BTreeMap<Vec<u8>, Option<Value>> =
        expected.iter().map(|&(city, sums)| (city.into(), sums.map(|sums| row(city, sums)))).collect();
    eventually_equal("the topic's last records are right", &expected, || {
        let records = dev.kafka.read("cities");
        let parse = |value| serde_json::from_slice(value).unwrap();
        records.iter().map(|record| (record.key().unwrap().to_vec(), record.payload().map(parse))).collect()
    });
}

#[test]
fn updates_and_deletes_flow_through_an_aggregate_across_a_kill() {
    let mut dev = Server::dev(&[]);
    dev.kafka.create_topic("accounts", 2);
    dev.http.deploy("bank", JOB);
    let mut writer = dev.kafka.writer("accounts");
    set_account(&mut writer, 1, Some(("Oslo", 30)));
    set_account(&mut writer, 2, Some(("Oslo", 20)));
    set_account(&mut writer, 3, Some(("Lima", 5)));
    await_cities(&dev, &[("Lima", Some((5, 1))), ("Oslo", Some((50, 2)))]);

    dev.process.kill();
    dev.start_again(&[]);
    set_account(&mut writer, 1, Some(("Pune", 31)));
    set_account(&mut writer, 3, None);
    set_account(&mut writer, 4, None);
    await_cities(&dev, &[("Lima", None), ("Oslo", Some((20, 1))), ("Pune", Some((31, 1)))]);

    dev.http.get("/v1/jobs/bank/views/residents/Lima?fresh=true").expect(404);
    let oslo = dev.http.get("/v1/jobs/bank/views/residents/Oslo").expect(200).json();
    assert_eq!(oslo, json!({"city": "Oslo", "accounts": 1}));
}
