//! The commands that administer brokers and jobs, and the flags that they share.

pub(crate) mod access;
pub(crate) mod cluster;
pub(crate) mod consume;
pub(crate) mod group;
pub(crate) mod job;
pub(crate) mod produce;
mod produce_file;
pub(crate) mod savepoint;
pub(crate) mod topic;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use trift_client::{Cluster, OutputFormat, Rest};
use trift_config::address;
use trift_config::processor::ProcessorSettings;

use crate::security_flags::{LoginFlags, TlsFlags};

#[derive(Debug, Args)]
pub(crate) struct Brokers {
    /// The Kafka addresses of any of the cluster's brokers
    #[arg(long, value_name = "HOST:PORT,...", value_parser = address::servers)]
    #[arg(default_value_t = ProcessorSettings::default().brokers)]
    brokers: String,
    #[command(flatten)]
    login: LoginFlags,
    #[command(flatten)]
    tls: TlsFlags,
}

impl Brokers {
    fn connect(self) -> Result<Cluster> {
        Ok(Cluster::secured(&self.brokers, &self.login.read(&self.tls)?)?)
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Connecting to a processor")]
pub(crate) struct Processor {
    /// The REST address of any processor
    #[arg(long, value_name = "URL", default_value_t = format!("http://{}", ProcessorSettings::default().http_addr))]
    processor: String,
    /// A file with the token to show it
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    tls: TlsFlags,
}

impl Processor {
    fn connect(self) -> Result<Rest> {
        let token = self.token_file.map(|path| trift_trust::read_secret("--token-file", &path, 1)).transpose()?;
        Ok(Rest::new(&self.processor, token.as_ref(), &self.tls.files())?)
    }
}

/// For a command that prints a result.
#[derive(Debug, Args)]
pub(crate) struct Target {
    /// How the result is printed
    #[arg(long, value_enum, default_value_t = Output::Table)]
    output: Output,
    #[command(flatten)]
    brokers: Brokers,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Output {
    Table,
    Jsonl,
}

impl From<Output> for OutputFormat {
    fn from(output: Output) -> Self {
        match output {
            Output::Table => Self::Table,
            Output::Jsonl => Self::Jsonl,
        }
    }
}
