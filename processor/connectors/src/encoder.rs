//! A batch in, records out.

use arrow::array::RecordBatch;
use trift_dataflow::Batch;

use crate::avro::AvroWriter;
use crate::cells::Cells;
use crate::csv::CsvWriter;
use crate::json::{ObjectWriter, Spelling, write_change};
use crate::raw;
use crate::spec::{AvroOptions, DebeziumOptions, Format, RawOptions, RecordLayout, RecordPart};

pub struct Encoder {
    layout: RecordLayout,
    key: Vec<u8>,
    value: Vec<u8>,
    /// Of the key and of the value, once registered.
    avro: [Option<AvroWriter>; 2],
    refused: Vec<(usize, String)>,
}

impl Encoder {
    pub fn new(layout: &RecordLayout) -> Self {
        Self { layout: layout.clone(), key: Vec::new(), value: Vec::new(), avro: [None, None], refused: Vec::new() }
    }

    /// Must precede any encoding in Avro. `register` takes a subject and a schema, and gives the schema's id.
    pub fn register_schemas(
        &mut self,
        topic: &str,
        mut register: impl FnMut(&AvroOptions, &str, &str) -> Result<u32, String>,
    ) -> Result<(), String> {
        let parts = [("key", self.layout.key.as_ref()), ("value", Some(&self.layout.value))];
        for ((role, part), slot) in parts.into_iter().zip(&mut self.avro) {
            if let Some(RecordPart { format: Format::Avro(options), units, .. }) = part {
                let writer = slot.insert(AvroWriter::new(options, units)?);
                let subject = options.subject.clone().unwrap_or_else(|| format!("{topic}-{role}"));
                writer.id = register(options, &subject, &writer.schema)?;
            }
        }
        Ok(())
    }

    /// The rows since the last call that gave no record, as a table's own Avro schema cannot hold them, and why.
    pub fn take_refused(&mut self) -> Vec<(usize, String)> {
        std::mem::take(&mut self.refused)
    }

    /// Appends each record's value as a line.
    pub fn encode_lines(&mut self, batch: &Batch, text: &mut Vec<u8>) {
        self.encode(batch, |_, _, value| {
            text.extend_from_slice(value.unwrap_or_default());
            text.push(b'\n');
        });
    }

    /// Calls `emit` with the row, the key and the value of each record. The batch has the layout's columns.
    ///
    /// In an upsert layout a row gives one record, which has no value if its weight is negative. In any other layout it
    /// gives as many as its weight, or for Debezium as the size of its weight.
    pub fn encode(&mut self, batch: &Batch, mut emit: impl FnMut(usize, Option<&[u8]>, Option<&[u8]>)) {
        let key_writer = self.layout.key.as_ref().map(|key| PartWriter::new(key, self.avro[0].as_ref(), &batch.rows));
        let value_writer = PartWriter::new(&self.layout.value, self.avro[1].as_ref(), &batch.rows);
        let is_debezium = self.layout.value.format.is_debezium();
        for row in 0..batch.len() {
            let weight = batch.weight(row);
            let key = key_writer.as_ref().map_or(Ok(None), |writer| writer.write(row, weight, &mut self.key));
            let size = if is_debezium { weight.abs() } else { weight };
            let value = if size > 0 { value_writer.write(row, weight, &mut self.value) } else { Ok(None) };
            let copies = if self.layout.upsert { i64::from(weight != 0) } else { size };
            match (key, value) {
                (Ok(key), Ok(value)) => (0..copies).for_each(|_| emit(row, key, value)),
                (Err(reason), _) => self.refused.push((row, format!("in the key, {reason}"))),
                (_, Err(reason)) => self.refused.push((row, reason)),
            }
        }
    }
}

enum PartWriter<'w> {
    Avro(&'w AvroWriter, Vec<Cells>),
    Json(ObjectWriter),
    Raw(Option<Cells>, RawOptions),
    Csv(CsvWriter),
    Debezium { image: ObjectWriter, omit_nulls: bool },
}

impl<'w> PartWriter<'w> {
    fn new(part: &RecordPart, avro: Option<&'w AvroWriter>, rows: &RecordBatch) -> Self {
        let mut fields = part.fields.iter().map(|(column, name)| (*column, name.as_str()));
        match &part.format {
            Format::Avro(_) => Self::Avro(
                avro.expect("a sink registers its schemas before it writes"),
                fields.map(|(column, _)| Cells::new(rows.column(column))).collect(),
            ),
            Format::Json(options) => Self::Json(ObjectWriter::new(rows, fields, Spelling::new(options), &part.units)),
            Format::Csv(options) => {
                let columns = fields.map(|(column, name)| Cells::with_units(rows.column(column), name, &part.units));
                Self::Csv(CsvWriter::new(columns.collect(), options))
            }
            Format::Debezium(DebeziumOptions { json, .. }) => Self::Debezium {
                image: ObjectWriter::new(rows, fields, Spelling::new(json), &part.units),
                omit_nulls: json.omit_null_fields,
            },
            // It has no records. `PartFiles` writes it whole.
            Format::Parquet => Self::Raw(None, RawOptions::default()),
            Format::Raw(options) => {
                Self::Raw(fields.next().map(|(column, _)| Cells::new(rows.column(column))), options.clone())
            }
        }
    }

    fn write<'a>(&'a self, row: usize, weight: i64, buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>, String> {
        buffer.clear();
        match self {
            Self::Avro(avro, columns) => avro.write(columns, row, weight < 0, buffer)?,
            Self::Json(object) => object.write(row, buffer),
            Self::Csv(csv) => csv.write(row, buffer),
            Self::Debezium { image, omit_nulls } => write_change(image, row, weight > 0, *omit_nulls, buffer),
            Self::Raw(cells, options) => {
                return Ok(cells.as_ref().and_then(|cells| raw::write(cells.get(row), options, buffer)));
            }
        }
        Ok(Some(buffer))
    }
}
