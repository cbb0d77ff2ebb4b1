//! Builds one frame as a list of chunks, so that large values go to the socket without a copy.

use bytes::{BufMut, Bytes, BytesMut};

use super::{ErrorCode, Width, Wire};
use crate::env::Chunk;

/// Below this, copying a value costs less than another slice in a vectored write.
const SHARE_FROM_BYTES: usize = 2048;

pub(crate) struct Writer {
    chunks: Vec<Chunk>,
    current: BytesMut,
    version: i16,
    flexible: bool,
    /// The first that was written, however deep in the message.
    pub(crate) first_error: ErrorCode,
}

impl Writer {
    pub(crate) fn new(version: i16, flexible: bool) -> Self {
        Self {
            chunks: Vec::new(),
            current: BytesMut::with_capacity(256),
            version,
            flexible,
            first_error: ErrorCode::NONE,
        }
    }

    pub(crate) fn version(&self) -> i16 {
        self.version
    }

    pub(crate) fn no_tagged_fields(&mut self) {
        if self.flexible {
            self.current.put_u8(0);
        }
    }

    /// Encodes a value for `tagged_fields`.
    pub(crate) fn tagged(&self, tag: u32, value: &impl Wire) -> (u32, Vec<u8>) {
        let mut writer = Self::new(self.version, self.flexible);
        value.encode(&mut writer);
        (tag, writer.into_frame()[1..].concat())
    }

    /// The tags must rise.
    pub(crate) fn tagged_fields(&mut self, fields: &[(u32, Vec<u8>)]) {
        if self.flexible {
            self.varint(fields.len() as u32);
            for (tag, value) in fields {
                self.varint(*tag);
                self.varint(value.len() as u32);
                self.copy(value);
            }
        }
    }

    /// All that was written, after its size.
    pub(crate) fn into_frame(mut self) -> Vec<Chunk> {
        self.chunks.push(self.current.freeze().into());
        let size: usize = self.chunks.iter().map(|chunk| chunk.len()).sum();
        self.chunks.insert(0, Bytes::copy_from_slice(&(size as u32).to_be_bytes()).into());
        self.chunks.retain(|chunk| !chunk.is_empty());
        self.chunks
    }

    pub(super) fn copy(&mut self, bytes: &[u8]) {
        self.current.extend_from_slice(bytes);
    }

    pub(super) fn share(&mut self, chunk: &Chunk) {
        if chunk.len() < SHARE_FROM_BYTES {
            self.copy(chunk);
        } else {
            self.chunks.extend([self.current.split().freeze().into(), chunk.clone()]);
        }
    }

    /// `None` is null.
    pub(super) fn length(&mut self, width: Width, length: Option<usize>) {
        let length = length.map_or(-1, |length| length as i32);
        match width {
            _ if self.flexible => self.varint((length + 1) as u32),
            Width::Short => self.current.put_i16(length as i16),
            Width::Long => self.current.put_i32(length),
        }
    }

    fn varint(&mut self, mut value: u32) {
        while value >= 0x80 {
            self.current.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.current.put_u8(value as u8);
    }
}
