//! Checks the settings, and works out the addresses at which others reach this node.

use std::net::SocketAddr;

use trift_config::broker::BrokerSettings;
use trift_config::broker::limits::MAX_PARTITIONS;

use crate::error::StartError;
use crate::node::Endpoint;

fn refuse<T>(problem: impl Into<String>) -> Result<T, StartError> {
    Err(StartError::Setting(problem.into()))
}

fn parse(flag: &str, address: &str) -> Result<Endpoint, StartError> {
    Endpoint::parse(address).map_or_else(|| refuse(format!("{flag} is {address:?}: use HOST:PORT")), Ok)
}

/// Returns the address to advertise to clients, if one is set.
pub(crate) fn check(settings: &BrokerSettings) -> Result<Option<Endpoint>, StartError> {
    let BrokerSettings { node_id, default_partitions, peers, join, advertise_raft, .. } = settings;
    if *node_id < 0 {
        return refuse(format!("--node-id is {node_id}: it must not be negative"));
    }
    if !(1..=MAX_PARTITIONS as i32).contains(default_partitions) {
        return refuse(format!("the default partition count is {default_partitions}: use 1 to {MAX_PARTITIONS}"));
    }
    if settings.raft_addr.is_none() && (!peers.is_empty() || join.is_some() || advertise_raft.is_some()) {
        return refuse("a node of a cluster needs --raft-addr, where it listens for the others");
    }
    if !peers.is_empty() && join.is_some() {
        return refuse("give --peers to a node that founds a cluster, or --join to one that is added, and not both");
    }
    if !peers.is_empty() && !peers.contains_key(node_id) {
        return refuse(format!("--peers lacks this node, {node_id}: list it, or add it with --join instead"));
    }
    settings.advertise.as_ref().map(|address| parse("--advertise", address)).transpose()
}

/// What the other nodes are told: this one's address for clients, and its address for them.
pub(crate) fn announced(
    settings: &BrokerSettings,
    kafka: SocketAddr,
    raft: Option<SocketAddr>,
) -> Result<(Endpoint, String), StartError> {
    let bound = |address: SocketAddr| Endpoint { host: address.ip().to_canonical().to_string(), port: address.port() };
    let raft = match (raft, &settings.advertise_raft, settings.peers.get(&settings.node_id)) {
        (None, ..) => None,
        (_, Some(address), _) => Some(parse("--advertise-raft", address)?),
        (_, _, Some(address)) => Some(parse("this node's entry in --peers", address)?),
        (Some(address), ..) if address.ip().is_unspecified() => {
            return refuse(format!("other nodes cannot dial {address}: say where they can, with --advertise-raft"));
        }
        (Some(address), ..) => Some(bound(address)),
    };
    let kafka = match (&settings.advertise, &raft) {
        (Some(address), _) => parse("--advertise", address)?,
        (None, Some(raft)) if kafka.ip().is_unspecified() => Endpoint { host: raft.host.clone(), port: kafka.port() },
        (None, _) => bound(kafka),
    };
    Ok((kafka, raft.map(|raft| raft.to_string()).unwrap_or_default()))
}
