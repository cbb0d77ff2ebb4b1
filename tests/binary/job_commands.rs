//! `trift job`, `state`, `savepoint`, `completions`, and `sql` without a terminal.

use std::fs::File;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::clicks::{JOB, click, dev_with_job, send};
use crate::support::process::{Process, Server, trift, write_file};
use crate::support::{assert_mentions, eventually};

const SUMS: &str = "\
CREATE TABLE t (k BIGINT, tag STRING, amount DECIMAL(30, 2)) WITH ('connector' = 'kafka', 'topic' = 't', 'format' = 'json');
CREATE MATERIALIZED VIEW sums AS SELECT k, MAX(tag) AS tag, SUM(amount) AS amount FROM t GROUP BY k;
";

/// `line` has the arguments, with spaces between them.
fn command(server: &Server, line: &str) -> Command {
    let mut command = trift(&line.split(' ').collect::<Vec<_>>());
    command.args(["--processor", &server.http.address]);
    command
}

fn ask(server: &Server, line: &str) -> Process {
    Process::spawn(&mut command(server, line))
}

#[track_caller]
fn objects(server: &Server, line: &str) -> Vec<Value> {
    let output = ask(server, &format!("{line} --output jsonl")).expect_success();
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn piped(server: &Server, line: &str, sql: &str) -> Process {
    let folder = TempDir::new().unwrap();
    Process::spawn(command(server, line).stdin(File::open(write_file(&folder, "input", sql)).unwrap()))
}

#[test]
fn scripts_are_checked_and_completions_printed_without_a_server() {
    let folder = TempDir::new().unwrap();
    let good = write_file(&folder, "good.sql", SUMS);
    let mut checked = Process::spawn(&mut trift(&["job", "check", &good]));
    checked.expect_success();
    assert_mentions(&checked.stderr(), &["good.sql, line 2", "grows without bound", "good.sql is a valid job"]);

    write_file(&folder, "bad.sql", "CREATE MATERIALIZED VIEW v AS\nSELECT 1 FROM nowhere; -- \x1b[2J");
    write_file(&folder, "internal.sql", &SUMS.replace("'t'", "'_trift.jobs'"));
    let mut checked = Process::spawn(trift(&["job", "check"]).arg(folder.path()));
    checked.expect_failure(&["internal.sql, line 1", "is internal"]);
    let caret = " 2 | SELECT 1 FROM nowhere; -- \\u{1b}[2J\n   |               ^";
    assert_mentions(&checked.stderr(), &["bad.sql, line 2, column 15: unknown table", caret]);

    for shell in ["bash", "zsh", "fish"] {
        assert_mentions(&Process::spawn(&mut trift(&["completions", shell])).expect_success(), &["rescale", "dry-run"]);
    }
}

#[test]
fn a_job_is_steered_through_its_whole_life() {
    let (dev, folder) = (Server::dev(&[]), TempDir::new().unwrap());
    let site = write_file(&folder, "site.sql", JOB);
    let edited = write_file(&folder, "edited.sql", &JOB.replace("VIEW totals", "VIEW renamed"));
    let wrong = write_file(&folder, "wrong.sql", &JOB.replace("SELECT id", "SELECT di"));
    ask(&dev, &format!("job deploy {wrong}")).expect_failure(&["wrong.sql, line 10, column 27", "  ^"]);
    assert_mentions(&ask(&dev, &format!("job deploy {site}")).expect_success(), &["view totals      new"]);
    assert_eq!(ask(&dev, "job show site --sql").expect_success(), JOB);
    assert_mentions(&ask(&dev, "job show site").expect_success(), &["running", "page, clicks", &dev.http.address]);
    assert_eq!(objects(&dev, &format!("job deploy {edited} --name site --dry-run"))[0]["needs_replace"], true);
    ask(&dev, &format!("job deploy {edited} --name site")).expect_failure(&["state would be lost", "--replace"]);

    let home = |job: &str| objects(&dev, &format!("state {job} totals home --fresh"))[0]["clicks"].clone();
    dev.kafka.send("clicks", [click(1, "home", 0).json()]);
    assert_eq!(home("site"), 1);
    assert_eq!(objects(&dev, "job pause site")[0]["status"], "paused");
    dev.kafka.send("clicks", [click(2, "home", 1).json()]);
    assert_eq!(objects(&dev, "savepoint take one --job site")[0]["status"], "ready");
    assert_eq!(objects(&dev, "job resume site")[0]["status"], "running");
    let rescaled = objects(&dev, "job rescale site --shards 3").remove(0);
    assert_eq!((rescaled["parts"][0]["shards"].as_array().unwrap().len(), &rescaled["pending"]), (3, &json!([])));
    assert_eq!(home("site"), 2);
    objects(&dev, "job replay site --from-offset earliest --keep-state");
    assert_eq!(home("site"), 4);
    objects(&dev, "job deploy --name site --savepoint one --replace");
    assert_eq!(home("site"), 2);

    assert_mentions(&ask(&dev, "savepoint list").expect_success(), &["one   site  ready"]);
    ask(&dev, "savepoint delete one").expect_success();
    ask(&dev, "savepoint delete one").expect_failure(&["`trift savepoint list`"]);
    let mut found = trift(&["job", "list", "--brokers", &dev.kafka.address]);
    assert_mentions(&Process::spawn(&mut found).expect_success(), &["site  running  "]);
    ask(&dev, "job delete site").expect_success();
    assert_eq!(objects(&dev, "job list"), Vec::<Value>::new());
    ask(&dev, "job show site").expect_failure(&["no job `site`", "`trift job list`"]);
}

#[test]
fn state_is_read_exactly_and_in_full() {
    let dev = Server::dev(&[]);
    dev.http.deploy("sums", SUMS);
    let exact = r#"{"k":-9007199254740993,"tag":"a\u001B[2J","amount":1234567890123456789012.34}"#;
    let rest = (0..10_050).map(|k| json!({"k": k, "tag": format!("t{k}"), "amount": 1}).to_string());
    dev.kafka.send("t", rest.chain([exact.into()]));

    assert_eq!(objects(&dev, "state sums")[0]["key"], json!(["k"]));
    assert_eq!(objects(&dev, "state sums sums --fresh").len(), 10_051);
    assert_eq!(ask(&dev, "state sums sums -9007199254740993 --output jsonl").expect_success().trim(), exact);
    let table = [
        "                k  tag                            amount",
        "-----------------  ----------  -------------------------",
        "-9007199254740993  a\\u{1b}[2J  1234567890123456789012.34",
        "                0  t0                               1.00",
        "(2 rows)\n",
    ];
    assert_eq!(ask(&dev, "state sums sums --limit 2").expect_success(), table.join("\n"));
    let keys = |line| objects(&dev, line).iter().map(|row| row["k"].as_i64().unwrap()).collect::<Vec<_>>();
    assert_eq!(keys("state sums sums --from k=8 --to k=12 --prefix tag=t1"), [10, 11]);
    assert_eq!(keys("state sums sums --where tag=t7"), [7]);
    ask(&dev, "state sums sums 99999").expect_failure(&["no row"]);
    ask(&dev, "state sums sums --where x=1").expect_failure(&["no column `x`"]);
    ask(&dev, "state sums sums --open").expect_failure(&["window"]);

    let follower = ask(&dev, "state sums sums --where k=7 --follow");
    let hears = |part| eventually(part, || follower.stdout().contains(part).then_some(()).ok_or(follower.stdout()));
    hears(r#"{"event":"ready"}"#);
    dev.kafka.send("t", [r#"{"k": 7, "amount": 0.5}"#]);
    hears(r#"{"event":"update","row":{"k":7,"tag":"t7","amount":1.50}}"#);
}

#[test]
fn piped_statements_run_in_turn_until_one_fails() {
    let dev = dev_with_job();
    send(&dev, &[click(1, "a;", 0), click(2, "b", 1), click(3, "b", 2)]);
    let sorted = piped(&dev, "sql --job site", "SELECT * FROM totals ORDER BY clicks DESC").expect_success();
    assert_eq!(sorted, "page  clicks\n----  ------\nb          2\na;         1\n(2 rows)\n");

    let script = "CREATE TABLE c (page STRING) WITH ('connector' = 'kafka', 'topic' = 'clikcs', 'format' = 'json');
        CREATE VIEW v AS SELECT * FROM c; DROP VIEW v; DROP TABLE c;
        CREATE TABLE c (page STRING) WITH ('connector' = 'kafka', 'topic' = 'clicks', 'format' = 'json');
        SET 'trift.shards' = '1'; DESCRIBE c; SELECT COUNT(*) AS n FROM c WHERE page <> 'a;'; SELECT 1 + 1 AS two;
        CREATE MATERIALIZED VIEW pages AS SELECT DISTINCT page FROM c; SHOW VIEWS;
        CREATE TABLE o (page STRING) WITH ('connector' = 'blackhole');
        SET 'pipeline.name' = 'my copy'; INSERT INTO o SELECT page FROM pages;
        USE JOB pages; CREATE MATERIALIZED VIEW total AS SELECT COUNT(*) AS n FROM c;
        EXPLAIN SELECT * FROM pages; SELECT pgae FROM c; DROP JOB site;";
    let mut shell = piped(&dev, "sql --output jsonl", script);
    shell.expect_failure(&["standard input, line 9, column 45", "did you mean `page`", "  ^"]);
    assert_mentions(&shell.stderr(), &["as job `pages`", "as job `my-copy`", "Added to job `pages`"]);
    let results = [
        r#"{"name":"page","type":"STRING","traits":""}"#,
        r#"{"n":2}"#,
        r#"{"two":2}"#,
        r#"{"name":"pages","kind":"view"}"#,
    ];
    assert_mentions(&shell.stdout(), &[&results.join("\n"), "state kept"]);
    assert_eq!(dev.http.rows("pages", "total", "fresh=true"), [json!({"n": 3})]);
    assert_eq!(dev.http.job("my-copy")["views"], json!([]));
    assert_eq!(objects(&dev, "job list").len(), 3);

    piped(&dev, "sql", "CREATE MATERIALIZED VIEW site AS SELECT 1;").expect_failure(&["job `site` exists"]);
    let endless = "CREATE TABLE g (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '10'); SELECT n FROM g;";
    assert_mentions(&piped(&dev, "sql", endless).expect_success(), &[" row"]);
}
