//! The machines, the clients' process and the network between them, stepped together.

use std::collections::BTreeMap;

use tracing::info;
use trift_config::broker::BrokerSettings;

use super::clock::{self, now_ms};
use super::machine::{Machine, Process};
use super::network::{Host, Wires, address};

pub(super) const KAFKA_PORT: u16 = 9092;
const RAFT_PORT: u16 = 9093;

pub(super) struct World {
    pub(super) wires: Wires,
    pub(super) machines: Vec<Machine>,
    pub(super) clients: Process,
    pub(super) last_node: Host,
    has_racks: bool,
}

pub(super) fn raft_address(node: Host) -> String {
    address(node, RAFT_PORT).to_string()
}

impl World {
    /// The founders have the ids from 1. The joiners start with them, and a single node has no Raft port.
    pub(super) fn new(founders: Host, joiners: Host) -> Self {
        let (wires, has_racks) = (Wires::new(rand::random()), rand::random_ratio(1, 4));
        let mut world = Self { wires, machines: Vec::new(), clients: Process::new(), has_racks, last_node: founders };
        let peers: BTreeMap<_, _> = (1..=founders).map(|node| (node, raft_address(node))).collect();
        for node in 1..=founders {
            let settings = match founders {
                1 if joiners == 0 => BrokerSettings { raft_addr: None, ..world.settings(node) },
                1 => world.settings(node),
                _ => BrokerSettings { peers: peers.clone(), ..world.settings(node) },
            };
            world.machines.push(Machine::new(settings, world.wires.clone()));
        }
        (0..joiners).for_each(|_| world.add_node(1));
        world
    }

    pub(super) fn add_node(&mut self, contact: Host) {
        self.last_node += 1;
        info!("== node {} joins through node {contact}", self.last_node);
        let settings = BrokerSettings { join: Some(raft_address(contact)), ..self.settings(self.last_node) };
        self.machines.push(Machine::new(settings, self.wires.clone()));
    }

    fn settings(&self, node: Host) -> BrokerSettings {
        BrokerSettings {
            node_id: node,
            data_dir: "data".into(),
            kafka_addr: address(node, KAFKA_PORT).to_string(),
            raft_addr: Some(raft_address(node)),
            http_addr: None,
            rack: self.has_racks.then(|| format!("rack-{}", node % 3)),
            ..BrokerSettings::default()
        }
    }

    fn tick(&mut self) {
        clock::tick();
        self.wires.deliver();
        self.machines.iter_mut().for_each(Machine::step);
        self.clients.step();
    }

    pub(super) fn run_for(&mut self, duration_ms: u64) {
        let end_ms = now_ms() + duration_ms;
        while now_ms() < end_ms {
            self.tick();
        }
    }

    /// Runs until `awaited` names nothing, and fails if that takes longer than `limit_ms`.
    pub(super) fn run_until(&mut self, limit_ms: u64, awaited: impl Fn(&Self) -> Vec<String>) {
        let awaited = self.run_up_to(limit_ms, awaited);
        assert!(awaited.is_empty(), "still waiting after {limit_ms} ms for {}", awaited.join(", "));
    }

    /// The same, but it gives what is still awaited then.
    pub(super) fn run_up_to(&mut self, limit_ms: u64, awaited: impl Fn(&Self) -> Vec<String>) -> Vec<String> {
        let deadline_ms = now_ms() + limit_ms;
        loop {
            let awaited = awaited(self);
            if awaited.is_empty() || now_ms() >= deadline_ms {
                return awaited;
            }
            self.run_for(20);
        }
    }

    pub(super) fn unready(&self) -> Vec<String> {
        let reason = |machine: &Machine| Some(format!("node {} ({})", machine.id(), machine.unreadiness()?));
        self.machines.iter().filter_map(reason).collect()
    }
}
