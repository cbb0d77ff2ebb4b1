//! The parts of a running broker that requests are served from, and the order in which they recover.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use trift_config::broker::BrokerSettings;
use trift_config::broker::limits::DEFAULT_SEGMENT_BYTES;

use crate::env::Env;
use crate::groups::Groups;
use crate::metrics::Metrics;
use crate::replicas::Replicas;
use crate::topics::Topics;
use crate::transactions::Transactions;

/// How late a session or a transaction may be found expired.
const TICK: Duration = Duration::from_millis(100);

/// Each may hold `MAX_DECOMPRESSED_BYTES`, so this bounds the memory that compressed batches can claim.
const CONCURRENT_DECOMPRESSIONS: usize = 4;

/// A host and port for clients.
#[derive(Clone, Debug, PartialEq, Eq)]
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

pub(crate) struct Node {
    pub(crate) settings: BrokerSettings,
    pub(crate) env: Env,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) transactions: Transactions,
    pub(crate) decompressions: Semaphore,
}

impl Node {
    pub(crate) async fn recover(
        settings: BrokerSettings,
        env: Env,
        metrics: Arc<Metrics>,
        replicas: &Arc<Replicas>,
    ) -> io::Result<Self> {
        let topics = Arc::new(Topics::open(&env, Arc::clone(replicas)).await?);
        let internal = |kind: &str, count: usize| {
            replicas.open((0..count).map(|index| (format!("{kind}-{index}"), DEFAULT_SEGMENT_BYTES)).collect())
        };
        let (group_partitions, transaction_partitions) = tokio::join!(
            internal("groups", topics.cluster.group_partitions),
            internal("transactions", topics.cluster.transaction_partitions),
        );
        let groups = Arc::new(Groups::load(&env, group_partitions?).await?);
        let transactions =
            Transactions::load(&env, transaction_partitions?, Arc::clone(&topics), Arc::clone(&groups)).await?;
        // What was decided before a crash gets its markers before anyone can read.
        transactions.tick().await;
        groups.resume();
        let decompressions = Semaphore::new(CONCURRENT_DECOMPRESSIONS);
        Ok(Self { settings, env, metrics, topics, groups, transactions, decompressions })
    }

    /// Runs the coordinators' timers, for ever.
    pub(crate) async fn keep_time(&self) {
        let groups = async {
            loop {
                tokio::time::sleep(TICK).await;
                self.groups.tick();
            }
        };
        let transactions = async {
            loop {
                tokio::time::sleep(TICK).await;
                self.transactions.tick().await;
            }
        };
        tokio::join!(groups, transactions);
    }
}
