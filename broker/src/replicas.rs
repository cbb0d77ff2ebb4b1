//! Every partition that runs on this node, internal ones included, by the name of its folder.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::partition::Partition;
use crate::raft::{self, Host};

/// Partitions that open or stop at once. They share their syncs, and each takes a thread while it waits.
const CONCURRENCY: usize = 64;

pub(crate) struct Replicas {
    host: Arc<Host>,
    running: Mutex<BTreeMap<String, Arc<Partition>>>,
}

impl Replicas {
    pub(crate) fn new(host: Host) -> Self {
        Self { host: Arc::new(host), running: Mutex::default() }
    }

    pub(crate) fn node_id(&self) -> i32 {
        self.host.id.node
    }

    /// Opens each named partition with its segment size. If one fails, the others still run.
    pub(crate) async fn open(&self, wanted: Vec<(String, u64)>) -> io::Result<Vec<Arc<Partition>>> {
        let opening = stream::iter(wanted).map(|(name, segment_bytes)| self.open_one(name, segment_bytes));
        opening.buffered(CONCURRENCY).collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn open_one(&self, name: String, segment_bytes: u64) -> io::Result<Arc<Partition>> {
        let partition = Partition::open(&self.host, name.clone(), segment_bytes).await?;
        self.running.lock().insert(name, Arc::clone(&partition));
        self.host.metrics.partitions.inc();
        Ok(partition)
    }

    /// The names of the partitions on disk, sorted.
    pub(crate) async fn stored(&self) -> io::Result<Vec<String>> {
        let host = Arc::clone(&self.host);
        self.host.disk.run(move || host.disk.list(&host.folder)).await
    }

    /// Stops the named partitions and removes their files.
    pub(crate) async fn destroy(&self, names: Vec<String>) {
        stream::iter(names).for_each_concurrent(CONCURRENCY, |name| self.destroy_one(name)).await;
    }

    async fn destroy_one(&self, name: String) {
        let running = self.running.lock().remove(&name);
        if let Some(partition) = running {
            partition.stop().await;
            self.host.metrics.partitions.dec();
        }
        let host = Arc::clone(&self.host);
        if let Err(error) = self.host.disk.run(move || raft::forget_group(&host, &name)).await {
            tracing::warn!("cannot remove a deleted partition, so the next start tries again: {error}");
        }
    }

    /// The partitions that this node has ceased to lead, as after a failed write.
    pub(crate) fn leaderless(&self) -> Vec<String> {
        let running = self.running.lock();
        running
            .iter()
            .filter(|(_, partition)| partition.leader_epoch().is_none())
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub(crate) async fn stop(&self) {
        let running: Vec<_> = std::mem::take(&mut *self.running.lock()).into_values().collect();
        stream::iter(running).for_each_concurrent(CONCURRENCY, |partition| async move { partition.stop().await }).await;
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
