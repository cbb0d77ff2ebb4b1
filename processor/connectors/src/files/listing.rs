//! Which files a table's `path` stands for.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use glob::{MatchOptions, Pattern};

use super::s3::{Object, is_remote};

/// The files of a table that is read: as [`list_files`], and if nothing has that name, those of all that it matches.
pub fn list_input(path: &Path) -> io::Result<Vec<PathBuf>> {
    let root = input_root(path);
    if root == path || !is_remote(path) && path.exists() {
        return list_files(path);
    }
    let pattern = path.strip_prefix(root).unwrap_or(path);
    let depth = pattern.iter().all(|part| part != "**").then(|| pattern.iter().count());
    let pattern = Pattern::new(&pattern.to_string_lossy()).map_err(|error| io::Error::other(error.msg))?;
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let matches = |found: &Path| {
        let rest = found.strip_prefix(root).unwrap_or(found);
        rest.ancestors().any(|it| it.file_name().is_some() && pattern.matches_path_with(it, options))
    };
    // A folder that is as deep as the pattern and does not match holds nothing that does.
    let is_entered = |folder: &Path| {
        depth.is_none_or(|depth| folder.iter().count() < root.iter().count() + depth) || matches(folder)
    };
    let mut files = below(root, is_entered)?;
    files.retain(|file| matches(file));
    if files.is_empty() { Err(io::Error::new(io::ErrorKind::NotFound, "no file matches")) } else { Ok(files) }
}

/// The part of a path before its first wildcard.
pub fn input_root(path: &Path) -> &Path {
    let is_plain = |start: &&Path| !start.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte));
    path.ancestors().find(is_plain).unwrap_or(path)
}

/// The file itself, or the files below a folder, sorted.
///
/// Below a folder it leaves out symbolic links, and like Flink every name that starts with `.` or `_`.
pub fn list_files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if is_remote(path) || fs::metadata(path)?.is_dir() { below(path, |_| true) } else { Ok(vec![path.into()]) }
}

fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'.' | b'_', ..])
}

fn below(root: &Path, is_entered: impl Fn(&Path) -> bool) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    match Object::at(root)? {
        Some(object) => {
            files.extend(object.list()?.into_iter().filter(|it| !it.iter().skip(root.iter().count()).any(is_hidden)))
        }
        None => folders.push(root.to_path_buf()),
    }
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(if folder.as_os_str().is_empty() { Path::new(".") } else { &folder })? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            match entry.file_type()? {
                _ if is_hidden(&entry.file_name()) => {}
                kind if kind.is_dir() && is_entered(&path) => folders.push(path),
                kind if kind.is_file() => files.push(path),
                _ => {}
            }
        }
    }
    files.sort();
    Ok(files)
}
