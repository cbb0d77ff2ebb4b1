//! One client connection: frames in, frames out, in the same order.
//!
//! Requests take effect one after another. Only the wait for a produce's commit overlaps with later requests, which
//! is how one client's batches come to share syncs.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::{Instant, timeout, timeout_at};
use trift_config::broker::limits::{
    LOGIN_TIMEOUT, MAX_BYTES_IN_FLIGHT, MAX_IDLE_TIME, MAX_LOGIN_BYTES, MAX_REQUEST_BYTES, MAX_REQUESTS_IN_FLIGHT,
    MAX_STALL, SHARED_REQUEST_BYTES,
};
use trift_config::listener::Security;

use crate::api::{self, Client, Reply};
use crate::env::{Connection, Listener};
use crate::node::{Endpoint, Node};
use crate::security::{ANONYMOUS, Session};

/// A frame's stated size is believed up to here. Beyond it, memory grows as the bytes arrive.
const TRUSTED_FRAME_BYTES: usize = 2 << 20;
/// A request up to this size never waits for another connection's memory, so heartbeats and fetches always get in.
const SMALL_REQUEST_BYTES: usize = 64 << 10;
/// A request holds shared memory while it arrives, so it must come at least this fast, once `MAX_STALL` is over.
const MIN_BYTES_PER_SECOND: u64 = 256 << 10;

/// A failed `accept` usually means that file handles ran out, which trying again at once would not cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A reply, with the shares of the connection's and the node's memory that it holds until it is sent.
type Queued<'a> = (Reply<Vec<Bytes>>, SemaphorePermit<'a>, Option<SemaphorePermit<'a>>);

/// What the connections of one listener have in common.
pub(crate) struct Entrance {
    /// Empty for the main one.
    pub(crate) name: String,
    pub(crate) advertised: Option<Endpoint>,
    pub(crate) security: Security,
}

/// What all of a node's connections share.
pub(crate) struct Capacity {
    pub(crate) connections: Arc<Semaphore>,
    /// For requests of a usual size, and for larger ones, a few of which would otherwise hold up all producers.
    request_bytes: [Semaphore; 2],
}

impl Capacity {
    pub(crate) fn new(max_connections: usize) -> Self {
        let connections = Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS)));
        Self { connections, request_bytes: [(); 2].map(|()| Semaphore::new(SHARED_REQUEST_BYTES)) }
    }

    async fn reserve(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        let pool =
            (bytes > SMALL_REQUEST_BYTES).then(|| &self.request_bytes[usize::from(bytes > TRUSTED_FRAME_BYTES)])?;
        pool.acquire_many(bytes as u32).await.ok()
    }
}

pub(crate) async fn accept(listener: &mut dyn Listener) -> Connection {
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

pub(crate) async fn serve(node: Arc<Node>, accepted: Connection, number: u64, listener: Arc<Entrance>) {
    let peer = accepted.peer;
    node.metrics.connections.inc();
    let served = converse(&node, accepted, number, listener).await;
    node.metrics.connections.dec();
    if let Err(error) = served
        && error.kind() == io::ErrorKind::InvalidData
    {
        node.metrics.dropped_connections.inc();
        tracing::warn!("closed the connection from {peer}: {error}");
    }
}

async fn converse(node: &Node, accepted: Connection, connection: u64, listener: Arc<Entrance>) -> io::Result<()> {
    let (login_by, security) = (Instant::now() + LOGIN_TIMEOUT, listener.security);
    let (Connection { reader, writer, local, peer }, subject) = match security.encrypts() {
        true => timeout_at(login_by, node.security.tls.accept(accepted, security == Security::MutualTls)).await??,
        false => (accepted, None),
    };
    let reached = || Endpoint { host: local.ip().to_canonical().to_string(), port: local.port() };
    let client = Client {
        connection,
        peer,
        broker: listener.advertised.clone().unwrap_or_else(reached),
        session: Session::new(subject.or_else(|| (!security.authenticates()).then(|| ANONYMOUS.to_owned()))),
        listener,
        failed_batches: Arc::default(),
    };
    let memory = Semaphore::new(MAX_BYTES_IN_FLIGHT);
    let (replies, queue) = mpsc::channel(MAX_REQUESTS_IN_FLIGHT);
    // A failed write must not cancel a request halfway, so both sides run to their own end.
    let served =
        async { tokio::join!(receive(node, &client, reader, login_by, &memory, replies), send(writer, queue)).0 };
    client.session.unless_overdue(login_by, served).await
}

fn bad_request(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

async fn reserve(memory: &Semaphore, bytes: usize) -> io::Result<SemaphorePermit<'_>> {
    memory.acquire_many(bytes.min(MAX_BYTES_IN_FLIGHT) as u32).await.map_err(io::Error::other)
}

async fn receive<'a>(
    node: &'a Node,
    client: &Client,
    reader: impl AsyncRead + Unpin,
    login_by: Instant,
    memory: &'a Semaphore,
    replies: mpsc::Sender<Queued<'a>>,
) -> io::Result<()> {
    let mut reader = BufReader::new(reader);
    while !client.session.has_failed() {
        let (limit, deadline) = match client.session.user() {
            Some(_) => (MAX_REQUEST_BYTES, Instant::now() + MAX_IDLE_TIME),
            None => (MAX_LOGIN_BYTES, login_by),
        };
        let size = tokio::select! {
            biased;
            size = timeout_at(deadline, reader.read_u32()) => size?? as usize,
            () = replies.closed() => break,
        };
        if size > limit {
            let security = client.listener.security;
            return Err(bad_request(format!(
                "its frame of {size} bytes is over the limit of {limit}; this port speaks Kafka, with security={security}"
            )));
        }
        let (mut held, mut shared) = (reserve(memory, size).await?, node.capacity.reserve(size).await);
        let patience = MAX_STALL + Duration::from_secs(size as u64 / MIN_BYTES_PER_SECOND);
        let reply = api::dispatch(node, client, timeout(patience, read_frame(&mut reader, size)).await??).await;
        match &reply {
            Reply::Close(problem) => return Err(bad_request(problem.clone())),
            Reply::HangUp => break,
            Reply::Now(frame) => {
                drop((held, shared.take()));
                held = reserve(memory, frame.iter().map(Bytes::len).sum()).await?;
            }
            Reply::Later(_) => {}
        }
        if replies.send((reply, held, shared)).await.is_err() {
            break;
        }
    }
    Ok(())
}

pub(crate) async fn read_frame(reader: &mut (impl AsyncRead + Unpin), size: usize) -> io::Result<Bytes> {
    let mut frame = Vec::new();
    while frame.len() < size {
        let missing = size - frame.len();
        if frame.len() == frame.capacity() {
            frame.reserve_exact(missing.min(TRUSTED_FRAME_BYTES.max(frame.len())));
        }
        if reader.take(missing as u64).read_buf(&mut frame).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(frame.into())
}

async fn send(mut writer: impl AsyncWrite + Unpin, mut queue: mpsc::Receiver<Queued<'_>>) -> io::Result<()> {
    while let Some((reply, _held, shared)) = queue.recv().await {
        let frame = match reply {
            Reply::Now(frame) => Some(frame),
            Reply::Later(frame) => frame.await,
            Reply::Close(_) | Reply::HangUp => break,
        };
        drop(shared);
        let mut slices: Vec<_> = frame.iter().flatten().map(|chunk| IoSlice::new(chunk)).collect();
        let mut unsent = slices.as_mut_slice();
        while !unsent.is_empty() {
            match timeout(MAX_STALL, writer.write_vectored(unsent)).await?? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                sent => IoSlice::advance_slices(&mut unsent, sent),
            }
        }
        timeout(MAX_STALL, writer.flush()).await??;
    }
    timeout(MAX_STALL, writer.shutdown()).await?
}
