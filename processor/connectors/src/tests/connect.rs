//! Debezium's records as Kafka Connect and PostgreSQL shape them.

use DataType::{Date32, Decimal128, Float64, Int32, Int64, Utf8};
use base64::prelude::{BASE64_STANDARD, Engine};
use rand::RngExt;
use serde_json::{Value, json};

use super::debezium::{changes, debezium};
use super::*;

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

/// An insertion of the field `v`, whose schema has these members.
pub(super) fn wrapped(mut field: Value, value: &Value, schema_first: bool) -> String {
    field["field"] = "v".into();
    let image = |name| json!({"type": "struct", "fields": [field], "field": name});
    let schema = json!({"type": "struct", "fields": [image("before"), image("after")]});
    let payload = json!({"before": null, "after": {"v": value}, "op": "c"});
    if schema_first {
        format!(r#"{{"schema":{schema},"payload":{payload}}}"#)
    } else {
        format!(r#"{{"payload":{payload},"schema":{schema}}}"#)
    }
}

fn decimal(scale: u32) -> Value {
    json!({"type": "bytes", "name": DECIMAL, "parameters": {"scale": scale.to_string()}})
}

fn one_column(data_type: DataType, adjust: impl FnOnce(&mut DebeziumOptions)) -> RecordLayout {
    debezium(schema(&[("v", data_type)]), adjust)
}

#[test]
fn the_schema_declares_units_and_encodings() {
    let time = |name: &str| json!({"name": format!("io.debezium.time.{name}")});
    let variable = json!({"name": "io.debezium.data.VariableScaleDecimal"});
    let nested = json!({"fields": [{"field": "a", "values": {"items": time("Date")}}]});
    let wide = BASE64_STANDARD.encode([[0xFF].as_slice(), &[0; 17]].concat());
    for (data_type, field, value, wanted) in [
        (Date32, time("Date"), json!(20454), r#""2026-01-01""#),
        (TIMESTAMP, time("Date"), json!(1), r#""1970-01-02 00:00:00""#),
        (TIMESTAMP, time("Timestamp"), json!(1500), r#""1970-01-01 00:00:01.5""#),
        (TIMESTAMP, time("MicroTimestamp"), json!(-1), r#""1969-12-31 23:59:59.999""#),
        (TIMESTAMP, time("NanoTimestamp"), json!(2_000_000), r#""1970-01-01 00:00:00.002""#),
        (
            TIMESTAMP,
            json!({"name": "org.apache.kafka.connect.data.Timestamp"}),
            json!(1),
            r#""1970-01-01 00:00:00.001""#,
        ),
        (timestamp_ltz(), time("ZonedTimestamp"), json!("2026-01-01T01:00:00+01:00"), r#""2026-01-01 00:00:00Z""#),
        (TIME, time("MicroTime"), json!(60_000_000), r#""00:01:00""#),
        (TIME, time("ZonedTime"), json!("10:15:30.5Z"), r#""10:15:30.5""#),
        (Int64, time("MicroTimestamp"), json!(7), "7"),
        (Decimal128(10, 2), decimal(2), json!("BNI="), "12.34"),
        (Decimal128(10, 1), decimal(3), json!("+y4="), "-1.2"),
        (Decimal128(10, 2), decimal(2), json!("1234"), "-26588.24"),
        (Decimal128(10, 2), decimal(2), json!(12.34), "12.34"),
        (Decimal128(10, 2), json!({"type": "string"}), json!("1234"), "1234.00"),
        (Decimal128(10, 2), decimal(38), json!(wide), "-871.12"),
        (Float64, decimal(2), json!("BNI="), "12.34"),
        (Int32, decimal(0), json!("BNI="), "1234"),
        (Decimal128(10, 3), variable, json!({"scale": 1, "value": "BNI="}), "123.400"),
        (
            row_of(&[("a", map_of(Utf8, array_of(Date32)))]),
            nested,
            json!({"a": {"k": [0]}}),
            r#"{"a":{"k":["1970-01-01"]}}"#,
        ),
    ] {
        for (schema_include, schema_first) in [(None, true), (None, false), (Some(true), true), (Some(true), false)] {
            let mut layout = one_column(data_type.clone(), |options| options.schema_include = schema_include);
            layout.value.units.timestamps = Some(EpochUnit::Seconds);
            let record = wrapped(field.clone(), &value, schema_first);
            assert_eq!(only_value(&decode(&layout, [&record])).as_deref(), Ok(wanted), "{record}");
        }
    }
    let time_of_day = wrapped(time("MicroTime"), &json!(1), true);
    assert!(only_value(&decode(&one_column(TIMESTAMP, |_| ()), [time_of_day])).is_err());
}

#[test]
fn each_record_is_read_by_its_own_schema_or_by_the_options() {
    let (layout, random) = (one_column(Decimal128(38, 2), |options| options.base64_decimals = true), &mut seeded(1));
    let (mut records, mut wanted) = (Vec::new(), Vec::new());
    for _ in 0..1_000 {
        let unscaled = i128::from(random.random::<i64>() >> random.random_range(0..64));
        let padded = [[if unscaled < 0 { 0xFF } else { 0 }; 16], unscaled.to_be_bytes()].concat();
        let value = json!(BASE64_STANDARD.encode(&padded[random.random_range(0..24)..]));
        // More schemas than are remembered.
        let (scale, version) = (random.random_range(0..4), random.random_range(0..20));
        if scale == 3 {
            records.push(json!({"after": {"v": value}, "op": "c"}).to_string());
            wanted.push(unscaled);
        } else {
            let mut field = decimal(scale);
            field["version"] = version.into();
            records.push(wrapped(field, &value, random.random()));
            wanted.push(unscaled * 10_i128.pow(2 - scale));
        }
    }
    let rows = decode(&layout, records).batch.rows;
    assert_eq!(rows.column(0).to_data().buffer::<i128>(0), wanted);
}

#[test]
fn what_cannot_be_read_names_its_remedy() {
    let bare = |value: &str| format!(r#"{{"after":{{"v":{value}}},"op":"c"}}"#);
    for (data_type, record, wanted) in [
        (Decimal128(10, 2), bare(r#""BNI=""#), "'debezium-json.decimal-encoding' = 'base64'"),
        (Float64, bare(r#"{"scale":2,"value":"BNI="}"#), "decimal.handling.mode=string"),
        (Date32, bare("20454"), "'debezium-json.timestamp-unit.v' to 'd'"),
        (TIMESTAMP, wrapped(json!({"type": "int64"}), &json!(1), true), "'debezium-json.timestamp-unit'"),
        (Int32, wrapped(decimal(0), &json!("AAAA".repeat(200)), true), "out of range"),
        (Int32, r#"{"op":"t"}"#.into(), "truncated"),
        (Int32, r#"{"after":{"v":1},"op":"u"}"#.into(), "cdc-events-duplicate"),
    ] {
        let reason = only_value(&decode(&one_column(data_type, |_| ()), [record])).unwrap_err();
        assert!(reason.contains(wanted), "{reason}");
    }
    let layout = one_column(Int32, |options| options.schema_include = Some(false));
    let reason = only_value(&decode(&layout, [wrapped(json!({}), &json!(1), true)])).unwrap_err();
    assert!(reason.contains("'debezium-json.schema-include'"), "{reason}");
}

#[test]
fn tombstones_and_messages_change_nothing() {
    let quiet = ["", " null ", r#"{"schema":null,"payload":null}"#, r#"{"payload":null,"schema":{}}"#];
    for schema_include in [None, Some(false), Some(true)] {
        let message = r#"{"op":"m","message":{"prefix":"p","content":"AA=="}}"#;
        let message = if schema_include == Some(true) { format!(r#"{{"payload":{message}}}"#) } else { message.into() };
        let layout = one_column(Int32, |options| options.schema_include = schema_include);
        let decoded = decode(&layout, quiet.into_iter().chain([message.as_str()]));
        assert_eq!((decoded.batch.len(), decoded.failures), (0, Vec::new()));
    }
}

#[test]
fn a_deletion_of_a_key_alone_is_refused_unless_rows_are_stored() {
    let columns = schema(&[("a", Int32), ("b", Int32), ("n", Int32), ("s", Utf8)]);
    let delete = |layout: &RecordLayout, connector: &str, before: &str| {
        let value = format!(r#"{{"before":{before},"source":{{"connector":"{connector}"}},"op":"d"}}"#);
        let key = br#"{"schema":{},"payload":{"a":1,"b":2}}"#;
        let mut decoder = Decoder::new(layout);
        decoder.push(&Record { key: Some(key), value: Some(value.as_bytes()), ..Record::default() });
        let mut decoded = decoder.finish();
        changes(&decoded).pop().map(|(_, weight, row)| (weight, row)).ok_or_else(|| decoded.failures.remove(0).1)
    };
    let plain = debezium(columns.clone(), |_| ());
    let stored = debezium(columns.clone(), |options| (options.primary_key, options.stores_rows) = (vec![0, 1], true));
    let (nulls, zeros) = (r#"{"a":1,"b":2,"n":null,"s":null}"#, r#"{"a":1,"b":2,"n":0,"s":""}"#);
    for (connector, before) in [("postgresql", nulls), ("postgresql", zeros), ("other", r#"{"a":1,"b":2}"#)] {
        assert!(delete(&plain, connector, before).unwrap_err().contains("REPLICA IDENTITY FULL"));
        assert_eq!(delete(&stored, connector, before), Ok((-1, nulls.into())));
    }
    for (connector, before) in [("mysql", zeros), ("postgresql", r#"{"a":1,"b":2,"n":0,"s":"x"}"#)] {
        assert_eq!(delete(&plain, connector, before), Ok((-1, before.into())));
    }
    assert!(delete(&debezium(schema(&[("b", Int32)]), |_| ()), "postgresql", nulls).is_ok());
    assert!(delete(&stored, "postgresql", r#"{"a":1}"#).unwrap_err().contains("`before.b`"));

    let updates = ["x", "__debezium_unavailable_value"].map(|s| json!({"after": {"a": 1, "b": 2, "s": s}, "op": "u"}));
    let decoded = decode(&stored, updates.map(|update| update.to_string()));
    assert_eq!(changes(&decoded), [(0, 1, r#"{"a":1,"b":2,"n":null,"s":"x"}"#.into())]);
    assert!(decoded.failures[0].1.contains("`after.s`"));
}
