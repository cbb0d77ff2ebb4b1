//! Writes an uncompressed batch.

use crate::record::Header;
use crate::{MAGIC, at, seal};

/// Who sends a batch, and as what.
#[derive(Clone, Copy)]
pub struct Origin {
    pub attributes: i16,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
}

pub struct Draft {
    /// With room for the header.
    bytes: Vec<u8>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl Draft {
    /// `timestamp` is that of its first record.
    pub fn new(timestamp: i64) -> Self {
        Self { bytes: vec![0; at::RECORDS], count: 0, base_timestamp: timestamp, max_timestamp: timestamp }
    }

    pub fn count(&self) -> i32 {
        self.count
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a record, unless it is not the first and would take the batch beyond `max_bytes`.
    #[inline]
    pub fn push(
        &mut self,
        timestamp: i64,
        [key, value]: [Option<&[u8]>; 2],
        headers: &[Header],
        max_bytes: usize,
    ) -> bool {
        let (delay, place) = (timestamp.wrapping_sub(self.base_timestamp), self.count.into());
        let header_fields = || headers.iter().flat_map(|(name, value)| [Some(name.as_bytes()), value.as_deref()]);
        let numbers = varint_len(delay) + varint_len(place) + varint_len(headers.len() as i64);
        let len = 1 + numbers + field_len(key) + field_len(value) + header_fields().map(field_len).sum::<usize>();
        let size = varint_len(len as i64) + len;
        if self.count > 0 && self.size() + size > max_bytes {
            return false;
        }
        let (bytes, attributes) = (&mut self.bytes, 0);
        bytes.reserve(size);
        put_varint(bytes, len as i64);
        bytes.push(attributes);
        put_varint(bytes, delay);
        put_varint(bytes, place);
        put_field(bytes, key);
        put_field(bytes, value);
        put_varint(bytes, headers.len() as i64);
        header_fields().for_each(|field| put_field(bytes, field));
        (self.count, self.max_timestamp) = (self.count + 1, self.max_timestamp.max(timestamp));
        true
    }

    /// The batch takes `offset_count` offsets, which is its count of records unless it stands for removed ones.
    pub fn finish(mut self, origin: Origin, offset_count: i32) -> Vec<u8> {
        let length = (self.size() - at::LEADER_EPOCH) as u32;
        let mut set = |start: usize, field: &[u8]| self.bytes[start..start + field.len()].copy_from_slice(field);
        set(at::LENGTH, &length.to_be_bytes());
        set(at::MAGIC, &[MAGIC]);
        set(at::ATTRIBUTES, &origin.attributes.to_be_bytes());
        set(at::LAST_OFFSET_DELTA, &(offset_count - 1).to_be_bytes());
        set(at::BASE_TIMESTAMP, &self.base_timestamp.to_be_bytes());
        set(at::MAX_TIMESTAMP, &self.max_timestamp.to_be_bytes());
        set(at::PRODUCER_ID, &origin.producer_id.to_be_bytes());
        set(at::PRODUCER_EPOCH, &origin.producer_epoch.to_be_bytes());
        set(at::BASE_SEQUENCE, &origin.base_sequence.to_be_bytes());
        set(at::RECORD_COUNT, &self.count.to_be_bytes());
        seal(&mut self.bytes);
        self.bytes
    }
}

#[inline]
fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

#[inline]
fn varint_len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn field_len(field: Option<&[u8]>) -> usize {
    field.map_or(1, |field| varint_len(field.len() as i64) + field.len())
}

#[inline]
fn put_varint(bytes: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
}

#[inline]
fn put_field(bytes: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(bytes, field.map_or(-1, |field| field.len() as i64));
    bytes.extend_from_slice(field.unwrap_or_default());
}
