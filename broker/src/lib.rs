//! A partitioned log that speaks the Kafka protocol, with one Raft group per partition.
//!
//! `docs/broker.md` tours the modules and describes the files on disk.

#[macro_use]
mod marks;

mod addresses;
mod api;
mod batch;
mod broker;
mod calls;
mod capacity;
mod cleaner;
mod cluster;
mod connection;
mod coordinator;
mod data_folder;
mod env;
mod error;
#[cfg(test)]
#[path = "../../fuzz/harness/mod.rs"]
mod fuzz;
mod groups;
mod http;
mod log;
mod metrics;
mod node;
mod partition;
mod peers;
mod raft;
mod registry;
mod replicas;
mod sabotage;
mod security;
#[cfg(all(test, target_os = "linux"))]
mod simulation;
mod stored;
mod topics;
mod transactions;
mod types;
mod wire;

pub use broker::Broker;
pub use error::StartError;

#[cfg(test)]
mod tests;
