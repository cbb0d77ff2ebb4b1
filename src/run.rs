//! `trift run`: a script over bounded input, with its results on standard output.

use std::io::{self, BufWriter, Write};

use anyhow::{Result, anyhow};
use trift_local::{OutputFormat, RunError, RunOptions};

use crate::cli::{Mode, Output, RunArgs};
use crate::script::Script;

pub(crate) fn run(args: &RunArgs) -> Result<()> {
    let script = Script::read(&args.script)?;
    let options = RunOptions {
        mode: match args.mode {
            Mode::Batch => trift_local::Mode::Batch,
            Mode::Streaming => trift_local::Mode::Streaming,
        },
        output: match args.output {
            Output::Table => OutputFormat::Table,
            Output::Jsonl => OutputFormat::Jsonl,
            Output::Csv => OutputFormat::Csv,
        },
        threads: args.threads.map(usize::from),
    };

    let mut out = BufWriter::new(StandardOutput::default());
    let outcome = trift_local::run(&script.sql, &options, &mut out);
    let flushed = out.flush();
    if out.get_ref().reader_left {
        return Ok(());
    }
    let report = outcome.map_err(|error| match error {
        RunError::Sql(error) => script.explain(&error),
        other => other.into(),
    })?;
    flushed.map_err(|cause| anyhow!("cannot write the results: {cause}"))?;

    for notice in &report.notices {
        eprintln!("notice: {}, {notice}", script.path.display());
    }
    if report.late_rows > 0 {
        eprintln!("notice: late rows left out: {}. With --mode batch no row is late", report.late_rows);
    }
    Ok(())
}

/// Standard output, which remembers a closed pipe: `trift run job.sql | head` is no failure.
#[derive(Default)]
struct StandardOutput {
    reader_left: bool,
}

impl StandardOutput {
    fn watch<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
        outcome.inspect_err(|error| self.reader_left |= error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for StandardOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.watch(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.watch(io::stdout().flush())
    }
}
