//! Debezium's changes, in both directions.

use rand::RngExt;
use rand::seq::SliceRandom;

use super::*;

pub(super) fn debezium(schema: SchemaRef, adjust: impl FnOnce(&mut DebeziumOptions)) -> RecordLayout {
    let mut options = DebeziumOptions { prefix: "debezium-json.".into(), ..Default::default() };
    adjust(&mut options);
    layout(schema, Format::Debezium(options))
}

/// Each row with its origin and weight.
pub(super) fn changes(decoded: &Decoded) -> Vec<(u32, i64, String)> {
    let rows = shown(&decoded.batch.rows).into_iter().enumerate();
    rows.map(|(row, text)| (origins(decoded)[row], decoded.batch.weight(row), text)).collect()
}

#[test]
fn weights_read_back_and_damage_costs_only_its_record() {
    let (layout, random) = (debezium(every_type(), |_| ()), &mut seeded(1));
    let weights = (0..200).map(|_| if random.random() { 1 } else { -1 }).collect();
    let batch = Batch { rows: random_rows(&layout.schema, 1, 200), weights: Some(weights), origins: None };
    let mut records: Vec<_> = encode(&layout, &batch).into_iter().map(|(_, value)| value.unwrap()).collect();
    let whole = decode(&layout, &records);
    assert_eq!((shown(&whole.batch.rows), &whole.batch.weights), (shown(&batch.rows), &batch.weights));

    for record in records.iter_mut().step_by(2) {
        let place = random.random_range(0..record.len());
        record[place] = random.random();
    }
    let undamaged = |decoded: &Decoded| changes(decoded).into_iter().filter(|it| it.0 % 2 == 1).collect::<Vec<_>>();
    assert_eq!(undamaged(&decode(&layout, &records)), undamaged(&whole));
}

#[test]
fn the_op_alone_decides_whatever_the_order_of_the_members() {
    let (layout, random) = (debezium(schema(&[("n", DataType::Int32)]), |_| ()), &mut seeded(2));
    let (mut records, mut wanted) = (Vec::new(), Vec::new());
    for origin in 0..500 {
        let images = [1, 2].map(|n| random.random_bool(0.7).then(|| format!(r#"{{"n":{}}}"#, origin * 10 + n)));
        let op = ["c", "r", "u", "d", "t"][random.random_range(0..5)];
        let [before, after] = images.each_ref().map(|image| image.as_deref().unwrap_or("null"));
        let mut members = [format!(r#""before":{before}"#), format!(r#""after": {after}"#), format!(r#""op":"{op}""#)];
        members.shuffle(random);
        records.push(format!("{{{}}}", members.join(",")));
        match (op, images) {
            ("c" | "r", [_, Some(after)]) => wanted.push((origin, 1, after)),
            ("u", [Some(before), Some(after)]) => wanted.extend([(origin, -1, before), (origin, 1, after)]),
            ("d", [Some(before), _]) => wanted.push((origin, -1, before)),
            _ => {}
        }
    }
    let decoded = decode(&layout, &records);
    assert_eq!(changes(&decoded), wanted);
    wanted.dedup_by_key(|change| change.0);
    assert_eq!(decoded.failures.len(), records.len() - wanted.len());
}

#[test]
fn metadata_comes_from_the_envelope_and_errors_name_the_remedy() {
    let columns = [
        ("n", DataType::Int32),
        ("at", timestamp_ltz()),
        ("table", DataType::Utf8),
        ("all", map_of(DataType::Utf8, DataType::Utf8)),
    ];
    let mut layout = debezium(schema(&columns), |options| options.schema_include = Some(true));
    layout.value.fields.truncate(1);
    let metadata = [EnvelopeField::SourceTimestamp, EnvelopeField::SourceTable, EnvelopeField::SourceProperties];
    layout.metadata = (1..).zip(metadata.map(RecordMetadata::Envelope)).collect();
    let decoded = decode(
        &layout,
        [
            r#"{"payload":{"before":{"n":1},"after":{"n":2},"source":{"ts_ms":1000,"table":"t"},"op":"u"}}"#,
            "",
            r#"{"schema":{},"payload":{"after":{"n":3},"op":"c"}}"#,
            r#"{"payload":{"before":null,"after":{"n":2},"op":"u"}}"#,
            r#"{"after":{"n":3},"op":"c"}"#,
        ],
    );
    let source = r#""at":"1970-01-01 00:00:01Z","table":"t","all":{"ts_ms":"1000","table":"t"}"#;
    let wanted = [
        (0, -1, format!(r#"{{"n":1,{source}}}"#)),
        (0, 1, format!(r#"{{"n":2,{source}}}"#)),
        (2, 1, r#"{"n":3,"at":null,"table":null,"all":null}"#.into()),
    ];
    assert_eq!(changes(&decoded), wanted);
    let [(3, no_before), (4, no_payload)] = decoded.failures.as_slice() else { panic!("{:?}", decoded.failures) };
    assert!(no_before.contains("REPLICA IDENTITY FULL") && no_payload.contains("schema-include"));
}
