//! The commands that administer brokers and jobs, and the flags that they share.

pub(crate) mod access;
pub(crate) mod cluster;
pub(crate) mod consume;
pub(crate) mod generate;
pub(crate) mod group;
pub(crate) mod job;
pub(crate) mod produce;
mod produce_file;
pub(crate) mod savepoint;
pub(crate) mod state;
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
    /// The REST address of any processor [default: one that --brokers know, or else http://127.0.0.1:8080]
    #[arg(long, value_name = "URL")]
    processor: Option<String>,
    /// A file with the token to show it
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Brokers to ask for a processor's address
    #[arg(long, value_name = "HOST:PORT,...", value_parser = address::servers)]
    brokers: Option<String>,
    #[command(flatten)]
    login: LoginFlags,
    #[command(flatten)]
    tls: TlsFlags,
}

impl Processor {
    pub(crate) fn connect(self) -> Result<Rest> {
        let url = match (self.processor, self.brokers) {
            (Some(url), _) => url,
            (None, None) => ProcessorSettings::default().http_addr,
            (None, Some(brokers)) => {
                let security = self.login.read(&self.tls)?;
                // The brokers know no scheme. Where anything is encrypted, the token must not travel in the clear.
                let scheme = if security.kind.encrypts() || security.tls.ca.is_some() { "https" } else { "http" };
                format!("{scheme}://{}", trift_client::find_processor(&Cluster::secured(&brokers, &security)?)?)
            }
        };
        let token = self.token_file.map(|path| trift_trust::read_secret("--token-file", &path, 1)).transpose()?;
        Ok(Rest::new(&url, token.as_ref(), &self.tls.files())?)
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
pub(crate) enum Output {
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
