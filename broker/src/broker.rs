//! Starts and stops a broker, and accepts its connections.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use trift_config::broker::BrokerSettings;
use trift_config::broker::limits::MAX_PARTITIONS;

use crate::env::{Env, FolderLock, Listener};
use crate::error::StartError;
use crate::metrics::Metrics;
use crate::node::{Endpoint, Node};
use crate::replicas::Replicas;
use crate::{connection, data_folder, http};

/// A failed `accept` usually means that file handles ran out, which trying again at once would not cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A running broker. Dropping it starts a shutdown, and does not wait for it.
pub struct Broker {
    kafka_addr: SocketAddr,
    metrics: Arc<Metrics>,
    stop: DropGuard,
    tasks: TaskTracker,
}

impl Broker {
    /// Recovers the data folder, and returns once clients can be served.
    pub async fn start(settings: BrokerSettings) -> Result<Self, StartError> {
        Self::start_in(Env::real(), settings).await
    }

    pub(crate) async fn start_in(env: Env, settings: BrokerSettings) -> Result<Self, StartError> {
        let advertised = check(&settings)?;
        // Ports come first, so that a mistake in them shows before a long recovery.
        let cannot_listen = |error| StartError::listening(&settings.kafka_addr, "--kafka-addr", error);
        let listener = env.network.listen(&settings.kafka_addr).await.map_err(cannot_listen)?;
        let kafka_addr = listener.address().map_err(cannot_listen)?;

        let stop = CancellationToken::new();
        let broker =
            Self { kafka_addr, metrics: Arc::default(), stop: stop.clone().drop_guard(), tasks: TaskTracker::new() };
        let serving = Arc::new(OnceLock::new());
        if let Some(address) = &settings.http_addr {
            let bound = TcpListener::bind(address).await;
            let bound = bound.map_err(|error| StartError::listening(address, "--http-addr", error))?;
            broker.tasks.spawn(http::serve(bound, Arc::clone(&broker.metrics), Arc::clone(&serving), stop.clone()));
        }
        match Running::recover(env, settings, Arc::clone(&broker.metrics)).await {
            Ok(running) => {
                serving.get_or_init(|| Arc::clone(&running.replicas));
                broker.tasks.spawn(running.serve(listener, advertised, stop));
                Ok(broker)
            }
            Err(error) => {
                broker.shutdown().await;
                Err(error)
            }
        }
    }

    /// The address that the Kafka listener is bound to.
    pub fn kafka_addr(&self) -> SocketAddr {
        self.kafka_addr
    }

    /// Prometheus text, without the closing `# EOF`.
    pub fn metrics_text(&self) -> String {
        self.metrics.text()
    }

    /// Closes all connections, finishes the writes under way, and frees the ports and the data folder.
    pub async fn shutdown(self) {
        drop(self.stop);
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// Returns the address to advertise, if one is set.
fn check(settings: &BrokerSettings) -> Result<Option<Endpoint>, StartError> {
    if settings.node_id < 0 {
        return Err(StartError::Setting(format!("--node-id is {}: it must not be negative", settings.node_id)));
    }
    if !(1..=MAX_PARTITIONS as i32).contains(&settings.default_partitions) {
        let given = settings.default_partitions;
        return Err(StartError::Setting(format!("the default partition count is {given}: use 1 to {MAX_PARTITIONS}")));
    }
    let parse = |address: &String| {
        Endpoint::parse(address)
            .ok_or_else(|| StartError::Setting(format!("--advertise is {address:?}: use HOST:PORT")))
    };
    settings.advertise.as_ref().map(parse).transpose()
}

struct Running {
    node: Arc<Node>,
    replicas: Arc<Replicas>,
    _lock: FolderLock,
}

impl Running {
    async fn recover(env: Env, settings: BrokerSettings, metrics: Arc<Metrics>) -> Result<Self, StartError> {
        let (folder, node_id) = (settings.data_dir.clone(), settings.node_id);
        let claim = {
            let (env, folder, metrics) = (env.clone(), folder.clone(), Arc::clone(&metrics));
            move || data_folder::claim(&env, &folder, node_id, metrics)
        };
        let (host, lock) = env.disk.run(claim).await.map_err(|error| StartError::storage(&folder, error))?;
        let replicas = Arc::new(Replicas::new(host));
        let recovered = match replicas.node_id() {
            owner if owner != node_id => Err(StartError::OtherNode { folder, owner }),
            _ => Node::recover(settings, env, metrics, &replicas)
                .await
                .map_err(|error| StartError::storage(&folder, error)),
        };
        if recovered.is_err() {
            replicas.stop().await;
        }
        Ok(Self { node: Arc::new(recovered?), replicas, _lock: lock })
    }

    async fn serve(self, mut listener: Box<dyn Listener>, advertised: Option<Endpoint>, stop: CancellationToken) {
        let (connections, hang_up) = (TaskTracker::new(), CancellationToken::new());
        let accept = async {
            for number in 1.. {
                match listener.accept().await {
                    Ok(accepted) => {
                        let served = connection::serve(Arc::clone(&self.node), accepted, number, advertised.clone());
                        connections.spawn(hang_up.clone().run_until_cancelled_owned(served));
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        };
        stop.run_until_cancelled(futures::future::join(accept, self.node.keep_time())).await;
        drop(listener);
        // Hanging up on a half-made topic would leave partitions that nothing stops.
        let _frozen = self.node.topics.freeze().await;
        hang_up.cancel();
        connections.close();
        connections.wait().await;
        self.replicas.stop().await;
    }
}
