//! The demo, and every script in `examples/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::run::sorted_rows;
use crate::support::http::Http;
use crate::support::process::{Process, REPOSITORY, Server, trift};
use crate::support::{assert_mentions, eventually, eventually_equal};

fn scripts_below(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { scripts_below(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "sql")).collect()
}

#[test]
fn every_example_has_a_test_here() {
    let examples = Path::new(REPOSITORY).join("examples");
    let mut scripts = scripts_below(&examples);
    scripts.sort();
    let tested =
        ["demo.sql", "jobs/site.sql", "jobs/word_count.sql", "local/revenue_per_day.sql", "local/sales_per_minute.sql"];
    assert_eq!(scripts, tested.map(|name| examples.join(name)));
}

#[test]
fn the_demos_curl_lines_show_live_results_and_it_leaves_nothing_behind() {
    let home = TempDir::new().unwrap();
    let mut command = trift(&["demo", "--kafka-addr", "127.0.0.1:0", "--http-addr", "127.0.0.1:0"]);
    let mut demo = Process::spawn(command.current_dir(&home).env("TMPDIR", home.path()));
    let greeting = eventually("the demo greets", || {
        demo.assert_alive();
        Some(demo.stdout()).filter(|text| text.contains("Ctrl-C")).ok_or_else(|| demo.stderr())
    });
    let urls: Vec<&str> = greeting.lines().filter_map(|line| line.trim().strip_prefix("curl http://")).collect();
    assert_eq!(urls.len(), 2, "{greeting}");
    for url in urls {
        let (address, path) = url.split_at(url.find('/').unwrap());
        let http = Http::new(address);
        let sold_beyond = |least: u64| {
            eventually("more is sold", || {
                let page = http.get(path).expect(200).json();
                let sold = page["rows"].as_array().unwrap().iter().map(|row| row["sold"].as_u64().unwrap()).sum();
                if sold > least { Ok(sold) } else { Err(page.to_string()) }
            })
        };
        sold_beyond(sold_beyond(0));
        http.await_job("demo", "dead_letters", 0);
    }
    demo.stop_with("INT");
    assert_eq!(home.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_folder_of_jobs_runs() {
    let dev = Server::dev(&[&format!("{REPOSITORY}/examples/jobs")]);
    let clicks =
        ["12:00:00", "12:05:00"].map(|at| json!({"page": "home", "user_id": 7, "ts": format!("2026-01-01 {at}")}));
    dev.kafka.send("clicks", clicks.iter().map(Value::to_string));
    let home = dev.http.get("/v1/jobs/site/views/page_totals/home?fresh=true").expect(200).json();
    assert_eq!(home, json!({"page": "home", "clicks": 2}));
    eventually_equal("the first minute is out", &vec![json!(1)], || {
        dev.kafka.read_json("clicks-per-minute").iter().map(|row| row["clicks"].clone()).collect()
    });

    dev.kafka.send("lines", ["to be or not to be"]);
    let expected = BTreeMap::from([("be", 2), ("not", 1), ("or", 1), ("to", 2)].map(|(word, n)| (word.to_owned(), n)));
    eventually_equal("the words are counted", &expected, || {
        let count = |row: &Value| (row["word"].as_str().unwrap().to_owned(), row["occurrences"].as_u64().unwrap());
        dev.kafka.read_json("word-counts").iter().map(count).collect()
    });
}

#[test]
fn the_csv_example_is_read_without_any_option() {
    let mut command = trift(&["run", "examples/local/revenue_per_day.sql", "--output", "jsonl"]);
    let rows = sorted_rows(&Process::spawn(command.current_dir(REPOSITORY)).expect_success());
    let days: Vec<Value> = rows.iter().map(|row| json!([row["sold_on"], row["revenue"]])).collect();
    assert_eq!(days, [json!(["2026-01-30", 1_252.5]), json!(["2026-01-31", 11.2]), json!(["2026-02-02", 7.5])]);
}

#[test]
fn the_local_example_drops_its_late_order_only_when_streaming() {
    for (mode, teas) in [("batch", 2), ("streaming", 1)] {
        let mut command = trift(&["run", "examples/local/sales_per_minute.sql", "--output", "jsonl", "--mode", mode]);
        let mut process = Process::spawn(command.current_dir(REPOSITORY));
        let rows = sorted_rows(&process.expect_success());
        let sold: Vec<Value> = rows.iter().map(|row| json!([row["product"], row["sold"]])).collect();
        assert_eq!(sold, [json!(["coffee", 2]), json!(["tea", teas]), json!(["coffee", 1])]);
        if mode == "streaming" {
            assert_mentions(&process.stderr(), &["late rows left out: 1"]);
        }
    }
}
