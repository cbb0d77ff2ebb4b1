//! Builds the batches that the broker itself writes: coordinators' records, transaction markers and holes.

use std::ops::Range;

use bytes::BufMut;

use super::{Batch, CONTROL, MAGIC, NO_TIMESTAMP, TRANSACTIONAL, at};
use crate::stored::checksum;
use crate::types::{Offset, Outcome, Producer, Term};

/// A marker's key is a version and a type, of two bytes each.
pub(super) const ABORT_KEY: &[u8] = &[0, 0, 0, 0];
pub(super) const COMMIT_KEY: &[u8] = &[0, 0, 0, 1];

/// An uncompressed batch whose records share one timestamp.
pub(crate) struct BatchBuilder {
    timestamp: i64,
    attributes: i16,
    producer: Producer,
    base_sequence: i32,
    count: i32,
    records: Vec<u8>,
}

impl BatchBuilder {
    pub(crate) fn new(timestamp: i64, transaction: Option<Producer>) -> Self {
        Self {
            timestamp,
            attributes: if transaction.is_some() { TRANSACTIONAL } else { 0 },
            producer: transaction.unwrap_or(Producer::ABSENT),
            base_sequence: -1,
            count: 0,
            records: Vec::new(),
        }
    }

    /// Makes it a batch as an idempotent client would send it.
    #[cfg(test)]
    pub(crate) fn sequenced(self, producer: Producer, base_sequence: i32) -> Self {
        Self { producer, base_sequence, ..self }
    }

    pub(crate) fn marker(timestamp: i64, producer: Producer, outcome: Outcome, coordinator_term: Term) -> Batch {
        let mut builder = Self::new(timestamp, Some(producer));
        builder.attributes |= CONTROL;
        let key = if outcome == Outcome::Commit { COMMIT_KEY } else { ABORT_KEY };
        let version_and_epoch = [[0, 0].as_slice(), &coordinator_term.leader_epoch().to_be_bytes()].concat();
        builder.push(Some(key), Some(&version_and_epoch));
        // A lookup by time should find data, not a marker that happens to be younger.
        Batch { max_timestamp: NO_TIMESTAMP, ..builder.finish() }
    }

    /// A batch without records, which takes a reader over offsets that compaction has emptied, or as many as it can.
    pub(crate) fn hole(offsets: Range<Offset>) -> Batch {
        let offset_count = i32::try_from(offsets.end.0 - offsets.start.0).unwrap_or(i32::MAX);
        Batch { base_offset: offsets.start, leader_epoch: -1, ..Self::new(NO_TIMESTAMP, None).spanning(offset_count) }
    }

    pub(crate) fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) {
        let (attributes, timestamp_delta, header_count) = (0, 0, 0);
        let mut record = vec![attributes, timestamp_delta];
        put_varint(&mut record, self.count.into());
        put_nullable_bytes(&mut record, key);
        put_nullable_bytes(&mut record, value);
        record.push(header_count);
        put_nullable_bytes(&mut self.records, Some(&record));
        self.count += 1;
    }

    pub(crate) fn size(&self) -> usize {
        at::RECORDS + self.records.len()
    }

    pub(crate) fn finish(self) -> Batch {
        let offset_count = self.count;
        self.spanning(offset_count)
    }

    fn spanning(self, offset_count: i32) -> Batch {
        let mut bytes = Vec::with_capacity(self.size());
        bytes.put_i64(0);
        bytes.put_u32((self.size() - at::LEADER_EPOCH) as u32);
        bytes.put_i32(0);
        bytes.put_u8(MAGIC);
        bytes.put_u32(0);
        bytes.put_i16(self.attributes);
        bytes.put_i32(offset_count - 1);
        bytes.put_i64(self.timestamp);
        bytes.put_i64(self.timestamp);
        bytes.put_i64(self.producer.id);
        bytes.put_i16(self.producer.epoch);
        bytes.put_i32(self.base_sequence);
        bytes.put_i32(self.count);
        bytes.put_slice(&self.records);
        let checksum = checksum(&bytes[at::ATTRIBUTES..]);
        bytes[at::CHECKSUM..at::ATTRIBUTES].copy_from_slice(&checksum.to_be_bytes());
        Batch::from_log(bytes.into(), self.timestamp).expect("the header was just written")
    }
}

fn put_varint(bytes: &mut Vec<u8>, value: i64) {
    let mut zigzag = (value << 1 ^ value >> 63) as u64;
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
}

fn put_nullable_bytes(bytes: &mut Vec<u8>, value: Option<&[u8]>) {
    put_varint(bytes, value.map_or(-1, |value| value.len() as i64));
    bytes.extend_from_slice(value.unwrap_or_default());
}
