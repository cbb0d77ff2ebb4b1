//! A processor node: it runs the shards of deployed jobs exactly once, and serves their state over REST.
//!
//! Job definitions, shuffles, state changes and input positions all live in topics. The node's disk is only a cache.

mod admission;
#[cfg(debug_assertions)]
mod broken;
mod catalog;
mod cluster;
mod commands;
mod control;
mod crash;
mod job;
mod memory;
mod metrics;
mod names;
mod node;
mod processor;
mod queries;
mod query;
mod registry;
mod rest;
mod savepoint_files;
mod shard;
mod store;
mod supervisor;
mod watched;
mod why;
mod worker;

pub use admission::check_job;
pub use processor::{JobFile, Processor, StartError};
pub use savepoint_files::{export_savepoint, import_savepoint};
pub use watched::{FileOutcome, WatchedJobs};
