//! A record's timestamp and headers as columns, in both directions.

use std::collections::HashSet;

use arrow::array::RecordBatch;

use crate::cells::{Cell, Cells};
use crate::column::{Column, Mismatch, Values};
use crate::spec::RecordMetadata;

/// Of two headers with one name the last counts, as in Flink.
pub(crate) fn push_headers(column: &mut Column, headers: &[(&[u8], Option<&[u8]>)]) -> Result<(), Mismatch> {
    let Values::Collection(_, entries) = &mut column.values else { return Err(Mismatch::Type) };
    let mut seen = HashSet::new();
    let named = headers.iter().rev().map(|(name, value)| (String::from_utf8_lossy(name), value));
    let latest: Vec<_> = named.filter(|(name, _)| seen.insert(name.clone())).collect();
    for (name, value) in latest.into_iter().rev() {
        let Values::Row(parts) = &mut entries.values else { return Err(Mismatch::Type) };
        parts[0].push_text(name.as_bytes())?;
        match (value, &mut parts[1].values) {
            (Some(value), Values::Binary(_, bytes)) => {
                bytes.extend_from_slice(value);
                parts[1].close_value()?;
            }
            _ => parts[1].push_null(),
        }
        entries.close_value()?;
    }
    column.close_value()
}

/// The metadata columns of a batch that goes to a topic.
pub struct WrittenMetadata {
    timestamps: Option<Cells>,
    headers: Option<Cells>,
}

impl WrittenMetadata {
    pub fn new(metadata: &[(usize, RecordMetadata)], rows: &RecordBatch) -> Self {
        let cells =
            |wanted| metadata.iter().find(|(_, key)| *key == wanted).map(|(at, _)| Cells::new(rows.column(*at)));
        Self { timestamps: cells(RecordMetadata::Timestamp), headers: cells(RecordMetadata::Headers) }
    }

    pub fn timestamp_ms(&self, row: usize) -> Option<i64> {
        match self.timestamps.as_ref()?.get(row) {
            Cell::Timestamp { ticks, .. } => Some(ticks),
            _ => None,
        }
    }

    pub fn headers(&self, row: usize) -> Vec<(String, Option<Vec<u8>>)> {
        let Some(Cell::Map { keys, values, range }) = self.headers.as_ref().map(|headers| headers.get(row)) else {
            return Vec::new();
        };
        let bytes = |cell| if let Cell::Text(bytes) | Cell::Binary(bytes) = cell { Some(bytes) } else { None };
        let header = |entry| {
            Some((String::from_utf8_lossy(bytes(keys.get(entry))?).into(), bytes(values.get(entry)).map(Vec::from)))
        };
        range.filter_map(header).collect()
    }
}
