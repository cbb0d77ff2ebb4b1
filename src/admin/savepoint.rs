//! `trift savepoint`: its arguments, and the commands that they stand for.

use std::io;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use trift_client::SavepointCommand;

use super::job::Listing;
use super::{Brokers, Processor};

#[derive(Debug, Subcommand)]
pub(crate) enum SavepointAction {
    /// Take a savepoint of a job, and wait until it is ready
    #[command(after_help = "Example:\n  trift savepoint take monday --job site")]
    Take {
        /// The savepoint's name
        name: String,
        /// The job to take it of
        #[arg(long, value_name = "NAME", hide_env = true)]
        job: String,
        #[command(flatten)]
        listing: Listing,
    },
    /// List the savepoints
    #[command(after_help = "Example:\n  trift savepoint list")]
    List(Listing),
    /// Delete a savepoint, or call off one that is being taken
    #[command(after_help = "Example:\n  trift savepoint delete monday")]
    Delete {
        name: String,
        #[command(flatten)]
        processor: Processor,
    },
    /// Copy a savepoint into a new or empty folder
    #[command(after_help = "Example:\n  trift savepoint export monday backups/monday")]
    Export(Transfer),
    /// Store an exported folder as a savepoint, from which jobs can then start
    #[command(after_help = "Example:\n  trift savepoint import monday backups/monday")]
    Import(Transfer),
}

#[derive(Debug, Args)]
pub(crate) struct Transfer {
    /// The savepoint's name on the brokers
    name: String,
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    brokers: Brokers,
}

fn ask(command: SavepointCommand, processor: Processor) -> Result<()> {
    Ok(command.run(&processor.connect()?, &mut io::stdout().lock())?)
}

pub(crate) fn run(action: SavepointAction) -> Result<()> {
    let (copy, Transfer { name, folder, brokers }): (fn(_, &_, &_) -> _, _) = match action {
        SavepointAction::Take { name, job, listing } => {
            return ask(SavepointCommand::Take { name, job, format: listing.output.into() }, listing.processor);
        }
        SavepointAction::List(Listing { output, processor }) => {
            return ask(SavepointCommand::List { format: output.into() }, processor);
        }
        SavepointAction::Delete { name, processor } => return ask(SavepointCommand::Delete { name }, processor),
        SavepointAction::Export(transfer) => (trift_node::export_savepoint, transfer),
        SavepointAction::Import(transfer) => (trift_node::import_savepoint, transfer),
    };
    copy(brokers.connect()?, name.as_str(), folder.as_path()).map_err(|error| anyhow!("{error:#}"))
}
