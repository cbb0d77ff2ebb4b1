//! A `datagen` source: one partition, on one shard, at the table's rate.

use std::time::Duration;

use anyhow::{Result, anyhow};
use trift_connectors::{Decoded, Generator, GeneratorSpec};
use trift_dataflow::{Batch, Changes, Progress};

use super::bookmarks::{Bookmark, Bookmarks};
use super::{ABSENT, Feed, Flow, Input};
use crate::names::reader_of;
use crate::node::unix_ms;
use crate::shard::dead_letters::{Origin, Place};
use crate::shard::{FETCH_RECORDS, ShardContext};

const BOOKMARK: &[u8] = b"rows";
/// Rows come due in slices of this length, so that a steady rate makes a few commits a second and not thousands.
const SLICE_MS: u128 = 100;

pub(super) struct GeneratedInput {
    /// `None` on the shards that do not have the partition.
    generator: Option<Generator>,
    bookmarks: Bookmarks,
    mark: Bookmark,
    /// The position when the shard was taken over, from which the rate counts.
    first_row: u64,
    rows_per_second: u64,
    end: u64,
    batch_rows: usize,
}

impl GeneratedInput {
    pub(super) fn open(
        context: &ShardContext,
        bookmarks: Bookmarks,
        table: &str,
        spec: &GeneratorSpec,
    ) -> Result<Self> {
        let seed = context.part.generation.id ^ xxhash_rust::xxh3::xxh3_64(table.as_bytes());
        let is_here = reader_of(table.as_bytes(), 0, context.count()) == context.index;
        let generator = is_here.then(|| Generator::new(spec, seed)).transpose().map_err(|reason| anyhow!(reason))?;
        let mark = bookmarks.get(BOOKMARK).unwrap_or(Bookmark::at(0));
        let (first_row, end) = (mark.position as u64, spec.rows.unwrap_or(u64::MAX));
        let batch_rows = context.portion(FETCH_RECORDS);
        Ok(Self { generator, bookmarks, mark, first_row, rows_per_second: spec.rows_per_second, end, batch_rows })
    }
}

impl Input for GeneratedInput {
    fn read(&mut self, feed: &mut Feed<'_>, now: Duration) -> Result<Flow> {
        let Some(generator) = &self.generator else { return Ok(Flow::Drained) };
        let due_ms = (now.as_millis() / SLICE_MS + 1) * SLICE_MS;
        let due =
            (u128::from(self.first_row) + due_ms * u128::from(self.rows_per_second) / 1000).min(self.end.into()) as u64;
        let next_row = self.mark.position as u64;
        let count = due.saturating_sub(next_row).min(self.batch_rows.min(generator.batch_rows()) as u64);
        if count > 0 {
            let batch = Batch::insertions(generator.rows(next_row, count as usize, unix_ms()));
            feed.push(Decoded { batch, failures: Vec::new() }, &mut self.mark.watermark, &|origin| Origin {
                place: Place::Generator { generated_row: next_row + u64::from(origin) },
                key: None,
                value: None,
            })?;
            self.mark.position += count as i64;
            self.bookmarks.set(BOOKMARK, self.mark);
        }
        Ok(if next_row + count < due { Flow::More } else { Flow::Drained })
    }

    fn progress(&mut self, _: Duration) -> Progress {
        match self.generator {
            None => ABSENT,
            Some(_) if self.mark.position as u64 >= self.end => Progress::END,
            Some(_) => Progress { is_loading: self.is_loading(), ..Progress::active(self.mark.watermark) },
        }
    }

    /// An endless table has no end to wait for.
    fn is_loading(&self) -> bool {
        self.generator.is_some() && self.end < u64::MAX && (self.mark.position as u64) < self.end
    }

    fn checkpoint(&mut self, changes: &mut Changes) {
        self.bookmarks.checkpoint(changes);
    }
}
