//! A deployed job that trains a model in SQL, and scores with it. `tests/learning` compares models with scikit-learn's.

use serde_json::{Value, json};

use crate::processors::await_savepoint;
use crate::support::process::Server;

const JOB: &str = "SET 'trift.shards' = '2';
    CREATE TABLE reviewed (amount DOUBLE, channel STRING, is_fraud BOOLEAN)
      WITH ('connector' = 'kafka', 'topic' = 'reviewed', 'format' = 'json');
    CREATE TABLE payments (id INT, amount DOUBLE, channel STRING, seen AS PROCTIME())
      WITH ('connector' = 'kafka', 'topic' = 'payments', 'format' = 'json');
    CREATE MATERIALIZED VIEW models AS SELECT TRAIN_LOGISTIC_REGRESSION(is_fraud, amount, channel) AS model FROM reviewed;
    CREATE MATERIALIZED VIEW quality AS SELECT model.examples, model.error FROM models;
    CREATE MATERIALIZED VIEW risks AS SELECT id, PREDICT(model, amount, channel) > 0.5 AS is_suspect
      FROM payments JOIN models FOR SYSTEM_TIME AS OF seen ON TRUE;";

fn review(dev: &Server, count: u32, is_fraud: fn(u32) -> bool) {
    let record = |number: u32| {
        let (amount, channel) = (number * 37 % 1000, ["web", "shop"][number as usize % 2]);
        json!({"amount": amount, "channel": channel, "is_fraud": is_fraud(amount)}).to_string()
    };
    dev.kafka.send("reviewed", (0..count).map(record));
}

fn model(dev: &Server) -> Value {
    let [row] = &dev.http.rows("fraud", "models", "fresh=true")[..] else { panic!("there is one model") };
    row["model"].clone()
}

#[test]
fn a_model_is_served_scores_each_row_once_and_returns_with_a_savepoint() {
    let dev = Server::dev(&[]);
    dev.kafka.create_topic("reviewed", 4);
    dev.http.deploy("fraud", JOB);
    review(&dev, 1000, |amount| amount > 800);
    dev.kafka.send("reviewed", [r#"{"channel": "web", "is_fraud": true}"#]);
    let saved = model(&dev);
    let terms =
        saved["terms"].as_array().unwrap().iter().map(|term| (term["name"].as_str(), term["category"].as_str()));
    assert!(terms.eq([(Some("amount"), None), (Some("channel"), Some("shop")), (Some("channel"), Some("web"))]));
    assert_eq!(dev.http.rows("fraud", "quality", "fresh=true"), [json!({"examples": 1000, "error": saved["error"]})]);
    dev.http.await_job("fraud", "dead_letters", 1);
    assert!(matches!(dev.http.request("PUT", "/v1/savepoints/early?job=fraud").status, 201 | 202));
    await_savepoint(&dev, "early");

    let pay = |id: u32| dev.kafka.send("payments", [json!({"id": id, "amount": 600, "channel": "web"}).to_string()]);
    pay(1);
    dev.http.rows("fraud", "risks", "fresh=true");
    review(&dev, 3000, |amount| amount > 200);
    assert_eq!(model(&dev)["examples"], 4000);
    pay(2);
    let risks = [(1, false), (2, true)].map(|(id, is_suspect)| json!({"id": id, "is_suspect": is_suspect}));
    let mut scored = dev.http.rows("fraud", "risks", "fresh=true");
    scored.sort_by_key(|row| row["id"].as_u64());
    assert_eq!(scored, risks);

    // It reads on from where the savepoint was, so the first thousand can only come from there.
    dev.http.put_job("fraud?savepoint=early&replace=true", "").expect(200);
    dev.http.await_settled("fraud");
    assert_eq!(model(&dev)["examples"], 4000);
}
