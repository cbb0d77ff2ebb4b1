//! Reads a stretch of a topic and stops, for those who look at records rather than process them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use crate::cluster::{Cluster, Error, Partition, Result};
use crate::reader::{Message, Reader};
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
    partitions: Vec<Partition>,
    fetched: VecDeque<(usize, StoredRecord)>,
    arrivals: Receiver<()>,
    has_fallen_short: bool,
}

impl Scan {
    pub fn new(cluster: &Cluster, partitions: &[Partition], ranges: Vec<Range<i64>>) -> Result<Self> {
        let reading: Vec<_> = (0..ranges.len()).filter(|&place| !ranges[place].is_empty()).collect();
        let from = reading.iter().map(|&place| (partitions[place].clone(), ranges[place].start)).collect();
        let (arrival, arrivals) = sync_channel(1);
        let reader =
            (!reading.is_empty()).then(|| Reader::new(cluster, from, READER_BYTES, move || _ = arrival.try_send(())));
        let (reader, partitions) = (reader.transpose()?, partitions.to_vec());
        Ok(Self { reader, reading, ranges, partitions, fetched: VecDeque::new(), arrivals, has_fallen_short: false })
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

    /// Waits for some records, and shows `visit` each with its partition's place. Gives false if there are no more.
    pub fn visit_next(&mut self, limit: usize, mut visit: impl FnMut(usize, &Message<'_>)) -> Result<bool> {
        let (mut deadline, mut has_any) = (Instant::now() + PATIENCE, false);
        while let Some(reader) = self.reader.as_mut().filter(|_| !has_any) {
            let before = reader.positions().to_vec();
            for message in reader.fetch(limit)?.records() {
                let place = self.reading[message.partition()];
                if message.offset() < self.ranges[place].end {
                    visit(place, message);
                    has_any = true;
                }
            }
            let is_short = |&own: &usize| reader.positions()[own] < self.ranges[self.reading[own]].end;
            let short = (0..self.reading.len()).filter(is_short);
            match short.clone().find(|&own| !reader.has_met_end(own)) {
                None => (self.has_fallen_short, self.reader) = (short.count() > 0, None),
                Some(_) if reader.positions() != before => deadline = Instant::now() + PATIENCE,
                Some(own) if Instant::now() > deadline => {
                    return Err(Error::new(
                        format_args!("read {}", reader.partitions()[own]),
                        "its leader does not answer",
                    ));
                }
                Some(_) => _ = self.arrivals.recv_timeout(Duration::from_millis(50)),
            }
        }
        Ok(has_any)
    }

    /// Whether an open transaction has ended a range early.
    pub fn has_fallen_short(&self) -> bool {
        self.has_fallen_short
    }

    /// Waits for it.
    pub fn next_record(&mut self) -> Result<Option<StoredRecord>> {
        if self.fetched.is_empty() {
            let (partitions, mut fetched) = (self.partitions.clone(), VecDeque::new());
            self.visit_next(FETCH_RECORDS, |place, it| {
                fetched.push_back((place, StoredRecord::of(&partitions[place], it)))
            })?;
            self.fetched = fetched;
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
