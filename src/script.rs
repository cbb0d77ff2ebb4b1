//! Reads SQL scripts from files and folders, and shows where in one an error lies.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use trift_config::job::MAX_SCRIPT_BYTES;
use trift_sql::SqlError;
use unicode_width::UnicodeWidthStr;

/// How many characters of a line are shown on either side of an error. Generated SQL can be one huge line.
const EXCERPT_CHARS: usize = 100;

pub(crate) struct Script {
    pub(crate) path: PathBuf,
    pub(crate) sql: String,
}

impl Script {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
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

    /// The error with its file, its line of SQL and a caret under its column.
    pub(crate) fn explain(&self, error: &SqlError) -> anyhow::Error {
        let (line, column) = (error.position.line, error.position.column);
        let text = self.sql.lines().nth(line.saturating_sub(1) as usize).unwrap_or_default();
        let characters: Vec<char> = text.chars().collect();
        let (before, after) = characters.split_at((column.saturating_sub(1) as usize).min(characters.len()));
        let shown = |part: &[char]| part.iter().collect::<String>().replace('\t', "    ");
        let before = shown(&before[before.len().saturating_sub(EXCERPT_CHARS)..]);
        let after = shown(&after[..after.len().min(EXCERPT_CHARS)]);
        let margin = " ".repeat(line.to_string().len());
        let indent = " ".repeat(before.width());
        anyhow!("{}, {error}\n {line} | {before}{after}\n {margin} | {indent}^", self.path.display())
    }
}

#[cfg(test)]
mod tests {
    use trift_sql::Position;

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
}
