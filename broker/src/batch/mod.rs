//! Record batches in Kafka's message format 2. A batch is checked once, on arrival. Only compaction re-encodes it.

mod builder;
mod thinning;

use std::borrow::Cow;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, de};
use trift_config::broker::limits::MAX_DECOMPRESSED_BYTES;
use trift_records::{
    ABORT_KEY, CODEC_BITS, COMMIT_KEY, CONTROL, DELETE_HORIZON, LOG_APPEND_TIME, MAGIC, TRANSACTIONAL, at,
};

pub(crate) use builder::BatchBuilder;
pub(crate) use trift_records::Record;

use crate::env::{Cached, Chunk};
use crate::stored::checksum;
use crate::types::{Offset, Outcome, Producer, Term};
use crate::wire::{ErrorCode, Refusal};

/// The timestamp of what has none.
pub(crate) const NO_TIMESTAMP: i64 = -1;

/// The leading bytes that the broker fills in, which the batch's checksum leaves out.
pub(crate) const PREFIX_BYTES: usize = at::MAGIC;

/// Invariant: `bytes` holds a whole header. Its prefix may be stale: the fields here are what counts, so that
/// assigning an offset needs no copy of a shared buffer.
#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct Batch {
    base_offset: Offset,
    leader_epoch: i32,
    max_timestamp: i64,
    bytes: Chunk,
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (base_offset, leader_epoch, max_timestamp, bytes) = Deserialize::deserialize(deserializer)?;
        let batch = Self::from_log(bytes, max_timestamp).map(|batch| Self { base_offset, leader_epoch, ..batch });
        batch.filter(Self::has_possible_offsets).ok_or_else(|| de::Error::custom("it is no whole batch"))
    }
}

fn invalid(problem: &str) -> Refusal {
    ErrorCode::INVALID_RECORD.because(problem)
}

fn decompress(codec: i16, records: &[u8]) -> Result<Cow<'_, [u8]>, Refusal> {
    trift_records::decompress(codec, records, MAX_DECOMPRESSED_BYTES).map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => ErrorCode::MESSAGE_TOO_LARGE.because(error.to_string()),
        _ => invalid(&error.to_string()),
    })
}

/// With more keyless records than this, a refusal names none. It is librdkafka's default for a whole batch.
const MAX_CULPRITS: usize = 10_000;

/// Why a batch is refused.
#[derive(Debug)]
pub(crate) struct Rejection {
    pub(crate) refusal: Refusal,
    /// The places of the records at fault, if the others may be sent again (KIP-467).
    pub(crate) culprits: Vec<i32>,
}

impl<T: Into<Refusal>> From<T> for Rejection {
    fn from(refusal: T) -> Self {
        Self { refusal: refusal.into(), culprits: Vec::new() }
    }
}

impl Batch {
    /// Checks everything a consumer will rely on, down to each record. Slow if `is_compressed`.
    pub(crate) fn from_client(bytes: Bytes, keys_required: bool) -> Result<Self, Rejection> {
        let mut culprits = Vec::new();
        let batch = Self::checked(bytes, |record| {
            if keys_required && record.key.is_none() && culprits.len() <= MAX_CULPRITS {
                culprits.push(record.offset_delta as i32);
            }
        })?;
        match culprits.len() {
            0 => return Ok(batch),
            1..=MAX_CULPRITS => {}
            _ => culprits.clear(),
        }
        Err(Rejection { refusal: invalid("a compacted topic takes only records with a key"), culprits })
    }

    fn checked(bytes: Bytes, mut inspect: impl FnMut(&Record<'_>)) -> Result<Self, Refusal> {
        if bytes.get(at::MAGIC).is_some_and(|magic| *magic < MAGIC) {
            let advice = "message formats 0 and 1 are not supported: set the client to Kafka 0.11 or later";
            return Err(ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT.because(advice));
        }
        let mut batch = Self::from_log(bytes, NO_TIMESTAMP).ok_or_else(|| invalid("expected exactly one batch"))?;
        if batch.field(at::CHECKSUM) != trift_records::checksum_of(&batch.bytes) {
            return Err(ErrorCode::CORRUPT_MESSAGE.because("the batch's checksum does not match"));
        }
        batch.check_header()?;
        let (mut count, mut max_timestamp) = (0, NO_TIMESTAMP);
        batch.for_each_record(|record| {
            if record.offset_delta != count {
                return Err(invalid("the records' offsets are not consecutive"));
            }
            inspect(&record);
            count += 1;
            max_timestamp = max_timestamp.max(record.timestamp);
            Ok(())
        })?;
        if count != i64::from(i32::from_be_bytes(batch.field(at::RECORD_COUNT))) || count != batch.offset_count() {
            return Err(invalid("the batch's header does not match its number of records"));
        }
        batch.max_timestamp = max_timestamp;
        Ok(batch)
    }

    /// Takes bytes that were checked before they were stored. `None` if they are not one whole batch.
    pub(crate) fn from_log(bytes: Bytes, max_timestamp: i64) -> Option<Self> {
        if bytes.len() < at::RECORDS || bytes[at::MAGIC] != MAGIC {
            return None;
        }
        let mut batch = Self { base_offset: Offset(0), leader_epoch: 0, max_timestamp, bytes: bytes.into() };
        batch.base_offset = Offset(i64::from_be_bytes(batch.field(0)));
        batch.leader_epoch = i32::from_be_bytes(batch.field(at::LEADER_EPOCH));
        (u32::from_be_bytes(batch.field(at::LENGTH)) as usize == batch.size() - at::LEADER_EPOCH).then_some(batch)
    }

    pub(crate) fn is_compressed(bytes: &[u8]) -> bool {
        bytes.get(at::ATTRIBUTES + 1).is_some_and(|low| i16::from(*low) & CODEC_BITS != 0)
    }

    fn check_header(&self) -> Result<(), Refusal> {
        if self.attributes() & (CONTROL | DELETE_HORIZON) != 0 {
            return Err(invalid("only the broker writes control batches and delete horizons"));
        }
        if self.attributes() & LOG_APPEND_TIME != 0 {
            return Err(ErrorCode::INVALID_TIMESTAMP.because("a producer may not set LogAppendTime"));
        }
        if self.offset_count() < 1 {
            return Err(invalid("the batch is empty"));
        }
        match self.producer() {
            Some(producer) if producer.epoch < 0 || self.base_sequence() < 0 => {
                Err(invalid("a batch with a producer id needs an epoch and a sequence"))
            }
            None if self.is_transactional() => Err(invalid("a transactional batch needs a producer id")),
            _ => Ok(()),
        }
    }

    /// Gives the batch its place in a partition.
    pub(crate) fn assign(&mut self, base_offset: Offset, term: Term) {
        self.base_offset = base_offset;
        self.leader_epoch = term.leader_epoch();
    }

    /// The batch with `now_ms` as the time of all its records. They keep their bytes: readers go by the header.
    pub(crate) fn stamped(self, now_ms: i64) -> Self {
        let mut bytes = self.bytes.to_vec();
        let attributes = self.attributes() | LOG_APPEND_TIME;
        bytes[at::ATTRIBUTES..at::LAST_OFFSET_DELTA].copy_from_slice(&attributes.to_be_bytes());
        bytes[at::MAX_TIMESTAMP..at::PRODUCER_ID].copy_from_slice(&now_ms.to_be_bytes());
        trift_records::seal(&mut bytes);
        Self { max_timestamp: now_ms, bytes: bytes.into(), ..self }
    }

    /// The record with the time that a consumer sees.
    fn timed<'a>(&self, record: Record<'a>) -> Record<'a> {
        let is_stamped = self.attributes() & LOG_APPEND_TIME != 0;
        if is_stamped { Record { timestamp: self.max_timestamp, ..record } } else { record }
    }

    /// The batch as it is stored and served, in two parts.
    pub(crate) fn parts(&self) -> ([u8; PREFIX_BYTES], &[u8]) {
        let mut prefix = self.field(0);
        prefix[..at::LENGTH].copy_from_slice(&self.base_offset.0.to_be_bytes());
        prefix[at::LEADER_EPOCH..].copy_from_slice(&self.leader_epoch.to_be_bytes());
        (prefix, &self.bytes[PREFIX_BYTES..])
    }

    /// The batch as it is served. One that was read from the log is not copied.
    pub(crate) fn into_chunk(self) -> Chunk {
        let (prefix, rest) = self.parts();
        if self.bytes.starts_with(&prefix) { self.bytes } else { [&prefix, rest].concat().into() }
    }

    #[cfg(test)]
    pub(crate) fn into_bytes(self) -> Bytes {
        self.into_chunk().bytes
    }

    /// Notes where it was just read.
    pub(crate) fn set_original(&mut self, file: Arc<Cached>, position: u64) {
        self.bytes.original = Some((file, position));
    }

    /// The same batch in memory of its own.
    pub(crate) fn copied(&self) -> Self {
        Self { bytes: Chunk { bytes: Bytes::copy_from_slice(&self.bytes), ..self.bytes.clone() }, ..*self }
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn base_offset(&self) -> Offset {
        self.base_offset
    }

    /// The offset after the last record's.
    pub(crate) fn end_offset(&self) -> Offset {
        self.base_offset + self.offset_count()
    }

    pub(crate) fn offset_count(&self) -> i64 {
        i64::from(i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA))) + 1
    }

    pub(crate) fn has_possible_offsets(&self) -> bool {
        self.base_offset.is_possible() && self.offset_count() > 0
    }

    pub(crate) fn leader_epoch(&self) -> i32 {
        self.leader_epoch
    }

    /// The greatest of the records' timestamps. The header's own figure is not trusted: clients have sent -1.
    pub(crate) fn max_timestamp(&self) -> i64 {
        self.max_timestamp
    }

    pub(crate) fn producer(&self) -> Option<Producer> {
        let id = i64::from_be_bytes(self.field(at::PRODUCER_ID));
        (id >= 0).then(|| Producer { id, epoch: i16::from_be_bytes(self.field(at::PRODUCER_EPOCH)) })
    }

    /// Negative in the broker's own batches, which are never retried.
    pub(crate) fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(self.field(at::BASE_SEQUENCE))
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.attributes() & TRANSACTIONAL != 0
    }

    /// What the batch says, if it is a transaction marker.
    pub(crate) fn marker(&self) -> Option<Outcome> {
        if self.attributes() & CONTROL == 0 {
            return None;
        }
        match Record::split_first(&self.bytes[at::RECORDS..], 0)?.0.key? {
            ABORT_KEY => Some(Outcome::Abort),
            COMMIT_KEY => Some(Outcome::Commit),
            _ => None,
        }
    }

    pub(crate) fn for_each_record(
        &self,
        mut visit: impl FnMut(Record<'_>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let base_timestamp = i64::from_be_bytes(self.field(at::BASE_TIMESTAMP));
        let plain = decompress(self.attributes() & CODEC_BITS, &self.bytes[at::RECORDS..])?;
        let mut unread = plain.as_ref();
        while !unread.is_empty() {
            let (record, rest) =
                Record::split_first(unread, base_timestamp).ok_or_else(|| invalid("a record is malformed"))?;
            visit(self.timed(record))?;
            unread = rest;
        }
        Ok(())
    }

    fn attributes(&self) -> i16 {
        i16::from_be_bytes(self.field(at::ATTRIBUTES))
    }

    /// The same for each copy that a client sends. A stamp with the time of arrival has replaced the client's checksum.
    pub(crate) fn fingerprint(&self) -> u32 {
        match self.attributes() & LOG_APPEND_TIME {
            0 => u32::from_be_bytes(self.field(at::CHECKSUM)),
            _ => checksum(&self.bytes[at::RECORDS..]),
        }
    }

    fn field<const N: usize>(&self, start: usize) -> [u8; N] {
        *self.bytes[start..].first_chunk().expect("a batch holds a whole header")
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "offsets {}..{} in {} bytes", self.base_offset.0, self.end_offset().0, self.size())
    }
}

/// Leaves out the records, which are large and belong to users.
impl fmt::Debug for Batch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod fuzzing;
#[cfg(test)]
pub(crate) mod tests;
