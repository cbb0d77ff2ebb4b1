//! A cluster of broker processes, and `trift cluster` against it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::eventually;
use super::kafka::Kafka;
use super::process::{Port, Process, Server, trift};

pub(crate) struct Brokers {
    /// A client of the founders.
    pub(crate) kafka: Kafka,
    nodes: BTreeMap<i32, Server>,
    raft_ports: BTreeMap<i32, Port>,
}

impl Brokers {
    pub(crate) fn three() -> Self {
        Self::found(&[None; 3])
    }

    /// Starts a founder for each of `racks`, with ids from 1, and waits until all are ready.
    pub(crate) fn found(racks: &[Option<&str>]) -> Self {
        let raft_ports: BTreeMap<_, _> = (1..).zip(racks).map(|(id, _)| (id, Port::reserve())).collect();
        let peers: Vec<_> = raft_ports.iter().map(|(id, port)| format!("{id}={}", port.address())).collect();
        let mut nodes = BTreeMap::new();
        for ((&id, port), rack) in raft_ports.iter().zip(racks) {
            let mut flags = vec![format!("--peers={}", peers.join(","))];
            flags.extend(rack.map(|rack| format!("--rack={rack}")));
            nodes.insert(id, member(id, port, flags));
        }
        nodes.values_mut().for_each(Server::wait_until_ready);
        let addresses: Vec<_> = nodes.values().map(|node| node.kafka.address.as_str()).collect();
        Self { kafka: Kafka::new(&addresses.join(",")), nodes, raft_ports }
    }

    /// Adds node `id` through the member `through`, and waits until it is ready.
    pub(crate) fn join(&mut self, id: i32, through: i32) {
        let (mut node, port) = self.applicant(id, through);
        node.wait_until_ready();
        self.nodes.insert(id, node);
        self.raft_ports.insert(id, port);
    }

    /// A new process that asks the member `through` to be node `id`, and its Raft port.
    pub(crate) fn applicant(&self, id: i32, through: i32) -> (Server, Port) {
        let port = Port::reserve();
        (member(id, &port, vec![format!("--join={}", self.raft_ports[&through].address())]), port)
    }

    pub(crate) fn node(&mut self, id: i32) -> &mut Server {
        self.nodes.get_mut(&id).unwrap()
    }

    /// Starts `trift cluster` with these arguments.
    pub(crate) fn command(&self, arguments: &[&str]) -> Process {
        Process::spawn(trift(&["cluster"]).args(arguments).args(["--brokers", &self.kafka.address]))
    }

    /// The first status for which `wanted` holds.
    #[track_caller]
    pub(crate) fn await_status(&self, what: &str, wanted: impl Fn(&Status) -> bool) -> Status {
        eventually(what, || {
            let status = Status::parse(&self.command(&["status", "--output", "jsonl"]).expect_success());
            if wanted(&status) { Ok(status) } else { Err(status.0.to_string()) }
        })
    }

    pub(crate) fn controller(&self) -> i32 {
        let status = self.await_status("there is a controller", |status| status.0["controller"].is_i64());
        status.0["controller"].as_i64().unwrap() as i32
    }

    /// Waits until `ids` have every replica between them, and about the same numbers of replicas and of leaders.
    #[track_caller]
    pub(crate) fn await_even_shares(&self, ids: &[i32]) {
        self.await_status("the nodes have even shares", |status| {
            // Topics and the broker's own partitions may each leave a remainder.
            let is_even = |field| {
                let counts = || ids.iter().map(|&id| status.node(id)[field].as_i64().unwrap_or(0));
                counts().min() > Some(0) && counts().max().unwrap() - counts().min().unwrap() <= 2
            };
            status.is_healthy() && is_even("replicas") && is_even("leaders")
        });
    }
}

fn member(id: i32, raft: &Port, mut flags: Vec<String>) -> Server {
    flags.extend([format!("--node-id={id}"), format!("--raft-addr={}", raft.address())]);
    Server::spawn("broker", None, flags, &[])
}

/// What `trift cluster --output jsonl` prints.
pub(crate) struct Status(pub(crate) Value);

impl Status {
    pub(crate) fn parse(output: &str) -> Self {
        assert_eq!(output.lines().count(), 1, "{output}");
        Self(serde_json::from_str(output).unwrap())
    }

    /// Null for a node that is not listed.
    pub(crate) fn node(&self, id: i32) -> &Value {
        self.0["nodes"].as_array().unwrap().iter().find(|node| node["id"] == id).unwrap_or(&Value::Null)
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.0["leaderless"] == 0 && self.0["under_replicated"] == 0
    }
}
