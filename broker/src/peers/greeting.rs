//! The first exchange on every connection between nodes, which keeps strangers out.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::frame::{self, Unsent, malformed};
use super::{Lane, Peers};
use crate::env::Connection;
use crate::node::Endpoint;
use crate::security::SECRET_PREAMBLE;
use crate::types::{ReplicaId, Uuid};

/// Its last byte is the version of all messages between nodes.
const PREAMBLE: [u8; 8] = *b"TRIFTPR\x02";
const MAX_GREETING_BYTES: usize = 1 << 20;
pub(super) const GREETING_TIMEOUT: Duration = Duration::from_secs(2);

/// What a node says about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeInfo {
    /// Its incarnation is as old as the data folder.
    pub(crate) id: ReplicaId,
    pub(crate) kafka: Endpoint,
    /// Its further listeners, by name.
    pub(crate) listeners: BTreeMap<String, Endpoint>,
    /// Empty for a node that stands alone.
    pub(crate) raft_addr: String,
    pub(crate) rack: Option<String>,
}

/// What is fixed when a cluster is founded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Charter {
    pub(crate) cluster: Uuid,
    /// In order of id.
    pub(crate) founders: Vec<NodeInfo>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub(super) from: NodeInfo,
    /// Differs from run to run, as a node can restart faster than it is missed.
    pub(super) boot: u64,
    /// The cluster, the node and the lane that the connection is for. `None` only asks who is there.
    pub(super) purpose: Option<(Uuid, i32, Lane)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Welcome {
    pub(crate) from: NodeInfo,
    pub(super) boot: u64,
    pub(crate) charter: Option<Charter>,
    /// The addresses of the nodes that it hears.
    pub(crate) directory: BTreeMap<i32, String>,
    /// Where another running node already has the caller's id.
    pub(crate) id_taken_at: Option<String>,
}

async fn send(connection: &mut Connection, message: &impl Serialize) -> io::Result<()> {
    connection.writer.write_all(&[PREAMBLE.as_slice(), &Unsent::new(message).numbered(0)].concat()).await?;
    connection.writer.flush().await
}

async fn receive<T: DeserializeOwned>(connection: &mut Connection) -> io::Result<T> {
    let mut preamble = [0; PREAMBLE.len()];
    connection.reader.read_exact(&mut preamble).await?;
    if preamble == SECRET_PREAMBLE {
        return Err(malformed("it asks for a cluster secret: give all nodes the same --cluster-secret-file"));
    }
    if preamble[..7] != PREAMBLE[..7] {
        return Err(malformed("it does not speak the protocol between brokers"));
    }
    if preamble != PREAMBLE {
        return Err(malformed(format!("it speaks version {}, and this build {}", preamble[7], PREAMBLE[7])));
    }
    frame::decode(&frame::read(&mut connection.reader, MAX_GREETING_BYTES).await?.1)
}

impl Peers {
    /// Asks who listens at `address`.
    pub(crate) async fn inquire(&self, address: &str) -> io::Result<Welcome> {
        Ok(self.greet(address, None).await?.1)
    }

    /// Dials the nodes that its acquaintances hear now, and may not have heard when they were greeted.
    pub(crate) async fn ask_around(&self) {
        for info in self.liveness.nodes().into_iter().filter(|info| info.id != self.me.id) {
            if let Ok(welcome) = self.inquire(&info.raft_addr).await
                && welcome.from.id == info.id
            {
                rare!(
                    NodeFoundByAsking,
                    welcome.directory.keys().any(|&it| it != self.id() && self.link(it).is_none())
                );
                self.learn_from(welcome);
            }
        }
    }

    pub(super) fn learn_from(&self, welcome: Welcome) {
        welcome.directory.into_iter().for_each(|(node, address)| self.learn(node, address));
    }

    pub(super) async fn greet(
        &self,
        address: &str,
        purpose: Option<(Uuid, i32, Lane)>,
    ) -> io::Result<(Connection, Welcome)> {
        let greeted = timeout(GREETING_TIMEOUT, async {
            let mut connection = self.guard.dialled(self.network.connect(address).await?, address).await?;
            send(&mut connection, &Hello { from: self.me.clone(), boot: self.boot, purpose }).await?;
            let welcome = receive(&mut connection).await?;
            Ok((connection, welcome))
        });
        greeted.await?
    }

    /// Answers a caller. Returns its greeting if the connection is to stay.
    pub(super) async fn welcome(&self, connection: &mut Connection) -> io::Result<Option<(Hello, Lane)>> {
        let hello: Hello = receive(connection).await?;
        let holder = self.liveness.info(hello.from.id.node).map(|holder| holder.raft_addr);
        let id_taken_at = holder.filter(|address| *address != hello.from.raft_addr);
        let charter = self.charter.get().cloned();
        let ours = charter.as_ref().map(|charter| (charter.cluster, self.me.id.node));
        let accepted = hello.purpose.filter(|(cluster, node, _)| Some((*cluster, *node)) == ours);
        let lane = accepted.filter(|_| id_taken_at.is_none()).map(|(.., lane)| lane);
        let directory = self.liveness.nodes().into_iter().map(|info| (info.id.node, info.raft_addr)).collect();
        send(connection, &Welcome { from: self.me.clone(), boot: self.boot, charter, directory, id_taken_at }).await?;
        Ok(lane.map(|lane| (hello, lane)))
    }
}
