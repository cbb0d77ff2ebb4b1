//! Whatever a record holds, it costs no other record, and what was read can be written.

use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::json;

use super::connect::wrapped;
use super::csv::csv;
use super::debezium::{changes, debezium};
use super::*;

const TOKENS: &str = r#"null true {} [] "" { } [ ] " , : ; \ \ud800 - . 0 e é 1e2147483647 1e-2147483648 -9223372036854775808
    9223372036854775807 99999999999999999999999999999999999999999 +999999999-12-31 -5877641-06-23 NaN Z == "op":"u", "op":"d",
    "before":{}, "after":null, "payload":{}, "payload":null, "schema":{}, {"scale":-2147483648,"value":"gA=="}"#;

/// Often in place of a whole value, as most other changes only break the syntax.
fn mutate(record: &mut Vec<u8>, random: &mut Random) {
    let tokens: Vec<_> = TOKENS.split_whitespace().collect();
    let (token, at) = (tokens.choose(random).unwrap().bytes(), random.random_range(0..=record.len()));
    let is_edge = |byte: &u8| b"{}[]\":,;".contains(byte);
    let start = record[..at].iter().rposition(is_edge).map_or(0, |edge| edge + 1);
    let end = record[at..].iter().position(is_edge).map_or(record.len(), |edge| at + edge);
    match random.random_range(0..8) {
        0 => record.insert(at, random.random()),
        1 => record.truncate(at),
        2 => _ = record.splice(start..start, token),
        _ => _ = record.splice(start..end, token),
    }
}

fn check(layout: &RecordLayout, mut records: Vec<Encoded>, random: &mut Random) {
    for part in records.iter_mut().flat_map(|(key, value)| [key, value]).flatten() {
        (0..random.random_range(0..3)).for_each(|_| mutate(part, random));
    }
    assert!(read_together_and_alone(layout, &records) > 0);
}

/// Returns the number of rows.
pub(super) fn read_together_and_alone(layout: &RecordLayout, records: &[Encoded]) -> usize {
    let read = |records: &[Encoded]| {
        let mut decoder = Decoder::new(layout);
        for (key, value) in records {
            decoder.push(&Record { key: key.as_deref(), value: value.as_deref(), ..Record::default() });
        }
        decoder.finish()
    };
    let together = read(records);
    together.batch.rows.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    let (mut rows, mut failures) = (Vec::new(), Vec::new());
    for (origin, alone) in (0..).zip(records.chunks(1).map(read)) {
        rows.extend(changes(&alone).into_iter().map(|(_, weight, row)| (origin, weight, row)));
        failures.extend(alone.failures.into_iter().map(|(_, reason)| (origin, reason)));
    }
    assert!(failures.iter().all(|(_, reason)| !reason.contains(char::is_control)));
    assert_eq!((changes(&together), &together.failures), (rows, &failures));
    assert_eq!(encode(layout, &together.batch).len(), together.batch.len());
    print_lines(&together.batch, None, &mut Vec::new());
    together.batch.len()
}

/// Every type that CSV can hold.
pub(super) fn flat_types() -> SchemaRef {
    let flat = every_type().fields().iter().filter(|it| !it.data_type().is_nested()).cloned().collect::<Vec<_>>();
    let nested = fields(&[("row", row_of(&[("b", TIMESTAMP)])), ("list", array_of(DataType::Date32))]);
    Arc::new(Schema::new([flat, nested.to_vec()].concat()))
}

#[test]
fn no_mutation_of_any_format_costs_another_record() {
    let flat = flat_types();
    for seed in 0..8 {
        let (random, ignores) = (&mut seeded(seed), seed % 2 == 1);
        let json = Format::Json(JsonOptions { ignore_parse_errors: ignores, ..Default::default() });
        let keyed = Some(part(&every_type(), json.clone(), [3, 13]));
        let mut layouts = vec![
            RecordLayout { key: keyed, upsert: true, ..layout(every_type(), json) },
            csv(&flat, |options| (options.ignore_parse_errors, options.null_literal) = (ignores, Some("~".into()))),
            debezium(every_type(), |options| {
                (options.json.ignore_parse_errors, options.stores_rows) = (ignores, seed & 4 != 0);
                options.primary_key = vec![3];
            }),
        ];
        let raw = [DataType::Utf8, DataType::Binary, DataType::Int16, DataType::Float64][seed as usize % 4].clone();
        layouts.push(layout(schema(&[("v", raw)]), Format::Raw(RawOptions::default())));
        for mut layout in layouts {
            if seed & 2 != 0 {
                let unit = EpochUnit::NAMED[random.random_range(0..4)].1;
                layout.value.units.timestamps = Some(unit);
                layout.value.units.by_path = vec![("date".into(), unit), ("time".into(), unit)];
            }
            let weights = (0..60).map(|_| if random.random_bool(0.8) { 1 } else { -1 }).collect();
            let batch = Batch { rows: random_rows(&layout.schema, seed, 60), weights: Some(weights), origins: None };
            check(&layout, encode(&layout, &batch), random);
        }
    }
}

#[test]
fn no_mutation_of_a_schema_costs_another_record() {
    let decimal = json!({"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}});
    for (seed, (data_type, field, value)) in (0..).zip([
        (DataType::Decimal128(10, 2), decimal.clone(), json!("BNI=")),
        (DataType::Float64, decimal, json!({"scale": 2, "value": "BNI="})),
        (TIMESTAMP, json!({"name": "io.debezium.time.Date"}), json!(20454)),
    ]) {
        let records = (0..600).map(|index| (None, Some(wrapped(field.clone(), &value, index % 3 > 0).into_bytes())));
        check(&debezium(schema(&[("v", data_type)]), |_| ()), records.collect(), &mut seeded(seed));
    }
}
