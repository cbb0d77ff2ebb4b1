//! Trift as a library: write jobs in Rust, and hand them to [`main`].
//!
//! ```no_run
//! use trift::{Connector, Job};
//!
//! fn main() -> std::process::ExitCode {
//!     let job = Job::new("word_count");
//!     job.source(Connector::topic("lines"))
//!         .expand(|line: String, emit| line.split_whitespace().for_each(|word| emit(word.to_owned())))
//!         .into_keys()
//!         .count()
//!         .view("counts");
//!     trift::main([job])
//! }
//! ```
//!
//! Start at [`Job`], and test with [`TestDriver`].

mod admin;
mod cli;
mod gateway;
mod health;
mod huge_pages;
mod logging;
mod open_files;
mod own_processor;
mod process_metrics;
mod results;
mod run;
mod run_progress;
mod script;
mod security_flags;
mod serve;
mod shell;
mod signals;
mod spare_memory;
mod watch;

use std::process::ExitCode;

use trift_api::Program;
pub use trift_api::{
    Aggregator, BadExample, Change, Connector, Context, Data, DeadLetter, Either, Error, Features, Graph, Iteration,
    Job, Key, Keyed, ListState, MapState, Model, Process, Rounds, SideOutput, Stream, Table, Term, TestDriver, Timer,
    Timestamp, Trigger, ValueState, Vertex, VertexProgram, WindowResult, Windowed, Windows,
};
use trift_config::layers::{self, SettingsError};

use crate::cli::{Cli, Command};

#[cfg(feature = "allocator")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What clap exits with for a bad flag. A bad variable or key is the same kind of mistake.
const USAGE_FAILURE: u8 = 2;

/// Makes this program a `trift` binary with all its commands and flags.
///
/// `dev` and `processor` deploy `jobs` at start, and `run NAME` runs one of them over files. Their functions can be
/// called from any SQL that this program runs.
pub fn main(jobs: impl IntoIterator<Item = Job>) -> ExitCode {
    // Parsing alone would touch several.
    huge_pages::allow(false);
    let cli: Cli = match layers::parse(std::env::args_os().collect(), std::env::vars_os()) {
        Ok(cli) => cli,
        Err(SettingsError::Flags(error)) => error.exit(),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::from(USAGE_FAILURE);
        }
    };
    huge_pages::allow(matches!(cli.command, Command::Run(_)));
    logging::start(cli.log_level, cli.log_format);
    let program = Program::new(&Vec::from_iter(jobs)).map_err(anyhow::Error::from);
    let outcome = program.and_then(|program| match cli.command {
        Command::Demo(args) => serve::demo(args),
        Command::Dev(args) => serve::dev(args, program),
        Command::Broker(args) => serve::broker(args),
        Command::Processor(args) => serve::processor(args, program),
        Command::Gateway(args) => gateway::run(args),
        Command::Health(args) => health::run(args),
        Command::Generate(args) => admin::generate::run(args),
        Command::Run(args) => run::run(args, &program),
        Command::Produce(args) => admin::produce::run(args),
        Command::Consume(args) => admin::consume::run(args),
        Command::Topic(action) => admin::topic::run(action),
        Command::Group(action) => admin::group::run(action),
        Command::Sql(args) => shell::run(args),
        Command::State(args) => admin::state::run(args),
        Command::Completions { shell } => cli::print_completions(shell),
        Command::Job(action) => admin::job::run(action),
        Command::Cluster(action) => admin::cluster::run(action),
        Command::Savepoint(action) => admin::savepoint::run(action),
        Command::User(action) => admin::access::user(action),
        Command::Acl(action) => admin::access::acl(action),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // Our errors carry their cause and their fix in their own text, so the chain of sources would repeat it.
        Err(error) => {
            logging::last_words(cli.log_format, &error);
            ExitCode::FAILURE
        }
    }
}
