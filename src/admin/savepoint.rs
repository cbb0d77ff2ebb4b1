//! `trift savepoint`: its arguments, and the copies that they stand for.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};

use super::Brokers;

#[derive(Debug, Subcommand)]
pub(crate) enum SavepointAction {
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

pub(crate) fn run(action: SavepointAction) -> Result<()> {
    let (copy, Transfer { name, folder, brokers }): (fn(_, &_, &_) -> _, _) = match action {
        SavepointAction::Export(transfer) => (trift_node::export_savepoint, transfer),
        SavepointAction::Import(transfer) => (trift_node::import_savepoint, transfer),
    };
    copy(brokers.connect()?, name.as_str(), folder.as_path()).map_err(|error| anyhow!("{error:#}"))
}
