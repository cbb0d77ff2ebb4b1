//! `trift health`: a readiness check that needs no shell and no curl.

use std::net::SocketAddr;

use anyhow::{Result, anyhow};
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};
use trift_config::address;
use trift_config::processor::ProcessorSettings;
use trift_trust::{PortUrl, check_ready};

use crate::security_flags::TlsFlags;

#[derive(Debug, Args)]
#[command(after_help = "With a server's variables or --config file, it checks that server.\n\n\
                        Examples:\n  trift health\n  trift health https://broker-1:9644 --tls-ca ca.crt")]
pub(crate) struct HealthArgs {
    /// The HTTP port of a broker or a processor [default: that of --http-addr and --http-tls]
    url: Option<PortUrl>,
    /// Where the server listens
    #[arg(long, value_name = "HOST:PORT", value_parser = address::listening)]
    #[arg(default_value_t = ProcessorSettings::default().http_addr)]
    http_addr: String,
    /// The server has HTTPS
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    http_tls: bool,
    #[command(flatten)]
    tls: TlsFlags,
}

pub(crate) fn run(args: HealthArgs) -> Result<()> {
    let own_url = || {
        let bound = args.http_addr.parse::<SocketAddr>();
        let address = bound.map_or(args.http_addr.clone(), |bound| address::from_this_machine(bound).to_string());
        let scheme = if args.http_tls { "https" } else { "http" };
        format!("{scheme}://{address}").parse::<PortUrl>().map_err(|rule| anyhow!("cannot use --http-addr: {rule}"))
    };
    let url = args.url.map_or_else(own_url, Ok)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(check_ready(&url, &args.tls.files())).map_err(|cause| anyhow!("{url} is not ready: {cause}"))?;
    println!("{url} is ready");
    Ok(())
}
