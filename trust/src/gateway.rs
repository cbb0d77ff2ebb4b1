//! One fixed address in front of processors whose addresses change. It passes bytes on, so TLS and tokens stay theirs.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use trift_config::credentials::TlsFiles;

use crate::files::SettingError;
use crate::probe::{PortUrl, Probe};

/// As many as a processor's port holds. Further ones wait to be accepted.
const MAX_CONNECTIONS: usize = 4096;
const SURVEY_INTERVAL: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Gateway {
    processors: PortUrl,
    probe: Probe,
    needs_tokens: bool,
}

impl Gateway {
    /// With `needs_tokens` it leaves out any processor that admits everyone. Blocks.
    pub fn new(processors: PortUrl, tls: &TlsFiles, needs_tokens: bool) -> Result<Self, SettingError> {
        Ok(Self { probe: Probe::new(&processors, tls)?, processors, needs_tokens })
    }

    /// Never returns.
    pub async fn serve(self, listener: TcpListener) {
        let (publisher, targets) = watch::channel(Vec::new());
        tokio::join!(self.follow(publisher), accept(listener, targets));
    }

    async fn follow(&self, targets: watch::Sender<Vec<SocketAddr>>) {
        let mut last_complaint = None;
        loop {
            let former = targets.borrow().clone();
            match self.survey().await {
                Ok(mut found) => {
                    // Callers stay with one processor while it is ready, so its own figures are comparable over time.
                    let seniority = |address| former.iter().position(|it| *it == address).unwrap_or(usize::MAX);
                    found.sort_by_key(|&(address, is_ready)| (!is_ready, seniority(address)));
                    let found: Vec<_> = found.into_iter().map(|(address, _)| address).collect();
                    if found.first() != former.first() {
                        tracing::info!("passing connections to {}", found[0]);
                    }
                    targets.send_replace(found);
                    last_complaint = None;
                }
                Err(complaint) => {
                    targets.send_replace(Vec::new());
                    if last_complaint.as_ref() != Some(&complaint) {
                        tracing::warn!("waiting for a processor at {}: {complaint}", self.processors);
                    }
                    last_complaint = Some(complaint);
                }
            }
            sleep(SURVEY_INTERVAL).await;
        }
    }

    /// At least one address, each with whether it is ready. One that is not can still say why, and serve stale reads.
    async fn survey(&self) -> Result<Vec<(SocketAddr, bool)>, String> {
        let mut probes = JoinSet::new();
        for address in lookup_host(self.processors.address()).await.map_err(|cause| cause.to_string())? {
            probes.spawn(examine(self.probe.clone(), address, self.needs_tokens));
        }
        let outcomes = probes.join_all().await;
        let found: Vec<_> = outcomes.iter().flatten().copied().collect();
        if found.is_empty() {
            Err(outcomes.into_iter().filter_map(Result::err).min().unwrap_or_default())
        } else {
            Ok(found)
        }
    }
}

async fn examine(probe: Probe, address: SocketAddr, needs_tokens: bool) -> Result<(SocketAddr, bool), String> {
    let text = address.to_string();
    if needs_tokens && probe.get(&text, "/v1/nodes").await?.0 != StatusCode::UNAUTHORIZED {
        return Err("it asks for no token, and other machines can reach this gateway. Start it with \
                    --http-admin-token-file, or the gateway with --insecure"
            .into());
    }
    Ok((address, probe.get(&text, "/readyz").await?.0 == StatusCode::OK))
}

async fn accept(listener: TcpListener, targets: watch::Receiver<Vec<SocketAddr>>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((caller, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let targets = targets.clone();
        tokio::spawn(async move {
            relay(caller, targets).await;
            drop(place);
        });
    }
}

/// Ends when either side does, or when the processor stops answering: one that is cut off closes nothing.
async fn relay(mut caller: TcpStream, mut targets: watch::Receiver<Vec<SocketAddr>>) {
    let candidates = targets.borrow().clone();
    for address in candidates {
        let Ok(Ok(mut processor)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await else { continue };
        // A failure costs only latency.
        let _ = (caller.set_nodelay(true), processor.set_nodelay(true));
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut caller, &mut processor) => {}
            _ = targets.wait_for(|targets| !targets.contains(&address)) => {}
        }
        return;
    }
}
