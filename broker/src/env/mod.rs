//! Everything outside the process's memory, behind traits, so that the real broker can run in a seeded simulation.
//!
//! Durations and deadlines use `tokio::time`, which a test can pause. Only the wall clock needs a trait.

mod chunk;
mod disk;
#[cfg(test)]
pub(crate) mod memory;
mod network;
mod node_store;

use std::sync::Arc;
use std::time::SystemTime;

pub(crate) use chunk::{Cached, Chunk};
pub(crate) use disk::{Access, Disk, File, FolderLock};
pub(crate) use network::{Connection, Listener, Network, Outlet};
pub(crate) use node_store::NodeStore;

use crate::types::Uuid;

/// The wall clock.
pub(crate) trait Clock: Send + Sync {
    fn unix_ms(&self) -> i64;
}

/// The source of ids.
pub(crate) trait Random: Send + Sync {
    fn next_u64(&self) -> u64;

    fn uuid(&self) -> Uuid {
        // The version bit of a random UUID also keeps it clear of the ids that Kafka reserves.
        Uuid(u128::from(self.next_u64()) << 64 | u128::from(self.next_u64()) | 1 << 78)
    }
}

/// One node's surroundings.
#[derive(Clone)]
pub(crate) struct Env {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) network: Arc<dyn Network>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) random: Arc<dyn Random>,
}

impl Env {
    pub(crate) fn real() -> Self {
        Self {
            disk: Arc::new(disk::LocalDisk),
            network: Arc::new(network::Tcp),
            clock: Arc::new(System),
            random: Arc::new(System),
        }
    }
}

struct System;

impl Clock for System {
    fn unix_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
    }
}

impl Random for System {
    fn next_u64(&self) -> u64 {
        rand::random()
    }
}
