//! One run: form a cluster, work through faults, heal, and audit. A broken promise is a panic.
//!
//! All choices here and in the workload come from the thread's generator, which `entropy` has seeded.

use rand::{random_range, random_ratio};
use tracing::info;

use super::clock::{self, now_ms};
use super::faults::Faults;
use super::machine::{Crash, Machine};
use super::workload::Workload;
use super::world::World;
use super::{coverage, replicas};

const FAULTS_FOR_MS: u64 = 10_000;

/// How long a cluster without faults may take to be ready, and then again to serve every client.
const RECOVERY_MS: u64 = 30_000;

/// Returns a summary that ends with the trace's hash.
pub(super) fn run(seed: u64) -> String {
    let (founders, joiners) = match seed % 16 {
        3 => (1, random_range(1..=3)),
        6 => (3, 2),
        7 => (1, 0),
        11 | 15 => (5, 0),
        _ => (3, 0),
    };
    // Seven shares no factor with sixteen, so each kind of cluster has its turn.
    let has_all = seed % 7 == 1;
    coverage::shrink_some_thresholds();
    let mut world = World::new(founders, joiners);
    let mut faults = Faults::new(founders, has_all);
    let mut workload = Workload::start(&world);
    workload.add_variety(&world, has_all);
    // The rest meet their first faults while the cluster forms.
    if random_ratio(3, 4) {
        world.run_until(RECOVERY_MS, World::unready);
    }
    faults.run(&mut world, &mut workload, FAULTS_FOR_MS);

    info!("== healing");
    world.wires.heal();
    clock::end_jumps();
    coverage::lift_ambushes();
    if random_ratio(1, 4) {
        world.machines.iter_mut().for_each(|machine| machine.crash(Crash::PowerLoss));
    }
    world.machines.iter_mut().for_each(Machine::heal);
    world.run_until(RECOVERY_MS, |_| workload.unfinished_removal());
    workload.retire_removed_node(&mut world);
    if let stuck @ [_, ..] = &world.run_up_to(RECOVERY_MS, World::unready)[..] {
        assert!(faults.mend_lost_majority(&mut world), "still waiting after {RECOVERY_MS} ms for {}", stuck.join(", "));
        world.run_until(RECOVERY_MS, World::unready);
    }

    finish(&mut world, &workload);
    audit(&mut world, &mut workload)
}

/// Has just the faults that make a broken promise show: lost answers, leaders that are cut off, and after every
/// writer's last acknowledgement a power loss in which all three nodes keep only what they have synced.
pub(super) fn run_drill() -> String {
    const CUT_MS: u64 = 2200;
    let mut world = World::new(3, 0);
    let mut workload = Workload::start(&world);
    world.run_until(RECOVERY_MS, |_| workload.unwritten());
    world.run_until(RECOVERY_MS, World::unready);
    for (node, client) in (1..=3).flat_map(|node| workload.hosts().map(move |client| (node, client))) {
        world.wires.cut(node, client, now_ms() + CUT_MS);
    }
    world.run_for(CUT_MS + 1000);
    for other in [2, 3] {
        world.wires.cut(1, other, now_ms() + CUT_MS);
    }
    world.run_for(CUT_MS);
    world.run_until(RECOVERY_MS, World::unready);
    finish(&mut world, &workload);
    for machine in &mut world.machines {
        machine.disk.keep_only_synced();
        machine.crash(Crash::PowerLoss);
    }
    audit(&mut world, &mut workload)
}

fn finish(world: &mut World, workload: &Workload) {
    info!("== finishing");
    workload.finish();
    world.run_until(RECOVERY_MS, |_| workload.unfinished());
}

fn audit(world: &mut World, workload: &mut Workload) -> String {
    info!("== auditing");
    workload.audit(world);
    world.run_until(RECOVERY_MS, |_| workload.unfinished());
    world.run_until(RECOVERY_MS, replicas::unlike);
    world.run_until(RECOVERY_MS, World::unready);
    assert_eq!(coverage::false_alarm_ms(), None, "a node took sound files for damaged at that time");
    format!("{}, {}, {} ms, trace {:016x}", workload.summary(), coverage::summary(), now_ms(), world.wires.trace())
}
