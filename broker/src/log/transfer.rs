//! Copies a log up to one entry into another replica's folder, together with the checkpoint for that entry.
//!
//! Files go byte for byte. The sender checks each frame before it leaves, and the receiver once it is on its disk.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Log;
use super::files::Files;
use super::frame::FrameReader;
use super::manifest::Manifest;
use super::segment::{Extent, Mark, NO_LIMIT, Outline, SCAN_CHUNK_BYTES, Segment};
use crate::env::Access;
use crate::stored::{self, checksum};
use crate::types::{LogIndex, Offset, Term, UNREACHED};

const PIECE_BYTES: usize = 1 << 20;
/// More than a piece's fields take besides its bytes.
const PIECE_OVERHEAD_BYTES: usize = 256;

/// One message of a transfer. All must arrive, in order.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Piece {
    number: u64,
    part: Part,
    bytes: Bytes,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Part {
    /// Frames, cut anywhere. A segment's last piece has its extent.
    Segment { start: Mark, sealed: Option<Extent> },
    /// The checkpoint's last piece ends the transfer.
    Checkpoint { ending: Option<Ending> },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Ending {
    last: (Term, LogIndex),
    clean_end: Offset,
    checkpoint_checksum: u32,
}

impl Piece {
    pub(crate) fn size(&self) -> usize {
        PIECE_OVERHEAD_BYTES + self.bytes.len()
    }

    #[cfg(test)]
    pub(super) fn with_frames(self, change: impl FnOnce(&[u8]) -> Vec<u8>) -> Self {
        if let Part::Segment { .. } = self.part { Self { bytes: change(&self.bytes).into(), ..self } } else { self }
    }
}

/// The sending side. It holds its segments, so cleaning goes on meanwhile and only their removal waits.
pub(crate) struct Outgoing {
    log: Arc<Log>,
    segments: VecDeque<Arc<Segment>>,
    /// How far the first of `segments` has been read.
    read: Option<Outline>,
    unsent: Bytes,
    checkpoint: Bytes,
    /// `None` once it is sent.
    ending: Option<Ending>,
    next_number: u64,
}

/// The receiving side. Its files are loose until `Log::install`.
pub(crate) struct Incoming {
    log: Arc<Log>,
    ticket: u64,
    segments: Vec<Arc<Segment>>,
    /// The size of the last of `segments`, until it is sealed.
    written: Option<u64>,
    checkpoint: Vec<u8>,
    ending: Option<Ending>,
    next_number: u64,
}

/// A whole transfer, synced.
pub(crate) struct Received {
    segments: Vec<Arc<Segment>>,
    ending: Ending,
    pub(crate) checkpoint: Bytes,
}

impl Log {
    /// `checkpoint` is the state after the entry `last`, which is committed and synced.
    pub(crate) fn outgoing(self: &Arc<Self>, last: (Term, LogIndex), checkpoint: Bytes) -> Outgoing {
        let manifest = self.files.manifest.read();
        // If all was deleted, the first segment starts after `last`. It goes empty, and says where the log stands.
        let count = manifest.segments.partition_point(|it| it.extent().start.index <= last.1).max(1);
        let segments = manifest.segments.iter().take(count).cloned().collect();
        let ending = Some(Ending { last, clean_end: manifest.clean_end, checkpoint_checksum: checksum(&checkpoint) });
        let log = Arc::clone(self);
        Outgoing { log, segments, read: None, unsent: Bytes::new(), checkpoint, ending, next_number: 0 }
    }

    /// Any earlier `Incoming` fails from now on.
    pub(crate) fn incoming(self: &Arc<Self>) -> Incoming {
        let (log, ticket) = (Arc::clone(self), self.arrivals.fetch_add(1, Ordering::SeqCst) + 1);
        let (segments, checkpoint) = (Vec::new(), Vec::new());
        Incoming { log, ticket, segments, written: None, checkpoint, ending: None, next_number: 0 }
    }

    /// Replaces all entries and the checkpoint, at once. Nothing may be appended meanwhile.
    pub(crate) async fn install(self: &Arc<Self>, received: Received) -> io::Result<()> {
        self.drain().await?;
        self.rewrites.fetch_add(1, Ordering::SeqCst);
        let (end, received) = (received.ending.last.1.next(), Arc::new(received));
        self.patiently(move |files| files.install(&received)).await?;
        self.restart_queue(LogIndex(0), end);
        Ok(())
    }
}

impl Files {
    fn install(&self, received: &Received) -> io::Result<()> {
        let Ending { last, clean_end, .. } = received.ending;
        let mut change = self.change()?;
        let end_offset = received.segments.last().map_or(Offset(0), |segment| segment.extent().end.offset);
        let active = self.create(Outline::empty(last.1.next(), end_offset))?;
        let (checkpoint_id, size) = (active.id, active.extent().bytes());
        let segments = received.segments.iter().cloned().chain([active]).collect();
        let manifest = Manifest { segments, floor: Some(last), clean_end, checkpoint_id };
        let (path, replaced) =
            (manifest.checkpoint_path(&self.folder), self.manifest.read().checkpoint_path(&self.folder));
        if let Err(error) = stored::write_value(&*self.disk, &path, &received.checkpoint) {
            drop(self.disk.remove_file(&path));
            return Err(error);
        }
        let _alone = self.reading.write();
        self.commit(&mut change, manifest)?;
        *change.file_size = size;
        *self.purged.lock() = Some(last);
        // If it stays, the next start removes it.
        drop(self.disk.remove_file(&replaced));
        Ok(())
    }
}

impl Outgoing {
    /// Blocks.
    pub(crate) fn next_piece(&mut self) -> io::Result<Option<Piece>> {
        let Some(ending) = self.ending else { return Ok(None) };
        let (part, bytes) = if let Some(segment) = self.segments.front().cloned() {
            let log = Arc::clone(&self.log);
            log.files.noting_damage(self.next_frames(&log.files, &segment, ending.last.1.next()))?
        } else {
            let bytes = self.checkpoint.split_to(PIECE_BYTES.min(self.checkpoint.len()));
            (Part::Checkpoint { ending: self.ending.take_if(|_| self.checkpoint.is_empty()) }, bytes)
        };
        self.next_number += 1;
        Ok(Some(Piece { number: self.next_number - 1, part, bytes }))
    }

    fn next_frames(&mut self, files: &Files, segment: &Segment, until: LogIndex) -> io::Result<(Part, Bytes)> {
        let _open = files.while_open()?;
        let _reading = files.reading.read();
        let extent = segment.extent();
        let mut read = self.read.clone().unwrap_or_else(|| segment.outline.lock().emptied().without_marks());
        let is_read = |end: Mark| end.position >= extent.bytes() || end.index >= until;
        if self.unsent.is_empty() {
            let start = read.extent.bytes();
            let mut frames = FrameReader::open(&*files.disk, &segment.path, start, extent.bytes(), SCAN_CHUNK_BYTES)?;
            let mut bytes = Vec::new();
            while !is_read(read.extent.end)
                && let Some(header) = frames.peek()?
                && (bytes.is_empty() || bytes.len() + header.frame_bytes() as usize <= PIECE_BYTES)
            {
                bytes.extend_from_slice(&frames.take_bytes(&header)?);
                read.extend(&header);
            }
            self.unsent = bytes.into();
        }
        let bytes = self.unsent.split_to(shrinkable!(PIECE_BYTES, 1500).min(self.unsent.len()));
        let end = if extent.end.index <= until { extent.end } else { read.extent.end };
        let sealed = (self.unsent.is_empty() && is_read(read.extent.end)).then_some(Extent { end, ..extent });
        self.read = sealed.is_none().then_some(read);
        self.segments.pop_front_if(|_| sealed.is_some());
        Ok((Part::Segment { start: extent.start, sealed }, bytes))
    }
}

/// Not damage: this replica's own files are sound.
fn refused(problem: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("a transfer of segments is refused: {problem}"))
}

impl Incoming {
    fn check_current(&self) -> io::Result<()> {
        let is_current = self.log.arrivals.load(Ordering::SeqCst) == self.ticket;
        if is_current { Ok(()) } else { Err(refused("a later one has begun")) }
    }

    /// Blocks. After an error the transfer must start again.
    pub(crate) fn add(&mut self, piece: &Piece) -> io::Result<()> {
        self.check_current()?;
        if std::mem::replace(&mut self.next_number, u64::MAX) != piece.number || piece.number == u64::MAX {
            return Err(refused("a piece is missing"));
        }
        match piece.part {
            _ if self.ending.is_some() => return Err(refused("it goes on after its end")),
            Part::Segment { start, sealed } => self.add_frames(start, &piece.bytes, sealed)?,
            Part::Checkpoint { ending } => {
                self.checkpoint.extend_from_slice(&piece.bytes);
                self.ending = ending;
            }
        }
        self.next_number = piece.number + 1;
        Ok(())
    }

    fn add_frames(&mut self, start: Mark, bytes: &[u8], sealed: Option<Extent>) -> io::Result<()> {
        let files = &self.log.files;
        let _open = files.while_open()?;
        let mut outline = Outline::empty(start.index, start.offset);
        if self.written.is_none() {
            let before = self.segments.last().map(|segment| segment.extent().end);
            if before.is_some_and(|end| (end.index, end.offset) != (start.index, start.offset)) {
                return Err(refused("a segment does not start where the one before ends"));
            }
            self.segments.push(files.draft(outline.clone())?);
        }
        let segment = &self.segments[self.segments.len() - 1];
        let position = self.written.unwrap_or(outline.extent.bytes());
        let mut file = files.disk.open(&segment.path, Access::Write)?;
        file.write_at(position, &[bytes])?;
        let size = position + bytes.len() as u64;
        self.written = sealed.is_none().then_some(size);
        let Some(extent) = sealed else { return Ok(()) };
        stored::synced(file.sync())?;
        let mut frames =
            FrameReader::open(&*files.disk, &segment.path, outline.extent.bytes(), size, SCAN_CHUNK_BYTES)?;
        outline.extend_over(&mut frames, NO_LIMIT, |_, _| true).map_err(refused)?;
        let found = std::mem::replace(&mut outline.extent, extent);
        let is_covered = found.end.index <= extent.end.index && found.end.offset <= extent.end.offset;
        if !is_covered || !outline.is_sound() || extent.start != segment.extent().start || extent.bytes() != size {
            return Err(refused("a segment is not as its sender describes it"));
        }
        *segment.outline.lock() = outline;
        files.save_index(segment)?;
        segment.outline.lock().marks = Vec::new();
        Ok(())
    }

    pub(crate) fn finish(&mut self) -> io::Result<Received> {
        self.check_current()?;
        let end = self.segments.last().filter(|_| self.written.is_none()).map(|segment| segment.extent().end.index);
        let ending =
            self.ending.take().filter(|ending| end.and_then(|end| end.0.checked_sub(1)) == Some(ending.last.1.0));
        let ending =
            ending.filter(|ending| ending.last.0.0 < UNREACHED).ok_or_else(|| refused("it is not complete"))?;
        if checksum(&self.checkpoint) != ending.checkpoint_checksum {
            return Err(refused("its checkpoint fails its checksum"));
        }
        let checkpoint = std::mem::take(&mut self.checkpoint).into();
        Ok(Received { segments: std::mem::take(&mut self.segments), ending, checkpoint })
    }
}
