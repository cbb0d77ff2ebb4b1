//! Reads a stretch of a topic and stops, for those who look at records rather than process them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::cluster::{Cluster, Error, Partition, Result};
use crate::reader::Reader;
use crate::record::StoredRecord;

const READER_BYTES: usize = 8 << 20;
const FETCH_RECORDS: usize = 256;
/// With no record and no end for this long, a partition has no leader.
const PATIENCE: Duration = Duration::from_secs(15);

/// The committed records in a range of each partition. A range also ends where an open transaction begins.
pub struct Scan {
    /// `None` once every range has been fetched.
    reader: Option<Reader>,
    /// The places in `ranges` of the reader's partitions.
    reading: Vec<usize>,
    /// What has not been handed out.
    ranges: Vec<Range<i64>>,
    fetched: VecDeque<(usize, StoredRecord)>,
}

impl Scan {
    pub fn new(cluster: &Cluster, partitions: &[Partition], ranges: Vec<Range<i64>>) -> Result<Self> {
        let reading: Vec<_> = (0..ranges.len()).filter(|&place| !ranges[place].is_empty()).collect();
        let from = reading.iter().map(|&place| (partitions[place].clone(), ranges[place].start)).collect();
        let thread = std::thread::current();
        let reader = (!reading.is_empty()).then(|| Reader::new(cluster, from, READER_BYTES, move || thread.unpark()));
        Ok(Self { reader: reader.transpose()?, reading, ranges, fetched: VecDeque::new() })
    }

    /// The last `count` records of the ranges, oldest first, or as many of them as fit `max_bytes`.
    pub fn last(
        cluster: &Cluster,
        partitions: &[Partition],
        ranges: &[Range<i64>],
        (count, max_bytes): (usize, usize),
    ) -> Result<Vec<StoredRecord>> {
        /// How many offsets of a partition are searched. Markers, aborted records and compaction leave gaps.
        const MAX_DEPTH: i64 = 1 << 22;
        let mut depth = 2 * count as i64 + 16;
        loop {
            let tails: Vec<_> = ranges.iter().map(|range| range.start.max(range.end - depth)..range.end).collect();
            let is_last_try = tails == ranges || depth > MAX_DEPTH;
            let (mut scan, mut kept) = (Self::new(cluster, partitions, tails)?, BTreeMap::new());
            let (mut times, mut bytes, mut is_full) = (BTreeMap::new(), 0, false);
            while let Some(record) = scan.next_record()? {
                // Partitions merge by time, but each keeps its own order.
                let time = times.entry(record.partition.index).or_insert(None);
                *time = record.content.timestamp_ms.max(*time);
                bytes += record.content.bytes();
                kept.insert((*time, record.partition.index, record.offset), record);
                while kept.len() > count || (bytes > max_bytes && kept.len() > 1) {
                    bytes -= kept.pop_first().map_or(0, |(_, oldest)| oldest.content.bytes());
                    is_full = true;
                }
            }
            if is_full || is_last_try || kept.len() == count {
                return Ok(kept.into_values().collect());
            }
            depth *= 8;
        }
    }

    /// Waits for it.
    pub fn next_record(&mut self) -> Result<Option<StoredRecord>> {
        let mut deadline = Instant::now() + PATIENCE;
        while let Some(reader) = self.reader.as_mut().filter(|_| self.fetched.is_empty()) {
            let (partitions, before) = (reader.partitions().to_vec(), reader.positions().to_vec());
            for message in reader.fetch(FETCH_RECORDS)?.records() {
                let place = self.reading[message.partition()];
                if message.offset() < self.ranges[place].end {
                    self.fetched.push_back((place, StoredRecord::of(&partitions[message.partition()], message)));
                }
            }
            let is_unfinished =
                |&own: &usize| reader.positions()[own] < self.ranges[self.reading[own]].end && !reader.has_met_end(own);
            match (0..partitions.len()).find(is_unfinished) {
                None => self.reader = None,
                Some(_) if reader.positions() != before => deadline = Instant::now() + PATIENCE,
                Some(own) if Instant::now() > deadline => {
                    return Err(Error::new(format_args!("read {}", partitions[own]), "its leader does not answer"));
                }
                Some(_) => std::thread::park_timeout(Duration::from_millis(50)),
            }
        }
        let Some((place, record)) = self.fetched.pop_front() else { return Ok(None) };
        self.ranges[place].start = record.offset + 1;
        Ok(Some(record))
    }

    /// Where in each partition another scan would go on.
    pub fn positions(&self) -> impl Iterator<Item = i64> {
        self.ranges.iter().map(|range| range.start)
    }
}
