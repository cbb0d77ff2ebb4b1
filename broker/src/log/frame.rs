//! One log entry on disk: a fixed header, then the payload. The layout is in `docs/storage.md`.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use super::{Entry, Payload};
use crate::batch::{Batch, NO_TIMESTAMP, PREFIX_BYTES};
use crate::env::{Access, Cached, Disk, File};
use crate::stored::{checksum, damage};
use crate::types::{LogIndex, Offset, Term, UNREACHED};

pub(super) const HEADER_BYTES: usize = 46;

const BLANK: u8 = 1;
const MEMBERSHIP: u8 = 2;
const BATCH: u8 = 3;
const TRIM: u8 = 4;
/// A batch after the time at which compaction found its tombstones, or the marker that it is, to have done their work.
const DATED_BATCH: u8 = 5;

const DATE_BYTES: usize = size_of::<i64>();

/// Frames' headers lie between the batches, so each batch takes two calls of its own to send from its file.
const SEND_FROM_FILE_BYTES: usize = 128 << 10;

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
        matches!(self.kind, BATCH | DATED_BATCH)
    }

    pub(super) fn batch_bytes(&self) -> usize {
        (self.payload_bytes as usize).saturating_sub(if self.kind == DATED_BATCH { DATE_BYTES } else { 0 })
    }

    pub(super) fn frame_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.payload_bytes)
    }

    fn encode(&self, position: u64) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + PREFIX_BYTES);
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
        if !(BLANK..=DATED_BATCH).contains(&fields[0])
            || u32::from_be_bytes(*stated) != header_checksum(fields, position)
        {
            return None;
        }
        let header = Self {
            kind: fields.get_u8(),
            follows_sync: fields.get_u8() != 0,
            payload_bytes: fields.get_u32(),
            payload_checksum: fields.get_u32(),
            index: LogIndex(fields.get_u64()),
            term: Term(fields.get_u64()),
            end_offset: Offset(fields.get_i64()),
            max_timestamp: fields.get_i64(),
        };
        (header.index.0.max(header.term.0) < UNREACHED && header.end_offset.is_possible()).then_some(header)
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
    pub(super) fn new(
        entry: &'a Entry,
        position: u64,
        next_offset: Offset,
        follows_sync: bool,
        spent_ms: Option<i64>,
    ) -> Self {
        let (mut prefix, trim) = ([0; DATE_BYTES + PREFIX_BYTES], &mut [0; size_of::<i64>()]);
        let (kind, start, body, end_offset, max_timestamp): (_, &[u8], &[u8], _, _) = match &entry.payload {
            Payload::Blank => (BLANK, &[], &[], next_offset, NO_TIMESTAMP),
            Payload::Membership(bytes) => (MEMBERSHIP, &[], bytes, next_offset, NO_TIMESTAMP),
            Payload::Trim(offset) => {
                *trim = offset.0.to_be_bytes();
                (TRIM, trim, &[], next_offset, NO_TIMESTAMP)
            }
            Payload::Batch(batch) => {
                let parts = batch.parts();
                prefix[..DATE_BYTES].copy_from_slice(&spent_ms.unwrap_or(0).to_be_bytes());
                prefix[DATE_BYTES..].copy_from_slice(&parts.0);
                let (kind, skipped) = if spent_ms.is_some() { (DATED_BATCH, 0) } else { (BATCH, DATE_BYTES) };
                (kind, &prefix[skipped..], parts.1, batch.end_offset(), batch.max_timestamp())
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
    cached: Option<Arc<Cached>>,
}

impl FrameReader {
    pub(super) fn open(disk: &dyn Disk, path: &Path, start: u64, end: u64, chunk_bytes: usize) -> io::Result<Self> {
        let file = disk.open(path, Access::Read).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => damage(path.display(), "it is missing"),
            _ => error,
        })?;
        let (path, ahead) = (path.to_owned(), Bytes::new());
        Ok(Self { file, path, position: start, end, ahead, chunk_bytes, bytes_read: 0, cached: None })
    }

    pub(super) fn bytes_read(&self) -> usize {
        self.bytes_read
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

    /// Checks and returns the whole frame whose header was just peeked.
    pub(super) fn take_bytes(&mut self, header: &Header) -> io::Result<Bytes> {
        let bytes = self.checked(header)?;
        self.skip(header);
        Ok(bytes)
    }

    /// Checks and returns the entry whose header was just peeked.
    pub(super) fn take(&mut self, header: &Header) -> io::Result<Entry> {
        self.take_dated(header).map(|(entry, _)| entry)
    }

    /// Like `take`, for a batch that is to be sent to a client.
    pub(super) fn take_for_sending(&mut self, header: &Header) -> io::Result<Payload> {
        let mut payload = self.take(header)?.payload;
        if let Payload::Batch(batch) = &mut payload
            && batch.size() >= SEND_FROM_FILE_BYTES
        {
            self.cached = self.cached.take().or_else(|| self.file.cached());
            if let Some(file) = &self.cached {
                batch.set_original(Arc::clone(file), self.position - batch.size() as u64);
            }
        }
        Ok(payload)
    }

    /// Like `take`, with the date that compaction gave it.
    pub(super) fn take_dated(&mut self, header: &Header) -> io::Result<(Entry, Option<i64>)> {
        let mut bytes = self.checked(header)?.split_off(HEADER_BYTES);
        let spent_ms = (header.kind == DATED_BATCH).then(|| bytes.try_get_i64().ok()).flatten();
        let payload = match header.kind {
            BLANK => Some(Payload::Blank),
            MEMBERSHIP => Some(Payload::Membership(bytes)),
            TRIM => bytes.try_get_i64().ok().map(|offset| Payload::Trim(Offset(offset))),
            _ => Batch::from_log(bytes, header.max_timestamp)
                .filter(|batch| batch.has_possible_offsets() && batch.end_offset() == header.end_offset)
                .map(Payload::Batch),
        };
        let payload = payload.ok_or_else(|| self.damage("is not what its kind says"))?;
        self.skip(header);
        Ok((Entry { index: header.index, term: header.term, payload }, spent_ms))
    }

    fn checked(&mut self, header: &Header) -> io::Result<Bytes> {
        self.read_ahead(header.frame_bytes())?;
        let bytes = self.ahead.slice(..header.frame_bytes() as usize);
        let is_sound = checksum(&bytes[HEADER_BYTES..]) == header.payload_checksum;
        if is_sound { Ok(bytes) } else { Err(self.damage("fails its checksum")) }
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
            self.ahead = match self.file.read_at(self.position, length as usize) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(self.damage("is cut short")),
                read => read?.into(),
            };
            self.bytes_read += self.ahead.len();
        }
        Ok(())
    }
}
