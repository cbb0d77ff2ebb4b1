//! What commands print: aligned tables for people, and JSON lines for scripts.

use std::io::{ErrorKind, Write};

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::cluster::{Context, Result};

#[derive(Clone, Copy, Debug)]
pub enum OutputFormat {
    Table,
    Jsonl,
}

pub(crate) fn listing<const N: usize>(format: OutputFormat, headings: [&str; N], rows: Vec<[Value; N]>) -> String {
    let rows = rows.into_iter();
    match format {
        OutputFormat::Table => {
            table(headings, rows.map(|row| row.map(|it| it.as_str().map_or(it.to_string(), String::from))))
        }
        OutputFormat::Jsonl => {
            rows.map(|row| format!("{}\n", Value::from_iter(headings.into_iter().zip(row)))).collect()
        }
    }
}

/// As `listing`, but a table has its numbers to the right, a dash for null, and commas between an array's items.
pub(crate) fn tabulated<const N: usize>(format: OutputFormat, headings: [&str; N], rows: Vec<[Value; N]>) -> String {
    fn text(cell: Value) -> String {
        match cell {
            Value::Null => String::new(),
            Value::String(text) => text,
            Value::Array(items) => Vec::from_iter(items.into_iter().map(text)).join(","),
            other => other.to_string(),
        }
    }
    if let OutputFormat::Jsonl = format {
        return listing(format, headings, rows);
    }
    let is_right = std::array::from_fn(|column| rows.iter().any(|row| row[column].is_number()));
    aligned(headings, rows.into_iter().map(|row| row.map(text)), is_right)
}

/// An array with an object for each row.
pub(crate) fn objects<const N: usize>(headings: [&str; N], rows: Vec<[Value; N]>) -> Value {
    rows.into_iter().map(|row| Value::from_iter(headings.into_iter().zip(row))).collect()
}

pub(crate) fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    aligned(headings, rows, [false; N])
}

fn aligned<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    is_right: [bool; N],
) -> String {
    let shown = |cell: String| if cell.is_empty() { "-".into() } else { harmless(&cell) };
    let rows: Vec<_> = std::iter::once(headings.map(String::from)).chain(rows.map(|row| row.map(shown))).collect();
    let widths: [_; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let padded = row.iter().zip(widths).zip(is_right).map(|((cell, width), is_right)| {
            let gap = " ".repeat(width - cell.width());
            if is_right { gap + cell } else { cell.clone() + &gap }
        });
        format!("{}\n", padded.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// What others have written must not be able to move the cursor.
pub(crate) fn harmless(text: &str) -> String {
    let mut shown = String::new();
    for run in text.split_inclusive(['"', '\'', '\\']) {
        let plain = run.trim_end_matches(['"', '\'', '\\']);
        shown.extend(plain.escape_debug().chain(run[plain.len()..].chars()));
    }
    shown
}

pub(crate) fn print(text: &str, out: &mut impl Write) -> Result<()> {
    write(text.as_bytes(), out).map(drop)
}

/// Gives whether the reader is still there.
pub(crate) fn write(bytes: &[u8], out: &mut impl Write) -> Result<bool> {
    match out.write_all(bytes) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.to("write the result").map(|()| true),
    }
}
