//! The records of a file that is given to `trift produce`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow};
use trift_client::{Feed, bytes_bar};
use trift_connectors::LineReader;

const CHUNK_BYTES: usize = 1 << 20;
/// How many lines of a CSV file are searched for its header.
const SAMPLED_LINES: usize = 50;

pub(super) struct RecordFile {
    reader: LineReader,
    is_json: bool,
    /// `None` for a pipe.
    len: Option<u64>,
    skipped_lines: usize,
}

impl RecordFile {
    /// A file whose lines have keys is only ever lines.
    pub(super) fn open(path: &Path, skip_lines: Option<usize>, has_keys: bool) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        let kind = name.trim_end_matches(".gz").rsplit_once('.').map(|(_, kind)| kind);
        let is_json = !has_keys && matches!(kind, Some("json" | "jsonl" | "ndjson"));
        let reader = if is_json { LineReader::of_json(path) } else { LineReader::of_lines(path) };
        let mut reader = reader.map_err(|cause| anyhow!("cannot read {}: {cause}", path.display()))?;
        let mut skipped_lines = skip_lines.unwrap_or(0);
        if matches!(kind, Some("csv" | "tsv")) {
            let head: Vec<_> = reader.first_lines().take(SAMPLED_LINES).map(String::from_utf8_lossy).collect();
            let head = Vec::from_iter(head.iter().map(|line| line.as_ref()));
            let delimiter = delimiter(&head);
            if skip_lines.is_none() {
                skipped_lines = announced_header(path, &head, delimiter)?;
            }
            reader.join_quoted_lines(delimiter);
        }
        let len = path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
        Ok(Self { reader, is_json, len, skipped_lines })
    }

    pub(super) fn feed(mut self, feed: &mut Feed<'_>) {
        let bar = self.len.map(|len| bytes_bar("Writing", len));
        let mut lines_before = 0;
        while let Some(chunk) = self.reader.next_chunk(CHUNK_BYTES).transpose() {
            let chunk = match chunk {
                Ok(chunk) => chunk,
                Err(cause) => return feed.fail(lines_before + 1, cause),
            };
            let mut count = 0;
            for (numbers, text) in chunk.records() {
                let line = lines_before + chunk.line_of(numbers.start) as usize + 1;
                count = numbers.end;
                let joined = (self.is_json && numbers.len() > 1).then(|| on_one_line(text));
                if line > self.skipped_lines && !feed.send(line, joined.as_deref().unwrap_or(text)) {
                    return;
                }
            }
            lines_before += chunk.lines(count) as usize;
            bar.iter().for_each(|bar| bar.set_position(self.reader.file_bytes_read()));
        }
    }
}

/// No JSON string holds a line break, so the space around one means nothing.
fn on_one_line(document: &[u8]) -> Vec<u8> {
    document.split(|byte| matches!(byte, b'\n' | b'\r')).flat_map(<[u8]>::trim_ascii).copied().collect()
}

/// Without a table's columns a header can only be guessed, so the guess is always told.
fn announced_header(path: &Path, head: &[&str], delimiter: char) -> Result<usize> {
    let path = path.display();
    let count = lines_to_header(head, delimiter).ok_or_else(|| {
        anyhow!("cannot tell whether {path} has a header. Give --skip-lines 1 if it has one, or 0 to send every line")
    })?;
    match count.checked_sub(1).map(|last| format!("{:?}", head[last])) {
        None => eprintln!("notice: {path} seems to have no header, so every line is sent. --skip-lines overrules this"),
        Some(header) => eprintln!(
            "notice: line {count} of {path} seems to be its header, so only the rows below it are sent: {header:.100}. \
             --skip-lines overrules this"
        ),
    }
    Ok(count)
}

/// The one that the most lines have. A semicolon goes before a comma, which may then be a decimal one.
fn delimiter(head: &[&str]) -> char {
    let lines_with = |delimiter: &char| head.iter().filter(|line| cells(line, *delimiter).len() > 1).count();
    [',', '|', ';', '\t']
        .into_iter()
        .max_by_key(|it| (lines_with(it).max(1), lines_with(it) > 0 || *it == ','))
        .unwrap_or(',')
}

fn cells(line: &str, delimiter: char) -> Vec<&str> {
    let mut is_quoted = false;
    let ends_cell = |it| {
        is_quoted ^= it == '"';
        it == delimiter && !is_quoted
    };
    line.split(ends_cell).map(|cell| cell.trim().trim_matches('"')).collect()
}

/// A header is the first full row, if it has no number or date and a later row has. `None` if that is not clear.
fn lines_to_header(head: &[&str], delimiter: char) -> Option<usize> {
    let rows = Vec::from_iter(head.iter().map(|line| cells(line, delimiter)));
    let filled = |row: &[&str]| row.iter().filter(|cell| !cell.is_empty()).count();
    let mut widths = BTreeMap::<usize, usize>::new();
    rows.iter().filter(|row| filled(row) > 0).for_each(|row| *widths.entry(row.len()).or_default() += 1);
    let Some((width, _)) = widths.into_iter().max_by_key(|(_, count)| *count) else { return Some(0) };
    let is_figure =
        |cell: &&str| cell.trim_start_matches(['-', '+', '.', '$']).starts_with(|it: char| it.is_ascii_digit());
    let has_figure = |row: &Vec<&str>| row.iter().any(is_figure);
    // An index column often has no name.
    let full = rows.iter().position(|row| row.len() == width && filled(row) > 0 && filled(&row[1..]) == width - 1)?;
    let is_title = |row: &Vec<&str>| row.len() != width || filled(row) <= 1;
    if has_figure(&rows[full]) {
        // Years may be data, or the names of columns.
        let may_be_years =
            rows[full][1..].iter().all(|cell| cell.len() == 4 && matches!(cell.parse(), Ok(1900..2100_u16)));
        (full == 0 && !(may_be_years && width > 1)).then_some(0)
    } else {
        (rows[..full].iter().all(is_title) && rows[full..].iter().any(has_figure)).then_some(full + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_found_only_where_it_is_clear() {
        for (text, expected) in [
            ("name,age\nann,7", Some(1)),
            ("n\n1\n2", Some(1)),
            (",name\n0,ann", Some(1)),
            ("Sales 2026,,\n\nday,item,sum\n2026-01-01,\"a, b\",3\n2026-01-02,c,4", Some(3)),
            ("Export\nitem;price\ntea;1,50\ncake;2,00", Some(2)),
            ("ann,7\nbob,8", Some(0)),
            ("", Some(0)),
            ("name,city\nann,Oslo", None),
            ("country,2025,2026\nPeru,1,2", None),
            ("ann,7,\nbob,x,y\ncy,8,z", None),
            ("Report\nann,7\nbob,8", None),
        ] {
            let head = Vec::from_iter(text.lines());
            assert_eq!(lines_to_header(&head, delimiter(&head)), expected, "{text}");
        }
    }
}
