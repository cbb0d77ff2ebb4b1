//! What is refused, and where. Each line is a script with `^` at the place, `=>`, and a part of the message.

use trift_sql::Target::{self, Cluster, LocalBatch, LocalStreaming};

use crate::harness::{FILE, TOPIC, assert_refused, try_plan};

#[track_caller]
fn check(target: Target, table: &str) {
    let tables = format!(
        "CREATE TABLE t (id BIGINT, page STRING, ts TIMESTAMP(3), at TIMESTAMP(3), xs ARRAY<INT>,
           WATERMARK FOR ts AS ts) {FILE};\nCREATE TABLE o (n BIGINT) {FILE}; CREATE TABLE k (n BIGINT) {TOPIC};"
    );
    for line in table.lines() {
        let (script, reason) = line.rsplit_once(" => ").unwrap();
        assert_refused(&format!("{tables}\r\n{script}"), target, reason);
    }
}

#[test]
fn unknown_names_get_a_suggestion() {
    check(
        LocalStreaming,
        "SELECT ^idd FROM t => unknown column `idd`; did you mean `id`?
         SELECT 'é', ^Page FROM t => did you mean `page`?
         SELECT t.^nope FROM t => unknown column `nope`
         SELECT id FROM ^T => unknown table `T`; did you mean `t`?
         SELECT ^LOWR(page) FROM t => the function LOWR is not supported; did you mean `LOWER`?
         SELECT CAST(id AS ^STRNG) FROM t => did you mean `STRING`?
         SELECT id AS n FROM t GROUP BY ^n => unknown column `n`
         SELECT ^id FROM t, UNNEST(xs) AS u (id) => is in both
         INSERT INTO o (^m) SELECT id FROM t => no physical column `m`
         ^SELEKT 1 => did you mean `SELECT`?
         SET ^'trift.shard' = '1' => did you mean `trift.shards`?",
    );
}

#[test]
fn syntax_errors_point_at_the_token() {
    check(
        LocalStreaming,
        r#"SELECT id, ^FROM t => expected an expression, found `FROM`
           SELECT id FROM t WHERE^ => found the end of the script
           SELECT id FROM t ^GROUP id => expected `;`, found `GROUP`
           SELECT ^'open => Unterminated
           SELECT ^"id" FROM t => double quotes
           SELECT id FROM t ^CREATE VIEW v AS SELECT 1 => expected `;` before CREATE
           SELECT * FROM (SELECT id + ^) => expected an expression
           SELECT ts - INTERVAL ^5 SECOND FROM t => goes in quotes
           SELECT ^DATE '2023-02-29' => is not a valid DATE
           CREATE TABLE u (a INT ^b INT) => expected `)`, found `b`"#,
    );
}

#[test]
fn types_are_checked() {
    check(
        LocalStreaming,
        "SELECT page ^+ 1 FROM t => `+` does not apply to STRING and INT
         SELECT id FROM t WHERE page ^= 1 => STRING cannot be compared with INT
         SELECT id FROM t WHERE ^id => a condition must be BOOLEAN, not BIGINT
         SELECT ^SUM(page) FROM t => SUM does not take STRING
         SELECT ^LOWER(page, page) FROM t => expected 1 argument(s), found 2
         SELECT ^CAST(id AS TIMESTAMP) FROM t => use TO_TIMESTAMP_LTZ
         SELECT xs^[0] FROM t => first element is number 1
         SELECT ^page, COUNT(*) FROM t => must appear in GROUP BY
         SELECT id FROM t WHERE ^COUNT(*) > 1 => an aggregate belongs in SELECT or HAVING
         SELECT SUM(^COUNT(*)) FROM t => outside any other
         SELECT id FROM t GROUP BY ^1 => repeat its expression
         ^SELECT NULL AS n => has no type
         ^INSERT INTO o SELECT page FROM t => `page` is STRING, but `n` of `o` is BIGINT
         ^INSERT INTO o SELECT id, id FROM t => gives 2 column(s), but `o` takes 1",
    );
}

#[test]
fn what_would_run_with_another_meaning_is_named() {
    check(
        LocalStreaming,
        r"SELECT * FROM t LEFT JOIN ^UNNEST(xs) AS u (x) ON x > 1 => this join with UNNEST
          SELECT * FROM t ^RIGHT JOIN UNNEST(xs) AS u (x) ON TRUE => an inner or a left one
          SELECT * FROM t FOR SYSTEM_TIME AS OF ^ts => on the right side of a join
          SELECT * FROM t JOIN o FOR SYSTEM_TIME AS OF ^ts ON id = n => needs a versioned table
          SELECT * FROM t JOIN o FOR SYSTEM_TIME AS OF ^at ON id = n => event time or processing time
          SELECT * FROM t, ^t => two tables of this FROM
          SELECT * FROM t, LATERAL TABLE(^split(page)) => the table function SPLIT
          SELECT id FROM t ORDER BY ^id => a stream has no last row
          SELECT id FROM t ^TABLESAMPLE SYSTEM (5) => TABLESAMPLE
          ^WITH RECURSIVE w AS (SELECT 1) SELECT 1 => WITH RECURSIVE
          SELECT id FROM t WHERE id > ALL (^SELECT n, n FROM o) => a query of 1 column(s)
          SELECT (SELECT ^SUM(n + id) OVER (ORDER BY n) FROM o) FROM t => a column of the enclosing query
          SELECT id FROM t GROUP BY ^(SELECT TRUE) => a subquery in this place
          SELECT id FROM t ^UNION SELECT page FROM t => BIGINT on one side and STRING on the other
          SELECT id FROM t WHERE ^SUM(id) OVER (ORDER BY ts) > 1 => OVER belongs in SELECT
          SELECT ^RANK() FROM t => needs OVER
          SELECT SUM(id) OVER (ORDER BY page ^RANGE 1 PRECEDING) FROM t => RANGE with a distance
          SELECT ^LAG(id) IGNORE NULLS OVER (ORDER BY ts) FROM t => IGNORE NULLS
          SELECT * FROM TABLE(^HOP(TABLE t, DESCRIPTOR(ts))) => SLIDE, SIZE
          SELECT * FROM CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '2' DAY, ^INTERVAL '3' DAY) => a whole number of its steps
          SELECT ^HOP_END(ts, INTERVAL '1' DAY, INTERVAL '2' DAY) FROM t GROUP BY id => with the same arguments in GROUP BY
          SELECT COUNT(*), ^NOW() FROM t => reading the clock over an updating table
          SELECT * FROM TUMBLE(TABLE t, DESCRIPTOR(^at), INTERVAL '1' DAY) => a window needs an event time
          SELECT * FROM TUMBLE(TABLE t, DESCRIPTOR(ts), ^INTERVAL '1' MONTH) => a constant INTERVAL
          SELECT * FROM TUMBLE(TABLE t, DESCRIPTOR(ts), ^INTERVAL '0' DAY) => must be positive
          SELECT ^REGEXP(page, '(?=a)') FROM t => look-around
          SELECT ^REGEXP(page, 'a*+') FROM t => possessive
          SELECT ^DATE_FORMAT(ts, 'zzzz') FROM t => `zzzz` in a time pattern
          SELECT * FROM t ^/*+ OPTIONS('path' = 'other') */ => `path` is not supported in an OPTIONS hint
          SELECT ^/*+ STATE_TTL('t' = '1d') */ id FROM t => STATE_TTL
          SET 'table.local-time-zone' = ^'Asia/Atlantis' => takes a zone
          SET 'trift.standbys' = ^'many' => from 0 to
          ^DROP FUNCTION f => DROP",
    );
}

#[test]
fn tables_are_checked_when_they_are_created() {
    check(
        LocalStreaming,
        "CREATE TABLE ^t (a INT) WITH ('connector' = 'print') => already exists
         CREATE TABLE u (a INT, ^a INT) WITH ('connector' = 'print') => declared twice
         CREATE TABLE u (a INT, b AS a, c AS ^b) WITH ('connector' = 'print') => unknown column `b`
         CREATE TABLE u (a INT, WATERMARK FOR ^a AS a) WITH ('connector' = 'print') => must be TIMESTAMP(3)
         CREATE TABLE u (a INT METADATA FROM ^'header') WITH ('connector' = 'kafka') => did you mean `headers`?
         CREATE TABLE u (a INT) WITH ('connector' = ^'jdbc') => 'jdbc' is not supported
         CREATE TABLE u (a INT) WITH ('connector' = ^'kafak') => did you mean `kafka`?
         CREATE TABLE u (a INT) WITH ('connector' = 'kafka', ^'topc' = 'a') => did you mean `topic`?
         CREATE TABLE u (a INT) WITH ('connector' = 'kafka', 'topic' = ^'a b') => a topic's name
         CREATE TABLE u (a INT) WITH ('connector' = 'kafka', 'topic' = 'a', 'format' = ^'avro') => 'avro'
         ^CREATE TABLE u (a INT) WITH ('connector' = 'kafka', 'topic' = 'a') => needs the option `format`
         ^CREATE TABLE u (a INT) WITH ('connector' = 'upsert-kafka') => needs a PRIMARY KEY
         ^CREATE TABLE u (a INT, b INT) WITH ('connector' = 'kafka', 'topic' = 'a', 'format' = 'raw') => exactly one
         CREATE TABLE u (a INT) WITH ('connector' = 'filesystem', 'path' = ^'hdfs://b') => the file system `hdfs`
         CREATE TABLE u (a INT, b INT) PARTITIONED BY (^a) WITH ('connector' = 'print') => other than on a filesystem table
         CREATE TABLE u (a INT) PARTITIONED BY (^a) WITH ('connector' = 'filesystem', 'path' = 'p') => not all of them
         ^CREATE TABLE u (a INT) WITH ('connector' = 'kafka', 'topic' = 'a', 'format' = 'parquet') => only in files
         CREATE TABLE u (a INT) WITH ('connector' = 'datagen', ^'fields.b.max' = '1') => `fields.a.max`?
         CREATE TABLE u (a INT) WITH ('connector' = 'datagen', 'fields.a.min' = '2', 'fields.a.max' = ^'1') => less than",
    );
}

#[test]
fn each_target_refuses_what_it_cannot_run() {
    check(
        Cluster,
        "^SELECT id FROM t => a bare SELECT
         ^INSERT OVERWRITE o SELECT id FROM t => not supported in a deployed job
         ^INSERT INTO k SELECT COUNT(*) FROM t => write to an upsert-kafka table",
    );
    check(
        LocalBatch,
        "SELECT n FROM ^k => set 'scan.bounded.mode'
         CREATE TABLE g (a INT) WITH ('connector' = 'datagen'); SELECT a FROM ^g => set 'number-of-rows'
         CREATE TABLE p (a INT) WITH ('connector' = 'print'); SELECT a FROM ^p => can only be written",
    );
    assert_refused("^-- nothing", Cluster, "no output");
}

#[test]
fn an_aggregate_appends_to_a_file_in_batch_mode_only() {
    let script = format!("CREATE TABLE t (n BIGINT) {FILE}; ^INSERT INTO t SELECT COUNT(*) FROM t");
    assert_refused(&script, LocalStreaming, "only appends");
    assert!(try_plan(&script.replace('^', ""), LocalBatch).is_ok());
}

#[test]
fn a_secret_is_never_repeated() {
    for option in [
        "'properties.sasl.jaas.config' = 'password=hunter2'",
        "'properties.ssl.key.password' 'hunter2'",
        "'properties.ssl.key.password' = \"hunter2\"",
        "'properties.ssl.key.password' = hunter2",
        "'properties.ssl.key.password' = 'a' 'hunter2'",
        "'properties.security.protocol' = 'user:hunter2'",
    ] {
        let script =
            format!("CREATE TABLE t (a INT) WITH ('connector' = 'kafka', 'topic' = 'a', 'format' = 'json', {option})");
        let message = try_plan(&script, Cluster).unwrap_err().message;
        assert!(!message.contains("hunter2") && !message.contains("no output"), "{message}");
    }
}
