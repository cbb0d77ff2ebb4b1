//! `trift gateway`: its arguments and its port.

use anyhow::{Result, anyhow};
use clap::Args;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use trift_config::address;
use trift_config::processor::ProcessorSettings;
use trift_trust::{Gateway, PortUrl};

use crate::cli::Exposure;
use crate::security_flags::TlsFlags;
use crate::{open_files, signals};

#[derive(Debug, Args)]
#[command(after_help = "Example:\n  trift gateway http://processor:8080")]
pub(crate) struct GatewayArgs {
    /// A URL whose host name has the address of each processor
    #[arg(value_name = "URL")]
    processors: PortUrl,
    /// Where to listen
    #[arg(long, value_name = "HOST:PORT", value_parser = address::listening)]
    #[arg(default_value_t = ProcessorSettings::default().http_addr)]
    http_addr: String,
    #[command(flatten)]
    exposure: Exposure,
    #[command(flatten)]
    tls: TlsFlags,
}

pub(crate) fn run(args: GatewayArgs) -> Result<()> {
    open_files::raise_limit();
    let needs_tokens = args.exposure.allow("--http-addr", &args.http_addr).is_err();
    let gateway = Gateway::new(args.processors, &args.tls.files(), needs_tokens)?;
    let runtime = Runtime::new()?;
    let stop = signals::stop_request(&runtime)?;
    let listener = runtime.block_on(TcpListener::bind(&args.http_addr)).map_err(|cause| {
        anyhow!("cannot listen on {}: {cause}. Choose another address with --http-addr", args.http_addr)
    })?;
    tracing::info!("listening on {}", listener.local_addr()?);
    runtime.block_on(stop.run_until_cancelled(gateway.serve(listener)));
    // A name may still be being resolved.
    runtime.shutdown_background();
    Ok(())
}
