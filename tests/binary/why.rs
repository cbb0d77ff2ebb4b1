//! A job says why it is silent, and can close its last windows by the wall clock.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::support::clicks::{JOB, PARTITIONS, click, send, sharded, traffic, view_totals, windows, written_windows};
use crate::support::process::{Process, Server, trift};
use crate::support::{PATIENCE, assert_mentions, eventually, eventually_equal};

/// Waits for a finding whose message and fix mention all of `parts`, and gives the whole answer.
#[track_caller]
fn await_finding(server: &Server, job: &str, (level, kind): (&str, &str), parts: &[&str]) -> Value {
    eventually(&format!("{job} has the {level} {kind}, with {parts:?}"), || {
        let answer = server.http.get(&format!("/v1/jobs/{job}/why")).expect(200).json();
        let fits = |finding: &Value| {
            let text = format!("{} {}", finding["message"], finding["fix"]);
            finding["level"] == level && finding["kind"] == kind && parts.iter().all(|part| text.contains(part))
        };
        let findings = &answer["findings"];
        if findings.as_array().unwrap().iter().any(fits) { Ok(answer) } else { Err(findings.to_string()) }
    })
}

#[track_caller]
fn operator<'a>(answer: &'a Value, kind: &str) -> &'a Value {
    answer["operators"].as_array().unwrap().iter().find(|operator| operator["kind"] == kind).unwrap()
}

fn table(name: &str, columns: &str, options: &str) -> String {
    format!(
        "CREATE TABLE {name} ({columns}) WITH ('connector' = 'kafka', 'topic' = '{name}', 'format' = 'json'{options});\n"
    )
}

/// Leaves `value` in partition 0, uncommitted.
pub(crate) fn open_transaction(server: &Server, topic: &str, value: &str) -> BaseProducer {
    let mut config = server.kafka.config();
    config.set("transactional.id", "importer").set("transaction.timeout.ms", "600000");
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to(topic).partition(0).payload(value)).unwrap();
    producer.flush(PATIENCE).unwrap();
    producer
}

#[test]
fn a_source_that_gives_nothing_says_why() {
    let dev = Server::dev(&[]);
    dev.http.get("/v1/jobs/none/why").expect(404);
    dev.kafka.create_topic("orders", 2);
    dev.kafka.send("orders", [r#"{"userId": 1, "item": {"Name": "a"}}"#, r#"{"userId": 2}"#, "not json"]);
    let mut writer = dev.kafka.writer("orders");
    writer.queue(0, Some(b"key"), None);
    writer.finish();
    let deploy = |job, (name, columns), options| {
        let view = format!("CREATE MATERIALIZED VIEW v AS SELECT * FROM {name};");
        dev.http.deploy(job, &(table(name, columns, options) + &view));
    };

    deploy("misspelt", ("ordres", "userId INT"), "");
    await_finding(&dev, "misspelt", ("problem", "empty-source"), &["`ordres`", "did you mean `orders`?"]);

    deploy("latest", ("orders", "userId INT"), ", 'scan.startup.mode' = 'latest-offset'");
    await_finding(&dev, "latest", ("warning", "started-at-latest"), &["4 offsets", "'earliest-offset'"]);

    deploy("cased", ("orders", "userid INT, item ROW<name STRING>"), "");
    await_finding(&dev, "cased", ("info", "tombstones"), &["1 of 4 records"]);
    await_finding(&dev, "cased", ("problem", "null-column"), &["`userid`", "all 2 rows", "did you mean `userId`?"]);
    await_finding(&dev, "cased", ("problem", "null-column"), &["`item.name`", "did you mean `Name`?"]);
    await_finding(&dev, "cased", ("info", "empty-partitions"), &["Partition 1 of topic `orders` is empty"]);
    await_finding(&dev, "cased", ("warning", "undecodable"), &["1 of 4 records", "cased.dead-letters"]);

    deploy("lenient", ("orders", "userId INT"), ", 'json.ignore-parse-errors' = 'true'");
    await_finding(&dev, "lenient", ("warning", "parse-errors-ignored"), &["1 of 4 records"]);
    dev.http.order("lenient", "pause");
    let answer = await_finding(&dev, "lenient", ("problem", "paused"), &["/v1/jobs/lenient/resume"]);
    assert_eq!(answer["findings"][0]["kind"], "paused");

    dev.kafka.delete_records("orders", 0, 4);
    await_finding(&dev, "latest", ("warning", "empty-source"), &["expired or been deleted"]);
    dev.kafka.delete_topic("orders");
    await_finding(&dev, "cased", ("problem", "failing"), &["orders"]);
}

#[test]
fn filters_joins_and_expressions_say_what_they_dropped() {
    let dev = Server::dev(&[]);
    let sql = table("orders", "id INT, city STRING, n INT", "")
        + &table("cities", "city STRING", "")
        + "CREATE MATERIALIZED VIEW none AS SELECT id FROM orders
             WHERE city = 'OSLO';
           CREATE MATERIALIZED VIEW some_of AS SELECT 10 / n AS share FROM orders WHERE id > 1;
           CREATE MATERIALIZED VIEW joined AS SELECT id FROM orders JOIN cities USING (city);";
    dev.http.deploy("shop", &sql);
    dev.kafka.send("cities", [r#"{"city": "OSLO"}"#]);
    let orders = [(1, Some("Oslo"), 1), (2, Some("Rome"), 0), (3, None, 5)];
    dev.kafka.send("orders", orders.map(|(id, city, n)| json!({"id": id, "city": city, "n": n}).to_string()));
    await_finding(&dev, "shop", ("problem", "filter-drops-all"), &["line 4", "all 3 rows", "WHERE city = 'OSLO'"]);
    await_finding(&dev, "shop", ("info", "filtered"), &["1 of 3 rows", "id > 1"]);
    await_finding(&dev, "shop", ("warning", "failed-rows"), &["1 of 2 rows", "zero"]);
    await_finding(&dev, "shop", ("info", "join-null-keys"), &["1 of 3 left rows"]);
    await_finding(&dev, "shop", ("problem", "join-matches-nothing"), &["2 of 3 left rows", "the only right row"]);

    dev.kafka.send("cities", [r#"{"city": "Rome"}"#]);
    await_finding(&dev, "shop", ("info", "summary"), &["read 5 records", "1 change to `view joined`"]);
    let answer = await_finding(&dev, "shop", ("info", "join-unmatched"), &["1 of 2 right rows"]);
    assert_eq!(operator(&answer, "join")["unmatched"], json!([3, 1]));
}

#[test]
fn either_of_two_processors_answers_for_the_whole_job() {
    let mut broker = Server::broker(&[]);
    let nodes = [Server::processor(&broker), Server::processor(&broker)];
    broker.kafka.create_topic("clicks", PARTITIONS);
    nodes[0].http.deploy("site", &sharded(4));
    eventually("both run shards", || {
        let graph = nodes[0].http.get("/v1/jobs/site/graph").expect(200).json();
        let shards = graph["shards"].as_array().unwrap();
        let runs = |node: &Server| {
            shards.iter().filter(|it| it["node"] == node.http.address && it["status"] == "running").count()
        };
        if nodes.iter().all(|node| runs(node) > 0) { Ok(()) } else { Err(graph["shards"].to_string()) }
    });
    send(&broker, &[click(0, "a", 200), click(1, "b", 20), click(2, "c", 200), click(3, "late", 1)]);
    for node in &nodes {
        let holder = ["Partition 1 of topic `clicks`", "at 2026-01-01 00:00:15", "45 s away", "00:01:04.999"];
        await_finding(node, "site", ("problem", "partition-holds-watermark"), &holder);
        await_finding(node, "site", ("warning", "late-rows"), &["1 of 4 rows", "had closed"]);
        await_finding(node, "site", ("info", "summary"), &["read 4 records", "4 rows to `sink copies`"]);
        let graph = node.http.get("/v1/jobs/site/graph").expect(200).json();
        let (source, window) = (operator(&graph, "source"), operator(&graph, "window"));
        let positions =
            source["partitions"].as_array().unwrap().iter().map(|it| json!([it["position"], it["end"], it["state"]]));
        assert_eq!(Value::from_iter(positions), json!([[2, 2, "current"], [1, 1, "current"], [1, 1, "current"]]));
        assert_eq!(json!([window["rows_in"], window["rows_out"], window["dropped"]]), json!([4, 0, 1]));
        assert_eq!(window["due_ms"].as_i64().unwrap() - window["watermark_ms"].as_i64().unwrap(), 44_999);
        assert!(graph["operators"].as_array().unwrap().iter().any(|input| input["id"] == window["inputs"][0]));
    }
    broker.process.kill();
    await_finding(&nodes[1], "site", ("problem", "brokers-unreachable"), &[]);
}

#[test]
fn an_open_transaction_is_named_and_is_no_silence() {
    let dev = Server::dev(&[]);
    dev.kafka.create_topic("clicks", PARTITIONS);
    let clicks = [click(0, "home", 59), click(1, "home", 59), click(3, "home", 58)];
    send(&dev, &clicks[..2]);
    let producer = open_transaction(&dev, "clicks", &clicks[2].json());
    dev.http.deploy("site", &format!("SET 'trift.idle-advance' = '1 s'; {}", JOB.replace("'5' SECOND", "'0' SECOND")));
    let parts = ["`importer` (producer ", "has been open for", "partition 0 of topic `clicks`", "from offset 1"];
    await_finding(&dev, "site", ("problem", "open-transaction"), &parts);

    let lookup = table("clicks", "page STRING", "")
        + &table("visits", "page STRING, seen AS PROCTIME()", "")
        + "CREATE MATERIALIZED VIEW v AS SELECT v.page FROM visits v
           JOIN clicks FOR SYSTEM_TIME AS OF v.seen AS c ON v.page = c.page;";
    dev.http.deploy("lookup", &lookup);
    await_finding(&dev, "lookup", ("warning", "held-back"), &["`visits` is not read until `clicks`"]);

    eventually("the job has waited for longer than the window would have needed", || {
        let graph = dev.http.get("/v1/jobs/site/why").expect(200).json();
        assert_eq!(operator(&graph, "source")["partitions"][0]["state"], "blocked");
        let age =
            std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - graph["counted_since_ms"].as_i64().unwrap();
        if age > 4_000 { Ok(()) } else { Err(age.to_string()) }
    });
    assert_eq!(written_windows(&dev), []);
    producer.commit_transaction(PATIENCE).unwrap();
    eventually_equal("the window is out, with the committed click", &windows(&clicks), || written_windows(&dev));
}

#[test]
fn the_wall_clock_closes_each_window_once_across_a_kill() {
    let mut dev = Server::dev(&[]);
    dev.kafka.create_topic("clicks", PARTITIONS);
    let sql = sharded(3).replace("'0 s'", "'1 s'").replace("'5' SECOND", "'1' SECOND");
    let mut clicks = traffic(30, 1);
    clicks.push(click(30, "last", 58));
    send(&dev, &clicks);
    dev.http.deploy("site", &sql);
    await_finding(&dev, "site", ("info", "idle-partitions"), &["Partitions 0, 1 and 2"]);
    await_finding(&dev, "site", ("warning", "window-waits-for-input"), &["3 s away", "SET 'trift.idle-advance'"]);
    assert_eq!(written_windows(&dev), []);

    assert_mentions(
        &dev.http.put_job("site", &format!("SET 'trift.idle-advance' = '5 ms'; {sql}")).expect(400).body,
        &["1 s"],
    );
    dev.http.put_job("site", &format!("SET 'trift.idle-advance' = '1 s'; {sql}")).expect(200);
    eventually_equal("the last window is out", &windows(&clicks), || written_windows(&dev));

    dev.process.kill();
    dev.start_again(&[]);
    // The data is old, and yet only the window that has closed is lost to it.
    clicks.push(click(34, "next", 117));
    send(&dev, &[click(31, "last", 59), clicks[31].clone()]);
    dev.http.await_job("site", "dead_letters", 1);
    dev.process.kill();
    dev.start_again(&[]);
    eventually_equal("each window is out once", &windows(&clicks), || written_windows(&dev));
    assert_eq!(view_totals(&dev, "fresh=true")["last"], 2);

    let commits =
        || dev.http.get("/metrics").body.lines().find(|it| it.starts_with("trift_job_commits")).map(String::from);
    eventually("with nothing left to close, the job writes nothing", || {
        let before = commits().unwrap();
        std::thread::sleep(std::time::Duration::from_secs(3));
        if commits().unwrap() == before { Ok(()) } else { Err(before) }
    });
}

#[test]
fn two_silent_tables_fire_a_timed_join_by_the_wall_clock() {
    let dev = Server::dev(&[]);
    let columns = "id INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts";
    let sql = table("orders", columns, "")
        + &table("payments", columns, "")
        + "SET 'trift.shards' = '2'; SET 'trift.idle-timeout' = '0';
           CREATE MATERIALIZED VIEW paid AS SELECT o.id, p.id AS payment FROM orders o LEFT JOIN payments p
           ON o.id = p.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '2' SECOND;";
    dev.kafka.create_topic("orders", 1);
    dev.kafka.create_topic("payments", 2);
    dev.kafka.send("orders", [r#"{"id": 1, "ts": "2026-01-01 00:00:00"}"#]);
    dev.http.deploy("shop", &sql);
    let parts = ["next timer of the join", "00:00:02.001", "no watermark yet", "topic `payments`", "idle-advance"];
    await_finding(&dev, "shop", ("warning", "window-waits-for-input"), &parts);

    dev.http.put_job("shop", &format!("SET 'trift.idle-advance' = '1 s'; {sql}")).expect(200);
    let unpaid = vec![json!({"id": 1, "payment": null})];
    eventually_equal("the order is out, unpaid", &unpaid, || dev.http.rows("shop", "paid", ""));
}

#[test]
fn a_step_that_is_done_again_is_counted_once() {
    let dev = Server::dev(&[]);
    let view = "SET 'trift.shards' = '1'; CREATE MATERIALIZED VIEW v AS SELECT id FROM orders WHERE id > 1;";
    dev.http.deploy("shop", &(table("orders", "id INT", "") + view));
    dev.kafka.send("orders", [r#"{"id": 1}"#]);
    await_finding(&dev, "shop", ("info", "summary"), &["read 1 record,"]);

    // Taking the shard's transactional id makes its next commit fail.
    let changelog = dev.kafka.topics().into_iter().find(|topic| topic.ends_with(".changelog")).unwrap();
    let id = changelog.replace(".changelog", ".shard-0");
    let rival: BaseProducer = dev.kafka.config().set("transactional.id", id).create().unwrap();
    rival.init_transactions(PATIENCE).unwrap();
    dev.kafka.send("orders", [r#"{"id": 0}"#, r#"{"id": 2}"#]);
    await_finding(&dev, "shop", ("info", "summary"), &["read 3 records", "1 change"]);
    await_finding(&dev, "shop", ("info", "filtered"), &["2 of 3 rows"]);
    assert_mentions(&dev.process.stderr(), &["will start again"]);
}

#[test]
fn the_command_answers_in_sentences_that_cannot_move_the_cursor() {
    let dev = Server::dev(&[]);
    dev.http.deploy("sums", &(table("counts", "n INT", "") + "CREATE MATERIALIZED VIEW v AS SELECT * FROM counts;"));
    dev.kafka.send("counts", ["\u{1b}[2J"]);
    await_finding(&dev, "sums", ("problem", "undecodable"), &[]);
    let why = |job, output| {
        Process::spawn(&mut trift(&["job", "why", job, "--output", output, "--processor", &dev.http.address]))
    };
    let sentences = why("sums", "table").expect_success();
    assert!(
        sentences.starts_with("problem  ") && sentences.contains("counts") && !sentences.contains('\u{1b}'),
        "{sentences}"
    );
    let lines = why("sums", "jsonl").expect_success();
    assert_eq!(serde_json::from_str::<Value>(lines.lines().next().unwrap()).unwrap()["kind"], "undecodable");
    why("none", "table").expect_failure(&["no job", "none"]);
}
