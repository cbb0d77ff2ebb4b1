//! Kafka's message format 2: a batch's header, its records and its codecs.

mod compression;
mod draft;
mod record;

pub use compression::{compress, decompress};
pub use draft::{Draft, Origin};
pub use record::{Header, Headers, Record};

/// Where the fields of a batch's header start.
pub mod at {
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CHECKSUM: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
    pub const RECORDS: usize = 61;
}

pub const MAGIC: u8 = 2;

/// The bits of a batch's attributes.
pub const CODEC_BITS: i16 = 0x07;
pub const LOG_APPEND_TIME: i16 = 0x08;
pub const TRANSACTIONAL: i16 = 0x10;
pub const CONTROL: i16 = 0x20;
pub const DELETE_HORIZON: i16 = 0x40;

/// A marker's key is a version and a type, of two bytes each.
pub const ABORT_KEY: &[u8] = &[0, 0, 0, 0];
pub const COMMIT_KEY: &[u8] = &[0, 0, 0, 1];

/// What a batch's checksum must be. It needs a whole header.
pub fn checksum_of(batch: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(&batch[at::ATTRIBUTES..]).to_be_bytes()
}

/// Sets a batch's checksum.
pub fn seal(batch: &mut [u8]) {
    let checksum = checksum_of(batch);
    batch[at::CHECKSUM..at::ATTRIBUTES].copy_from_slice(&checksum);
}
