//! The demo, and every script in `examples/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::http::Http;
use crate::support::process::{Process, Program, REPOSITORY, Server, trift};
use crate::support::{assert_mentions, eventually, eventually_equal};

/// Worked out from each example's data, without Trift.
const ANSWERS: [(&str, &[&str]); 9] = [
    ("word_count", &["word,occurrences", "be,2", "not,2", "or,2", "see,2", "to,4"]),
    (
        "clicks_per_minute",
        &[
            "window_start,page,clicks",
            "2026-01-01 12:00:00,home,2",
            "2026-01-01 12:00:00,pricing,2",
            "2026-01-01 12:01:00,home,1",
        ],
    ),
    (
        // 4,300 for 400 shares, 1,520 for 30, and 2,500 for 200.
        "vwap",
        &[
            "window_start,symbol,vwap",
            "2026-01-05 09:30:00,ACME,10.75",
            "2026-01-05 09:30:00,BOLT,50.67",
            "2026-01-05 09:35:00,ACME,12.50",
        ],
    ),
    (
        "sensor_averages",
        &[
            "sensor,window_end,average",
            "attic,2026-01-01 08:01:00,20.5",
            "attic,2026-01-01 08:02:00,21.5",
            "attic,2026-01-01 08:03:00,23.5",
            "cellar,2026-01-01 08:01:00,9.5",
            "cellar,2026-01-01 08:02:00,9.5",
        ],
    ),
    // Bob's large payment comes too late, and an ordinary one stands between Eve's two.
    ("fraud", &["card,probes,stolen,stolen_at", "ann,2,899.00,2026-01-01 10:03:00"]),
    // Order 3 was paid after 16 minutes, and order 4 after exactly 15.
    ("unpaid_orders", &["id,customer", "2,bob", "3,eve"]),
    ("revenue", &["region,revenue", "north,140.50", "south,55.25"]),
    // From home = 0.0375 + 0.85 (2 docs + blog), docs = 0.0375 + 0.425 home, and blog = 0.0375.
    ("page_rank", &["page,share", "home,0.48", "docs,0.241", "pricing,0.241", "blog,0.038"]),
    // As scikit-learn's logistic regression gives them.
    ("fraud_scoring", &["id,risk", "1,0.05", "2,0.83", "3,0.12", "4,0.71"]),
];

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
    let mut tested = ["demo.sql", "jobs/site.sql", "jobs/word_count.sql"].map(|name| examples.join(name)).to_vec();
    tested.extend(ANSWERS.map(|(example, _)| examples.join(example).join("job.sql")));
    tested.sort();
    assert_eq!(scripts, tested);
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
    let console = greeting.lines().find_map(|line| line.split_once("console at http://")).unwrap().1;
    let page = Http::new(console.trim_end_matches('/')).get_with_header("/", "Accept", "text/html").expect(200);
    assert!(page.body.starts_with("<!doctype html>"), "{}", page.body);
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

fn run(example: &str, mode: &str) -> Process {
    let script = format!("examples/{example}/job.sql");
    Process::spawn(trift(&["run", &script, "--output", "csv", "--mode", mode]).current_dir(REPOSITORY))
}

#[test]
fn each_example_gives_its_answer() {
    for (example, answer) in ANSWERS {
        let output = run(example, "batch").expect_success();
        assert_eq!(output.lines().collect::<Vec<_>>(), answer, "{example}");
    }
}

#[test]
fn streaming_changes_no_answer_but_for_the_late_click() {
    for (example, answer) in ANSWERS {
        let mut process = run(example, "streaming");
        if example == "page_rank" {
            process.expect_failure(&["PAGE_RANK goes round a cycle", "batch mode"]);
            continue;
        }
        let output = process.expect_success();
        let expected: Vec<_> = answer.iter().map(|row| row.replace("pricing,2", "pricing,1")).collect();
        assert_eq!(output.lines().collect::<Vec<_>>(), expected, "{example}");
        if example == "clicks_per_minute" {
            assert_mentions(&process.stderr(), &["late rows left out: 1"]);
        }
    }
}

#[test]
fn the_iteration_in_rust_gives_its_answer() {
    let mut command =
        Program { example: Some("ownership"), build: "" }.command(&["run", "ownership", "--output", "csv"]);
    let output = Process::spawn(command.current_dir(REPOSITORY)).expect_success();
    let tops = ["company,top", "acme,acme", "bolt,acme", "crank,acme", "dowel,acme", "ember,ember", "flint,ember"];
    assert_eq!(output.lines().collect::<Vec<_>>(), tops);
}
