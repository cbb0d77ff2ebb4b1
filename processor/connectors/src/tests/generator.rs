//! The `datagen` connector.

use std::collections::BTreeSet;

use super::*;

fn generator(data_type: DataType, field: FieldGenerator) -> Result<Generator, String> {
    let schema = schema(&[("v", data_type)]);
    Generator::new(&GeneratorSpec { schema, fields: vec![field], rows_per_second: 1, rows: None }, 7)
}

fn between(min: &str, max: &str) -> FieldGenerator {
    FieldGenerator::Random(RandomField { min: Some(min.into()), max: Some(max.into()), ..Default::default() })
}

fn distinct(data_type: DataType, field: FieldGenerator) -> Vec<String> {
    let rows = shown(&generator(data_type, field).unwrap().rows(0, 500, 1_000));
    rows.iter().map(|row| row[5..row.len() - 1].to_string()).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn a_sequence_goes_on_from_the_first_row() {
    let rows = |data_type| shown(&generator(data_type, FieldGenerator::Sequence { start: -1 }).unwrap().rows(10, 2, 0));
    assert_eq!(rows(DataType::Int8), [r#"{"v":9}"#, r#"{"v":10}"#]);
    assert_eq!(rows(DataType::Utf8), [r#"{"v":"9"}"#, r#"{"v":"10"}"#]);
}

#[test]
fn random_values_fill_their_bounds() {
    assert_eq!(distinct(DataType::Int64, between("1", "3")), ["1", "2", "3"]);
    assert_eq!(distinct(DataType::Decimal128(3, 1), between("0.9", "1.1")), ["0.9", "1.0", "1.1"]);
    assert_eq!(distinct(DataType::Float64, between("2.5", "2.5")), ["2.5"]);
    let recent = RandomField { max_past_ms: 1, null_rate: 0.5, ..Default::default() };
    assert_eq!(distinct(TIME, FieldGenerator::Random(recent)), [r#""00:00:00.999""#, r#""00:00:01""#, "null"]);
    let short = RandomField { length: Some(1), ..Default::default() };
    assert_eq!(distinct(DataType::Utf8, FieldGenerator::Random(short)).len(), 16);
}

#[test]
fn rows_do_not_depend_on_the_split_into_batches() {
    let generator = generator(DataType::Utf8, FieldGenerator::Random(RandomField::default())).unwrap();
    assert_eq!(generator.rows(0, 20, 0).slice(15, 5), generator.rows(15, 5, 0));
}

#[test]
fn impossible_options_are_refused() {
    let huge = FieldGenerator::Random(RandomField { length: Some(usize::MAX), ..Default::default() });
    for (data_type, field, wanted) in [
        (DataType::Int8, between("1", "300"), "cannot generate `v`: max '300' is not a value"),
        (DataType::Int8, between("2", "1"), "min is greater than max"),
        (DataType::Float64, between("NaN", "1"), "min 'NaN'"),
        (DataType::Utf8, huge, "65536 at most"),
        (DataType::Boolean, FieldGenerator::Sequence { start: 0 }, "not BOOLEAN"),
    ] {
        let reason = generator(data_type, field).err().unwrap();
        assert!(reason.contains(wanted), "{reason}");
    }
}

#[test]
fn large_rows_make_short_batches_or_are_refused() {
    let nested = |depth| (0..depth).fold(DataType::Utf8, |item, _| DataType::new_list(item, true));
    let of_depth = |depth| generator(nested(depth), FieldGenerator::Random(RandomField::default()));
    assert_eq!(of_depth(10).unwrap().batch_rows(), 1);
    assert!(of_depth(31).err().unwrap().contains("8 MiB at most"));
}
