//! One connection's dealings with the pools.
//!
//! Whoever holds memory for a response, or a turn, never waits for more memory, so these waits cannot form a circle.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use trift_config::broker::limits::{OWN_BYTES, STINT_BYTES};

use super::pool::{KINDS, Kind, Pool, Pools, Presence, Share};
use crate::metrics::Metrics;

/// How often a connection that lags looks whether it is in the way. Those that keep up never look.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// What a request or a batch counts for in a stint, besides its bytes.
const STEP_BYTES: usize = 4 << 10;
const EVICTIONS_PER_WARNING: u64 = 1000;

pub(crate) struct Tenant {
    /// Ends the connection's reads, writes and waits for memory, but not a request that has begun to take effect.
    pub(crate) closed: CancellationToken,
    address: IpAddr,
    /// Its address's, and the node's.
    pools: [Arc<Pools>; 2],
    /// With these, heartbeats and the like never depend on another connection.
    own_requests: Pool,
    own_responses: Pool,
    holds: [Presence; KINDS.len()],
    /// Keeps a request of many parts to one place in the queue for turns.
    queueing: tokio::sync::Mutex<()>,
    /// Memory for the response to the current request.
    room: Mutex<Option<Share>>,
    is_hurried: watch::Sender<bool>,
    heard_at: Mutex<Instant>,
    stint_bytes: AtomicUsize,
    metrics: Arc<Metrics>,
}

impl Tenant {
    pub(super) fn new(address: IpAddr, pools: [Arc<Pools>; 2], metrics: Arc<Metrics>) -> Self {
        Self {
            closed: CancellationToken::new(),
            address,
            pools,
            own_requests: Pool::new(OWN_BYTES),
            own_responses: Pool::new(OWN_BYTES),
            holds: Default::default(),
            queueing: tokio::sync::Mutex::default(),
            room: Mutex::default(),
            is_hurried: watch::Sender::default(),
            heard_at: Mutex::new(Instant::now()),
            stint_bytes: AtomicUsize::new(0),
            metrics,
        }
    }

    pub(crate) fn begin_request(&self) {
        *self.heard_at.lock() = Instant::now();
        self.is_hurried.send_if_modified(std::mem::take);
    }

    pub(super) fn heard_at(&self) -> Instant {
        *self.heard_at.lock()
    }

    pub(super) fn evict(&self, reason: &str) {
        self.closed.cancel();
        if self.metrics.evicted_connections.inc().is_multiple_of(EVICTIONS_PER_WARNING) {
            tracing::warn!(client = %self.address, "closed a connection for others' sake, as {reason}");
        }
    }

    /// Tells the current request to answer with what it has.
    pub(crate) fn hurry(&self) {
        self.is_hurried.send_replace(true);
    }

    pub(crate) async fn hurried(&self) {
        drop(self.is_hurried.subscribe().wait_for(|is_hurried| *is_hurried).await);
    }

    /// Waits until another connection waits for memory of a kind that this one holds.
    pub(crate) async fn is_in_the_way(&self) {
        let is_wanted =
            |kind: Kind| self.holds[kind as usize].any() && self.pools.iter().any(|it| it[kind].waiters.any());
        while ![Kind::Requests, Kind::LargeRequests, Kind::Responses].into_iter().any(is_wanted) {
            sleep(LOOK_EVERY).await;
        }
    }

    /// Lets other tasks have the async worker once this connection has kept it for long enough.
    pub(crate) async fn worked_on(&self, bytes: usize) {
        if self.stint_bytes.fetch_add(bytes + STEP_BYTES, Ordering::Relaxed) + bytes >= STINT_BYTES {
            self.stint_bytes.store(0, Ordering::Relaxed);
            tokio::task::yield_now().await;
        }
    }

    /// Waits for a turn at reading or decompressing.
    pub(crate) async fn turn(&self, kind: Kind) -> Share {
        let _first = self.queueing.lock().await;
        self.take_common(kind, 1).await
    }

    /// Waits for memory.
    pub(crate) async fn take(&self, kind: Kind, bytes: usize) -> Share {
        let own = if kind == Kind::Responses { &self.own_responses } else { &self.own_requests };
        tokio::select! {
            biased;
            _permit = own.take(bytes), if bytes <= own.size => Share::Own { _permit },
            share = self.take_common(kind, bytes) => share,
        }
    }

    /// What is larger than an address may have takes all of that.
    fn capped(&self, kind: Kind, amount: usize) -> usize {
        amount.min(self.pools[0][kind].size)
    }

    async fn take_common(&self, kind: Kind, amount: usize) -> Share {
        let ([address, node], amount) = (&self.pools, self.capped(kind, amount));
        let permits = [address[kind].take(amount).await, node[kind].take(amount).await];
        Share::Common { permits, _holder: self.holds[kind as usize].clone() }
    }

    /// Waits for memory for a response that has yet to be made.
    pub(crate) async fn reserve_room(&self, bytes: usize) {
        let share = self.take(Kind::Responses, bytes).await;
        *self.room.lock() = Some(share);
    }

    /// For a response that can be cut short: how many bytes it may have, at once. They shrink as memory gets scarce.
    pub(crate) fn offer_room(&self, wanted: usize) -> usize {
        let mut room = self.room.lock();
        // The halves leave room for what surrounds the records.
        if let Some(reserved) = &*room {
            return reserved.common() / 2;
        }
        let free = self.pools.iter().map(|pools| pools[Kind::Responses].free()).min().unwrap_or(0);
        *room = self.resized(None, wanted.min(free / 4));
        room.as_ref().map_or(0, Share::common).max(OWN_BYTES / 2)
    }

    /// What was reserved or offered for the current response.
    pub(crate) fn take_room(&self) -> Option<Share> {
        self.room.lock().take()
    }

    /// Exchanges the room for the memory of a finished response, if that needs no wait.
    pub(crate) fn fit_room(&self, bytes: usize) -> Option<Share> {
        let room = self.take_room();
        self.own_responses.try_take(bytes).map(|_permit| Share::Own { _permit }).or_else(|| self.resized(room, bytes))
    }

    fn resized(&self, share: Option<Share>, bytes: usize) -> Option<Share> {
        let (kind, [address, node]) = (Kind::Responses, &self.pools);
        let (bytes, held) = (self.capped(kind, bytes), share.as_ref().map_or(0, Share::common));
        let missing = bytes.saturating_sub(held);
        let mut permits = [address[kind].try_take(missing)?, node[kind].try_take(missing)?];
        if let Some(Share::Common { permits: earlier, .. }) = share {
            for (permit, mut earlier) in permits.iter_mut().zip(earlier) {
                permit.merge(earlier.split(bytes - missing)?);
            }
        }
        Some(Share::Common { permits, _holder: self.holds[kind as usize].clone() })
    }
}
