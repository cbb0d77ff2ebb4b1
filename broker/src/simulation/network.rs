//! TCP between simulated hosts. A stream keeps its order, so a lost packet shows as a delay, and a cut link holds
//! its packets until it heals. A connection can also be reset, or go silent for good.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::clock::now_ms;
use crate::env::{Connection, Listener, Network, Outlet};

/// The last byte of an address in 10.0.0.0/24. A node's is its id.
pub(super) type Host = i32;

/// Linux's first pause before it repeats a SYN, and the number of pauses after which it gives up.
const SYN_PAUSE: Duration = Duration::from_secs(1);
const SYN_ATTEMPTS: usize = 127;

pub(super) fn address(host: Host, port: u16) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, host as u8], port))
}

#[derive(Hash)]
enum Packet {
    Data(Vec<u8>),
    End,
    Reset,
}

/// One end of a connection. The ends have the numbers `n` and `n ^ 1`.
#[derive(Default)]
struct Socket {
    host: Host,
    /// What is on its way here, each with the time at which it is due.
    incoming: VecDeque<(u64, Packet)>,
    received: BytesMut,
    /// The bytes in `incoming` and `received`.
    unread: usize,
    has_ended: bool,
    is_reset: bool,
    is_silent: bool,
    reader_is_gone: bool,
    writer_is_gone: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Socket {
    fn is_closed(&self) -> bool {
        self.reader_is_gone && self.writer_is_gone
    }

    fn wake(&mut self) {
        self.reader.take().into_iter().chain(self.writer.take()).for_each(Waker::wake);
    }
}

struct State {
    random: StdRng,
    sockets: Vec<Socket>,
    /// The sockets with something incoming.
    awaited: BTreeSet<usize>,
    listeners: BTreeMap<SocketAddr, mpsc::UnboundedSender<Connection>>,
    /// Until when nothing passes from one host to another.
    cuts: BTreeMap<(Host, Host), u64>,
    /// Until when a host's packets take longer, and by how much at most.
    lags: BTreeMap<Host, (u64, u64)>,
    unpowered: BTreeSet<Host>,
    max_latency_ms: u64,
    loses_packets: bool,
    window_bytes: usize,
    trace: DefaultHasher,
}

impl State {
    fn passes(&self, from: Host, to: Host) -> bool {
        !self.unpowered.contains(&to) && self.cuts.get(&(from, to)).is_none_or(|until| *until <= now_ms())
    }

    fn latency_ms(&mut self, from: Host, to: Host) -> u64 {
        let lags = [from, to].map(|host| self.lags.get(&host).filter(|lag| now_ms() < lag.0).map_or(0, |lag| lag.1));
        let retransmission = if self.loses_packets && self.random.random_ratio(1, 300) { 200 } else { 0 };
        self.random.random_range(1..=self.max_latency_ms + lags[0] + lags[1]) + retransmission
    }

    fn send(&mut self, from: usize, packet: Packet) {
        let due = now_ms() + self.latency_ms(self.sockets[from].host, self.sockets[from ^ 1].host);
        if !self.sockets[from].is_silent {
            self.sockets[from ^ 1].incoming.push_back((due, packet));
            self.awaited.insert(from ^ 1);
        }
    }

    fn deliver(&mut self, to: usize) {
        while self.sockets[to].incoming.front().is_some_and(|(due, _)| *due <= now_ms()) {
            if !self.passes(self.sockets[to ^ 1].host, self.sockets[to].host) {
                self.sockets[to].incoming[0].0 = now_ms() + self.random.random_range(20..400);
                return;
            }
            let socket = &mut self.sockets[to];
            let (_, packet) = socket.incoming.pop_front().expect("it was just seen");
            (now_ms(), to, &packet).hash(&mut self.trace);
            socket.wake();
            match packet {
                Packet::Data(_) if socket.is_closed() => self.send(to, Packet::Reset),
                Packet::Data(bytes) => socket.received.extend_from_slice(&bytes),
                Packet::End => socket.has_ended = true,
                Packet::Reset => socket.is_reset = true,
            }
        }
    }

    fn finish_writing(&mut self, number: usize) {
        if !std::mem::replace(&mut self.sockets[number].writer_is_gone, true) {
            self.send(number, Packet::End);
        }
    }

    /// Closing a socket with unread bytes resets it, which frees a writer that waits for room.
    fn refuse_unread(&mut self, number: usize) {
        let socket = &mut self.sockets[number];
        if socket.is_closed() && !std::mem::take(&mut socket.received).is_empty() {
            self.send(number, Packet::Reset);
        }
    }

    /// Loses the later part of what is on its way to a socket.
    fn lose_incoming(&mut self, to: usize) {
        let incoming = &mut self.sockets[to].incoming;
        incoming.truncate(self.random.random_range(0..=incoming.len()));
    }

    fn any_connection(&mut self) -> Option<usize> {
        let is_open = |socket: &Socket| !socket.is_closed() && !socket.is_reset && !socket.is_silent;
        let open: Vec<_> = (0..self.sockets.len()).filter(|number| is_open(&self.sockets[*number])).collect();
        open.choose(&mut self.random).copied()
    }
}

#[derive(Clone)]
pub(super) struct Wires(Arc<Mutex<State>>);

impl Wires {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        Self(Arc::new(Mutex::new(State {
            max_latency_ms: [2, 4, 12][random.random_range(0..3)],
            loses_packets: random.random(),
            window_bytes: [4 << 10, 256 << 10][random.random_range(0..2)],
            random,
            sockets: Vec::new(),
            awaited: BTreeSet::new(),
            listeners: BTreeMap::new(),
            cuts: BTreeMap::new(),
            lags: BTreeMap::new(),
            unpowered: BTreeSet::new(),
            trace: DefaultHasher::new(),
        })))
    }

    pub(super) fn interface(&self, host: Host) -> Interface {
        Interface { wires: self.clone(), host }
    }

    /// Hands over all that is due.
    pub(super) fn deliver(&self) {
        let state = &mut *self.0.lock();
        for number in std::mem::take(&mut state.awaited) {
            state.deliver(number);
            if !state.sockets[number].incoming.is_empty() {
                state.awaited.insert(number);
            }
        }
    }

    /// A hash of every packet so far, with the time and place of its arrival.
    pub(super) fn trace(&self) -> u64 {
        self.0.lock().trace.finish()
    }

    pub(super) fn cut(&self, from: Host, to: Host, until_ms: u64) {
        self.0.lock().cuts.insert((from, to), until_ms);
    }

    pub(super) fn lag(&self, host: Host, until_ms: u64, max_lag_ms: u64) {
        self.0.lock().lags.insert(host, (until_ms, max_lag_ms));
    }

    /// Mends every link. A connection that went silent stays so, as after a firewall has forgotten it.
    pub(super) fn heal(&self) {
        let state = &mut *self.0.lock();
        state.cuts.clear();
        state.lags.clear();
        state.loses_packets = false;
    }

    /// Breaks one connection, with a reset for both ends or without a word, and says between which hosts.
    pub(super) fn break_connection(&self, silently: bool) -> Option<[Host; 2]> {
        let state = &mut *self.0.lock();
        let number = state.any_connection()?;
        Some([number, number ^ 1].map(|end| {
            state.lose_incoming(end ^ 1);
            if !silently {
                state.send(end, Packet::Reset);
            }
            state.sockets[end].is_silent = true;
            state.sockets[end].host
        }))
    }

    /// The host's connections are not closed. Their other ends learn of it when they write, once it is back.
    pub(super) fn power_off(&self, host: Host) {
        let state = &mut *self.0.lock();
        state.unpowered.insert(host);
        for number in 0..state.sockets.len() {
            let socket = &mut state.sockets[number];
            if socket.host == host && !socket.is_closed() {
                (socket.reader_is_gone, socket.writer_is_gone) = (true, true);
                state.lose_incoming(number ^ 1);
            }
        }
    }

    pub(super) fn power_on(&self, host: Host) {
        self.0.lock().unpowered.remove(&host);
    }
}

/// One host's access to the network.
pub(super) struct Interface {
    wires: Wires,
    host: Host,
}

fn parse(text: &str) -> io::Result<(SocketAddr, Host)> {
    match text.parse::<SocketAddr>().map(|address| (address, address.ip())) {
        Ok((address, IpAddr::V4(ip))) => Ok((address, ip.octets()[3].into())),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}

impl Interface {
    fn open(&self, remote: SocketAddr, remote_host: Host) -> io::Result<Connection> {
        let mut state = self.wires.0.lock();
        let listener = state.listeners.get(&remote).cloned().ok_or(io::ErrorKind::ConnectionRefused)?;
        let number = state.sockets.len();
        state.sockets.extend([self.host, remote_host].map(|host| Socket { host, ..Socket::default() }));
        drop(state);
        let end = |number, local, peer| Connection {
            reader: Box::new(ReadHalf(self.wires.clone(), number)),
            writer: Box::new(WriteHalf(self.wires.clone(), number)),
            local,
            peer,
        };
        let local = address(self.host, 20_000 + (number % 40_000) as u16);
        drop(listener.send(end(number + 1, remote, local)));
        Ok(end(number, local, remote))
    }
}

#[async_trait]
impl Network for Interface {
    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        let (address, _) = parse(address)?;
        let (sender, backlog) = mpsc::unbounded_channel();
        let taken = self.wires.0.lock().listeners.insert(address, sender);
        assert!(taken.is_none(), "{address} has two listeners");
        Ok(Box::new(Port { wires: self.wires.clone(), address, backlog }))
    }

    async fn connect(&self, address: &str) -> io::Result<Connection> {
        let (remote, host) = parse(address)?;
        for _ in 0..SYN_ATTEMPTS {
            let latency_ms = self.wires.0.lock().latency_ms(self.host, host);
            sleep(Duration::from_millis(latency_ms)).await;
            if [(self.host, host), (host, self.host)].iter().all(|(from, to)| self.wires.0.lock().passes(*from, *to)) {
                return self.open(remote, host);
            }
            sleep(SYN_PAUSE).await;
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

struct Port {
    wires: Wires,
    address: SocketAddr,
    backlog: mpsc::UnboundedReceiver<Connection>,
}

#[async_trait]
impl Listener for Port {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }

    async fn accept(&mut self) -> io::Result<Connection> {
        Ok(self.backlog.recv().await.expect("the network keeps the sender while the port lives"))
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.wires.0.lock().listeners.remove(&self.address);
    }
}

struct ReadHalf(Wires, usize);

impl AsyncRead for ReadHalf {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let sockets = &mut self.0.0.lock().sockets;
        let socket = &mut sockets[self.1];
        let length = socket.received.len().min(buffer.remaining());
        if socket.received.is_empty() && !socket.has_ended {
            if socket.is_reset {
                return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
            }
            socket.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        buffer.put_slice(&socket.received[..length]);
        socket.received.advance(length);
        socket.unread -= length;
        sockets[self.1 ^ 1].writer.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(()))
    }
}

impl Drop for ReadHalf {
    fn drop(&mut self) {
        let state = &mut *self.0.0.lock();
        state.sockets[self.1].reader_is_gone = true;
        state.refuse_unread(self.1);
    }
}

struct WriteHalf(Wires, usize);

impl Outlet for WriteHalf {}

impl AsyncWrite for WriteHalf {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let state = &mut *self.0.0.lock();
        if state.sockets[self.1].is_reset || state.sockets[self.1].writer_is_gone {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let room = state.window_bytes - state.sockets[self.1 ^ 1].unread;
        if room == 0 {
            state.sockets[self.1].writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        let length = room.min(bytes.len());
        state.sockets[self.1 ^ 1].unread += length;
        state.send(self.1, Packet::Data(bytes[..length].to_vec()));
        Poll::Ready(Ok(length))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.0.lock().finish_writing(self.1);
        Poll::Ready(Ok(()))
    }
}

impl Drop for WriteHalf {
    fn drop(&mut self) {
        let state = &mut *self.0.0.lock();
        state.finish_writing(self.1);
        state.refuse_unread(self.1);
    }
}
