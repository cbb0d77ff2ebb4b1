//! Finds which broker leads a partition, or coordinates a transactional id.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{Connection, FIND_COORDINATOR, Fields, METADATA, Request, address, code};
use crate::cluster::Cluster;

/// Any other broker can answer too, so a silent one is not given long.
const PATIENCE: Duration = Duration::from_secs(3);
/// For so long a broker that has failed is asked last.
const SUSPICION: Duration = Duration::from_secs(10);

const WITH_EPOCHS: i16 = 7;
const WITH_TOPIC_IDS: i16 = 10;

/// Zeros where the brokers have none.
pub(crate) type TopicId = [u8; 16];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Leader {
    pub(crate) address: String,
    pub(crate) epoch: i32,
}

pub(crate) struct TopicRoutes {
    pub(crate) error: i16,
    pub(crate) id: TopicId,
    /// By partition.
    pub(crate) leaders: BTreeMap<i32, Option<Leader>>,
}

pub(crate) struct Directory {
    cluster: Cluster,
    stop: Arc<AtomicBool>,
    /// The given servers and those that they have named. They take turns, as one may be behind or cut off.
    servers: VecDeque<String>,
    suspected_since: BTreeMap<String, Instant>,
}

impl Directory {
    pub(crate) fn new(cluster: &Cluster, stop: Arc<AtomicBool>) -> Self {
        let servers = given_servers(cluster).map(str::to_owned).collect();
        Self { cluster: cluster.clone(), stop, servers, suspected_since: BTreeMap::new() }
    }

    pub(crate) fn suspect(&mut self, address: &str) {
        self.suspected_since.insert(address.to_owned(), Instant::now());
    }

    /// It creates none of them.
    pub(crate) fn topics(&mut self, names: &[&str]) -> io::Result<BTreeMap<String, TopicRoutes>> {
        let (brokers, topics) = self.ask(|broker| {
            let (has_ids, may_create) = (broker.speaks(METADATA, WITH_TOPIC_IDS)?, 0);
            let request = match has_ids {
                true => Request::flexible(METADATA, WITH_TOPIC_IDS)
                    .list(names.iter(), |request, name| request.raw(&TopicId::default()).string(*name))
                    .raw(&[may_create, 0, 0]),
                false => Request::plain(METADATA, WITH_EPOCHS)
                    .list(names.iter(), |request, name| request.string(*name))
                    .raw(&[may_create]),
            };
            broker.call(&request.end(), |fields| read_metadata(fields, has_ids))
        })?;
        self.servers.retain(|server| brokers.contains(server) || given_servers(&self.cluster).any(|it| it == server));
        for broker in brokers {
            if !self.servers.contains(&broker) {
                self.servers.push_back(broker);
            }
        }
        Ok(topics)
    }

    /// Its address, or an error code.
    pub(crate) fn coordinator(&mut self, transactional_id: &str) -> io::Result<Result<String, i16>> {
        const OF_TRANSACTIONS: i8 = 1;
        let request = Request::plain(FIND_COORDINATOR, 1).string(transactional_id).i8(OF_TRANSACTIONS);
        self.ask(|broker| {
            broker.call(&request, |fields| {
                let (_throttle, verdict, _node) = (fields.i32()?, fields.verdict()?, fields.i32()?);
                Some(if verdict.0 == code::NONE {
                    Ok(address(&fields.string()?, fields.i32()?))
                } else {
                    Err(verdict.0)
                })
            })
        })
    }

    /// It fails with `PermissionDenied` if none answers, and one has refused this client. Questions are rare and go to
    /// the servers by turns, so no connection is kept.
    fn ask<T>(&mut self, question: impl Fn(&mut Connection) -> io::Result<T>) -> io::Result<T> {
        self.suspected_since.retain(|_, since| since.elapsed() < SUSPICION);
        self.servers.rotate_left(1);
        let mut servers = Vec::from(self.servers.clone());
        servers.sort_by_key(|server| self.suspected_since.get(server).copied());
        let (mut failures, mut kind) = (Vec::new(), io::ErrorKind::Other);
        for server in servers {
            let opened = Connection::open_until(&self.cluster, &server, PATIENCE, self.stop.clone());
            match opened.and_then(|mut broker| question(&mut broker)) {
                Ok(answer) => return Ok(answer),
                Err(cause) => {
                    if cause.kind() == io::ErrorKind::PermissionDenied {
                        kind = cause.kind();
                    }
                    failures.push(format!("{server}: {cause}"));
                }
            }
            self.suspect(&server);
            if self.stop.load(Ordering::Relaxed) {
                break;
            }
        }
        Err(io::Error::new(kind, format!("no broker answers ({})", failures.join("; "))))
    }
}

fn given_servers(cluster: &Cluster) -> impl Iterator<Item = &str> {
    cluster.servers().split(',').map(str::trim)
}

/// The brokers' addresses, and the topics.
fn read_metadata(fields: &mut Fields<'_>, has_ids: bool) -> Option<(Vec<String>, BTreeMap<String, TopicRoutes>)> {
    let _throttle = fields.i32()?;
    let brokers = BTreeMap::from_iter(fields.list(|broker| {
        let (id, host, port, _rack) = (broker.i32()?, broker.string()?, broker.i32()?, broker.nullable_string()?);
        Some((id, address(&host, port)))
    })?);
    let (_cluster_id, _controller) = (fields.nullable_string()?, fields.i32()?);
    let topics = fields.list(|topic| {
        let (error, name) = (topic.i16()?, topic.string()?);
        let (id, _is_internal) = (if has_ids { topic.take()? } else { TopicId::default() }, topic.i8()?);
        let leaders = topic.list(|partition| {
            let (_error, index, leader, epoch) =
                (partition.i16()?, partition.i32()?, partition.i32()?, partition.i32()?);
            for _replicas_in_sync_and_offline in 0..3 {
                partition.values(Fields::i32)?;
            }
            Some((index, brokers.get(&leader).map(|address| Leader { address: address.clone(), epoch })))
        })?;
        if has_ids {
            let _operations = topic.i32()?;
        }
        Some((name, TopicRoutes { error, id, leaders: leaders.into_iter().collect() }))
    })?;
    Some((brokers.into_values().collect(), topics.into_iter().collect()))
}
