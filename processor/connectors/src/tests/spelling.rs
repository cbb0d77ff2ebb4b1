//! How values are written, and read back as keys.

use arrow::array::{AsArray, Float64Array, TimestampMillisecondArray};
use arrow::datatypes::{Float64Type, TimestampMillisecondType};
use rand::RngExt;

use super::*;

fn one_column(array: arrow::array::ArrayRef) -> RecordBatch {
    RecordBatch::try_new(schema(&[("v", array.data_type().clone())]), vec![array]).unwrap()
}

fn text_of(rows: &RecordBatch, row: usize, column: usize) -> Option<String> {
    let mut text = Vec::new();
    JsonRows::new(rows).write_text(row, column, &mut text).then(|| String::from_utf8(text).unwrap())
}

#[test]
fn the_encoder_spells_as_flink_does() {
    use DataType::{Decimal128, Float32, Float64, Utf8};
    for (data_type, text, wanted) in [
        (Float64, "1e7", "1.0E7"),
        (Float64, "9999999", "9999999.0"),
        (Float64, "-0.00012", "-1.2E-4"),
        (Float64, "1.5e300", "1.5E300"),
        (Float64, "NaN", r#""NaN""#),
        (Float32, "0.1", "0.1"),
        (Decimal128(8, 2), "100", "1E+2"),
        (Decimal128(8, 2), "-1230", "-1.23E+3"),
        (Decimal128(8, 2), "7.50", "7.5"),
        (Decimal128(8, 2), "0", "0"),
        (Decimal128(18, 9), "0.000001", "0.000001"),
        (Decimal128(18, 9), "0.00000012", "1.2E-7"),
        (Utf8, "a\u{1f}\"é", r#""a\u001F\"é""#),
        (TIMESTAMP, "2026-01-01 00:00:00.120", r#""2026-01-01 00:00:00.12""#),
        (timestamp_ltz(), "2026-01-01 00:00:00", r#""2026-01-01 00:00:00Z""#),
    ] {
        let rows = one_column(parse_text(&data_type, text).unwrap());
        let value = encode(&layout(rows.schema(), json()), &Batch::insertions(rows)).remove(0).1.unwrap();
        assert_eq!(String::from_utf8(value).unwrap(), format!("{{\"v\":{wanted}}}"));
    }
}

#[test]
fn print_lines_look_like_flinks() {
    let columns = [
        ("at", TIMESTAMP),
        ("instant", timestamp_ltz()),
        ("map", map_of(DataType::Utf8, array_of(DataType::Int32))),
        ("row", row_of(&[("bytes", DataType::Binary)])),
    ];
    let lines = [
        r#"{"at": "2026-01-01 10:00:00", "instant": "2026-01-01 10:00:00", "map": {"a": [1, 2]}}"#,
        r#"{"at": "2026-01-01 10:00:00.1", "row": {"bytes": "Af8="}}"#,
    ];
    let batch = Batch { weights: Some(vec![1, -1].into()), ..decode(&layout(schema(&columns), json()), lines).batch };
    let mut out = Vec::new();
    print_lines(&batch, Some("job"), &mut out);
    let wanted = "job> +I[2026-01-01T10:00, 2026-01-01T10:00:00Z, {a=[1, 2]}, null]\n\
                  job> -D[2026-01-01T10:00:00.100, null, null, +I[[1, -1]]]\n";
    assert_eq!(String::from_utf8(out).unwrap(), wanted);
}

#[test]
fn every_shown_value_parses_back() {
    let rows = random_rows(&every_type(), 3, 30);
    for (index, column) in rows.columns().iter().enumerate() {
        for row in 0..rows.num_rows() {
            let parsed = text_of(&rows, row, index).map(|text| parse_text(column.data_type(), &text).unwrap());
            assert_eq!(parsed, column.is_valid(row).then(|| column.slice(row, 1)));
        }
    }
}

#[test]
fn a_key_is_never_taken_for_another_value() {
    assert_eq!(parse_text(&DataType::Boolean, "yes").unwrap_err(), "expected BOOLEAN, found \"yes\"");
    assert!(parse_text(&DataType::Decimal128(2, 0), "100").unwrap_err().contains("out of range"));
    assert!(parse_text(&DataType::Int32, "1.5").is_err());
    assert!(parse_text(&array_of(DataType::Int32), "[1] 2").is_err());
}

#[test]
fn any_double_reads_back_the_same() {
    let random = &mut seeded(1);
    for _ in 0..3_000 {
        let ordinary = random.random::<f64>() * 10_f64.powi(random.random_range(-8..20));
        let value = if random.random() { ordinary } else { f64::from_bits(random.random()) };
        let text = text_of(&one_column(Arc::new(Float64Array::from(vec![value]))), 0, 0).unwrap();
        let read = parse_text(&DataType::Float64, &text).unwrap().as_primitive::<Float64Type>().value(0);
        assert!(read == value || value.is_nan(), "{value:e} as {text}");
    }
}

#[test]
fn the_calendar_agrees_with_chrono() {
    let random = &mut seeded(2);
    let instants = (0..5_000).map(|_| random.random::<i64>() >> random.random_range(0..30));
    for millis in instants.chain([i64::MIN, i64::MAX, -1, 0]).collect::<Vec<_>>() {
        let text = text_of(&one_column(Arc::new(TimestampMillisecondArray::from(vec![millis]))), 0, 0).unwrap();
        if let Some(wanted) = chrono::DateTime::from_timestamp_millis(millis) {
            assert!(wanted.format("%Y-%m-%d %H:%M:%S%.3f").to_string().starts_with(&text), "{text} for {wanted}");
        }
        let read = parse_text(&TIMESTAMP, &text).unwrap();
        assert_eq!(read.as_primitive::<TimestampMillisecondType>().value(0), millis);
    }
}
