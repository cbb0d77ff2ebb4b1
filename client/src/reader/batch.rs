//! Cuts what a partition has answered into batches, and leaves out those that were not committed.

use std::borrow::Cow;
use std::collections::BTreeSet;

use bytes::Bytes;
use trift_config::broker::limits::MAX_DECOMPRESSED_BYTES;
use trift_records::{ABORT_KEY, CODEC_BITS, CONTROL, LOG_APPEND_TIME, MAGIC, Record, TRANSACTIONAL, at};

/// Invariant: it has a whole header, and its checksum is right.
pub(super) struct Batch(Bytes);

impl Batch {
    fn field<const N: usize>(&self, start: usize) -> [u8; N] {
        *self.0[start..].first_chunk().expect("a batch has a whole header")
    }

    fn has(&self, attribute: i16) -> bool {
        i16::from_be_bytes(self.field(at::ATTRIBUTES)) & attribute != 0
    }

    pub(super) fn base_offset(&self) -> i64 {
        i64::from_be_bytes(self.field(0))
    }

    fn end_offset(&self) -> i64 {
        self.base_offset().saturating_add(i64::from(i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA))) + 1)
    }

    pub(super) fn leader_epoch(&self) -> i32 {
        i32::from_be_bytes(self.field(at::LEADER_EPOCH))
    }

    pub(super) fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(at::BASE_TIMESTAMP))
    }

    /// If the broker has stamped it, the time of all its records.
    pub(super) fn append_time(&self) -> Option<i64> {
        self.has(LOG_APPEND_TIME).then(|| i64::from_be_bytes(self.field(at::MAX_TIMESTAMP)))
    }

    /// Decompressed.
    pub(super) fn records(&self) -> Result<Bytes, String> {
        let codec = i16::from_be_bytes(self.field(at::ATTRIBUTES)) & CODEC_BITS;
        match trift_records::decompress(codec, &self.0[at::RECORDS..], MAX_DECOMPRESSED_BYTES) {
            Ok(Cow::Borrowed(_)) => Ok(self.0.slice(at::RECORDS..)),
            Ok(Cow::Owned(plain)) => Ok(plain.into()),
            Err(cause) => Err(cause.to_string()),
        }
    }

    fn is_abort_marker(&self) -> bool {
        Record::split_first(&self.0[at::RECORDS..], 0).is_some_and(|(record, _)| record.key == Some(ABORT_KEY))
    }
}

/// A transaction that a broker lists as aborted.
#[derive(Clone, Copy, Debug)]
pub(super) struct Aborted {
    pub(super) producer: i64,
    pub(super) first_offset: i64,
}

pub(super) struct Committed {
    pub(super) batches: Vec<Batch>,
    /// After them, and after any markers and aborted batches.
    pub(super) next_offset: i64,
    /// Of the largest batch, even if it was cut short.
    pub(super) largest_bytes: usize,
}

/// `bytes` were fetched from `offset`. They may begin before it, and end within a batch.
pub(super) fn committed(mut bytes: Bytes, offset: i64, mut aborted: Vec<Aborted>) -> Result<Committed, String> {
    aborted.sort_by_key(|it| it.first_offset);
    let (mut aborted, mut aborting) = (aborted.into_iter().peekable(), BTreeSet::new());
    let mut found = Committed { batches: Vec::new(), next_offset: offset, largest_bytes: 0 };
    while let Some(length) = bytes.get(at::LENGTH..).and_then(<[u8]>::first_chunk) {
        let size = at::LEADER_EPOCH + u32::from_be_bytes(*length) as usize;
        found.largest_bytes = found.largest_bytes.max(size);
        if size > bytes.len() {
            break;
        }
        let batch = match checked(bytes.split_to(size)) {
            Ok(batch) => batch,
            // What precedes it is delivered. The fetch that starts there reports it.
            Err(_) if found.next_offset > offset => break,
            Err(problem) => return Err(problem),
        };
        while let Some(begun) = aborted.next_if(|it| it.first_offset < batch.end_offset()) {
            aborting.insert(begun.producer);
        }
        let producer = i64::from_be_bytes(batch.field(at::PRODUCER_ID));
        found.next_offset = found.next_offset.max(batch.end_offset());
        if batch.has(CONTROL) {
            if batch.is_abort_marker() {
                aborting.remove(&producer);
            }
        } else if !(batch.has(TRANSACTIONAL) && aborting.contains(&producer)) {
            found.batches.push(batch);
        }
    }
    Ok(found)
}

fn checked(bytes: Bytes) -> Result<Batch, String> {
    let is_sound = |batch: &Batch| {
        let checksum = batch.field(at::CHECKSUM);
        // librdkafka's mock cluster gives its markers none.
        checksum == trift_records::checksum_of(&batch.0) || (checksum == [0; 4] && batch.has(CONTROL))
    };
    let batch = match bytes.get(at::MAGIC) {
        Some(format @ (0 | 1)) => return Err(format!("it is in message format {format}, from before Kafka 0.11")),
        Some(&MAGIC) if bytes.len() >= at::RECORDS => Some(Batch(bytes)),
        _ => None,
    };
    batch.filter(is_sound).ok_or_else(|| "its batch is damaged".into())
}
