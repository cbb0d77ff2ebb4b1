//! Reads SQL scripts from files and folders, and shows where in one an error lies.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use trift_config::job::MAX_SCRIPT_BYTES;
use trift_local::escape;
use trift_sql::{Position, SqlError};
use unicode_width::UnicodeWidthStr;

/// How many characters of a line are shown on either side of an error. Generated SQL can be one huge line.
const EXCERPT_CHARS: usize = 100;

#[derive(PartialEq)]
pub(crate) struct Script {
    pub(crate) path: PathBuf,
    pub(crate) sql: String,
}

impl Script {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::read_from(path, File::open(path))
    }

    /// `path` names the source in errors.
    pub(crate) fn read_from(path: &Path, source: io::Result<impl Read>) -> Result<Self> {
        let mut bytes = Vec::new();
        source
            .and_then(|file| file.take(MAX_SCRIPT_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| anyhow!("cannot read {}: {cause}. Name a SQL file that you can read", path.display()))?;
        if bytes.len() > MAX_SCRIPT_BYTES {
            bail!("{} is over {} KiB. Split it into several scripts", path.display(), MAX_SCRIPT_BYTES >> 10);
        }
        let Ok(text) = str::from_utf8(&bytes) else {
            bail!("{} is not UTF-8 text. Save it with that encoding", path.display());
        };
        Ok(Self { path: path.to_owned(), sql: text.strip_prefix('\u{feff}').unwrap_or(text).to_owned() })
    }

    /// Reads the named files, and the `*.sql` files that lie directly in the named folders.
    pub(crate) fn read_jobs(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut files = Vec::new();
        for path in paths {
            if !path.is_dir() {
                files.push(path.clone());
                continue;
            }
            let found = scripts_in(path)
                .map_err(|cause| anyhow!("cannot list {}: {cause}. Let this user read it", path.display()))?;
            if found.is_empty() {
                tracing::warn!("{} holds no *.sql file", path.display());
            }
            files.extend(found);
        }
        let mut scripts: Vec<Self> = Vec::new();
        for file in files {
            let script = Self::read(&file)?;
            let name = script.job_name();
            if let Some(twin) = scripts.iter().find(|other| other.job_name() == name) {
                bail!("{} and {} would both be the job {name}. Rename one", twin.path.display(), file.display());
            }
            scripts.push(script);
        }
        Ok(scripts)
    }

    pub(crate) fn job_name(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The error with its file, its line of SQL and a caret under its column.
    pub(crate) fn explain(&self, error: &SqlError) -> anyhow::Error {
        let (line, column) = (error.position.line, error.position.column);
        let text = self.sql.lines().nth(line.saturating_sub(1) as usize).unwrap_or_default();
        let characters: Vec<char> = text.chars().collect();
        let (before, after) = characters.split_at((column.saturating_sub(1) as usize).min(characters.len()));
        let shown = |part: &[char]| escape(&part.iter().collect::<String>().replace('\t', "    "));
        let before = shown(&before[before.len().saturating_sub(EXCERPT_CHARS)..]);
        let after = shown(&after[..after.len().min(EXCERPT_CHARS)]);
        let margin = " ".repeat(line.to_string().len());
        let indent = " ".repeat(before.width());
        // What was typed at a prompt has no path.
        let file = if self.path.as_os_str().is_empty() { String::new() } else { format!("{}, ", self.path.display()) };
        anyhow!("{file}{}\n {line} | {before}{after}\n {margin} | {indent}^", escape(&error.to_string()))
    }
}

/// If that is why a processor has refused a script.
pub(crate) fn sql_error(refusal: &trift_client::Error) -> Option<SqlError> {
    let (line, column, message) = refusal.in_script()?;
    Some(SqlError { position: Position { line, column }, message: message.into() })
}

/// Hidden files are left out, as editors keep their locks and drafts in them.
pub(crate) fn scripts_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let path = entry.path();
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !hidden && path.extension().is_some_and(|extension| extension == "sql") && !path.is_dir() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explained(sql: &str, line: u64, column: u64) -> String {
        let error = SqlError { position: Position { line, column }, message: "wrong".to_owned() };
        Script { path: "job.sql".into(), sql: sql.to_owned() }.explain(&error).to_string()
    }

    #[test]
    fn the_caret_allows_for_tabs_and_wide_characters() {
        let expected = ["job.sql, line 2, column 7: wrong", " 2 |     '界', x", "   |           ^"];
        assert_eq!(explained("SELECT\r\n\t'界', x\r\n", 2, 7), expected.join("\n"));
    }

    #[test]
    fn a_position_past_the_end_is_still_shown() {
        assert_eq!(explained("SELECT\n", 2, 9), "job.sql, line 2, column 9: wrong\n 2 | \n   | ^");
    }

    #[test]
    fn a_folder_gives_its_visible_scripts_in_order_without_byte_order_marks() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["b.sql", "a.sql", ".draft.sql", "notes.txt"] {
            std::fs::write(folder.path().join(name), "\u{feff}SELECT 1").unwrap();
        }
        let scripts = Script::read_jobs(&[folder.path().into()]).unwrap();
        assert_eq!(scripts.iter().map(Script::job_name).collect::<Vec<_>>(), ["a", "b"]);
        assert_eq!(scripts[0].sql, "SELECT 1");

        let twins = Script::read_jobs(&[folder.path().into(), folder.path().join("a.sql")]);
        assert!(twins.is_err_and(|error| error.to_string().contains("would both be the job a")));
    }
}
