//! `trift consume`: its arguments, and what ends it.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use anyhow::{Result, ensure};
use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};
use clap::{Args, value_parser};
use tokio::io::Interest;
use tokio::net::unix::pipe;
use trift_client::{Consume, ConsumeFormat, Position};

use super::{Brokers, Output};
use crate::signals;

/// They are held in memory.
const MAX_LAST: u64 = 1_000_000;

#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  trift consume clicks\n  \
                        trift consume clicks --last 10 --exit-at-end --output table\n  \
                        trift consume clicks --from 15m --exit-at-end --output jsonl | trift produce copy --format records")]
pub(crate) struct ConsumeArgs {
    /// The topic's name
    topic: String,
    /// earliest, latest, an offset, a time such as 2026-03-01T09:30:00Z, or an age such as 15m
    #[arg(long, value_name = "POSITION", default_value = "earliest", hide_env = true)]
    from: Position,
    /// Start with the last N records
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_LAST))]
    #[arg(conflicts_with_all = ["from", "group"], hide_env = true)]
    last: Option<usize>,
    /// Stop after N records
    #[arg(long, value_name = "N", hide_env = true)]
    count: Option<u64>,
    /// Stop at the topic's present end, instead of waiting for more
    #[arg(long, hide_env = true)]
    exit_at_end: bool,
    /// Only this partition
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..), conflicts_with = "group", hide_env = true)]
    partition: Option<i32>,
    /// Join this group: go on from its offsets, and commit what is printed
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new(), hide_env = true)]
    group: Option<String>,
    /// Print whole records [default: a value a line]
    #[arg(long, value_enum, hide_env = true)]
    output: Option<Output>,
    #[command(flatten)]
    brokers: Brokers,
}

pub(crate) fn run(args: ConsumeArgs) -> Result<()> {
    let ConsumeArgs { topic, from, last, count, exit_at_end, partition, group, output, brokers } = args;
    ensure!(
        group.is_none() || matches!(from, Position::Earliest | Position::Latest),
        "a group goes on from its own offsets. Move them with `trift group reset`, and leave out --from"
    );
    let format = match output {
        None if io::stdout().is_terminal() => ConsumeFormat::HarmlessValues,
        None => ConsumeFormat::Values,
        Some(Output::Table) => ConsumeFormat::Table,
        Some(Output::Jsonl) => ConsumeFormat::Jsonl,
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build()?;
    let stop = signals::quiet_stop_request(&runtime)?;
    let on_closed_pipe = stop.clone();
    // On a silent topic no write would tell that the pipe's reader has left. A file cannot be watched, and need not be.
    runtime.spawn(async move {
        // The checked way would make standard output non-blocking.
        if let Ok(out) = io::stdout().as_fd().try_clone_to_owned().and_then(pipe::Sender::from_owned_fd_unchecked)
            && out.ready(Interest::ERROR).await.is_ok()
        {
            on_closed_pipe.cancel();
        }
    });
    let consume = Consume { topic, partition, from, last, count, exits_at_end: exit_at_end, group, format };
    Ok(consume.run(&brokers.connect()?, &mut io::stdout(), &|| stop.is_cancelled())?)
}
