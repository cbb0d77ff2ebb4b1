//! The `debezium-json` format: a change to one row, in an envelope.

use super::connect::Schemas;
use super::envelope::{Envelope, Payload, Result};
use super::identity::{Rest, beside_key, key_names};
use super::read::{Fault, Nested, ObjectReader, not_an_object};
use super::scanner::Scanner;
use super::write::ObjectWriter;
use crate::changes::{LACKS_KEY, NOT_LOGGED, OLD_ROW_REMEDY, UNAVAILABLE};
use crate::column::{Column, excerpt};
use crate::spec::{DebeziumOptions, EnvelopeField, JsonOptions, RecordLayout, RecordMetadata};

/// The rows that a record added. The first may be a retraction, and no other.
pub(crate) struct Change {
    pub(crate) rows: usize,
    pub(crate) retracts: bool,
}

pub(crate) struct DebeziumReader {
    image: ObjectReader,
    fields: Vec<(usize, String)>,
    schemas: Schemas,
    metadata: Vec<(usize, EnvelopeField, Nested)>,
    options: DebeziumOptions,
}

impl DebeziumReader {
    /// Reads the layout's value.
    pub(crate) fn new(RecordLayout { schema, value, metadata, .. }: &RecordLayout, options: &DebeziumOptions) -> Self {
        let type_of = |column: usize| schema.field(column).data_type();
        let metadata = metadata.iter().filter_map(|&(column, metadata)| match metadata {
            RecordMetadata::Envelope(field) => Some((column, field, Nested::new(type_of(column)))),
            _ => None,
        });
        let fields = value.fields.iter().map(|(column, name)| (*column, name.as_str(), type_of(*column)));
        Self {
            image: ObjectReader::new(fields),
            fields: value.fields.clone(),
            schemas: Schemas::new(schema, value, options),
            metadata: metadata.collect(),
            options: options.clone(),
        }
    }

    /// Appends to its columns, which hold `row` rows. `key` is the record's.
    pub(crate) fn read(
        &mut self,
        json: &[u8],
        key: Option<&[u8]>,
        columns: &mut [Column],
        row: usize,
    ) -> std::result::Result<Change, String> {
        crate::raw::check_utf8(json)?;
        let json = json.strip_prefix(crate::files::BYTE_ORDER_MARK).unwrap_or(json);
        // A tombstone follows each deletion. Tools that copy a topic to a file write it as `null`.
        if matches!(json.trim_ascii(), b"" | b"null") {
            return Ok(Change { rows: 0, retracts: false });
        }
        let mut scanner = Scanner::new(json);
        self.read_change(&mut scanner, key, columns, row).map_err(|fault| fault.describe(&scanner))
    }

    fn read_change(
        &mut self,
        scanner: &mut Scanner,
        key: Option<&[u8]>,
        columns: &mut [Column],
        row: usize,
    ) -> Result<Change> {
        let mut envelope = Envelope::default();
        self.read_members(scanner, true, &mut envelope, columns, row)?;
        scanner.finish()?;
        if let (Payload::Skipped(payload), None, None | Some(true)) =
            (envelope.payload, envelope.op, self.options.schema_include)
        {
            envelope.payload = Payload::Read;
            self.read_members(&mut Scanner::new(payload), false, &mut envelope, columns, row)?;
        }
        let (images, retracts) = envelope.images(&self.options)?;
        let length = |image: Option<&[u8]>| image.map(<[u8]>::len);
        if images.map(length) != envelope.read.map(length) {
            self.fields.iter().for_each(|(column, _)| columns[*column].truncate(row));
            for (index, image) in images.into_iter().flatten().enumerate() {
                self.read_image(&mut Scanner::new(image), &envelope, columns, row + index)?;
            }
        }
        match (images, retracts, self.options.stores_rows) {
            ([Some(before), None], true, true) => self.delete_by_key(before, columns, row)?,
            ([Some(before), None], true, false) => self.check_whole(before, &envelope, key)?,
            ([Some(_), _], false, true) => self.check_available(columns)?,
            _ => {}
        }
        let rows = images.iter().flatten().count();
        for (column, field, nested) in &mut self.metadata {
            let value = envelope.metadata(*field);
            (0..rows)
                .try_for_each(|_| push_metadata(&mut columns[*column], *field, nested, value, &self.options.json))?;
        }
        Ok(Change { rows, retracts })
    }

    /// `op` comes last as a rule, so the images are read in the hope that they are the ones it asks for.
    fn read_members<'a>(
        &mut self,
        scanner: &mut Scanner<'a>,
        is_outermost: bool,
        envelope: &mut Envelope<'a>,
        columns: &mut [Column],
        row: usize,
    ) -> Result<()> {
        if !scanner.eat(b'{') {
            return Err(not_an_object(scanner.rest()));
        }
        let may_wrap = is_outermost && self.options.schema_include != Some(false);
        let may_be_change = !is_outermost || self.options.schema_include != Some(true);
        let mut first = true;
        while let Some(key) = scanner.next_key(std::mem::take(&mut first))? {
            let value = (scanner.peek() != b'n').then(|| scanner.rest());
            match &*key {
                b"schema" if may_wrap && scanner.peek() == b'{' => {
                    (envelope.schema, envelope.declared) = (value, Some(self.schemas.read(scanner)?));
                    continue;
                }
                b"schema" if is_outermost => envelope.schema = value,
                b"payload" if may_wrap && value.is_some() && envelope.declared.is_some() && envelope.op.is_none() => {
                    envelope.payload = Payload::Read;
                    self.read_members(scanner, false, envelope, columns, row)?;
                    continue;
                }
                b"payload" if is_outermost => envelope.payload = value.map_or(Payload::Null, Payload::Skipped),
                _ if !may_be_change => {}
                b"before" => envelope.before = value,
                b"after" => envelope.after = value,
                b"op" => envelope.op = value,
                b"source" => envelope.source = value,
                b"ts_ms" => envelope.ts_ms = value,
                _ => {}
            }
            let is_image = may_be_change && value.is_some() && matches!(&*key, b"before" | b"after");
            match envelope.read.iter().position(Option::is_none).filter(|_| is_image) {
                Some(index) => {
                    envelope.read[index] = value;
                    let read = self.read_image(scanner, envelope, columns, row + index);
                    read.map_err(|fault| fault.within(&excerpt(&key)))?;
                }
                None => scanner.skip_value()?,
            }
        }
        Ok(())
    }

    fn read_image(
        &mut self,
        scanner: &mut Scanner,
        envelope: &Envelope,
        columns: &mut [Column],
        row: usize,
    ) -> Result<()> {
        if !scanner.eat(b'{') {
            return Err(not_an_object(scanner.rest()));
        }
        self.schemas.apply(envelope.declared.as_ref(), columns);
        self.image.read(scanner, columns, row, &self.options.json)
    }

    fn key_fields(&self) -> impl Iterator<Item = &(usize, String)> {
        self.fields.iter().filter(|(column, _)| self.options.primary_key.contains(column))
    }

    fn is_key(&self, name: &[u8]) -> bool {
        self.key_fields().any(|(_, part)| part.as_bytes() == name)
    }

    /// The job takes back the row that it has stored, so the key is all that a deletion needs.
    fn delete_by_key(&self, before: &[u8], columns: &mut [Column], row: usize) -> Result<()> {
        if let Some((_, name)) = self.key_fields().find(|(column, _)| columns[*column].ends_with_null()) {
            return Err(Fault::value(LACKS_KEY.into()).within(name).within("before"));
        }
        // A filler must not pass for an event time, or fail a computed column.
        if beside_key(before, |name| self.is_key(name)) == Rest::Blanks {
            for (column, _) in self.fields.iter().filter(|(column, _)| !self.options.primary_key.contains(column)) {
                columns[*column].truncate(row);
                columns[*column].push_null();
            }
        }
        Ok(())
    }

    /// Retracting less than the row would lower a count, and leave the row's values in every sum.
    fn check_whole(&self, before: &[u8], envelope: &Envelope, record_key: Option<&[u8]>) -> Result<()> {
        let key = if self.options.primary_key.is_empty() { key_names(record_key, before) } else { Vec::new() };
        let is_key = |name: &[u8]| self.is_key(name) || key.iter().any(|part| **part == *name);
        let absent_is_null = self.options.json.omit_null_fields || self.options.json.ignore_parse_errors;
        let is_partial = match beside_key(before, is_key) {
            Rest::Values => false,
            Rest::Nothing if !absent_is_null => true,
            Rest::Nothing | Rest::Blanks => envelope.is_from_postgres(),
        };
        if is_partial && self.fields.iter().any(|(_, name)| !is_key(name.as_bytes())) {
            return Err(Fault::value(format!("a deletion's `before` holds nothing but a key: {OLD_ROW_REMEDY}")));
        }
        Ok(())
    }

    fn check_available(&self, columns: &[Column]) -> Result<()> {
        let unavailable = self.fields.iter().find(|(column, _)| columns[*column].ends_with(UNAVAILABLE));
        unavailable.map_or(Ok(()), |(_, name)| Err(Fault::value(NOT_LOGGED.into()).within(name).within("after")))
    }
}

fn push_metadata(
    column: &mut Column,
    field: EnvelopeField,
    nested: &mut Nested,
    value: Option<&[u8]>,
    options: &JsonOptions,
) -> Result<()> {
    let mut scanner = Scanner::new(value.unwrap_or(b"null"));
    if value.is_none() || !matches!(field, EnvelopeField::IngestionTimestamp | EnvelopeField::SourceTimestamp) {
        return nested.read(&mut scanner, column, options).map_err(|fault| fault.within("source"));
    }
    scanner.skip_value()?;
    let written = scanner.since(0);
    let millis = str::from_utf8(written).ok().and_then(|text| text.trim_matches('"').parse().ok());
    millis.and_then(|millis| column.push_millis(millis).ok()).ok_or_else(|| {
        Fault::value(format!("expected milliseconds since 1970, found {}", excerpt(written))).within("ts_ms")
    })
}

/// As in Flink, an update is written as a deletion and an insertion.
pub(crate) fn write_change(image: &ObjectWriter, row: usize, inserts: bool, omit_nulls: bool, out: &mut Vec<u8>) {
    let (start, end) = match (inserts, omit_nulls) {
        (true, false) => (r#"{"before":null,"after":"#, r#","op":"c"}"#),
        (true, true) => (r#"{"after":"#, r#","op":"c"}"#),
        (false, false) => (r#"{"before":"#, r#","after":null,"op":"d"}"#),
        (false, true) => (r#"{"before":"#, r#","op":"d"}"#),
    };
    out.extend_from_slice(start.as_bytes());
    image.write(row, out);
    out.extend_from_slice(end.as_bytes());
}
