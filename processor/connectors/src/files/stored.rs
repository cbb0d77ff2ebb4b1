//! A file's bytes as they are stored, on a disk or in S3.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::SystemTime;

use super::s3::{Object, ObjectReader};

pub(crate) struct Stored(Place);

enum Place {
    Local(File),
    Remote(Box<ObjectReader>),
}

#[derive(Clone, Copy, Debug)]
pub struct FileFacts {
    pub bytes: u64,
    pub(super) modified_ms: i64,
    /// It can be read again, as a pipe cannot.
    pub is_regular: bool,
}

impl FileFacts {
    /// Does not open a local file, which for a pipe could block.
    pub fn of(path: &Path) -> io::Result<Self> {
        if super::is_remote(path) { Stored::open(path, 0)?.facts() } else { Self::local(&fs::metadata(path)?) }
    }

    fn local(metadata: &Metadata) -> io::Result<Self> {
        let modified = metadata.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Ok(Self { bytes: metadata.len(), modified_ms: modified.as_millis() as i64, is_regular: metadata.is_file() })
    }
}

impl Stored {
    pub(crate) fn open(path: &Path, position: u64) -> io::Result<Self> {
        if let Some(object) = Object::at(path)? {
            return Ok(Self(Place::Remote(ObjectReader::new(object, position)?.into())));
        }
        let mut file = File::open(path)?;
        if position > 0 {
            file.seek(SeekFrom::Start(position))?;
        }
        Ok(Self(Place::Local(file)))
    }

    pub(crate) fn facts(&self) -> io::Result<FileFacts> {
        match &self.0 {
            Place::Local(file) => FileFacts::local(&file.metadata()?),
            Place::Remote(reader) => {
                let (bytes, modified_ms) = (reader.facts.size, reader.facts.last_modified.timestamp_millis());
                Ok(FileFacts { bytes, modified_ms, is_regular: true })
            }
        }
    }

    /// For reading in any order. An object is copied to a temporary file.
    pub(crate) fn into_file(self) -> io::Result<File> {
        match self.0 {
            Place::Local(file) => Ok(file),
            Place::Remote(mut reader) => {
                let mut file = tempfile::tempfile()?;
                io::copy(&mut reader, &mut file).map(|_| file)
            }
        }
    }
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.0 {
            Place::Local(file) => file.read(buffer),
            Place::Remote(reader) => reader.read(buffer),
        }
    }
}
