//! Keys, metadata, deletions and the raw format.

use super::*;

fn keyed(upsert: bool) -> RecordLayout {
    let schema = schema(&[("id", DataType::Int32), ("region", DataType::Utf8), ("n", DataType::Int32)]);
    let (key, value) = (Some(part(&schema, json(), [0, 1])), part(&schema, json(), [0, 2]));
    RecordLayout { schema, key, value, metadata: Vec::new(), upsert }
}

fn push_all(layout: &RecordLayout, records: &[(Option<&str>, Option<&str>)]) -> Decoded {
    let mut decoder = Decoder::new(layout);
    for (key, value) in records {
        decoder.push(&Record { key: key.map(str::as_bytes), value: value.map(str::as_bytes), ..Record::default() });
    }
    decoder.finish()
}

const KEY: Option<&str> = Some(r#"{"id": 1, "region": "north"}"#);
const VALUE: Option<&str> = Some(r#"{"id": 2, "n": 5}"#);

#[test]
fn the_value_wins_over_the_key_and_an_empty_record_is_skipped() {
    let decoded = push_all(&keyed(false), &[(KEY, VALUE), (KEY, None), (Some("{"), VALUE), (None, VALUE)]);
    assert_eq!(shown(&decoded.batch.rows), [r#"{"id":2,"region":"north","n":5}"#, r#"{"id":2,"region":null,"n":5}"#]);
    assert_eq!(origins(&decoded), [0, 3]);
    assert!(matches!(&decoded.failures[..], [(2, reason)] if reason.starts_with("in the key, not valid JSON")));
    assert!(decoded.batch.weights.is_none());
}

#[test]
fn a_deletion_is_a_key_of_negative_weight_in_both_directions() {
    let decoded = push_all(&keyed(true), &[(KEY, VALUE), (None, None), (KEY, None)]);
    assert_eq!(shown(&decoded.batch.rows)[1], r#"{"id":1,"region":"north","n":null}"#);
    assert_eq!(decoded.batch.weights.as_deref(), Some(&[1, -1][..]));
    assert_eq!(decoded.failures[0].0, 1);
    let records = encode(&keyed(true), &decoded.batch);
    assert_eq!(records[0].1.as_deref(), Some(&br#"{"id":2,"n":5}"#[..]));
    assert_eq!(records[1], (Some(br#"{"id":1,"region":"north"}"#.to_vec()), None));
}

#[test]
fn a_weight_repeats_an_appended_record_but_not_an_upsert() {
    let batch = Batch { weights: Some(vec![3].into()), ..push_all(&keyed(false), &[(KEY, VALUE)]).batch };
    assert_eq!([false, true].map(|upsert| encode(&keyed(upsert), &batch).len()), [3, 1]);
}

#[test]
fn metadata_comes_from_the_record_and_numbering_restarts() {
    use RecordMetadata::{Offset, Partition, Timestamp, Topic};
    let schema =
        schema(&[("t", DataType::Utf8), ("p", DataType::Int32), ("o", DataType::Int64), ("at", timestamp_ltz())]);
    let metadata = [Topic, Partition, Offset, Timestamp].into_iter().enumerate().collect();
    let layout = RecordLayout { value: part(&schema, json(), []), metadata, ..layout(schema, json()) };
    let mut decoder = Decoder::new(&layout);
    for (timestamp_ms, at) in [(Some(1_500), r#""1970-01-01 00:00:01.5Z""#), (None, "null")] {
        decoder.push(&Record {
            value: Some(b"{}"),
            topic: "in",
            partition: 2,
            offset: 7,
            timestamp_ms,
            ..Record::default()
        });
        let decoded = decoder.finish();
        assert_eq!(shown(&decoded.batch.rows), [format!(r#"{{"t":"in","p":2,"o":7,"at":{at}}}"#)]);
        assert_eq!(origins(&decoded), [0]);
    }
}

fn raw(data_type: DataType, little_endian: bool) -> RecordLayout {
    layout(schema(&[("v", data_type)]), Format::Raw(RawOptions { little_endian }))
}

#[test]
fn raw_text_is_untouched_but_must_be_utf8() {
    let decoded = decode(&raw(DataType::Utf8, false), [&b" a "[..], b"", b"caf\xE9"]);
    assert_eq!(shown(&decoded.batch.rows), [r#"{"v":" a "}"#, r#"{"v":""}"#]);
    assert!(decoded.failures[0].1.starts_with("field `v`: not UTF-8 at byte 4"));
}

#[test]
fn raw_numbers_have_a_width_and_a_byte_order() {
    let read = |little_endian| decode(&raw(DataType::Int16, little_endian), [&[0xFF, 0x01][..], &[1]]);
    assert_eq!(shown(&read(false).batch.rows), [r#"{"v":-255}"#]);
    assert_eq!(shown(&read(true).batch.rows), [r#"{"v":511}"#]);
    assert!(read(true).failures[0].1.contains("a raw SMALLINT is 2 bytes"));
}

#[test]
fn raw_values_survive_a_round_trip() {
    use DataType::{Binary, Boolean, Float32, Float64, Int8, Int16, Int32, Int64, Utf8};
    for data_type in [Binary, Boolean, Float32, Float64, Int8, Int16, Int32, Int64, Utf8] {
        for layout in [false, true].map(|little_endian| raw(data_type.clone(), little_endian)) {
            let rows = random_rows(&layout.schema, 5, 50);
            let values = encode(&layout, &Batch::insertions(rows.clone())).into_iter().filter_map(|(_, value)| value);
            let present = shown(&rows).into_iter().filter(|row| row != r#"{"v":null}"#);
            assert_eq!(shown(&decode(&layout, values).batch.rows), present.collect::<Vec<_>>());
        }
    }
}
