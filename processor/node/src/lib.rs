//! A processor node: it runs the shards of deployed jobs exactly once, and serves their state over REST.
//!
//! Job definitions, shuffles, state changes and input positions all live in topics. The node's disk is only a cache.

mod admission;
mod catalog;
mod control;
mod job;
mod names;
mod node;
mod processor;
mod query;
mod rest;
mod shard;
mod store;
mod supervisor;
mod worker;

pub use processor::{JobFile, Processor, StartError};
