//! `--watch`: a folder of jobs that changes while nodes run.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::support::process::{Server, write_file};
use crate::support::{assert_mentions, eventually, eventually_equal};

const TABLE: &str = "CREATE TABLE t (word STRING) WITH ('connector' = 'kafka', 'topic' = 't', 'format' = 'raw');\n";
const COUNTS: &str = "CREATE MATERIALIZED VIEW counts AS SELECT word, COUNT(*) AS n FROM t GROUP BY word;\n";
const TOTAL: &str = "CREATE MATERIALIZED VIEW total AS SELECT COUNT(*) AS n FROM t;\n";

fn await_text(node: &Server, path: &str, part: &str, is_there: bool) -> String {
    eventually(&format!("{path} has {part:?}: {is_there}"), || {
        let body = node.http.get(path).body;
        if body.contains(part) == is_there { Ok(body) } else { Err(body) }
    })
}

#[test]
fn watched_files_are_deployed_and_bad_ones_stop_nothing() {
    let folder = TempDir::new().unwrap();
    write_file(&folder, "words.sql", &format!("{TABLE}CREATE MATERIALIZED VIEW v AS SELECT wrod FROM t;"));
    for draft in [".words.sql", "words.sql~", "#words.sql#"] {
        write_file(&folder, draft, "half a dra");
    }
    let flags = ["--watch", folder.path().to_str().unwrap()];
    let dev = Server::dev(&flags);
    let (mut second, blind) = (Server::processor_with(&dev, &flags), Server::processor(&dev));
    let refusal = await_text(&blind, "/v1/jobs/words", "words.sql, line 2, column 38", true);
    assert!(!refusal.contains("MATERIALIZED"), "a line of the script may hold a password: {refusal}");
    let refused = blind.http.get("/v1/jobs").json()["refused_files"].clone();
    assert_eq!(refused.as_object().unwrap().keys().collect::<Vec<_>>(), ["words"]);

    write_file(&folder, "words.sql", &[TABLE, COUNTS].concat());
    await_text(&dev, "/v1/jobs/words", "running", true);
    dev.kafka.send("t", ["a", "a"]);
    write_file(&folder, "words.sql", &[TABLE, COUNTS, TOTAL].concat());
    await_text(&dev, "/v1/jobs/words", "view total", true);
    assert_eq!(dev.http.rows("words", "total", "fresh=true"), [json!({"n": 2})]);

    let harmful = [TABLE, TOTAL].concat();
    write_file(&folder, "words.sql", &harmful);
    assert_mentions(&await_text(&blind, "/v1/jobs/words", "replace=true", true), &["its file is not deployed"]);
    assert_eq!(dev.http.rows("words", "counts", "fresh=true"), [json!({"word": "a", "n": 2})]);
    dev.http.put_job("words?replace=true", &harmful).expect(200);
    await_text(&blind, "/v1/jobs", "not deployed", false);

    fs::remove_file(folder.path().join("words.sql")).unwrap();
    second.process.logged_after("\"words\" is gone.");
    dev.kafka.send("t", ["b"]);
    eventually_equal("the job runs on", &vec![json!({"n": 3})], || dev.http.rows("words", "total", "fresh=true"));

    let logs = [dev.process.stderr(), second.process.stderr()];
    assert_eq!(logs[0].matches("words.sql, line 2, column 38").count(), 1, "a refusal is logged once");
    assert_eq!(logs.concat().matches("as job `words`").count(), 2, "one node deploys each version");
}

#[test]
fn a_watched_job_reads_files_only_under_a_root() {
    let folder = TempDir::new().unwrap();
    let data = write_file(&folder, "data.txt", "a\n");
    let table =
        format!("CREATE TABLE t (word STRING) WITH ('connector' = 'filesystem', 'path' = '{data}', 'format' = 'raw');");
    let dev = Server::dev(&["--watch", &write_file(&folder, "file.sql", &[&table, TOTAL].concat())]);
    await_text(&dev, "/v1/jobs/file", "--file-root", true);
}
