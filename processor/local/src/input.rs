//! Cuts all input into numbered pieces: table after table, file after file.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;
use trift_connectors::{Chunk, Generator, LineReader, SourceSpec, list_files};
use trift_sql::{Plan, PlannedSource};

use crate::{Mode, RunError};

#[derive(Clone, Copy)]
pub(crate) struct PieceSize {
    pub(crate) file_bytes: usize,
    pub(crate) generated_rows: usize,
}

impl PieceSize {
    /// Large enough to hide the cost of a step, small enough to stay in a core's cache.
    pub(crate) const DEFAULT: Self = Self { file_bytes: 512 << 10, generated_rows: 4_096 };
}

/// Consecutive records of one partition: a file, or all of a generated table.
pub(crate) struct Piece {
    /// Counts from 0 over all input.
    pub(crate) number: u64,
    /// Its index in the plan's sources. It never falls from one piece to the next.
    pub(crate) source: usize,
    pub(crate) place: Place,
    pub(crate) content: Result<Content, RunError>,
    /// `None` in batch mode.
    pub(crate) relay: Option<WatermarkRelay>,
    /// Until a table's last partition, its watermark cannot move: the next partition may start at any time.
    pub(crate) in_last_partition: bool,
}

pub(crate) enum Content {
    Lines(Chunk),
    Generated { generator: Arc<Generator>, first_row: u64, count: usize },
}

/// Where a piece comes from.
pub(crate) struct Place {
    /// Completed by a record's number, as in `in.json, line`.
    pub(crate) name: Arc<str>,
    pub(crate) starts_partition: bool,
}

/// Carries a partition's watermark from each piece to the next, whichever threads decode them.
pub(crate) struct WatermarkRelay {
    previous: Option<Receiver<i64>>,
    next: Sender<i64>,
}

impl WatermarkRelay {
    /// Waits for the watermark before this piece, and passes on the one after it. `None` if an earlier piece failed.
    pub(crate) fn pass(self, proposed: i64) -> Option<i64> {
        let before = self.previous.map_or(Some(i64::MIN), |previous| previous.recv().ok())?;
        // No piece follows a partition's last.
        _ = self.next.send(before.max(proposed));
        Some(before)
    }
}

pub(crate) struct Input<'a> {
    plan: &'a Plan,
    mode: Mode,
    piece_size: PieceSize,
    empty_folders: Vec<&'a PlannedSource>,
    cursor: Mutex<Cursor>,
}

struct Cursor {
    /// The first is being read.
    partitions: VecDeque<Partition>,
    next_number: u64,
}

struct Partition {
    source: usize,
    name: Arc<str>,
    reading: Reading,
    /// From the latest piece. `None` before the first.
    watermark: Option<Receiver<i64>>,
}

enum Reading {
    File { path: Box<Path>, reader: Option<LineReader> },
    Generated { generator: Arc<Generator>, next_row: u64, rows: u64 },
}

impl<'a> Input<'a> {
    /// Lists every table's files, so that a wrong path stops the run before it writes anything.
    pub(crate) fn open(plan: &'a Plan, mode: Mode, piece_size: PieceSize) -> Result<Self, RunError> {
        let mut partitions = VecDeque::new();
        let mut empty_folders = Vec::new();
        for (index, source) in plan.sources.iter().enumerate() {
            let readings = readings(source)?;
            if readings.is_empty() {
                empty_folders.push(source);
            }
            partitions.extend(readings.into_iter().map(|(name, reading)| Partition {
                source: index,
                name: name.into(),
                reading,
                watermark: None,
            }));
        }
        Ok(Self { plan, mode, piece_size, empty_folders, cursor: Mutex::new(Cursor { partitions, next_number: 0 }) })
    }

    pub(crate) fn notices(&self) -> impl Iterator<Item = String> {
        self.empty_folders.iter().map(|PlannedSource { position, table, .. }| {
            format!("{position}: the folder of `{table}` has no files but links and names that start with `.` or `_`")
        })
    }

    pub(crate) fn next_piece(&self) -> Option<Piece> {
        let cursor = &mut *self.cursor.lock();
        let content = loop {
            let partition = cursor.partitions.front_mut()?;
            match partition.reading.next(self.piece_size, &self.plan.sources[partition.source]).transpose() {
                Some(content) => break content,
                None => cursor.partitions.pop_front(),
            };
        };
        let following_source = cursor.partitions.get(1).map(|following| following.source);
        let partition = &mut cursor.partitions[0];
        let (next, watermark) = bounded(1);
        let previous = partition.watermark.replace(watermark);
        let piece = Piece {
            number: cursor.next_number,
            source: partition.source,
            place: Place { name: partition.name.clone(), starts_partition: previous.is_none() },
            content,
            relay: (self.mode == Mode::Streaming).then_some(WatermarkRelay { previous, next }),
            in_last_partition: following_source != Some(partition.source),
        };
        cursor.next_number += 1;
        Some(piece)
    }
}

/// A table's partitions, each with its name.
fn readings(source: &PlannedSource) -> Result<Vec<(String, Reading)>, RunError> {
    let PlannedSource { table, position, .. } = source;
    match &source.spec {
        SourceSpec::Topics { .. } => Err(RunError::needs_broker(*position, table)),
        SourceSpec::Files { path, .. } => {
            let files = list_files(path).map_err(|cause| unreadable(source, path, cause))?.into_iter();
            let named = files.map(|path| (format!("{}, line", path.display()), path.into_boxed_path()));
            Ok(named.map(|(name, path)| (name, Reading::File { path, reader: None })).collect())
        }
        SourceSpec::Generated(spec) => {
            let endless = || format!("`{table}` never ends: give it 'number-of-rows', or run the job with `trift dev`");
            let rows = spec.rows.ok_or_else(|| RunError::refused(*position, endless()))?;
            let generator = Generator::new(spec, RandomState::new().hash_one(table));
            let generator = Arc::new(generator.map_err(|reason| RunError::refused(*position, reason))?);
            Ok(vec![(format!("table `{table}`, row"), Reading::Generated { generator, next_row: 0, rows })])
        }
    }
}

fn unreadable(source: &PlannedSource, path: &Path, cause: io::Error) -> RunError {
    RunError::Read { table: source.table.clone(), path: path.into(), cause }
}

impl Reading {
    fn next(&mut self, size: PieceSize, source: &PlannedSource) -> Result<Option<Content>, RunError> {
        match self {
            Self::File { path, reader } => {
                let failed = |cause| unreadable(source, path, cause);
                let reader = match reader {
                    Some(reader) => reader,
                    None => reader.insert(LineReader::open(path, 0).map_err(failed)?),
                };
                Ok(reader.next_chunk(size.file_bytes).map_err(failed)?.map(Content::Lines))
            }
            Self::Generated { generator, next_row, rows } => {
                let (first_row, count) = (*next_row, (*rows - *next_row).min(size.generated_rows as u64));
                *next_row += count;
                Ok((count > 0).then(|| Content::Generated {
                    generator: generator.clone(),
                    first_row,
                    count: count as usize,
                }))
            }
        }
    }
}
