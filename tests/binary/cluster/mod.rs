//! Clusters of broker processes: what they survive, and how they grow and shrink.

mod catch_up;
mod failover;
mod jobs;
mod membership;
mod registry;
