//! One log entry on disk: a fixed header, then the payload. The layout is in `docs/broker.md`.

use std::io;
use std::path::PathBuf;

use bytes::{Buf, BufMut, Bytes};

use super::{Entry, Payload};
use crate::batch::{Batch, NO_TIMESTAMP};
use crate::env::{Access, Disk, File};
use crate::stored::{checksum, damage};
use crate::types::{LogIndex, Offset, Term};

pub(super) const HEADER_BYTES: usize = 46;

const BLANK: u8 = 1;
const MEMBERSHIP: u8 = 2;
const BATCH: u8 = 3;

/// Every frame states its own index and offset, so a compacted segment may leave frames out.
#[derive(Clone, Copy)]
pub(super) struct Header {
    kind: u8,
    /// All of the file before this frame was synced before it was written. This tells damage from a torn tail.
    pub(super) follows_sync: bool,
    payload_bytes: u32,
    payload_checksum: u32,
    pub(super) index: LogIndex,
    pub(super) term: Term,
    /// The partition's next offset once this entry is in it.
    pub(super) end_offset: Offset,
    pub(super) max_timestamp: i64,
}

impl Header {
    pub(super) fn holds_batch(&self) -> bool {
        self.kind == BATCH
    }

    pub(super) fn payload_bytes(&self) -> usize {
        self.payload_bytes as usize
    }

    pub(super) fn frame_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.payload_bytes)
    }

    fn encode(&self, position: u64) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + crate::batch::PREFIX_BYTES);
        bytes.put_u8(self.kind);
        bytes.put_u8(self.follows_sync.into());
        bytes.put_u32(self.payload_bytes);
        bytes.put_u32(self.payload_checksum);
        bytes.put_u64(self.index.0);
        bytes.put_u64(self.term.0);
        bytes.put_i64(self.end_offset.0);
        bytes.put_i64(self.max_timestamp);
        bytes.put_u32(header_checksum(&bytes, position));
        bytes
    }

    pub(super) fn decode(bytes: &[u8], position: u64) -> Option<Self> {
        let (mut fields, stated) = bytes.get(..HEADER_BYTES)?.split_last_chunk()?;
        if !(BLANK..=BATCH).contains(&fields[0]) || u32::from_be_bytes(*stated) != header_checksum(fields, position) {
            return None;
        }
        Some(Self {
            kind: fields.get_u8(),
            follows_sync: fields.get_u8() != 0,
            payload_bytes: fields.get_u32(),
            payload_checksum: fields.get_u32(),
            index: LogIndex(fields.get_u64()),
            term: Term(fields.get_u64()),
            end_offset: Offset(fields.get_i64()),
            max_timestamp: fields.get_i64(),
        })
    }
}

/// Mixing in the position keeps a frame quoted inside a record from passing for a real one.
fn header_checksum(fields: &[u8], position: u64) -> u32 {
    checksum(fields) ^ position as u32
}

/// An entry ready to be written: `head`, then `body`, which is still the client's buffer.
pub(super) struct Frame<'a> {
    pub(super) header: Header,
    pub(super) head: Vec<u8>,
    pub(super) body: &'a [u8],
}

impl<'a> Frame<'a> {
    pub(super) fn new(entry: &'a Entry, position: u64, next_offset: Offset, follows_sync: bool) -> Self {
        let prefix;
        let (kind, start, body, end_offset, max_timestamp): (_, &[u8], &[u8], _, _) = match &entry.payload {
            Payload::Blank => (BLANK, &[], &[], next_offset, NO_TIMESTAMP),
            Payload::Membership(bytes) => (MEMBERSHIP, &[], bytes, next_offset, NO_TIMESTAMP),
            Payload::Batch(batch) => {
                let parts = batch.parts();
                prefix = parts.0;
                (BATCH, &prefix, parts.1, batch.end_offset(), batch.max_timestamp())
            }
        };
        let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
        digest.update(start);
        digest.update(body);
        let header = Header {
            kind,
            follows_sync,
            payload_bytes: (start.len() + body.len()) as u32,
            payload_checksum: digest.finalize() as u32,
            index: entry.index,
            term: entry.term,
            end_offset,
            max_timestamp,
        };
        let mut head = header.encode(position);
        head.extend_from_slice(start);
        Self { header, head, body }
    }
}

/// Walks the frames of a stretch of one file, reading ahead in chunks. Entries share the chunks' memory.
pub(super) struct FrameReader {
    file: Box<dyn File>,
    path: PathBuf,
    position: u64,
    end: u64,
    /// The bytes from `position` on that were read already.
    ahead: Bytes,
    chunk_bytes: usize,
    bytes_read: usize,
}

impl FrameReader {
    pub(super) fn open(disk: &dyn Disk, path: PathBuf, start: u64, end: u64, chunk_bytes: usize) -> io::Result<Self> {
        let file = disk.open(&path, Access::Read)?;
        Ok(Self { file, path, position: start, end, ahead: Bytes::new(), chunk_bytes, bytes_read: 0 })
    }

    pub(super) fn bytes_read(&self) -> usize {
        self.bytes_read
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// The next frame's header, without moving on. `None` at the end of the stretch.
    pub(super) fn peek(&mut self) -> io::Result<Option<Header>> {
        if self.position == self.end {
            return Ok(None);
        }
        self.read_ahead(HEADER_BYTES as u64)?;
        Header::decode(&self.ahead, self.position).map(Some).ok_or_else(|| self.damage("has a bad header"))
    }

    pub(super) fn skip(&mut self, header: &Header) {
        self.ahead.advance(self.ahead.len().min(header.frame_bytes() as usize));
        self.position = self.end.min(self.position + header.frame_bytes());
    }

    /// Checks and returns the entry whose header was just peeked.
    pub(super) fn take(&mut self, header: &Header) -> io::Result<Entry> {
        self.read_ahead(header.frame_bytes())?;
        let bytes = self.ahead.slice(HEADER_BYTES..header.frame_bytes() as usize);
        if checksum(&bytes) != header.payload_checksum {
            return Err(self.damage("fails its checksum"));
        }
        let payload = match header.kind {
            BLANK => Payload::Blank,
            MEMBERSHIP => Payload::Membership(bytes),
            _ => {
                Payload::Batch(Batch::from_log(bytes, header.max_timestamp).ok_or_else(|| self.damage("is no batch"))?)
            }
        };
        self.skip(header);
        Ok(Entry { index: header.index, term: header.term, payload })
    }

    pub(super) fn damage(&self, problem: &str) -> io::Error {
        damage(self.path.display(), format_args!("the entry at byte {} {problem}", self.position))
    }

    fn read_ahead(&mut self, needed: u64) -> io::Result<()> {
        let left = self.end - self.position;
        if needed > left {
            return Err(self.damage("is cut short"));
        }
        if needed > self.ahead.len() as u64 {
            // One header more spares the next `peek` a read of its own after a large frame.
            let length = left.min((needed + HEADER_BYTES as u64).max(self.chunk_bytes as u64));
            self.ahead = self.file.read_at(self.position, length as usize)?.into();
            self.bytes_read += self.ahead.len();
        }
        Ok(())
    }
}
