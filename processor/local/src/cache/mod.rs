//! Incremental runs, after Incoop (Bhatotia and others, SoCC 2011).
//!
//! A table whose rows go only into aggregates is cut into chunks by its content. What a chunk adds to those aggregates
//! is stored under a hash of the chunk and the script, and such partial results are merged in a tree. The run proper
//! then starts from the root, and skips the table. Whatever goes wrong here, it reads the table instead.

mod chunks;
mod leaves;
mod outline;
mod store;
mod tree;

use std::fmt;
use std::path::PathBuf;
use std::time::SystemTime;

use trift_connectors::{Format, SourceSpec, is_remote, list_input};
use trift_sql::{Plan, PlannedSource};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

pub(crate) use self::store::Partial;
use self::store::Store;
use self::tree::Tree;
use crate::input::PieceSize;
use crate::{Mode, RunOptions};

#[derive(Clone, Debug)]
pub struct CacheOptions {
    pub folder: PathBuf,
    /// What it is left with after a run, and what one run may add.
    pub max_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CacheReport {
    pub chunks: Reuse,
    pub input_bytes: Reuse,
    pub merges: Reuse,
    /// Entries that were found damaged, and made again.
    pub damaged: u64,
    /// Why tables were read whole.
    pub reasons: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reuse {
    pub reused: u64,
    pub of: u64,
}

impl Reuse {
    fn add(&mut self, amount: u64, is_reused: bool) {
        self.of += amount;
        self.reused += if is_reused { amount } else { 0 };
    }
}

impl fmt::Display for CacheReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { chunks, input_bytes, merges, damaged, reasons }, mut parts) = (self, Vec::new());
        if chunks.of > 0 || reasons.is_empty() {
            let share = 100 * input_bytes.reused / input_bytes.of.max(1);
            let (chunks, merges) = [chunks, merges].map(|it| format!("{} of {}", it.reused, it.of)).into();
            parts.push(format!("reused {chunks} chunks ({share}% of their bytes) and {merges} merges"));
        }
        parts.extend((*damaged > 0).then(|| format!("damaged entries made again: {damaged}")));
        formatter.write_str(&[parts, reasons.clone()].concat().join("; "))
    }
}

/// Why the cache is given up for this run.
enum Setback {
    /// The run proper will meet it too, and say where.
    BadInput,
    /// An entry is unreadable, or another run has collected it.
    Entry,
    Other(String),
}

impl From<trift_dataflow::Error> for Setback {
    fn from(error: trift_dataflow::Error) -> Self {
        Self::Other(error.to_string())
    }
}

/// What the cache spares a run.
#[derive(Default)]
pub(crate) struct Head {
    /// The indexes of the sources that `partial` stands for.
    pub(crate) sources: Vec<usize>,
    pub(crate) partial: Partial,
}

/// What the passes over the input and over the tree share.
struct Work<'a> {
    plan: &'a Plan,
    options: &'a RunOptions,
    threads: usize,
    piece_size: PieceSize,
    /// Each with its source's index.
    files: Vec<(usize, PathBuf)>,
    store: Store,
    /// Of the script and this build.
    salt: u128,
}

pub(crate) fn prepare(
    plan: &Plan,
    (options, cache): (&RunOptions, &CacheOptions),
    threads: usize,
    piece_size: PieceSize,
) -> (Head, CacheReport) {
    let (mut report, mut sources, mut files) = (CacheReport::default(), Vec::new(), Vec::new());
    let unused = |reason: &str| {
        (Head::default(), CacheReport { reasons: vec![format!("not used, as {reason}")], ..Default::default() })
    };
    if options.mode == Mode::Streaming {
        return unused("in streaming mode a row's fate depends on the rows before it");
    } else if !plan.is_repeatable {
        return unused("the script reads the clock, draws random values, uses a model or calls Rust code");
    }
    for (index, source) in plan.sources.iter().enumerate() {
        match files_of(plan, source) {
            Ok(own) => {
                files.extend(own.into_iter().map(|file| (index, file)));
                sources.push(index);
            }
            Err(reason) => report.reasons.push(format!("not used for `{}`, as {reason}", source.table)),
        }
    }
    if sources.is_empty() {
        return (Head::default(), report);
    }
    let outcome = Store::open(cache).and_then(|store| {
        let work = Work { plan, options, threads, piece_size, files, store, salt: salt(plan) };
        let outcome = work.root(&mut report);
        work.store.collect();
        outcome
    });
    match outcome {
        Ok(partial) => (Head { sources, partial }, report),
        Err(Setback::BadInput) => unused("the input could not be read"),
        Err(Setback::Entry) => unused("its entries keep vanishing or cannot be read"),
        Err(Setback::Other(reason)) => unused(&reason),
    }
}

fn files_of(plan: &Plan, source: &PlannedSource) -> Result<Vec<PathBuf>, &'static str> {
    let SourceSpec::Files { path, layout, .. } = &source.spec else { return Err("it is no file") };
    if layout.value.format == Format::Parquet {
        return Err("Parquet has no records to cut between");
    } else if !plan.graph.only_feeds_aggregates(source.node) {
        return Err("not all its rows go first into a GROUP BY whose result is the same in any order");
    }
    // A pipe could not be read again after a setback.
    let files = list_input(path).ok().filter(|files| files.iter().all(|file| is_remote(file) || file.is_file()));
    files.ok_or("it is no regular file")
}

/// Another build may compute other results, or lay them out differently.
fn salt(plan: &Plan) -> u128 {
    let program = std::env::current_exe().and_then(std::fs::metadata).ok();
    let build = program.map(|file| (file.len(), file.modified().unwrap_or(SystemTime::UNIX_EPOCH)));
    xxh3_128(format!("{} {build:?} {}", env!("CARGO_PKG_VERSION"), plan.canonical_text).as_bytes())
}

impl Work<'_> {
    fn root(&self, report: &mut CacheReport) -> Result<Partial, Setback> {
        let tree = Tree::over(leaves::provide(self, report)?);
        match tree.evaluate(self, report) {
            Err(Setback::Entry) => {
                let damaged = tree.keys().filter(|&key| self.store.remove_if_damaged(key)).count() as u64;
                *report = CacheReport { damaged, reasons: std::mem::take(&mut report.reasons), ..Default::default() };
                Tree::over(leaves::provide(self, report)?).evaluate(self, report)
            }
            outcome => outcome,
        }
    }

    /// With a chunk's text added, it gives that chunk's key.
    fn digest(&self, source: usize, circumstances: &str) -> Xxh3 {
        let mut digest = Xxh3::new();
        digest.update(format!("{} {source} {circumstances}\n", self.salt).as_bytes());
        digest
    }

    /// Runs `task` on each thread.
    fn share<T: Send>(&self, task: impl Fn() -> Result<T, Setback> + Sync) -> Result<Vec<T>, Setback> {
        std::thread::scope(|scope| {
            let start =
                |_| std::thread::Builder::new().stack_size(crate::worker::STACK_BYTES).spawn_scoped(scope, &task);
            let threads: Vec<_> =
                (0..self.threads).map(start).collect::<Result<_, _>>().map_err(|_| Setback::BadInput)?;
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }
}
