//! What the broker counts, for Prometheus.

use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) requests: Family<[(&'static str, &'static str); 1], Counter>,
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
    pub(crate) handovers: Counter,
    pub(crate) member_changes: Counter,
    pub(crate) transfers: Counter,
    pub(crate) transferred_bytes: Counter,
    pub(crate) rebuilt_replicas: Counter,
}

impl Metrics {
    /// The text format without its closing `# EOF`, so that a host process can add its own metrics.
    pub(crate) fn text(&self) -> String {
        let mut registry = Registry::with_prefix("trift_broker");
        registry.register("requests", "Requests received, by API", self.requests.clone());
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
        registry.register("elections", "Elections that this node has called", self.elections.clone());
        registry.register("handovers", "Leaderships given to another node", self.handovers.clone());
        registry.register("member_changes", "Changes of members made as leader", self.member_changes.clone());
        registry.register("transfers", "Finished transfers of segments to replicas", self.transfers.clone());
        registry.register("transferred_bytes", "Bytes of segments sent to replicas", self.transferred_bytes.clone());
        registry.register("rebuilt_replicas", "Damaged replicas fetched anew", self.rebuilt_replicas.clone());
        let mut text = String::new();
        encode_registry(&mut text, &registry).expect("writing to a string cannot fail");
        text
    }
}
