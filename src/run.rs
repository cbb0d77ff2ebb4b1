//! `trift run`: a script over bounded input, with its results on standard output.

use anyhow::Result;
use trift_api::Program;
use trift_local::{Brokers, CacheOptions, OutputFormat, RunError, RunOptions, escape};

use crate::cli::{Mode, Output, RunArgs};
use crate::run_progress::WatchedOutput;
use crate::script::Script;

pub(crate) fn run(args: RunArgs, program: &Program) -> Result<()> {
    let in_rust = program.jobs.iter().find(|(name, _)| args.script.as_os_str() == name.as_str());
    let script = match in_rust {
        Some((name, sql)) => Script { path: name.into(), sql: sql.clone() },
        None => Script::read(&args.script)?,
    };
    let mut out = WatchedOutput::new();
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
        on_read: out.watcher(),
        cache: args.cache.clone().map(|folder| CacheOptions { folder, max_bytes: u64::from(args.cache_mib) << 20 }),
        brokers: Brokers { servers: args.brokers, security: args.login.read(&args.tls)? },
        memory_bytes: Some(trift_config::memory::budget(args.memory_mib)),
        library: program.library.clone(),
    };

    let outcome = trift_local::run(&script.sql, &options, &mut out);
    out.end_bar();
    let report = outcome.map_err(|error| match error {
        RunError::Sql(error) => in_rust
            .and_then(|(name, _)| program.explain(name, &error))
            .map_or_else(|| script.explain(&error), Into::into),
        other => other.into(),
    })?;

    for notice in &report.notices {
        eprintln!("notice: {}, {notice}", script.path.display());
    }
    if let Some(cache) = &report.cache {
        eprintln!("cache: {}", escape(&cache.to_string()));
    }
    if report.spilled_bytes > 0 {
        eprintln!("notice: spilled {} MiB to disk", report.spilled_bytes.div_ceil(1 << 20));
    }
    if report.late_rows > 0 {
        eprintln!("notice: late rows left out: {}. With --mode batch no row is late", report.late_rows);
    }
    Ok(())
}
