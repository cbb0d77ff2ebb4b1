//! The connections to one other node, on which this node calls and sends its pulses. Replies come back on them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::io::BufReader;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::frame::{self, Unsent, malformed};
use super::{Lane, MAX_FRAME_BYTES, PULSE_INTERVAL, PULSE_NUMBER, Peers};
use crate::env::Connection;

/// The entries on their way to one node, over all partitions.
pub(super) const WINDOW_BYTES: usize = 32 << 20;
/// Connections on which the other node has not been live for this long lead nowhere.
const PATIENCE: Duration = Duration::from_secs(2);
/// One connection can die without a word while pulses flow on another, as when a firewall forgets it.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// A probe may wait behind a full window of entries.
const UNANSWERED_PROBES: u32 = 10;
const REDIAL_PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(500));

pub(super) struct Link {
    pub(super) address: Mutex<String>,
    pub(super) window: Arc<Semaphore>,
    /// The node has shown signs of life.
    pub(super) redial: Notify,
    pub(super) forgotten: CancellationToken,
    open: Mutex<Option<Open>>,
    next_number: AtomicU64,
}

struct Open {
    /// In the order of `Lane::ALL`.
    lanes: Vec<mpsc::UnboundedSender<Vec<u8>>>,
    waiting: BTreeMap<u64, oneshot::Sender<Bytes>>,
}

/// A call that was sent. Dropping it gives up on the reply.
pub(super) struct Pending {
    link: Arc<Link>,
    number: u64,
    pub(super) reply: oneshot::Receiver<Bytes>,
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.link.take_waiter(self.number);
    }
}

impl Link {
    pub(super) fn new(address: String) -> Self {
        Self {
            address: Mutex::new(address),
            window: Arc::new(Semaphore::new(WINDOW_BYTES)),
            redial: Notify::new(),
            forgotten: CancellationToken::new(),
            open: Mutex::new(None),
            next_number: AtomicU64::new(PULSE_NUMBER + 1),
        }
    }

    pub(super) fn send(self: Arc<Self>, lane: Lane, call: Unsent) -> Option<Pending> {
        let (number, (waiter, reply)) = (self.next_number.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        let frame = call.numbered(number);
        {
            let mut open = self.open.lock();
            let open = open.as_mut()?;
            open.lanes[lane as usize].send(frame).ok()?;
            open.waiting.insert(number, waiter);
        }
        Some(Pending { link: self, number, reply })
    }

    fn take_waiter(&self, number: u64) -> Option<oneshot::Sender<Bytes>> {
        self.open.lock().as_mut()?.waiting.remove(&number)
    }

    /// Keeps the link up, for ever.
    pub(super) async fn maintain(&self, peers: &Peers, node: i32) {
        let (mut pause, mut last_complaint) = (REDIAL_PAUSES.0, String::new());
        loop {
            let started = Instant::now();
            let address = self.address.lock().clone();
            let ended = self.connect_and_run(peers, node, &address).await;
            *self.open.lock() = None;
            peers.liveness.stop_pulses(node);
            if let Err(error) = ended
                && error.kind() == io::ErrorKind::InvalidData
                && std::mem::replace(&mut last_complaint, error.to_string()) != last_complaint
            {
                tracing::error!("refused {address} as node {node}: {error}");
            }
            pause = if started.elapsed() > PATIENCE { REDIAL_PAUSES.0 } else { (2 * pause).min(REDIAL_PAUSES.1) };
            sleep(REDIAL_PAUSES.0).await;
            drop(timeout(pause - REDIAL_PAUSES.0, self.redial.notified()).await);
        }
    }

    async fn connect_and_run(&self, peers: &Peers, node: i32, address: &str) -> io::Result<()> {
        let Some(cluster) = peers.charter.get().map(|charter| charter.cluster) else { return Ok(()) };
        let (mut lanes, mut running, mut boot) = (Vec::new(), Vec::new(), 0);
        for lane in Lane::ALL {
            let (connection, welcome) = peers.greet(address, Some((cluster, node, lane))).await?;
            match &welcome.charter {
                None => return Ok(()),
                Some(theirs) if theirs.cluster != cluster => {
                    return Err(malformed(format!("it belongs to cluster {}, and this is {cluster}", theirs.cluster)));
                }
                Some(_) if welcome.from.id.node != node => {
                    return Err(malformed(format!("it is node {}", welcome.from.id.node)));
                }
                Some(_) if welcome.id_taken_at.is_some() => return Ok(()),
                Some(_) => boot = welcome.boot,
            }
            peers.learn_from(welcome);
            let (frames, queue) = mpsc::unbounded_channel();
            running.push(self.carry(connection, frames.clone(), queue));
            lanes.push(frames);
        }
        let control = lanes[Lane::Control as usize].clone();
        *self.open.lock() = Some(Open { lanes, waiting: BTreeMap::new() });
        tokio::select! {
            ended = try_join_all(running) => ended.map(drop),
            () = self.pulse(peers, node, boot, control) => Ok(()),
        }
    }

    async fn carry(
        &self,
        connection: Connection,
        frames: mpsc::UnboundedSender<Vec<u8>>,
        queue: mpsc::UnboundedReceiver<Vec<u8>>,
    ) -> io::Result<()> {
        let (mut reader, unanswered) = (BufReader::new(connection.reader), AtomicU32::new(0));
        let replies = async {
            loop {
                let (number, reply) = frame::read(&mut reader, MAX_FRAME_BYTES).await?;
                unanswered.store(0, Ordering::Relaxed);
                self.take_waiter(number).map(|waiter| waiter.send(reply));
            }
        };
        let probes = async {
            while unanswered.fetch_add(1, Ordering::Relaxed) < UNANSWERED_PROBES {
                sleep(PROBE_INTERVAL).await;
                // An empty call is refused at once, which is answer enough.
                drop(frames.send(Unsent::new(&()).numbered(self.next_number.fetch_add(1, Ordering::Relaxed))));
            }
        };
        tokio::select! {
            () = probes => Err(io::ErrorKind::TimedOut.into()),
            ended = replies => ended,
            ended = frame::write_all(connection.writer, queue) => ended,
        }
    }

    /// Returns once the connections should be made anew.
    async fn pulse(&self, peers: &Peers, node: i32, boot: u64, control: mpsc::UnboundedSender<Vec<u8>>) {
        let liveness = &peers.liveness;
        let (mut early, mut was_live, mut last_live) = (liveness.start_pulses(node), false, Instant::now());
        loop {
            let is_live = liveness.is_live(node);
            if is_live {
                last_live = Instant::now();
            } else if was_live {
                // Callers learn of the loss at once, and not from their timeouts.
                self.open.lock().iter_mut().for_each(|open| open.waiting.clear());
            }
            let has_restarted = is_live && liveness.boot_of(node) != Some(boot);
            if has_restarted || last_live.elapsed() > PATIENCE {
                return;
            }
            was_live = is_live;
            drop(control.send(Unsent::new(&liveness.pulse_for(node)).numbered(PULSE_NUMBER)));
            drop(timeout(PULSE_INTERVAL, early.changed()).await);
        }
    }
}
