//! What goes wrong, and when. Any number of faults may overlap, except those that destroy data: the cluster promises
//! to survive those on one node at a time.

use std::collections::BTreeMap;
use std::path::Path;

use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{random, random_range, random_ratio, rng};
use tracing::info;

use super::clock::{self, now_ms};
use super::coverage;
use super::machine::{Crash, Machine};
use super::network::Host;
use super::workload::Workload;
use super::world::{World, raft_address};

/// A file's magic and version. A flip there can read as a newer format, which is rightly refused and not repaired.
const FILE_HEADER_BYTES: usize = 8;
/// By then a silent node no longer counts as live.
const MISSED_AFTER_MS: u64 = 1500;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Crash,
    CrashAll,
    Ambush,
    Restart,
    Pause,
    ClockJump,
    Isolate,
    Split,
    Scatter,
    CutLink,
    Lag,
    ResetConnections,
    SilenceConnections,
    SlowDisk,
    FullDisk,
    FailedSync,
    FailedStoreSync,
    FlippedBit,
    Wipe,
    Resize,
}

const ALL: [Fault; 20] = {
    use Fault::*;
    [
        Crash,
        CrashAll,
        Ambush,
        Restart,
        Pause,
        ClockJump,
        Isolate,
        Split,
        Scatter,
        CutLink,
        Lag,
        ResetConnections,
        SilenceConnections,
        SlowDisk,
        FullDisk,
        FailedSync,
        FailedStoreSync,
        FlippedBit,
        Wipe,
        Resize,
    ]
};

pub(super) struct Faults {
    /// Most seeds leave out about half, so that the rest strike often enough to meet each other.
    kinds: Vec<Fault>,
    max_gap_ms: u64,
    founders: usize,
    /// The nodes on which a sync was made to fail while another had a flipped bit.
    second_disks: Vec<Host>,
}

/// Both shorter and longer than it takes to miss a node.
fn duration_ms() -> u64 {
    if random() { random_range(0..600) } else { random_range(600..4000) }
}

fn any_crash() -> Crash {
    if random() { Crash::Kill } else { Crash::PowerLoss }
}

fn crash(machine: &mut Machine, crash: Crash) {
    machine.downtime_ms = duration_ms();
    if random() { machine.crash(crash) } else { machine.crash_after(random_range(1..30), crash) }
}

impl Faults {
    pub(super) fn new(founders: Host, has_all: bool) -> Self {
        let mut kinds: Vec<_> = ALL.into_iter().filter(|_| has_all || random()).collect();
        kinds.push(Fault::Crash);
        let max_gap_ms = if has_all { 400 } else { [600, 1500, 3000][random_range(0..3)] };
        info!("== {founders} founders, and up to {max_gap_ms} ms between faults of {kinds:?}");
        Self { kinds, max_gap_ms, founders: founders as usize, second_disks: Vec::new() }
    }

    pub(super) fn run(&mut self, world: &mut World, workload: &mut Workload, duration_ms: u64) {
        let end_ms = now_ms() + duration_ms;
        while now_ms() < end_ms {
            world.run_for(random_range(0..self.max_gap_ms));
            workload.retire_removed_node(world);
            let fault = *self.kinds.choose(&mut rng()).expect("crashes are always in");
            self.strike(fault, world, workload);
        }
        world.run_for(random_range(0..self.max_gap_ms));
    }

    fn strike(&mut self, fault: Fault, world: &mut World, workload: &mut Workload) {
        let victim = random_range(0..world.machines.len());
        let may_lose_data = self.may_lose_data(world, workload, victim);
        let stays = |machine: &&Machine| !machine.is_leaving && machine.id() != world.machines[victim].id();
        let contact = world.machines.iter().filter(stays).choose(&mut rng()).map(|machine| raft_address(machine.id()));
        let nodes: Vec<_> = world.machines.iter().map(Machine::id).collect();
        let may_grow = self.founders > 1 && !workload.is_removing();
        let should_grow = may_grow && nodes.len() <= self.founders + usize::from(random_ratio(1, 4));
        let is_crowded = nodes.len() > self.founders + 2;
        let has_grown = world.last_node as usize > self.founders;
        let is_other_damaged = |(index, other): (usize, &Machine)| index != victim && other.disk.has_flipped_bit();
        if fault == Fault::FailedSync && world.machines.iter().enumerate().any(is_other_damaged) {
            self.second_disks.push(nodes[victim]);
        }
        let (machine, wires) = (&mut world.machines[victim], &world.wires);
        let (node, until_ms) = (machine.id(), now_ms() + duration_ms());
        info!("== {fault:?}, with node {node} and until {until_ms} ms where that applies");
        match fault {
            Fault::Crash => crash(machine, any_crash()),
            Fault::CrashAll => {
                let kind = any_crash();
                world.machines.iter_mut().for_each(|machine| crash(machine, kind));
            }
            Fault::Ambush => (0..3).for_each(|_| coverage::lay_ambush()),
            Fault::Restart => {
                machine.downtime_ms = duration_ms();
                machine.stop();
            }
            Fault::Pause => machine.paused_until_ms = until_ms,
            Fault::ClockJump => {
                let most_ms = if random() { 5000 } else { 3_600_000 };
                clock::jump(node, random_range(-most_ms..most_ms), until_ms);
            }
            // Clients still reach it, so a deposed leader has someone to mislead.
            Fault::Isolate => cut(world, &[node], &nodes, until_ms),
            Fault::Split => {
                let (left, right): (Vec<_>, Vec<_>) = nodes.into_iter().chain(workload.hosts()).partition(|_| random());
                cut(world, &left, &right, until_ms);
            }
            Fault::Scatter => {
                for from in &nodes {
                    nodes.iter().filter(|to| *to != from).for_each(|to| wires.cut(*from, *to, until_ms));
                }
                // Its contact cannot name the nodes that have joined before, and they cannot reach it for a while.
                if may_grow && has_grown && !is_crowded && until_ms > now_ms() + MISSED_AFTER_MS {
                    world.run_for(MISSED_AFTER_MS);
                    world.add_node(node);
                    let others: Vec<_> = nodes.into_iter().filter(|other| *other != node).collect();
                    cut(world, &[world.last_node], &others, until_ms + 3000);
                }
            }
            Fault::CutLink => cut(world, &[node], &[nodes[random_range(0..nodes.len())]], until_ms),
            Fault::Lag => wires.lag(node, until_ms, random_range(20..800)),
            Fault::ResetConnections | Fault::SilenceConnections => {
                let silently = fault == Fault::SilenceConnections;
                let broken: Vec<_> = (0..random_range(1..8)).filter_map(|_| wires.break_connection(silently)).collect();
                info!("== between {broken:?}");
            }
            Fault::SlowDisk => {
                machine.disk.set_max_delay_ms(random_range(20..1500));
                machine.disk_mends_at_ms = Some(until_ms);
            }
            Fault::FullDisk => {
                // Either within the broker's reserve, or with no room even for its own writes.
                machine.disk.set_free_bytes(if random() { 8 << 20 } else { random_range(0..4096) });
                machine.disk_mends_at_ms = Some(until_ms);
            }
            Fault::FailedSync => machine.disk.fail_sync_after(Some(random_range(0..10))),
            Fault::FailedStoreSync => machine.disk.fail_next_flush_of_store(true),
            Fault::FlippedBit if may_lose_data => {
                flip_bit(machine);
                // Start-up reads what a running node has no reason to.
                if random() {
                    crash(machine, any_crash());
                }
            }
            // One that has just been removed would join as a new node.
            Fault::Wipe if may_lose_data && !machine.is_leaving => {
                // The nodes that it was first told of may have left since.
                if has_grown {
                    (machine.settings.peers, machine.settings.join) = (BTreeMap::new(), contact);
                }
                machine.downtime_ms = duration_ms();
                machine.wipe(any_crash());
            }
            Fault::Resize if should_grow => world.add_node(node),
            Fault::Resize if may_lose_data && !workload.is_removing() => {
                let is_dead = random_ratio(1, 3);
                workload.remove_node(world, node, is_dead);
            }
            Fault::FlippedBit | Fault::Wipe | Fault::Resize => info!("== which must wait"),
        }
    }

    /// A failed sync can cost a replica. Beside a flipped bit elsewhere that is a majority, without which no progress is
    /// promised. This then mends the flipped bits, after which all must hold. It gives false in any other case.
    pub(super) fn mend_lost_majority(&self, world: &mut World) -> bool {
        let is_down = |machine: &Machine| machine.unreadiness().is_some_and(|reason| reason.contains("is damaged"));
        let mut struck = world.machines.iter().filter(|machine| self.second_disks.contains(&machine.id()));
        let has_lost_one =
            struck.any(|machine| is_down(machine) && machine.disk.was_harmed() && !machine.disk.has_flipped_bit());
        let damaged = world.machines.iter_mut().find(|machine| is_down(machine) && machine.disk.has_flipped_bit());
        let Some(machine) = damaged.filter(|_| has_lost_one) else { return false };
        info!("== a majority is lost, so the bits of node {} are flipped back", machine.id());
        machine.disk.flip_bits_back();
        machine.crash(Crash::Kill);
        machine.heal();
        true
    }

    /// A cluster that grew from one node may have topics with one copy.
    /// A flipped bit counts until it is repaired, as its node is ready only for not having noticed.
    fn may_lose_data(&self, world: &World, workload: &Workload, victim: usize) -> bool {
        let lacks_dead_node = workload.is_removing() && !world.machines.iter().any(|machine| machine.is_leaving);
        let mut others = world.machines.iter().enumerate().filter(|(index, _)| *index != victim);
        self.founders > 1
            && !lacks_dead_node
            && world.unready().is_empty()
            && others.all(|(_, other)| !other.disk.has_flipped_bit())
    }
}

/// Cuts the links between two sets of hosts, in one direction or in both.
fn cut(world: &World, left: &[Host], right: &[Host], until_ms: u64) {
    let (outward, inward) = [(true, true), (true, true), (true, false), (false, true)][random_range(0..4)];
    info!("== between {left:?} and {right:?}, outward {outward}, inward {inward}");
    for (near, far) in left.iter().flat_map(|near| right.iter().map(move |far| (*near, *far))) {
        if outward && near != far {
            world.wires.cut(near, far, until_ms);
        }
        if inward && near != far {
            world.wires.cut(far, near, until_ms);
        }
    }
}

/// Spares a log's last write, where damage cannot be told from a torn tail.
fn flip_bit(machine: &Machine) {
    let paths = machine.disk.paths();
    let is_segment = |path: &Path| path.extension().is_some_and(|extension| extension == "log");
    let in_partitions = paths.iter().filter(|path| path.starts_with(machine.settings.data_dir.join("partitions")));
    for path in in_partitions.sample(&mut rng(), 3) {
        let is_sealed = paths.iter().any(|other| is_segment(other) && other.parent() == path.parent() && other > path);
        if let Some(byte) = machine.disk.flip_bit(path, FILE_HEADER_BYTES, is_segment(path) && !is_sealed) {
            info!("== in byte {byte} of {}", path.display());
        }
    }
}
