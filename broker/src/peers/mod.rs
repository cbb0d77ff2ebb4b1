//! Calls between nodes. All partitions share three connections in each direction, and one judgement of who is alive.

mod frame;
#[cfg(test)]
pub(crate) mod fuzzing;
mod greeting;
mod link;
mod liveness;
mod server;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use trift_config::broker::limits::MAX_BATCH_BYTES;

pub(crate) use frame::Unsent;
pub(crate) use greeting::{Charter, NodeInfo, Welcome};
use link::{Link, Pending, WINDOW_BYTES};
pub(crate) use liveness::{Claim, Liveness, Mood};

use crate::env::{Env, Network};
use crate::security::PeerGuard;
use crate::types::{PartitionId, Term};
use crate::wire::{ErrorCode, Refusal};

const PULSE_INTERVAL: Duration = Duration::from_millis(100);
/// The number of the frames that are pulses, and get no reply.
const PULSE_NUMBER: u64 = 0;
const MAX_FRAME_BYTES: usize = 2 * MAX_BATCH_BYTES;
/// Transfers of segments from this node. Each holds a piece in memory.
const CONCURRENT_TRANSFERS: usize = 16;
/// Elections and handovers that this node has under way. With a thousand at once, each would outlast its patience.
const CONCURRENT_ELECTIONS: usize = 32;
/// How long a leader that refused a call as not its own gets to withdraw its claim.
const REDIRECT_PAUSE: Duration = Duration::from_millis(50);

/// A connection of its own for each kind of traffic, so that pulses and votes never queue behind data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Lane {
    Control,
    Entries,
    Segments,
}

impl Lane {
    const ALL: [Self; 3] = [Self::Control, Self::Entries, Self::Segments];
}

/// A request to another node. `crate::calls` lists them all.
pub(crate) trait Call: Serialize + DeserializeOwned + Sync {
    const KEY: u8;
    type Reply: Serialize + DeserializeOwned + Send;
}

/// Takes a call's key and body, and gives an encoded `Result<Reply, Refusal>`.
type Answerer = Box<dyn Fn(u8, &[u8]) -> Option<BoxFuture<'static, Unsent>> + Send + Sync>;

enum Sent {
    Local(BoxFuture<'static, Unsent>),
    Remote(Option<Pending>),
}

pub(crate) struct Peers {
    pub(crate) me: NodeInfo,
    pub(crate) liveness: Liveness,
    /// Until it is set, the node only greets.
    pub(crate) charter: OnceLock<Charter>,
    this: Weak<Self>,
    boot: u64,
    network: Arc<dyn Network>,
    guard: PeerGuard,
    links: RwLock<BTreeMap<i32, Arc<Link>>>,
    answerer: OnceLock<Answerer>,
    catch_up_bytes_per_second: f64,
    /// When all the old data that was let through so far has been paid for.
    throttled_until: Mutex<Instant>,
    transfer_turns: Semaphore,
    election_turns: Arc<Semaphore>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Peers {
    pub(crate) fn new(env: &Env, me: NodeInfo, guard: PeerGuard, catch_up_mib_per_second: u32) -> Arc<Self> {
        let boot = env.random.next_u64();
        Arc::new_cyclic(|this| Self {
            liveness: Liveness::new(me.clone(), boot),
            me,
            charter: OnceLock::new(),
            this: Weak::clone(this),
            boot,
            network: Arc::clone(&env.network),
            guard,
            links: RwLock::default(),
            answerer: OnceLock::new(),
            catch_up_bytes_per_second: f64::from(catch_up_mib_per_second.max(1)) * f64::from(1 << 20),
            throttled_until: Mutex::new(Instant::now()),
            transfer_turns: Semaphore::new(CONCURRENT_TRANSFERS),
            election_turns: Arc::new(Semaphore::new(CONCURRENT_ELECTIONS)),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        })
    }

    pub(crate) fn id(&self) -> i32 {
        self.me.id.node
    }

    pub(crate) fn answer_with(&self, answerer: Answerer) {
        self.answerer.get_or_init(|| answerer);
    }

    fn answer(&self, call: &[u8]) -> BoxFuture<'static, Unsent> {
        let answer = call.split_first().and_then(|(key, body)| self.answerer.get()?(*key, body));
        let refusal = || Unsent::new(&Err::<(), Refusal>(ErrorCode::NETWORK_EXCEPTION.into()));
        answer.unwrap_or_else(|| std::future::ready(refusal()).boxed())
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Closes the port and all connections.
    pub(crate) async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Takes an address from hearsay, which counts for nothing against a node that is in touch.
    pub(crate) fn learn(&self, node: i32, address: String) {
        if !self.liveness.is_live(node) {
            self.relocate(node, address);
        }
    }

    fn relocate(&self, node: i32, address: String) {
        let Some(peers) = self.this.upgrade().filter(|_| node != self.id() && !address.is_empty()) else { return };
        let mut links = self.links.write();
        let link = links.entry(node).or_insert_with(|| {
            let link = Arc::new(Link::new(String::new()));
            let kept = Arc::clone(&link);
            self.spawn(async move { _ = kept.forgotten.run_until_cancelled(kept.maintain(&peers, node)).await });
            link
        });
        *link.address.lock() = address;
        link.redial.notify_one();
    }

    /// Stops dialling a node, unless it is in touch.
    pub(crate) fn forget(&self, node: i32) {
        if self.liveness.boot_of(node).is_none()
            && let Some(link) = self.links.write().remove(&node)
        {
            link.forgotten.cancel();
            self.liveness.stop_pulses(node);
        }
    }

    /// The address of each node that this one dials.
    pub(crate) fn directory(&self) -> BTreeMap<i32, String> {
        self.links.read().iter().map(|(node, link)| (*node, link.address.lock().clone())).collect()
    }

    fn link(&self, node: i32) -> Option<Arc<Link>> {
        self.links.read().get(&node).cloned()
    }

    /// Sends at once, so calls on one lane arrive in the order in which they were made. `node` may be this one.
    /// NETWORK_EXCEPTION means that there was no answer, and the call may yet take effect.
    pub(crate) fn call<C: Call>(
        &self,
        node: i32,
        lane: Lane,
        call: &C,
        patience: Duration,
    ) -> impl Future<Output = Result<C::Reply, Refusal>> + Send + use<C> {
        let encoded = || Unsent::new(&(C::KEY, call));
        let sent = if node == self.id() {
            Sent::Local(self.answer(encoded().body()))
        } else {
            let link = self.link(node).filter(|_| self.liveness.is_live(node));
            Sent::Remote(link.and_then(|link| link.send(lane, encoded())))
        };
        let reply = timeout(patience, async move {
            match sent {
                Sent::Local(answer) => frame::decode(answer.await.body()).ok(),
                Sent::Remote(pending) => frame::decode(&(&mut pending?.reply).await.ok()?).ok(),
            }
        });
        let silence = move || Err(ErrorCode::NETWORK_EXCEPTION.because(format!("node {node} did not answer")));
        reply.map(move |reply| reply.ok().flatten().unwrap_or_else(silence))
    }

    /// Calls whichever node leads `partition`, and follows a change of leader. The call must be safe to repeat.
    pub(crate) async fn call_leader<C: Call>(
        &self,
        partition: PartitionId,
        call: &C,
        patience: Duration,
    ) -> Result<C::Reply, Refusal> {
        let answered = timeout(patience, async {
            loop {
                let (leader, _) = self.liveness.until(|| self.liveness.leader(partition)).await;
                match self.call(leader, Lane::Control, call, patience).await {
                    Err(refusal) if refusal.code.is_passing() => {}
                    answer => return answer,
                }
                let moved = || self.liveness.leader(partition).filter(|(node, _)| *node != leader);
                drop(timeout_at(Instant::now() + REDIRECT_PAUSE, self.liveness.until(moved)).await);
            }
        });
        answered.await.unwrap_or_else(|_| Err(ErrorCode::NETWORK_EXCEPTION.into()))
    }

    /// Waits until `bytes` more of entries may be on their way to `node`.
    pub(crate) async fn reserve(&self, node: i32, bytes: usize) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.link(node)?.window).acquire_many_owned(bytes.min(WINDOW_BYTES) as u32).await.ok()
    }

    /// The broker's own partitions are few, and all else waits for them, so they need none.
    pub(crate) async fn election_turn(&self, partition: PartitionId) -> Option<OwnedSemaphorePermit> {
        if partition.topic.is_internal() {
            return None;
        }
        Arc::clone(&self.election_turns).acquire_owned().await.ok()
    }

    /// Keeps a turn until `partition` has a leader later than `term` that serves, as its syncs are part of the work.
    pub(crate) fn hold_turn(
        &self,
        turn: Option<OwnedSemaphorePermit>,
        partition: PartitionId,
        term: Term,
        at_most: Duration,
    ) {
        let (Some(peers), mut changes) = (self.this.upgrade(), self.liveness.watcher(partition).subscribe()) else {
            return;
        };
        self.spawn(async move {
            let is_led = || peers.liveness.leader(partition).is_some_and(|(_, claim)| claim.term > term);
            drop(timeout(at_most, async { while !is_led() && changes.changed().await.is_ok() {} }).await);
            drop(turn);
        });
    }

    pub(crate) async fn transfer_turn(&self) -> Option<SemaphorePermit<'_>> {
        self.transfer_turns.acquire().await.ok()
    }

    /// Waits until `bytes` more of old data may go out, so that catching up leaves room for new writes.
    pub(crate) async fn throttle(&self, bytes: usize) {
        let start = {
            let mut until = self.throttled_until.lock();
            let start = Instant::now().max(*until);
            *until = start + Duration::from_secs_f64(bytes as f64 / self.catch_up_bytes_per_second);
            start
        };
        sleep_until(start).await;
    }
}
