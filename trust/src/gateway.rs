//! One fixed address in front of processors whose addresses change. It passes bytes on, so TLS and tokens stay theirs.

use std::net::SocketAddr;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use trift_config::credentials::TlsFiles;

use crate::callers::Callers;
use crate::files::SettingError;
use crate::probe::{PortUrl, Probe};
use crate::watched::WatchedStream;

const SURVEY_INTERVAL: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// For a caller to read the last answer. Closing on what it still sends would reset the connection.
const LINGER: Duration = Duration::from_secs(2);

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
            match self.survey(&former).await {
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
    async fn survey(&self, former: &[SocketAddr]) -> Result<Vec<(SocketAddr, bool)>, String> {
        let mut probes = JoinSet::new();
        let addresses = match lookup_host(self.processors.address()).await {
            Ok(addresses) => addresses.collect(),
            Err(cause) if former.is_empty() => return Err(cause.to_string()),
            // The resolver may be all that has failed.
            Err(_) => former.to_vec(),
        };
        for address in addresses {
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
    let callers = Callers::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let Some(caller) = callers.admit() else { continue };
        let (stream, targets) =
            (WatchedStream { stream, caller: caller.clone(), keeps_requests: false }, targets.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = caller.displaced() => {}
                () = relay(stream, targets) => {}
            }
        });
    }
}

/// Ends when either side does, or when the processor stops answering: one that is cut off closes nothing.
async fn relay(mut caller: WatchedStream<TcpStream>, mut targets: watch::Receiver<Vec<SocketAddr>>) {
    let candidates = targets.borrow().clone();
    for address in candidates {
        let Ok(Ok(mut processor)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await else { continue };
        // A failure costs only latency.
        let _ = (caller.stream.set_nodelay(true), processor.set_nodelay(true));
        tokio::select! {
            _ = exchange(&mut caller, &mut processor) => {}
            _ = targets.wait_for(|targets| !targets.contains(&address)) => {}
        }
        return;
    }
}

/// A caller that never closes its side must not keep its place.
async fn exchange(caller: impl AsyncRead + AsyncWrite, processor: &mut TcpStream) {
    async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
        let _ = tokio::io::copy(&mut from, &mut to).await;
        let _ = to.shutdown().await;
    }
    let ((from_caller, to_caller), (from_processor, to_processor)) = (tokio::io::split(caller), processor.split());
    let (requests, answers) = (pass(from_caller, to_processor), pass(from_processor, to_caller));
    tokio::pin!(requests, answers);
    tokio::select! {
        () = &mut requests => answers.await,
        () = &mut answers => drop(timeout(LINGER, requests).await),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    async fn connected() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (near, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn an_exchange_ends_with_the_processors_side() {
        let ((mut caller, mut front), (mut back, mut processor)) = (connected().await, connected().await);
        processor.write_all(b"bye").await.unwrap();
        drop(processor);
        timeout(30 * LINGER, exchange(&mut front, &mut back)).await.unwrap();
        let mut answer = String::new();
        caller.read_to_string(&mut answer).await.unwrap();
        assert_eq!(answer, "bye");
    }
}
