//! What tables read and write: formats, files and generated rows.
//!
//! A [`Decoder`] turns records into Arrow batches and an [`Encoder`] turns them back. Neither knows of Kafka.

mod avro;
mod cells;
mod changes;
mod column;
mod csv;
mod decoder;
mod encoder;
mod encoding;
mod epoch;
mod files;
mod generator;
mod json;
mod metadata;
mod number;
mod parquet;
mod print;
mod raw;
mod spec;
#[cfg(test)]
mod tests;
mod time;

pub use avro::{Registered, check_avro_schema, check_avro_writing};
pub use column::parse_text;
pub use decoder::{Decoded, Decoder, Record};
pub use encoder::Encoder;
pub use encoding::single_values;
pub use epoch::{EpochUnit, TimestampUnits};
pub use files::{
    Chunk, CsvFileOptions, DateOrder, FileFacts, FileOptions, FileReader, LineReader, PartFiles, TextEncoding, Totals,
    folders_of, input_root, is_remote, list_files, list_input, remove_file,
};
pub use generator::Generator;
pub use json::JsonRows;
pub use metadata::WrittenMetadata;
pub use print::print_lines;
pub use spec::*;
