//! Simulated time, in milliseconds since the run began. Every runtime's paused clock is stepped to match it.

use std::cell::{Cell, RefCell};

use super::network::Host;
use crate::env::Clock;

/// Packets arrive, and faults strike, only at multiples of this.
pub(super) const TICK_MS: u64 = 2;

/// How far a node's wall clock is from the clients' at most, unless it has jumped.
pub(super) const MAX_SKEW_MS: i64 = 200;

const START_UNIX_MS: i64 = 1_700_000_000_000;

thread_local! {
    static NOW_MS: Cell<u64> = const { Cell::new(0) };
    static JUMPS: RefCell<Vec<Jump>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn now_ms() -> u64 {
    NOW_MS.get()
}

pub(super) fn tick() {
    NOW_MS.set(now_ms() + TICK_MS);
}

/// The clients' wall clock.
pub(super) fn unix_ms() -> i64 {
    START_UNIX_MS + now_ms() as i64
}

/// A spell in which a node's wall clock is far off. It jumps at both ends.
struct Jump {
    node: Host,
    by_ms: i64,
    until_ms: u64,
}

pub(super) fn jump(node: Host, by_ms: i64, until_ms: u64) {
    JUMPS.with_borrow_mut(|jumps| jumps.push(Jump { node, by_ms, until_ms }));
}

pub(super) fn end_jumps() {
    JUMPS.with_borrow_mut(|jumps| jumps.iter_mut().for_each(|jump| jump.until_ms = jump.until_ms.min(now_ms())));
}

/// The latest time that any node's wall clock can have shown since the clients' showed `timestamp`.
pub(super) fn latest_reading_since(timestamp: i64) -> i64 {
    let reading = |jump: &Jump| {
        let end = START_UNIX_MS + jump.until_ms.min(now_ms()) as i64;
        (end >= timestamp).then_some(end + jump.by_ms)
    };
    JUMPS.with_borrow(|jumps| jumps.iter().filter_map(reading).fold(unix_ms(), i64::max)) + MAX_SKEW_MS
}

pub(super) struct SkewedClock {
    pub(super) node: Host,
    pub(super) skew_ms: i64,
}

impl Clock for SkewedClock {
    fn unix_ms(&self) -> i64 {
        let is_on = |jump: &&Jump| jump.node == self.node && now_ms() < jump.until_ms;
        unix_ms() + self.skew_ms + JUMPS.with_borrow(|jumps| jumps.iter().rfind(is_on).map_or(0, |jump| jump.by_ms))
    }
}
