//! Scripts that are checked, and queries that live as long as their clients.

use serde_json::{Value, json};

use crate::support::clicks::{JOB, click, dev_with_job, send};
use crate::support::process::Server;
use crate::support::{assert_mentions, eventually, eventually_equal};

const CLICKS: &str =
    "CREATE TABLE c (page STRING) WITH ('connector' = 'kafka', 'topic' = 'clicks', 'format' = 'json');\n";
const COUNTS: &str = "SELECT page, COUNT(*) AS n FROM c GROUP BY page";

fn parsed((name, data): (String, String)) -> (String, Value) {
    (name, serde_json::from_str(&data).unwrap())
}

#[track_caller]
fn assert_refused(server: &Server, path: &str, sql: &str, (line, column): (u64, u64), part: &str) {
    let problem = server.http.try_request("POST", path, sql).unwrap().expect(400).json();
    assert_eq!((&problem["line"], &problem["column"]), (&json!(line), &json!(column)), "{problem}");
    assert_mentions(problem["detail"].as_str().unwrap(), &[part]);
}

#[test]
fn a_check_and_a_refused_query_change_nothing() {
    let dev = dev_with_job();
    let topics = dev.kafka.topics();
    let check =
        |path, sql: &str| dev.http.try_request("POST", path, sql).unwrap().expect(200).json()["notices"].to_string();
    assert_mentions(&check("/v1/check", JOB), &["grows without bound"]);
    assert_mentions(&check("/v1/check", &format!("{CLICKS}{COUNTS}")), &["line 2, "]);
    assert_mentions(&check("/v1/check?job=site", "SELECT id, COUNT(*) FROM clicks GROUP BY id"), &["[\"line 1, "]);
    assert_refused(&dev, "/v1/check", CLICKS, (1, 1), "no output");
    for path in ["/v1/check", "/v1/queries"] {
        assert_refused(&dev, path, &format!("{CLICKS}SELECT pgae FROM c"), (2, 8), "did you mean `page`");
        assert_refused(&dev, path, &format!("{CLICKS}{COUNTS};\n{COUNTS}"), (2, 1), "only the last");
        assert_refused(&dev, path, &format!("{}{COUNTS}", CLICKS.replace("clicks", "_trift.jobs")), (1, 1), "internal");
        assert_refused(&dev, &format!("{path}?job=site"), "\nSELECT x FROM totals", (2, 8), "`x`");
        assert_refused(
            &dev,
            &format!("{path}?job=site"),
            "SELECT page FROM clicks ORDER BY id",
            (1, 34),
            "select this",
        );
        dev.http.try_request("POST", &format!("{path}?job=none"), COUNTS).unwrap().expect(404);
    }
    let misspelt = format!("{}{COUNTS}", CLICKS.replace("clicks", "clikcs"));
    assert_refused(&dev, "/v1/queries", &misspelt, (1, 1), "did you mean `clicks`");
    assert_refused(&dev, "/v1/queries?job=site", "INSERT INTO copies SELECT 1; SELECT 1", (1, 1), "deploy");
    assert_refused(&dev, "/v1/queries", "SET 'trift.shards' = '2'", (1, 25), "must end in a SELECT");
    assert_eq!(dev.kafka.topics(), topics);
}

#[test]
fn a_query_follows_its_result_and_leaves_nothing_behind() {
    let dev = dev_with_job();
    send(&dev, &[click(1, "home", 0), click(2, "home", 1)]);
    dev.kafka.send("clicks", ["not json"]);
    let topics = dev.kafka.topics();

    let once: Vec<_> =
        dev.http.query("job=site&once=true", "SELECT * FROM totals ORDER BY 2 DESC").map(parsed).collect();
    assert_eq!(once[0].1["order"], json!([{"column": "clicks", "descending": true, "nulls_first": false}]));
    assert!(once.contains(&("progress".into(), json!({"lag": 0, "dead_letters": 1}))), "{once:?}");
    let rest: Vec<_> = once[1..].iter().filter(|(name, _)| name != "progress").cloned().collect();
    assert_eq!(rest, [("row".into(), json!({"page": "home", "clicks": 2})), ("ready".into(), json!({}))]);

    let mut events = dev.http.query("", &format!("{CLICKS}{COUNTS}")).map(parsed);
    let columns = json!({"columns": ["page", "n"], "key": ["page"], "order": [], "notices": []});
    assert_eq!(events.next().unwrap(), ("columns".into(), columns));
    events.find(|(_, row)| row["n"] == 2).unwrap();
    send(&dev, &[click(3, "home", 2)]);
    assert_eq!(events.find(|(_, row)| row["n"] == 3).unwrap().0, "update");
    assert_eq!(dev.http.get("/v1/jobs").json()["jobs"].as_array().unwrap().len(), 1);
    assert!(!dev.http.get("/metrics").body.contains("job_name=\"_query"));
    drop(events);
    eventually_equal("the query's topics are gone", &topics, || dev.kafka.topics());
}

#[test]
fn queries_are_limited_and_go_with_their_node() {
    let broker = Server::broker(&[]);
    let (survivor, mut doomed) = (Server::processor(&broker), Server::processor(&broker));
    broker.kafka.create_topic("clicks", 1);
    let sql = format!("{CLICKS}{COUNTS}");
    let mut queries: Vec<_> = (0..16).map(|_| doomed.http.query("", &sql)).collect();
    survivor.http.try_request("POST", "/v1/queries", &sql).unwrap().expect(429);
    queries.iter_mut().for_each(|events| assert!(events.any(|(name, _)| name == "ready")));
    doomed.process.kill();
    eventually("the queries' topics are gone", || {
        broker.kafka.topics().into_iter().find(|topic| topic.contains("_query")).map_or(Ok(()), Err)
    });
    assert_eq!(survivor.http.query("once=true", &sql).last().unwrap().0, "ready");
}
