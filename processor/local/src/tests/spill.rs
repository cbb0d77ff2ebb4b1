use rand::prelude::*;

use super::*;

/// Its sorted lines and the bytes that it spilled, after checking that a run in memory gives the same.
fn spilled(script: &str, memory_bytes: usize) -> (Vec<String>, u64) {
    let [(expected, _), (found, bytes)] = [None, Some(memory_bytes)].map(|memory_bytes| {
        let ran = run_cut(script, &RunOptions { memory_bytes, ..options(Mode::Batch, OutputFormat::Jsonl, 2) }, 4096);
        let mut lines: Vec<_> = ran.out.lines().map(String::from).collect();
        lines.sort();
        (lines, ran.outcome.unwrap().spilled_bytes)
    });
    assert!(found == expected, "{script}: {} rows in place of {}", found.len(), expected.len());
    (found, bytes)
}

#[test]
fn every_kind_of_operator_gives_the_same_when_it_spills() {
    let rng = &mut StdRng::seed_from_u64(0);
    let rows = (0..600).map(|id| (id, rng.random_range(0..90), rng.random_range(0..50), id / 10)).collect::<Vec<_>>();
    let text =
        lines(rows, |(id, k, n, s)| format!(r#"{{"id":{id},"k":{k},"n":{n},"ts":"2026-01-01 00:00:{s:02}.{id:03}"}}"#));
    let folder = Folder::with(&[("in", &text)]);
    let columns = "id INT, k INT, n INT, ts TIMESTAMP(3), p AS PROCTIME(), WATERMARK FOR ts AS ts";
    let (table, keyed) = (folder.json("in"), "id INT, n INT, PRIMARY KEY (id) NOT ENFORCED");
    let tables = format!("CREATE TABLE t ({columns}) WITH ({table}); CREATE TABLE d ({keyed}) WITH ({table});");
    let tables = tables
        + "CREATE VIEW counts AS SELECT k, COUNT(*) AS c FROM t GROUP BY k;
        CREATE VIEW looked_up AS SELECT t.ts, s.c FROM t JOIN counts FOR SYSTEM_TIME AS OF t.p AS s ON s.k = t.k;";
    for query in [
        "SELECT k, COUNT(DISTINCT n), SUM(n) FROM t GROUP BY k",
        "SELECT c, COUNT(*) FROM (SELECT k, COUNT(*) AS c FROM t GROUP BY k) GROUP BY c",
        "SELECT COUNT(*), MAX(n) FROM t",
        "SELECT id, MAX(NULLIF(n, 7)) FROM t GROUP BY id",
        "SELECT window_end, SUM(c) FROM TABLE(TUMBLE(TABLE looked_up, DESCRIPTOR(ts), INTERVAL '5' SECOND)) GROUP BY window_start, window_end",
        "SELECT k, LAST_VALUE(id) FROM t GROUP BY k",
        "SELECT LAST_VALUE(id) FROM (SELECT id, ROW_NUMBER() OVER (PARTITION BY k ORDER BY p) AS r FROM t) WHERE r = 1",
        "SELECT window_end, k, SUM(n) FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND)) GROUP BY window_start, window_end, k",
        "SELECT window_end, k, SUM(n) FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '5' SECOND)) GROUP BY window_start, window_end, k",
        "SELECT a.id, b.id AS other FROM t a FULL JOIN t b ON a.k = b.n + 60",
        "SELECT a.id, b.id AS other FROM t a LEFT JOIN t b ON a.k = b.n AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '3' SECOND",
        "SELECT t.id, d.n FROM t LEFT JOIN d FOR SYSTEM_TIME AS OF t.p ON d.id = 599 - t.k",
        "SELECT id FROM t WHERE k NOT IN (SELECT n FROM t)",
        "SELECT id FROM (SELECT id, ROW_NUMBER() OVER (PARTITION BY k ORDER BY n, id) AS r FROM t) WHERE r <= 2",
        "SELECT id, SUM(n) OVER (PARTITION BY k ORDER BY ts ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM t",
        "SELECT id FROM t ORDER BY n, id LIMIT 20",
        "SELECT * FROM t MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES B.id AS id PATTERN (A B) DEFINE B AS B.n > A.n)",
    ] {
        let (rows, bytes) = spilled(&format!("{tables} {query}"), 64);
        assert!(!rows.is_empty() && bytes > 0, "{query}");
    }
    assert_eq!(spilled(&format!("{tables} SELECT COUNT(*) AS c FROM t WHERE n < 0"), 64).0, [r#"{"c":0}"#]);
    assert_eq!(spilled(&format!("{tables} SELECT k, SUM(n) FROM t GROUP BY k"), 1 << 30).1, 0);
}

#[test]
fn a_large_result_that_updates_is_folded_in_partitions() {
    let table =
        "'connector' = 'datagen', 'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '110000'";
    let query = "SELECT a.n, b.n AS m FROM g a LEFT JOIN (SELECT n FROM g WHERE n > 90000) b ON a.n = b.n - 90000";
    assert_eq!(spilled(&format!("CREATE TABLE g (n INT) WITH ({table}); {query}"), 1 << 20).0.len(), 110_000);
}
