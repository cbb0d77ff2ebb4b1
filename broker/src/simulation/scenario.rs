//! One run: form a cluster, work through faults, heal, and audit. A broken promise is a panic.
//!
//! All choices here and in the workload come from the thread's generator, which `entropy` has seeded.

use rand::{random_range, random_ratio};
use tracing::info;

use super::clock::now_ms;
use super::coverage;
use super::faults::Faults;
use super::machine::{Crash, Machine};
use super::workload::Workload;
use super::world::World;

const FAULTS_FOR_MS: u64 = 10_000;

/// How long a cluster without faults may take to be ready, and then again to serve every client.
const RECOVERY_MS: u64 = 30_000;

/// Returns a summary that ends with the trace's hash.
pub(super) fn run(seed: u64, skips_fsync: bool) -> String {
    let (founders, joiners) = match seed % 16 {
        3 => (1, random_range(1..=3)),
        6 => (3, 2),
        7 => (1, 0),
        11 | 15 => (5, 0),
        _ => (3, 0),
    };
    let mut world = World::new(founders, joiners);
    let mut faults = Faults::new(founders);
    let mut workload = Workload::start(&world);
    // The rest meet their first faults while the cluster forms.
    if skips_fsync || random_ratio(3, 4) {
        world.run_until(RECOVERY_MS, World::unready);
    }
    if skips_fsync {
        world.machines.iter().for_each(|machine| machine.disk.ignore_syncs());
    }
    faults.run(&mut world, &mut workload, FAULTS_FOR_MS);

    info!("== healing");
    world.wires.heal();
    if random_ratio(1, 4) {
        world.machines.iter_mut().for_each(|machine| machine.crash(Crash::PowerLoss));
    }
    world.machines.iter_mut().for_each(Machine::heal);
    world.run_until(RECOVERY_MS, |_| workload.unfinished_removal());
    workload.retire_removed_node(&mut world);
    world.run_until(RECOVERY_MS, World::unready);

    info!("== finishing");
    workload.finish();
    world.run_until(RECOVERY_MS, |_| workload.unfinished());
    info!("== auditing");
    workload.audit(&world);
    world.run_until(RECOVERY_MS, |_| workload.unfinished());
    world.run_until(RECOVERY_MS, World::unready);
    format!("{}, {}, {} ms, trace {:016x}", workload.summary(), coverage::summary(), now_ms(), world.wires.trace())
}
