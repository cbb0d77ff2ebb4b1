//! The line editor, and its history.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::Result;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Config, Editor, Helper};

use super::statements::split;
use crate::script::Script;

const REMEMBERED_ENTRIES: usize = 1000;

pub(super) struct Prompt {
    editor: Editor<WholeStatements, FileHistory>,
    history: Option<PathBuf>,
}

impl Prompt {
    pub(super) fn new() -> Result<Self> {
        let mut editor = Editor::with_config(Config::builder().max_history_size(REMEMBERED_ENTRIES)?.build())?;
        editor.set_helper(Some(WholeStatements));
        let history = history_file();
        if let Some(path) = history.as_ref().filter(|path| path.exists())
            && let Err(cause) = editor.load_history(path)
        {
            eprintln!("notice: cannot read the history in {}: {cause}", path.display());
        }
        Ok(Self { editor, history })
    }

    /// `None` after Ctrl-D. Ctrl-C gives an empty entry.
    pub(super) fn read(&mut self, job: Option<&str>) -> Result<Option<String>> {
        let entry = match self.editor.readline(&job.map_or("trift> ".into(), |job| format!("trift {job}> "))) {
            Err(ReadlineError::Eof) => return Ok(None),
            Err(ReadlineError::Interrupted) => String::new(),
            entry => entry?,
        };
        // The editor makes the file readable by its owner alone.
        if self.editor.add_history_entry(entry.trim_end())?
            && let Some(path) = &self.history
            && let Err(cause) = self.editor.append_history(path)
        {
            eprintln!("notice: cannot keep the history in {}: {cause}", path.display());
            self.history = None;
        }
        Ok(Some(entry))
    }
}

fn history_file() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("trift");
    // A failure shows when the history is first written.
    let _ = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    Some(folder.join("sql-history"))
}

/// Makes Enter start another line until the last statement is ended.
struct WholeStatements;

impl Validator for WholeStatements {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let (statements, is_ended) = split(Script { path: PathBuf::new(), sql: context.input().into() });
        let is_a_word = statements.last().is_some_and(|last| ["HELP", "QUIT", "EXIT"].iter().any(|word| last.is(word)));
        Ok(if is_ended || is_a_word { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Completer for WholeStatements {
    type Candidate = String;
}

impl Hinter for WholeStatements {
    type Hint = String;
}

impl Highlighter for WholeStatements {}

impl Helper for WholeStatements {}
