//! Reads committed records from fixed partitions, in batches.
//!
//! librdkafka allocates for each record, which costs more than most jobs' own work. Here a record stays where the
//! broker's answer has put it.

mod batch;
mod fetch;
mod supply;
#[cfg(test)]
pub(crate) mod tests;

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use trift_records::{Headers, Record};

use self::batch::Batch;
use self::supply::{Item, Supply};
use crate::cluster::{Cluster, Context, Error, Partition, Result};

/// No further batch is decompressed while this much is open.
const OPEN_BYTES: usize = 2 << 20;

pub struct Reader {
    supply: Arc<Supply>,
    positions: Vec<i64>,
    has_met_end: Vec<bool>,
    is_paused: Vec<bool>,
    /// Taken from the supply and not yet handed out, each with its partition's place. The open ones come first.
    open: VecDeque<(usize, Open)>,
    unopened: VecDeque<(usize, Item)>,
    /// How many of the open ones the last fetch has finished. Its records may still point into them.
    handed_out: usize,
}

enum Open {
    Batch { batch: Batch, records: Bytes, read: Cell<usize> },
    Passed { offset: i64, is_end: bool },
}

impl Open {
    fn unread_bytes(&self) -> usize {
        if let Self::Batch { records, read, .. } = self { records.len() - read.get() } else { 0 }
    }
}

impl Reader {
    /// Starts reading each partition at its offset. `wake` is called, on another thread, when more has come. What is
    /// fetched ahead takes roughly `memory_bytes` at most.
    pub fn new(
        cluster: &Cluster,
        from: Vec<(Partition, i64)>,
        memory_bytes: usize,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self {
            supply: Supply::start(cluster, &from, memory_bytes, Box::new(wake)).to("start reading")?,
            has_met_end: vec![false; from.len()],
            is_paused: vec![false; from.len()],
            positions: from.into_iter().map(|(_, offset)| offset).collect(),
            open: VecDeque::new(),
            unopened: VecDeque::new(),
            handed_out: 0,
        })
    }

    pub fn partitions(&self) -> &[Partition] {
        &self.supply.partitions
    }

    /// For each partition, the offset after all that has been fetched. It passes markers, aborted records and what
    /// compaction has removed.
    pub fn positions(&self) -> &[i64] {
        &self.positions
    }

    /// Whether a fetch has reached the partition's stable offset at some time.
    pub(crate) fn has_met_end(&self, partition: usize) -> bool {
        self.has_met_end[partition]
    }

    /// Roughly how many offsets are unread in the partitions that are not paused, by what the broker last said.
    pub fn backlog(&self) -> i64 {
        self.supply.backlog(&self.positions)
    }

    /// A paused partition gives no records. What was fetched ahead for it is fetched again later.
    pub fn set_paused(&mut self, partition: usize, is_paused: bool) {
        match (std::mem::replace(&mut self.is_paused[partition], is_paused), is_paused) {
            (false, true) => {
                self.open.drain(..std::mem::take(&mut self.handed_out));
                self.open.retain(|(own, _)| *own != partition);
                self.unopened.retain(|(own, _)| *own != partition);
                self.supply.pause(partition, self.positions[partition]);
            }
            (true, false) => self.supply.resume(partition),
            _ => {}
        }
    }

    /// Up to `limit` records that have arrived, without waiting. After an error the reader must be dropped.
    pub fn fetch(&mut self, limit: usize) -> Result<Fetched<'_>> {
        self.fetch_while(limit, |_| true)
    }

    /// As `fetch`, but it ends after the first record for which `has_room` is false.
    pub fn fetch_while(&mut self, limit: usize, mut has_room: impl FnMut(&Message<'_>) -> bool) -> Result<Fetched<'_>> {
        let has_unopened = self.open_more()?;
        let mut messages = Vec::new();
        let mut is_full = limit == 0;
        for &(partition, ref open) in &self.open {
            let position = &mut self.positions[partition];
            let (batch, records, read) = match open {
                Open::Batch { batch, records, read } => (batch, records, read),
                &Open::Passed { offset, is_end } => {
                    *position = offset.max(*position);
                    self.has_met_end[partition] |= is_end;
                    self.handed_out += 1;
                    continue;
                }
            };
            let (base_offset, base_timestamp) = (batch.base_offset(), batch.base_timestamp());
            let (append_time, leader_epoch) = (batch.append_time(), batch.leader_epoch());
            let mut unread = &records[read.get()..];
            while !unread.is_empty() && !is_full {
                let Some((Record { offset_delta, timestamp, key, value, headers }, rest)) =
                    Record::split_first(unread, base_timestamp)
                else {
                    return Err(unreadable(&self.supply.partitions[partition], batch, "a record is malformed"));
                };
                let (offset, timestamp) = (base_offset.saturating_add(offset_delta), append_time.unwrap_or(timestamp));
                unread = rest;
                if offset >= *position {
                    *position = offset.saturating_add(1);
                    let has_append_time = append_time.is_some();
                    let message =
                        Message { partition, offset, timestamp, has_append_time, leader_epoch, key, value, headers };
                    is_full = !has_room(&message) || messages.len() + 1 >= limit;
                    messages.push(message);
                }
            }
            read.set(records.len() - unread.len());
            if !unread.is_empty() {
                return Ok(Fetched { records: messages, more: true });
            }
            self.handed_out += 1;
        }
        Ok(Fetched { records: messages, more: has_unopened })
    }

    /// Says whether it has left any that have arrived.
    fn open_more(&mut self) -> Result<bool> {
        self.open.drain(..std::mem::take(&mut self.handed_out));
        let mut bytes: usize = self.open.iter().map(|(_, open)| open.unread_bytes()).sum();
        while bytes < OPEN_BYTES {
            let Some((partition, item)) = self.unopened.pop_front() else {
                let Some(items) = self.supply.take() else { return Ok(false) };
                self.unopened = items.into();
                continue;
            };
            let open = match item {
                Item::Passed { offset, is_end } => Ok(Open::Passed { offset, is_end }),
                Item::Batch(batch) => match batch.records() {
                    Ok(records) => Ok(Open::Batch { batch, records, read: Cell::new(0) }),
                    Err(cause) => Err(unreadable(&self.supply.partitions[partition], &batch, &cause)),
                },
                Item::Failure(error) => Err(error),
            };
            match open {
                Ok(open) => {
                    bytes += open.unread_bytes();
                    self.open.push_back((partition, open));
                }
                Err(error) if self.open.is_empty() => return Err(error),
                // What precedes it is handed out first.
                Err(error) => {
                    self.unopened.push_front((partition, Item::Failure(error)));
                    break;
                }
            }
        }
        Ok(true)
    }
}

fn unreadable(partition: &Partition, batch: &Batch, cause: &str) -> Error {
    Error::new(format_args!("read {partition} at offset {}", batch.base_offset()), cause)
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.supply.close();
    }
}

/// Records in the order of their arrival, which is offset order within each partition.
pub struct Fetched<'a> {
    records: Vec<Message<'a>>,
    more: bool,
}

impl<'a> Fetched<'a> {
    pub fn records(&self) -> &[Message<'a>] {
        &self.records
    }

    /// Whether more may have arrived, in which case no wake-up will come for it.
    pub fn is_full(&self) -> bool {
        self.more
    }
}

pub struct Message<'a> {
    partition: usize,
    offset: i64,
    timestamp: i64,
    has_append_time: bool,
    leader_epoch: i32,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: Headers<'a>,
}

impl<'a> Message<'a> {
    /// Its partition's place in [`Reader::partitions`].
    pub fn partition(&self) -> usize {
        self.partition
    }

    pub fn offset(&self) -> i64 {
        self.offset
    }

    pub fn key(&self) -> Option<&'a [u8]> {
        self.key
    }

    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    pub fn timestamp_ms(&self) -> Option<i64> {
        (self.timestamp >= 0).then_some(self.timestamp)
    }

    /// Whether the broker set its timestamp, and not the producer.
    pub fn has_append_time(&self) -> bool {
        self.has_append_time
    }

    pub fn leader_epoch(&self) -> Option<i32> {
        (self.leader_epoch >= 0).then_some(self.leader_epoch)
    }

    pub fn headers(&self) -> Headers<'a> {
        self.headers
    }
}
