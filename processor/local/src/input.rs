//! Cuts all input into numbered pieces: table after table and file after file, unless event time gives the order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;
use trift_connectors::{
    Chunk, FileFacts, FileOptions, FileReader, Format, Generator, RecordLayout, SourceSpec, StartAt, list_input,
};
use trift_dataflow::{NodeId, Progress};
use trift_sql::{Plan, PlannedSource};

use crate::topics::{Brokers, KafkaTable, Records, TopicRange};
use crate::{Mode, ReadWatcher, RunError, RunOptions};

#[derive(Clone, Copy)]
pub(crate) struct PieceSize {
    pub(crate) file_bytes: usize,
    pub(crate) generated_rows: usize,
}

impl PieceSize {
    /// Large enough to hide the cost of a step, small enough to stay in a core's cache.
    pub(crate) const DEFAULT: Self = Self { file_bytes: 512 << 10, generated_rows: 4_096 };
}

/// Consecutive records of one partition: a topic's, a file, or all of a generated table.
pub(crate) struct Piece {
    /// Counts from 0 over all input.
    pub(crate) number: u64,
    /// Its index in the plan's sources.
    pub(crate) source: usize,
    pub(crate) place: Place,
    pub(crate) content: Result<Content, RunError>,
    /// `None` in batch mode.
    pub(crate) relay: Option<WatermarkRelay>,
}

pub(crate) enum Content {
    Lines(Chunk),
    Records(Records),
    Generated { generator: Arc<Generator>, first_row: u64, count: usize },
}

/// Where a piece comes from.
pub(crate) struct Place {
    /// Completed by a record's number, as in `in.json, line`.
    pub(crate) name: Arc<str>,
    /// Its table's index in the plan, and its partition's in the table.
    pub(crate) partition: (usize, usize),
}

/// Carries a partition's watermark from each piece to the next, whichever threads decode them.
pub(crate) struct WatermarkRelay {
    previous: Option<Receiver<i64>>,
    next: Sender<i64>,
    reached: Arc<AtomicI64>,
}

impl WatermarkRelay {
    /// Waits for the watermark before this piece, and passes on the one after it. `None` if an earlier piece failed.
    pub(crate) fn pass(self, proposed: i64) -> Option<i64> {
        let before = self.previous.map_or(Some(i64::MIN), |previous| previous.recv().ok())?;
        self.reached.fetch_max(before.max(proposed), Ordering::Relaxed);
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
    /// With the size of all files.
    watcher: Option<(ReadWatcher, u64)>,
}

struct Cursor {
    /// In the plan's order.
    tables: Vec<Table>,
    next_number: u64,
    file_bytes_read: u64,
}

struct Table {
    order: Order,
    /// Its partitions are read side by side, and otherwise one after another.
    interleaves: bool,
    partitions: Vec<Partition>,
    /// The partitions that have more, each with a watermark that it has reached. That stays at its least unless the
    /// table interleaves.
    unread: BinaryHeap<Reverse<(i64, usize)>>,
}

/// Tables are read in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    LookedUp,
    AsDeclared,
    /// The one that is furthest behind goes next, so that no operator has to keep one table's rows for another's.
    ByWatermark,
}

struct Partition {
    name: Arc<str>,
    reading: Reading,
    /// From the latest piece. `None` before the first.
    watermark: Option<Receiver<i64>>,
    /// The watermark after the pieces that have been decoded.
    reached: Arc<AtomicI64>,
}

enum Reading {
    File { path: Box<Path>, table: Arc<(RecordLayout, FileOptions)>, reader: Option<FileReader> },
    Topic(Box<TopicRange>),
    Generated { generator: Arc<Generator>, next_row: u64, rows: u64 },
}

impl Table {
    fn new(plan: &Plan, source: &PlannedSource, options: &RunOptions) -> Result<Self, RunError> {
        let pace = plan.graph.pace(source.node);
        let order = match options.mode {
            _ if pace.is_looked_up => Order::LookedUp,
            Mode::Streaming if !pace.in_step_with.is_empty() => Order::ByWatermark,
            _ => Order::AsDeclared,
        };
        let partition = |(name, reading): (String, Reading)| Partition {
            name: name.into(),
            reading,
            watermark: None,
            reached: Arc::new(AtomicI64::new(i64::MIN)),
        };
        let partitions: Vec<_> = readings(source, &options.brokers)?.into_iter().map(partition).collect();
        let shows_order = plan.graph.depends_on_arrival_order() || plan.graph.streams_to_a_sink(source.node);
        Ok(Self {
            order,
            interleaves: order == Order::ByWatermark && partitions.len() > 1 && !shows_order,
            unread: (0..partitions.len()).map(|index| Reverse((i64::MIN, index))).collect(),
            partitions,
        })
    }

    /// The table's watermark, and the partition to read next. `None` once all of it has been handed out.
    fn front(&mut self) -> Option<(i64, usize)> {
        let is_last = self.unread.len() == 1;
        loop {
            let mut front = self.unread.peek_mut()?;
            let Reverse((noted, index)) = *front;
            let reached = self.partitions[index].reached.load(Ordering::Relaxed);
            match self.interleaves {
                true if reached > noted => *front = Reverse((reached, index)),
                // A partition that is yet to be read may start at any time.
                _ => return Some((if is_last { reached } else { noted }, index)),
            }
        }
    }
}

impl<'a> Input<'a> {
    /// Lists every table's files, so that a wrong path stops the run before it writes anything.
    pub(crate) fn open(plan: &'a Plan, options: &RunOptions, piece_size: PieceSize) -> Result<Self, RunError> {
        let tables =
            plan.sources.iter().map(|source| Table::new(plan, source, options)).collect::<Result<Vec<_>, _>>()?;
        let empty = plan.sources.iter().zip(&tables).filter(|(_, table)| table.partitions.is_empty());
        let empty_folders = empty.map(|(source, _)| source).collect();
        let cursor = Mutex::new(Cursor { tables, next_number: 0, file_bytes_read: 0 });
        Ok(Self { plan, mode: options.mode, piece_size, empty_folders, cursor, watcher: None })
    }

    /// Takes the sources with these indexes for empty.
    pub(crate) fn without(mut self, sources: &[usize]) -> Self {
        for &source in sources {
            let table = &mut self.cursor.get_mut().tables[source];
            (table.partitions, table.unread) = Default::default();
        }
        self
    }

    pub(crate) fn watched_by(mut self, watcher: Option<ReadWatcher>) -> Self {
        let partitions = self.cursor.get_mut().tables.iter().flat_map(|table| &table.partitions);
        let sizes = partitions.map(|partition| match &partition.reading {
            Reading::File { path, .. } => FileFacts::of(path).map_or(0, |file| file.bytes),
            _ => 0,
        });
        self.watcher = watcher.map(|watcher| (watcher, sizes.sum()));
        self
    }

    /// A guess at its size once it is decompressed.
    pub(crate) fn rough_bytes(&self) -> u64 {
        const RECORD_BYTES: u64 = 256;
        const COMPRESSION: u64 = 8;
        let of_partition = |partition: &Partition| match &partition.reading {
            Reading::File { path, table, .. } => {
                let is_compressed =
                    table.0.value.format == Format::Parquet || path.extension().is_some_and(|it| it == "gz");
                FileFacts::of(path).map_or(0, |file| file.bytes) * if is_compressed { COMPRESSION } else { 1 }
            }
            Reading::Topic(range) => {
                ((range.offsets.end - range.offsets.start).max(0) as u64).saturating_mul(RECORD_BYTES)
            }
            Reading::Generated { rows, .. } => rows.saturating_mul(RECORD_BYTES),
        };
        self.cursor
            .lock()
            .tables
            .iter()
            .flat_map(|table| &table.partitions)
            .map(of_partition)
            .fold(0, u64::saturating_add)
    }

    pub(crate) fn notices(&self) -> impl Iterator<Item = String> {
        self.empty_folders.iter().map(|PlannedSource { position, table, .. }| {
            format!("{position}: the folder of `{table}` has no files but links and names that start with `.` or `_`")
        })
    }

    /// For each source, how far it has got for a worker that has run all the pieces that it took.
    pub(crate) fn progress(&self) -> Vec<(NodeId, Progress)> {
        let unfinished = |(watermark, _)| Progress { is_loading: true, ..Progress::active(watermark) };
        let tables = &mut self.cursor.lock().tables;
        let progress = tables.iter_mut().map(|table| table.front().map_or(Progress::END, unfinished));
        self.plan.sources.iter().map(|source| source.node).zip(progress).collect()
    }

    pub(crate) fn next_piece(&self) -> Option<Piece> {
        let cursor = &mut *self.cursor.lock();
        loop {
            let fronts = cursor.tables.iter_mut().enumerate().filter_map(|(source, table)| {
                let (watermark, index) = table.front()?;
                Some((table.order, (table.order == Order::ByWatermark).then_some(watermark), source, index))
            });
            let (_, _, source, index) = fronts.min()?;
            let table = &mut cursor.tables[source];
            let partition = &mut table.partitions[index];
            let read_before = partition.reading.file_bytes_read();
            let content = partition.reading.next(self.piece_size, &self.plan.sources[source]).transpose();
            if let Some((watcher, total)) = &self.watcher {
                cursor.file_bytes_read += partition.reading.file_bytes_read().saturating_sub(read_before);
                watcher(cursor.file_bytes_read, *total);
            }
            if table.interleaves {
                partition.reading.pause();
            }
            let Some(content) = content else {
                partition.watermark = None;
                table.unread.pop();
                continue;
            };
            let (next, watermark) = bounded(1);
            let (previous, reached) = (partition.watermark.replace(watermark), partition.reached.clone());
            let piece = Piece {
                number: cursor.next_number,
                source,
                place: Place { name: partition.name.clone(), partition: (source, index) },
                content,
                relay: (self.mode == Mode::Streaming).then_some(WatermarkRelay { previous, next, reached }),
            };
            cursor.next_number += 1;
            return Some(piece);
        }
    }
}

/// A table's partitions, each with its name.
fn readings(source: &PlannedSource, brokers: &Brokers) -> Result<Vec<(String, Reading)>, RunError> {
    let PlannedSource { table, position, .. } = source;
    match &source.spec {
        SourceSpec::Topics { topics, start, end, client, .. } => {
            let ranges = KafkaTable::new(brokers, client, (table, *position))?.ranges(
                topics,
                start,
                end.as_ref().unwrap_or(&StartAt::Latest),
            )?;
            Ok(ranges.into_iter().map(|range| (range.partition.to_string(), Reading::Topic(range.into()))).collect())
        }
        SourceSpec::Files { path, layout, options } => {
            let table = Arc::new((layout.clone(), options.clone()));
            let unit = if layout.value.format == Format::Parquet { "row" } else { "line" };
            let files = list_input(path).map_err(|cause| unreadable(source, path, cause))?.into_iter();
            let named = files.map(|path| (format!("{}, {unit}", path.display()), path.into_boxed_path()));
            Ok(named.map(|(name, path)| (name, Reading::File { path, table: table.clone(), reader: None })).collect())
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
    /// A folder may have more files than a process may keep open.
    fn pause(&mut self) {
        if let Self::File { reader: Some(reader), .. } = self {
            reader.pause();
        }
    }

    /// 0 unless a file is being read.
    fn file_bytes_read(&self) -> u64 {
        if let Self::File { reader: Some(reader), .. } = self { reader.file_bytes_read() } else { 0 }
    }

    fn next(&mut self, size: PieceSize, source: &PlannedSource) -> Result<Option<Content>, RunError> {
        match self {
            Self::File { path, table, reader } => {
                let failed = |cause| unreadable(source, path, cause);
                let (layout, options) = &**table;
                let open = match reader {
                    Some(open) => open,
                    None => reader.insert(FileReader::open(path, 0, layout, options).map_err(failed)?),
                };
                let chunk = open.next_chunk(size.file_bytes).map_err(failed)?;
                if chunk.is_none() {
                    *reader = None;
                }
                Ok(chunk.map(Content::Lines))
            }
            Self::Topic(range) => Ok(range.next()?.map(Content::Records)),
            Self::Generated { generator, next_row, rows } => {
                let (first_row, count) =
                    (*next_row, (*rows - *next_row).min(size.generated_rows.min(generator.batch_rows()) as u64));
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
