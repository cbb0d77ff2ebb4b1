//! Rows as a processor sends them, and their order. A number stays the text that it came as.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;
use serde_json::value::RawValue;

pub(super) struct Row<'a>(HashMap<String, &'a RawValue>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cell {
    Null,
    Number(String),
    /// A string, or the JSON of anything else.
    Text(String),
}

impl<'a> Row<'a> {
    pub(super) fn parse(json: &'a str) -> Result<Self> {
        Ok(Self(serde_json::from_str(json)?))
    }

    pub(super) fn json(&self, column: &str) -> &'a str {
        self.0.get(column).map_or("null", |value| value.get())
    }

    pub(super) fn cell(&self, column: &str) -> Cell {
        match self.json(column) {
            "null" => Cell::Null,
            json if json.starts_with(|first: char| first == '-' || first.is_ascii_digit()) => Cell::Number(json.into()),
            json => Cell::Text(serde_json::from_str(json).unwrap_or_else(|_| json.into())),
        }
    }
}

impl Cell {
    pub(super) fn text(&self) -> &str {
        match self {
            Self::Null => "NULL",
            Self::Number(text) | Self::Text(text) => text,
        }
    }

    pub(super) fn shortened(self, most_chars: usize) -> Self {
        match self {
            Self::Text(text) if text.len() > most_chars => Self::Text(text.chars().take(most_chars).collect()),
            other => other,
        }
    }
}

/// The columns of a result, and what identifies and orders its rows.
pub(crate) struct Shape {
    pub(super) columns: Vec<String>,
    pub(super) key: Option<Vec<String>>,
    order: Vec<SortKey>,
}

#[derive(Default)]
struct SortKey {
    column: String,
    descending: bool,
    nulls_last: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    NullFirst,
    Rising(Sortable),
    Falling(Reverse<Sortable>),
    NullLast,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sortable {
    Negative(Reverse<Magnitude>),
    Positive(Magnitude),
    Text(String),
}

/// The bits of the nearest double. Numbers that share one have one scale, so their lengths and digits tell them apart.
type Magnitude = (u64, usize, String);

impl Shape {
    /// From a view's description, or a query's `columns` event.
    pub(crate) fn of(description: &Value) -> Self {
        let names = |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).ok();
        let order = description["order"].as_array().into_iter().flatten().map(|key| SortKey {
            column: key["column"].as_str().unwrap_or_default().into(),
            descending: key["descending"] == true,
            nulls_last: key["nulls_first"] == false,
        });
        let columns = names(&description["columns"]).unwrap_or_default();
        Self { columns, key: names(&description["key"]), order: order.collect() }
    }

    pub(super) fn is_sorted(&self) -> bool {
        !self.order.is_empty()
    }

    /// By the `ORDER BY` and then by the key, of whose texts only the first `most_chars` count.
    pub(super) fn rank(&self, row: &Row<'_>, most_chars: usize) -> Vec<Rank> {
        let rank = |column: &str, key: &SortKey| {
            let magnitude = |digits: &str| (digits.parse().map_or(0, f64::to_bits), digits.len(), digits.to_owned());
            let value = match row.cell(column).shortened(most_chars) {
                Cell::Null => return if key.nulls_last { Rank::NullLast } else { Rank::NullFirst },
                Cell::Text(text) => Sortable::Text(text),
                Cell::Number(text) => match text.strip_prefix('-') {
                    Some(digits) => Sortable::Negative(Reverse(magnitude(digits))),
                    None => Sortable::Positive(magnitude(&text)),
                },
            };
            if key.descending { Rank::Falling(Reverse(value)) } else { Rank::Rising(value) }
        };
        let by_key = self.key.iter().flatten().map(|column| rank(column, &SortKey::default()));
        self.order.iter().map(|key| rank(&key.column, key)).chain(by_key).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_that_a_double_cannot_tell_apart_are_still_in_order() {
        let shape = Shape::of(&json!({"columns": ["n"], "key": ["n"]}));
        let rising = "null -9007199254740993 -9007199254740992 -2.5 0 1.0E-3 9 10 99999999999999999.98 \
                      99999999999999999.99 100000000000000000.00";
        let rank = |number| shape.rank(&Row::parse(&format!("{{\"n\": {number}}}")).unwrap(), usize::MAX);
        assert!(rising.split(' ').map(rank).is_sorted_by(|a, b| a < b));
    }
}
