//! A shard's files of a `filesystem` source. Each is one partition, and they are listed once, when the job first starts.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use trift_connectors::{Decoder, FileOptions, LineReader, RecordLayout, RecordPart, list_input};
use trift_dataflow::{Changes, Pace, Progress};

use super::bookmarks::{Bookmark, Bookmarks};
use super::{Feed, Flow, Input};
use crate::names::reader_of;
use crate::shard::ShardContext;
use crate::shard::dead_letters::{Origin, Place};

const CHUNK_BYTES: usize = 512 << 10;
/// For a job whose output can grow with the square of a line's size.
const SMALL_CHUNK_BYTES: usize = 16 << 10;

pub(super) struct FileInput {
    part: RecordPart,
    options: FileOptions,
    decoder: Decoder,
    bookmarks: Bookmarks,
    /// In the order of reading. A finished file's stored watermark is that of the end of input.
    unfinished: BTreeMap<(Option<i64>, PathBuf), Bookmark>,
    /// The file with the least watermark goes next, and not the one with the least name.
    interleaves: bool,
    /// Of the unfinished files that have been started, as opening a compressed file halfway means reading that half.
    readers: HashMap<PathBuf, LineReader>,
    chunk_bytes: usize,
}

impl FileInput {
    pub(super) fn open(
        context: &ShardContext,
        mut bookmarks: Bookmarks,
        path: &Path,
        layout: &RecordLayout,
        options: &FileOptions,
        pace: &Pace,
    ) -> Result<Self> {
        if bookmarks.is_first_start() {
            for file in list_input(path).with_context(|| format!("cannot list {}", path.display()))? {
                if reader_of(name(&file), 0, context.count()) == context.index {
                    bookmarks.set(name(&file), Bookmark::at(0));
                }
            }
        }
        let unfinished = bookmarks.parts().filter(|(_, mark)| mark.watermark != Progress::END.watermark);
        let unfinished: Vec<_> =
            unfinished.map(|(name, mark)| (PathBuf::from(OsStr::from_bytes(name)), mark)).collect();
        // The list comes from a topic, so it is checked again like any other input.
        let inside = |file: &Path| file.strip_prefix(path).is_ok_and(|rest| rest.iter().all(|part| part != ".."));
        anyhow::ensure!(
            unfinished.iter().all(|(file, _)| inside(file)),
            "a stored file name is outside {}",
            path.display()
        );
        // A pipe has no position to resume from, and opening one can block for ever.
        if let Some((file, _)) = unfinished.iter().find(|(file, _)| !file.is_file()) {
            anyhow::bail!("{} is gone, or is not a regular file", file.display());
        }
        let chunk_bytes = if context.plan.graph.multiplies_bytes() { SMALL_CHUNK_BYTES } else { CHUNK_BYTES };
        let interleaves = !pace.in_step_with.is_empty() && !context.plan.graph.depends_on_arrival_order();
        let in_order = |(file, mark): (PathBuf, Bookmark)| ((interleaves.then_some(mark.watermark), file), mark);
        let unfinished = unfinished.into_iter().map(in_order).collect();
        let (part, options, decoder) = (layout.value.clone(), options.clone(), Decoder::new(layout));
        Ok(Self { part, options, decoder, bookmarks, unfinished, interleaves, readers: HashMap::new(), chunk_bytes })
    }
}

impl Input for FileInput {
    fn read(&mut self, feed: &mut Feed<'_>, _: Duration) -> Result<Flow> {
        let Some(((_, path), mut mark)) = self.unfinished.pop_first() else { return Ok(Flow::Drained) };
        let file = path.display().to_string();
        let unreadable = || format!("cannot read {file}");
        let mut reader = match self.readers.remove(&path) {
            Some(reader) => reader,
            None => {
                LineReader::open(&path, mark.position as u64, &self.part, &self.options).with_context(unreadable)?
            }
        };
        if let Some(chunk) = reader.next_chunk(self.chunk_bytes).with_context(unreadable)? {
            let (records, lines_before): (Vec<_>, _) = (chunk.records().collect(), mark.lines as u64);
            let lines = self.decoder.push_chunk(&chunk);
            feed.push(self.decoder.finish(), &mut mark.watermark, &|origin| {
                let place = Place::File { file: &file, line: lines_before + u64::from(chunk.line_of(origin)) + 1 };
                let (_, record) = records[records.partition_point(|(numbers, _)| numbers.end <= origin)];
                Origin { place, key: None, value: Some(record) }
            })?;
            feed.intake.ignored += self.decoder.take_ignored();
            (mark.position, mark.lines) = (chunk.end_offset() as i64, mark.lines + lines as i64);
            self.bookmarks.set(name(&path), mark);
            let place = (self.interleaves.then_some(mark.watermark), path);
            if self.unfinished.first_key_value().is_some_and(|(first, _)| *first < place) {
                reader.pause();
            }
            self.readers.insert(place.1.clone(), reader);
            self.unfinished.insert(place, mark);
        } else {
            self.bookmarks.set(name(&path), Bookmark { watermark: Progress::END.watermark, ..mark });
        }
        Ok(Flow::More)
    }

    fn progress(&mut self, _: Duration) -> Progress {
        let least = self.unfinished.values().map(|mark| mark.watermark).min();
        least.map_or(Progress::END, |watermark| Progress { is_loading: true, ..Progress::active(watermark) })
    }

    fn is_loading(&self) -> bool {
        self.has_unread()
    }

    fn backlog_watermark(&mut self, _: Duration) -> Option<i64> {
        self.unfinished.values().next().map(|mark| mark.watermark)
    }

    fn checkpoint(&mut self, changes: &mut Changes) {
        self.bookmarks.checkpoint(changes);
    }

    fn has_unread(&self) -> bool {
        !self.unfinished.is_empty()
    }
}

fn name(file: &Path) -> &[u8] {
    file.as_os_str().as_bytes()
}
