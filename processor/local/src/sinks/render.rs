//! A batch as lines of text, in the form that its sink takes.

use arrow::datatypes::{DataType, Schema};
use trift_connectors::{Encoder, JsonRows, PartFiles, SinkSpec, print_lines};
use trift_dataflow::Batch;

use super::table;
use crate::OutputFormat;

pub(crate) enum Renderer {
    Nothing,
    Results(OutputFormat),
    Print(Option<String>),
    File(Box<Encoder>),
    /// Its sink has a use for no lines.
    Rows,
}

pub(crate) enum Rendered {
    Text(Vec<u8>),
    Rows(Batch),
}

impl Renderer {
    pub(crate) fn new(spec: &SinkSpec, format: OutputFormat) -> Self {
        match spec {
            SinkSpec::Results => Self::Results(format),
            SinkSpec::Print { prefix, .. } => Self::Print(prefix.clone()),
            SinkSpec::Files { layout, .. } if PartFiles::takes_lines(layout) => {
                Self::File(Box::new(Encoder::new(layout)))
            }
            SinkSpec::Files { .. } | SinkSpec::Topic { .. } => Self::Rows,
            SinkSpec::Discard => Self::Nothing,
        }
    }

    /// The batch has no retractions.
    pub(crate) fn render(&mut self, batch: &Batch) -> Rendered {
        let mut text = Vec::new();
        match self {
            Self::Nothing => {}
            Self::Rows => return Rendered::Rows(batch.clone()),
            Self::Results(format) => write_results(batch, *format, &mut text),
            Self::Print(prefix) => print_lines(batch, prefix.as_deref(), &mut text),
            Self::File(encoder) => encoder.encode(batch, |row, _, value| {
                text.extend_from_slice(value.unwrap_or_default());
                text.push(b'\n');
                reserve_for_the_rest(row, batch, &mut text);
            }),
        }
        Rendered::Text(text)
    }
}

/// Sizes the buffer by the first rows, which spares most of the copies that growing it would take.
fn reserve_for_the_rest(row: usize, batch: &Batch, text: &mut Vec<u8>) {
    const SAMPLE_ROWS: usize = 16;
    const MAX_GUESS_BYTES: usize = 4 << 20;
    if row + 1 == SAMPLE_ROWS {
        text.reserve((text.len() * batch.len() / (SAMPLE_ROWS - 2)).min(MAX_GUESS_BYTES));
    }
}

fn write_results(batch: &Batch, format: OutputFormat, out: &mut Vec<u8>) {
    let (json, fields) = (JsonRows::new(&batch.rows), batch.rows.schema_ref().fields());
    let mut value = Vec::new();
    for row in 0..batch.len() {
        for _ in 0..batch.weight(row) {
            if format == OutputFormat::Jsonl {
                json.write_row(row, out);
            } else {
                for (column, field) in fields.iter().enumerate() {
                    value.clear();
                    let value = json.write_text(row, column, &mut value).then_some(value.as_slice());
                    match format {
                        OutputFormat::Csv => write_csv_cell(column, value, is_free_text(field.data_type()), out),
                        _ => table::write_cell(column, value, out),
                    }
                }
            }
            out.push(b'\n');
        }
        reserve_for_the_rest(row, batch, out);
    }
}

fn is_free_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::Binary) || data_type.is_nested()
}

pub(super) fn write_csv_header(schema: &Schema, out: &mut Vec<u8>) {
    for (column, field) in schema.fields().iter().enumerate() {
        write_csv_cell(column, Some(field.name().as_bytes()), true, out);
    }
    out.push(b'\n');
}

/// NULL is nothing at all, and so differs from `""`.
fn write_csv_cell(column: usize, value: Option<&[u8]>, is_free_text: bool, out: &mut Vec<u8>) {
    out.extend((column > 0).then_some(b','));
    let Some(value) = value else { return };
    let is_word = value.first().is_some_and(|first| first.is_ascii_alphabetic() || !first.is_ascii())
        && !value.iter().any(|byte| matches!(byte, b',' | b';' | b'"' | ..b' '));
    if !is_free_text || is_word {
        return out.extend_from_slice(value);
    }
    out.push(b'"');
    // A spreadsheet would run such text as a formula, quoted or not.
    if matches!(value.trim_ascii_start(), [b'=' | b'+' | b'-' | b'@', ..]) || matches!(value, [b'\t' | b'\r', ..]) {
        out.push(b'\'');
    }
    for &byte in value {
        out.extend((byte == b'"').then_some(b'"'));
        out.push(byte);
    }
    out.push(b'"');
}
