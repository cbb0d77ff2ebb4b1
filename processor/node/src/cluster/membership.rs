//! Keeps the node in the processors' group.

use std::fs;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use trift_client::{GroupMember, PROCESSORS_GROUP};
use trift_config::processor::ProcessorSettings;

use crate::catalog::NodeId;
use crate::node::Node;
use crate::worker::Stop;

/// A tenth of the shortest session. It is also how soon a node hears that another has gone.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(200);
/// A broker's failover is over before anyone need read of it.
const QUIET_FAILURE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) id: NodeId,
    /// Of its HTTP port.
    pub(crate) address: String,
    pub(crate) cores: usize,
}

pub(crate) struct Membership {
    advertised: Option<String>,
    bound: SocketAddr,
    /// A broker's address, kept so that no heartbeat waits for a name to be resolved.
    landmark: Option<SocketAddr>,
    /// This node's address on the way there, when it last joined.
    facing: Option<IpAddr>,
    /// Holds the member id of the last process in this folder. The folder's lock shows that one to be dead.
    id_file: PathBuf,
}

impl Membership {
    pub(crate) fn new(settings: &ProcessorSettings, bound: SocketAddr) -> Self {
        let id_file = settings.data_dir.join("member");
        Self { advertised: settings.advertise_http.clone(), bound, landmark: None, facing: None, id_file }
    }

    pub(crate) fn keep(mut self, node: &Node, stop: &Stop) {
        let mut member = GroupMember::new(&node.control.cluster, PROCESSORS_GROUP);
        let (mut predecessor, mut is_member) = (fs::read_to_string(&self.id_file).ok(), false);
        let mut quiet_until = Instant::now() + QUIET_FAILURE;
        while !stop.is_asked() {
            let asked = Instant::now();
            let outcome = match &predecessor {
                Some(id) if !id.is_empty() && id.len() < 256 => {
                    member.dismiss(id).map(|()| false).map_err(Into::into).inspect(|_| predecessor = None)
                }
                _ if is_member && !self.has_moved() => member.heartbeat().map_err(Into::into),
                _ => self.join(node, &mut member),
            };
            match outcome {
                Ok(joined) => {
                    (is_member, quiet_until) = (joined, Instant::now() + QUIET_FAILURE);
                    node.peers.confirm(joined.then_some(asked));
                    stop.sleep(if joined { HEARTBEAT_INTERVAL } else { Duration::from_millis(10) });
                }
                Err(error) => {
                    if asked > quiet_until {
                        tracing::warn!("{error:#}");
                        quiet_until = Instant::now() + QUIET_FAILURE;
                    }
                    stop.sleep(HEARTBEAT_INTERVAL / 2);
                }
            }
        }
        let id = member.id().to_owned();
        if let Err(error) = member.dismiss(&id) {
            tracing::debug!("{error}");
        }
    }

    fn join(&mut self, node: &Node, member: &mut GroupMember) -> Result<bool> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let own = Member { id: node.peers.own_id, address: self.address(node.control.cluster.servers()), cores };
        let Some(roster) = member.join(&serde_json::to_vec(&own)?)? else { return Ok(false) };
        // Without the file a restart only waits out one session.
        let _ = fs::write(&self.id_file, member.id());
        let mut members = Vec::<Member>::new();
        for member in roster.profiles.iter().filter_map(|profile| serde_json::from_slice::<Member>(profile).ok()) {
            // A join whose answer was lost leaves a twin for one session.
            if members.iter().all(|other| other.id != member.id) {
                members.push(member);
            }
        }
        node.peers.set_members(members);
        Ok(true)
    }

    /// A port that listens on every address is reached at the one that faces the brokers.
    fn address(&mut self, brokers: &str) -> String {
        if let Some(advertised) = &self.advertised {
            return advertised.clone();
        }
        if self.bound.ip().is_unspecified() {
            let known = self.landmark.and_then(|landmark| self.route_to(landmark));
            let route = known.or_else(|| brokers.split(',').find_map(|broker| self.route_to(broker)));
            (self.facing, self.landmark) = (route.map(|(own, _)| own), route.map(|(_, it)| it).or(self.landmark));
        }
        SocketAddr::new(self.facing.unwrap_or(self.bound.ip()).to_canonical(), self.bound.port()).to_string()
    }

    /// As a container does that is put back on its network.
    fn has_moved(&self) -> bool {
        self.landmark.and_then(|landmark| self.route_to(landmark)).is_some_and(|(own, _)| Some(own) != self.facing)
    }

    /// Both ends. It sends nothing.
    fn route_to(&self, broker: impl ToSocketAddrs) -> Option<(IpAddr, SocketAddr)> {
        let socket = UdpSocket::bind((self.bound.ip(), 0)).ok()?;
        socket.connect(broker).ok()?;
        Some((socket.local_addr().ok()?.ip(), socket.peer_addr().ok()?))
    }
}
