//! What all stored bytes have in common: a format version first, and a checksum.

use std::fmt::Display;
use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::env::{Access, Disk};

/// Raise it whenever a stored type changes shape: postcard does not describe its data.
pub(crate) const FORMAT_VERSION: u8 = 3;

const MAGIC: &[u8; 7] = b"TRIFTBK";
pub(crate) const FILE_HEADER_BYTES: usize = MAGIC.len() + 1;

/// Carried inside an `io::Error`, so that start-up can tell it from damage.
#[derive(Debug, thiserror::Error)]
#[error("{what} has format version {found}, and this build reads only {FORMAT_VERSION}")]
pub(crate) struct OtherFormat {
    pub(crate) what: String,
    pub(crate) found: u8,
}

pub(crate) fn damage(what: impl Display, problem: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{what} is damaged: {problem}"))
}

pub(crate) fn is_damage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidData
}

pub(crate) fn is_other_format(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<OtherFormat>())
}

pub(crate) fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

fn check_version(what: impl Display, found: u8) -> io::Result<()> {
    match found {
        FORMAT_VERSION => Ok(()),
        0 => Err(damage(what, "it has no format version")),
        _ => Err(io::Error::other(OtherFormat { what: what.to_string(), found })),
    }
}

/// A value with its format version, for places that have their own checksum.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![FORMAT_VERSION]).expect("stored types serialise into memory")
}

pub(crate) fn decode<T: DeserializeOwned>(what: impl Display, bytes: &[u8]) -> io::Result<T> {
    check_version(&what, bytes.first().copied().unwrap_or(0))?;
    postcard::from_bytes(&bytes[1..]).map_err(|error| damage(what, error))
}

pub(crate) fn file_header() -> Vec<u8> {
    [MAGIC.as_slice(), &[FORMAT_VERSION]].concat()
}

pub(crate) fn check_file_header(path: &Path, bytes: &[u8]) -> io::Result<()> {
    match bytes.strip_prefix(MAGIC) {
        Some([version, ..]) => check_version(path.display(), *version),
        _ => Err(damage(path.display(), "it does not start like a broker's file")),
    }
}

/// Whether a write found no room. It may be tried again.
pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Takes a sync's result. Its data may be lost whatever the cause, so it must not pass for a write that found no room.
pub(crate) fn synced(result: io::Result<()>) -> io::Result<()> {
    result.map_err(|error| io::Error::other(format!("a sync failed: {error}")))
}

/// Says whether there was such a file.
pub(crate) fn remove_if_present(disk: &dyn Disk, path: &Path) -> io::Result<bool> {
    match disk.remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true),
    }
}

/// Writes and syncs a file in place. Its name is not durable yet.
pub(crate) fn write_file(disk: &dyn Disk, path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let mut file = disk.open(path, Access::Create)?;
    file.write_at(0, parts)?;
    synced(file.sync())
}

/// Like `write_file`, for a file that holds one value.
pub(crate) fn write_value(disk: &dyn Disk, path: &Path, value: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(value).expect("stored types serialise into memory");
    write_file(disk, path, &[&file_header(), &checksum(&body).to_be_bytes(), &body])
}

/// Writes a file that holds one value. After a crash the file is either as it was, or holds all of it.
pub(crate) fn save(disk: &dyn Disk, path: &Path, value: &impl Serialize) -> io::Result<()> {
    let draft = path.with_added_extension("draft");
    write_value(disk, &draft, value)?;
    disk.rename(&draft, path)?;
    synced(disk.sync_dir(path.parent().expect("a file is in a folder")))
}

/// Reads what `save` wrote, or `None` if there is no such file.
pub(crate) fn load<T: DeserializeOwned>(disk: &dyn Disk, path: &Path) -> io::Result<Option<T>> {
    let mut file = match disk.open(path, Access::Read) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let size = file.size()?;
    let bytes = file.read_at(0, size as usize)?;
    check_file_header(path, &bytes)?;
    match bytes[FILE_HEADER_BYTES..].split_first_chunk() {
        Some((stated, body)) if u32::from_be_bytes(*stated) == checksum(body) => {
            postcard::from_bytes(body).map(Some).map_err(|error| damage(path.display(), error))
        }
        _ => Err(damage(path.display(), "its checksum does not match")),
    }
}

/// Like `load`, for a file that can be rebuilt from the log: damage is reported, and counts as absence.
pub(crate) fn load_derived<T: DeserializeOwned>(disk: &dyn Disk, path: &Path) -> io::Result<Option<T>> {
    match load(disk, path) {
        Err(error) if is_damage(&error) => {
            tracing::warn!("{error}; rebuilding it from the log");
            Ok(None)
        }
        loaded => loaded,
    }
}
