//! The schema that Kafka Connect puts beside each payload, and the decimals that it writes as Base64.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::read::push_token;
use super::scanner::{Expected, Scanner};
use crate::column::{Column, Mismatch};
use crate::encoding::{Encoding, Encodings};
use crate::epoch::{Semantic, TimestampUnits};
use crate::number::{MAX_DECIMAL_BYTES, integer_text};
use crate::spec::{DebeziumOptions, RecordPart};

/// A topic has one schema for each table in it, and two while a table's change reaches its partitions.
const MAX_REMEMBERED_SCHEMAS: usize = 32;
/// A longer schema is parsed for every record.
const MAX_REMEMBERED_BYTES: usize = 1 << 20;

/// The encodings of a table's columns, with and without a schema.
pub(super) struct Schemas {
    columns: SchemaRef,
    fields: Vec<(usize, String)>,
    units: TimestampUnits,
    options: DebeziumOptions,
    by_options: Arc<Encodings>,
    /// By their JSON text, the latest first.
    remembered: Vec<(Box<[u8]>, Arc<Encodings>)>,
    applied: Option<Arc<Encodings>>,
}

impl Schemas {
    pub(super) fn new(columns: &SchemaRef, part: &RecordPart, options: &DebeziumOptions) -> Self {
        let encoding = |path: &str, data_type: &DataType| by_options(&part.units, options, path, data_type);
        Self {
            columns: columns.clone(),
            fields: part.fields.clone(),
            units: part.units.clone(),
            options: options.clone(),
            by_options: Arc::new(Encodings::new(columns, &part.fields, encoding)),
            remembered: Vec::new(),
            applied: None,
        }
    }

    /// Moves past a schema, which is an object. One that was seen before costs a comparison of bytes.
    pub(super) fn read(&mut self, scanner: &mut Scanner) -> Result<Arc<Encodings>, Expected> {
        if let Some(place) = self.remembered.iter().position(|(text, _)| scanner.rest().starts_with(text)) {
            self.remembered[..=place].rotate_right(1);
            let (text, encodings) = &self.remembered[0];
            scanner.at += text.len();
            return Ok(encodings.clone());
        }
        let start = scanner.at;
        scanner.skip_value()?;
        let text = scanner.since(start);
        let encodings = Arc::new(self.declared_by(&serde_json::from_slice(text).unwrap_or_default()));
        if text.len() <= MAX_REMEMBERED_BYTES {
            self.remembered.truncate(MAX_REMEMBERED_SCHEMAS - 1);
            self.remembered.insert(0, (text.into(), encodings.clone()));
        }
        Ok(encodings)
    }

    /// Readies the columns for a change that has this schema, or none.
    pub(super) fn apply(&mut self, declared: Option<&Arc<Encodings>>, columns: &mut [Column]) {
        let wanted = declared.unwrap_or(&self.by_options);
        if !self.applied.as_ref().is_some_and(|applied| Arc::ptr_eq(applied, wanted)) {
            wanted.apply(columns);
            self.applied = Some(wanted.clone());
        }
    }

    fn declared_by(&self, envelope: &Value) -> Encodings {
        let (before, after) = (field(envelope, "before"), field(envelope, "after"));
        let mut described = HashMap::new();
        for (column, name) in &self.fields {
            let schema = field(if after.is_null() { before } else { after }, name);
            describe(schema, name, self.columns.field(*column).data_type(), &mut described);
        }
        Encodings::new(&self.columns, &self.fields, |path, data_type| {
            let fallback = by_options(&self.units, &self.options, path, data_type);
            let Some(schema) = described.get(path) else { return fallback };
            let scale = &schema["parameters"]["scale"];
            let scale = scale.as_str().map_or_else(|| scale.to_string(), String::from).parse().ok();
            let semantic = schema["name"].as_str().and_then(|name| Semantic::named(name, scale));
            let is_decimal = matches!(semantic, Some(Semantic::Decimal { .. } | Semantic::VariableScaleDecimal));
            if data_type.is_numeric() {
                Encoding { semantic: semantic.filter(|_| is_decimal), remedy: None }
            } else if data_type.is_temporal() && semantic.is_some() && !is_decimal {
                Encoding { semantic, remedy: None }
            } else {
                fallback
            }
        })
    }
}

fn by_options(units: &TimestampUnits, options: &DebeziumOptions, path: &str, data_type: &DataType) -> Encoding {
    let option = format!("'{}decimal-encoding' = 'base64'", options.prefix);
    let (semantic, remedy) = match *data_type {
        DataType::Decimal128(_, scale) if options.base64_decimals => {
            (Some(Semantic::Decimal { scale: scale.into() }), format!("with {option}, text must be Base64"))
        }
        DataType::Decimal128(..) | DataType::Float32 | DataType::Float64 => (
            None,
            format!(
                "if it is a decimal in Base64, declare a DECIMAL with the database's scale and set {option}, \
                 or give Debezium decimal.handling.mode=string"
            ),
        ),
        _ => return Encoding::by_options(units, path, data_type),
    };
    Encoding { semantic, remedy: Some(remedy.into()) }
}

/// The schema of a struct's field, or null.
fn field<'a>(schema: &'a Value, name: &str) -> &'a Value {
    schema["fields"].as_array().into_iter().flatten().find(|field| field["field"] == name).unwrap_or(&Value::Null)
}

/// Finds the schema of each single value in a column.
fn describe<'a>(schema: &'a Value, path: &str, data_type: &DataType, found: &mut HashMap<String, &'a Value>) {
    match data_type {
        _ if schema.is_null() => {}
        DataType::Struct(fields) => fields.iter().for_each(|inner| {
            describe(field(schema, inner.name()), &format!("{path}.{}", inner.name()), inner.data_type(), found);
        }),
        DataType::List(item) => describe(&schema["items"], path, item.data_type(), found),
        DataType::Map(entry, _) => {
            if let DataType::Struct(parts) = entry.data_type()
                && let Some(values) = parts.last()
            {
                describe(&schema["values"], path, values.data_type(), found);
            }
        }
        _ => _ = found.insert(path.into(), schema),
    }
}

/// Appends the decimal whose digits are the big-endian two's complement number in `base64`.
#[inline(never)]
pub(super) fn push_base64_decimal(column: &mut Column, base64: &[u8], scale: i32) -> Result<(), Mismatch> {
    let bytes = BASE64_STANDARD.decode(base64).or(Err(Mismatch::Type))?;
    if bytes.len() > MAX_DECIMAL_BYTES {
        return Err(Mismatch::Range);
    }
    let mut text = integer_text(bytes).ok_or(Mismatch::Type)?;
    if scale != 0 {
        text.push('e');
        text.push_str(itoa::Buffer::new().format(-i64::from(scale)));
    }
    push_token(column, text.as_bytes())
}

/// Appends an object such as `{"scale":2,"value":"BNI="}`.
pub(super) fn push_scaled_decimal(column: &mut Column, object: &[u8]) -> Result<(), Mismatch> {
    let object: Value = serde_json::from_slice(object).or(Err(Mismatch::Type))?;
    let scale = object["scale"].as_i64().and_then(|scale| scale.try_into().ok());
    let (base64, scale) = object["value"].as_str().zip(scale).ok_or(Mismatch::Type)?;
    push_base64_decimal(column, base64.as_bytes(), scale)
}
