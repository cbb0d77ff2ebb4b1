//! Formats, and which columns go in a record's key and value.

use trift_connectors::{
    DebeziumOptions, FileProperty, Format, JsonOptions, RawOptions, RecordLayout, RecordMetadata, RecordPart,
    TimestampUnits,
};

use super::avro::avro;
use super::csv::csv;
use super::options::Options;
use super::units::timestamp_units;
use super::{Column, Origin, Table};
use crate::error::{Notices, Result};
use crate::types::SqlType;

/// A key can have the first four.
const FORMATS: [&str; 7] =
    ["json", "csv", "raw", "avro-confluent", "debezium-json", "debezium-avro-confluent", "parquet"];

/// Its fields count the table's columns, until [`Layout::of_columns`] narrows it.
#[derive(Debug)]
pub(super) struct Layout {
    pub(super) key: Option<RecordPart>,
    pub(super) value: RecordPart,
    pub(super) upsert: bool,
    /// The columns of `PARTITIONED BY`.
    pub(super) partitions: Vec<usize>,
}

impl Layout {
    pub(super) fn of_columns(&self, table: &Table, columns: &[usize]) -> RecordLayout {
        let narrow = |part: &RecordPart| {
            let kept = part
                .fields
                .iter()
                .filter_map(|(column, name)| Some((columns.iter().position(|kept| kept == column)?, name.clone())));
            RecordPart { format: part.format.clone(), fields: kept.collect(), units: part.units.clone() }
        };
        let metadata = columns.iter().enumerate().filter_map(|(index, &column)| match table.columns[column].origin {
            Origin::Metadata { key, .. } => Some((index, key)),
            _ => Some((
                index,
                RecordMetadata::File(FileProperty::Partition(self.partitions.iter().position(|it| *it == column)?)),
            )),
        });
        RecordLayout {
            schema: table.delivered_schema(columns),
            key: self.key.as_ref().map(narrow).filter(|key| !key.fields.is_empty()),
            value: narrow(&self.value),
            metadata: metadata.collect(),
            upsert: self.upsert,
        }
    }
}

/// These columns under their own names.
pub(super) fn named(columns: &[Column], fields: &[usize]) -> Vec<(usize, String)> {
    fields.iter().map(|&column| (column, columns[column].name.clone())).collect()
}

/// Takes `{prefix}format` with that format's options, if the table has it, for the columns in `fields`.
pub(super) fn take_part(
    options: &mut Options,
    prefix: &str,
    columns: &[Column],
    fields: Vec<(usize, String)>,
    notices: &mut Notices,
) -> Result<Option<RecordPart>> {
    let formats: &[_] = if prefix == "key." { &FORMATS[..4] } else { &FORMATS };
    let Some(name) = options.choice(&format!("{prefix}format"), formats)? else { return Ok(None) };
    let (prefix, encoded) =
        (format!("{prefix}{name}."), fields.iter().map(|(column, _)| &columns[*column]).collect::<Vec<_>>());
    let format = match name {
        "json" => {
            let fail_on_missing_field = options.flag(&format!("{prefix}fail-on-missing-field"))?;
            let json = JsonOptions { fail_on_missing_field, ..json(options, &prefix, &encoded, notices)? };
            if json.fail_on_missing_field && json.ignore_parse_errors {
                return Err(options
                    .table
                    .error("`fail-on-missing-field` and `ignore-parse-errors` cannot both be true"));
            }
            Format::Json(json)
        }
        "debezium-json" => Format::Debezium(DebeziumOptions {
            schema_include: options
                .choice(&format!("{prefix}schema-include"), &["true", "false"])?
                .map(|word| word == "true"),
            base64_decimals: options.choice(&format!("{prefix}decimal-encoding"), &["text", "base64"])?
                == Some("base64"),
            primary_key: Vec::new(),
            stores_rows: false,
            prefix: prefix.clone(),
            json: json(options, &prefix, &encoded, notices)?,
        }),
        "csv" => Format::Csv(csv(options, &prefix, &encoded, fields.iter().map(|(_, name)| name.clone()).collect())?),
        "avro-confluent" | "debezium-avro-confluent" => Format::Avro(avro(options, (name, &prefix), columns, &fields)?),
        "parquet" => Format::Parquet,
        _ => raw(options, &prefix, &encoded)?,
    };
    let units = match format {
        Format::Raw(_) | Format::Parquet => TimestampUnits::default(),
        _ => timestamp_units(options, &prefix, columns, &fields)?,
    };
    Ok(Some(RecordPart { format, fields, units }))
}

/// The options that `json` and `debezium-json` share.
fn json(options: &mut Options, prefix: &str, columns: &[&Column], notices: &mut Notices) -> Result<JsonOptions> {
    let has_other_keys = |ty: &SqlType| matches!(ty, SqlType::Map(key, _) if **key != SqlType::String);
    if let Some(column) = columns.iter().find(|column| column.ty.contains(has_other_keys)) {
        return Err(column.position.error("the json format needs a MAP's keys to be STRING"));
    }
    // A MAP's key is never NULL here, so what to write for one does not matter.
    for key in ["decode.json-parser.enabled", "map-null-key.mode", "map-null-key.literal"] {
        options.ignore(&format!("{prefix}{key}"), notices);
    }
    Ok(JsonOptions {
        fail_on_missing_field: false,
        ignore_parse_errors: options.flag(&format!("{prefix}ignore-parse-errors"))?,
        iso_timestamps: options.choice(&format!("{prefix}timestamp-format.standard"), &["SQL", "ISO-8601"])?
            == Some("ISO-8601"),
        decimal_as_plain_number: options.flag(&format!("{prefix}encode.decimal-as-plain-number"))?,
        omit_null_fields: options.flag(&format!("{prefix}encode.ignore-null-fields"))?,
    })
}

fn raw(options: &mut Options, prefix: &str, columns: &[&Column]) -> Result<Format> {
    let [Column { ty, position, .. }] = columns else {
        return Err(options.table.error(format!("the raw format holds exactly one column, not {}", columns.len())));
    };
    if !(ty.is_integer() || ty.is_float() || matches!(ty, SqlType::String | SqlType::Bytes | SqlType::Boolean)) {
        return Err(position.unsupported(format!("{ty} in the raw format")));
    }
    options.choice(&format!("{prefix}charset"), &["UTF-8", "UTF8"])?;
    let endianness = options.choice(&format!("{prefix}endianness"), &["big-endian", "little-endian"])?;
    Ok(Format::Raw(RawOptions { little_endian: endianness == Some("little-endian") }))
}
