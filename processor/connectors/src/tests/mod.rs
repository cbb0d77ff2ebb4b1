//! Tests through the public API, and what they share.

mod avro;
mod avro_model;
mod connect;
mod csv;
mod debezium;
mod epoch;
mod files;
#[path = "../../../../fuzz/harness/mod.rs"]
mod fuzz;
mod fuzzing;
mod generator;
mod json_model;
mod json_values;
mod mutations;
mod records;
mod spelling;

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use trift_dataflow::Batch;

use crate::*;

type Random = Xoshiro256PlusPlus;
/// A record's key and value.
type Encoded = (Option<Vec<u8>>, Option<Vec<u8>>);

const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);
const TIME: DataType = DataType::Time32(TimeUnit::Millisecond);

fn seeded(seed: u64) -> Random {
    Random::seed_from_u64(seed)
}

fn timestamp_ltz() -> DataType {
    DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()))
}

fn fields(columns: &[(&str, DataType)]) -> Fields {
    columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect()
}

fn schema(columns: &[(&str, DataType)]) -> SchemaRef {
    Arc::new(Schema::new(fields(columns)))
}

fn array_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = DataType::Struct(vec![Field::new("key", key, false), Field::new("value", value, true)].into());
    DataType::Map(Arc::new(Field::new("entries", entry, false)), false)
}

fn row_of(columns: &[(&str, DataType)]) -> DataType {
    DataType::Struct(fields(columns))
}

fn every_type() -> SchemaRef {
    schema(&[
        ("boolean", DataType::Boolean),
        ("tiny", DataType::Int8),
        ("small", DataType::Int16),
        ("int", DataType::Int32),
        ("big", DataType::Int64),
        ("float", DataType::Float32),
        ("double", DataType::Float64),
        ("money", DataType::Decimal128(4, 2)),
        ("wide", DataType::Decimal128(38, 18)),
        ("text", DataType::Utf8),
        ("bytes", DataType::Binary),
        ("date", DataType::Date32),
        ("time", TIME),
        ("millis", TIMESTAMP),
        ("micros", DataType::Timestamp(TimeUnit::Microsecond, None)),
        ("nanos", DataType::Timestamp(TimeUnit::Nanosecond, None)),
        ("instant", timestamp_ltz()),
        ("array", array_of(array_of(DataType::Int32))),
        ("map", map_of(DataType::Int64, DataType::Boolean)),
        ("row", row_of(&[("a", DataType::Int8), ("b", array_of(DataType::Date32))])),
    ])
}

fn random_rows(schema: &SchemaRef, seed: u64, count: usize) -> RecordBatch {
    let field = RandomField { null_rate: 0.2, max_past_ms: 3_000_000_000_000, length: Some(5), ..Default::default() };
    let fields = vec![FieldGenerator::Random(field); schema.fields().len()];
    let spec = GeneratorSpec { schema: schema.clone(), fields, rows_per_second: 1, rows: None };
    Generator::new(&spec, seed).unwrap().rows(0, count, 1_800_000_000_000)
}

fn part(schema: &SchemaRef, format: Format, columns: impl IntoIterator<Item = usize>) -> RecordPart {
    let fields = columns.into_iter().map(|column| (column, schema.field(column).name().clone()));
    let units = TimestampUnits { option: format!("{}.timestamp-unit", format.name()), ..Default::default() };
    RecordPart { format, fields: fields.collect(), units }
}

fn layout(schema: SchemaRef, format: Format) -> RecordLayout {
    let value = part(&schema, format, 0..schema.fields().len());
    RecordLayout { schema, key: None, value, metadata: Vec::new(), upsert: false }
}

fn json() -> Format {
    Format::Json(JsonOptions::default())
}

fn decode(layout: &RecordLayout, lines: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Decoded {
    let mut decoder = Decoder::new(layout);
    lines.into_iter().for_each(|line| decoder.push_line(line.as_ref()));
    let decoded = decoder.finish();
    decoded.batch.rows.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    decoded
}

/// The rows, and the failures with their lines, from 1. It opens the file again for each chunk, as after a crash.
fn read_with_restarts(
    path: &Path,
    layout: &RecordLayout,
    options: &FileOptions,
    chunk_bytes: usize,
) -> (Vec<String>, Vec<(u64, String)>) {
    let (mut rows, mut failures, mut offset, mut lines) = (Vec::new(), Vec::new(), 0, 0);
    let next = |offset| LineReader::open(path, offset, &layout.value, options).unwrap().next_chunk(chunk_bytes);
    while let Some(chunk) = next(offset).unwrap() {
        let mut decoder = Decoder::new(layout);
        let (taken, decoded) = (decoder.push_chunk(&chunk), decoder.finish());
        rows.extend(shown(&decoded.batch.rows));
        failures.extend(decoded.failures.into_iter().map(|(at, why)| (lines + u64::from(chunk.line_of(at)) + 1, why)));
        (offset, lines) = (chunk.end_offset(), lines + taken);
    }
    (rows, failures)
}

fn encode(layout: &RecordLayout, batch: &Batch) -> Vec<Encoded> {
    let mut records = Vec::new();
    Encoder::new(layout).encode(batch, |_, key, value| records.push((key.map(Vec::from), value.map(Vec::from))));
    records
}

fn shown(rows: &RecordBatch) -> Vec<String> {
    let json = JsonRows::new(rows);
    let line = |row| {
        let mut line = Vec::new();
        json.write_row(row, &mut line);
        String::from_utf8(line).unwrap()
    };
    (0..rows.num_rows()).map(line).collect()
}

/// The value of the one column `v` as it is shown again, or why its record was refused.
fn only_value(decoded: &Decoded) -> Result<String, String> {
    match shown(&decoded.batch.rows).pop() {
        Some(row) => Ok(row[5..row.len() - 1].into()),
        None => Err(decoded.failures[0].1.clone()),
    }
}

fn origins(decoded: &Decoded) -> &[u32] {
    decoded.batch.origins.as_ref().unwrap()
}
