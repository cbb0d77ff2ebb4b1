//! The controller: records topics in the metadata partition, and keeps this node's partitions in step with it.

mod catalog;
mod config;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{Mutex, MutexGuard};
use trift_config::broker::limits::DEFAULT_SEGMENT_BYTES;

use catalog::{Catalog, Key, TopicRecord, Value};
pub(crate) use catalog::{Cluster, check_name};
pub(crate) use config::{Described, Kind, TopicConfig};

use crate::coordinator::Coordinator;
use crate::env::{Env, Random};
use crate::partition::Partition;
use crate::replicas::Replicas;
use crate::types::Uuid;
use crate::wire::{ErrorCode, Refusal};

/// Enough to spread each kind of coordinator over a small cluster, and few enough to start quickly.
const COORDINATOR_PARTITIONS: usize = 6;

/// A topic whose partitions are running.
pub(crate) struct Topic {
    pub(crate) id: Uuid,
    pub(crate) name: String,
    pub(crate) config: TopicConfig,
    pub(crate) partitions: Vec<Arc<Partition>>,
}

impl Topic {
    pub(crate) fn partition(&self, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        let partition = usize::try_from(index).ok().and_then(|index| self.partitions.get(index));
        partition.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }
}

#[derive(Default)]
struct Served {
    by_name: BTreeMap<String, Arc<Topic>>,
    by_id: BTreeMap<Uuid, Arc<Topic>>,
}

pub(crate) struct Topics {
    pub(crate) cluster: Cluster,
    catalog: Coordinator<Catalog>,
    replicas: Arc<Replicas>,
    random: Arc<dyn Random>,
    /// Only committed topics, so that clients never see one that a crash could take back.
    served: RwLock<Served>,
    /// Held from a change's check until it is served.
    changing: Mutex<()>,
}

fn unwritable(_: ErrorCode) -> Refusal {
    ErrorCode::KAFKA_STORAGE_ERROR.because("the broker cannot write its metadata: see its log")
}

impl Topics {
    /// Loads the catalog, founding the cluster if it is empty, and starts every topic's partitions.
    pub(crate) async fn open(env: &Env, replicas: Arc<Replicas>) -> io::Result<Self> {
        let partition = replicas.open(vec![("metadata".to_owned(), DEFAULT_SEGMENT_BYTES)]).await?.remove(0);
        let catalog = Coordinator::<Catalog>::load(env, partition).await?;
        let loaded = catalog.decide(|turn| {
            let cluster = turn.machine.cluster.unwrap_or_else(|| Cluster {
                id: env.random.uuid(),
                group_partitions: COORDINATOR_PARTITIONS,
                transaction_partitions: COORDINATOR_PARTITIONS,
            });
            if turn.machine.cluster.is_none() {
                turn.write(None, vec![(Key::Cluster, Some(Value::Cluster(cluster)))])?;
            }
            Ok((cluster, turn.machine.topics.values().cloned().partition(|topic| topic.deleted)))
        });
        let (cluster, (deleted, live)): (_, (Vec<_>, Vec<_>)) =
            loaded.await.map_err(|_| io::Error::other("the metadata partition cannot be written"))?;

        let stored = replicas.stored().await?;
        let left_behind =
            deleted.iter().flat_map(TopicRecord::folders).filter(|name| stored.binary_search(name).is_ok());
        let left_behind = left_behind.collect();
        replicas.destroy(left_behind).await;

        let random = Arc::clone(&env.random);
        let topics = Self { cluster, catalog, replicas, random, served: RwLock::default(), changing: Mutex::new(()) };
        topics.serve(live).await?;
        Ok(topics)
    }

    async fn serve(&self, records: Vec<TopicRecord>) -> io::Result<()> {
        let mut wanted = Vec::new();
        for topic in &records {
            wanted.extend(topic.folders().map(|name| (name, topic.config.segment_bytes())));
        }
        let mut opened = self.replicas.open(wanted).await?.into_iter();
        let mut served = self.served.write();
        for TopicRecord { id, name, replicas, config, .. } in records {
            let partitions = opened.by_ref().take(replicas.len()).collect();
            let topic = Arc::new(Topic { id, name: name.clone(), config, partitions });
            served.by_name.insert(name, Arc::clone(&topic));
            served.by_id.insert(id, topic);
        }
        Ok(())
    }

    pub(crate) fn named(&self, name: &str) -> Result<Arc<Topic>, ErrorCode> {
        self.served.read().by_name.get(name).cloned().ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    pub(crate) fn with_id(&self, id: Uuid) -> Result<Arc<Topic>, ErrorCode> {
        self.served.read().by_id.get(&id).cloned().ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
    }

    pub(crate) fn partition(&self, name: &str, index: i32) -> Result<Arc<Partition>, ErrorCode> {
        self.named(name)?.partition(index).cloned()
    }

    /// In order of name.
    pub(crate) fn all(&self) -> Vec<Arc<Topic>> {
        self.served.read().by_name.values().cloned().collect()
    }

    pub(crate) fn check_new(&self, name: &str, partitions: usize) -> Result<(), Refusal> {
        self.catalog.with(|turn| Ok(turn.machine.check_new_topic(name, partitions))).map_err(unwritable)?
    }

    /// Returns the topic's id once it can be written to.
    pub(crate) async fn create(&self, name: &str, partitions: usize, config: TopicConfig) -> Result<Uuid, Refusal> {
        let _changing = self.changing.lock().await;
        self.check_new(name, partitions)?;
        let replicas = vec![vec![self.replicas.node_id()]; partitions];
        let topic = TopicRecord { id: self.random.uuid(), name: name.to_owned(), replicas, config, deleted: false };
        self.record(topic.clone()).await?;
        if let Err(error) = self.serve(vec![topic.clone()]).await {
            tracing::error!("cannot create topic {name}: {error}");
            self.remove(topic).await?;
            return Err(ErrorCode::KAFKA_STORAGE_ERROR.because("the broker cannot create its files: see its log"));
        }
        tracing::debug!("created topic {name} with {partitions} partitions");
        Ok(topic.id)
    }

    pub(crate) async fn delete(&self, id: Uuid) -> Result<(), Refusal> {
        let _changing = self.changing.lock().await;
        let topic = self.catalog.with(|turn| Ok(turn.machine.topics.get(&id).cloned())).map_err(unwritable)?;
        self.remove(topic.filter(|topic| !topic.deleted).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?).await
    }

    async fn remove(&self, topic: TopicRecord) -> Result<(), Refusal> {
        self.record(TopicRecord { deleted: true, ..topic.clone() }).await?;
        {
            let mut served = self.served.write();
            served.by_name.remove(&topic.name);
            served.by_id.remove(&topic.id);
        }
        self.replicas.destroy(topic.folders().collect()).await;
        Ok(())
    }

    async fn record(&self, topic: TopicRecord) -> Result<(), Refusal> {
        self.catalog.decide(|turn| turn.write(None, vec![topic.into_record()])).await.map_err(unwritable)
    }

    /// Waits for the change under way, and holds off others.
    pub(crate) async fn freeze(&self) -> MutexGuard<'_, ()> {
        self.changing.lock().await
    }

    pub(crate) async fn new_producer_id(&self) -> Result<i64, ErrorCode> {
        let taken = self.catalog.decide(|turn| {
            let (id, reservation) = turn.machine.take_producer_id();
            turn.write(None, reservation.into_iter().collect()).map(|()| id)
        });
        taken.await
    }
}
