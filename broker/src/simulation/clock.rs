//! Simulated time, in milliseconds since the run began. Every runtime's paused clock is stepped to match it.

use std::cell::Cell;

use crate::env::Clock;

/// Packets arrive, and faults strike, only at multiples of this.
pub(super) const TICK_MS: u64 = 2;

/// How far a node's wall clock may be from the clients'.
pub(super) const MAX_SKEW_MS: i64 = 200;

thread_local!(static NOW_MS: Cell<u64> = const { Cell::new(0) });

pub(super) fn now_ms() -> u64 {
    NOW_MS.get()
}

pub(super) fn tick() {
    NOW_MS.set(now_ms() + TICK_MS);
}

/// The clients' wall clock.
pub(super) fn unix_ms() -> i64 {
    1_700_000_000_000 + now_ms() as i64
}

pub(super) struct SkewedClock(pub(super) i64);

impl Clock for SkewedClock {
    fn unix_ms(&self) -> i64 {
        unix_ms() + self.0
    }
}
