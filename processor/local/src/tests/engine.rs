//! Results against naive models, however the input is cut and shared.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;

const DELAY_SECONDS: i64 = 3;
const WINDOW_SECONDS: i64 = 10;

/// Keys and seconds, out of order by more than the watermark allows.
fn events(random: &mut Xoshiro256PlusPlus, count: i64) -> Vec<(u8, i64)> {
    (0..count).map(|index| (random.random_range(0..4), (index / 2 - random.random_range(0..9)).max(0))).collect()
}

fn time(second: i64) -> String {
    format!("2026-01-01 00:{:02}:{:02}", second / 60, second % 60)
}

fn event_lines(events: &[(u8, i64)]) -> String {
    lines(events, |(key, second)| format!(r#"{{"k":{key},"ts":"{}"}}"#, time(*second)))
}

fn windows_script(folder: &Folder) -> String {
    format!(
        "CREATE TABLE t (k INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '{DELAY_SECONDS}' SECOND) WITH ({});
         SELECT window_end, k, COUNT(*) AS n
         FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '{WINDOW_SECONDS}' SECOND))
         GROUP BY window_start, window_end, k;",
        folder.json("in")
    )
}

/// The rows of the script above, and how many events are late. Each file has its own watermark.
fn count_windows(files: &[Vec<(u8, i64)>], mode: Mode) -> (String, u64) {
    let (mut counts, mut late) = (BTreeMap::new(), 0);
    for file in files {
        let mut watermark = i64::MIN;
        for &(key, second) in file {
            let end = (second / WINDOW_SECONDS + 1) * WINDOW_SECONDS;
            if mode == Mode::Streaming && watermark >= end {
                late += 1;
            } else {
                *counts.entry((end, key)).or_insert(0) += 1;
            }
            watermark = watermark.max(second - DELAY_SECONDS);
        }
    }
    (lines(counts, |((end, key), n)| format!(r#"{{"window_end":"{}","k":{key},"n":{n}}}"#, time(end))), late)
}

#[test]
fn a_row_is_judged_by_the_rows_before_it_in_its_file() {
    for seed in 0..6 {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let files: Vec<_> = (0..=seed % 3).map(|_| events(random, 150)).collect();
        let folder = Folder::with(&[("in/empty", "")]);
        for (index, events) in files.iter().enumerate() {
            fs::write(folder.path(&format!("in/{index}")), event_lines(events)).unwrap();
        }
        for mode in [Mode::Batch, Mode::Streaming] {
            let ran = run_every_way(&windows_script(&folder), mode);
            let late_rows = ran.outcome.unwrap().late_rows;
            assert_eq!(late_rows > 0, mode == Mode::Streaming);
            assert_eq!((ran.out, late_rows), count_windows(&files, mode), "seed {seed}, {mode:?}");
        }
    }
}

#[test]
fn appended_rows_keep_their_order_and_updates_are_folded() {
    let folder = Folder::with(&[("in", &lines((0..300).rev(), |n| format!(r#"{{"n":{n}}}"#)))]);
    let script = format!(
        "CREATE TABLE t (n INT) WITH ({});
         SELECT c, COUNT(*) AS k FROM (SELECT MOD(n, 7) AS r, COUNT(*) AS c FROM t GROUP BY MOD(n, 7)) GROUP BY c;
         SELECT n FROM t WHERE MOD(n, 3) = 0;",
        folder.json("in")
    );
    let folded = "{\"c\":42,\"k\":1}\n{\"c\":43,\"k\":6}\n".to_string();
    let wanted = folded + &lines((0..100).rev(), |n| format!(r#"{{"n":{}}}"#, n * 3));
    assert_eq!(run_every_way(&script, Mode::Streaming).printed(), wanted);
}

#[test]
fn the_first_bad_line_stops_the_run_after_the_rows_before_it() {
    let good = lines(0..50, |n| format!(r#"{{"n":"{n}"}}"#));
    for (bad, reason) in [("{\"n\":", "not valid JSON"), (r#"{"n":"seven\u001b"}"#, "seven\\u{1b}")] {
        let folder = Folder::with(&[("in/a", &good), ("in/b", &format!("{good}\n{bad}\n{good}oops\n"))]);
        let script =
            format!("CREATE TABLE t (n STRING) WITH ({}); SELECT CAST(n AS INT) AS n FROM t", folder.json("in"));
        for mode in [Mode::Batch, Mode::Streaming] {
            let ran = run_every_way(&script, mode);
            assert!(
                ran.error().starts_with(&format!("{}, line 52: ", folder.path("in/b").display())),
                "{}",
                ran.error()
            );
            assert!(ran.error().contains(reason), "{}", ran.error());
            assert_eq!(ran.out, lines(0..100, |n| format!(r#"{{"n":{}}}"#, n % 50)));
        }
    }
}

#[test]
fn a_row_without_its_event_time_stops_the_run() {
    let good = event_lines(&events(&mut Xoshiro256PlusPlus::seed_from_u64(1), 100));
    let folder = Folder::with(&[("in", &format!("{good}{{\"k\":1}}\n{good}"))]);
    let ran = run_every_way(&windows_script(&folder), Mode::Streaming);
    assert!(ran.error().ends_with("line 101: the event time `ts` is missing"), "{}", ran.error());
}

#[test]
fn ignored_records_are_counted() {
    let folder = Folder::with(&[("in", "{\"n\":\"1\"}\nnot json\n{\"n\":\"two\"}\n{\"n\":\"3\"}")]);
    let script = format!(
        "CREATE TABLE t (n STRING) WITH ({}, 'json.ignore-parse-errors' = 'true'); SELECT CAST(n AS INT) AS n FROM t",
        folder.json("in")
    );
    let ran = run_every_way(&script, Mode::Batch);
    assert_eq!(ran.out, "{\"n\":1}\n{\"n\":3}\n");
    assert!(ran.outcome.unwrap().notices[0].ends_with("skipped 2 records of `t`"));
}

#[test]
fn a_failure_past_an_aggregate_shows_the_row() {
    let folder = Folder::with(&[("in", "{\"k\":\"x\"}\n")]);
    let script =
        format!("CREATE TABLE t (k STRING) WITH ({}); SELECT CAST(MAX(k) AS INT) AS n FROM t", folder.json("in"));
    let error = run_every_way(&script, Mode::Batch).error();
    assert!(error.starts_with("the intermediate row {") && error.contains("\"x\""), "{error}");
}

#[test]
fn generated_and_empty_tables_run_side_by_side() {
    let folder = Folder::with(&[("in/_hidden", "{}")]);
    let script = format!(
        "CREATE TABLE g (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1',
           'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '200');
         CREATE TABLE t (n INT) WITH ({});
         SELECT SUM(n) AS total FROM g; SELECT COUNT(*) AS found FROM t;",
        folder.json("in")
    );
    let ran = run_every_way(&script, Mode::Batch);
    assert_eq!(ran.out, "{\"total\":20100}\n{\"found\":0}\n");
    assert!(ran.outcome.unwrap().notices.iter().any(|notice| notice.contains("the folder of `t` has no files")));
}

#[test]
fn input_that_cannot_be_read_to_an_end_is_refused() {
    let folder = Folder::with(&[]);
    fs::write(folder.path("packed"), b"\x1F\x8B\x08\0").unwrap();
    for (table, wanted) in [
        (folder.json("absent"), "absent for table `t`"),
        (folder.json("packed"), "packed for table `t`: its gzip data is cut short"),
        ("'connector' = 'datagen'".into(), "number-of-rows"),
    ] {
        let ran = run_every_way(&format!("CREATE TABLE t (n INT) WITH ({table}); SELECT n FROM t"), Mode::Streaming);
        assert!(ran.error().contains(wanted) && ran.out.is_empty(), "{}", ran.error());
    }
}

#[test]
fn a_keyed_changelog_retracts_rows_with_the_metadata_that_they_had() {
    let changes = r#"{"op":"c","after":{"id":1,"n":1},"source":{"table":"first"}}
{"op":"c","after":{"id":2,"n":1},"source":{"table":"second"}}
{"op":"u","before":{"id":1,"n":1},"after":{"id":1,"n":2},"source":{"table":"third"}}
{"op":"d","before":{"id":2,"n":1},"source":{"table":"fourth"}}"#;
    let folder = Folder::with(&[("in", changes)]);
    let script = format!(
        "CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, n INT, origin STRING METADATA FROM 'value.source.table')
         WITH ({}); SELECT * FROM t",
        folder.json("in").replace("'json'", "'debezium-json'")
    );
    let ran = run_cut(&script, &options(Mode::Streaming, OutputFormat::Jsonl, 1), 1);
    assert_eq!(ran.printed(), "{\"id\":1,\"n\":2,\"origin\":\"third\"}\n");
}

#[test]
fn a_csv_file_has_times_in_several_units() {
    let folder = Folder::with(&[("in", "1767225600.5,1767225600000001,20454;0")]);
    let table = folder.json("in").replace("'json'", "'csv'");
    let script = format!(
        "CREATE TABLE t (a TIMESTAMP(3), b TIMESTAMP(6), c ARRAY<DATE>)
         WITH ({table}, 'csv.timestamp-unit' = 's', 'csv.timestamp-unit.b' = 'us', 'csv.timestamp-unit.c' = 'd');
         SELECT * FROM t"
    );
    let ran = run_cut(&script, &options(Mode::Streaming, OutputFormat::Jsonl, 1), 1);
    let wanted = r#"{"a":"2026-01-01 00:00:00.5","b":"2026-01-01 00:00:00.000001","c":["2026-01-01","1970-01-01"]}"#;
    assert_eq!(ran.printed().trim(), wanted);
}

#[test]
fn a_lookup_sees_the_rows_that_come_with_the_end_of_its_table() {
    let folder = Folder::with(&[("in", &lines(0..200, |n| format!(r#"{{"k":{}}}"#, n % 50)))]);
    let script = format!(
        "CREATE TABLE t (k INT, p AS PROCTIME()) WITH ({});
         CREATE VIEW counts AS SELECT k, COUNT(*) AS c FROM t GROUP BY k;
         SELECT SUM(c) AS total FROM t JOIN counts FOR SYSTEM_TIME AS OF t.p AS s ON s.k = t.k",
        folder.json("in")
    );
    assert_eq!(run_every_way(&script, Mode::Batch).printed(), "{\"total\":800}\n");
}
