//! Points at which a test can end the process as `kill -9` would. A release build has none.

/// With `CRASH_TRIFT_AT=NAME:N`, the process ends when it gets here for the Nth time.
#[cfg(debug_assertions)]
pub(crate) fn point(name: &str) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    static CHOSEN: LazyLock<Option<(String, AtomicU64)>> = LazyLock::new(|| {
        let setting = std::env::var("CRASH_TRIFT_AT").ok()?;
        let (name, count) = setting.split_once(':')?;
        Some((name.into(), AtomicU64::new(count.parse().ok()?)))
    });
    if CHOSEN.as_ref().is_some_and(|(chosen, left)| chosen == name && left.fetch_sub(1, Ordering::SeqCst) == 1) {
        // What has been queued must reach the broker, or most points would be alike.
        std::thread::sleep(std::time::Duration::from_millis(50));
        eprintln!("crashing at {name}");
        std::process::abort();
    }
}

#[cfg(not(debug_assertions))]
pub(crate) fn point(_: &str) {}
