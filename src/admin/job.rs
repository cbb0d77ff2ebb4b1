//! `trift job`: its arguments, and the commands that they stand for.

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand, ValueEnum};
use trift_client::{DeadLetterQuery, Deployment, JobCommand, Order, Originals};
use trift_local::escape;

use super::{Output, Processor};
use crate::script::{Script, sql_error};

#[derive(Debug, Subcommand)]
pub(crate) enum JobAction {
    /// List the deployed jobs
    #[command(after_help = "Example:\n  trift job list")]
    List(Listing),
    /// Check scripts without a processor
    #[command(after_help = "Examples:\n  trift job check site.sql\n  trift job check jobs/")]
    Check {
        /// Scripts, or folders of *.sql files
        #[arg(value_name = "JOB.sql", required = true)]
        paths: Vec<PathBuf>,
    },
    /// Deploy a script as a job, or edit the job of its name, and wait until it runs
    #[command(after_help = "Examples:\n  trift job deploy site.sql\n  trift job deploy site.sql --dry-run\n  \
                            trift job deploy --name site --savepoint monday --replace")]
    Deploy(DeployArgs),
    /// Show a job's status, views, shards and notices
    #[command(after_help = "Examples:\n  trift job show site\n  trift job show site --sql > site.sql")]
    Show {
        /// Print only its script
        #[arg(long, hide_env = true)]
        sql: bool,
        #[command(flatten)]
        job: Job,
    },
    /// Delete a job with its state. Its output, dead letters and savepoints stay
    #[command(after_help = "Example:\n  trift job delete site")]
    Delete(Job),
    /// Stop reading a job's sources. Its views still answer
    #[command(after_help = "Example:\n  trift job pause site")]
    Pause(Job),
    /// Read a job's sources again
    #[command(after_help = "Example:\n  trift job resume site")]
    Resume {
        /// Go on after the records that retention has deleted
        #[arg(long, hide_env = true)]
        skip_lost_input: bool,
        #[command(flatten)]
        job: Job,
    },
    /// Change a job's number of shards, keeping its state
    #[command(after_help = "Example:\n  trift job rescale site --shards 8")]
    Rescale {
        /// The new number
        #[arg(long, value_name = "N", hide_env = true)]
        shards: usize,
        #[command(flatten)]
        job: Job,
    },
    /// Read a job's topics again. Its output from there on is written again
    #[command(after_help = "Examples:\n  trift job replay site --from-offset earliest\n  \
                            trift job replay site --from-time 2026-01-31T12:00:00Z --keep-state")]
    Replay {
        /// A record timestamp, in UTC unless it has a zone
        #[arg(long, value_name = "TIME", required_unless_present = "from_offset", hide_env = true)]
        from_time: Option<String>,
        /// earliest, latest, a number, or PARTITION:OFFSET,...
        #[arg(long, value_name = "OFFSET", conflicts_with = "from_time", hide_env = true)]
        from_offset: Option<String>,
        /// Add to the present state, and not start from none
        #[arg(long, hide_env = true)]
        keep_state: bool,
        #[command(flatten)]
        job: Job,
    },
    /// Say why a job gives no output, or less than expected
    #[command(after_help = "Example:\n  trift job why site")]
    Why(Job),
    /// Show the records and rows that a job left out
    #[command(after_help = "Examples:\n  trift job dead-letters site\n  \
                            trift job dead-letters site --originals | sed 's/Page/page/' | trift produce clicks")]
    DeadLetters(DeadLetterArgs),
}

#[derive(Debug, Args)]
pub(crate) struct Listing {
    /// How the result is printed
    #[arg(long, value_enum, default_value_t = Output::Table)]
    pub(super) output: Output,
    #[command(flatten)]
    pub(super) processor: Processor,
}

#[derive(Debug, Args)]
pub(crate) struct DeployArgs {
    /// A Flink SQL script [default with --savepoint: its script]
    #[arg(value_name = "JOB.sql", required_unless_present = "savepoint")]
    file: Option<PathBuf>,
    /// The job's name [default: the file's stem]
    #[arg(long, hide_env = true)]
    name: Option<String>,
    /// Allow an edit that drops state or repeats output
    #[arg(long, hide_env = true)]
    replace: bool,
    /// Change nothing, and show what would become of each statement
    #[arg(long, hide_env = true)]
    dry_run: bool,
    /// Start from this savepoint's state
    #[arg(long, value_name = "NAME", hide_env = true)]
    savepoint: Option<String>,
    #[command(flatten)]
    listing: Listing,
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
    let order =
        |Job { job, output, processor }, order| (JobCommand::Order { job, order, format: output.into() }, processor);
    let (command, processor) = match action {
        JobAction::Check { paths } => return check(&paths),
        JobAction::Deploy(args) => return deploy(args),
        JobAction::List(Listing { output, processor }) => (JobCommand::List { format: output.into() }, processor),
        JobAction::Show { sql: true, job } => (JobCommand::Script { job: job.job }, job.processor),
        JobAction::Show { job, .. } => (JobCommand::Show { job: job.job, format: job.output.into() }, job.processor),
        JobAction::Delete(Job { job, processor, .. }) => (JobCommand::Delete { job }, processor),
        JobAction::Pause(job) => order(job, Order::Pause),
        JobAction::Resume { skip_lost_input, job } => order(job, Order::Resume { skip_lost_input }),
        JobAction::Rescale { shards, job } => order(job, Order::Rescale { shards }),
        JobAction::Replay { from_time, from_offset, keep_state, job } => {
            order(job, Order::Replay { from_time, from_offset, keep_state })
        }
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

fn deploy(DeployArgs { file, name, replace, dry_run, savepoint, listing }: DeployArgs) -> Result<()> {
    let script = file.as_deref().map(Script::read).transpose()?;
    let job = name.or_else(|| script.as_ref().map(Script::job_name)).context("name the job with --name")?;
    let sql = script.as_ref().map(|script| script.sql.clone()).unwrap_or_default();
    let deployment = Deployment { job, sql, replace, dry_run, savepoint };
    let command = JobCommand::Deploy { deployment, format: listing.output.into() };
    command.run(&listing.processor.connect()?, &mut io::stdout().lock()).map_err(|refusal| {
        script.zip(sql_error(&refusal)).map_or_else(|| refusal.into(), |(script, error)| script.explain(&error))
    })
}

/// Goes on after a script that is wrong, so that one run shows the first error of each.
fn check(paths: &[PathBuf]) -> Result<()> {
    let mut scripts = Vec::new();
    for path in paths {
        scripts.extend(Script::read_jobs(std::slice::from_ref(path))?);
    }
    let mut errors = Vec::new();
    for script in &scripts {
        match trift_node::check_job(&script.sql) {
            Ok(notices) => {
                for notice in notices {
                    let lines: Vec<_> = notice.lines().map(escape).collect();
                    eprintln!("notice: {}, {}", script.path.display(), lines.join("\n"));
                }
                eprintln!("{} is a valid job.", script.path.display());
            }
            Err(error) => errors.push(script.explain(&error).to_string()),
        }
    }
    if errors.is_empty() { Ok(()) } else { Err(anyhow!(errors.join("\nerror: "))) }
}
