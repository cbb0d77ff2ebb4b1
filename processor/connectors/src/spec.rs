//! Typed descriptions of a table's `WITH` options. The planner fills them in; a runner acts on them.

use std::path::PathBuf;

use arrow::datatypes::{Fields, SchemaRef};

use crate::epoch::TimestampUnits;
use crate::files::FileOptions;

/// Where a source's records come from.
#[derive(Clone, Debug)]
pub enum SourceSpec {
    /// `kafka` and `upsert-kafka`. Only a bounded run has an `end`.
    Topics { topics: Vec<String>, start: StartAt, end: Option<StartAt>, layout: RecordLayout, client: KafkaClientSpec },
    /// `filesystem`: one file, or every visible file below a folder.
    Files { path: PathBuf, layout: RecordLayout, options: FileOptions },
    /// `datagen`.
    Generated(GeneratorSpec),
}

impl SourceSpec {
    /// Tells a changelog's format its table's primary key, and whether the job keeps each key's row.
    pub fn declare_key(&mut self, key: Vec<usize>, stores_rows: bool) {
        let (Self::Topics { layout, .. } | Self::Files { layout, .. }) = self else { return };
        match &mut layout.value.format {
            Format::Debezium(options) => (options.primary_key, options.stores_rows) = (key, stores_rows),
            Format::Avro(options) => (options.primary_key, options.stores_rows) = (key, stores_rows),
            _ => {}
        }
    }
}

/// Where a sink's rows go.
#[derive(Clone, Debug)]
pub enum SinkSpec {
    /// `kafka` and `upsert-kafka`.
    Topic { topic: String, layout: RecordLayout, client: KafkaClientSpec },
    /// `filesystem`: part files in a folder.
    Files { path: PathBuf, layout: RecordLayout, overwrite: bool, rolling: Rolling },
    /// `print`: Flink's `+I[a, b]` lines.
    Print { prefix: Option<String>, standard_error: bool },
    /// `blackhole`.
    Discard,
    /// A bare `SELECT`: the final rows, for the caller.
    Results,
}

/// When a deployed job turns the rows that wait into files: at whichever comes first.
#[derive(Clone, Copy, Debug)]
pub struct Rolling {
    pub bytes: u64,
    pub interval: std::time::Duration,
}

/// Where a new job starts reading a topic, or where a bounded run stops.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StartAt {
    Earliest,
    Latest,
    /// The offsets of this consumer group, and the earliest where it has none.
    GroupOffsets(String),
    TimestampMs(i64),
    /// (partition, offset) pairs. A partition that is not listed starts at its earliest offset.
    Offsets(Vec<(i32, i64)>),
}

/// What a table says about its Kafka cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KafkaClientSpec {
    /// `properties.bootstrap.servers`.
    pub servers: Option<String>,
}

/// How the columns of `schema` map to a record's key and value. A line of a file is a value without a key.
#[derive(Clone, Debug)]
pub struct RecordLayout {
    /// For a source, only the columns that the job reads. It may be empty.
    pub schema: SchemaRef,
    pub key: Option<RecordPart>,
    pub value: RecordPart,
    /// Columns that are the record's own properties. A sink has only its timestamp and its headers.
    pub metadata: Vec<(usize, RecordMetadata)>,
    /// A record without a value is a row of weight -1 that holds only its key, in both directions.
    /// Otherwise a source skips such a record, as Flink does.
    pub upsert: bool,
}

impl RecordLayout {
    /// Of the key and of the value, where they are Avro.
    pub fn avro_options(&self) -> impl Iterator<Item = &AvroOptions> {
        self.key.iter().chain([&self.value]).filter_map(|part| match &part.format {
            Format::Avro(options) => Some(options),
            _ => None,
        })
    }
}

/// The key or the value of a record. A column in both is read from the value, if there is one.
#[derive(Clone, Debug)]
pub struct RecordPart {
    pub format: Format,
    /// Each column's index in the layout's schema, and its name in the encoded record.
    pub fields: Vec<(usize, String)>,
    pub units: TimestampUnits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordMetadata {
    /// STRING.
    Topic,
    /// INT.
    Partition,
    /// BIGINT.
    Offset,
    /// TIMESTAMP_LTZ(3).
    Timestamp,
    /// STRING.
    TimestampType,
    /// INT.
    LeaderEpoch,
    /// MAP<STRING, BYTES>.
    Headers,
    Envelope(EnvelopeField),
    File(FileProperty),
}

/// What Debezium's record says about its change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnvelopeField {
    /// STRING.
    Schema,
    /// TIMESTAMP_LTZ(3).
    IngestionTimestamp,
    /// TIMESTAMP_LTZ(3).
    SourceTimestamp,
    /// STRING.
    SourceDatabase,
    /// STRING.
    SourceSchema,
    /// STRING.
    SourceTable,
    /// MAP<STRING, STRING>.
    SourceProperties,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileProperty {
    /// STRING.
    Path,
    /// STRING.
    Name,
    /// BIGINT.
    Size,
    /// TIMESTAMP_LTZ(3).
    ModificationTime,
    /// A column of `PARTITIONED BY`, by its place there. It has its declared type.
    Partition(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    Json(JsonOptions),
    Raw(RawOptions),
    Csv(CsvOptions),
    /// Only for a value. Its rows have weights, in both directions.
    Debezium(DebeziumOptions),
    Avro(AvroOptions),
    /// Only for whole files.
    Parquet,
}

impl Format {
    /// As a table's `format` option spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Json(_) => "json",
            Self::Raw(_) => "raw",
            Self::Parquet => "parquet",
            Self::Csv(_) => "csv",
            Self::Debezium(_) => "debezium-json",
            Self::Avro(AvroOptions { is_debezium: false, .. }) => "avro-confluent",
            Self::Avro(AvroOptions { is_debezium: true, .. }) => "debezium-avro-confluent",
        }
    }

    /// Whether its records retract rows as well as insert them.
    pub fn is_debezium(&self) -> bool {
        matches!(self, Self::Debezium(_) | Self::Avro(AvroOptions { is_debezium: true, .. }))
    }

    pub fn ignores_parse_errors(&self) -> bool {
        match self {
            Self::Json(json) | Self::Debezium(DebeziumOptions { json, .. }) => json.ignore_parse_errors,
            Self::Csv(csv) => csv.ignore_parse_errors,
            Self::Raw(_) | Self::Avro(_) | Self::Parquet => false,
        }
    }
}

/// Flink's options for `avro-confluent` and `debezium-avro-confluent`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AvroOptions {
    pub is_debezium: bool,
    /// As the table has it. It chooses among the registries that a processor knows, and is never called.
    pub url: Option<String>,
    pub subject: Option<String>,
    /// What is written. A reader takes its defaults, aliases and logical types.
    pub schema: Option<String>,
    /// Every field of a record in order, read or not. One that is NOT NULL is not nullable.
    pub columns: Fields,
    /// These two are as in [`DebeziumOptions`].
    pub primary_key: Vec<usize>,
    pub stores_rows: bool,
}

/// Flink's `csv.*` options.
///
/// Invariant: the delimiter, the quote and the escape differ and are no line breaks, and the last two are ASCII.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CsvOptions {
    /// Of every field of a record in order, read or not.
    pub field_names: Vec<String>,
    pub delimiter: char,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// Between the values of an ARRAY or a ROW. Never empty.
    pub array_delimiter: String,
    pub null_literal: Option<String>,
    pub empty_is_null: bool,
    pub allow_comments: bool,
    pub trim_spaces: bool,
    pub allow_trailing_delimiter: bool,
    pub ignore_extra_fields: bool,
    pub fail_on_missing_fields: bool,
    pub ignore_parse_errors: bool,
    pub plain_decimals: bool,
}

/// Flink's `debezium-json.*` options.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DebeziumOptions {
    /// What the table's options start with, such as `value.debezium-json.`.
    pub prefix: String,
    /// Affects reading only: whether the change is under `payload`. With `None`, each record shows that.
    pub schema_include: Option<bool>,
    /// Only for reading: where no schema says otherwise, text for a DECIMAL is Base64 at the column's scale.
    pub base64_decimals: bool,
    /// Its columns in the layout's schema. It may be empty.
    pub primary_key: Vec<usize>,
    /// The job keeps each primary key's row, and so needs no more of `before` than the key.
    pub stores_rows: bool,
    pub json: JsonOptions,
}

/// Flink's `json.*` options.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JsonOptions {
    pub fail_on_missing_field: bool,
    pub ignore_parse_errors: bool,
    /// Affects writing only: both spellings are always read.
    pub iso_timestamps: bool,
    pub decimal_as_plain_number: bool,
    pub omit_null_fields: bool,
}

/// Flink's `raw.*` options. Text is UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawOptions {
    pub little_endian: bool,
}

/// Flink's `datagen` options.
#[derive(Clone, Debug)]
pub struct GeneratorSpec {
    /// Only the columns that the job reads. It may be empty.
    pub schema: SchemaRef,
    /// One for each column of `schema`.
    pub fields: Vec<FieldGenerator>,
    pub rows_per_second: u64,
    /// The lesser of `number-of-rows` and the shortest sequence, read or not. `None` never ends.
    pub rows: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FieldGenerator {
    /// `start`, `start + 1` and so on, as a number or as text.
    Sequence {
        start: i64,
    },
    Random(RandomField),
}

/// `None` leaves Flink's default for the column's type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RandomField {
    /// Inclusive bounds, as written, so that no precision is lost before the type is known.
    pub min: Option<String>,
    pub max: Option<String>,
    pub length: Option<usize>,
    pub variable_length: bool,
    pub max_past_ms: i64,
    pub null_rate: f64,
}
