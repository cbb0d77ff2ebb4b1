//! Starts and stops a broker, and accepts its connections.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use axum::Router;
use futures::future::join_all;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use trift_config::broker::BrokerSettings;
use trift_trust::{HttpPort, guarded};

use crate::connection::Entrance;
use crate::data_folder::{Affiliation, DataFolder};
use crate::env::{Connection, Env, FolderLock, Listener};
use crate::error::StartError;
use crate::metrics::Metrics;
use crate::node::{Endpoint, Node};
use crate::peers::{NodeInfo, Peers};
use crate::raft::{Host, Space};
use crate::security::{PeerGuard, Security};
use crate::{addresses, connection, data_folder, http, registry};

const REFUSALS_PER_WARNING: u64 = 1000;

/// A running broker. Dropping it starts a shutdown, and does not wait for it.
pub struct Broker {
    /// By name. The first is that of `kafka_addr`.
    listeners: Vec<(String, SocketAddr)>,
    metrics: Arc<Metrics>,
    /// Set once the data folder is claimed.
    node: Arc<OnceLock<Weak<Node>>>,
    failures: Mutex<mpsc::Receiver<StartError>>,
    stop: DropGuard,
    tasks: TaskTracker,
}

async fn listen(env: &Env, address: &str, flag: &'static str) -> Result<(Box<dyn Listener>, SocketAddr), StartError> {
    let cannot_listen = |error| StartError::listening(address, flag, error);
    let listener = env.network.listen(address).await.map_err(cannot_listen)?;
    let bound = listener.address().map_err(cannot_listen)?;
    Ok((listener, bound))
}

impl Broker {
    /// A node that stands alone returns once it has recovered and serves clients. A node of a cluster returns once its
    /// ports are open, as it may have to wait for the others: see `is_ready` and `failure`.
    pub async fn start(settings: BrokerSettings) -> Result<Self, StartError> {
        Self::start_in(Env::real(), settings).await
    }

    pub(crate) async fn start_in(env: Env, settings: BrokerSettings) -> Result<Self, StartError> {
        addresses::check(&settings)?;
        let security = {
            let settings = settings.clone();
            env.disk.run(move || Ok(Security::load(&settings))).await
        };
        let security = security.map_err(|error| StartError::Setting(error.to_string()))??;
        // Ports come first, so that a mistake in them shows before a long recovery.
        let mut doors = Vec::new();
        for wanted in settings.all_listeners() {
            let flag = if wanted.name.is_empty() { "--kafka-addr" } else { "--listener" };
            let entrance = Arc::new(addresses::entrance(&wanted)?);
            let (listener, bound) = listen(&env, &wanted.address, flag).await?;
            doors.push(Door { listener, bound, entrance });
        }
        let peers = match &settings.raft_addr {
            Some(address) => Some(listen(&env, address, "--raft-addr").await?),
            None => None,
        };
        let raft = peers.as_ref().map(|(_, bound)| addresses::for_peers(&settings, *bound)).transpose()?;
        let announce = |door: &Door| {
            (door.entrance.name.clone(), addresses::for_clients(&door.entrance, door.bound, raft.as_ref()))
        };
        let announced = doors.iter().map(announce).collect();
        for door in &doors[1..] {
            tracing::info!("listener {} is on {}", door.entrance.name, door.bound);
        }

        let (stop, (failed, failures)) = (CancellationToken::new(), mpsc::channel(1));
        let broker = Self {
            listeners: doors.iter().map(|door| (door.entrance.name.clone(), door.bound)).collect(),
            metrics: Arc::default(),
            node: Arc::default(),
            failures: Mutex::new(failures),
            stop: stop.clone().drop_guard(),
            tasks: TaskTracker::new(),
        };
        let mut registry_port = None;
        if let Some(address) = &settings.http_addr {
            let bound = TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
            let (http_addr, bound) = bound.map_err(|error| StartError::listening(address, "--http-addr", error))?;
            registry_port = Some((if settings.http_security.tls.is_some() { "https" } else { "http" }, http_addr));
            let port = HttpPort::load(&settings.http_security)?;
            let routes = http::routes(Arc::clone(&broker.metrics), Arc::clone(&broker.node));
            let routes = guarded(routes, port.tokens(), http_addr.ip().is_loopback(), registry::refusal);
            // A scrape in progress is not worth a slower stop.
            broker.tasks.spawn(stop.clone().run_until_cancelled_owned(port.serve(bound, routes, stop.clone())));
        }
        let started = async {
            let running =
                Running::claim(env, settings, security, (announced, raft), Arc::clone(&broker.metrics)).await?;
            let (node, is_alone, open) = (Arc::clone(&running.node), running.is_alone(), CancellationToken::new());
            broker.node.get_or_init(|| Arc::downgrade(&node));
            if let Some((scheme, bound)) = registry_port {
                broker.announce_registry(scheme, bound);
            }
            if let Some((listener, _)) = peers {
                node.peers.listen(listener);
            }
            broker.tasks.spawn(running.serve(doors, open.clone(), failed, stop));
            if is_alone {
                tokio::select! {
                    failure = broker.failure() => return Err(failure),
                    recovered = recover_alone(&node) => recovered?,
                }
            }
            open.cancel();
            Ok(())
        };
        match started.await {
            Ok(()) => Ok(broker),
            Err(error) => {
                broker.shutdown().await;
                Err(error)
            }
        }
    }

    /// The address that the Kafka listener is bound to.
    pub fn kafka_addr(&self) -> SocketAddr {
        self.listeners[0].1
    }

    /// The address that a further listener is bound to.
    pub fn listener_addr(&self, name: &str) -> Option<SocketAddr> {
        self.listeners.iter().find(|(known, _)| known == name).map(|(_, bound)| *bound)
    }

    /// The schema registry's REST API. It checks no token: whoever serves it on a port must.
    pub fn registry_routes(&self) -> Router {
        registry::routes(Arc::clone(&self.node))
    }

    /// Tells clients where `registry_routes` are served, for a broker that has no HTTP port of its own.
    pub fn announce_registry(&self, scheme: &'static str, bound: SocketAddr) {
        if let Some(node) = self.node.get().and_then(Weak::upgrade) {
            node.registry.announce(scheme, bound);
        }
    }

    /// Whether the node is a caught-up voter in all its partitions, which is what `/readyz` says.
    pub fn is_ready(&self) -> bool {
        self.unready().is_empty()
    }

    pub(crate) fn unready(&self) -> Vec<String> {
        let node = self.node.get().and_then(Weak::upgrade);
        node.map_or_else(|| vec!["it is not running".to_owned()], |node| node.unready())
    }

    /// Waits until the node finds that it cannot go on, as when it was removed from its cluster. Then shut it down.
    pub async fn failure(&self) -> StartError {
        match self.failures.lock().await.recv().await {
            Some(failure) => failure,
            None => std::future::pending().await,
        }
    }

    /// Prometheus text, without the closing `# EOF`.
    pub fn metrics_text(&self) -> String {
        self.metrics.text(self.node.get().and_then(Weak::upgrade).as_deref())
    }

    /// Adds the host process's Prometheus text to the broker's own `/metrics`. Only the first call counts.
    pub fn serve_host_metrics(&self, text: fn() -> String) {
        self.metrics.of_host.get_or_init(|| text);
    }

    #[cfg(all(test, target_os = "linux"))]
    pub(crate) fn node(&self) -> Option<Arc<Node>> {
        self.node.get().and_then(Weak::upgrade)
    }

    /// Hands leadership over, closes all connections, finishes the writes under way, and frees the ports and the data
    /// folder.
    pub async fn shutdown(self) {
        drop(self.stop);
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// Without peers a partition that cannot open will not mend, so it stops the start.
async fn recover_alone(node: &Node) -> Result<(), StartError> {
    // A node that joins meanwhile takes some partitions, so this one would never lead them all.
    let is_done = || node.is_recovered() || !node.peers.directory().is_empty();
    let outcome = || node.replicas.take_fault().map(Err).or_else(|| is_done().then_some(Ok(())));
    node.peers.liveness.until(outcome).await.map_err(|error| StartError::storage(&node.settings.data_dir, error))?;
    // What was decided before a crash gets its markers before anyone can read.
    node.transactions.settle_all().await;
    Ok(())
}

/// A Kafka port.
struct Door {
    listener: Box<dyn Listener>,
    bound: SocketAddr,
    entrance: Arc<Entrance>,
}

struct Running {
    node: Arc<Node>,
    affiliation: Option<Affiliation>,
    _lock: FolderLock,
}

impl Running {
    async fn claim(
        env: Env,
        settings: BrokerSettings,
        (security, guard): (Security, PeerGuard),
        (mut listeners, raft): (BTreeMap<String, Endpoint>, Option<Endpoint>),
        metrics: Arc<Metrics>,
    ) -> Result<Self, StartError> {
        let (folder, node_id, has_port) = (settings.data_dir.clone(), settings.node_id, settings.raft_addr.is_some());
        let claim = {
            let (env, folder) = (env.clone(), folder.clone());
            move || data_folder::claim(&env, &folder, node_id)
        };
        let DataFolder { id, affiliation, store, partitions, partition_names, lock } =
            env.disk.run(claim).await.map_err(|error| StartError::storage(&folder, error))?;
        if id.node != node_id {
            return Err(StartError::OtherNode { folder, owner: id.node });
        }
        if !has_port && affiliation.as_ref().is_some_and(|stored| !stored.directory.is_empty()) {
            let problem = format!("the data folder {} belongs to a cluster: pass --raft-addr", folder.display());
            return Err(StartError::Setting(problem));
        }
        let (kafka, raft_addr) =
            (listeners.remove("").expect("there is a main listener"), raft.map(|it| it.to_string()));
        let me =
            NodeInfo { id, kafka, listeners, raft_addr: raft_addr.unwrap_or_default(), rack: settings.rack.clone() };
        let host = Host {
            disk: Arc::clone(&env.disk),
            store,
            random: Arc::clone(&env.random),
            metrics,
            space: Arc::new(Space::new()),
            peers: Peers::new(&env, me, guard, settings.catch_up_mib_per_second),
            folder: partitions,
        };
        // It must be known before the Raft port answers, or the node would pass for an empty one.
        if let Some(stored) = &affiliation {
            host.peers.charter.get_or_init(|| stored.charter.clone());
        }
        Ok(Self { node: Node::new(settings, env, security, Arc::new(host), partition_names), affiliation, _lock: lock })
    }

    fn is_alone(&self) -> bool {
        let settings = &self.node.settings;
        let knows_others = self.affiliation.as_ref().is_some_and(|stored| !stored.directory.is_empty());
        !knows_others && settings.peers.len() <= 1 && settings.join.is_none()
    }

    async fn serve(
        self,
        mut doors: Vec<Door>,
        open: CancellationToken,
        failed: mpsc::Sender<StartError>,
        stop: CancellationToken,
    ) {
        let (node, connections, hang_up) = (&self.node, TaskTracker::new(), CancellationToken::new());
        let numbers = AtomicU64::new(1);
        let admit = |accepted: Connection, entrance: &Arc<Entrance>| {
            let number = numbers.fetch_add(1, Ordering::Relaxed);
            let Some(place) = node.capacity.admit(number, accepted.peer.ip()) else {
                if node.metrics.refused_connections.inc().is_multiple_of(REFUSALS_PER_WARNING) {
                    tracing::warn!("refusing connections, as from {}: raise --max-connections", accepted.peer);
                }
                return;
            };
            let served = connection::serve(Arc::clone(node), accepted, number, Arc::clone(entrance), place);
            connections.spawn(hang_up.clone().run_until_cancelled_owned(served));
        };
        let (admit, open) = (&admit, &open);
        let accept = join_all(doors.iter_mut().map(|door| async move {
            open.cancelled().await;
            loop {
                admit(connection::accept(&mut *door.listener).await, &door.entrance);
            }
        }));
        let work = async {
            let Err(failure) = node.run(self.affiliation).await;
            drop(failed.send(failure).await);
        };
        let leave = async {
            stop.cancelled().await;
            node.hand_over().await;
        };
        tokio::select! {
            _ = futures::future::join(accept, work) => {}
            () = leave => {}
        }
        drop(doors);
        hang_up.cancel();
        connections.close();
        connections.wait().await;
        node.stop().await;
    }
}
