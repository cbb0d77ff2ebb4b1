//! The cache's folder: a file for each partial result and each outline, whose time says when it was last used.
//!
//! A file is a checksum of its key and its body, and the body. A result's has how many sources there are and what each
//! has skipped, then for each batch its operator, its length and Arrow IPC. Nothing is synced, as the checksum finds a
//! torn file.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use trift_dataflow::OperatorId;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{CacheOptions, Setback};

const ENDING: &str = ".trift-partial";
const DRAFT_ENDING: &str = ".trift-draft";
/// An older draft is that of a run that was killed.
const DRAFT_LIFE: Duration = Duration::from_secs(3600);
/// What a file takes of a disk, however small it is.
const BLOCK_BYTES: u64 = 4096;

pub(super) type Key = u128;

/// What some input adds to the first aggregates.
#[derive(Default)]
pub(crate) struct Partial {
    pub(crate) rows: Vec<(OperatorId, RecordBatch)>,
    /// For each source, the records that `ignore-parse-errors` skipped.
    pub(crate) skipped: Vec<u64>,
}

impl Partial {
    fn encode(&self) -> Result<Vec<u8>, ArrowError> {
        let numbers = std::iter::once(self.skipped.len() as u64).chain(self.skipped.iter().copied());
        let mut body: Vec<_> = numbers.flat_map(u64::to_le_bytes).collect();
        for (operator, rows) in &self.rows {
            let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
            writer.write(rows)?;
            let stream = writer.into_inner()?;
            body.extend([operator.0.into(), stream.len() as u64].map(u64::to_le_bytes).as_flattened());
            body.extend(stream);
        }
        Ok(body)
    }

    fn decode(mut body: &[u8]) -> Option<Self> {
        let (body, mut rows) = (&mut body, Vec::new());
        let skipped = (0..take_number(body)?).map(|_| take_number(body)).collect::<Option<_>>()?;
        while !body.is_empty() {
            let (operator, len) = (OperatorId(take_number(body)?.try_into().ok()?), take_number(body)? as usize);
            rows.push((operator, StreamReader::try_new(body.split_off(..len)?, None).ok()?.next()?.ok()?));
        }
        Some(Self { rows, skipped })
    }
}

pub(super) fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.split_off(..size_of::<u64>())?.first_chunk()?))
}

pub(super) struct Store {
    options: CacheOptions,
    written_bytes: AtomicU64,
}

impl Store {
    pub(super) fn open(options: &CacheOptions) -> Result<Self, Setback> {
        let store = Self { options: options.clone(), written_bytes: AtomicU64::new(0) };
        // It holds keys and values of the input.
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&options.folder)
            .map_err(|cause| store.unwritable(&cause))?;
        Ok(store)
    }

    fn unwritable(&self, cause: &io::Error) -> Setback {
        Setback::Other(format!("{} cannot be written: {cause}", self.options.folder.display()))
    }

    fn path(&self, key: Key) -> PathBuf {
        self.options.folder.join(format!("{key:032x}{ENDING}"))
    }

    /// Whether it is there. A folder that is only readable still serves.
    pub(super) fn touch(&self, key: Key) -> bool {
        File::open(self.path(key)).map(|file| file.set_modified(SystemTime::now())).is_ok()
    }

    pub(super) fn read(&self, key: Key) -> Result<Partial, Setback> {
        self.read_body(key).and_then(|body| Partial::decode(&body)).ok_or(Setback::Entry)
    }

    pub(super) fn read_body(&self, key: Key) -> Option<Vec<u8>> {
        let mut bytes = fs::read(self.path(key)).ok()?;
        let checksum = take_number(&mut bytes.as_slice())?;
        bytes.drain(..size_of::<u64>());
        (checksum == xxh3_64_with_seed(&bytes, key as u64)).then_some(bytes)
    }

    pub(super) fn remove_if_damaged(&self, key: Key) -> bool {
        self.read(key).is_err() && fs::remove_file(self.path(key)).is_ok()
    }

    pub(super) fn write(&self, key: Key, partial: &Partial) -> Result<(), Setback> {
        self.write_body(key, &partial.encode().map_err(trift_dataflow::Error::from)?)
    }

    pub(super) fn write_body(&self, key: Key, body: &[u8]) -> Result<(), Setback> {
        let bytes = (body.len() as u64).next_multiple_of(BLOCK_BYTES);
        if self.written_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > self.options.max_bytes {
            return Err(Setback::Other("the partial results outgrow --cache-mib".into()));
        }
        let write = || {
            let mut draft = tempfile::Builder::new().suffix(DRAFT_ENDING).tempfile_in(&self.options.folder)?;
            draft.write_all(&xxh3_64_with_seed(body, key as u64).to_le_bytes())?;
            draft.write_all(body)?;
            draft.persist(self.path(key)).map(drop).map_err(|failure| failure.error)
        };
        write().map_err(|cause| self.unwritable(&cause))
    }

    /// Deletes the entries that were used longest ago, until the rest fit. It leaves other files alone.
    pub(super) fn collect(&self) {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.options.folder).into_iter().flatten().flatten() {
            let Ok((Ok(used), bytes)) = entry.metadata().map(|file| (file.modified(), file.len())) else { continue };
            let ends_in = |ending: &str| entry.file_name().as_encoded_bytes().ends_with(ending.as_bytes());
            if ends_in(ENDING) {
                entries.push((used, bytes.next_multiple_of(BLOCK_BYTES), entry.path()));
            } else if ends_in(DRAFT_ENDING) && used.elapsed().is_ok_and(|age| age > DRAFT_LIFE) {
                _ = fs::remove_file(entry.path());
            }
        }
        entries.sort_unstable();
        let mut kept_bytes = 0;
        for (_, bytes, path) in entries.into_iter().rev() {
            kept_bytes += bytes;
            if kept_bytes > self.options.max_bytes {
                _ = fs::remove_file(path);
            }
        }
    }
}
