//! Typed settings and limits.

pub mod broker;
pub mod job;
pub mod processor;
