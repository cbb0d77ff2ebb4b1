//! The routes for topics, groups and brokers.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::member;
use crate::support::clicks::JOB;
use crate::support::eventually_equal;
use crate::support::process::{Server, write_file};

fn named(list: &Value, name: &str) -> Value {
    list.as_array().unwrap().iter().find(|it| it["name"] == name).cloned().unwrap_or_default()
}

#[test]
fn topics_and_brokers_are_described_and_records_come_in_pages() {
    let dev = Server::dev(&[]);
    let get = |path: &str| dev.http.get(path).expect(200).json();
    dev.kafka.create_topic_with("events", 2, &[("retention.ms", "86400000")]);
    dev.kafka.send("events", [&b"gone"[..], b"one", b"two", b"\xff"]);
    dev.kafka.delete_records("events", 0, 1);

    let topics = get("/v1/topics")["topics"].take();
    let events = json!({"name": "events", "partitions": 2, "replicas": 1, "records": 3, "is_internal": false});
    assert_eq!((named(&topics, "events"), &named(&topics, "_trift.jobs")["is_internal"]), (events, &json!(true)));
    let (topic, brokers) = (get("/v1/topics/events"), get("/v1/brokers"));
    let id = &brokers["controller"];
    let first = json!({"partition": 0, "leader": id, "replicas": [id], "in_sync": [id], "start": 1, "end": 4});
    assert_eq!((&topic["partitions"][0], &topic["settings"]["retention.ms"]), (&first, &json!("86400000")));
    let count: u64 = topics.as_array().unwrap().iter().map(|it| it["partitions"].as_u64().unwrap()).sum();
    let broker = json!({"id": id, "address": dev.kafka.address, "leaders": count, "replicas": count});
    assert_eq!(brokers, json!({"brokers": [broker], "controller": id, "under_replicated": 0, "leaderless": 0}));

    let page = get("/v1/topics/events/records?limit=2");
    let time = page["records"][1]["timestamp"].as_i64().unwrap();
    let two = json!({"topic": "events", "partition": 0, "offset": 2, "timestamp": time, "value": "two"});
    assert_eq!(page["records"][1], two);
    let rest = get(&format!("/v1/topics/events/records?cursor={}", page["next"].as_str().unwrap()));
    assert_eq!((&rest["records"][0]["value_base64"], &rest["next"]), (&json!("/w=="), &Value::Null));
    assert_eq!(get("/v1/topics/events/records?latest=true&limit=1"), rest);

    for path in ["topics/other", "topics/other/records", "topics/a%00b/records", "groups/other"] {
        dev.http.get(&format!("/v1/{path}")).expect(404);
    }
    dev.http.get("/v1/topics?limit=1").expect(400);
}

#[test]
fn groups_of_every_kind_are_described() {
    let dev = Server::dev(&[]);
    let get = |path: &str| dev.http.get(path).expect(200).json();
    dev.kafka.create_topic("clicks", 2);
    dev.kafka.send("clicks", ["a", "b", "c"]);
    dev.http.deploy("site", JOB);
    for protocol in ["classic", "consumer"] {
        let _member = member(&dev, protocol, protocol, "clicks");
        let summary = json!({"name": protocol, "state": "Stable", "members": 1, "lag": 2});
        eventually_equal("the group is stable", &summary, || named(&get("/v1/groups")["groups"], protocol));
        let group = get(&format!("/v1/groups/{protocol}"));
        let partitions = [0, 1].map(|partition| json!({"topic": "clicks", "partition": partition}));
        let member = &group["members"][0];
        assert_eq!(
            *member,
            json!({"id": member["id"], "client_id": protocol, "host": "127.0.0.1", "partitions": partitions})
        );
        let offsets = json!([{"topic": "clicks", "partition": 0, "committed": 1, "end": 3, "lag": 2},
            {"topic": "clicks", "partition": 1, "committed": null, "end": 0, "lag": null}]);
        assert_eq!(group["offsets"], offsets);
    }
    let job = json!({"name": "trift.site", "state": "Empty", "members": 0, "lag": 0});
    eventually_equal("the job has caught up", &job, || named(&get("/v1/groups")["groups"], "trift.site"));
    assert_eq!(get("/v1/groups/trift.site")["offsets"][0]["committed"], 3);
}

#[test]
fn a_read_token_gets_only_the_records_that_jobs_use() {
    const TOKENS: [&str; 2] = ["admin-0123456789abcdef", "reader-0123456789abcdef"];
    let folder = TempDir::new().unwrap();
    let [admins, readers] = TOKENS.map(|token| write_file(&folder, token, token));
    let mut dev = Server::dev(&["--http-admin-token-file", &admins, "--http-read-token-file", &readers]);
    dev.kafka.create_topic("salaries", 1);
    dev.http.token = Some(TOKENS[0]);
    dev.http.deploy("site", JOB);
    dev.kafka.send("clicks", ["no click"]);
    dev.http.await_job("site", "dead_letters", 1);
    let salaries = "CREATE TABLE s (n INT) WITH ('connector' = 'kafka', 'topic' = 'salaries', 'format' = 'json');";
    let mut query = dev.http.query("", &format!("{salaries} SELECT * FROM s"));
    assert!(query.any(|(event, _)| event == "ready"), "a query that runs opens no topic to readers");
    for (topic, statuses) in [
        ("clicks", [200, 200]),
        ("copies", [200, 200]),
        ("site.dead-letters", [200, 200]),
        ("salaries", [200, 403]),
        ("_trift.jobs", [403, 403]),
        ("__consumer_offsets", [403, 403]),
    ] {
        for (token, status) in TOKENS.into_iter().zip(statuses) {
            dev.http.token = Some(token);
            dev.http.get(&format!("/v1/topics/{topic}/records")).expect(status);
        }
    }
}
