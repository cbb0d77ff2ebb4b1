//! `trift run`, as far as the command line is concerned. The SQL itself is tested where it is implemented.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::assert_mentions;
use crate::support::process::{Process, trift, write_file};

const WORDS: &str = "CREATE TABLE lines (line STRING)
WITH ('connector' = 'filesystem', 'path' = 'words.txt', 'format' = 'raw');
SELECT word, COUNT(*) AS n FROM lines CROSS JOIN UNNEST(SPLIT(line, ' ')) AS t (word) GROUP BY word;";

fn run(folder: &TempDir, script: &str, flags: &[&str]) -> Process {
    write_file(folder, "job.sql", script);
    Process::spawn(trift(&["run", "job.sql"]).args(flags).current_dir(folder))
}

fn sorted_rows(jsonl: &str) -> Vec<Value> {
    let mut lines: Vec<&str> = jsonl.lines().collect();
    lines.sort_unstable();
    lines.into_iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn results_go_to_standard_output_in_each_format() {
    let folder = TempDir::new().unwrap();
    write_file(&folder, "words.txt", "to be or\nbe to be\n");
    let output = |flags| run(&folder, &format!("\u{feff}{WORDS}"), flags).expect_success();

    let expected = [json!({"word": "be", "n": 3}), json!({"word": "or", "n": 1}), json!({"word": "to", "n": 2})];
    assert_eq!(sorted_rows(&output(&["--output", "jsonl"])), expected);
    assert_eq!(sorted_rows(&output(&["--output", "jsonl", "--mode", "streaming", "--threads", "3"])), expected);
    assert_mentions(&output(&["--output", "csv"]), &["word,n", "be,3", "or,1", "to,2"]);
    assert_mentions(&output(&[]), &["word  n\n", "be    3\n"]);
}

#[test]
fn bad_sql_is_shown_with_a_caret() {
    let folder = TempDir::new().unwrap();
    let mut process = run(&folder, &WORDS.replace("SELECT word", "SELECT wort"), &[]);
    process.expect_failure(&["job.sql, line 3, column 8: ", "\n 3 | SELECT wort, ", "\n   |        ^"]);
    assert_eq!(process.stdout(), "");
}

#[test]
fn bad_input_is_named_by_file_and_line() {
    let folder = TempDir::new().unwrap();
    let script = "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 'in.jsonl', 'format' = 'json');
                  SELECT SUM(n) FROM t;";
    run(&folder, script, &[]).expect_failure(&["in.jsonl"]);
    write_file(&folder, "in.jsonl", &format!("{}{{oops\n", "{\"n\": 1}\n".repeat(76)));
    run(&folder, script, &[]).expect_failure(&["in.jsonl", "77"]);
}

#[test]
fn an_ignored_option_gets_a_notice_on_standard_error() {
    let folder = TempDir::new().unwrap();
    let script = "SET 'table.exec.mini-batch.enabled' = 'true'; SELECT 1 AS n;";
    let mut process = run(&folder, script, &["--output", "jsonl"]);
    assert_eq!(sorted_rows(&process.expect_success()), [json!({"n": 1})]);
    assert_mentions(&process.stderr(), &["notice: job.sql, line 1", "table.exec.mini-batch.enabled"]);
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    let folder = TempDir::new().unwrap();
    write_file(&folder, "words.txt", &(0..50_000).map(|n| format!("word-{n}\n")).collect::<String>());
    write_file(&folder, "job.sql", WORDS);
    let mut command = trift(&["run", "job.sql", "--output", "jsonl"]);
    let mut child = command.current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let first_line = BufReader::new(child.stdout.take().unwrap()).lines().next();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert_mentions(&first_line.unwrap().unwrap(), &["word-"]);
}

#[test]
fn an_explanation_comes_first_and_a_sorted_result_keeps_its_order() {
    let folder = TempDir::new().unwrap();
    write_file(&folder, "words.txt", "to be or\nbe to be\n");
    let script = format!("{} ORDER BY n DESC; EXPLAIN SELECT COUNT(*) FROM lines;", WORDS.trim_end_matches(';'));
    let output = run(&folder, &script, &["--output", "csv", "--threads", "3"]).expect_success();
    let (explanation, rows) = output.split_once("\n\n").unwrap();
    assert_mentions(explanation, &["aggregate", "lines"]);
    assert_eq!(Vec::from_iter(rows.lines()), ["word,n", "be,3", "to,2", "or,1"]);
}
