//! The allocator keeps freed pages for a second, which spares a busy job many page faults. Steps free buffers of all
//! sizes, so that can double the process. Near its limit, the pages are given back at once.
#![allow(unsafe_code)]

use std::time::Duration;

// Without the `allocator` feature nothing else would link it.
use mimalloc as _;

use crate::process_metrics::resident_bytes;

/// No process grows faster.
const BYTES_PER_SECOND: f64 = 2e9;
/// The least time between two looks at a process whose size changes, and at one whose size does not.
const PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(250));

unsafe extern "C" {
    fn mi_collect(force: bool);
}

/// A budget is half of a container by default, so this leaves a quarter for what comes between two looks.
pub(crate) fn return_beyond(budget_bytes: usize) {
    let limit = 1.5 * budget_bytes as f64;
    let watch = move || {
        let mut before = None;
        loop {
            let resident = resident_bytes();
            let room = limit - resident.unwrap_or(0.0);
            if room < 0.0 {
                // SAFETY: any thread may call it at any time.
                unsafe { mi_collect(true) };
            }
            let least = if std::mem::replace(&mut before, resident) == resident { PAUSES.1 } else { PAUSES.0 };
            std::thread::sleep(Duration::from_secs_f64(room.max(0.0) / BYTES_PER_SECOND).max(least));
        }
    };
    // Without it the process only takes more memory.
    drop(std::thread::Builder::new().name("spare-memory".into()).spawn(watch));
}
