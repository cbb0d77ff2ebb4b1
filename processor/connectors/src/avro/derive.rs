//! The schema that Flink gives a table's columns.

use std::collections::HashSet;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use serde_json::{Value, json};

use super::compile::map_values;
use crate::column::type_name;

const NAMESPACE: &str = "org.apache.flink.avro.generated";
const NAME: &str = "record";

pub(super) fn derive_schema(columns: &Fields, is_debezium: bool) -> Result<String, String> {
    let mut names = Names::default();
    if !is_debezium {
        return Ok(names.record(columns, NAME)?.to_string());
    }
    let image = |name| Field::new(name, DataType::Struct(columns.clone()), true);
    let envelope = Fields::from(vec![image("before"), image("after"), Field::new("op", DataType::Utf8, true)]);
    Ok(json!(["null", names.record(&envelope, NAME)?]).to_string())
}

/// Of the records so far.
#[derive(Default)]
struct Names(HashSet<String>);

impl Names {
    fn record(&mut self, fields: &Fields, name: &str) -> Result<Value, String> {
        // `a_b` and the `b` of `a` would be namesakes.
        let mut own = name.to_owned();
        if self.0.contains(name) {
            own = format!("{name}_{}", self.0.len());
        }
        while !self.0.insert(own.clone()) {
            own.push('_');
        }
        let mut record = json!({"type": "record", "name": own});
        if name == NAME {
            record["namespace"] = NAMESPACE.into();
        }
        record["fields"] = fields.iter().map(|field| self.field(field, &own)).collect::<Result<_, _>>()?;
        Ok(record)
    }

    fn field(&mut self, field: &Field, record: &str) -> Result<Value, String> {
        let name = field.name();
        let is_legal = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        if !is_legal {
            return Err(format!("`{name}` is no Avro name, which has ASCII letters, `_`, and digits after the first"));
        }
        let ty = self.of(field.data_type(), &format!("{record}_{name}"))?;
        Ok(match field.is_nullable() {
            true => json!({"name": name, "type": ["null", ty], "default": null}),
            false => json!({"name": name, "type": ty}),
        })
    }

    fn of(&mut self, data_type: &DataType, name: &str) -> Result<Value, String> {
        let logical = |ty: &str, logical: &str| json!({"type": ty, "logicalType": logical});
        Ok(match (data_type, map_values(data_type)) {
            (DataType::Boolean, _) => "boolean".into(),
            (DataType::Int8 | DataType::Int16 | DataType::Int32, _) => "int".into(),
            (DataType::Int64, _) => "long".into(),
            (DataType::Float32, _) => "float".into(),
            (DataType::Float64, _) => "double".into(),
            (DataType::Utf8, _) => "string".into(),
            (DataType::Binary, _) => "bytes".into(),
            (DataType::Decimal128(precision, scale), _) => {
                json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
            }
            (DataType::Date32, _) => logical("int", "date"),
            (DataType::Time32(_), _) => logical("int", "time-millis"),
            (DataType::Timestamp(TimeUnit::Nanosecond, _), _) => logical("long", "timestamp-nanos"),
            (DataType::Timestamp(TimeUnit::Microsecond, _), _) => logical("long", "timestamp-micros"),
            (DataType::Timestamp(..), _) => logical("long", "timestamp-millis"),
            (DataType::List(item), _) => json!({"type": "array", "items": ["null", self.of(item.data_type(), name)?]}),
            (_, Some(values)) => json!({"type": "map", "values": ["null", self.of(values, name)?]}),
            (DataType::Struct(fields), _) => self.record(fields, name)?,
            (other, _) => return Err(format!("Avro has no type for this {}", type_name(other))),
        })
    }
}
