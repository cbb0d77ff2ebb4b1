//! What a plan says of its sources, sinks, settings and stored names.

use std::time::Duration;

use trift_connectors::{FieldGenerator, Format, RecordLayout, SinkSpec, SourceSpec, StartAt};
use trift_sql::Target::{Cluster, LocalBatch};
use trift_sql::{JobSettings, Plan};

use crate::harness::{FILE, plan};

pub(crate) const JOB: &str = "
CREATE TABLE clicks (
  id BIGINT, page STRING COMMENT 'its path', agent STRING, seen BIGINT, ts AS TO_TIMESTAMP_LTZ(seen, 3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'kafka', 'topic' = 'clicks', 'format' = 'json');
CREATE MATERIALIZED VIEW totals AS SELECT page, COUNT(*) AS clicks FROM clicks GROUP BY page;
CREATE TABLE copies (id BIGINT) WITH ('connector' = 'kafka', 'topic' = 'copies', 'format' = 'json');
INSERT INTO copies SELECT id FROM clicks;
INSERT INTO copies SELECT COUNT(*) FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY page, window_start, window_end;
CREATE TABLE latest (page STRING, clicks BIGINT, PRIMARY KEY (page) NOT ENFORCED)
WITH ('connector' = 'upsert-kafka', 'topic' = 'latest', 'key.format' = 'raw', 'value.format' = 'json');
INSERT INTO latest SELECT * FROM totals;";

fn read_with(columns: &str, options: &str) -> Plan {
    plan(
        &format!("CREATE TABLE t ({columns}) WITH ({options}); CREATE MATERIALIZED VIEW v AS SELECT * FROM t"),
        Cluster,
    )
}

fn names(layout: &RecordLayout) -> Vec<&str> {
    layout.schema.fields().iter().map(|field| field.name().as_str()).collect()
}

#[test]
fn a_table_is_one_source_that_decodes_only_what_is_read() {
    let planned = plan(JOB, Cluster);
    let [source] = planned.sources.as_slice() else { panic!("{:?}", planned.sources) };
    let SourceSpec::Topics { layout, start: StartAt::Earliest, .. } = &source.spec else { panic!("{source:?}") };
    assert_eq!(names(layout), ["id", "page", "seen"]);
    assert_eq!(layout.value.fields, [(0, "id".into()), (1, "page".into()), (2, "seen".into())]);
}

/// Changing one of these orphans the state of every deployed job.
#[test]
fn stored_names_come_from_the_scripts_own() {
    let planned = plan(JOB, Cluster);
    let graph = format!("{:?}", planned.graph);
    for label in ["view totals/aggregate 1", "view totals", "sink copies #2/aggregate 1", "sink latest/upserts"] {
        assert!(graph.contains(&format!("label: {label:?}")), "{label}");
    }
    assert_eq!(planned.graph.label(planned.sources[0].node), "table clicks");
    let sinks: Vec<_> = planned.sinks.iter().map(|sink| planned.graph.label(sink.node)).collect();
    assert_eq!(sinks, ["sink copies", "sink copies #2", "sink latest"]);
}

#[test]
fn a_view_and_an_upsert_sink_know_their_key() {
    let planned = plan(JOB, Cluster);
    assert_eq!(planned.graph.views().map(|view| view.key.clone()).collect::<Vec<_>>(), [Some(vec![0])]);
    let SinkSpec::Topic { layout, .. } = &planned.sinks[2].spec else { panic!("{:?}", planned.sinks) };
    assert!(layout.upsert);
    assert_eq!(layout.key.as_ref().unwrap().fields, [(0, "page".into())]);
    assert!(!format!("{:?}", planned.graph).contains("CountedUpserts"));
}

#[test]
fn a_kafka_key_has_its_own_format_and_names() {
    let planned = read_with(
        "k_id INT, id INT",
        "'connector' = 'kafka', 'topic' = 'b;a', 'properties.bootstrap.servers' = 'there:9092', 'key.format' = 'json',
         'key.fields' = 'k_id', 'key.fields-prefix' = 'k_', 'value.fields-include' = 'EXCEPT_KEY',
         'value.format' = 'json', 'value.json.ignore-parse-errors' = 'true'",
    );
    let SourceSpec::Topics { topics, layout, client, .. } = &planned.sources[0].spec else { panic!("{planned:?}") };
    assert_eq!((topics.join(","), client.servers.as_deref()), ("a,b".into(), Some("there:9092")));
    assert_eq!(layout.key.as_ref().unwrap().fields, [(0, "id".into())]);
    assert_eq!(layout.value.fields, [(1, "id".into())]);
    assert!(matches!(&layout.value.format, Format::Json(json) if json.ignore_parse_errors));
}

#[test]
fn each_startup_mode_is_read() {
    for (mode, expected) in [
        ("'latest-offset'", StartAt::Latest),
        ("'group-offsets', 'properties.group.id' = 'g'", StartAt::GroupOffsets("g".into())),
        ("'timestamp', 'scan.startup.timestamp-millis' = '7'", StartAt::TimestampMs(7)),
        (
            "'specific-offsets', 'scan.startup.specific-offsets' = 'partition:0,offset:42;partition:1,offset:3'",
            StartAt::Offsets(vec![(0, 42), (1, 3)]),
        ),
    ] {
        let options = format!("'connector' = 'kafka', 'topic' = 't', 'format' = 'raw', 'scan.startup.mode' = {mode}");
        let planned = read_with("s STRING", &options);
        assert!(matches!(&planned.sources[0].spec, SourceSpec::Topics { start, .. } if *start == expected), "{mode}");
    }
}

#[test]
fn a_sequence_ends_the_generator_even_if_nothing_reads_it() {
    let script = "CREATE TABLE t (n INT, code VARCHAR(4)) WITH ('connector' = 'datagen', 'number-of-rows' = '99',
        'fields.n.kind' = 'sequence', 'fields.n.start' = '-1', 'fields.n.end' = '3'); SELECT code FROM t";
    let SourceSpec::Generated(spec) = &plan(script, LocalBatch).sources[0].spec else { panic!("{script}") };
    assert_eq!(spec.rows, Some(5));
    assert!(matches!(spec.fields.as_slice(), [FieldGenerator::Random(code)] if code.length == Some(4)));
}

#[test]
fn a_path_may_be_a_file_url() {
    let planned = read_with("s STRING", "'connector' = 'filesystem', 'path' = 'file:///data/in', 'format' = 'raw'");
    assert!(matches!(&planned.sources[0].spec, SourceSpec::Files { path, .. } if path.to_str() == Some("/data/in")));
}

#[test]
fn tuning_is_ignored_with_a_notice_and_settings_are_read() {
    let script = "SET 'parallelism.default' = '4'; SET 'trift.idle-timeout' = '2 min'; SET 'trift.shards' = '3';
CREATE TABLE t (s STRING) WITH ('connector' = 'kafka', 'topic' = 't', 'format' = 'raw',
'properties.linger.ms' = '5');
CREATE MATERIALIZED VIEW v AS SELECT * FROM t /*+ OPTIONS('scan.parallelism' = '2') */";
    let planned = plan(script, Cluster);
    let JobSettings { idle_timeout, shards, standbys, state_ttl, .. } = planned.settings;
    assert_eq!((idle_timeout, shards, standbys, state_ttl), (Some(Duration::from_secs(120)), Some(3), 1, None));
    let expected = [
        "line 1, column 5: the setting `parallelism.default` has no effect and is ignored",
        "line 3, column 1: the option `properties.linger.ms` has no effect and is ignored",
        "line 4, column 31: this view keeps every row that is added to it, so its state grows without bound: set \
         `table.exec.state.ttl` to let it expire",
        "line 4, column 47: the hint OPTIONS has no effect and is ignored",
    ];
    assert_eq!(planned.notices, expected);
    assert_eq!(plan("SET 'trift.idle-timeout' = '0'", LocalBatch).settings.idle_timeout, None);
    let advance = |value| plan(&format!("SET 'trift.idle-advance' = '{value}'"), LocalBatch).settings.idle_advance;
    assert_eq!((advance("0"), advance("1 min")), (None, Some(Duration::from_secs(60))));
}

#[test]
fn layout_and_comments_leave_a_job_the_same() {
    let text = |script: &str| plan(script, LocalBatch).canonical_text;
    assert_eq!(text("\u{feff}-- one\r\nSELECT\r\n\t1 /* two */ +2;\r\n"), text("SELECT 1 + 2"));
    assert_ne!(text("SELECT 'a'' , ''b'"), text("SELECT 'a' , 'b'"));
}

#[test]
fn every_spelling_of_a_type_is_read() {
    let script = format!(
        "CREATE TEMPORARY TABLE IF NOT EXISTS t (a ARRAY<ARRAY<INT NOT NULL>>, b ROW(x DOUBLE PRECISION 'note'),
           c TIMESTAMP WITH LOCAL TIME ZONE, d NUMERIC, e TIME(3), f INTEGER ARRAY) COMMENT 'all' {FILE};
         CREATE TABLE IF NOT EXISTS t (other INT) {FILE}; SELECT * FROM t"
    );
    let planned = plan(&script, LocalBatch);
    let types = planned.graph.schema(planned.sinks[0].node).fields().iter().map(|field| field.data_type().to_string());
    let expected =
        r#"List(List(Int32)) Struct("x": Float64) Timestamp(µs, "UTC") Decimal128(10, 0) Time32(ms) List(Int32)"#;
    assert_eq!(types.collect::<Vec<_>>().join(" "), expected);
}
