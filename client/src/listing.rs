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

pub(crate) fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    // What others have named must not be able to move the cursor.
    let shown = |cell: String| if cell.is_empty() { "-".into() } else { cell.escape_debug().to_string() };
    let rows: Vec<_> = std::iter::once(headings.map(String::from)).chain(rows.map(|row| row.map(shown))).collect();
    let widths: [_; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let padded = row.iter().zip(widths).map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.width()));
        format!("{}\n", padded.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

pub(crate) fn print(text: &str, out: &mut impl Write) -> Result<()> {
    match out.write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.to("write the result"),
    }
}
