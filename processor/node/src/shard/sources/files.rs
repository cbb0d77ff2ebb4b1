//! A shard's files of a `filesystem` source. Each is one partition, and they are listed once, when the job first starts,
//! unless the table watches its folder.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use trift_connectors::{Decoder, FileFacts, FileOptions, FileReader, RecordLayout, input_root, list_input};
use trift_dataflow::{Activity, Changes, Pace, Progress};

use super::bookmarks::{Bookmark, Bookmarks, STARTED};
use super::{Feed, Flow, Input};
use crate::names::reader_of;
use crate::shard::ShardContext;
use crate::shard::dead_letters::{Origin, Place};

const CHUNK_BYTES: usize = 512 << 10;
/// For a job whose output can grow with the square of a line's size.
const SMALL_CHUNK_BYTES: usize = 16 << 10;

pub(super) struct FileInput {
    path: PathBuf,
    /// This shard's index, and how many there are.
    share: (usize, usize),
    layout: RecordLayout,
    options: FileOptions,
    decoder: Decoder,
    bookmarks: Bookmarks,
    /// In the order of reading. A finished file's stored watermark is that of the end of input.
    unfinished: BTreeMap<(Option<i64>, PathBuf), Bookmark>,
    /// The file with the least watermark goes next, and not the one with the least name.
    interleaves: bool,
    /// Of the unfinished files that have been started, as opening a compressed file halfway means reading that half.
    readers: HashMap<PathBuf, FileReader>,
    chunk_bytes: usize,
    watch: Option<Watch>,
}

struct Watch {
    interval: Duration,
    listed: Duration,
    last_read: Duration,
    idle_timeout: Option<Duration>,
    /// The watermark that has been reported, at which new files start.
    reported: i64,
    /// The greatest that any file has had.
    greatest: i64,
}

/// Gives each file of the shard that has no bookmark yet this one, and returns them.
fn adopt(
    bookmarks: &mut Bookmarks,
    path: &Path,
    (index, count): (usize, usize),
    may_be_empty: bool,
    mark: Bookmark,
) -> Result<Vec<PathBuf>> {
    let mut files = match list_input(path) {
        Err(cause) if may_be_empty && cause.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        files => files.with_context(|| format!("cannot list {}", path.display()))?,
    };
    files.retain(|file| reader_of(name(file), 0, count) == index && bookmarks.get(name(file)).is_none());
    files.iter().for_each(|file| bookmarks.set(name(file), mark));
    Ok(files)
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
        let share = (context.index, context.count());
        let started = bookmarks.get(STARTED).unwrap_or(Bookmark::at(0));
        let (reported, greatest) = (started.watermark, started.position ^ i64::MIN);
        if bookmarks.is_first_start() || options.watch.is_some() {
            adopt(
                &mut bookmarks,
                path,
                share,
                options.watch.is_some(),
                Bookmark { watermark: reported, ..Bookmark::at(0) },
            )?;
        }
        let unfinished = bookmarks.parts().filter(|(_, mark)| mark.watermark != Progress::END.watermark);
        let unfinished: Vec<_> =
            unfinished.map(|(name, mark)| (PathBuf::from(OsStr::from_bytes(name)), mark)).collect();
        // The list comes from a topic, so it is checked again like any other input.
        let inside =
            |file: &Path| file.strip_prefix(input_root(path)).is_ok_and(|rest| rest.iter().all(|part| part != ".."));
        anyhow::ensure!(
            unfinished.iter().all(|(file, _)| inside(file)),
            "a stored file name is outside {}",
            path.display()
        );
        // A pipe has no position to resume from, and opening one can block for ever.
        if let Some((file, _)) =
            unfinished.iter().find(|(file, _)| !FileFacts::of(file).is_ok_and(|facts| facts.is_regular))
        {
            anyhow::bail!("{} is gone, or is not a regular file", file.display());
        }
        let chunk_bytes = if context.plan.graph.multiplies_bytes() { SMALL_CHUNK_BYTES } else { CHUNK_BYTES };
        let interleaves = !pace.in_step_with.is_empty() && !context.plan.graph.depends_on_arrival_order();
        let in_order = |(file, mark): (PathBuf, Bookmark)| ((interleaves.then_some(mark.watermark), file), mark);
        let unfinished = unfinished.into_iter().map(in_order).collect();
        let watch = options.watch.map(|interval| Watch {
            interval,
            listed: Duration::ZERO,
            last_read: Duration::ZERO,
            idle_timeout: context.plan.settings.idle_timeout,
            reported,
            greatest,
        });
        let (path, decoder, layout, options, readers) =
            (path.into(), Decoder::new(layout), layout.clone(), options.clone(), HashMap::new());
        Ok(Self {
            path,
            share,
            layout,
            options,
            decoder,
            bookmarks,
            unfinished,
            interleaves,
            readers,
            chunk_bytes,
            watch,
        })
    }
}

impl Input for FileInput {
    fn read(&mut self, feed: &mut Feed<'_>, now: Duration) -> Result<Flow> {
        if let Some(watch) = self.watch.as_mut().filter(|watch| now >= watch.listed + watch.interval) {
            let mark = Bookmark { watermark: watch.reported, ..Bookmark::at(0) };
            let new = adopt(&mut self.bookmarks, &self.path, self.share, true, mark)?;
            self.unfinished
                .extend(new.into_iter().map(|file| ((self.interleaves.then_some(mark.watermark), file), mark)));
            watch.listed = now;
        }
        let Some(((_, path), mut mark)) = self.unfinished.pop_first() else { return Ok(Flow::Drained) };
        let file = path.display().to_string();
        let unreadable = || format!("cannot read {file}");
        let mut reader = match self.readers.remove(&path) {
            Some(reader) => reader,
            None => {
                FileReader::open(&path, mark.position as u64, &self.layout, &self.options).with_context(unreadable)?
            }
        };
        if let Some(chunk) = reader.next_chunk(self.chunk_bytes).with_context(unreadable)? {
            let (records, lines_before): (Vec<_>, _) = (chunk.records().collect(), mark.lines as u64);
            let lines = self.decoder.push_chunk(&chunk);
            feed.push(self.decoder.finish(), &mut mark.watermark, &|origin| {
                let place = Place::File { file: &file, line: lines_before + u64::from(chunk.line_of(origin)) + 1 };
                let record = records.get(records.partition_point(|(numbers, _)| numbers.end <= origin));
                Origin { place, key: None, value: record.map(|(_, record)| *record) }
            })?;
            feed.intake.ignored += self.decoder.take_ignored();
            (mark.position, mark.lines) = (chunk.end_offset() as i64, mark.lines + lines as i64);
            self.bookmarks.set(name(&path), mark);
            self.watch
                .iter_mut()
                .for_each(|watch| (watch.last_read, watch.greatest) = (now, watch.greatest.max(mark.watermark)));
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

    fn progress(&mut self, now: Duration) -> Progress {
        let least = self.unfinished.values().map(|mark| mark.watermark).min();
        if let Some(watch) = &mut self.watch {
            watch.reported = watch.reported.max(least.unwrap_or(watch.greatest));
            let is_idle = least.is_none() && watch.idle_timeout.is_some_and(|timeout| now >= watch.last_read + timeout);
            let activity = if is_idle { Activity::Idle } else { Activity::Active };
            return Progress { watermark: watch.reported, activity, is_loading: least.is_some() };
        }
        least.map_or(Progress::END, |watermark| Progress { is_loading: true, ..Progress::active(watermark) })
    }

    fn is_loading(&self) -> bool {
        self.has_unread()
    }

    fn backlog_watermark(&mut self, _: Duration) -> Option<i64> {
        self.unfinished.values().next().map(|mark| mark.watermark)
    }

    fn checkpoint(&mut self, changes: &mut Changes) {
        if let Some(Watch { reported, greatest, .. }) = self.watch {
            // A position of 0, as at the start, stands for the least watermark.
            self.bookmarks.set(STARTED, Bookmark { watermark: reported, ..Bookmark::at(greatest ^ i64::MIN) });
        }
        self.bookmarks.checkpoint(changes);
    }

    fn has_unread(&self) -> bool {
        !self.unfinished.is_empty()
    }
}

fn name(file: &Path) -> &[u8] {
    file.as_os_str().as_bytes()
}
