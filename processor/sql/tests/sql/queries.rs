//! What queries and INSERTs give.

use trift_sql::Target::{self, Cluster, LocalBatch, LocalStreaming};

use crate::harness::{FILE, TOPIC, plan, rows, run};

const SALES: [&str; 5] = [
    r#"{"k":"a","v":1,"ts":"2024-03-01 10:00:01","xs":[1,2],"m":{"p":1},"parts":[{"sku":"nut","qty":4}]}"#,
    r#"{"k":"b","v":2,"ts":"2024-03-01 10:00:08","xs":[]}"#,
    r#"{"k":"a","v":4,"ts":"2024-03-01 10:00:55"}"#,
    r#"{"k":"a","v":8,"ts":"2024-03-01 10:01:00"}"#,
    r#"{"ts":"2024-03-01 10:01:15"}"#,
];

fn over_sales(query: &str) -> String {
    format!(
        "CREATE TABLE t (k STRING, v INT, ts TIMESTAMP(3), xs ARRAY<INT>, m MAP<STRING, INT>,
           parts ARRAY<ROW<sku STRING, qty INT>>, WATERMARK FOR ts AS ts) {FILE}; {query}"
    )
}

/// Both local modes must agree. `expected` has the rows in order, with spaces between, and no quotes.
#[track_caller]
fn check(query: &str, expected: &str) {
    for target in [LocalStreaming, LocalBatch] {
        check_in(target, query, expected);
    }
}

#[track_caller]
fn check_in(target: Target, query: &str, expected: &str) {
    let found = rows(&over_sales(query), target, &SALES).join(" ").replace('"', "").replace("2024-03-01 ", "");
    assert_eq!(found, expected, "{target:?}");
}

#[test]
fn columns_are_named_as_flink_names_them() {
    check("SELECT k, k, v + 1, v AS k FROM t WHERE v = 2", "{k:b,k0:b,EXPR$2:3,k1:2}");
    check("SELECT parts[1].sku FROM t WHERE v = 1", "{EXPR$0:nut}");
    check("SELECT s.*, 1 top FROM (SELECT k, v FROM t) s (K, k) WHERE k = 2", "{K:b,k:2,top:1}");
    check("WITH w (n) AS (SELECT v FROM t), x AS (SELECT n FROM w WHERE n > 4) SELECT * FROM x", "{n:8}");
    check("CREATE VIEW w (`a.b`) AS SELECT v FROM t; SELECT w.`a.b` FROM w WHERE `a.b` = 1", "{a.b:1}");
}

#[test]
fn aggregates_skip_nulls_and_keep_flinks_types() {
    check(
        "SELECT k, COUNT(*) AS n, COUNT(v) AS c, AVG(v) AS mean, SUM(v * 0.5) FILTER (WHERE v > 1) AS half FROM t GROUP BY k",
        "{k:a,n:3,c:3,mean:4,half:6.0} {k:b,n:1,c:1,mean:2,half:1.0} {k:null,n:1,c:0,mean:null,half:null}",
    );
    check("SELECT MIN(k) AS low, MAX(ts) AS high, COUNT(NULL) AS c FROM t", "{low:a,high:10:01:15,c:0}");
    check("SELECT MOD(v, 2) + 1 AS odd FROM t WHERE v > 0 GROUP BY MOD(v, 2)", "{odd:1} {odd:2}");
    check("SELECT DISTINCT k FROM t", "{k:a} {k:b} {k:null}");
    check(
        "SELECT n, COUNT(*) AS keys FROM (SELECT COUNT(*) AS n FROM t GROUP BY k) GROUP BY n",
        "{n:1,keys:2} {n:3,keys:1}",
    );
}

#[test]
fn an_alias_does_not_hide_a_column_from_having() {
    check("SELECT k, SUM(v) AS v FROM t GROUP BY k HAVING SUM(v) > 2 AND MIN(v) = 1", "{k:a,v:13}");
}

#[test]
fn only_batch_mode_gives_a_row_for_no_input() {
    check_in(LocalBatch, "SELECT COUNT(*) AS n, SUM(v) AS s FROM t WHERE v > 99", "{n:0,s:null}");
    check_in(LocalStreaming, "SELECT COUNT(*) AS n FROM t WHERE v > 99", "");
}

#[test]
fn unnest_takes_arrays_rows_and_maps_in_each_form() {
    check("SELECT k, x FROM t CROSS JOIN UNNEST(xs) AS u (x)", "{k:a,x:1} {k:a,x:2}");
    check("SELECT p.sku, qty FROM t, UNNEST(t.parts) AS p", "{sku:nut,qty:4}");
    check("SELECT a, b, x FROM t, UNNEST(m) AS e (a, b), UNNEST(xs) AS u (x)", "{a:p,b:1,x:1} {a:p,b:1,x:2}");
    check("SELECT v, x FROM t LEFT JOIN UNNEST(xs) AS u (x) ON TRUE WHERE v IN (2, 4)", "{v:2,x:null} {v:4,x:null}");
    check("SELECT COUNT(*) AS n FROM t, UNNEST(xs)", "{n:2}");
}

#[test]
fn words_are_counted() {
    let script = "CREATE TABLE words (line STRING) WITH ('connector' = 'filesystem', 'path' = 'w', 'format' = 'raw');
        SELECT word, COUNT(*) AS n FROM words CROSS JOIN UNNEST(SPLIT(line, ' ')) AS tokens (word) GROUP BY word";
    let expected = [r#"{"word":"be","n":2}"#, r#"{"word":"or","n":1}"#, r#"{"word":"to","n":2}"#];
    assert_eq!(rows(script, LocalBatch, &["to be or", "to be"]), expected);
}

#[test]
fn a_query_needs_no_table() {
    check("SELECT 1 + 1 AS two", "{two:2}");
    check("SELECT * FROM (VALUES (1, 'a'), (2.5, NULL)) AS v (n, s)", "{n:1.0,s:a} {n:2.5,s:null}");
}

#[test]
fn tumble_has_three_spellings() {
    let expected = "{e:10:01:00,total:7} {e:10:02:00,total:8}";
    let select = "SELECT window_end AS e, SUM(v) AS total FROM";
    check(
        &format!(
            "{select} TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_end, window_start"
        ),
        expected,
    );
    check(
        &format!(
            "{select} TUMBLE(SIZE => INTERVAL '60' SECONDS, DATA => (SELECT v, ts AS at FROM t), TIMECOL => DESCRIPTOR(at))
             GROUP BY window_start, window_end"
        ),
        expected,
    );
    check(
        "SELECT TUMBLE_END(ts, INTERVAL '1' MINUTE) AS e, SUM(v) AS total FROM t GROUP BY TUMBLE(ts, INTERVAL '1' MINUTE)",
        expected,
    );
}

#[test]
fn tumble_without_an_aggregate_only_adds_columns() {
    check(
        "SELECT window_start AS s, window_time AS last
         FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '-7' SECOND)) WHERE v = 1",
        "{s:09:59:53,last:10:00:02.999}",
    );
}

#[test]
fn windows_cascade_through_window_time() {
    check(
        "CREATE VIEW short AS SELECT window_time AS rt, SUM(v) AS part
         FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end, window_time;
         SELECT window_start AS s, MAX(part) AS most, COUNT(*) AS n
         FROM TABLE(TUMBLE(TABLE short, DESCRIPTOR(rt), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end",
        "{s:10:00:00,most:4,n:2} {s:10:01:00,most:8,n:2}",
    );
}

#[test]
fn only_both_bounds_make_a_window_aggregate() {
    let is_updating = |keys| {
        let query = format!("SELECT COUNT(*) FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY) GROUP BY {keys}");
        let planned = plan(&over_sales(&query), LocalStreaming);
        planned.graph.is_updating(planned.sinks[0].node)
    };
    assert!(!is_updating("window_start, k, window_end"));
    assert!(is_updating("window_start, k"));
}

#[test]
fn a_row_that_a_filter_drops_still_makes_others_late() {
    let query = "SELECT SUM(v) AS total FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND) WHERE k = 'a'
                 GROUP BY window_start, window_end";
    let records = [SALES[0], SALES[4], SALES[0]];
    let outcome = run(&plan(&over_sales(query), LocalStreaming), &records);
    assert_eq!((outcome.rows, outcome.failures.len()), (vec![r#"{"total":1}"#.into()], 1));
    assert_eq!(rows(&over_sales(query), LocalBatch, &records), [r#"{"total":2}"#]);
}

#[test]
fn in_batch_mode_any_timestamp_takes_a_window() {
    let script = format!(
        "CREATE TABLE t (ts TIMESTAMP(6)) {FILE};
         SELECT COUNT(*) AS n FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR) GROUP BY window_start, window_end"
    );
    assert_eq!(rows(&script, LocalBatch, &[SALES[0], "{}", SALES[1]]), [r#"{"n":2}"#]);
}

#[test]
fn computed_and_metadata_columns_join_the_physical_ones() {
    let script = format!(
        "CREATE TABLE t (twice AS v * 2, v INT, `offset` INT METADATA VIRTUAL, at TIMESTAMP(3) METADATA FROM 'timestamp',
           WATERMARK FOR at AS at) {TOPIC};
         CREATE TABLE o WITH ('connector' = 'print') AS SELECT * FROM t"
    );
    let expected = r#"{"twice":2,"v":1,"offset":0,"at":"1970-01-01 00:00:01.5"}"#;
    assert_eq!(rows(&script, Cluster, &SALES[..1])[0].replace(".500", ".5"), expected);
}

#[test]
fn an_upsert_table_is_read_as_its_latest_rows() {
    let script = "CREATE TABLE t (k STRING PRIMARY KEY NOT ENFORCED, v INT)
        WITH ('connector' = 'upsert-kafka', 'topic' = 'in', 'key.format' = 'raw', 'value.format' = 'json',
          'value.fields-include' = 'EXCEPT_KEY');
        CREATE TABLE o WITH ('connector' = 'print') AS SELECT SUM(v) AS total FROM t";
    let records = [r#"a|{"v":1}"#, r#"b|{"v":2}"#, r#"a|{"v":4}"#, r#"c|{"v":8}"#, "b|"];
    assert_eq!(rows(script, Cluster, &records), [r#"{"total":12}"#]);
}

#[test]
fn insert_fills_listed_columns_and_casts_as_flink_does() {
    check(
        "CREATE TABLE o (a DECIMAL(4, 1), unlisted STRING, r ROW<n BIGINT>, c AS a + 1) WITH ('connector' = 'print');
         EXECUTE STATEMENT SET BEGIN
           INSERT INTO o (r, a) SELECT ROW(v), v FROM t WHERE v = 1;
           INSERT INTO o VALUES (2.25, 'x', NULL);
         END",
        "{a:1.0,unlisted:null,r:{n:1}} {a:2.3,unlisted:x,r:null}",
    );
}

#[test]
fn a_null_for_a_not_null_column_fails_its_row() {
    let insert = "CREATE TABLE o (v INT NOT NULL) WITH ('connector' = 'print'); INSERT INTO o SELECT v FROM t";
    let outcome = run(&plan(&over_sales(insert), LocalBatch), &SALES);
    assert_eq!((outcome.rows.len(), outcome.failures.len()), (4, 1));
    assert!(outcome.failures[0].contains("`v` of `o` is NOT NULL"));
}

#[test]
fn a_materialized_view_is_computed_once_for_its_readers() {
    let script = over_sales(
        "CREATE MATERIALIZED VIEW totals AS SELECT k, SUM(v) AS total FROM t GROUP BY k;
         CREATE TABLE o WITH ('connector' = 'print') AS SELECT total FROM totals WHERE k = 'a'",
    );
    assert_eq!(format!("{:?}", plan(&script, Cluster).graph).matches("/aggregate ").count(), 1);
    for target in [Cluster, LocalBatch] {
        assert_eq!(rows(&script, target, &SALES), [r#"{"total":13}"#]);
    }
}
