//! What the tests share: processes, clients, a sample job, and waiting.

pub(crate) mod brokers;
pub(crate) mod clicks;
pub(crate) mod http;
pub(crate) mod kafka;
pub(crate) mod load;
pub(crate) mod process;
pub(crate) mod visitors;

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take before it counts as a hang.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` succeeds. Its error says what was seen instead.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(5);
    loop {
        match probe() {
            Ok(value) => return value,
            Err(seen) => assert!(Instant::now() < deadline, "still not so: {what}. Last seen: {seen:.2000}"),
        }
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}

#[track_caller]
pub(crate) fn eventually_equal<T: Debug + PartialEq>(what: &str, expected: &T, mut probe: impl FnMut() -> T) {
    eventually(what, || {
        let seen = probe();
        if seen == *expected { Ok(()) } else { Err(format!("{seen:?}")) }
    });
}

#[track_caller]
pub(crate) fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}
