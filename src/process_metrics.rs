//! The process's own metrics, under the names that Prometheus's client libraries give them.

use std::fs;
use std::sync::LazyLock;
use std::time::SystemTime;

/// Linux's `USER_HZ`, in which `/proc` counts CPU time whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

static STARTED: LazyLock<f64> = LazyLock::new(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64());

pub(crate) fn note_start() {
    LazyLock::force(&STARTED);
}

/// OpenMetrics text, without the closing `# EOF`. What `/proc` does not tell is left out.
pub(crate) fn text() -> String {
    let open_files = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as f64);
    let version = concat!("{version=\"", env!("CARGO_PKG_VERSION"), "\"}");
    let metrics = [
        ("trift_build_info", version, "gauge", "Always 1, with the release as a label", Some(1.0)),
        ("process_start_time_seconds", "", "gauge", "When the process started, since 1970", Some(*STARTED)),
        ("process_cpu_seconds", "_total", "counter", "User and system CPU time", cpu_seconds()),
        ("process_resident_memory_bytes", "", "gauge", "Resident memory", resident_bytes()),
        ("process_open_fds", "", "gauge", "Open files and sockets", open_files),
        ("process_max_fds", "", "gauge", "The limit on those", number_after("limits", "Max open files")),
    ];
    let lines = metrics.into_iter().filter_map(|(name, suffix, kind, help, value)| {
        Some(format!("# HELP {name} {help}.\n# TYPE {name} {kind}\n{name}{suffix} {}\n", value?))
    });
    lines.collect()
}

pub(crate) fn resident_bytes() -> Option<f64> {
    number_after("status", "VmRSS:").map(|kib| kib * 1024.0)
}

fn number_after(file: &str, label: &str) -> Option<f64> {
    let text = fs::read_to_string(format!("/proc/self/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

fn cpu_seconds() -> Option<f64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // The program's name may hold spaces and brackets. `utime` and `stime` are the 12th and 13th fields after it.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_PER_SECOND)
}
