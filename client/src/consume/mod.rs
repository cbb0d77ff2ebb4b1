//! `trift consume`: committed records in, lines out.

mod member;
mod printer;

use std::io::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

pub use self::printer::ConsumeFormat;
use self::printer::Printer;
use crate::admin::Admin;
use crate::cluster::{Cluster, Error, Partition, Result};
use crate::inspect::Inspector;
use crate::position::Position;
use crate::reader::Reader;
use crate::record::StoredRecord;
use crate::scan::Scan;

const READER_BYTES: usize = 32 << 20;
const FETCH_RECORDS: usize = 1024;
/// How soon a request to stop is noticed.
const TICK: Duration = Duration::from_millis(100);
const GROWTH_CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Consume {
    pub topic: String,
    pub partition: Option<i32>,
    /// For a group, only where it has no offset.
    pub from: Position,
    /// In place of `from`.
    pub last: Option<usize>,
    pub count: Option<u64>,
    pub exits_at_end: bool,
    pub group: Option<String>,
    pub format: ConsumeFormat,
}

impl Consume {
    /// It also returns once `is_stopped` holds, or nobody reads `out`.
    pub fn run(&self, cluster: &Cluster, out: &mut dyn Write, is_stopped: &dyn Fn() -> bool) -> Result<()> {
        let partitions = Inspector::connect(cluster)?.partitions("read", &self.topic, self.partition)?;
        let admin = Admin::new(cluster)?;
        let ranges = stable_ranges(cluster, &admin, &partitions)?;
        let mut printer = Printer::new(self.format, self.count, out, is_stopped);
        if let Some(group) = &self.group {
            return self.read_as_member(cluster, group, &ranges, &mut printer);
        }
        let ends = ranges.iter().map(|range| range.end);
        let starts = match (self.last, self.from) {
            (Some(count), _) => {
                let last = Scan::last(cluster, &partitions, &ranges, (count, usize::MAX))?;
                last.into_iter().try_for_each(|record| printer.add(record))?;
                ends.clone().collect()
            }
            (None, Position::Latest) => ends.clone().collect(),
            (None, from) => from.offsets(&admin, &partitions)?,
        };
        if self.exits_at_end {
            let ranges = starts.into_iter().zip(ends).map(|(start, end)| start..end).collect();
            let mut scan = Scan::new(cluster, &partitions, ranges)?;
            while printer.wants_more()
                && let Some(record) = scan.next_record()?
            {
                printer.add(record)?;
            }
        } else {
            self.follow(cluster, &admin, partitions.into_iter().zip(starts).collect(), &mut printer)?;
        }
        printer.flush().map(drop)
    }

    fn follow(
        &self,
        cluster: &Cluster,
        admin: &Admin,
        from: Vec<(Partition, i64)>,
        printer: &mut Printer<'_>,
    ) -> Result<()> {
        let open = |from| {
            let thread = std::thread::current();
            Reader::new(cluster, from, READER_BYTES, move || thread.unpark())
        };
        let (mut reader, mut checked) = (open(from)?, Instant::now());
        while printer.flush()? && printer.wants_more() {
            let partitions = reader.partitions().to_vec();
            let fetched = reader.fetch(FETCH_RECORDS)?;
            for message in fetched.records() {
                printer.add(StoredRecord::of(&partitions[message.partition()], message))?;
            }
            if fetched.records().is_empty() && !fetched.is_full() {
                std::thread::park_timeout(TICK);
            }
            drop(fetched);
            if checked.elapsed() < GROWTH_CHECK_INTERVAL {
                continue;
            }
            // Brokers that are down may come back, so a failure ends nothing.
            match admin.partitions([&self.topic]) {
                Ok(now) if now.is_empty() => {
                    return Err(Error::new(format_args!("read topic `{}`", self.topic), "it has been deleted"));
                }
                Ok(now) if now.len() > partitions.len() && self.partition.is_none() => {
                    let positions = reader.positions().iter().copied().chain(std::iter::repeat(0));
                    reader = open(now.into_iter().zip(positions).collect())?;
                }
                _ => {}
            }
            checked = Instant::now();
        }
        Ok(())
    }
}

/// They end where an open transaction begins, so that reading on from there misses none of it.
fn stable_ranges(cluster: &Cluster, admin: &Admin, partitions: &[Partition]) -> Result<Vec<Range<i64>>> {
    let ranges = partitions.iter().zip(admin.ranges(partitions)?);
    let open = cluster.open_transactions(&ranges.clone().map(|(it, range)| (it.clone(), range.end)).collect())?;
    let stable = |(partition, range): (_, Range<i64>)| {
        range.start..open.get(partition).map_or(range.end, |it| it.first_offset.max(range.start))
    };
    Ok(ranges.map(stable).collect())
}
