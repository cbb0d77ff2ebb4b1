//! `trift topic` and `trift group`.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{command, member, run};
use crate::support::process::{Port, Process, Server, trift, write_file};
use crate::support::{assert_mentions, eventually_equal};

fn object(server: &Server, line: &str) -> Value {
    serde_json::from_str(&run(server, &format!("{line} --output jsonl")).expect_success()).unwrap()
}

#[test]
fn a_topic_is_created_changed_trimmed_and_deleted() {
    let dev = Server::dev(&[]);
    let succeed = |line| run(&dev, line).expect_success();
    succeed("topic create orders --partitions 2 --replicas 1 --set retention.ms=60000000");
    dev.kafka.send("orders", ["a", "b", "c"]);
    assert_eq!(succeed("topic list"), "name    partitions  replicas  records\norders           2         1        3\n");
    assert_mentions(&succeed("topic list --all"), &["_trift.jobs"]);
    let table = succeed("topic describe orders");
    assert!(table.lines().any(|line| line.split_whitespace().eq(["retention.ms", "60000000", "topic"])), "{table}");

    succeed("topic alter orders --partitions 3 --set max.message.bytes=2000 --unset retention.ms");
    let described = object(&dev, "topic describe orders");
    assert_eq!(described, dev.http.get("/v1/topics/orders").json());
    assert_eq!(
        (&described["partitions"][2]["end"], &described["settings"]["max.message.bytes"]),
        (&json!(0), &json!("2000"))
    );
    assert_ne!(described["settings"]["retention.ms"], "60000000");

    assert_eq!(
        object(&dev, "topic trim orders --partition 0 --before 2"),
        json!({"partition": 0, "deleted": 2, "start": 2})
    );
    succeed("topic trim orders --before 1h");
    assert_eq!(dev.kafka.starts("orders"), [2, 0, 0]);
    succeed("topic create table --set cleanup.policy=compact");
    for (line, parts) in [
        ("topic create orders", &["`orders`", "exists"][..]),
        ("topic create wide --replicas 5", &["`wide`", "replica"]),
        ("topic create a/b", &["ASCII letters"]),
        ("topic alter orders --set retention.ms=soon --partitions 9", &["retention.ms"]),
        ("topic alter orders --partitions 1", &["has 3 partitions"]),
        ("topic alter orders", &["--partitions", "--set"]),
        ("topic describe Odrers", &["no such topic", "Did you mean `orders`?"]),
        ("topic delete payments", &["no such topic", "trift topic list"]),
        ("topic delete _trift.jobs", &["internal"]),
        ("topic trim _trift.jobs --before latest", &["internal"]),
        ("topic trim orders --before 1", &["--partition"]),
        ("topic trim orders --before 4 --partition 0", &["ends at offset 3"]),
        ("topic trim table --before latest", &["compacted"]),
    ] {
        run(&dev, line).expect_failure(parts);
    }
    succeed("topic delete orders");
    assert!(!dev.kafka.topics().contains("orders"));
}

#[test]
fn a_group_is_reset_and_deleted_only_without_members() {
    let dev = Server::dev(&[]);
    dev.kafka.create_topic("orders", 1);
    dev.kafka.send("orders", ["a", "b", "c"]);
    for protocol in ["classic", "consumer"] {
        let group = |line: &str| run(&dev, &format!("group {line} {protocol}"));
        let member = member(&dev, protocol, protocol, "orders");
        let summary = json!({"name": protocol, "state": "Stable", "members": 1, "lag": 2});
        eventually_equal("the group is stable", &summary, || object(&dev, "group list"));
        assert_eq!(
            object(&dev, &format!("group describe {protocol}")),
            dev.http.get(&format!("/v1/groups/{protocol}")).json()
        );
        assert_mentions(&group("describe").expect_success(), &["orders          0          1    3    2\n", "orders/0"]);
        group("reset --to earliest").expect_failure(&["has members", "127.0.0.1"]);
        group("delete").expect_failure(&["has members"]);
        drop(member);
        eventually_equal("the member has left", &json!("Empty"), || object(&dev, "group list")["state"].take());

        for (to, offset) in
            [("latest --dry-run", 1), ("earliest", 0), ("2", 2), ("1h", 0), ("2999-01-01", 3), ("99", 3)]
        {
            group(&format!("reset --to {to}")).expect_success();
            assert_eq!(dev.kafka.committed(protocol, "orders"), Ok(offset), "{to}");
        }
        group("delete").expect_success();
        group("describe").expect_failure(&["no such group"]);
    }
    let placed = json!({"topic": "orders", "partition": 0, "from": null, "to": 3});
    assert_eq!(object(&dev, "group reset billing --topic orders --to latest"), placed);
    run(&dev, "group reset biling --to latest").expect_failure(&["Did you mean `billing`?"]);
    run(&dev, "group reset trift.site --to latest").expect_failure(&["trift job replay"]);
}

#[test]
fn the_commands_log_in() {
    let folder = TempDir::new().unwrap();
    let [password, wrong] = ["right", "wrong"].map(|text| write_file(&folder, text, text));
    let broker = Server::broker(&["--kafka-security", "sasl-plaintext", "--admin-password-file", &password]);
    let run_with = |password: &str, line: &str| {
        let login = ["--kafka-security", "sasl-plaintext", "--kafka-user", "admin", "--kafka-password-file", password];
        Process::spawn(command(&broker, line).args(login))
    };
    let succeed = |line: &str| run_with(&password, line).expect_success();
    succeed("topic create orders");
    succeed(&format!("produce orders {}", write_file(&folder, "orders", "a\nb\n")));
    assert_eq!(succeed("consume orders --group billing --count 1"), "a\n");
    assert_eq!(succeed("group list"), "name     state  members  lag\nbilling  Empty        0    1\n");
    assert_eq!(succeed("consume orders --exit-at-end"), "a\nb\n");
    run_with(&wrong, "topic list").expect_failure(&["password is wrong"]);
    run(&broker, "topic list").expect_failure(&["--kafka-security"]);
}

#[test]
fn with_no_broker_the_fix_is_named() {
    let nobody = Port::reserve();
    for line in [["topic", "list"], ["group", "list"], ["consume", "orders"]] {
        let mut process = Process::spawn(trift(&line).args(["--brokers", &nobody.address()]));
        process.expect_failure(&["no broker answers", &nobody.address(), "--brokers"]);
    }
}
