//! Typed settings and limits.

pub mod address;
pub mod broker;
pub mod credentials;
pub mod job;
pub mod layers;
pub mod listener;
pub mod memory;
pub mod processor;
pub mod registry;
