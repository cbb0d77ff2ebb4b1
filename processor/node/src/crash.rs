//! Points at which a test can end the process as `kill -9` would. A release build has none.

/// With `CRASH_TRIFT_AT=NAME:N`, the process ends when it gets here for the Nth time.
pub(crate) fn point(name: &str) {
    point_after(name, || {});
}

/// The same, where `last_work` makes the point differ from the one before it.
#[cfg(debug_assertions)]
pub(crate) fn point_after(name: &str, last_work: impl FnOnce()) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    static CHOSEN: LazyLock<Option<(String, AtomicU64)>> = LazyLock::new(|| {
        let setting = std::env::var("CRASH_TRIFT_AT").ok()?;
        let (name, count) = setting.split_once(':')?;
        Some((name.into(), AtomicU64::new(count.parse().ok()?)))
    });
    if CHOSEN.as_ref().is_some_and(|(chosen, left)| chosen == name && left.fetch_sub(1, Ordering::SeqCst) == 1) {
        last_work();
        eprintln!("crashing at {name}");
        std::process::abort();
    }
}

#[cfg(not(debug_assertions))]
pub(crate) fn point_after(_: &str, _: impl FnOnce()) {}
