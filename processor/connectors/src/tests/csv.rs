//! CSV: what is written reads back, however a file is cut.

use std::fs;
use std::path::Path;

use arrow::array::{ArrayRef, StringArray};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::*;

const PARTS: [&str; 14] = ["a", "7", " ", ",", ",", "\"", "\"", "\\", "\n", "\n", "\r\n", "#", "¦", "§"];

pub(super) fn csv(schema: &SchemaRef, adjust: impl FnOnce(&mut CsvOptions)) -> RecordLayout {
    let mut options = CsvOptions {
        field_names: schema.fields().iter().map(|field| field.name().clone()).collect(),
        delimiter: ',',
        quote: Some(b'"'),
        escape: None,
        array_delimiter: ";".into(),
        null_literal: None,
        empty_is_null: false,
        allow_comments: false,
        trim_spaces: false,
        allow_trailing_delimiter: true,
        ignore_extra_fields: false,
        fail_on_missing_fields: false,
        ignore_parse_errors: false,
        plain_decimals: false,
    };
    adjust(&mut options);
    layout(schema.clone(), Format::Csv(options))
}

fn two_strings(random: &mut Random) -> RecordLayout {
    csv(&schema(&[("a", DataType::Utf8), ("b", DataType::Utf8)]), |options| {
        options.delimiter = *[',', ',', '¦', ' '].choose(random).unwrap();
        options.escape = random.random_bool(0.5).then_some(b'\\');
        options.allow_comments = random.random();
        options.trim_spaces = random.random();
    })
}

fn random_text(random: &mut Random, most_parts: usize) -> String {
    (0..random.random_range(0..most_parts)).map(|_| *PARTS.choose(random).unwrap()).collect()
}

fn written(layout: &RecordLayout, rows: &RecordBatch) -> Vec<String> {
    let records = encode(layout, &Batch::insertions(rows.clone())).into_iter();
    records.map(|(_, value)| String::from_utf8(value.unwrap()).unwrap()).collect()
}

/// The rows, and the failures with their lines, of a file without a header whose delimiter the table sets.
fn read(path: &Path, layout: &RecordLayout, chunk_bytes: usize) -> (Vec<String>, Vec<(u64, String)>) {
    let csv = CsvFileOptions { header: Some(false), sets_delimiter: true, sets_nulls: true, ..Default::default() };
    let options = FileOptions { columns: layout.schema.fields().clone(), csv, ..FileOptions::default() };
    read_with_restarts(path, layout, &options, chunk_bytes)
}

#[test]
fn any_text_reads_back_however_the_file_is_cut() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for seed in 0..400 {
        let random = &mut seeded(seed);
        let layout = two_strings(random);
        let mut column = || Arc::new(StringArray::from_iter_values((0..6).map(|_| random_text(random, 6)))) as ArrayRef;
        let rows = RecordBatch::try_new(layout.schema.clone(), vec![column(), column()]).unwrap();
        fs::write(&file, written(&layout, &rows).join(["\n", "\r\n"].choose(random).unwrap())).unwrap();
        assert_eq!(read(file.path(), &layout, random.random_range(1..30)), (shown(&rows), Vec::new()), "seed {seed}");
    }
}

#[test]
fn garbage_reads_the_same_however_the_file_is_cut() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for seed in 0..1_000 {
        let random = &mut seeded(seed);
        let layout = two_strings(random);
        fs::write(&file, random_text(random, 40)).unwrap();
        let whole = read(file.path(), &layout, 1 << 10);
        assert_eq!(read(file.path(), &layout, random.random_range(1..9)), whole, "seed {seed}");
        // The cutter and the parser agree on which line breaks end a record.
        assert!(!whole.1.iter().any(|(_, reason)| reason.contains("a line break stands")), "seed {seed}: {whole:?}");
    }
}

#[test]
fn every_type_reads_back_and_survives_damage() {
    let mut columns: Vec<_> = every_type().fields().iter().filter(|it| !it.data_type().is_nested()).cloned().collect();
    columns.extend(fields(&[("row", row_of(&[("a", DataType::Int8), ("b", TIMESTAMP)]))]).iter().cloned());
    let schema = Arc::new(Schema::new(columns));
    for (seed, delimiter) in (0..).zip([',', '\t', '.']) {
        let layout = csv(&schema, |options| (options.delimiter, options.null_literal) = (delimiter, Some("~".into())));
        let (rows, random) = (random_rows(&schema, seed, 200), &mut seeded(seed));
        let records = written(&layout, &rows);
        assert_eq!(shown(&decode(&layout, &records).batch.rows), shown(&rows));
        let damaged = records.into_iter().map(String::into_bytes).map(|mut record| {
            let place = random.random_range(0..record.len());
            record[place] = random.random();
            record
        });
        let decoded = decode(&layout, damaged);
        assert_eq!(decoded.batch.len() + decoded.failures.len(), 200);
    }
}

#[test]
fn values_are_spelled_and_quoted_as_flink_writes_them() {
    let schema = schema(&[
        ("s", DataType::Utf8),
        ("m", DataType::Decimal128(10, 2)),
        ("z", timestamp_ltz()),
        ("a", array_of(DataType::Utf8)),
    ]);
    let input = [
        r#"{"s":"a-b","m":100,"z":"2026-01-02 03:04:05Z","a":["x",null,"y"]}"#,
        r#"{"s":"abcdefghijklmnopqrstuvwxyz","m":-7.5}"#,
        r#"{"s":"q\"\\"}"#,
    ];
    let rows = decode(&layout(schema.clone(), json()), input).batch.rows;
    let wanted = [r#"a-b,1E+2,"2026-01-02 03:04:05Z",x;;y"#, r#""abcdefghijklmnopqrstuvwxyz",-7.5,,"#, r#""q""\",,,"#];
    assert_eq!(written(&csv(&schema, |_| {}), &rows), wanted);
}

#[test]
fn a_bad_record_says_why_and_an_unread_field_is_not_checked() {
    let mut layout = csv(&schema(&[("id", DataType::Int32), ("unread", DataType::Int32)]), |_| {});
    layout.schema = schema(&[("id", DataType::Int32)]);
    layout.value.fields.pop();
    let records =
        ["id,unread", "1,\"x\ny\"", ",2", "", "3,4,5", "6,7\r8,9", "\"1\"x,2", "1;2", "1,\"open\n2,3", "1.0,2"];
    let Decoded { batch, failures } = decode(&layout, records);
    assert_eq!(shown(&batch.rows), [r#"{"id":1}"#]);
    let wanted = [
        (0, "has no header"),
        (2, "'csv.null-literal'"),
        (3, "the line is empty"),
        (4, "expected 2 fields"),
        (5, "a CR stands"),
        (6, "after a closing quote"),
        (7, "'csv.field-delimiter'"),
        (8, "never closed"),
        (9, "expected INT"),
    ];
    assert_eq!(failures.len(), wanted.len(), "{failures:?}");
    for ((line, reason), (wanted_line, part)) in failures.iter().zip(wanted) {
        assert!(*line == wanted_line && reason.contains(part), "{line}: {reason}");
    }
}
