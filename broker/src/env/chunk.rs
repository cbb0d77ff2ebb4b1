//! Bytes on their way to a socket. The kernel can send those that it has in its page cache without a copy.

use std::borrow::Borrow;
use std::fs;
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::Serialize;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};

/// Pages that were read longer ago may have left the cache. Sending them would block, and they would be unchecked.
const FRESH_FOR: Duration = Duration::from_millis(250);

/// Responses that wait for slow clients must not use up the process's file handles.
static HANDLES: Semaphore = Semaphore::const_new(256);

/// A file that has just been read.
#[derive(Debug)]
pub(crate) struct Cached {
    file: fs::File,
    stale_at: Instant,
    _handle: SemaphorePermit<'static>,
}

impl Cached {
    pub(super) fn new(file: &fs::File) -> Option<Arc<Self>> {
        let handle = HANDLES.try_acquire().ok()?;
        Some(Arc::new(Self { file: file.try_clone().ok()?, stale_at: Instant::now() + FRESH_FOR, _handle: handle }))
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub(crate) struct Chunk {
    pub(crate) bytes: Bytes,
    /// A file that has the same bytes at this position, and will never have others there.
    #[serde(skip)]
    pub(crate) original: Option<(Arc<Cached>, u64)>,
}

impl Chunk {
    /// Sends some of what follows the first `sent` bytes, and says how much. With 0 the rest must go from memory.
    pub(crate) async fn send_original(&self, sent: usize, socket: &TcpStream) -> usize {
        let Some((cached, position)) = &self.original else { return 0 };
        let attempt = || match Instant::now() < cached.stale_at {
            true => send_file(socket, &cached.file, position + sent as u64, self.len() - sent),
            false => Ok(0),
        };
        // An error of the socket's comes again with the next write.
        socket.async_io(Interest::WRITABLE, attempt).await.unwrap_or(0)
    }
}

#[allow(unsafe_code)]
fn send_file(socket: &TcpStream, file: &fs::File, position: u64, length: usize) -> io::Result<usize> {
    let mut position = libc::off_t::try_from(position).map_err(io::Error::other)?;
    // SAFETY: both handles are open, and the pointer is valid throughout the call.
    let moved = unsafe { libc::sendfile(socket.as_raw_fd(), file.as_raw_fd(), &raw mut position, length) };
    usize::try_from(moved).map_err(|_| io::Error::last_os_error())
}

impl From<Bytes> for Chunk {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, original: None }
    }
}

impl From<Vec<u8>> for Chunk {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl Deref for Chunk {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Borrow<[u8]> for Chunk {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Chunk {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn only_a_fresh_and_whole_original_is_sent() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut other_end, mut file) = (listener.accept().await.unwrap().0, tempfile::tempfile().unwrap());
        file.write_all(b"0123456789").unwrap();
        let chunk = |position, fresh_for| {
            let mut cached = Cached::new(&file).unwrap();
            Arc::get_mut(&mut cached).unwrap().stale_at = Instant::now() + fresh_for;
            Chunk { bytes: Bytes::from_static(b"....."), original: Some((cached, position)) }
        };
        assert_eq!(chunk(2, Duration::from_secs(3600)).send_original(1, &socket).await, 4);
        assert_eq!(chunk(2, Duration::ZERO).send_original(0, &socket).await, 0);
        assert_eq!(chunk(10, Duration::from_secs(3600)).send_original(0, &socket).await, 0);
        drop(socket);
        let mut received = String::new();
        other_end.read_to_string(&mut received).await.unwrap();
        assert_eq!(received, "3456");
    }
}
