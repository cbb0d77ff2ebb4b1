//! The parts of a running broker that requests are served from, and the work that it does unasked.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use trift_config::broker::BrokerSettings;

use crate::capacity::Capacity;
use crate::cluster::{self, Controller, NodeState};
use crate::data_folder::Affiliation;
use crate::env::Env;
use crate::error::StartError;
use crate::groups::Groups;
use crate::metrics::Metrics;
use crate::peers::{Charter, Peers};
use crate::raft::Host;
use crate::registry::Registry;
use crate::replicas::Replicas;
use crate::security::Security;
use crate::topics::Topics;
use crate::transactions::Transactions;
use crate::{calls, cleaner};

/// How late a session or a transaction may be found expired.
const TICK: Duration = Duration::from_millis(100);
/// How late an offset or a group may be found expired.
const EXPIRY_CHECK: Duration = Duration::from_secs(60);
/// How long a node keeps the registry in memory once it has stopped leading it.
const REGISTRY_CHECK: Duration = Duration::from_secs(5);
/// How often a node that no controller has enrolled asks the others whom they hear.
const CONTROLLER_SEARCH: Duration = Duration::from_secs(3);
/// A follower that is one to two of these behind is out of sync.
const LAG_CHECK: Duration = Duration::from_secs(5);

/// A stop waits this long for its handovers. Compose kills a container ten seconds after it asks.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(5);
/// After its handovers a node stays a moment, to send its last answers and redirect its clients.
const LINGER: Duration = Duration::from_millis(100);

/// How many reasons for not being ready are named.
const MAX_REASONS: usize = 20;

/// A host and port for clients.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Endpoint {
    pub(crate) fn parse(address: &str) -> Option<Self> {
        let (host, port) = address.rsplit_once(':')?;
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let port = port.parse().ok().filter(|port| *port != 0)?;
        (!host.is_empty() && !host.contains('/')).then(|| Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
    }
}

pub(crate) struct Node {
    pub(crate) settings: BrokerSettings,
    pub(crate) env: Env,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) replicas: Arc<Replicas>,
    pub(crate) controller: Controller,
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) transactions: Transactions,
    pub(crate) registry: Registry,
    pub(crate) capacity: Capacity,
    pub(crate) security: Security,
    host: Arc<Host>,
}

impl Node {
    /// `folders` are the names in the host's folder. Nothing happens until `run`.
    pub(crate) fn new(
        settings: BrokerSettings,
        env: Env,
        security: Security,
        host: Arc<Host>,
        folders: Vec<String>,
    ) -> Arc<Self> {
        let (peers, replicas) = (|| Arc::clone(&host.peers), Replicas::new(Arc::clone(&host), folders));
        let (topics, groups) =
            (Arc::new(Topics::new(&env, &replicas, peers())), Arc::new(Groups::new(&env, &replicas)));
        let node = Arc::new(Self {
            capacity: Capacity::new(&settings, Arc::clone(&host.metrics)),
            security,
            settings,
            metrics: Arc::clone(&host.metrics),
            peers: peers(),
            controller: Controller::new(&env, &replicas, peers()),
            transactions: Transactions::new(&env, &replicas, peers(), Arc::clone(&topics), Arc::clone(&groups)),
            registry: Registry::new(&env, &replicas),
            env,
            replicas,
            topics,
            groups,
            host,
        });
        let answerer = Arc::downgrade(&node);
        node.peers.answer_with(Box::new(move |key, body| calls::answer(answerer.upgrade()?, key, body)));
        node
    }

    /// Finds the cluster and takes part in it, until this node turns out to have no place there.
    pub(crate) async fn run(&self, stored: Option<Affiliation>) -> Result<Infallible, StartError> {
        let Affiliation { charter, directory } = match stored {
            Some(stored) => stored,
            None => {
                let (charter, heard) = cluster::find_charter(&self.settings, &self.peers, &*self.env.random).await?;
                let founders = charter.founders.iter().map(|info| (info.id.node, info.raft_addr.clone()));
                let directory = founders.chain(heard).filter(|(node, _)| *node != self.peers.id()).collect();
                let found = Affiliation { charter, directory };
                found.save(&self.host).await.map_err(|error| StartError::storage(&self.settings.data_dir, error))?;
                found
            }
        };
        let charter = self.peers.charter.get_or_init(|| charter);
        for (node, address) in directory.iter().chain(&self.settings.peers) {
            self.peers.learn(*node, address.clone());
        }
        let topics = Arc::clone(&self.topics);
        let chores = async {
            tokio::join!(
                self.topics.follow_catalog(charter),
                self.controller.run(),
                self.keep_time(),
                self.transactions.keep_time(TICK),
                self.keep_directory(charter, directory),
                self.host.space.watch(Arc::clone(&self.host.disk), self.settings.data_dir.clone()),
                cleaner::run(self.env.clone(), move || topics.replicas_with_settings()),
            );
            std::future::pending().await
        };
        let vetting = async {
            cluster::vet(&self.settings, &self.peers).await?;
            std::future::pending().await
        };
        let removal = self.peers.liveness.until(|| self.is_removed().then_some(()));
        tokio::select! {
            never = chores => never,
            failure = vetting => failure,
            () = removal => Err(StartError::Removed { node: self.peers.id() }),
        }
    }

    fn is_enrolled(&self) -> bool {
        self.topics.is_current() && self.topics.node(self.peers.id()).is_some_and(|own| own.info == self.peers.me)
    }

    fn is_removed(&self) -> bool {
        let own = self.topics.node(self.peers.id());
        own.is_some_and(|own| own.state == NodeState::Removed && own.info.id == self.peers.me.id)
    }

    async fn keep_time(&self) {
        let groups = async {
            loop {
                self.peers.liveness.change_mood(|mood| mood.lacks_space = self.host.space.is_low());
                sleep(TICK).await;
                self.groups.tick(&self.topics).await;
            }
        };
        let followers = async {
            loop {
                sleep(LAG_CHECK).await;
                self.replicas.running().iter().for_each(|(_, partition)| partition.drop_laggards());
            }
        };
        let offsets = async {
            loop {
                sleep(EXPIRY_CHECK).await;
                self.groups.expire(&self.topics).await;
            }
        };
        let schemas = async {
            loop {
                sleep(REGISTRY_CHECK).await;
                self.registry.tidy().await;
            }
        };
        // The controller dials only the catalog's nodes, so a new one must find it.
        let search = async {
            loop {
                sleep(CONTROLLER_SEARCH).await;
                if !self.is_enrolled() {
                    self.peers.ask_around().await;
                }
            }
        };
        tokio::join!(groups, followers, offsets, schemas, search);
    }

    /// Dials the catalog's nodes, and stores their addresses for the next start.
    async fn keep_directory(&self, charter: &Charter, mut stored: BTreeMap<i32, String>) {
        let mut seen = Vec::new();
        loop {
            let nodes = if self.topics.is_current() { self.topics.nodes() } else { Vec::new() };
            for node in &nodes {
                match node.state {
                    NodeState::Removed => self.peers.forget(node.info.id.node),
                    _ if !seen.contains(node) => self.peers.learn(node.info.id.node, node.info.raft_addr.clone()),
                    _ => {}
                }
            }
            let now = Affiliation { charter: charter.clone(), directory: self.peers.directory() };
            if now.directory != stored && now.save(&self.host).await.is_ok() {
                stored = now.directory;
            }
            seen = nodes;
            let outlook = || (self.topics.is_current(), self.topics.nodes(), self.peers.directory());
            let before = (!seen.is_empty(), seen.clone(), stored.clone());
            drop(timeout(LAG_CHECK, self.peers.liveness.until(|| (outlook() != before).then_some(()))).await);
            sleep(TICK).await;
        }
    }

    /// Why it is not safe yet to stop another node. Empty once this one is a caught-up voter wherever it should be.
    pub(crate) fn unready(&self) -> Vec<String> {
        let is_stopping = self.peers.liveness.presence(self.peers.id()).is_some_and(|own| own.mood.is_stopping);
        let own = match self.peers.charter.get() {
            None => Some("it is waiting for its cluster"),
            Some(_) if is_stopping => Some("it is stopping"),
            Some(_) if self.is_removed() => Some("it was removed"),
            Some(_) => (!self.is_enrolled()).then_some("it has not heard from a controller"),
        };
        own.map(str::to_owned).into_iter().chain(self.replicas.unready(MAX_REASONS)).collect()
    }

    pub(crate) fn free_bytes(&self) -> Option<i64> {
        self.host.space.free_bytes()
    }

    /// Whether all the partitions of a node that stands alone serve. Damage that a read has found does not stop that.
    pub(crate) fn is_recovered(&self) -> bool {
        self.is_enrolled() && self.replicas.all_lead()
    }

    /// Gives every leadership that it can to another node.
    pub(crate) async fn hand_over(&self) {
        let liveness = &self.peers.liveness;
        liveness.change_mood(|mood| mood.is_stopping = true);
        if liveness.nodes().len() > 1 {
            let is_done = || !self.replicas.running().iter().any(|(_, partition)| partition.awaits_handover());
            drop(timeout(HANDOVER_PATIENCE, liveness.until(|| is_done().then_some(()))).await);
            sleep(LINGER).await;
        }
    }

    pub(crate) async fn stop(&self) {
        self.peers.stop().await;
        self.replicas.stop().await;
        let store = Arc::clone(&self.host.store);
        let closed = self.host.disk.run(move || {
            store.close();
            Ok(())
        });
        if let Err(error) = closed.await {
            tracing::warn!("cannot close the node store: {error}");
        }
    }
}
