//! `trift cluster`: its arguments, and the command that they stand for.

use std::io;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, Subcommand, value_parser};
use trift_client::ClusterCommand;

use super::Target;

#[derive(Debug, Subcommand)]
pub(crate) enum ClusterAction {
    /// Show the nodes, and how many partitions lack a leader or a replica
    #[command(after_help = "Example:\n  trift cluster status --brokers broker-1:9092")]
    Status(Target),
    /// Move every replica off a node, which stays a member
    #[command(after_help = "Examples:\n  trift cluster drain 3\n  trift cluster drain 3 --cancel")]
    Drain {
        #[command(flatten)]
        change: Change,
        /// Let the node take its share again
        #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
        #[arg(num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
        #[arg(hide_possible_values = true)]
        cancel: bool,
    },
    /// Move every replica off a node, dead or alive, and end its membership
    #[command(after_help = "Example:\n  trift cluster remove 3")]
    Remove(Change),
}

#[derive(Debug, Args)]
pub(crate) struct Change {
    /// The node's id
    #[arg(value_parser = value_parser!(i32).range(0..))]
    node: i32,
    /// Return as soon as the change is stored, while its replicas are still moving
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    no_wait: bool,
    #[command(flatten)]
    target: Target,
}

pub(crate) fn run(action: ClusterAction) -> Result<()> {
    let (command, target) = match action {
        ClusterAction::Status(target) => (ClusterCommand::Status, target),
        ClusterAction::Drain { change: Change { node, target, .. }, cancel: true } => {
            (ClusterCommand::CancelDrain { node }, target)
        }
        ClusterAction::Drain { change: Change { node, no_wait, target }, cancel: false } => {
            (ClusterCommand::Drain { node, wait: !no_wait }, target)
        }
        ClusterAction::Remove(Change { node, no_wait, target }) => {
            (ClusterCommand::Remove { node, wait: !no_wait }, target)
        }
    };
    Ok(command.run(&target.brokers.connect()?, target.output.into(), &mut io::stdout(), &mut io::stderr())?)
}
