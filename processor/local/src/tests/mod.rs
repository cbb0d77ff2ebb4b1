//! Whole scripts over files in a temporary folder.

mod cache;
mod cases;
mod engine;
mod layouts;
mod order;
mod resaved;
mod saved;
mod sinks;
mod spill;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::input::PieceSize;
use crate::*;

struct Folder(TempDir);

/// What a run printed, and how it ended.
struct Ran {
    out: String,
    outcome: Result<RunReport, RunError>,
}

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap();
            fs::write(folder.path(name), text).unwrap();
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The options of a JSON table in this folder.
    fn json(&self, name: &str) -> String {
        format!("'connector' = 'filesystem', 'path' = '{}', 'format' = 'json'", self.path(name).display())
    }
}

fn options(mode: Mode, output: OutputFormat, threads: usize) -> RunOptions {
    RunOptions { mode, output, threads: Some(threads), ..RunOptions::default() }
}

fn run_cut(script: &str, options: &RunOptions, piece: usize) -> Ran {
    let mut out = Vec::new();
    let outcome = run_in_pieces(script, options, PieceSize { file_bytes: piece, generated_rows: piece }, &mut out);
    Ran { out: String::from_utf8(out).unwrap(), outcome }
}

fn run_as(output: OutputFormat, script: &str) -> Ran {
    run_cut(script, &options(Mode::Batch, output, 2), 64)
}

/// Runs with several thread counts and piece sizes, which must all print and report the same.
fn run_every_way(script: &str, mode: Mode) -> Ran {
    let summary = |ran: &Ran| (ran.out.clone(), ran.outcome.as_ref().map_err(RunError::to_string).cloned());
    let whole = run_cut(script, &options(mode, OutputFormat::Jsonl, 1), 1 << 20);
    for (threads, piece) in [(1, 1), (2, 100), (3, 1), (8, 700)] {
        let cut = run_cut(script, &options(mode, OutputFormat::Jsonl, threads), piece);
        assert_eq!(summary(&cut), summary(&whole), "{threads} threads, pieces of {piece}");
    }
    whole
}

impl Ran {
    fn printed(self) -> String {
        self.outcome.unwrap();
        self.out
    }

    fn error(&self) -> String {
        self.outcome.as_ref().unwrap_err().to_string()
    }
}

fn lines<T>(items: impl IntoIterator<Item = T>, line: impl Fn(T) -> String) -> String {
    items.into_iter().map(|item| line(item) + "\n").collect()
}
