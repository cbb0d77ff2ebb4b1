//! `trift group`: its arguments, and the commands that they stand for.

use std::io;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use clap::{Subcommand, value_parser};
use trift_client::{GroupCommand, Position, Reset};

use super::{Brokers, Output, Target};

#[derive(Debug, Subcommand)]
pub(crate) enum GroupAction {
    /// List the groups, with their lag
    #[command(after_help = "Example:\n  trift group list")]
    List {
        /// The processors' own too
        #[arg(long, hide_env = true)]
        all: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Show a group's offsets and members
    #[command(after_help = "Example:\n  trift group describe billing")]
    Describe {
        /// The group's name
        name: String,
        #[command(flatten)]
        target: Target,
    },
    /// Move the offsets of a group that has no members
    #[command(after_help = "Examples:\n  trift group reset billing --to earliest\n  \
                            trift group reset billing --topic orders --to 2026-03-01T09:30:00Z --dry-run")]
    Reset {
        /// The group's name
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// earliest, latest, an offset, a time, or an age such as 15m
        #[arg(long, value_name = "POSITION", hide_env = true)]
        to: Position,
        /// Repeat it for several [default: wherever the group has offsets]
        #[arg(long, value_name = "NAME", hide_env = true)]
        topic: Vec<String>,
        /// Only this partition of the topic
        #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..), requires = "topic", hide_env = true)]
        partition: Option<i32>,
        /// Show the new offsets, and change nothing
        #[arg(long, hide_env = true)]
        dry_run: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Delete a group that has no members, and its offsets
    #[command(after_help = "Example:\n  trift group delete billing")]
    Delete {
        /// The group's name
        name: String,
        #[command(flatten)]
        brokers: Brokers,
    },
}

pub(crate) fn run(action: GroupAction) -> Result<()> {
    let (command, Target { output, brokers }) = match action {
        GroupAction::List { all, target } => (GroupCommand::List { with_internal: all }, target),
        GroupAction::Describe { name, target } => (GroupCommand::Describe { name }, target),
        GroupAction::Reset { name, to, topic, partition, dry_run, target } => {
            (GroupCommand::Reset(Reset { group: name, to, topics: topic, partition, is_dry_run: dry_run }), target)
        }
        GroupAction::Delete { name, brokers } => {
            (GroupCommand::Delete { name }, Target { output: Output::Table, brokers })
        }
    };
    Ok(command.run(&brokers.connect()?, output.into(), &mut io::stdout())?)
}
