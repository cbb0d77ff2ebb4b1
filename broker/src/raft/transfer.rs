//! A snapshot as Raft sees it: a log's segments up to one entry, and the replica's state there.
//!
//! This is the async face of `log::transfer`. How pieces travel, and how fast, is up to the caller.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::env::Disk;
pub(crate) use crate::log::Piece;
use crate::log::{Incoming, Outgoing, Received};

/// A snapshot's data. It keeps its files on disk until it is dropped.
pub(crate) struct Segments(Side);

enum Side {
    Outgoing(Arc<dyn Disk>, Arc<Mutex<Outgoing>>),
    Received(Received),
    None,
}

impl Segments {
    pub(super) fn outgoing(disk: Arc<dyn Disk>, outgoing: Outgoing) -> Self {
        Self(Side::Outgoing(disk, Arc::new(Mutex::new(outgoing))))
    }

    /// For where Raft wants only a snapshot's description.
    pub(super) fn none() -> Self {
        Self(Side::None)
    }

    /// The next piece to send, or `None` after the last. If a call is cancelled, its piece is lost.
    pub(crate) async fn next_piece(&mut self) -> io::Result<Option<Piece>> {
        let Side::Outgoing(disk, outgoing) = &self.0 else {
            return Err(io::Error::other("only the current snapshot can be sent"));
        };
        let outgoing = Arc::clone(outgoing);
        disk.run(move || outgoing.lock().next_piece()).await
    }

    pub(super) fn into_received(self) -> io::Result<Received> {
        match self.0 {
            Side::Received(received) => Ok(received),
            _ => Err(io::Error::other("only a snapshot that has arrived can be installed")),
        }
    }
}

/// A snapshot on its way in. If it is dropped, the cleaner removes its files.
pub(crate) struct Arrival {
    disk: Arc<dyn Disk>,
    incoming: Arc<Mutex<Incoming>>,
}

impl Arrival {
    pub(super) fn new(disk: Arc<dyn Disk>, incoming: Incoming) -> Self {
        Self { disk, incoming: Arc::new(Mutex::new(incoming)) }
    }

    /// After an error the transfer must start again. The replica's own log is untouched.
    pub(crate) async fn add(&mut self, piece: Piece) -> io::Result<()> {
        let incoming = Arc::clone(&self.incoming);
        self.disk.run(move || incoming.lock().add(&piece)).await
    }

    /// Fails unless every piece has arrived.
    pub(crate) async fn finish(self) -> io::Result<Segments> {
        let incoming = self.incoming;
        self.disk.run(move || incoming.lock().finish()).await.map(|received| Segments(Side::Received(received)))
    }
}
