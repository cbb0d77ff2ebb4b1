//! Records in, one batch out. A record that cannot be read costs only itself.

use std::mem;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use trift_dataflow::Batch;

use crate::avro::{AvroReader, Registered};
use crate::column::{Column, finish_batch_with};
use crate::csv::CsvReader;
use crate::encoding::{Encoding, Encodings};
use crate::files::{Chunk, ENCODING_HINT, FileInfo};
use crate::json::{Change, DebeziumReader, JsonReader};
use crate::metadata::push_headers;
use crate::raw;
use crate::spec::{AvroOptions, FileProperty, Format, RawOptions, RecordLayout, RecordMetadata, RecordPart};

#[derive(Clone, Copy, Debug, Default)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    /// The rest matter only if [`Decoder::reads_details`].
    pub has_append_time: bool,
    pub leader_epoch: Option<i32>,
    pub headers: &'a [(&'a [u8], Option<&'a [u8]>)],
}

/// Origins and failures number the pushes since the last [`Decoder::finish`], from 0 and in order.
#[derive(Debug)]
pub struct Decoded {
    /// Always has origins. A record may give no row, or several if it is a JSON array or an update.
    pub batch: Batch,
    /// The records that left no row, and why. Those that `ignore-parse-errors` skips are not among them.
    pub failures: Vec<(u32, String)>,
}

/// Invariant: between pushes, every column has as many rows as `origins`.
pub struct Decoder {
    schema: SchemaRef,
    columns: Vec<Column>,
    value: PartReader,
    /// Only the key's columns that the value lacks, if there are any.
    key_beside_value: Option<PartReader>,
    /// The whole key, for the deletions of an upsert table.
    key_alone: Option<PartReader>,
    /// How a key alone encodes its columns, and how a record with a value does, if the two differ.
    key_encodings: Option<[Encodings; 2]>,
    metadata: Vec<(usize, RecordMetadata)>,
    /// Of the latest chunk.
    file: Arc<FileInfo>,
    /// The columns that the value does not fill.
    beside_value: Vec<usize>,
    /// Those of a chunk that had columns, which take the place of its own.
    given: Vec<(usize, ArrayRef)>,
    pushes: u32,
    origins: Vec<u32>,
    deletions: Vec<usize>,
    failures: Vec<(u32, String)>,
    ignored: u64,
}

struct Failure {
    reason: String,
    ignored: bool,
}

impl Decoder {
    pub fn new(layout: &RecordLayout) -> Self {
        let schema = &layout.schema;
        let in_value = |column: usize| layout.value.fields.iter().any(|(index, _)| *index == column);
        let mut metadata = layout.metadata.clone();
        // The value's reader fills these.
        metadata.retain(|(_, metadata)| !matches!(metadata, RecordMetadata::Envelope(_)));
        let key_beside_value = layout.key.as_ref().and_then(|key| {
            let fields: Vec<_> = key.fields.iter().filter(|(column, _)| !in_value(*column)).cloned().collect();
            (!fields.is_empty()).then(|| PartReader::new(layout, &key.format, &fields))
        });
        let deleting_key = layout.key.as_ref().filter(|_| layout.upsert);
        let encodings = |part: &RecordPart, fields: &[(usize, String)]| {
            Encodings::new(schema, fields, |path, data_type| Encoding::by_options(&part.units, path, data_type))
        };
        let mut columns: Vec<_> = schema.fields().iter().map(|field| Column::new(field.data_type())).collect();
        layout.key.iter().chain([&layout.value]).for_each(|part| encodings(part, &part.fields).apply(&mut columns));
        let key_encodings = deleting_key.map(|key| {
            let in_both = |part: &RecordPart, other: &RecordPart| {
                let mut fields = part.fields.clone();
                fields.retain(|(column, _)| other.fields.iter().any(|(other, _)| other == column));
                encodings(part, &fields)
            };
            [in_both(key, &layout.value), in_both(&layout.value, key)]
        });
        Self {
            schema: schema.clone(),
            columns,
            key_encodings: key_encodings.filter(|[alone, with_value]| alone != with_value),
            value: PartReader::new(layout, &layout.value.format, &layout.value.fields),
            key_beside_value,
            key_alone: deleting_key.map(|key| PartReader::new(layout, &key.format, &key.fields)),
            metadata,
            file: Arc::default(),
            beside_value: (0..schema.fields().len()).filter(|&column| !in_value(column)).collect(),
            given: Vec::new(),
            pushes: 0,
            origins: Vec::new(),
            deletions: Vec::new(),
            failures: Vec::new(),
            ignored: 0,
        }
    }

    pub fn reads_details(&self) -> bool {
        use RecordMetadata::{Headers, LeaderEpoch, TimestampType};
        self.metadata.iter().any(|(_, metadata)| matches!(metadata, Headers | LeaderEpoch | TimestampType))
    }

    /// Gets the Avro schemas of the records, each a key and a value, that will be pushed next.
    ///
    /// A record whose schema was not found fails, so this must be called after the records were fetched.
    pub fn fetch_schemas<'a, E>(
        &mut self,
        records: impl Iterator<Item = (Option<&'a [u8]>, Option<&'a [u8]>)> + Clone,
        mut look_up: impl FnMut(&AvroOptions, u32) -> Result<Registered, E>,
    ) -> Result<(), E> {
        if let FormatReader::Avro(avro) = &mut self.value.format {
            avro.fetch_schemas(records.clone().filter_map(|(_, value)| value), &mut look_up)?;
        }
        for (reader, has_value) in [(&mut self.key_beside_value, true), (&mut self.key_alone, false)] {
            if let Some(PartReader { format: FormatReader::Avro(avro), .. }) = reader {
                let keys = records.clone().filter_map(|(key, value)| key.filter(|_| value.is_some() == has_value));
                avro.fetch_schemas(keys, &mut look_up)?;
            }
        }
        Ok(())
    }

    pub fn push(&mut self, record: &Record) {
        let first_row = self.origins.len();
        let added = match record.value {
            Some(value) => self.read_insertion(record, value, first_row),
            None => self.read_deletion(record, first_row),
        };
        match added {
            Ok(1) => self.origins.push(self.pushes),
            Ok(rows) => self.origins.resize(first_row + rows, self.pushes),
            Err(failure) => {
                self.columns.iter_mut().for_each(|column| column.truncate(first_row));
                if failure.ignored {
                    self.ignored += 1;
                } else {
                    self.failures.push((self.pushes, failure.reason));
                }
            }
        }
        self.pushes += 1;
    }

    /// Pushes a line of a file. A blank one gives no row in JSON, but keeps its number.
    pub fn push_line(&mut self, line: &[u8]) {
        if matches!(self.value.format, FormatReader::Json(_)) && line.iter().all(u8::is_ascii_whitespace) {
            self.pushes += 1;
        } else {
            self.push(&Record { value: Some(line), ..Record::default() });
        }
    }

    /// Pushes a chunk's records, each under its first number, and says how many lines the file has moved on. A chunk of
    /// Parquet must be the only one before the next [`finish`](Self::finish).
    pub fn push_chunk(&mut self, chunk: &Chunk) -> u64 {
        let first = self.pushes;
        if !Arc::ptr_eq(&self.file, chunk.file()) {
            self.file = chunk.file().clone();
            match (&mut self.value.format, &self.file.csv) {
                (FormatReader::Json(json), _) => json.set_aliases(&self.file.json_aliases),
                (FormatReader::Csv(csv), Some(shape)) => csv.set_shape(shape),
                _ => {}
            }
        }
        if let Some((rows, columns)) = &chunk.columns {
            (0..*rows).for_each(|_| self.push(&Record { value: Some(&[]), ..Record::default() }));
            // Only a partition's value can fail, and that for all rows or none.
            self.given = columns.iter().map(|(place, column)| (*place, column.slice(0, self.origins.len()))).collect();
            return *rows as u64;
        }
        for (numbers, record) in chunk.records() {
            let failures = self.failures.len();
            self.push_line(record);
            if self.failures.len() > failures {
                self.complete_failure(record, chunk.line_end());
            }
            self.pushes = first + numbers.end;
        }
        chunk.lines(self.pushes - first).into()
    }

    /// Adds what only holds for a file: which of the record's lines is at fault, and how to read another encoding.
    #[cold]
    fn complete_failure(&mut self, record: &[u8], line_end: u8) {
        let Some((number, reason)) = self.failures.last_mut() else { return };
        if let FormatReader::Json(json) = &mut self.value.format {
            *number += memchr::memchr_iter(line_end, &record[..mem::take(&mut json.failed_at)]).count() as u32;
        }
        if raw::check_utf8(record).is_err_and(|not_utf8| reason.ends_with(&not_utf8)) {
            reason.push_str(ENCODING_HINT);
        }
    }

    /// How many records `ignore-parse-errors` has skipped since the last call.
    pub fn take_ignored(&mut self) -> u64 {
        mem::take(&mut self.ignored)
    }

    pub fn finish(&mut self) -> Decoded {
        let rows = self.origins.len();
        let origins = mem::replace(&mut self.origins, Vec::with_capacity(rows + rows / 8));
        let weights = (!self.deletions.is_empty()).then(|| {
            let mut weights = vec![1_i64; rows];
            self.deletions.drain(..).for_each(|row| weights[row] = -1);
            weights.into()
        });
        self.pushes = 0;
        let rows = finish_batch_with(&self.schema, &mut self.columns, rows, mem::take(&mut self.given));
        Decoded {
            batch: Batch { rows, weights, origins: Some(origins.into()) },
            failures: mem::take(&mut self.failures),
        }
    }

    #[inline]
    fn read_insertion(&mut self, record: &Record, value: &[u8], first_row: usize) -> Result<usize, Failure> {
        let Change { rows, retracts } = self.value.read(value, record.key, &mut self.columns, first_row)?;
        let incomplete = if self.beside_value.is_empty() { 0 } else { rows };
        for row in first_row..first_row + incomplete {
            if let (Some(reader), Some(key)) = (&mut self.key_beside_value, record.key) {
                reader.read_key(key, &mut self.columns, row)?;
            }
            self.read_metadata(record)?;
            self.beside_value.iter().for_each(|&column| pad(&mut self.columns[column], row));
        }
        if retracts {
            self.deletions.push(first_row);
        }
        Ok(rows)
    }

    fn read_deletion(&mut self, record: &Record, row: usize) -> Result<usize, Failure> {
        let Some(reader) = &mut self.key_alone else { return Ok(0) };
        let no_key = || Failure { reason: "the record has neither a key nor a value".into(), ignored: false };
        let key = record.key.ok_or_else(no_key)?;
        self.key_encodings.iter().for_each(|[alone, _]| alone.apply(&mut self.columns));
        let read = reader.read_key(key, &mut self.columns, row);
        self.key_encodings.iter().for_each(|[_, with_value]| with_value.apply(&mut self.columns));
        read?;
        self.read_metadata(record)?;
        self.columns.iter_mut().for_each(|column| pad(column, row));
        self.deletions.push(row);
        Ok(1)
    }

    fn read_metadata(&mut self, record: &Record) -> Result<(), Failure> {
        for &(index, metadata) in &self.metadata {
            let column = &mut self.columns[index];
            let pushed = match (metadata, record.timestamp_ms) {
                (RecordMetadata::Topic, _) => column.push_text(record.topic.as_bytes()),
                (RecordMetadata::Partition, _) => column.push_integer(record.partition.into()),
                (RecordMetadata::Offset, _) => column.push_integer(record.offset),
                (RecordMetadata::Timestamp, Some(timestamp_ms)) => column.push_millis(timestamp_ms),
                (RecordMetadata::Timestamp, None) | (RecordMetadata::Envelope(_), _) => Ok(()),
                (RecordMetadata::TimestampType, None) => column.push_text(b"NoTimestampType"),
                (RecordMetadata::TimestampType, _) if record.has_append_time => column.push_text(b"LogAppendTime"),
                (RecordMetadata::TimestampType, _) => column.push_text(b"CreateTime"),
                (RecordMetadata::LeaderEpoch, _) => {
                    record.leader_epoch.map_or(Ok(()), |epoch| column.push_integer(epoch.into()))
                }
                (RecordMetadata::Headers, _) => push_headers(column, record.headers),
                (RecordMetadata::File(property), _) => match property {
                    FileProperty::Path => column.push_text(self.file.path.as_bytes()),
                    FileProperty::Name => column.push_text(self.file.name.as_bytes()),
                    FileProperty::Size => column.push_integer(self.file.bytes),
                    FileProperty::ModificationTime => column.push_millis(self.file.modified_ms),
                    FileProperty::Partition(_) => {
                        let (name, failure) =
                            (self.schema.field(index).name(), |reason| Failure { reason, ignored: false });
                        let folder = self.file.folders.iter().find(|(own, _)| own == name.as_bytes());
                        let (_, value) =
                            folder.ok_or_else(|| failure(format!("its file is in no folder `{name}=…`")))?;
                        let Some(value) = value else { continue };
                        let misfit = |column: &Column, mismatch| {
                            failure(format!("folder `{name}`: {}", column.explain(mismatch, value)))
                        };
                        Ok(column.push_text(value).map_err(|mismatch| misfit(column, mismatch))?)
                    }
                },
            };
            let explain = |mismatch| column.explain(mismatch, format!("the record's {metadata:?}").as_bytes());
            pushed.map_err(|mismatch| Failure { reason: explain(mismatch), ignored: false })?;
        }
        Ok(())
    }
}

/// Gives a column that lacks row number `row` a NULL there.
fn pad(column: &mut Column, row: usize) {
    if column.len() == row {
        column.push_null();
    }
}

/// Reads a record's key or its value.
struct PartReader {
    format: FormatReader,
    ignores_errors: bool,
}

enum FormatReader {
    Json(JsonReader),
    /// Without a field if the job does not read it.
    Raw(Option<(usize, String)>, RawOptions),
    Csv(CsvReader),
    Debezium(Box<DebeziumReader>),
    Avro(Box<AvroReader>),
}

impl PartReader {
    fn new(layout: &RecordLayout, format: &Format, fields: &[(usize, String)]) -> Self {
        let reader = match format {
            Format::Json(options) => FormatReader::Json(JsonReader::new(&layout.schema, fields, options)),
            Format::Avro(options) => FormatReader::Avro(Box::new(AvroReader::new(layout, fields, options))),
            // Its columns come whole, so a record only makes room for its row.
            Format::Parquet => FormatReader::Raw(None, RawOptions::default()),
            Format::Raw(options) => FormatReader::Raw(fields.first().cloned(), options.clone()),
            Format::Csv(options) => FormatReader::Csv(CsvReader::new(fields, options)),
            Format::Debezium(options) => FormatReader::Debezium(Box::new(DebeziumReader::new(layout, options))),
        };
        Self { format: reader, ignores_errors: format.ignores_parse_errors() }
    }

    /// Appends to its own columns, which hold `row` rows.
    #[inline]
    fn read(
        &mut self,
        bytes: &[u8],
        key: Option<&[u8]>,
        columns: &mut [Column],
        row: usize,
    ) -> Result<Change, Failure> {
        let insertions = |rows| Change { rows, retracts: false };
        let read = match &mut self.format {
            FormatReader::Json(json) => json.read(bytes, columns, row).map(insertions),
            FormatReader::Csv(csv) => csv.read(bytes, columns).map(insertions),
            FormatReader::Debezium(debezium) => debezium.read(bytes, key, columns, row),
            FormatReader::Avro(avro) => avro.read(bytes, columns, row),
            FormatReader::Raw(None, _) => Ok(insertions(1)),
            FormatReader::Raw(Some((column, name)), options) => raw::read(bytes, &mut columns[*column], options)
                .map(|()| insertions(1))
                .map_err(|reason| format!("field `{name}`: {reason}")),
        };
        read.map_err(|reason| Failure { reason, ignored: self.ignores_errors })
    }

    fn read_key(&mut self, key: &[u8], columns: &mut [Column], row: usize) -> Result<(), Failure> {
        match self.read(key, None, columns, row).map(|change| change.rows) {
            Ok(1) => Ok(()),
            Ok(rows) => Err(Failure { reason: format!("the key holds {rows} objects instead of one"), ignored: false }),
            Err(failure) => Err(Failure { reason: format!("in the key, {}", failure.reason), ..failure }),
        }
    }
}
