//! Finding a table's files, and reading them in chunks of whole records that can be decoded apart.

mod chunk;
mod options;
mod reader;
mod text;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub use chunk::Chunk;
pub(crate) use chunk::split_records;
pub use options::{CsvFileOptions, DateOrder, FileOptions, TextEncoding, Totals};
pub(crate) use reader::Head;
pub use reader::LineReader;

use crate::csv::Shape;
use crate::json::Alias;

pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// Follows the reason why bytes are not UTF-8.
pub(crate) const ENCODING_HINT: &str = ", or set 'encoding', for example to 'windows-1252'";

/// The files of a table that is read: as [`list_files`], and if nothing has that name, those of all that it matches.
pub fn list_input(path: &Path) -> io::Result<Vec<PathBuf>> {
    let pattern = path.to_str().filter(|text| text.contains(['*', '?', '[']) && !path.exists());
    let Some(pattern) = pattern else { return list_files(path) };
    let fixed =
        path.iter().take_while(|part| !part.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))).count();
    let (matches, mut files) = (glob::glob(pattern).map_err(|error| io::Error::other(error.msg))?, BTreeSet::new());
    for found in matches {
        let found = found?;
        let mut below_the_fixed = found.ancestors().take(found.iter().count().saturating_sub(fixed));
        if !below_the_fixed.any(|part| part.file_name().is_some_and(is_hidden) || part.is_symlink()) {
            files.extend(list_files(&found)?);
        }
    }
    if files.is_empty() {
        Err(io::Error::new(io::ErrorKind::NotFound, "no file matches"))
    } else {
        Ok(Vec::from_iter(files))
    }
}

fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'.' | b'_', ..])
}

/// The file itself, or the files below a folder, sorted.
///
/// Below a folder it leaves out symbolic links, and like Flink every name that starts with `.` or `_`.
pub fn list_files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let (mut files, mut folders) = (Vec::new(), vec![path.to_path_buf()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            match entry.file_type()? {
                _ if is_hidden(&entry.file_name()) => {}
                kind if kind.is_dir() => folders.push(entry.path()),
                kind if kind.is_file() => files.push(entry.path()),
                _ => {}
            }
        }
    }
    files.sort();
    Ok(files)
}

/// What a table's `file.*` metadata columns show, and what the file's head says about the rest.
#[derive(Default)]
pub(crate) struct FileInfo {
    pub(crate) path: String,
    pub(crate) name: String,
    pub(crate) bytes: i64,
    pub(crate) modified_ms: i64,
    pub(crate) csv: Option<Arc<Shape>>,
    pub(crate) json_aliases: Vec<Alias>,
}

impl FileInfo {
    fn of(path: &Path, file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let modified = metadata.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Ok(Self {
            path: path::absolute(path)?.to_string_lossy().into(),
            name: path.file_name().unwrap_or_default().to_string_lossy().into(),
            bytes: metadata.len() as i64,
            modified_ms: modified.as_millis() as i64,
            ..Self::default()
        })
    }
}

/// What is left of a name without its letter case, spaces and punctuation.
pub(crate) fn folded(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
