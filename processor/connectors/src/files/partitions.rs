//! `PARTITIONED BY`: columns whose values stand in the names of folders, as Hive and Flink spell them.

use std::path::Path;

use arrow::array::RecordBatch;

use crate::json::JsonRows;
use crate::spec::{FileProperty, RecordLayout, RecordMetadata};

/// For NULL and for the empty string. Hive and Spark have the second.
const NO_VALUE: [&str; 2] = ["__DEFAULT_PARTITION__", "__HIVE_DEFAULT_PARTITION__"];
const MAX_NAME_BYTES: usize = 255;
/// S3 allows a key 1,024 bytes, with the table's path and the file's name.
const MAX_FOLDERS_BYTES: usize = 700;

/// Their places in the layout's schema, outermost first.
pub(crate) fn partition_columns(layout: &RecordLayout) -> Vec<usize> {
    let levels = layout.metadata.iter().filter_map(|(column, metadata)| match metadata {
        RecordMetadata::File(FileProperty::Partition(level)) => Some((*level, *column)),
        _ => None,
    });
    std::collections::BTreeMap::from_iter(levels).into_values().collect()
}

fn escape(text: &[u8], out: &mut String) {
    for character in String::from_utf8_lossy(text).chars() {
        match character.is_ascii_control() || "\"#%'*/:=?\\{}[]^".contains(character) {
            true => out.push_str(&format!("%{:02X}", character as u8)),
            false => out.push(character),
        }
    }
}

fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    while let Some(&first) = text.split_off_first() {
        let digits = text.get(..2).filter(|digits| first == b'%' && digits.iter().all(u8::is_ascii_hexdigit));
        let coded = digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        plain.push(coded.inspect(|_| text = &text[2..]).unwrap_or(first));
    }
    plain
}

/// Each row's folder below the table's, or why it can have none.
pub fn folders_of(layout: &RecordLayout, rows: &RecordBatch) -> Vec<Result<String, String>> {
    let (columns, texts, mut value) = (partition_columns(layout), JsonRows::new(rows), Vec::new());
    let folder_of = |row| {
        let mut folder = String::new();
        for &column in &columns {
            let (name, start) = (layout.schema.field(column).name(), folder.len());
            escape(name.as_bytes(), &mut folder);
            folder.push('=');
            value.clear();
            texts.write_text(row, column, &mut value);
            escape(if value.is_empty() { NO_VALUE[0].as_bytes() } else { &value }, &mut folder);
            if folder.len() - start > MAX_NAME_BYTES {
                return Err(format!("its `{name}` would make a folder's name longer than {MAX_NAME_BYTES} bytes"));
            }
            folder.push('/');
        }
        match folder.len() {
            ..=MAX_FOLDERS_BYTES => Ok(folder),
            _ => Err(format!("the names of its folders would together be longer than {MAX_FOLDERS_BYTES} bytes")),
        }
    };
    (0..rows.num_rows()).map(folder_of).collect()
}

/// Each `name=value` among a file's folders, innermost first.
pub(super) fn named_in(path: &Path) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
    let folders = path.iter().rev().skip(1).filter_map(|folder| folder.to_str()?.split_once('='));
    let value_of = |text: &str| (!NO_VALUE.contains(&text)).then(|| unescape(text.as_bytes()));
    folders.map(|(name, value)| (unescape(name.as_bytes()), value_of(value))).collect()
}
