//! A database's tables as Debezium sends them, joined and summed.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rdkafka::Message;
use serde_json::{Value, json};

use crate::support::eventually_equal;
use crate::support::kafka::Writer;
use crate::support::process::Server;

const PARTITIONS: i32 = 3;

const JOB: &str = "
SET 'trift.shards' = '2';

CREATE TABLE customers (id INT, city STRING, since DATE, PRIMARY KEY (id) NOT ENFORCED)
WITH ('connector' = 'kafka', 'topic' = 'customers', 'value.format' = 'debezium-json',
  'value.debezium-json.timestamp-unit.since' = 'd');

CREATE TABLE orders (id INT, customer INT, amount DECIMAL(10, 2), placed TIMESTAMP(6), PRIMARY KEY (id) NOT ENFORCED)
WITH ('connector' = 'kafka', 'topic' = 'orders', 'format' = 'debezium-json');

CREATE TABLE cities (city STRING, cents BIGINT, orders BIGINT, latest TIMESTAMP(6), PRIMARY KEY (city) NOT ENFORCED)
WITH ('connector' = 'upsert-kafka', 'topic' = 'cities', 'key.format' = 'raw', 'value.format' = 'json',
  'value.json.timestamp-unit' = 'us');

CREATE VIEW sums AS
SELECT city, CAST(SUM(amount) * 100 AS BIGINT) AS cents, COUNT(*) AS orders, MAX(placed) AS latest
FROM orders JOIN customers ON customer = customers.id WHERE since >= DATE '2026-01-01' GROUP BY city;

INSERT INTO cities SELECT * FROM sums;
CREATE MATERIALIZED VIEW totals AS SELECT city, cents, orders FROM sums;
";

/// 2026-01-01.
const FIRST_DAY: i64 = 20_454;

/// A table of the database, and the topic that gets its changes.
struct Table {
    rows: BTreeMap<i32, Value>,
    writer: Writer,
    schema: Option<Value>,
    logs_whole_rows: bool,
}

impl Table {
    fn set(&mut self, id: i32, after: Option<Value>) {
        let before = match &after {
            Some(row) => self.rows.insert(id, row.clone()),
            None => self.rows.remove(&id),
        };
        let (op, before) = match (before, &after) {
            (None, None) => return,
            (None, Some(_)) => ("c", None),
            (before, Some(_)) => ("u", before.filter(|_| self.logs_whole_rows)),
            (before, None) if self.logs_whole_rows => ("d", before),
            (_, None) => ("d", Some(json!({"id": id, "city": "", "since": 0, "amount": "AA==", "customer": null}))),
        };
        let change = json!({"before": before, "after": after, "source": {"connector": "postgresql"}, "op": op});
        let value = match &self.schema {
            Some(schema) => format!(r#"{{"schema":{schema},"payload":{change}}}"#),
            None => change.to_string(),
        };
        let key = json!({"id": id}).to_string();
        self.writer.queue(id % PARTITIONS, Some(key.as_bytes()), Some(value.as_bytes()));
        if op == "d" {
            let tombstone = (id % 2 == 0).then_some(br#"{"schema":null,"payload":null}"#.as_slice());
            self.writer.queue(id % PARTITIONS, Some(key.as_bytes()), tombstone);
        }
    }
}

fn order_schema() -> Value {
    let fields = json!([
        {"type": "int32", "field": "id"},
        {"type": "int32", "field": "customer"},
        {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}, "field": "amount"},
        {"type": "int64", "name": "io.debezium.time.MicroTimestamp", "field": "placed"},
    ]);
    let images = ["before", "after"].map(|name| json!({"type": "struct", "fields": fields, "field": name}));
    json!({"type": "struct", "fields": images})
}

fn change_at_random(customers: &mut Table, orders: &mut Table, random: &mut Xoshiro256PlusPlus) {
    let (customer, stays) = (random.random_range(0..30), random.random_bool(0.75));
    if random.random_bool(0.25) {
        let (city, since) = (format!("city {}", random.random_range(0..12)), FIRST_DAY + random.random_range(-1..5));
        customers.set(customer, stays.then(|| json!({"id": customer, "city": city, "since": since})));
    } else {
        let (id, cents) = (random.random_range(0..150), random.random_range(-500..50_000_i32));
        let placed = 1_767_225_600_000_000 + random.random_range(0..1_000_000_000_i64);
        let amount = BASE64_STANDARD.encode(&cents.to_be_bytes()[1..]);
        let row = json!({"id": id, "customer": customer, "amount": amount, "placed": placed, "cents": cents});
        orders.set(id, stays.then_some(row));
    }
}

fn recompute(customers: &Table, orders: &Table) -> BTreeMap<String, Value> {
    let number = |row: &Value, name: &str| row[name].as_i64().unwrap();
    let mut sums = BTreeMap::<_, (i64, i64, i64)>::new();
    for order in orders.rows.values() {
        let customer = customers.rows.get(&(number(order, "customer") as i32));
        if let Some(customer) = customer.filter(|customer| number(customer, "since") >= FIRST_DAY) {
            let (cents, count, latest) = sums.entry(customer["city"].as_str().unwrap()).or_default();
            (*cents, *count, *latest) =
                (*cents + number(order, "cents"), *count + 1, number(order, "placed").max(*latest));
        }
    }
    let row = |(city, (cents, orders, latest)): (&str, (i64, i64, i64))| {
        (city.to_owned(), json!({"city": city, "cents": cents, "orders": orders, "latest": latest}))
    };
    sums.into_iter().map(row).collect()
}

fn await_sums(dev: &Server, mut expected: BTreeMap<String, Value>) {
    assert!(expected.len() > 3);
    eventually_equal("the topic's last records are right", &expected, || {
        let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
        let records = dev.kafka.read("cities");
        let last: BTreeMap<_, _> = records.iter().map(|it| (text(it.key().unwrap()), it.payload())).collect();
        last.into_iter().filter_map(|(city, value)| Some((city, serde_json::from_slice(value?).unwrap()))).collect()
    });
    expected.values_mut().for_each(|row| _ = row.as_object_mut().unwrap().remove("latest"));
    eventually_equal("the view is right", &expected, || {
        let rows = dev.http.rows("shop", "totals", "fresh=true");
        rows.into_iter().map(|row| (row["city"].as_str().unwrap().to_owned(), row)).collect()
    });
}

fn follow_a_database(settings: &str, logs_whole_rows: bool) {
    let mut dev = Server::dev(&[]);
    let [mut customers, mut orders] = [("customers", None), ("orders", Some(order_schema()))].map(|(topic, schema)| {
        dev.kafka.create_topic(topic, PARTITIONS);
        Table { rows: BTreeMap::new(), writer: dev.kafka.writer(topic), schema, logs_whole_rows }
    });
    dev.http.deploy("shop", &format!("{settings}{JOB}"));
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(logs_whole_rows.into());
    for is_killed in [false, true, false] {
        (0..700).for_each(|_| change_at_random(&mut customers, &mut orders, random));
        customers.writer.finish();
        orders.writer.finish();
        if is_killed {
            dev.process.kill();
            dev.start_again(&[]);
        } else {
            await_sums(&dev, recompute(&customers, &orders));
        }
    }
    assert_eq!(dev.http.job("shop")["dead_letters"], 0);
}

#[test]
fn a_sum_over_a_join_equals_a_recomputation_across_a_kill() {
    follow_a_database("", true);
}

#[test]
fn stored_rows_make_up_for_the_default_replica_identity() {
    follow_a_database("SET 'table.exec.source.cdc-events-duplicate' = 'true';", false);
}
