//! Avro's meanings, refusals and limits, with bytes that are spelled out.

use serde_json::{Value, json};

use super::*;

pub(super) fn avro(schema: SchemaRef, declared: Option<Value>) -> RecordLayout {
    let declared = declared.map(|schema| schema.to_string());
    let options = AvroOptions { columns: schema.fields().clone(), schema: declared, ..Default::default() };
    layout(schema, Format::Avro(options))
}

pub(super) fn debezium(schema: SchemaRef, images: usize) -> RecordLayout {
    let options = AvroOptions { columns: schema.fields()[..images].into(), is_debezium: true, ..Default::default() };
    RecordLayout { value: part(&schema, Format::Avro(options), 0..images), ..avro(schema, None) }
}

pub(super) fn framed(id: u32, body: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), body].concat()
}

/// A schema's id is its place. It may refer to those before it.
pub(super) fn read(layout: &RecordLayout, schemas: &[&str], records: &[Vec<u8>]) -> Decoded {
    let mut decoder = Decoder::new(layout);
    let look_up = |_: &AvroOptions, id: u32| {
        let texts = schemas.get(..=id as usize).map(|texts| texts.iter().map(|&text| text.into()).collect());
        Ok::<_, ()>(texts.map_or(Registered::Missing, Registered::Avro))
    };
    decoder.fetch_schemas(records.iter().map(|record| (None, Some(&record[..]))), look_up).unwrap();
    records.iter().for_each(|record| decoder.push(&Record { value: Some(record), ..Record::default() }));
    let decoded = decoder.finish();
    decoded.batch.rows.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    decoded
}

/// The schema, whose id is 0, the values, and the reasons for refused rows.
pub(super) fn write(layout: &RecordLayout, batch: &Batch) -> (String, Vec<Vec<u8>>, Vec<(usize, String)>) {
    let (mut encoder, mut registered, mut records) = (Encoder::new(layout), String::new(), Vec::new());
    let register = |_: &AvroOptions, subject: &str, schema: &str| {
        assert_eq!(subject, "t-value");
        registered = schema.into();
        Ok(0)
    };
    encoder.register_schemas("t", register).unwrap();
    encoder.encode(batch, |_, _, value| records.push(value.unwrap().to_vec()));
    (registered, records, encoder.take_refused())
}

fn long(value: i64) -> Vec<u8> {
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&apache_avro::Schema::Long).build().unwrap();
    writer.write_value_to_vec(value).unwrap()
}

fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&long(bytes.as_ref().len() as i64), bytes.as_ref()].concat()
}

fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields: Vec<_> = fields.iter().map(|(name, ty)| json!({"name": name, "type": ty})).collect();
    json!({"type": "record", "name": name, "fields": fields})
}

/// The one row that a record gives, or the reason why it gives none.
fn outcome(layout: &RecordLayout, schema: &Value, body: &[u8]) -> String {
    let mut decoded = read(layout, &[&schema.to_string()], &[framed(0, body)]);
    decoded.failures.pop().map_or_else(|| shown(&decoded.batch.rows).concat(), |(_, reason)| reason)
}

#[track_caller]
fn check(ty: Value, data_type: DataType, body: &[u8], wanted: &str) {
    let found = outcome(&avro(schema(&[("v", data_type)]), None), &record("R", &[("v", ty)]), body);
    let is_failure = found.starts_with("with schema 0, ") && found.contains(wanted);
    assert!(
        found == format!(r#"{{"v":{wanted}}}"#) || is_failure && wanted.contains(' ') && !wanted.starts_with('"'),
        "{found}"
    );
}

#[test]
fn logical_and_semantic_types_give_their_meaning() {
    let logical = |ty: &str, name: &str| json!({"type": ty, "logicalType": name});
    let named = |ty: &str, name: &str| json!({"type": ty, "connect.name": format!("io.debezium.time.{name}")});
    let instant = r#""1970-01-02 00:00:00.5""#;
    for (unit, name, count) in [
        ("millis", "Timestamp", 86_400_500),
        ("micros", "MicroTimestamp", 86_400_500_999),
        ("nanos", "NanoTimestamp", 86_400_500_000_001),
    ] {
        check(logical("long", &format!("timestamp-{unit}")), TIMESTAMP, &long(count), instant);
        check(logical("long", &format!("local-timestamp-{unit}")), TIMESTAMP, &long(count), instant);
        check(named("long", name), TIMESTAMP, &long(count), instant);
    }
    check(named("string", "ZonedTimestamp"), TIMESTAMP, &sized("1970-01-02T01:00:00.5+01:00"), instant);
    check(logical("int", "date"), DataType::Date32, &long(-1), r#""1969-12-31""#);
    check(named("int", "Date"), DataType::Date32, &long(1), r#""1970-01-02""#);
    check(logical("int", "time-millis"), TIME, &long(61_000), r#""00:01:01""#);
    check(logical("long", "time-micros"), TIME, &long(61_000_000), r#""00:01:01""#);
    check(named("string", "ZonedTime"), TIME, &sized("00:01:01Z"), r#""00:01:01""#);
    check(logical("int", "time-millis"), TIMESTAMP, &long(1), "expected TIMESTAMP, found an Avro time");
    check(json!("long"), TIMESTAMP, &long(1), "set 'avro-confluent.timestamp-unit'");
    let uuid = json!({"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"});
    check(uuid, DataType::Utf8, &[0xA1; 16], r#""a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1""#);

    let mut layout = avro(schema(&[("v", TIMESTAMP)]), None);
    layout.value.units.timestamps = Some(EpochUnit::Seconds);
    assert!(outcome(&layout, &record("R", &[("v", json!("long"))]), &long(60)).contains("00:01:00"));
    let own = record("R", &[("v", logical("long", "timestamp-millis"))]);
    assert!(outcome(&layout, &own, &long(60)).contains("00:00:00.06"));
}

#[test]
fn decimals_are_rescaled_and_never_overflow_in_silence() {
    let decimal = |scale: i32| json!({"type": "bytes", "logicalType": "decimal", "precision": 60, "scale": scale});
    let money = || DataType::Decimal128(4, 2);
    check(decimal(2), money(), &sized((-1234_i16).to_be_bytes()), "-12.34");
    check(decimal(3), money(), &sized((-1235_i16).to_be_bytes()), "-1.24");
    check(decimal(0), money(), &sized([7]), "7.00");
    check(decimal(2), DataType::Float64, &sized([25]), "0.25");
    check(decimal(2), money(), &sized(10_000_i16.to_be_bytes()), "out of range for DECIMAL(4, 2)");
    // Two to the power of 136 is 8.71E+40.
    check(decimal(40), money(), &sized([&[0xFF][..], &[0; 17]].concat()), "-8.71");
    check(decimal(2), money(), &sized([1; 600]), "more than 512 bytes");
    let variable =
        record("io.debezium.data.VariableScaleDecimal", &[("scale", json!("int")), ("value", json!("bytes"))]);
    check(variable.clone(), money(), &[long(1), sized([15])].concat(), "1.50");
    check(variable, money(), &[long(i32::MIN.into()), sized([1])].concat(), "out of range");
    let big = json!({"type": "bytes", "logicalType": "big-decimal"});
    check(big, money(), &sized([sized([15]), long(1)].concat()), "1.50");
    check(json!("bytes"), money(), &sized([1]), "found an Avro bytes");
    check(json!("string"), money(), &sized("1.5"), "1.50");
}

#[test]
fn hostile_bytes_cost_only_their_record() {
    let array = |items: Value| json!({"type": "array", "items": items});
    let ints = || array_of(DataType::Int32);
    check(array(json!("int")), ints(), &[long(-2), long(2), long(5), long(6), long(0)].concat(), "[5,6]");
    check(array(json!("null")), ints(), &long(i64::MAX), "far more values");
    check(array(json!("null")), ints(), &[long(i64::MIN), long(0)].concat(), "far more values");
    check(array(json!("null")), ints(), &long(900).repeat(100), "far more values");
    check(json!("string"), DataType::Utf8, &long(i64::MAX), "ends before");
    check(json!("string"), DataType::Utf8, &long(-1), "is negative");
    check(json!("string"), DataType::Utf8, &sized([0xFF]), "not UTF-8");
    check(json!("long"), DataType::Int64, &[0xFF; 11], "more than 64 bits");
    check(json!("long"), DataType::Int8, &long(128), "field `v`: 128 is out of range");
    check(json!("long"), DataType::Int64, &[2, 2], "goes on for 1 bytes");
    check(json!("boolean"), DataType::Boolean, &[2], "the byte 2");
    check(json!(["null", "int"]), DataType::Int32, &long(2), "no choice 2");
    let twice = [long(2), sized("a"), long(1), sized("a"), long(2), long(0)].concat();
    check(json!({"type": "map", "values": "int"}), map_of(DataType::Utf8, DataType::Int32), &twice, "`a` twice");

    let layout = avro(schema(&[("v", DataType::Int32)]), None);
    let list = record("L", &[("v", json!("int")), ("next", json!(["null", "L"]))]);
    let links = |count: usize| [[2, 2].repeat(count), vec![2, 0]].concat();
    assert_eq!(outcome(&layout, &list, &links(200)), r#"{"v":1}"#);
    assert!(outcome(&layout, &list, &links(100_000)).contains("nests over 256 deep"));
    let mut doubling = vec![record("D0", &[])];
    doubling
        .extend((0..60).map(|n| record(&format!("D{}", n + 1), &["a", "b"].map(|it| (it, json!(format!("D{n}")))))));
    let bomb = record("R", &[("v", json!("int")), ("all", doubling.into())]);
    assert!(outcome(&layout, &bomb, &[long(1), long(60)].concat()).contains("far more values"));
    assert!(read(&layout, &[&"[".repeat(10_000)], &[framed(0, &[])]).failures[0].1.contains("cannot be used"));

    let forks = json!(["F", record("G", &[("v", json!(["F", "G"]))])]);
    let deep = (0..30).fold(DataType::Int32, |inner, _| row_of(&[("v", inner)]));
    assert!(outcome(&avro(schema(&[("v", deep)]), None), &record("F", &[("v", forks)]), &[]).contains("steps"));
}

#[test]
fn each_record_is_read_by_its_own_schema() {
    let mut columns = vec![Field::new("id", DataType::Int64, false)];
    columns.push(Field::new("at", row_of(&[("x", DataType::Float64)]), true));
    let layout = avro(Arc::new(Schema::new(columns)), None);
    let schemas = [
        record("geo.Point", &[("x", json!("int"))]),
        record("One", &[("id", json!("int"))]),
        record("geo.Two", &[("at", json!("Point")), ("note", json!("string")), ("id", json!("long"))]),
        record("Three", &[("at", json!("geo.Point"))]),
        record("Four", &[("id", json!("string"))]),
    ]
    .map(|schema| schema.to_string());
    let records = [
        framed(1, &long(1)),
        framed(2, &[long(3), sized("hi"), long(2)].concat()),
        framed(0, &long(1)),
        framed(3, &long(1)),
        framed(4, &sized("1")),
        framed(9, &[]),
        b"{}".into(),
    ];
    let decoded = read(&layout, &schemas.each_ref().map(String::as_str), &records);
    assert_eq!(shown(&decoded.batch.rows), [r#"{"id":1,"at":null}"#, r#"{"id":2,"at":{"x":3.0}}"#]);
    let reasons =
        ["one of its fields (x)", "no field `id`", "expected BIGINT, found an Avro string", "no schema 9", "JSON"];
    assert_eq!(decoded.failures.len(), reasons.len());
    decoded.failures.iter().zip(reasons).for_each(|((_, found), part)| assert!(found.contains(part), "{found}"));
    assert_eq!(outcome(&avro(schema(&[("k", DataType::Utf8)]), None), &json!("string"), &sized("a")), r#"{"k":"a"}"#);
}

#[test]
fn a_schema_is_asked_for_once_and_a_missing_one_once_a_fetch() {
    let mut decoder = Decoder::new(&avro(schema(&[("v", DataType::Int32)]), None));
    let (records, mut asked) = (vec![framed(7, &long(1)); 50], 0);
    for (answer, rows) in
        [(Registered::Missing, 0), (Registered::Avro(vec![r#""int""#.into()]), 50), (Registered::Missing, 50)]
    {
        let look_up = |_: &AvroOptions, _| {
            asked += 1;
            Ok::<_, ()>(answer.clone())
        };
        decoder.fetch_schemas(records.iter().map(|record| (None, Some(&record[..]))), look_up).unwrap();
        records.iter().for_each(|record| decoder.push(&Record { value: Some(record), ..Record::default() }));
        assert_eq!(decoder.finish().batch.len(), rows);
    }
    assert_eq!(asked, 2);
}

#[test]
fn the_derived_schema_is_flinks() {
    let columns = vec![
        Field::new("id", DataType::Int16, false),
        Field::new("a", array_of(row_of(&[("b", row_of(&[("at", TIMESTAMP)]))])), true),
        Field::new("a_b", row_of(&[("n", DataType::Decimal128(5, 2))]), true),
    ];
    let layout = avro(Arc::new(Schema::new(columns)), None);
    let empty = Batch { rows: RecordBatch::new_empty(layout.schema.clone()), weights: None, origins: None };
    let optional = |name: &str, ty: Value| json!({"name": name, "type": ["null", ty], "default": null});
    let nested = |name: &str, field: Value| json!({"type": "record", "name": name, "fields": [field]});
    let b = nested("record_a_b", optional("at", json!({"type": "long", "logicalType": "timestamp-millis"})));
    let n = optional("n", json!({"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}));
    let fields = [
        json!({"name": "id", "type": "int"}),
        optional("a", json!({"type": "array", "items": ["null", nested("record_a", optional("b", b))]})),
        optional("a_b", nested("record_a_b_3", n)),
    ];
    let wanted =
        json!({"type": "record", "name": "record", "namespace": "org.apache.flink.avro.generated", "fields": fields});
    assert_eq!(serde_json::from_str::<Value>(&write(&layout, &empty).0).unwrap(), wanted);
}

#[test]
fn a_tables_own_schema_is_written_and_lends_its_defaults() {
    let price = json!({"type": "fixed", "name": "P", "size": 3, "logicalType": "decimal", "precision": 5, "scale": 3});
    let declared = json!({"type": "record", "name": "R", "fields": [
        {"name": "kind", "type": {"type": "enum", "name": "K", "symbols": ["A", "B"]}, "default": "B"},
        {"name": "origin", "type": "string", "default": "here"},
        {"name": "price", "type": [price, "null"], "aliases": ["cost"]},
    ]});
    let columns = schema(&[("price", DataType::Decimal128(6, 2)), ("kind", DataType::Utf8)]);
    let lines = [r#"{"price":-0.01,"kind":"B"}"#, r#"{"kind":"C"}"#, "{}", r#"{"price":100,"kind":"A"}"#];
    let own = avro(columns.clone(), Some(declared));
    let (_, records, refused) = write(&own, &decode(&layout(columns, json()), lines).batch);
    assert_eq!(records, [framed(0, &[long(1), sized("here"), long(0), vec![0xFF, 0xFF, 0xF6]].concat())]);
    let reasons = [(1, "`C` is no symbol"), (2, "field `kind`: the schema allows no NULL"), (3, "too many digits")];
    assert_eq!(refused.len(), reasons.len());
    refused.iter().zip(reasons).for_each(|(found, (row, part))| assert!(found.0 == row && found.1.contains(part)));
    assert_eq!(outcome(&own, &record("Old", &[("cost", json!("int"))]), &long(3)), r#"{"price":3.00,"kind":"B"}"#);
}

#[test]
fn debezium_changes_go_by_their_op_and_carry_metadata() {
    let properties = map_of(DataType::Utf8, DataType::Utf8);
    let columns = [("n", DataType::Int32), ("at", timestamp_ltz()), ("table", DataType::Utf8), ("all", properties)];
    let mut layout = debezium(schema(&columns), 1);
    let fields = [EnvelopeField::IngestionTimestamp, EnvelopeField::SourceTable, EnvelopeField::SourceProperties];
    layout.metadata = (1..).zip(fields.map(RecordMetadata::Envelope)).collect();
    let envelope = record(
        "Envelope",
        &[
            ("after", json!(["null", record("Value", &[("n", json!("int"))])])),
            ("before", json!(["null", "Value"])),
            ("source", record("Source", &[("table", json!("string")), ("lsn", json!(["null", "long"]))])),
            ("op", json!("string")),
            ("ts_ms", json!(["null", "long"])),
        ],
    );
    let image = |n: Option<i64>| n.map_or(long(0), |n| [long(1), long(n)].concat());
    let change = |op: &str, before, after| {
        framed(0, &[image(after), image(before), sized("t"), image(Some(9)), sized(op), image(Some(1_000))].concat())
    };
    let records = [
        change("r", None, Some(1)),
        change("u", Some(1), Some(2)),
        change("d", Some(2), Some(7)),
        Vec::new(),
        change("u", None, Some(3)),
        change("t", None, None),
        change("c", Some(7), Some(4)),
    ];
    let decoded = read(&layout, &[&envelope.to_string()], &records);
    let row = |n| format!(r#"{{"n":{n},"at":"1970-01-01 00:00:01Z","table":"t","all":{{"table":"t","lsn":"9"}}}}"#);
    assert_eq!(shown(&decoded.batch.rows), [1, 1, 2, 2, 4].map(row));
    assert_eq!(decoded.batch.weights.as_deref(), Some(&[1, -1, 1, -1, 1][..]));
    assert!(
        matches!(&decoded.failures[..], [(4, one), (5, two)] if one.contains("REPLICA") && two.contains("truncated"))
    );
    assert!(outcome(&layout, &record("R", &[("n", json!("int"))]), &long(1)).contains("no Debezium change"));

    let plain = debezium(schema(&columns[..1]), 1);
    let changes = read(&plain, &[&envelope.to_string()], &records).batch;
    let (schema, written, _) = write(&plain, &changes);
    assert_eq!(written[1], framed(0, &[long(1), long(1), image(Some(1)), long(0), long(1), sized("d")].concat()));
    let reread = read(&plain, &[&schema], &written).batch;
    assert_eq!((reread.rows, reread.weights), (changes.rows, changes.weights));
}

#[test]
fn a_change_without_its_old_row_is_read_only_where_rows_are_stored() {
    let value = record("Value", &[("id", json!("int")), ("name", json!("string")), ("n", json!(["null", "int"]))]);
    let source = record("Source", &[("connector", json!("string"))]);
    let members = [("before", json!(["null", value])), ("after", json!(["null", "Value"])), ("source", source)];
    let envelope = record("Envelope", &[&members[..], &[("op", json!("string"))]].concat());
    let image = |name: Option<&str>| name.map_or(long(0), |name| [long(1), long(7), sized(name), long(0)].concat());
    let change = |op: &str, before, after, from: &str| [image(before), image(after), sized(from), sized(op)].concat();
    let (by_key, update) = (change("d", Some(""), None, "postgresql"), change("u", None, Some("a"), "postgresql"));

    let mut layout = debezium(schema(&[("id", DataType::Int32), ("name", DataType::Utf8)]), 2);
    assert!(outcome(&layout, &envelope, &by_key).contains("nothing but a key"));
    assert!(outcome(&layout, &envelope, &update).contains("cdc-events-duplicate"));
    assert_eq!(outcome(&layout, &envelope, &change("d", Some(""), None, "mysql")), r#"{"id":7,"name":""}"#);
    assert_eq!(outcome(&layout, &envelope, &change("d", Some("a"), None, "postgresql")), r#"{"id":7,"name":"a"}"#);
    assert_eq!(outcome(&layout, &envelope, &change("m", None, None, "postgresql")), "");

    let Format::Avro(options) = &mut layout.value.format else { panic!("{layout:?}") };
    (options.primary_key, options.stores_rows) = (vec![0], true);
    assert_eq!(outcome(&layout, &envelope, &by_key), r#"{"id":7,"name":null}"#);
    assert_eq!(outcome(&layout, &envelope, &update), r#"{"id":7,"name":"a"}"#);
    let large = change("u", None, Some("__debezium_unavailable_value"), "postgresql");
    assert!(outcome(&layout, &envelope, &large).contains("`after.name`: PostgreSQL did not log"));
}
