//! Which nodes are alive, and which partitions each claims to lead, as their pulses tell. It does no I/O.
//!
//! Liveness is judged per node, so an idle partition sends nothing. Nothing here is needed for safety: it says when to
//! call an election and where to send a request, and Raft decides the rest.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::Instant;

use super::NodeInfo;
use crate::types::{PartitionId, ReplicaId, Term};

/// A leader's word on its partition. It makes one only while it hears a majority.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) term: Term,
    /// It takes requests. A new leader first applies its log, and one that hands over takes no more.
    pub(crate) is_serving: bool,
    pub(crate) voters: Vec<i32>,
    /// The replicas that are alive and caught up.
    pub(crate) in_sync: Vec<ReplicaId>,
}

impl Claim {
    /// Whether the node votes, and is alive and caught up.
    pub(crate) fn counts_on(&self, node: i32) -> bool {
        self.voters.contains(&node) && self.in_sync.iter().any(|id| id.node == node)
    }
}

/// Why a node would rather not lead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mood {
    pub(crate) is_stopping: bool,
    pub(crate) lacks_space: bool,
}

/// A live node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Presence {
    /// Changes whenever the node has been out of touch.
    pub(crate) session: u64,
    pub(crate) mood: Mood,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pulse {
    /// The receiver's boot id, if the sender hears it.
    hears: Option<u64>,
    mood: Mood,
    /// All claims in a connection's first pulse, and then those that changed.
    claims: Vec<(PartitionId, Option<Claim>)>,
}

struct Heard {
    info: NodeInfo,
    boot: u64,
    connection: u64,
    /// Set while the node hears this one too. A link that works one way is of no use.
    presence: Option<Presence>,
    claims: BTreeMap<PartitionId, Claim>,
}

struct Table {
    /// This node included.
    heard: BTreeMap<i32, Heard>,
    /// For each node that pulses go to, the own claims that it has not been told yet.
    untold: BTreeMap<i32, BTreeSet<PartitionId>>,
    highest_terms: BTreeMap<PartitionId, Term>,
    watchers: BTreeMap<PartitionId, watch::Sender<()>>,
    sessions: u64,
}

impl Table {
    fn live(&self) -> impl Iterator<Item = &Heard> {
        self.heard.values().filter(|heard| heard.presence.is_some())
    }

    fn set_claim(&mut self, node: i32, partition: PartitionId, claim: Option<Claim>) {
        let Some(heard) = self.heard.get_mut(&node) else { return };
        match claim {
            Some(claim) => {
                let highest = self.highest_terms.entry(partition).or_default();
                *highest = claim.term.max(*highest);
                heard.claims.insert(partition, claim);
            }
            None => drop(heard.claims.remove(&partition)),
        }
        self.watchers.get(&partition).inspect(|watcher| watcher.send_replace(()));
    }
}

pub(crate) struct Liveness {
    me: i32,
    table: Mutex<Table>,
    /// When anything last changed.
    news: watch::Sender<Instant>,
    /// Changes when a pulse should go out early.
    outbox: watch::Sender<()>,
}

impl Liveness {
    pub(super) fn new(info: NodeInfo, boot: u64) -> Self {
        let (me, presence) = (info.id.node, Some(Presence { session: 0, mood: Mood::default() }));
        let table = Table {
            heard: BTreeMap::from([(me, Heard { info, boot, connection: 0, presence, claims: BTreeMap::new() })]),
            untold: BTreeMap::new(),
            highest_terms: BTreeMap::new(),
            watchers: BTreeMap::new(),
            sessions: 0,
        };
        Self { me, table: Mutex::new(table), news: watch::Sender::new(Instant::now()), outbox: watch::Sender::new(()) }
    }

    pub(crate) fn presence(&self, node: i32) -> Option<Presence> {
        self.table.lock().heard.get(&node)?.presence
    }

    pub(crate) fn is_live(&self, node: i32) -> bool {
        self.presence(node).is_some()
    }

    /// Of a live node.
    pub(crate) fn info(&self, node: i32) -> Option<NodeInfo> {
        self.table.lock().live().find(|heard| heard.info.id.node == node).map(|heard| heard.info.clone())
    }

    /// The live nodes, in order of id.
    pub(crate) fn nodes(&self) -> Vec<NodeInfo> {
        self.table.lock().live().map(|heard| heard.info.clone()).collect()
    }

    /// The live node that claims the partition in the highest term ever claimed, so epochs never go back.
    pub(crate) fn claimant(&self, partition: PartitionId) -> Option<(i32, Claim)> {
        let table = self.table.lock();
        let highest = *table.highest_terms.get(&partition)?;
        table.live().find_map(|heard| {
            let claim = heard.claims.get(&partition).filter(|claim| claim.term == highest)?;
            Some((heard.info.id.node, claim.clone()))
        })
    }

    /// The claimant, if it takes requests.
    pub(crate) fn leader(&self, partition: PartitionId) -> Option<(i32, Claim)> {
        self.claimant(partition).filter(|(_, claim)| claim.is_serving)
    }

    /// The partitions whose leaders count a replica on this node as a voter.
    pub(crate) fn expected_votes(&self) -> Vec<PartitionId> {
        let table = self.table.lock();
        let claims = table.live().flat_map(|heard| &heard.claims);
        claims.filter(|(_, claim)| claim.voters.contains(&self.me)).map(|(partition, _)| *partition).collect()
    }

    pub(crate) fn highest_term(&self, partition: PartitionId) -> Term {
        self.table.lock().highest_terms.get(&partition).copied().unwrap_or_default()
    }

    /// Changes with the partition's claims and with any node's presence. Its replica sends on it too.
    pub(crate) fn watcher(&self, partition: PartitionId) -> watch::Sender<()> {
        self.table.lock().watchers.entry(partition).or_default().clone()
    }

    pub(crate) fn news(&self) -> watch::Receiver<Instant> {
        self.news.subscribe()
    }

    /// Wakes those who wait for news.
    pub(crate) fn announce(&self) {
        self.news.send_replace(Instant::now());
    }

    /// Looks again after each piece of news, until there is an answer.
    pub(crate) async fn until<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        let mut news = self.news();
        loop {
            if let Some(found) = look() {
                return found;
            }
            news.changed().await.expect("the sender lives as long as `self`");
        }
    }

    /// Makes, changes or withdraws this node's claim.
    pub(crate) fn claim(&self, partition: PartitionId, claim: Option<Claim>) {
        let mut table = self.table.lock();
        if table.heard[&self.me].claims.get(&partition) != claim.as_ref() {
            table.set_claim(self.me, partition, claim);
            table.untold.values_mut().for_each(|untold| _ = untold.insert(partition));
            self.outbox.send_replace(());
            self.announce();
        }
    }

    pub(crate) fn change_mood(&self, change: impl FnOnce(&mut Mood)) {
        let mut table = self.table.lock();
        let Some(own) = table.heard.get_mut(&self.me).and_then(|own| own.presence.as_mut()) else { return };
        let before = own.mood;
        change(&mut own.mood);
        if own.mood != before {
            self.upheaval(&table);
        }
    }

    /// Drops what is remembered of partitions that no longer exist.
    pub(crate) fn forget(&self, is_gone: impl Fn(&PartitionId) -> bool) {
        let mut table = self.table.lock();
        table.highest_terms.retain(|partition, _| !is_gone(partition));
        table.watchers.retain(|partition, _| !is_gone(partition));
    }

    fn upheaval(&self, table: &Table) {
        table.watchers.values().for_each(|watcher| watcher.send_replace(()));
        self.outbox.send_replace(());
        self.announce();
    }

    /// Takes a node's new connection for its pulses, unless one that was accepted later is there.
    pub(super) fn connected(&self, info: NodeInfo, boot: u64, connection: u64) {
        let (mut table, node) = (self.table.lock(), info.id.node);
        if node != self.me && table.heard.get(&node).is_none_or(|heard| heard.connection < connection) {
            table.heard.insert(node, Heard { info, boot, connection, presence: None, claims: BTreeMap::new() });
            self.upheaval(&table);
        }
    }

    pub(super) fn disconnected(&self, node: i32, connection: u64) {
        let mut table = self.table.lock();
        if table.heard.get(&node).is_some_and(|heard| heard.connection == connection) {
            if table.heard.remove(&node).is_some_and(|heard| heard.presence.is_some_and(|it| !it.mood.is_stopping)) {
                tracing::warn!(node, "a node is out of touch");
            }
            self.upheaval(&table);
        }
    }

    /// Says whether the connection is still the one that counts.
    pub(super) fn hear(&self, node: i32, connection: u64, pulse: Pulse) -> bool {
        let table = &mut *self.table.lock();
        let own_boot = table.heard[&self.me].boot;
        let Some(heard) = table.heard.get_mut(&node).filter(|heard| heard.connection == connection) else {
            return false;
        };
        let before = heard.presence;
        heard.presence = (pulse.hears == Some(own_boot)).then(|| {
            let session = before.map(|presence| presence.session).unwrap_or_else(|| {
                tracing::info!(node, "a node is in touch");
                table.sessions += 1;
                table.sessions
            });
            Presence { session, mood: pulse.mood }
        });
        let (has_changed, has_claims) = (heard.presence != before, !pulse.claims.is_empty());
        pulse.claims.into_iter().for_each(|(partition, claim)| table.set_claim(node, partition, claim));
        if has_changed {
            self.upheaval(table);
        } else if has_claims {
            self.announce();
        }
        true
    }

    pub(super) fn boot_of(&self, node: i32) -> Option<u64> {
        self.table.lock().heard.get(&node).map(|heard| heard.boot)
    }

    /// Makes the next pulse to `node` carry all claims. The result changes when a pulse should go out early.
    pub(super) fn start_pulses(&self, node: i32) -> watch::Receiver<()> {
        let mut table = self.table.lock();
        let all = table.heard[&self.me].claims.keys().copied().collect();
        table.untold.insert(node, all);
        self.outbox.subscribe()
    }

    pub(super) fn stop_pulses(&self, node: i32) {
        self.table.lock().untold.remove(&node);
    }

    pub(super) fn pulse_for(&self, node: i32) -> Pulse {
        let mut table = self.table.lock();
        let untold = table.untold.get_mut(&node).map(std::mem::take).unwrap_or_default();
        let own = &table.heard[&self.me];
        Pulse {
            hears: table.heard.get(&node).map(|heard| heard.boot),
            mood: own.presence.map(|presence| presence.mood).unwrap_or_default(),
            claims: untold.into_iter().map(|partition| (partition, own.claims.get(&partition).cloned())).collect(),
        }
    }
}
