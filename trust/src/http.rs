//! Serves routes over HTTP/1.1, plain or encrypted, with bounds on what callers can hold open.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use trift_config::credentials::HttpSecurity;

use crate::callers::{Caller, Callers, MAX_SILENCE};
use crate::files::SettingError;
use crate::tls::{self, Proof};
use crate::tokens::Tokens;
use crate::watched::{WatchedBody, WatchedStream};

/// A request's line and headers. It also bounds the buffer that a connection keeps between requests.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a whole handshake, and for each request's whole head.
const HEAD_TIMEOUT: Duration = MAX_SILENCE;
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
        let (mut connections, callers) = (JoinSet::new(), Callers::new());
        while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok((stream, _)) => {
                    let Some(caller) = callers.admit() else { continue };
                    let _ = stream.set_nodelay(true);
                    connections.spawn(attend(stream, caller, self.tls.clone(), routes.clone(), stop.clone()));
                }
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

async fn attend(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    caller: Arc<Caller>,
    tls: Option<TlsAcceptor>,
    routes: Router,
    stop: CancellationToken,
) {
    let stream = WatchedStream { stream, caller: caller.clone(), keeps_requests: true };
    let conversation = async {
        let Some(tls) = tls else { return converse(stream, &caller, routes, stop).await };
        if let Some(Ok(Ok(stream))) = stop.run_until_cancelled(timeout(HEAD_TIMEOUT, tls.accept(stream))).await {
            converse(stream, &caller, routes, stop).await;
        }
    };
    tokio::select! {
        biased;
        () = caller.displaced() => {}
        () = conversation => {}
        () = caller.stalled() => {}
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    caller: &Arc<Caller>,
    routes: Router,
    stop: CancellationToken,
) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|request: Request<Incoming>| {
        let (answer, caller) =
            (routes.call(request.map(|it| WatchedBody::of_request(it, caller.clone()))), caller.clone());
        async move { Ok::<_, Infallible>(answer.await?.map(|body| WatchedBody::of_answer(body, caller))) }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::{get, post};
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio::task::JoinHandle;

    use super::*;

    const LARGE: usize = 100_000;

    struct Client {
        stream: DuplexStream,
        server: JoinHandle<()>,
    }

    /// Sends `request`, and lets a second pass.
    async fn call(callers: &Callers, request: &str) -> Client {
        let routes = Router::new()
            .route("/large", get(async || vec![b'x'; LARGE]))
            .route("/slow", post(async |_: String| sleep(10 * MAX_SILENCE).await));
        let ((mut stream, served), caller) = (duplex(1024), callers.admit().unwrap());
        let server = tokio::spawn(attend(served, caller, None, routes, CancellationToken::new()));
        stream.write_all(request.as_bytes()).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        Client { stream, server }
    }

    const UNREAD: &str = "GET /large HTTP/1.1\r\n\r\n";
    const SERVED: &str = "POST /slow HTTP/1.1\r\nContent-Length: 2\r\n\r\nab";

    fn unfinished(bytes: usize) -> String {
        format!("POST /slow HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}", bytes + 1, "x".repeat(bytes))
    }

    async fn call_each(callers: &Callers, requests: &[&str]) -> Vec<Client> {
        let mut clients = Vec::new();
        for request in requests {
            clients.push(call(callers, request).await);
        }
        clients
    }

    fn open(clients: &[Client]) -> Vec<bool> {
        clients.iter().map(|client| !client.server.is_finished()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_stops_sending_or_reading_is_closed_and_one_that_waits_is_not() {
        let clients = call_each(&Callers::new(), &["", &unfinished(5), UNREAD, SERVED]).await;
        assert_eq!(open(&clients), [true; 4]);
        sleep(2 * MAX_SILENCE).await;
        assert_eq!(open(&clients), [false, false, false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_gets_its_whole_answer() {
        let (mut client, mut piece) = (call(&Callers::new(), UNREAD).await, [0; LARGE / 10]);
        for _ in 0..10 {
            sleep(MAX_SILENCE / 2).await;
            client.stream.read_exact(&mut piece).await.unwrap();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_newcomer_displaces_the_longest_silent_and_none_that_is_served() {
        let callers = Callers::within(3, usize::MAX);
        let clients = call_each(&callers, &[SERVED, UNREAD, "", SERVED]).await;
        assert_eq!(open(&clients), [true, false, true, true]);
        let _last = call(&callers, SERVED).await;
        assert!(callers.admit().is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn unread_answers_and_unfinished_requests_share_a_bound() {
        let (callers, unfinished) = (Callers::within(100, 5 * LARGE / 2), unfinished(LARGE));
        let clients = call_each(&callers, &["", &unfinished, UNREAD, UNREAD, &unfinished]).await;
        assert_eq!(open(&clients), [true, false, false, true, true]);
    }
}
