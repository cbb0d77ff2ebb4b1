//! New files of a table, one for each partition. They are hidden drafts until all are whole.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use arrow::array::UInt32Array;
use arrow::compute::take_record_batch;
use tempfile::TempPath;
use trift_dataflow::Batch;

use super::listing::list_files;
use super::partitions::{folders_of, partition_columns};
use super::s3::{Object, is_remote};
use crate::encoder::Encoder;
use crate::parquet::ParquetWriter;
use crate::spec::{Format, RecordLayout};

const DRAFT_ENDING: &str = ".inprogress";
/// Beyond it, all that is held goes to the drafts. No file stays open, as there can be more than a process may open.
const HELD_BYTES: usize = 64 << 20;
/// What is worth opening a draft for.
const APPENDED_BYTES: usize = 256 << 10;

/// It removes its drafts if it is dropped unpublished.
pub struct PartFiles {
    folder: PathBuf,
    name: String,
    layout: RecordLayout,
    /// By their folders below the table's.
    parts: BTreeMap<String, Part>,
    held_bytes: usize,
}

struct Part {
    draft: TempPath,
    bytes: Vec<u8>,
    parquet: Option<ParquetWriter>,
}

impl Part {
    fn new(folder: &Path, name: &str, layout: &RecordLayout) -> io::Result<Self> {
        let (prefix, mut draft) = (format!(".{name}."), tempfile::Builder::new());
        draft.prefix(&prefix).suffix(DRAFT_ENDING);
        let draft = match is_remote(folder) {
            true => draft.tempfile(),
            false => draft.permissions(Permissions::from_mode(0o666)).tempfile_in(folder),
        };
        let parquet = (layout.value.format == Format::Parquet).then(|| ParquetWriter::new(layout));
        Ok(Self { draft: draft?.into_temp_path(), bytes: Vec::new(), parquet: parquet.transpose()? })
    }

    fn held_bytes(&self) -> usize {
        self.bytes.len() + self.parquet.as_ref().map_or(0, ParquetWriter::held_bytes)
    }

    fn append(&mut self) -> io::Result<File> {
        let mut file = File::options().append(true).open(&self.draft)?;
        file.write_all(&std::mem::take(&mut self.bytes)).map(|()| file)
    }
}

impl PartFiles {
    /// Each file gets `name`, in its own folder.
    pub fn new(folder: &Path, name: &str, layout: &RecordLayout) -> io::Result<Self> {
        if folder.is_file() {
            return Err(io::Error::other("it is a file, but the 'path' of a table that is written names a folder"));
        } else if Object::at(folder)?.is_none() {
            create_durably(folder)?;
        }
        let name = format!("{name}{}", if layout.value.format == Format::Parquet { ".parquet" } else { "" });
        Ok(Self { folder: folder.into(), name, layout: layout.clone(), parts: BTreeMap::new(), held_bytes: 0 })
    }

    /// Whether rows can be made lines anywhere, for [`write_lines`](Self::write_lines).
    pub fn takes_lines(layout: &RecordLayout) -> bool {
        layout.value.format != Format::Parquet && partition_columns(layout).is_empty()
    }

    pub fn write_lines(&mut self, lines: &[u8]) -> io::Result<()> {
        self.change(String::new(), |part| part.bytes.write_all(lines))
    }

    /// The batch has the layout's columns.
    pub fn write(&mut self, batch: &Batch) -> io::Result<()> {
        let mut places: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        for (row, folder) in (0..).zip(folders_of(&self.layout, &batch.rows)) {
            let folder = folder.map_err(|reason| io::Error::other(format!("a row is refused, as {reason}")))?;
            // Only a format of changes has a use for weights.
            let copies = if self.layout.value.format.is_debezium() { 1 } else { batch.weight(row as usize) };
            places.entry(folder).or_default().extend((0..copies).map(|_| row));
        }
        let mut encoder = Encoder::new(&self.layout);
        for (folder, places) in places.into_iter().filter(|(_, places)| !places.is_empty()) {
            let weights = places.iter().map(|&row| batch.weight(row as usize)).collect();
            let weights = self.layout.value.format.is_debezium().then_some(weights);
            let rows = take_record_batch(&batch.rows, &UInt32Array::from(places)).map_err(io::Error::other)?;
            self.change(folder, |Part { parquet, bytes, .. }| match parquet {
                Some(parquet) => parquet.write(&rows, bytes),
                None => {
                    encoder.encode_lines(&Batch { rows, weights, origins: None }, bytes);
                    Ok(())
                }
            })?;
        }
        Ok(())
    }

    fn change(&mut self, folder: String, change: impl FnOnce(&mut Part) -> io::Result<()>) -> io::Result<()> {
        let part = match self.parts.entry(folder) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => vacant.insert(Part::new(&self.folder, &self.name, &self.layout)?),
        };
        let before = part.held_bytes();
        change(part)?;
        if part.bytes.len() >= APPENDED_BYTES {
            part.append()?;
        }
        self.held_bytes = (self.held_bytes + part.held_bytes()).saturating_sub(before);
        if self.held_bytes > HELD_BYTES {
            self.held_bytes = 0;
            for part in self.parts.values_mut().filter(|part| part.held_bytes() > 0) {
                part.parquet.iter_mut().try_for_each(|parquet| parquet.end_row_group(&mut part.bytes))?;
                part.append()?;
            }
        }
        Ok(())
    }

    /// Completes and syncs the drafts.
    pub fn settle(&mut self) -> io::Result<()> {
        for part in self.parts.values_mut() {
            part.parquet.take().map(|parquet| parquet.finish(&mut part.bytes)).transpose()?;
            part.append()?.sync_data()?;
        }
        Ok(())
    }

    /// What an `INSERT OVERWRITE` replaces: as in Flink, of a partitioned table only the partitions that it writes.
    pub fn present_files(&self) -> io::Result<Vec<PathBuf>> {
        let whole = partition_columns(&self.layout).is_empty().then(String::new);
        let listed = self.parts.keys().filter(|_| whole.is_none()).chain(&whole).map(|folder| {
            match list_files(&self.folder.join(folder)) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
                files => files,
            }
        });
        Ok(listed.collect::<io::Result<Vec<_>>>()?.concat())
    }

    /// Gives the settled drafts their names, in place of any files that have them. `published` gains each one.
    pub fn publish(self, published: &mut Vec<PathBuf>) -> io::Result<()> {
        for (folder, Part { draft, .. }) in self.parts {
            let path = self.folder.join(&folder).join(&self.name);
            if let Some(object) = Object::at(&path)? {
                object.upload(&draft)?;
                published.push(path);
                continue;
            }
            // No table would read the file there, and the link may lead anywhere.
            if Path::new(&folder)
                .ancestors()
                .any(|it| it.file_name().is_some() && self.folder.join(it.components().as_path()).is_symlink())
            {
                return Err(io::Error::other(format!("its folder `{folder}` is behind a symbolic link")));
            }
            fs::create_dir_all(self.folder.join(&folder))?;
            draft.persist(&path)?;
            published.push(path);
            Path::new(&folder).ancestors().try_for_each(|it| File::open(self.folder.join(it))?.sync_all())?;
        }
        Ok(())
    }

    /// Removes the drafts of the same name that a process has left when it was killed.
    pub fn remove_former_drafts(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if entry
                .file_name()
                .to_str()
                .is_some_and(|it| it.starts_with(&format!(".{}.", self.name)) && it.ends_with(DRAFT_ENDING))
            {
                _ = fs::remove_file(entry.path());
            }
        }
    }
}

/// A new folder's name survives a power loss only once its parent is synced.
fn create_durably(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|it| !it.exists()).count();
    fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

pub fn remove_file(path: &Path) -> io::Result<()> {
    Object::at(path)?.map_or_else(|| fs::remove_file(path), |object| object.delete())
}
