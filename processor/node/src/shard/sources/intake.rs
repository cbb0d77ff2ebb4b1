//! Counts what a decoder gives, a batch at a time.

use std::collections::BTreeSet;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Fields;
use serde_json::Value;
use trift_connectors::Decoded;
use trift_dataflow::Counts;

use crate::job::Intake;
use crate::shard::outbox::Origins;

const MAX_SAMPLE_BYTES: usize = 64 << 10;
const MAX_SAMPLE_FIELDS: usize = 200;
const MAX_FIELD_NAME_BYTES: usize = 100;

pub(super) fn count(intake: &mut Intake, Decoded { batch, failures, .. }: &Decoded, origins: Origins<'_>) {
    let mut more = Intake {
        rows: batch.len() as u64,
        undecodable: failures.len() as u64,
        undecodable_sample: failures.first().map(|(_, reason)| Counts::sample_of(reason)),
        ..Intake::default()
    };
    if !batch.is_empty() && (intake.rows == 0 || !intake.null_columns.is_empty()) {
        find_nulls("", batch.rows.schema_ref().fields(), batch.rows.columns(), &mut more.null_columns);
    }
    if intake.rows == 0
        && !more.null_columns.is_empty()
        && let Some(record) = batch.origin(0).and_then(|origin| origins(origin).value)
        && record.len() <= MAX_SAMPLE_BYTES
        && let Ok(record) = serde_json::from_slice(record)
    {
        find_names(&record, &mut more.sample_fields);
    }
    intake.add(&more);
}

/// A NULL ROW's fields are listed with it, as another batch may have the ROW and still lack the field.
fn find_nulls(prefix: &str, fields: &Fields, columns: &[ArrayRef], found: &mut BTreeSet<String>) {
    for (field, column) in fields.iter().zip(columns) {
        if column.null_count() == column.len() {
            found.insert(format!("{prefix}{}", field.name()));
        }
        if let Some(row) = column.as_struct_opt() {
            find_nulls(&format!("{prefix}{}.", field.name()), row.fields(), row.columns(), found);
        }
    }
}

/// The parser has bounded the depth.
fn find_names(value: &Value, found: &mut BTreeSet<String>) {
    match value {
        Value::Array(elements) => elements.iter().take(1).for_each(|element| find_names(element, found)),
        Value::Object(fields) => {
            for (name, value) in fields {
                if found.len() < MAX_SAMPLE_FIELDS && name.len() <= MAX_FIELD_NAME_BYTES {
                    found.insert(name.clone());
                }
                find_names(value, found);
            }
        }
        _ => {}
    }
}
