//! Measures how much work this process can get done in a second, whatever limits it: its cores, a quota or a neighbour.
//!
//! A probe spins on every core for a moment. One runs when a second node first appears, and after that only while some
//! shard has a backlog, and the process's own use of the CPU does not already bear the last figure out.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::node::Node;
use crate::worker::Stop;

/// Three periods of a container's CPU quota.
const PROBE: Duration = Duration::from_millis(300);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(500);
/// The median of these counts, so that one bad moment moves no shard.
const SAMPLES: usize = 3;

#[derive(Clone, Copy)]
struct Sample {
    /// CPU seconds that the process gets in a second.
    cores: f64,
    /// Millions of the probe's steps in a CPU second.
    pace: f64,
}

pub(crate) fn measure_speed(node: &Arc<Node>, stop: &Stop) {
    let (mut samples, mut median, mut due) = (VecDeque::new(), None::<Sample>, Instant::now());
    let mut is_in_doubt = false;
    while !stop.is_asked() {
        let used = cores_used(|| stop.sleep(TICK));
        if median.is_some_and(|median| (0.7..1.3).contains(&(used / median.cores))) {
            due = Instant::now() + PROBE_INTERVAL;
        }
        let is_needed = || median.is_none() || (Instant::now() >= due && has_backlog(node));
        if stop.is_asked() || node.peers.members().len() < 2 || !(is_in_doubt || is_needed()) {
            continue;
        }
        let sample = probe();
        samples.push_front(sample);
        samples.truncate(SAMPLES);
        let mut sorted = Vec::from(samples.clone());
        sorted.sort_by(|a, b| a.speed().total_cmp(&b.speed()));
        let middle = *median.insert(sorted[sorted.len() / 2]);
        *node.speed.lock() = Some(middle.speed());
        // A surprise is checked at once, and once.
        is_in_doubt =
            samples.len() < SAMPLES || (!is_in_doubt && !(0.7..1.3).contains(&(sample.speed() / middle.speed())));
        due = Instant::now() + PROBE_INTERVAL;
    }
}

impl Sample {
    fn speed(self) -> f64 {
        self.cores * self.pace
    }
}

fn has_backlog(node: &Node) -> bool {
    let survey = node.survey();
    survey.catalog.jobs.values().any(|job| survey.shards(job).flatten().any(|status| status.is_behind))
}

/// The process's other threads count too, so the figure does not fall with the node's own load.
fn probe() -> Sample {
    let (threads, end) = (std::thread::available_parallelism().map_or(1, usize::from), Instant::now() + PROBE);
    let mut pace = 0.0;
    let cores = cores_used(|| {
        std::thread::scope(|scope| {
            for _ in 1..threads {
                // A thread that cannot start leaves its core out of the figure.
                let _ = std::thread::Builder::new().spawn_scoped(scope, || spin(end));
            }
            pace = spin(end);
        });
    });
    Sample { cores, pace }
}

fn spin(until: Instant) -> f64 {
    const ROUND: u64 = 100_000;
    let (started, mut steps, mut state) = (cpu_seconds(libc::CLOCK_THREAD_CPUTIME_ID), 0, 1_u64);
    while steps == 0 || Instant::now() < until {
        for _ in 0..ROUND {
            state = black_box(state.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(23) ^ 1);
        }
        steps += ROUND;
    }
    steps as f64 / 1e6 / (cpu_seconds(libc::CLOCK_THREAD_CPUTIME_ID) - started).max(1e-6)
}

fn cores_used(during: impl FnOnce()) -> f64 {
    let (started, before) = (Instant::now(), cpu_seconds(libc::CLOCK_PROCESS_CPUTIME_ID));
    during();
    (cpu_seconds(libc::CLOCK_PROCESS_CPUTIME_ID) - before) / started.elapsed().as_secs_f64().max(1e-6)
}

fn cpu_seconds(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
