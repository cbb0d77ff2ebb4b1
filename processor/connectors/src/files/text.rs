//! A file's bytes as UTF-8 text: decompressed, transcoded, and without a byte-order mark.

use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::{BYTE_ORDER_MARK, Stored, TextEncoding};

/// Enough of a file's start to tell what it is.
const SIGNATURE_BYTES: u64 = 4;

/// Offsets count the bytes of the text. Where that is the file as it stands, they are the file's, mark included.
pub(super) struct Text {
    /// `None` once it has ended or failed.
    decoded: Option<Box<dyn Read + Send>>,
    file: SharedFile,
    is_compressed: bool,
    pub(super) is_verbatim: bool,
    /// Of the next byte to be read.
    pub(super) offset: u64,
    /// Why it stopped before its end.
    failure: Option<(io::ErrorKind, String)>,
}

impl Text {
    pub(super) fn new(path: &Path, file: Stored, encoding: Option<TextEncoding>) -> io::Result<Self> {
        let encoding = encoding.filter(|encoding| !encoding.is_utf8()).map(|encoding| encoding.0);
        let can_reopen = file.facts()?.is_regular;
        let handle = Handle { path: path.into(), open: Some(file), position: 0, can_reopen };
        let (file, mut signature) = (SharedFile(Arc::new(Mutex::new(handle))), Vec::new());
        file.clone().take(SIGNATURE_BYTES).read_to_end(&mut signature)?;
        refuse_other_kinds(&signature, encoding.is_some())?;

        let is_compressed = signature.starts_with(&[0x1F, 0x8B]);
        let is_verbatim = !is_compressed && encoding.is_none() && !matches!(*signature, [0xFE | 0xFF, ..]);
        let offset = if is_verbatim && signature.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let stored = Cursor::new(signature).chain(file.clone());
        let bytes: Box<dyn Read + Send> =
            if is_compressed { Box::new(MultiGzDecoder::new(stored)) } else { Box::new(stored) };
        // Bytes that should be UTF-8 pass unchanged, so that a bad one is reported instead of replaced.
        let decoded = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .utf8_passthru(encoding.is_none())
            .bom_override(true)
            .strip_bom(true)
            .build(bytes);
        let decoded: Option<Box<dyn Read + Send>> = Some(Box::new(decoded));
        Ok(Self { decoded, file, is_compressed, is_verbatim, offset: offset as u64, failure: None })
    }

    /// Appends until `buffer` has `len` bytes or the text stops. What came before a failure is kept.
    pub(super) fn fill(&mut self, buffer: &mut Vec<u8>, len: usize) {
        let (Some(decoded), before) = (&mut self.decoded, buffer.len()) else { return };
        let wanted = len.saturating_sub(before);
        buffer.reserve(wanted);
        let outcome = decoded.take(wanted as u64).read_to_end(buffer);
        self.offset += (buffer.len() - before) as u64;
        self.failure = outcome.err().map(|error| (error.kind(), self.explain(&error)));
        if buffer.len() < len || self.failure.is_some() {
            self.decoded = None;
        }
    }

    fn explain(&self, error: &io::Error) -> String {
        match error.kind() {
            io::ErrorKind::UnexpectedEof if self.is_compressed => "its gzip data is cut short: copy it again".into(),
            io::ErrorKind::InvalidInput if self.is_compressed => format!("its gzip data is damaged: {error}"),
            _ => error.to_string(),
        }
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.decoded.is_none()
    }

    pub(super) fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |(kind, reason)| Err(io::Error::new(*kind, reason.clone())))
    }

    /// Moves forward. Text that is not the file as it stands has to be decoded up to there.
    pub(super) fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        if self.is_verbatim && !self.has_stopped() && offset > self.offset {
            let mut handle = self.file.lock();
            (handle.open, handle.position, self.offset) = (None, offset, offset);
            self.decoded = Some(Box::new(self.file.clone()));
        }
        let mut skipped = Vec::new();
        while self.offset < offset && !self.has_stopped() {
            skipped.clear();
            self.fill(&mut skipped, (offset - self.offset).min(1 << 20) as usize);
        }
        self.check()
    }

    pub(super) fn file_position(&self) -> u64 {
        self.file.lock().position
    }

    pub(super) fn close_file(&mut self) {
        let mut handle = self.file.lock();
        if handle.can_reopen {
            handle.open = None;
        }
    }
}

/// Names what `start` is the start of, if that cannot be read.
pub(super) fn refuse_other_kinds(start: &[u8], has_encoding: bool) -> io::Result<()> {
    let reason = match start {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => "the file is UTF-32 text: save it as UTF-8",
        [b' '..=b'~', 0, b'\t'..=b'~', 0, ..] if !has_encoding => {
            "the file is UTF-16 text without a byte-order mark: set 'encoding' = 'utf-16le'"
        }
        [0, b' '..=b'~', 0, b'\t'..=b'~', ..] if !has_encoding => {
            "the file is UTF-16 text without a byte-order mark: set 'encoding' = 'utf-16be'"
        }
        [b'P', b'A', b'R', b'1', 0x15, ..] => "the file is Parquet: set 'format' = 'parquet'",
        [0x28, 0xB5, 0x2F, 0xFD, ..] => "the file is compressed with zstd: decompress it first",
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => {
            "the file is a zip archive or a spreadsheet: extract or export it first"
        }
        _ => return Ok(()),
    };
    Err(io::Error::new(io::ErrorKind::InvalidData, reason))
}

/// Can be closed under the decoders that read it, which keep their state.
#[derive(Clone)]
struct SharedFile(Arc<Mutex<Handle>>);

struct Handle {
    path: PathBuf,
    open: Option<Stored>,
    position: u64,
    can_reopen: bool,
}

impl SharedFile {
    fn lock(&self) -> MutexGuard<'_, Handle> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let handle = &mut *self.lock();
        let file = match &mut handle.open {
            Some(file) => file,
            closed => closed.insert(Stored::open(&handle.path, handle.position)?),
        };
        let read = file.read(buffer)?;
        handle.position += read as u64;
        Ok(read)
    }
}
