//! The operators against naive recomputation, across shards, batch boundaries, retractions and restores.

mod aggregates;
mod codec;
mod collections;
mod joins;
mod over;
mod patterns;
mod ranks;
mod replaced_rows;
mod rig;
mod rows;
mod sizes;
mod values;
mod watermarks;
mod windows;

use proptest::test_runner::{Config, RngSeed};

pub(crate) fn seeded() -> Config {
    Config { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
