//! Looks at and changes brokers, topics and groups, over one connection to each broker.
//!
//! librdkafka needs a client for each group's offsets, fails a whole question for one partition without a leader, and
//! drops the reason for which a broker refuses a change.

mod groups;
mod layout;
mod topics;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::time::{Duration, Instant};

pub use self::groups::{Group, GroupOffset, Member};
pub use self::layout::{Broker, INTERNAL_PREFIX, Layout, Placement, Topic, is_internal_topic, is_topic_name};
pub use self::topics::Setting;
use crate::cluster::{Cluster, Context, Error, Result};
use crate::persist::PATIENCE;
use crate::wire::{Connection, Fields, Request, Verdict};

const PAUSE: Duration = Duration::from_millis(100);
/// The errors of a leader, a coordinator or a controller that is moving.
const PASSING: [i16; 9] = [5, 6, 7, 14, 15, 16, 41, 74, 78];

pub struct Inspector {
    cluster: Cluster,
    /// To one of the servers that were given. It answers whatever any broker can.
    first: Option<Connection>,
    /// As of the last layout.
    addresses: BTreeMap<i32, String>,
    connections: BTreeMap<i32, Connection>,
}

enum Failure {
    Passing(String),
    Lasting(String),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Passing(cause.to_string())
    }
}

type Attempt<T> = Result<T, Failure>;

fn check(verdict: Verdict) -> Attempt<()> {
    let failure = if PASSING.contains(&verdict.0) { Failure::Passing } else { Failure::Lasting };
    verdict.check().map_err(failure)
}

impl Inspector {
    /// Fails at once if no broker answers.
    pub fn connect(cluster: &Cluster) -> Result<Self> {
        let first = Some(Connection::to_any(cluster).to("connect")?);
        Ok(Self { cluster: cluster.clone(), first, addresses: BTreeMap::new(), connections: BTreeMap::new() })
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    fn ask_any<T>(&mut self, request: &Request, read: impl FnOnce(&mut Fields<'_>) -> Option<T>) -> Attempt<T> {
        let mut connection = self.first.take().map_or_else(|| Connection::to_any(&self.cluster), Ok)?;
        let answer = connection.call(request, read)?;
        self.first = Some(connection);
        Ok(answer)
    }

    fn ask<T>(&mut self, id: i32, request: &Request, read: impl FnOnce(&mut Fields<'_>) -> Option<T>) -> Attempt<T> {
        let address = self.addresses.get(&id).ok_or_else(|| Failure::Passing(format!("broker {id} is down")))?;
        let unreachable = |cause| Failure::Passing(format!("broker {id} at {address}: {cause}"));
        let mut connection = match self.connections.entry(id) {
            Entry::Occupied(open) => open.remove(),
            Entry::Vacant(_) => Connection::open_within(&self.cluster, address, PATIENCE).map_err(unreachable)?,
        };
        let answer = connection.call(request, read).map_err(unreachable)?;
        self.connections.insert(id, connection);
        Ok(answer)
    }

    /// Sits out an election. `action` completes "cannot …".
    fn persist<T>(&mut self, action: &str, mut attempt: impl FnMut(&mut Self) -> Attempt<T>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match attempt(self) {
                Ok(answer) => return Ok(answer),
                Err(Failure::Passing(_)) if Instant::now() < deadline => std::thread::sleep(PAUSE),
                Err(Failure::Passing(cause) | Failure::Lasting(cause)) => return Err(Error::new(action, cause)),
            }
        }
    }
}
