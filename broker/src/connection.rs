//! One client connection: frames in, frames out, in the same order.
//!
//! Requests take effect one after another. Only the wait for a produce's commit overlaps with later requests, which
//! is how one client's batches come to share syncs.

use std::convert::Infallible;
use std::future::pending;
use std::io::{self, IoSlice};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::{Instant, timeout, timeout_at};
use trift_config::broker::limits::{
    LOGIN_TIMEOUT, MAX_BYTES_IN_FLIGHT, MAX_IDLE_TIME, MAX_LOGIN_BYTES, MAX_REQUEST_BYTES, MAX_REQUESTS_IN_FLIGHT,
    MAX_STALL, MIN_BYTES_PER_SECOND, OWN_BYTES, USUAL_REQUEST_BYTES,
};
use trift_config::listener::Security;

use crate::api::{self, Client, Reply};
use crate::capacity::{Kind, Pace, Place, Share, Tenant};
use crate::env::{Chunk, Connection, Listener, Outlet};
use crate::node::{Endpoint, Node};
use crate::security::{ANONYMOUS, Session};

/// A failed `accept` usually means that file handles ran out, which trying again at once would not cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A reply, with the memory that it holds.
struct Queued<'a> {
    reply: Reply<Vec<Chunk>>,
    /// Of the connection's own limit.
    in_flight: SemaphorePermit<'a>,
    /// For as long as the request's batches await their commit.
    request: Option<Share>,
    response: Option<Share>,
}

/// What the connections of one listener have in common.
pub(crate) struct Entrance {
    /// Empty for the main one.
    pub(crate) name: String,
    pub(crate) advertised: Option<Endpoint>,
    pub(crate) security: Security,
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

pub(crate) async fn serve(node: Arc<Node>, accepted: Connection, number: u64, listener: Arc<Entrance>, place: Place) {
    let peer = accepted.peer;
    node.metrics.connections.inc();
    let served = converse(&node, accepted, number, listener, &place.tenant).await;
    node.metrics.connections.dec();
    if let Err(error) = served
        && error.kind() == io::ErrorKind::InvalidData
    {
        node.metrics.dropped_connections.inc();
        tracing::warn!(client = %peer, "closed a connection: {error}");
    }
}

async fn converse(
    node: &Node,
    accepted: Connection,
    connection: u64,
    listener: Arc<Entrance>,
    tenant: &Arc<Tenant>,
) -> io::Result<()> {
    let (login_by, security) = (Instant::now() + LOGIN_TIMEOUT, listener.security);
    let (Connection { reader, writer, local, peer }, subject) = match security.encrypts() {
        true => {
            let handshake = timeout_at(login_by, node.security.tls.accept(accepted, security == Security::MutualTls));
            tenant.closed.run_until_cancelled(handshake).await.ok_or(io::ErrorKind::ConnectionAborted)???
        }
        false => (accepted, None),
    };
    let reached = || Endpoint { host: local.ip().to_canonical().to_string(), port: local.port() };
    let client = Client {
        connection,
        connected_at: Instant::now(),
        peer,
        broker: listener.advertised.clone().unwrap_or_else(reached),
        session: Session::new(subject.or_else(|| (!security.authenticates()).then(|| ANONYMOUS.to_owned()))),
        listener,
        failed_batches: Arc::default(),
        tenant: Arc::clone(tenant),
    };
    let memory = Semaphore::new(MAX_BYTES_IN_FLIGHT);
    let (replies, queue) = mpsc::channel(MAX_REQUESTS_IN_FLIGHT);
    let sending = async {
        tenant.closed.run_until_cancelled(send(writer, tenant, queue)).await;
        tenant.closed.cancel();
    };
    // A failed write must not cancel a request halfway, so both sides run to their own end.
    let served = async { tokio::join!(receive(node, &client, reader, login_by, &memory, replies), sending).0 };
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
    let (mut reader, tenant) = (BufReader::new(reader), &*client.tenant);
    while !client.session.has_failed() {
        let next = tenant.closed.run_until_cancelled(read_request(client, &mut reader, login_by, memory));
        let Some((frame, mut in_flight, request)) = next.await.transpose()? else { break };
        let (size, holds_common) = (frame.len(), request.common() > 0);
        let mut answering = pin!(answer(node, client, frame));
        let (reply, response) = tokio::select! {
            biased;
            answered = &mut answering => answered,
            () = tenant.closed.cancelled() => {
                drop(reader);
                tenant.hurry();
                answering.await;
                break;
            }
            never = hurry_when_due(&mut reader, tenant, holds_common) => match never {},
        };
        let mut request = Some(request);
        match &reply {
            Reply::Close(problem) => return Err(bad_request(problem.clone())),
            Reply::HangUp => break,
            Reply::Now(frame) => {
                drop((in_flight, request.take()));
                in_flight = reserve(memory, size_of_frame(frame)).await?;
            }
            Reply::Later(_) => {}
        }
        // A produce has counted its batches as it went.
        let work = if request.is_some() { 0 } else { size + in_flight.num_permits() };
        if replies.send(Queued { reply, in_flight, request, response }).await.is_err() {
            break;
        }
        tenant.worked_on(work).await;
    }
    Ok(())
}

async fn read_request<'a>(
    client: &Client,
    reader: &mut (impl AsyncBufRead + Unpin),
    login_by: Instant,
    memory: &'a Semaphore,
) -> io::Result<(Bytes, SemaphorePermit<'a>, Share)> {
    let (limit, deadline) = match client.session.user() {
        Some(_) => (MAX_REQUEST_BYTES, Instant::now() + MAX_IDLE_TIME),
        None => (MAX_LOGIN_BYTES, login_by),
    };
    let size = timeout_at(deadline, reader.read_u32()).await?? as usize;
    if size > limit {
        let security = client.listener.security;
        return Err(bad_request(format!(
            "its frame of {size} bytes is over the limit of {limit}; this port speaks Kafka, with security={security}"
        )));
    }
    client.tenant.begin_request();
    // A size alone gets no memory, and no place in the queue for it.
    if size > OWN_BYTES && timeout(MAX_STALL, reader.fill_buf()).await??.is_empty() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let kind = if size > USUAL_REQUEST_BYTES { Kind::LargeRequests } else { Kind::Requests };
    let (in_flight, share) = (reserve(memory, size).await?, client.tenant.take(kind, size).await);
    let (mut frame, mut pace) = (Vec::new(), Pace::new(&client.tenant));
    let arrival = async {
        while frame.len() < size {
            pace.step(read_more(reader, &mut frame, size)).await?;
        }
        io::Result::Ok(())
    };
    timeout(MAX_STALL + Duration::from_secs(size as u64 / MIN_BYTES_PER_SECOND), arrival).await??;
    Ok((frame.into(), in_flight, share))
}

/// Serves a request, and finds the memory for its response.
async fn answer(node: &Node, client: &Client, frame: Bytes) -> (Reply<Vec<Chunk>>, Option<Share>) {
    let tenant = &client.tenant;
    loop {
        let reply = api::dispatch(node, client, frame.clone()).await;
        let Reply::Now(response) = &reply else { return (reply, tenant.take_room()) };
        let size = size_of_frame(response);
        if let Some(share) = tenant.fit_room(size) {
            return (reply, Some(share));
        }
        if size <= OWN_BYTES || !api::only_asks(&frame) {
            return (reply, tenant.closed.run_until_cancelled(tenant.take(Kind::Responses, size)).await);
        }
        // Kept through the wait, it would be memory that nothing counts. So it is made again, perhaps a little larger.
        drop(reply);
        if tenant.closed.run_until_cancelled(tenant.reserve_room(size + size / 8)).await.is_none() {
            return (Reply::HangUp, None);
        }
        tenant.hurry();
    }
}

/// A fetch must not stay parked for a client that has left, or on memory that others wait for.
async fn hurry_when_due(reader: &mut (impl AsyncBufRead + Unpin), tenant: &Tenant, holds_common: bool) -> Infallible {
    let has_left = async {
        if reader.fill_buf().await.is_ok_and(|more| !more.is_empty()) {
            pending::<()>().await;
        }
    };
    tokio::select! {
        biased;
        () = has_left => {}
        () = tenant.is_in_the_way(), if holds_common => {}
    }
    tenant.hurry();
    pending().await
}

fn size_of_frame(frame: &[Chunk]) -> usize {
    frame.iter().map(|chunk| chunk.len()).sum()
}

pub(crate) async fn read_frame(reader: &mut (impl AsyncRead + Unpin), size: usize) -> io::Result<Bytes> {
    let mut frame = Vec::new();
    while frame.len() < size {
        read_more(reader, &mut frame, size).await?;
    }
    Ok(frame.into())
}

/// A stated size is believed as far as it is usual. Beyond that, memory grows as the bytes arrive.
async fn read_more(reader: &mut (impl AsyncRead + Unpin), frame: &mut Vec<u8>, size: usize) -> io::Result<usize> {
    let missing = size - frame.len();
    if frame.len() == frame.capacity() {
        frame.reserve_exact(missing.min(USUAL_REQUEST_BYTES.max(frame.len())));
    }
    match reader.take(missing as u64).read_buf(frame).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        read => Ok(read),
    }
}

async fn send(mut writer: Box<dyn Outlet>, tenant: &Tenant, mut queue: mpsc::Receiver<Queued<'_>>) -> io::Result<()> {
    let mut pace = Pace::new(tenant);
    while let Some(Queued { reply, in_flight: _in_flight, request, response: _response }) = queue.recv().await {
        let frame = match reply {
            Reply::Now(frame) => Some(frame),
            Reply::Later(frame) => frame.await,
            Reply::Close(_) | Reply::HangUp => break,
        };
        drop(request);
        write_frame(&mut *writer, &mut pace, &frame.unwrap_or_default()).await?;
        pace.step(async { writer.flush().await.map(|()| 0) }).await?;
        if queue.is_empty() {
            pace = Pace::new(tenant);
        }
    }
    timeout(MAX_STALL, writer.shutdown()).await?
}

async fn write_frame(writer: &mut dyn Outlet, pace: &mut Pace<'_>, frame: &[Chunk]) -> io::Result<()> {
    let mut slices = Vec::with_capacity(frame.len());
    for chunk in frame {
        let mut sent = 0;
        if chunk.original.is_some() && writer.socket().is_some() {
            write_slices(writer, pace, &mut std::mem::take(&mut slices)).await?;
            while let Some(socket) = writer.socket().filter(|_| sent < chunk.len()) {
                match pace.step(async { Ok(chunk.send_original(sent, socket).await) }).await? {
                    0 => break,
                    moved => sent += moved,
                }
            }
        }
        slices.extend((sent < chunk.len()).then(|| IoSlice::new(&chunk[sent..])));
    }
    write_slices(writer, pace, &mut slices).await
}

async fn write_slices(writer: &mut dyn Outlet, pace: &mut Pace<'_>, mut unsent: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !unsent.is_empty() {
        match pace.step(writer.write_vectored(unsent)).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            sent => IoSlice::advance_slices(&mut unsent, sent),
        }
    }
    Ok(())
}
