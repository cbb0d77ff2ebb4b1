//! Records as lines, written in batches.

use std::io::Write;

use chrono::DateTime;
use unicode_width::UnicodeWidthStr;

use crate::cluster::Result;
use crate::listing::{harmless, write};
use crate::record::StoredRecord;

const BATCH_BYTES: usize = 256 << 10;
/// A longer key pushes only its own value aside.
const MAX_KEY_WIDTH: usize = 40;

#[derive(Clone, Copy, Debug)]
pub enum ConsumeFormat {
    /// Each value's bytes as they are.
    Values,
    /// Each value with nothing that a terminal would obey.
    HarmlessValues,
    Table,
    Jsonl,
}

pub(super) struct Printer<'a> {
    format: ConsumeFormat,
    /// How many more records are wanted.
    left: u64,
    out: &'a mut dyn Write,
    is_read: bool,
    is_stopped: &'a dyn Fn() -> bool,
    batch: Vec<StoredRecord>,
    batch_bytes: usize,
    /// `None` until the table's headings are out. It only grows, since what is printed cannot be moved.
    key_width: Option<usize>,
}

impl<'a> Printer<'a> {
    pub(super) fn new(
        format: ConsumeFormat,
        count: Option<u64>,
        out: &'a mut dyn Write,
        is_stopped: &'a dyn Fn() -> bool,
    ) -> Self {
        let left = count.unwrap_or(u64::MAX);
        Self { format, left, out, is_read: true, is_stopped, batch: Vec::new(), batch_bytes: 0, key_width: None }
    }

    pub(super) fn wants_more(&self) -> bool {
        self.left > 0 && self.is_read && !(self.is_stopped)()
    }

    pub(super) fn add(&mut self, record: StoredRecord) -> Result<()> {
        if self.left > 0 {
            (self.left, self.batch_bytes) = (self.left - 1, self.batch_bytes + record.content.bytes());
            self.batch.push(record);
        }
        if self.batch_bytes >= BATCH_BYTES { self.flush().map(drop) } else { Ok(()) }
    }

    /// Gives whether all that was added has been taken by a reader.
    pub(super) fn flush(&mut self) -> Result<bool> {
        let mut text = Vec::with_capacity(std::mem::take(&mut self.batch_bytes));
        if matches!(self.format, ConsumeFormat::Table) && !self.batch.is_empty() {
            let widths = self.batch.iter().map(|record| cell(&record.content.key).width().min(MAX_KEY_WIDTH));
            let width = widths.fold(self.key_width.unwrap_or("key".len()), usize::max);
            if self.key_width.replace(width).is_none() {
                text.extend(row(["partition", "offset", "time", "key", "value"].map(String::from), width).bytes());
                text.push(b'\n');
            }
        }
        for record in self.batch.drain(..) {
            let value = record.content.value.as_deref().unwrap_or_default();
            match self.format {
                ConsumeFormat::Values => text.extend(value),
                ConsumeFormat::HarmlessValues => text.extend(shown(value).bytes()),
                ConsumeFormat::Table => text.extend(row(cells(&record), self.key_width.unwrap_or(0)).bytes()),
                ConsumeFormat::Jsonl => text.extend(record.to_json().to_string().bytes()),
            }
            text.push(b'\n');
        }
        self.is_read = self.is_read && write(&text, &mut self.out)?;
        Ok(self.is_read)
    }
}

fn cells(StoredRecord { partition, offset, content }: &StoredRecord) -> [String; 5] {
    let time = content.timestamp_ms.and_then(DateTime::from_timestamp_millis);
    let time = time.map_or("-".into(), |time| time.format("%FT%T%.3fZ").to_string());
    [partition.index.to_string(), offset.to_string(), time, cell(&content.key), cell(&content.value)]
}

fn row([partition, offset, time, key, value]: [String; 5], key_width: usize) -> String {
    let gap = " ".repeat(key_width.saturating_sub(key.width()));
    format!("{partition:>9}  {offset:>10}  {time:24}  {key}{gap}  {value}")
}

fn cell(bytes: &Option<Vec<u8>>) -> String {
    bytes.as_deref().map_or("-".into(), shown)
}

fn shown(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|run| harmless(run.valid()) + &run.invalid().escape_ascii().to_string()).collect()
}
