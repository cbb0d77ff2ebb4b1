//! Checks the settings, and works out the addresses at which others reach this node.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use trift_config::broker::BrokerSettings;
use trift_config::broker::limits::MAX_PARTITIONS;

use trift_config::listener::ListenerSettings;

use crate::connection::Entrance;
use crate::error::StartError;
use crate::node::Endpoint;

fn refuse<T>(problem: impl Into<String>) -> Result<T, StartError> {
    Err(StartError::Setting(problem.into()))
}

fn parse(flag: &str, address: &str) -> Result<Endpoint, StartError> {
    Endpoint::parse(address).map_or_else(|| refuse(format!("{flag} is {address:?}: use HOST:PORT")), Ok)
}

pub(crate) fn check(settings: &BrokerSettings) -> Result<(), StartError> {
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
    let mut names = BTreeSet::from([""]);
    match settings.listeners.iter().find(|listener| !names.insert(&listener.name)) {
        Some(listener) => refuse(format!("each --listener needs a name of its own, which {:?} is not", listener.name)),
        None => Ok(()),
    }
}

pub(crate) fn entrance(listener: &ListenerSettings) -> Result<Entrance, StartError> {
    let flag = if listener.name.is_empty() { "--advertise" } else { "advertise in --listener" };
    let advertised = listener.advertise.as_ref().map(|address| parse(flag, address)).transpose()?;
    Ok(Entrance { name: listener.name.clone(), advertised, security: listener.security })
}

fn as_bound(address: SocketAddr) -> Endpoint {
    Endpoint { host: address.ip().to_canonical().to_string(), port: address.port() }
}

/// Where the other nodes reach this one, given where it listens for them.
pub(crate) fn for_peers(settings: &BrokerSettings, bound: SocketAddr) -> Result<Endpoint, StartError> {
    match (&settings.advertise_raft, settings.peers.get(&settings.node_id)) {
        (Some(address), _) => parse("--advertise-raft", address),
        (_, Some(address)) => parse("this node's entry in --peers", address),
        _ if bound.ip().is_unspecified() => {
            refuse(format!("other nodes cannot dial {bound}: say where they can, with --advertise-raft"))
        }
        _ => Ok(as_bound(bound)),
    }
}

/// Where the other nodes send a listener's clients. They cannot know which address a client would reach.
pub(crate) fn for_clients(entrance: &Entrance, bound: SocketAddr, for_peers: Option<&Endpoint>) -> Endpoint {
    match (&entrance.advertised, for_peers) {
        (Some(advertised), _) => advertised.clone(),
        (None, Some(raft)) if bound.ip().is_unspecified() => Endpoint { host: raft.host.clone(), port: bound.port() },
        (None, _) => as_bound(bound),
    }
}
