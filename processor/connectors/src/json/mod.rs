//! The `json` format.

mod read;
mod scanner;
mod write;

pub(crate) use read::{JsonReader, read_one_value};
pub use write::JsonRows;
pub(crate) use write::{ObjectWriter, Spelling};
