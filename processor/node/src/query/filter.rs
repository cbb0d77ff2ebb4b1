//! A condition on one column, as a range of encoded values. Those compare as the values do, and none begins another.

use arrow::datatypes::DataType;
use trift_connectors::parse_text;
use trift_dataflow::{View, encode_rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    AtLeast,
    Below,
    StartsWith,
}

#[derive(Clone, Debug)]
pub(crate) struct Condition {
    pub(crate) column: String,
    pub(crate) comparison: Comparison,
    pub(crate) value: String,
}

pub(super) struct Filter {
    pub(super) column: usize,
    pub(super) least: Vec<u8>,
    /// Exclusive.
    pub(super) end: Option<Vec<u8>>,
    is_one_value: bool,
}

/// Above NULL, and below every value.
const NOT_NULL: [u8; 1] = [1];
const STRING_END: [u8; 2] = [0, 0];

impl Filter {
    pub(super) fn new(view: &View, Condition { column: name, comparison, value }: &Condition) -> Result<Self, String> {
        let (column, field) = view.schema.column_with_name(name).ok_or_else(|| {
            let known: Vec<_> = view.schema.fields().iter().map(|field| field.name().as_str()).collect();
            format!("view `{}` has no column `{name}`. Its columns are: {}", view.name, known.join(", "))
        })?;
        if *comparison == Comparison::StartsWith && *field.data_type() != DataType::Utf8 {
            return Err(format!("column `{name}` is no STRING, so it has no prefix: use `from.` and `to.`"));
        }
        let value = parse_text(field.data_type(), value).map_err(|reason| format!("column `{name}`: {reason}"))?;
        let encoded = encode_rows(&[value], 1).map_err(|error| error.to_string())?.value(0).to_vec();
        let starting_with = |prefix: &[u8]| (prefix.to_vec(), after_all_with(prefix));
        let (least, end) = match comparison {
            Comparison::Equal => starting_with(&encoded),
            Comparison::StartsWith => starting_with(encoded.strip_suffix(&STRING_END).unwrap_or(&encoded)),
            Comparison::AtLeast => (encoded, None),
            Comparison::Below => (NOT_NULL.to_vec(), Some(encoded)),
        };
        Ok(Self { column, least, end, is_one_value: *comparison == Comparison::Equal })
    }

    pub(super) fn only_value(&self) -> Option<&[u8]> {
        self.is_one_value.then_some(&self.least)
    }

    pub(super) fn admits(&self, encoded: &[u8]) -> bool {
        *encoded >= *self.least && self.end.as_deref().is_none_or(|end| encoded < end)
    }
}

fn after_all_with(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte < u8::MAX)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;
    use arrow::datatypes::{Field, Schema};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use trift_dataflow::OperatorId;

    use super::*;

    fn text() -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(vec!['\0', '\u{1}', 'a', 'é']), 0..4).prop_map(String::from_iter)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_range_of_bytes_admits_what_its_condition_does(value in text(), cell in prop::option::of(text())) {
            let schema = Arc::new(Schema::new(vec![Field::new("c", DataType::Utf8, true)]));
            let view = View { name: "v".into(), operator: OperatorId(0), schema, key: None };
            let encoded = encode_rows(&[Arc::new(StringArray::from(vec![cell.clone()]))], 1).unwrap();
            for (comparison, expected) in [
                (Comparison::Equal, cell.as_ref().is_some_and(|cell| *cell == value)),
                (Comparison::AtLeast, cell.as_ref().is_some_and(|cell| *cell >= value)),
                (Comparison::Below, cell.as_ref().is_some_and(|cell| *cell < value)),
                (Comparison::StartsWith, cell.as_ref().is_some_and(|cell| cell.starts_with(&value))),
            ] {
                let filter = Filter::new(&view, &Condition { column: "c".into(), comparison, value: value.clone() }).unwrap();
                prop_assert_eq!(filter.admits(encoded.value(0)), expected, "{:?}", comparison);
            }
        }
    }
}
