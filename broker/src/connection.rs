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
use trift_config::broker::limits::{MAX_BYTES_IN_FLIGHT, MAX_REQUEST_BYTES, MAX_REQUESTS_IN_FLIGHT};

use crate::api::{self, Client, Reply};
use crate::env::{Connection, Listener};
use crate::node::{Endpoint, Node};

/// A frame's stated size is believed up to here. Beyond it, memory grows as the bytes arrive.
const TRUSTED_FRAME_BYTES: usize = 2 << 20;

/// A reply, with the share of the connection's memory that it holds until it is sent.
type Queued<'a> = (Reply<Vec<Bytes>>, SemaphorePermit<'a>);

/// A failed `accept` usually means that file handles ran out, which trying again at once would not cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) async fn accept(listener: &mut dyn Listener) -> Connection {
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

pub(crate) async fn serve(node: Arc<Node>, accepted: Connection, connection: u64, advertised: Option<Endpoint>) {
    let Connection { reader, writer, local, peer } = accepted;
    let reached = || Endpoint { host: local.ip().to_canonical().to_string(), port: local.port() };
    let client =
        Client { connection, peer, broker: advertised.unwrap_or_else(reached), failed_batches: Arc::default() };
    let memory = Semaphore::new(MAX_BYTES_IN_FLIGHT);
    let (replies, queue) = mpsc::channel(MAX_REQUESTS_IN_FLIGHT);
    node.metrics.connections.inc();
    // A failed write must not cancel a request halfway, so both sides run to their own end.
    let (received, _) = tokio::join!(receive(&node, &client, reader, &memory, replies), send(writer, queue));
    node.metrics.connections.dec();
    if let Err(error) = received
        && error.kind() == io::ErrorKind::InvalidData
    {
        node.metrics.dropped_connections.inc();
        tracing::warn!("closed the connection from {peer}: {error}");
    }
}

fn bad_request(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

async fn reserve(memory: &Semaphore, bytes: usize) -> io::Result<SemaphorePermit<'_>> {
    memory.acquire_many(bytes.min(MAX_BYTES_IN_FLIGHT) as u32).await.map_err(io::Error::other)
}

async fn receive<'a>(
    node: &Node,
    client: &Client,
    reader: impl AsyncRead + Unpin,
    memory: &'a Semaphore,
    replies: mpsc::Sender<Queued<'a>>,
) -> io::Result<()> {
    let mut reader = BufReader::new(reader);
    loop {
        let size = reader.read_u32().await? as usize;
        if size > MAX_REQUEST_BYTES {
            return Err(bad_request(format!(
                "its frame of {size} bytes is over the limit of {MAX_REQUEST_BYTES}; this port speaks plain Kafka, \
                 without TLS or HTTP"
            )));
        }
        let mut held = reserve(memory, size).await?;
        let reply = api::dispatch(node, client, read_frame(&mut reader, size).await?).await;
        match &reply {
            Reply::Close(problem) => return Err(bad_request(problem.clone())),
            Reply::HangUp => return Ok(()),
            Reply::Now(frame) => {
                drop(held);
                held = reserve(memory, frame.iter().map(Bytes::len).sum()).await?;
            }
            Reply::Later(_) => {}
        }
        if replies.send((reply, held)).await.is_err() {
            return Ok(());
        }
    }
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
    while let Some((reply, _held)) = queue.recv().await {
        let frame = match reply {
            Reply::Now(frame) => Some(frame),
            Reply::Later(frame) => frame.await,
            Reply::Close(_) | Reply::HangUp => break,
        };
        let mut slices: Vec<_> = frame.iter().flatten().map(|chunk| IoSlice::new(chunk)).collect();
        let mut unsent = slices.as_mut_slice();
        while !unsent.is_empty() {
            match writer.write_vectored(unsent).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                sent => IoSlice::advance_slices(&mut unsent, sent),
            }
        }
        writer.flush().await?;
    }
    writer.shutdown().await
}
