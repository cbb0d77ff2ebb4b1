//! How messages between nodes are delimited: a length, a checksum, the call's number, and a postcard body.

use std::io;

use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Duration, timeout};

use crate::connection::read_frame;
use crate::stored::checksum;

const PREFIX_BYTES: usize = 8;
const NUMBER_BYTES: usize = 8;

/// Small frames that wait together are written together, up to this size.
const GATHER_BYTES: usize = 64 << 10;
/// A reader never holds back, so a write that makes no progress for this long has lost its network.
const STALL: Duration = Duration::from_secs(10);

pub(super) fn malformed(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

/// A message that lacks only its number.
pub(crate) struct Unsent(Vec<u8>);

impl Unsent {
    pub(crate) fn new(message: &impl Serialize) -> Self {
        let size = postcard::experimental::serialized_size(message).expect("messages serialise");
        let mut bytes = vec![0; PREFIX_BYTES + NUMBER_BYTES + size];
        postcard::to_slice(message, &mut bytes[PREFIX_BYTES + NUMBER_BYTES..]).expect("its size was measured");
        Self(bytes)
    }

    pub(super) fn body(&self) -> &[u8] {
        &self.0[PREFIX_BYTES + NUMBER_BYTES..]
    }

    pub(super) fn numbered(mut self, number: u64) -> Vec<u8> {
        let (prefix, rest) = self.0.split_at_mut(PREFIX_BYTES);
        rest[..NUMBER_BYTES].copy_from_slice(&number.to_be_bytes());
        prefix[..4].copy_from_slice(&(rest.len() as u32).to_be_bytes());
        prefix[4..].copy_from_slice(&checksum(rest).to_be_bytes());
        self.0
    }
}

pub(super) fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    postcard::from_bytes(body).map_err(malformed)
}

/// Returns the next frame's number and body.
pub(super) async fn read(reader: &mut (impl AsyncRead + Unpin), max_bytes: usize) -> io::Result<(u64, Bytes)> {
    let size = reader.read_u32().await? as usize;
    if !(NUMBER_BYTES..=max_bytes).contains(&size) {
        return Err(malformed(format!("a frame of {size} bytes is out of bounds")));
    }
    let stated = reader.read_u32().await?;
    let mut frame = read_frame(reader, size).await?;
    if checksum(&frame) != stated {
        return Err(malformed("a frame's checksum does not match"));
    }
    Ok((frame.get_u64(), frame))
}

/// Writes frames until there are no more.
pub(super) async fn write_all(
    mut writer: impl AsyncWrite + Unpin,
    mut frames: mpsc::UnboundedReceiver<Vec<u8>>,
) -> io::Result<()> {
    let mut next = frames.recv().await;
    while let Some(mut gathered) = next {
        next = frames.try_recv().ok();
        while let Some(small) = next.take_if(|frame| gathered.len() + frame.len() <= GATHER_BYTES) {
            gathered.extend_from_slice(&small);
            next = frames.try_recv().ok();
        }
        for piece in gathered.chunks(1 << 20) {
            timeout(STALL, writer.write_all(piece)).await??;
        }
        if next.is_none() {
            timeout(STALL, writer.flush()).await??;
            next = frames.recv().await;
        }
    }
    Ok(())
}
