//! Finding a table's files, and reading them in chunks of whole lines that can be decoded apart.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::mem;
use std::path::{Path, PathBuf};

pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// Keeps a file without line breaks from filling the memory.
const MAX_LINE_BYTES: usize = 64 << 20;
/// Enough of a file's start to tell what it is.
const SIGNATURE_BYTES: usize = 4;

/// The file itself, or the files below a folder, sorted.
///
/// Below a folder it leaves out symbolic links, and like Flink every name that starts with `.` or `_`.
pub fn list_files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let (mut files, mut folders) = (Vec::new(), vec![path.to_path_buf()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            match entry.file_type()? {
                _ if matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'_', ..]) => {}
                kind if kind.is_dir() => folders.push(entry.path()),
                kind if kind.is_file() => files.push(entry.path()),
                _ => {}
            }
        }
    }
    files.sort();
    Ok(files)
}

pub struct LineReader {
    file: File,
    /// Where the next chunk starts.
    offset: u64,
    /// What has been read past `offset`.
    ahead: Vec<u8>,
    at_first_line: bool,
}

impl LineReader {
    /// `byte_offset` is 0 or the [`Chunk::end_offset`] of an earlier reader.
    pub fn open(path: &Path, byte_offset: u64) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut ahead = Vec::new();
        if byte_offset > 0 {
            file.seek(SeekFrom::Start(byte_offset))?;
            return Ok(Self { file, offset: byte_offset, ahead, at_first_line: false });
        }
        (&mut file).take(SIGNATURE_BYTES as u64).read_to_end(&mut ahead)?;
        if let Some(reason) = unreadable_kind(&ahead) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
        }
        let mark = if ahead.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        ahead.drain(..mark);
        Ok(Self { file, offset: mark as u64, ahead, at_first_line: true })
    }

    /// At least one line, and about `target_bytes` of them. `None` at the end of the file.
    pub fn next_chunk(&mut self, target_bytes: usize) -> io::Result<Option<Chunk>> {
        let step = target_bytes.clamp(1, MAX_LINE_BYTES);
        let mut searched = 0;
        let end = loop {
            self.ahead.reserve(step);
            let read = (&mut self.file).take(step as u64).read_to_end(&mut self.ahead)?;
            let fresh = &self.ahead[searched..];
            if searched + memchr::memchr(b'\n', fresh).unwrap_or(fresh.len()) > MAX_LINE_BYTES {
                let reason = format!("the line at byte {} is longer than {} MiB", self.offset, MAX_LINE_BYTES >> 20);
                return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
            }
            match memchr::memrchr(b'\n', fresh) {
                _ if read < step => break self.ahead.len(),
                Some(last) => break searched + last + 1,
                None => searched = self.ahead.len(),
            }
        };
        // Such a file would silently be one record.
        if mem::take(&mut self.at_first_line)
            && !self.ahead.contains(&b'\n')
            && self.ahead.trim_ascii_end().contains(&b'\r')
        {
            let reason = "its lines end with CR alone: save it with LF or CR LF";
            return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
        }
        let rest = self.ahead.split_off(end);
        let bytes = mem::replace(&mut self.ahead, rest);
        self.offset += end as u64;
        Ok((end > 0).then_some(Chunk { bytes, end_offset: self.offset }))
    }
}

fn unreadable_kind(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [0xFF, 0xFE, 0, 0] | [0, 0, 0xFE, 0xFF] => "the file is UTF-32 text: save it as UTF-8",
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [b' '..=b'~', 0, b'\t'..=b'~', 0] | [0, b' '..=b'~', 0, b'\t'..=b'~'] => {
            "the file is UTF-16 text: save it as UTF-8"
        }
        [0x1F, 0x8B, ..] => "the file is compressed with gzip: decompress it first",
        [0x28, 0xB5, 0x2F, 0xFD] => "the file is compressed with zstd: decompress it first",
        b"PK\x03\x04" => "the file is a zip archive or a spreadsheet: extract or export it first",
        _ => return None,
    })
}

/// Whole lines of one file.
pub struct Chunk {
    bytes: Vec<u8>,
    end_offset: u64,
}

impl Chunk {
    /// Where in the file the next chunk starts.
    pub fn end_offset(&self) -> u64 {
        self.end_offset
    }

    /// Every line, blank ones too, without its LF or CR LF.
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let text = self.bytes.strip_suffix(b"\n").unwrap_or(&self.bytes);
        let mut start = 0;
        memchr::memchr_iter(b'\n', text).chain([text.len()]).map(move |end| {
            let line = &text[mem::replace(&mut start, end + 1)..end];
            line.strip_suffix(b"\r").unwrap_or(line)
        })
    }
}
