//! What each type makes of each kind of JSON value.

use DataType::{Binary, Boolean, Date32, Decimal128, Float64, Int8, Int32, Int64, Utf8};

use super::*;

fn read(data_type: &DataType, value: &str) -> Result<String, String> {
    only_value(&decode(&layout(schema(&[("v", data_type.clone())]), json()), [format!("{{\"v\": {value}}}")]))
}

#[test]
fn values_are_coerced_as_in_flink() {
    for (data_type, written, wanted) in [
        (Int64, r#"" 42 ""#, "42"),
        (Int64, "-9223372036854775808", "-9223372036854775808"),
        (Int32, "-1.9", "-1"),
        (Int32, "1e3", "1000"),
        (Float64, r#""2.5""#, "2.5"),
        (Float64, r#""-Infinity""#, r#""-Infinity""#),
        (Boolean, r#""TRUE""#, "true"),
        (Boolean, "1", "false"),
        (Utf8, "1.50", r#""1.50""#),
        (Utf8, r#"{"a": [1, "b c"]}"#, r#""{\"a\":[1,\"b c\"]}""#),
        (Utf8, r#""\ud83d\ude00 \ud83d \/""#, "\"😀 \u{FFFD} /\""),
        (Utf8, "\"a\tb\"", r#""a\tb""#),
        (Binary, r#""aGk""#, r#""aGk=""#),
        (Decimal128(8, 2), r#""12.345""#, "12.35"),
        (Decimal128(8, 2), "-0.005", "-0.01"),
        (Decimal128(8, 2), "0.0005", "0.00"),
        (Decimal128(8, 2), "1e2", "100.00"),
        (Decimal128(8, 2), "999999.995", "null"),
        (Decimal128(8, 2), "1e2000000000", "null"),
        (Decimal128(8, 2), "0e2000000000", "0.00"),
        (Date32, r#""2024-02-29""#, r#""2024-02-29""#),
        (TIME, r#""23:59:01.5""#, r#""23:59:01.5""#),
        (TIMESTAMP, r#""2026-01-01T00:00:02Z""#, r#""2026-01-01 00:00:02""#),
        (TIMESTAMP, r#""2026-01-01 00:30:00.123999+01:00""#, r#""2025-12-31 23:30:00.123""#),
        (TIMESTAMP, r#""1969-12-31 23:59:59.9999""#, r#""1969-12-31 23:59:59.999""#),
        (timestamp_ltz(), r#""2026-01-01 10:00 -0530""#, r#""2026-01-01 15:30:00Z""#),
        (array_of(Int32), r#"[ 1, null, "3" ]"#, "[1,null,3]"),
        (array_of(Int32), "[ ]", "[]"),
        (map_of(Utf8, Int32), r#"{"a": 1, "b": null, "a": 3}"#, r#"{"b":null,"a":3}"#),
        (row_of(&[("a", Int32), ("b", Utf8)]), r#"{"c": [{}], "a": 1, "a": 2}"#, r#"{"a":2,"b":null}"#),
    ] {
        assert_eq!(read(&data_type, written).as_deref(), Ok(wanted), "{written} as {data_type}");
    }
}

#[test]
fn a_refusal_names_the_field_and_the_value() {
    for (data_type, written, wanted) in [
        (Int64, r#""seven""#, r#"field `v`: expected BIGINT, found "seven""#),
        (Int64, "9223372036854775808", "9223372036854775808 is out of range for BIGINT"),
        (Int64, r#""1.5""#, "expected BIGINT"),
        (Int64, "true", "expected BIGINT, found true"),
        (Int8, "128", "128 is out of range for TINYINT"),
        (Int8, "1.5", "expected TINYINT"),
        (Binary, "true", "in Base64"),
        (Date32, r#""2023-02-29""#, "expected DATE"),
        (TIMESTAMP, "1700000000", "the number 1700000000, whose unit is unknown"),
        (TIMESTAMP, r#""01/02/2024 10:00""#, "such as 2026-01-31"),
        (DataType::Timestamp(TimeUnit::Nanosecond, None), r#""9999-01-01 00:00:00""#, "is out of range"),
        (row_of(&[("a", array_of(Int32))]), r#"{"a": [1, {}]}"#, "field `v.a`: expected INT, found {}"),
        (map_of(Int32, Int32), r#"{"x": 1}"#, r#"expected MAP, found {"x": 1}"#),
        (Int32, "\"\u{1b}[2J\"", r#"found "\u{1b}[2J""#),
        (Int32, "01", "expected `,` or `}` at byte 8"),
        (Int32, "1}{\"v\": 2", "expected nothing more"),
    ] {
        let reason = read(&data_type, written).unwrap_err();
        assert!(reason.contains(wanted), "{written} as {data_type}: {reason}");
    }
}

#[test]
fn nesting_is_bounded() {
    assert!(read(&Utf8, &format!("{}{}", "[".repeat(200), "]".repeat(200))).is_ok());
    assert!(read(&Utf8, &"[".repeat(1_000_000)).unwrap_err().contains("levels of nesting"));
}

#[test]
fn ignoring_errors_skips_a_broken_line_and_nulls_a_bad_value() {
    let options = JsonOptions { ignore_parse_errors: true, ..Default::default() };
    let mut decoder = Decoder::new(&layout(schema(&[("a", array_of(Int32)), ("b", Binary)]), Format::Json(options)));
    for line in [r#"{"a": [1, "x", 3], "b": "aGkh!"}"#, r#"{"a": [1, "#, "", r#"{"a": 5, "b": "aGk="}"#] {
        decoder.push_line(line.as_bytes());
    }
    let decoded = decoder.finish();
    assert_eq!(shown(&decoded.batch.rows), [r#"{"a":[1,null,3],"b":null}"#, r#"{"a":null,"b":"aGk="}"#]);
    assert_eq!((origins(&decoded), decoded.failures.len(), decoder.take_ignored()), (&[0, 3][..], 0, 1));
}

#[test]
fn a_missing_field_can_be_an_error_where_a_null_is_none() {
    let options = JsonOptions { fail_on_missing_field: true, ..Default::default() };
    let layout = layout(schema(&[("a", Int32), ("b", Int32)]), Format::Json(options));
    let decoded = decode(&layout, [r#"{"a": 1, "a": 1}"#, r#"{"a": 1, "b": null}"#]);
    assert_eq!(origins(&decoded), [1]);
    assert!(decoded.failures[0].1.starts_with("field `b`: it is missing"));
}

#[test]
fn an_array_of_objects_gives_all_its_rows_or_none() {
    let decoded = decode(&layout(schema(&[("a", Int32)]), json()), [r#"[{"a": 1}, {}]"#, "[]", r#"[{"a": 2}, 3]"#]);
    assert_eq!(shown(&decoded.batch.rows), [r#"{"a":1}"#, r#"{"a":null}"#]);
    assert_eq!(origins(&decoded), [0, 0]);
    assert_eq!(decoded.failures, [(2, "expected a JSON object, found `3]`".into())]);
}

#[test]
fn rows_are_counted_when_no_column_is_read() {
    let decoded = decode(&layout(schema(&[]), json()), [r#"{"a": 1}"#, "{", "{}"]);
    assert_eq!((decoded.batch.len(), decoded.failures.len()), (2, 1));
}
