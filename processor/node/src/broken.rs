//! A defect that `BREAK_TRIFT` turns on, to show that the fault runs catch it. A release build has none.

use std::sync::LazyLock;
use std::time::Duration;

/// With `offsets-outside-transaction`, input positions are committed by themselves, this long after their step.
pub(crate) fn positions_delay() -> Option<Duration> {
    static IS_ON: LazyLock<bool> =
        LazyLock::new(|| std::env::var("BREAK_TRIFT").is_ok_and(|name| name == "offsets-outside-transaction"));
    IS_ON.then_some(Duration::from_millis(500))
}
