//! The formats `json` and `debezium-json`.

mod connect;
mod debezium;
mod envelope;
mod identity;
mod read;
mod scanner;
mod write;

pub(crate) use debezium::{Change, DebeziumReader, write_change};
pub(crate) use read::{JsonReader, read_one_value};
pub use write::JsonRows;
pub(crate) use write::{ObjectWriter, Spelling};
