//! One run's file in a `filesystem` table. Its name is hidden until the run succeeds.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use trift_connectors::list_files;

use crate::RunError;

/// Removes what it wrote if it is dropped unpublished.
pub(super) struct PartFile {
    folder: PathBuf,
    overwrite: bool,
    name: String,
    file: BufWriter<File>,
    is_empty: bool,
}

impl PartFile {
    pub(super) fn create(folder: &Path, overwrite: bool) -> Result<Self, RunError> {
        if folder.is_file() {
            let cause = io::Error::other("it is a file, but the 'path' of a table that is written names a folder");
            return Err(cannot_write(folder, cause));
        }
        // The time comes first, so that a table reads back in the order in which it was written.
        let now_us = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let name = format!("part-{now_us:016}-{:08x}", RandomState::new().hash_one(folder) as u32);
        let file = fs::create_dir_all(folder).and_then(|()| File::create_new(hidden_path(folder, &name)));
        let file = BufWriter::new(file.map_err(|cause| cannot_write(folder, cause))?);
        Ok(Self { folder: folder.into(), overwrite, name, file, is_empty: true })
    }

    pub(super) fn write(&mut self, text: &[u8]) -> Result<(), RunError> {
        self.is_empty &= text.is_empty();
        self.file.write_all(text).map_err(|cause| cannot_write(&self.folder, cause))
    }

    /// No file appears until all are on disk, and no old one goes until all new ones have appeared.
    pub(super) fn publish_all(mut parts: Vec<Self>) -> Result<(), RunError> {
        let mut replaced = Vec::new();
        for part in &mut parts {
            replaced.extend(part.settle().map_err(|cause| cannot_write(&part.folder, cause))?);
        }
        for Self { folder, name, .. } in parts.iter().filter(|part| !part.is_empty) {
            fs::rename(hidden_path(folder, name), folder.join(name)).map_err(|cause| cannot_write(folder, cause))?;
        }
        replaced.sort();
        replaced.dedup();
        replaced.iter().try_for_each(|old| fs::remove_file(old).map_err(|cause| cannot_write(old, cause)))
    }

    /// Syncs the file, and lists those that it replaces.
    fn settle(&mut self) -> io::Result<Vec<PathBuf>> {
        self.file.flush()?;
        self.file.get_ref().sync_data()?;
        if self.overwrite { list_files(&self.folder) } else { Ok(Vec::new()) }
    }
}

impl Drop for PartFile {
    fn drop(&mut self) {
        // Once it is published there is nothing under this name.
        _ = fs::remove_file(hidden_path(&self.folder, &self.name));
    }
}

fn hidden_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!(".{name}.inprogress"))
}

fn cannot_write(path: &Path, cause: io::Error) -> RunError {
    RunError::Write { target: path.display().to_string(), cause }
}
