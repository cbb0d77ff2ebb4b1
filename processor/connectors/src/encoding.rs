//! Tells columns what a table's options, or a record's own schema, declare about the values that they will be given.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};

use crate::column::{Column, Values};
use crate::epoch::{Semantic, TimestampUnits};

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Encoding {
    pub(crate) semantic: Option<Semantic>,
    /// For a value that cannot be read without a declaration.
    pub(crate) remedy: Option<Arc<str>>,
}

/// The values in a field that hold no others, each with its path: the field's name, then those of ROW fields, with
/// dots between. The elements of an ARRAY and the values of a MAP have the path of their collection.
pub fn single_values<'a>(name: &str, data_type: &'a DataType) -> Vec<(String, &'a DataType)> {
    match data_type {
        DataType::Struct(fields) => fields
            .iter()
            .flat_map(|field| single_values(&format!("{name}.{}", field.name()), field.data_type()))
            .collect(),
        DataType::List(item) => single_values(name, item.data_type()),
        DataType::Map(entry, _) => match entry.data_type() {
            DataType::Struct(parts) => parts.iter().flat_map(|part| single_values(name, part.data_type())).collect(),
            _ => Vec::new(),
        },
        _ => vec![(name.into(), data_type)],
    }
}

/// For some columns, the encodings of their [`single_values`].
#[derive(Clone, PartialEq)]
pub(crate) struct Encodings(Vec<(usize, Vec<Encoding>)>);

impl Encodings {
    pub(crate) fn new(schema: &Schema, fields: &[(usize, String)], of: impl Fn(&str, &DataType) -> Encoding) -> Self {
        let columns = fields.iter().map(|(column, name)| {
            let values = single_values(name, schema.field(*column).data_type());
            (*column, values.iter().map(|(path, data_type)| of(path, data_type)).collect())
        });
        Self(columns.collect())
    }

    pub(crate) fn apply(&self, columns: &mut [Column]) {
        for (column, encodings) in &self.0 {
            apply(&mut columns[*column], &mut encodings.iter());
        }
    }
}

fn apply(column: &mut Column, encodings: &mut std::slice::Iter<Encoding>) {
    match &mut column.values {
        Values::Row(fields) => fields.iter_mut().for_each(|field| apply(field, encodings)),
        Values::Collection(_, items) => apply(items, encodings),
        _ => column.encoding = encodings.next().cloned().unwrap_or_default(),
    }
}

impl Encoding {
    pub(crate) fn by_options(units: &TimestampUnits, path: &str, data_type: &DataType) -> Self {
        let semantic = match data_type {
            DataType::Time32(_) => Semantic::SinceMidnight,
            DataType::Date32 | DataType::Timestamp(..) => Semantic::SinceEpoch,
            _ => return Self::default(),
        };
        Self { semantic: units.of(path, data_type).map(semantic), remedy: Some(units.remedy(path, data_type).into()) }
    }
}
