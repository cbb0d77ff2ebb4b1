//! The formats `json` and `debezium-json`.

mod connect;
mod debezium;
mod documents;
mod envelope;
mod identity;
mod keys;
mod read;
mod scanner;
mod write;

pub(crate) use debezium::{Change, DebeziumReader, write_change};
pub(crate) use documents::{find_documents, has_documents};
pub(crate) use keys::{Alias, find_aliases};
pub(crate) use read::{JsonReader, read_one_value};
pub use write::JsonRows;
pub(crate) use write::{ObjectWriter, Spelling};
