//! Finding a table's files, reading them in chunks of whole records that can be decoded apart, and writing new ones.

mod any_reader;
mod chunk;
mod listing;
mod options;
mod partitions;
mod reader;
mod s3;
mod stored;
mod text;
mod writer;

use std::io;
use std::path::{self, Path};
use std::sync::Arc;

pub use any_reader::FileReader;
pub use chunk::Chunk;
pub(crate) use chunk::split_records;
pub use listing::{input_root, list_files, list_input};
pub use options::{CsvFileOptions, DateOrder, FileOptions, TextEncoding, Totals};
pub use partitions::folders_of;
pub(crate) use reader::Head;
pub use reader::LineReader;
pub use s3::is_remote;
pub use stored::FileFacts;
pub(crate) use stored::Stored;
pub use writer::{PartFiles, remove_file};

use crate::csv::Shape;
use crate::json::Alias;

pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// Follows the reason why bytes are not UTF-8.
pub(crate) const ENCODING_HINT: &str = ", or set 'encoding', for example to 'windows-1252'";

/// What a table's `file.*` metadata columns show, and what the file's head says about the rest.
#[derive(Default)]
pub(crate) struct FileInfo {
    pub(crate) path: String,
    pub(crate) name: String,
    pub(crate) bytes: i64,
    pub(crate) modified_ms: i64,
    pub(crate) csv: Option<Arc<Shape>>,
    pub(crate) json_aliases: Vec<Alias>,
    /// The names and values of the partitions that it lies in, innermost first.
    pub(crate) folders: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl FileInfo {
    pub(crate) fn of(path: &Path, facts: FileFacts) -> io::Result<Self> {
        Ok(Self {
            path: if is_remote(path) { path.into() } else { path::absolute(path)? }.to_string_lossy().into(),
            name: path.file_name().unwrap_or_default().to_string_lossy().into(),
            bytes: facts.bytes as i64,
            modified_ms: facts.modified_ms,
            folders: partitions::named_in(path),
            ..Self::default()
        })
    }
}

/// What is left of a name without its letter case, spaces and punctuation.
pub(crate) fn folded(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
