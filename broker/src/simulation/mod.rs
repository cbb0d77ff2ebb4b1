//! A whole cluster of real brokers, with clients and faults, in simulated time. `docs/simulation.md` explains it.
//!
//! Each seed runs in a process of its own, which is this test binary again. Tokio draws on a counter that all threads
//! share, so a seed would not replay beside other tests.

mod client;
mod clock;
pub(crate) mod coverage;
mod entropy;
mod faults;
mod history;
mod logging;
mod machine;
mod network;
mod ownership;
mod replicas;
mod scenario;
mod workload;
mod world;

use std::process::{Command, exit};
use std::time::Duration;
use std::{env, panic, thread};

const SEED: &str = "TRIFT_SIM_SEED";
const DRILL: (&str, &str) = ("TRIFT_SIM_DRILL", "1");
/// Has the transactional producers commit their offsets with OffsetCommit.
const OFFSETS_OUTSIDE: &str = "TRIFT_SIM_OFFSETS_OUTSIDE";
const QUICK_SEEDS: u64 = 4;

/// In real time. A task that spins or blocks keeps simulated time from moving, so no deadline there can catch it.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs one seed in this process, and ends the process at the first panic, whichever task it is in.
fn run_here(seed: u64) {
    panic::set_hook(Box::new(move |panic| {
        let (message, place) = (panic.payload_as_str().unwrap_or("a panic"), panic.location().expect("it has one"));
        println!("seed {seed} failed: {} {message} ({place})", logging::stamp());
        exit(1);
    }));
    thread::spawn(move || {
        thread::sleep(PATIENCE);
        println!("seed {seed} failed: a task spins or blocks");
        exit(1);
    });
    // A new thread has drawn no randomness yet.
    let simulation = thread::Builder::new().stack_size(64 << 20).spawn(move || {
        entropy::seed_this_thread(seed);
        logging::install();
        let summary = match env::var_os(DRILL.0) {
            Some(_) => scenario::run_drill(),
            None => scenario::run(seed),
        };
        println!("seed {seed} passed: {summary}");
    });
    simulation.unwrap().join().unwrap();
}

/// Runs one seed in a new process, and returns its verdict.
fn run(seed: u64, switches: &[(&str, &str)]) -> Result<String, String> {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "simulation::seeds_pass", "--nocapture"]).env(SEED, seed.to_string());
    let output = command.envs(switches.iter().copied()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    match text.find(&format!("seed {seed} passed")) {
        Some(start) if output.status.success() => Ok(text[start..].lines().next().unwrap().to_owned()),
        _ => Err(text),
    }
}

#[test]
fn seeds_pass() {
    if let Ok(seed) = env::var(SEED) {
        return run_here(seed.parse().expect("a seed is a number"));
    }
    for seed in 0..QUICK_SEEDS {
        if let Err(output) = run(seed, &[]) {
            panic!("{output}\nreplay it with: LOG=info broker/simulate 1 {seed}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    // A verdict ends with a hash of all packets.
    assert_eq!(run(QUICK_SEEDS, &[]).unwrap(), run(QUICK_SEEDS, &[]).unwrap());
}

/// The drill passes as it is, so nothing but the switch can be what fails it.
fn assert_caught(switch: (&str, &str), complaints: &[&str]) {
    let output = run(0, &[DRILL, switch]).expect_err("it went unnoticed");
    let verdict = output.lines().find(|line| line.contains("seed 0 failed: ")).unwrap_or_default();
    assert!(complaints.iter().any(|complaint| verdict.contains(complaint)), "{output}");
}

#[test]
fn the_drill_passes() {
    run(0, &[DRILL]).unwrap_or_else(|output| panic!("{output}"));
}

#[test]
fn a_skipped_fsync_is_caught() {
    assert_caught(("BREAK_TRIFT", "skip-fsync"), &[" lost "]);
}

#[test]
fn an_acknowledgement_before_the_majority_is_caught() {
    assert_caught(("BREAK_TRIFT", "ack-before-majority"), &[" lost "]);
}

#[test]
fn missing_deduplication_is_caught() {
    assert_caught(("BREAK_TRIFT", "no-deduplication"), &[" both at offset ", " out of order "]);
}

#[test]
fn offsets_outside_their_transaction_are_caught() {
    assert_caught((OFFSETS_OUTSIDE, "1"), &["but its offset shows Commit"]);
}
