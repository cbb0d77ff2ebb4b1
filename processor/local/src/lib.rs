//! Runs a job over bounded input in one process.
//!
//! Each thread owns one [`trift_dataflow::Shard`]. It takes the next piece of input, decodes it, runs it and encodes
//! what comes out, so a piece stays in one core's cache. Only watermarks and output pass through in input order.

mod cache;
mod error;
mod input;
mod output;
mod shelf;
mod sinks;
#[cfg(test)]
mod tests;
mod topics;
mod worker;

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;

use trift_config::job::KEY_GROUPS;
use trift_connectors::{SinkSpec, SourceSpec};
use trift_sql::{Library, Plan, PlanOptions, Target};

pub use crate::cache::{CacheOptions, CacheReport, Reuse};
pub use crate::error::RunError;
use crate::input::{Input, PieceSize};
use crate::output::Output;
use crate::shelf::TemporaryShelf;
pub use crate::sinks::{Table, escape};
pub use crate::topics::Brokers;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// No row is late.
    #[default]
    Batch,
    /// Watermarks apply as in a deployed job.
    Streaming,
}

/// How the rows of a bare `SELECT` are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OutputFormat {
    #[default]
    Table,
    Jsonl,
    Csv,
}

/// Is told how many bytes of files have been read, and how many there are in all.
pub type ReadWatcher = Arc<dyn Fn(u64, u64) + Send + Sync>;

#[derive(Clone, Default)]
pub struct RunOptions {
    pub mode: Mode,
    pub output: OutputFormat,
    /// `None` is one for each core.
    pub threads: Option<usize>,
    pub on_read: Option<ReadWatcher>,
    pub library: Library,
    pub cache: Option<CacheOptions>,
    pub brokers: Brokers,
    /// Beyond what it spills to disk. `None` never does.
    pub memory_bytes: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunReport {
    /// What was ignored or skipped. Each starts with a position in the script.
    pub notices: Vec<String>,
    /// The rows that came after their window had closed.
    pub late_rows: u64,
    pub cache: Option<CacheReport>,
    pub spilled_bytes: u64,
}

/// Runs a script to the end of its input. Results and `print` tables go to `out`, in the script's order.
pub fn run(script: &str, options: &RunOptions, out: &mut (dyn Write + Send)) -> Result<RunReport, RunError> {
    run_in_pieces(script, options, PieceSize::DEFAULT, out)
}

fn run_in_pieces(
    script: &str,
    options: &RunOptions,
    piece_size: PieceSize,
    out: &mut (dyn Write + Send),
) -> Result<RunReport, RunError> {
    let target = match options.mode {
        Mode::Batch => Target::LocalBatch,
        Mode::Streaming => Target::LocalStreaming,
    };
    let plan = trift_sql::plan(&options.library.complete(script), &PlanOptions { target })?;
    options.library.bind(&plan)?;
    let cores = || thread::available_parallelism().map_or(1, usize::from);
    // Threads share the pieces of one file, so their rows would reach an operator in no fixed order.
    let most_threads = if plan.graph.depends_on_arrival_order() { 1 } else { KEY_GROUPS };
    let wanted_threads = options.threads.unwrap_or_else(cores).clamp(1, KEY_GROUPS);
    let threads = wanted_threads.min(most_threads);

    let input = Input::open(&plan, options, piece_size)?;
    let shelf = Arc::<TemporaryShelf>::default();
    let spill = shelf.spill_for(&plan, &input, options, threads);
    let output = Output::open(&plan, options, (threads, spill), out)?;
    let cached =
        options.cache.as_ref().map(|cache| cache::prepare(&plan, (options, cache), wanted_threads, piece_size));
    let (head, cache) = cached.unzip();
    let head = head.unwrap_or_default();
    let input = input.without(&head.sources).watched_by(options.on_read.clone());
    let tally = worker::run_all(&plan, options.output, threads, (&input, &head.partial), &output);
    output.finish()?;

    let mut notices = plan.notices.clone();
    notices.extend(input.notices());
    notices.extend(unseen_writes(&plan));
    for (source, skipped) in plan.sources.iter().zip(tally.skipped).filter(|(_, skipped)| *skipped > 0) {
        let (position, table, plural) = (source.position, &source.table, if skipped == 1 { "" } else { "s" });
        let (SourceSpec::Files { layout, .. } | SourceSpec::Topics { layout, .. }) = &source.spec else { continue };
        let format = layout.value.format.name();
        notices
            .push(format!("{position}: '{format}.ignore-parse-errors' skipped {skipped} record{plural} of `{table}`"));
    }
    Ok(RunReport { notices, late_rows: tally.late_rows, cache, spilled_bytes: shelf.len.load(Ordering::Relaxed) })
}

/// Statements run together, which surprises a script that reads what it writes.
fn unseen_writes(plan: &Plan) -> impl Iterator<Item = String> {
    plan.sources.iter().filter_map(|source| {
        let SourceSpec::Files { path: read, .. } = &source.spec else { return None };
        let written = plan.sinks.iter().any(|sink| matches!(&sink.spec, SinkSpec::Files { path, .. } if path == read));
        written.then(|| {
            format!("{}: `{}` was read as it stood before this run wrote to it", source.position, source.table)
        })
    })
}
