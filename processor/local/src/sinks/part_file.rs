//! One run's files in a `filesystem` table. Their names are hidden until the run succeeds.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use trift_connectors::{PartFiles, RecordLayout, remove_file};
use trift_dataflow::Batch;

use crate::RunError;

pub(super) struct PartFile {
    folder: PathBuf,
    overwrite: bool,
    files: PartFiles,
}

impl PartFile {
    pub(super) fn create(folder: &Path, layout: &RecordLayout, overwrite: bool) -> Result<Self, RunError> {
        // The time comes first, so that a table reads back in the order in which it was written.
        let now_us = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let name = format!("part-{now_us:016}-{:08x}", RandomState::new().hash_one(folder) as u32);
        let files = PartFiles::new(folder, &name, layout).map_err(|cause| cannot_write(folder, cause))?;
        Ok(Self { folder: folder.into(), overwrite, files })
    }

    pub(super) fn write(&mut self, text: &[u8]) -> Result<(), RunError> {
        self.files.write_lines(text).map_err(|cause| cannot_write(&self.folder, cause))
    }

    pub(super) fn write_rows(&mut self, batch: &Batch) -> Result<(), RunError> {
        self.files.write(batch).map_err(|cause| cannot_write(&self.folder, cause))
    }

    /// No file appears until all are whole. They are taken back if one cannot appear or `last_step` fails, and no old
    /// one goes before that.
    pub(super) fn publish_all(
        mut parts: Vec<Self>,
        last_step: impl FnOnce() -> Result<(), RunError>,
    ) -> Result<(), RunError> {
        let (mut replaced, mut published) = (BTreeSet::new(), Vec::new());
        for Self { folder, overwrite, files } in &mut parts {
            let present = files.settle().and_then(|()| if *overwrite { files.present_files() } else { Ok(Vec::new()) });
            replaced.extend(present.map_err(|cause| cannot_write(folder, cause))?);
        }
        let publish =
            |Self { folder, files, .. }| files.publish(&mut published).map_err(|cause| cannot_write(&folder, cause));
        let outcome = parts.into_iter().try_for_each(publish).and_then(|()| last_step());
        outcome.inspect_err(|_| published.iter().for_each(|new| _ = remove_file(new)))?;
        replaced.iter().try_for_each(|old| remove_file(old).map_err(|cause| cannot_write(old, cause)))
    }
}

fn cannot_write(path: &Path, cause: io::Error) -> RunError {
    RunError::Write { target: path.display().to_string(), cause }
}
