//! The commands and their flags. Each long flag is also a `TRIFT_*` variable and a key of the TOML file.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use tracing::level_filters::LevelFilter;

#[derive(Debug, Parser)]
#[command(name = "trift", version, about, max_term_width = 120)]
#[command(after_help = "A setting comes from its flag, else from the environment (--data-dir is TRIFT_DATA_DIR), \
                        else from the --config file (data_dir).")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,

    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE", help_heading = "Every command")]
    config: Option<PathBuf>,

    /// What to log to standard error: off, error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info", help_heading = "Every command")]
    pub(crate) log_level: LevelFilter,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run a script over bounded input with no broker, and print each bare SELECT
    Run(RunArgs),
}

#[derive(Debug, Args)]
pub(crate) struct RunArgs {
    /// A Flink SQL script. Paths in it start from the working directory
    #[arg(value_name = "JOB.sql")]
    pub(crate) script: PathBuf,
    /// How event time is treated
    #[arg(long, value_enum, default_value_t = Mode::Batch)]
    pub(crate) mode: Mode,
    /// How rows are printed
    #[arg(long, value_enum, default_value_t = Output::Table)]
    pub(crate) output: Output,
    /// Worker threads [default: one for each core]
    #[arg(long, value_name = "N")]
    pub(crate) threads: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Mode {
    /// No row is late
    Batch,
    /// Watermarks apply as in a deployed job, and every window closes at the end of input
    Streaming,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Output {
    Table,
    Jsonl,
    Csv,
}
