//! A batch in, records out.

use arrow::array::RecordBatch;
use trift_dataflow::Batch;

use crate::cells::Cells;
use crate::csv::CsvWriter;
use crate::json::{ObjectWriter, Spelling, write_change};
use crate::raw;
use crate::spec::{DebeziumOptions, Format, RawOptions, RecordLayout, RecordPart};

pub struct Encoder {
    layout: RecordLayout,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Encoder {
    pub fn new(layout: &RecordLayout) -> Self {
        Self { layout: layout.clone(), key: Vec::new(), value: Vec::new() }
    }

    /// Calls `emit` with the row, the key and the value of each record. The batch has the layout's columns.
    ///
    /// In an upsert layout a row gives one record, which has no value if its weight is negative. In any other layout it
    /// gives as many as its weight, or with `debezium-json` as the size of its weight.
    pub fn encode(&mut self, batch: &Batch, mut emit: impl FnMut(usize, Option<&[u8]>, Option<&[u8]>)) {
        let key_writer = self.layout.key.as_ref().map(|key| PartWriter::new(key, &batch.rows));
        let value_writer = PartWriter::new(&self.layout.value, &batch.rows);
        for row in 0..batch.len() {
            let weight = batch.weight(row);
            let key = key_writer.as_ref().and_then(|writer| writer.write(row, weight, &mut self.key));
            let size = if matches!(value_writer, PartWriter::Debezium { .. }) { weight.abs() } else { weight };
            let value = if size > 0 { value_writer.write(row, weight, &mut self.value) } else { None };
            let copies = if self.layout.upsert { i64::from(weight != 0) } else { size };
            (0..copies).for_each(|_| emit(row, key, value));
        }
    }
}

enum PartWriter {
    Json(ObjectWriter),
    Raw(Option<Cells>, RawOptions),
    Csv(CsvWriter),
    Debezium { image: ObjectWriter, omit_nulls: bool },
}

impl PartWriter {
    fn new(part: &RecordPart, rows: &RecordBatch) -> Self {
        let mut fields = part.fields.iter().map(|(column, name)| (*column, name.as_str()));
        match &part.format {
            Format::Json(options) => Self::Json(ObjectWriter::new(rows, fields, Spelling::new(options), &part.units)),
            Format::Csv(options) => {
                let columns = fields.map(|(column, name)| Cells::with_units(rows.column(column), name, &part.units));
                Self::Csv(CsvWriter::new(columns.collect(), options))
            }
            Format::Debezium(DebeziumOptions { json, .. }) => Self::Debezium {
                image: ObjectWriter::new(rows, fields, Spelling::new(json), &part.units),
                omit_nulls: json.omit_null_fields,
            },
            Format::Raw(options) => {
                Self::Raw(fields.next().map(|(column, _)| Cells::new(rows.column(column))), options.clone())
            }
        }
    }

    fn write<'a>(&'a self, row: usize, weight: i64, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        buffer.clear();
        match self {
            Self::Json(object) => object.write(row, buffer),
            Self::Csv(csv) => csv.write(row, buffer),
            Self::Debezium { image, omit_nulls } => write_change(image, row, weight > 0, *omit_nulls, buffer),
            Self::Raw(cells, options) => return raw::write(cells.as_ref()?.get(row), options, buffer),
        }
        Some(buffer)
    }
}
