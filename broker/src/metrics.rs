//! What the broker counts, for Prometheus.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::cluster::NodeState;
use crate::node::Node;
use crate::types::LogIndex;
use crate::wire::ErrorCode;

type ApiLabel = [(&'static str, &'static str); 1];

pub(crate) struct Timings {
    requests: Family<ApiLabel, Histogram>,
    pub(crate) syncs: Histogram,
}

impl Default for Timings {
    fn default() -> Self {
        let seconds = || Histogram::new([0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0]);
        Self { requests: Family::new_with_constructor(seconds), syncs: seconds() }
    }
}

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) requests: Family<ApiLabel, Counter>,
    request_errors: Family<[(&'static str, String); 2], Counter>,
    pub(crate) timings: Timings,
    pub(crate) connections: Gauge,
    pub(crate) dropped_connections: Counter,
    pub(crate) refused_connections: Counter,
    pub(crate) evicted_connections: Counter,
    pub(crate) failed_logins: Counter,
    pub(crate) partitions: Gauge,
    pub(crate) produced_records: Counter,
    pub(crate) produced_bytes: Counter,
    pub(crate) fetched_bytes: Counter,
    pub(crate) log_syncs: Counter,
    pub(crate) elections: Counter,
    pub(crate) leader_changes: Counter,
    pub(crate) handovers: Counter,
    pub(crate) member_changes: Counter,
    pub(crate) transfers: Counter,
    pub(crate) transferred_bytes: Counter,
    pub(crate) rebuilt_replicas: Counter,
    /// What the host process adds on the broker's own HTTP port.
    pub(crate) of_host: OnceLock<fn() -> String>,
}

impl Metrics {
    pub(crate) fn answered(&self, api: &'static str, took: Duration, error: ErrorCode) {
        self.timings.requests.get_or_create(&[("api", api)]).observe(took.as_secs_f64());
        if error != ErrorCode::NONE {
            self.request_errors.get_or_create(&[("api", api.to_owned()), ("code", error.0.to_string())]).inc();
        }
    }

    /// The text format without its closing `# EOF`, so that a host process can add its own metrics.
    pub(crate) fn text(&self, node: Option<&Node>) -> String {
        let mut registry = Registry::with_prefix("trift_broker");
        registry.register("requests", "Requests received, by API", self.requests.clone());
        registry.register("request_errors", "Responses with an error, by API and code", self.request_errors.clone());
        registry.register("request_seconds", "Time from a request to its response", self.timings.requests.clone());
        registry.register("connections", "Open client connections", self.connections.clone());
        registry.register(
            "dropped_connections",
            "Connections closed for a bad request",
            self.dropped_connections.clone(),
        );
        registry.register("refused_connections", "Connections beyond the limit", self.refused_connections.clone());
        registry.register(
            "evicted_connections",
            "Connections closed for others' sake",
            self.evicted_connections.clone(),
        );
        registry.register("failed_logins", "SASL logins that were refused", self.failed_logins.clone());
        registry.register("partitions", "Partitions on this node, internal ones included", self.partitions.clone());
        registry.register("produced_records", "Records accepted from producers", self.produced_records.clone());
        registry.register("produced_bytes", "Bytes of batches accepted from producers", self.produced_bytes.clone());
        registry.register("fetched_bytes", "Bytes of batches sent to consumers", self.fetched_bytes.clone());
        registry.register("log_syncs", "Syncs of appended entries", self.log_syncs.clone());
        registry.register("log_sync_seconds", "Time to write and sync appended entries", self.timings.syncs.clone());
        registry.register(
            "leader_changes",
            "Times that this node began to lead a partition",
            self.leader_changes.clone(),
        );
        registry.register("elections", "Elections that this node has called", self.elections.clone());
        registry.register("handovers", "Leaderships given to another node", self.handovers.clone());
        registry.register("member_changes", "Changes of members made as leader", self.member_changes.clone());
        registry.register("transfers", "Finished transfers of segments to replicas", self.transfers.clone());
        registry.register("transferred_bytes", "Bytes of segments sent to replicas", self.transferred_bytes.clone());
        registry.register("rebuilt_replicas", "Damaged replicas fetched anew", self.rebuilt_replicas.clone());
        let is_ready = node.is_some_and(|node| node.unready().is_empty());
        gauge(&mut registry, "ready", "1 while /readyz answers 200", u8::from(is_ready).into());
        if let Some(node) = node {
            describe_node(&mut registry, node);
            // Until then it knows the cluster only as it once was.
            if node.topics.is_current() {
                describe_cluster(&mut registry, node);
            }
        }
        let mut text = String::new();
        encode_registry(&mut text, &registry).expect("writing to a string cannot fail");
        text
    }
}

fn gauge(registry: &mut Registry, name: &str, help: &str, value: f64) {
    let gauge = Gauge::<f64, AtomicU64>::default();
    gauge.set(value);
    registry.register(name, help, gauge);
}

fn describe_node(registry: &mut Registry, node: &Node) {
    let replicas = node.replicas.running();
    let led = replicas.iter().filter(|(_, replica)| replica.reign().is_some()).count();
    gauge(registry, "led_partitions", "Partitions that this node leads", led as f64);
    let bytes: u64 = replicas.iter().map(|(_, replica)| replica.log().bytes_from(LogIndex(0))).sum();
    gauge(registry, "log_bytes", "The size of this node's replicas", bytes as f64);
    if let Some(free) = node.free_bytes() {
        gauge(registry, "disk_free_bytes", "Room left on the data folder's file system", free as f64);
    }
    let age = node.transactions.oldest_open().as_secs_f64();
    gauge(registry, "oldest_transaction_seconds", "The age of the oldest open transaction coordinated here", age);
}

fn describe_cluster(registry: &mut Registry, node: &Node) {
    let (liveness, mut members) = (&node.peers.liveness, node.topics.nodes());
    members.retain(|member| member.state != NodeState::Removed);
    let live = members.iter().filter(|member| liveness.is_live(member.info.id.node)).count();
    gauge(registry, "nodes", "Members of the cluster", members.len() as f64);
    gauge(registry, "live_nodes", "Members that this node is in touch with, itself included", live as f64);
    let (mut leaderless, mut under_replicated) = (0, 0);
    for topic in node.topics.all_with_internal() {
        for (id, placement) in topic.partitions().zip(&topic.placements) {
            let claim = liveness.claimant(id).map(|(_, claim)| claim);
            leaderless += i32::from(claim.is_none());
            under_replicated += i32::from(!claim.is_some_and(|claim| placement.is_met_by(&claim)));
        }
    }
    gauge(registry, "leaderless_partitions", "The cluster's partitions without a leader", leaderless.into());
    gauge(registry, "under_replicated_partitions", "Those with a replica that is not in sync", under_replicated.into());
}
