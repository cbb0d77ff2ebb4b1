//! The options of the Avro formats.

use trift_connectors::SourceSpec;
use trift_sql::Target::{Cluster, LocalBatch};

use crate::harness::{assert_refused, plan};

const AVRO: &str = "'connector' = 'kafka', 'topic' = 'a', 'format' = 'avro-confluent'";
const CHANGES: &str = "'connector' = 'kafka', 'topic' = 'a', 'format' = 'debezium-avro-confluent'";
const LONG_A: &str = r#"'{"type": "record", "name": "R", "fields": [{"name": "a", "type": "long"}]}'"#;

#[test]
fn what_avro_cannot_do_is_refused_in_place() {
    let refusals = format!(
        "(a INT) WITH ({AVRO}, ^'avro-confluent.basic-auth.user-info' = 'u:hunter2') => --schema-registry-auth-file
         (a INT) WITH ({AVRO}, ^'avro-confluent.bearer-auth.token' = 'hunter2') => --schema-registry-auth-file
         (a INT) WITH ({CHANGES}, ^'debezium-avro-confluent.ssl.keystore.password' = 'hunter2') => --tls-ca
         (a INT) WITH ({AVRO}, ^'avro-confluent.properties.x' = 'hunter2') => as its processor does
         (a INT) WITH ({AVRO}, 'avro-confluent.url' = ^'http://u:hunter2@a') => no password
         (a INT) WITH ({AVRO}, 'avro-confluent.schema-registry.url' = ^'a:8081') => expected a URL
         (a INT) WITH ({AVRO}, 'avro-confluent.subject' = ^'..') => a subject has
         (a INT) WITH ({AVRO}, 'avro-confluent.schema' = ^'{{') => its JSON is bad
         (b INT) WITH ({AVRO}, 'avro-confluent.schema' = ^{LONG_A}) => no field `b`
         (a INT) WITH ({CHANGES}, 'debezium-avro-confluent.schema' = ^{LONG_A}) => no field `op`
         (^a MAP<INT, INT>) WITH ({AVRO}) => keys to be STRING
         (a INT, ^b STRING METADATA FROM 'value.source.table') WITH ({AVRO}) => debezium-avro-confluent format
         (a INT) WITH ({AVRO}, 'key.fields' = 'a', 'key.format' = ^'debezium-avro-confluent') => `key.format`
         (`a b` INT) WITH ({AVRO}); ^INSERT INTO u VALUES (1) => `a b` is no Avro name
         (a STRING) WITH ({AVRO}, 'avro-confluent.schema' = {LONG_A}); ^INSERT INTO u VALUES ('x') => `a` is STRING
         (a TIMESTAMP) WITH ({AVRO}, 'avro-confluent.schema' = {LONG_A}); ^INSERT INTO u SELECT a FROM u => timestamp-unit"
    );
    for line in refusals.lines() {
        let (rest, reason) = line.rsplit_once(" => ").unwrap();
        let script = format!("CREATE TABLE u {rest}");
        assert_refused(&script, Cluster, reason);
        assert!(!crate::harness::try_plan(&script.replace('^', ""), Cluster).unwrap_err().message.contains("hunter2"));
    }
    let keyed = "^CREATE TABLE u (a INT PRIMARY KEY NOT ENFORCED) WITH";
    assert_refused(&format!("{keyed} ({AVRO})"), Cluster, "no PRIMARY KEY");
    let upsert = "'connector' = 'upsert-kafka', 'topic' = 'a', 'key.format' = 'raw', 'value.format'";
    assert_refused(&format!("{keyed} ({upsert} = 'debezium-avro-confluent')"), Cluster, "its own changes");
    let file = "^CREATE TABLE u (a INT) WITH ('connector' = 'filesystem', 'path' = 'a', 'format' = 'avro-confluent')";
    assert_refused(file, LocalBatch, "avro-confluent is not supported in files");
    let run = format!("CREATE TABLE u (a INT) WITH ({AVRO}); ^INSERT INTO u VALUES (1)");
    assert_refused(&run, LocalBatch, "is Avro, and `trift run` has no schema registry");
}

#[test]
fn a_column_that_is_added_and_not_read_changes_no_statement() {
    let planned = |columns: &str, url: &str| {
        let table = format!("CREATE TABLE u ({columns}) WITH ({AVRO}, 'avro-confluent.schema-registry.url' = '{url}')");
        plan(&format!("{table}; CREATE MATERIALIZED VIEW v AS SELECT SUM(a) AS total FROM u"), Cluster)
    };
    let first = planned("a INT", "http://one");
    let SourceSpec::Topics { layout, .. } = &first.sources[0].spec else { panic!("{first:?}") };
    assert_eq!(layout.avro_options().next().unwrap().url.as_deref(), Some("http://one"));
    assert_eq!(first.outputs[0].fingerprint, planned("a INT, b STRING", "http://one").outputs[0].fingerprint);
    assert_ne!(first.outputs[0].fingerprint, planned("a INT", "http://two").outputs[0].fingerprint);
}
