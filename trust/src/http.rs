//! Serves routes over HTTP/1.1, plain or encrypted, with bounds on what callers can hold open.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use trift_config::credentials::HttpSecurity;

use crate::files::SettingError;
use crate::tls::{self, Proof};
use crate::tokens::Tokens;

const MAX_CONNECTIONS: usize = 4096;
/// For a handshake, and for each request's head. It also ends an idle connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
/// Accepting fails while the process is out of files, and would do so again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct HttpPort {
    tls: Option<TlsAcceptor>,
    tokens: Arc<Tokens>,
}

impl HttpPort {
    /// Blocks.
    pub fn load(settings: &HttpSecurity) -> Result<Self, SettingError> {
        let tls = settings.tls.as_ref().map(|files| tls::server(files, Proof::ServerOnly)).transpose()?;
        Ok(Self { tls: tls.map(TlsAcceptor::from), tokens: Arc::new(Tokens::load(settings)?) })
    }

    /// The routes must be `guarded` with these.
    pub fn tokens(&self) -> Arc<Tokens> {
        Arc::clone(&self.tokens)
    }

    /// Once `stop` is cancelled it finishes the requests in progress. Dropping the future cuts them off.
    pub async fn serve(self, listener: TcpListener, routes: Router, stop: CancellationToken) {
        let mut connections = JoinSet::new();
        while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok((stream, _)) if connections.len() < MAX_CONNECTIONS => {
                    connections.spawn(greet(stream, self.tls.clone(), routes.clone(), stop.clone()));
                }
                Ok(_) => {}
                Err(error) => {
                    tracing::debug!("cannot accept an HTTP connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }
}

async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>, routes: Router, stop: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return converse(stream, routes, stop).await };
    if let Some(Ok(Ok(stream))) = stop.run_until_cancelled(timeout(HEAD_TIMEOUT, tls.accept(stream))).await {
        converse(stream, routes, stop).await;
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router, stop: CancellationToken) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    let mut connection =
        std::pin::pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
