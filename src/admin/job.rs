//! `trift job`: its arguments, and the commands that they stand for.

use std::io;
use std::num::NonZeroUsize;

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use trift_client::{DeadLetterQuery, JobCommand, Originals};

use super::{Output, Processor};

#[derive(Debug, Subcommand)]
pub(crate) enum JobAction {
    /// Say why a job gives no output, or less than expected
    #[command(after_help = "Example:\n  trift job why site")]
    Why(Job),
    /// Show the records and rows that a job left out
    #[command(after_help = "Examples:\n  trift job dead-letters site\n  \
                            trift job dead-letters site --originals | sed 's/Page/page/' | trift produce clicks")]
    DeadLetters(DeadLetterArgs),
}

#[derive(Debug, Args)]
pub(crate) struct Job {
    /// The job's name
    job: String,
    /// How the result is printed
    #[arg(long, value_enum, default_value_t = Output::Table)]
    output: Output,
    #[command(flatten)]
    processor: Processor,
}

#[derive(Debug, Args)]
pub(crate) struct DeadLetterArgs {
    /// Only the last N [default: 50 in a table, or else all]
    #[arg(long, value_name = "N", hide_env = true)]
    last: Option<NonZeroUsize>,
    /// Only letters of this kind
    #[arg(long, value_parser = ["undecodable", "failed", "late"], hide_env = true)]
    kind: Option<String>,
    /// Only letters of records from this topic
    #[arg(long, value_name = "NAME", hide_env = true)]
    topic: Option<String>,
    /// Print each original record once, in a --format of `trift produce`
    #[arg(long, value_enum, value_name = "FORMAT", hide_env = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "lines")]
    originals: Option<RecordFormat>,
    #[command(flatten)]
    job: Job,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum RecordFormat {
    /// A line is a record's value
    Lines,
    /// A line is a JSON object with a record's key, value, headers and timestamp
    Records,
}

pub(crate) fn run(action: JobAction) -> Result<()> {
    let (command, processor) = match action {
        JobAction::Why(Job { job, output, processor }) => (JobCommand::Why { job, format: output.into() }, processor),
        JobAction::DeadLetters(DeadLetterArgs {
            last,
            kind,
            topic,
            originals,
            job: Job { job, output, processor },
        }) => {
            let originals = originals.map(|format| match format {
                RecordFormat::Lines => Originals::Lines,
                RecordFormat::Records => Originals::Records,
            });
            let (last, format) = (last.map(NonZeroUsize::get), output.into());
            (JobCommand::DeadLetters(DeadLetterQuery { job, last, kind, topic, format, originals }), processor)
        }
    };
    Ok(command.run(&processor.connect()?, &mut io::stdout().lock())?)
}
