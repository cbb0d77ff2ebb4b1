//! Formats' options, LIKE, and what a script's names mean.

use trift_connectors::{Format, SourceSpec};
use trift_sql::Target::{Cluster, LocalBatch, LocalStreaming};

use crate::harness::{FILE, assert_refused, plan};

const CSV: &str = "'connector' = 'filesystem', 'path' = 'in', 'format' = 'csv'";
const CHANGES: &str = "'connector' = 'kafka', 'topic' = 'a', 'format' = 'debezium-json'";

/// The columns of the script's first result.
fn columns(script: &str) -> String {
    let planned = plan(script, LocalStreaming);
    let fields = planned.graph.schema(planned.sinks[0].node).fields().iter();
    fields.map(|field| field.name().as_str()).collect::<Vec<_>>().join(" ")
}

fn assert_all_refused(table: &str) {
    for line in table.lines() {
        let (script, reason) = line.rsplit_once(" => ").unwrap();
        let base = format!("CREATE TABLE t (a INT PRIMARY KEY NOT ENFORCED, b AS a) {FILE};");
        assert_refused(&format!("{base}\n{script}"), Cluster, reason);
    }
}

#[test]
fn a_csv_delimiter_has_several_spellings() {
    for (written, wanted) in [(r"'\t'", '\t'), (r"'\u0001'", '\u{1}'), (r"U&'\0001'", '\u{1}'), (r"'\'", '\\')] {
        let script = format!("CREATE TABLE t (a INT, b INT) WITH ({CSV}, 'csv.field-delimiter' = {written});");
        let planned = plan(&format!("{script} SELECT b FROM t"), LocalBatch);
        let SourceSpec::Files { layout, .. } = &planned.sources[0].spec else { panic!("{script}") };
        let Format::Csv(csv) = &layout.value.format else { panic!("{script}") };
        assert_eq!((csv.delimiter, csv.field_names.join(" ")), (wanted, "a b".into()));
    }
}

#[test]
fn a_changelog_updates_and_takes_updates() {
    let script = format!(
        "CREATE TABLE t (a INT PRIMARY KEY NOT ENFORCED) WITH ({CHANGES}); CREATE TABLE u (n BIGINT) WITH ({CHANGES});
         INSERT INTO u SELECT COUNT(*) FROM t"
    );
    let planned = plan(&script, Cluster);
    assert!(planned.graph.is_updating(planned.sources[0].node) && planned.graph.is_updating(planned.sinks[0].node));
}

#[test]
fn formats_refuse_what_they_cannot_hold() {
    assert_all_refused(&format!(
        "CREATE TABLE u (^m MAP<STRING, INT>) WITH ({CSV}) => one level of ARRAY or ROW
         CREATE TABLE u (^m ARRAY<ARRAY<INT>>) WITH ({CSV}) => one level of ARRAY or ROW
         CREATE TABLE u (a INT) WITH ({CSV}, 'csv.field-delimiter' = ^'||') => one character
         ^CREATE TABLE u (a INT) WITH ({CSV}, 'csv.quote-character' = ',') => must differ
         CREATE TABLE u (a INT, ^n BIGINT METADATA FROM 'offset') WITH ({CSV}) => only a Kafka table
         CREATE TABLE u (a INT, ^s STRING METADATA FROM 'value.source.table') WITH ({CSV}) => only the debezium-json
         CREATE TABLE u (a TIMESTAMP) WITH ({CSV}, 'csv.timestamp-unit' = ^'d') => `csv.timestamp-unit`
         CREATE TABLE u (a INT) WITH ({CSV}, ^'csv.timestamp-unit.a' = 's') => not supported on this table
         CREATE TABLE u (a INT) WITH ({CHANGES}, 'debezium-json.decimal-encoding' = 'base64'); ^INSERT INTO u VALUES (1) => writing
         CREATE TABLE u (a INT) WITH ({CHANGES}, 'key.fields' = 'a', 'key.format' = ^'debezium-json') => `key.format`
         CREATE TABLE u (a INT) WITH ({CHANGES}, 'debezium-json.schema-include' = 'true'); ^INSERT INTO u VALUES (1) => writing"
    ));
}

#[test]
fn like_merges_two_definitions() {
    let base = format!("CREATE TABLE t (a INT, b AS a, f STRING METADATA FROM 'file.name', c INT) {FILE};");
    for (rest, wanted) in [
        ("LIKE t", "a b f c"),
        ("(d INT, b AS c) LIKE t (OVERWRITING GENERATED)", "a b f c d"),
        ("(b INT) LIKE t (EXCLUDING GENERATED)", "a f c b"),
        ("LIKE t (INCLUDING OPTIONS EXCLUDING ALL)", "a c"),
    ] {
        assert_eq!(columns(&format!("{base} CREATE TABLE u {rest}; SELECT * FROM u")), wanted, "{rest}");
    }
    assert_all_refused(
        "CREATE TABLE u (^a INT) LIKE t (OVERWRITING GENERATED) => has the column `a` already
         CREATE TABLE u (^b AS 1) LIKE t => has the column `b` already
         CREATE TABLE u (PRIMARY KEY (^a) NOT ENFORCED) LIKE t => EXCLUDING CONSTRAINTS
         CREATE TABLE u WITH (^'path' = 'other') LIKE t (INCLUDING OPTIONS) => has the option `path` already
         CREATE TABLE u LIKE t (OVERWRITING ^CONSTRAINTS) => one of GENERATED
         CREATE TABLE u LIKE ^other => unknown table",
    );
    let copies: String = (0..256).map(|number| format!("CREATE TABLE u{number} LIKE t;")).collect();
    assert_all_refused(&format!("{copies} CREATE TABLE u LIKE ^t => at most"));
}

#[test]
fn a_name_means_its_latest_definition_until_a_query_uses_it() {
    let (permanent, temporary) =
        (format!("CREATE TABLE t (a INT) {FILE};"), format!("CREATE TEMPORARY TABLE t (b INT) {FILE};"));
    for (script, wanted) in [
        (format!("{permanent} {temporary}"), "b"),
        (format!("{temporary} {permanent}"), "b"),
        (format!("{permanent} {temporary} DROP TEMPORARY TABLE t;"), "a"),
        (format!("DROP TABLE IF EXISTS t; {permanent} DROP TABLE t; CREATE VIEW t AS SELECT 1 AS c;"), "c"),
        (format!("USE default_catalog.default_database; SET 'unknown' = '1'; RESET 'unknown'; {permanent}"), "a"),
    ] {
        assert_eq!(columns(&format!("{script} SELECT * FROM default_catalog.default_database.t")), wanted, "{script}");
    }
    assert_all_refused(
        "CREATE VIEW v AS SELECT * FROM t; DROP TABLE ^t => which a query uses
         CREATE VIEW v AS SELECT * FROM t; CREATE TEMPORARY VIEW ^t AS SELECT 1 => which a query uses
         DROP VIEW ^t => is a table
         DROP TABLE ^u => does not exist
         USE ^sales => anything but
         SET 'trift.shards' = '2'; CREATE VIEW v AS SELECT 1; ^RESET => an earlier query
         CREATE VIEW v AS WITH t AS (SELECT 1 AS a) SELECT * FROM ^default_database.t => a catalog or a database",
    );
}
