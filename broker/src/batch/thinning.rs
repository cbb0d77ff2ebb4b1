//! Takes records out of a batch, for compaction.

use super::{Batch, CODEC_BITS, NO_TIMESTAMP, Record, at, decompress, invalid};
use crate::wire::Refusal;

impl Batch {
    /// The batch with only the records that `keep` accepts, or `None` if that leaves none.
    ///
    /// It keeps its codec, its producer and sequence, and the offsets that it spans. Records keep their bytes.
    pub(crate) fn retain(&self, mut keep: impl FnMut(&Record<'_>) -> bool) -> Result<Option<Self>, Refusal> {
        let (codec, base_timestamp) = (self.attributes() & CODEC_BITS, self.field(at::BASE_TIMESTAMP));
        let plain = decompress(codec, &self.bytes[at::RECORDS..])?;
        let (mut kept, mut count, mut max_timestamp) = (Vec::new(), 0i32, NO_TIMESTAMP);
        let mut unread = plain.as_ref();
        while !unread.is_empty() {
            let (record, rest) = Record::split_first(unread, i64::from_be_bytes(base_timestamp))
                .ok_or_else(|| invalid("a record is malformed"))?;
            let record = self.timed(record);
            if keep(&record) {
                kept.extend_from_slice(&unread[..unread.len() - rest.len()]);
                count += 1;
                max_timestamp = max_timestamp.max(record.timestamp);
            }
            unread = rest;
        }
        if count == 0 || kept.len() == plain.len() {
            return Ok((count > 0).then(|| self.clone()));
        }
        rare!(CompressedBatchThinned, codec != 0);
        let records = trift_records::compress(codec, kept).map_err(|error| invalid(&error.to_string()))?;
        let mut bytes = [&self.bytes[..at::RECORDS], &records].concat();
        let length = (bytes.len() - at::LEADER_EPOCH) as u32;
        bytes[at::LENGTH..at::LEADER_EPOCH].copy_from_slice(&length.to_be_bytes());
        bytes[at::MAX_TIMESTAMP..at::PRODUCER_ID].copy_from_slice(&max_timestamp.to_be_bytes());
        bytes[at::RECORD_COUNT..at::RECORDS].copy_from_slice(&count.to_be_bytes());
        trift_records::seal(&mut bytes);
        Ok(Some(Self { max_timestamp, bytes: bytes.into(), ..*self }))
    }
}
