//! A Kafka client that finds leaders and coordinators, times out, and retries the codes that real clients retry.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::seq::IteratorRandom;
use rand::{random_range, rng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::history::{History, Place, Topic};
use super::network::{Host, Interface};
use crate::api::{Api, end_txn, fetch, find_coordinator, metadata, produce, txn_offset_commit};
use crate::env::{Connection, Network};
use crate::wire::{ErrorCode, Reader, Wire, Writer};

/// What a request allows the broker. The client itself waits a little longer.
pub(super) const BROKER_TIMEOUT_MS: i32 = 1500;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);

/// The last version that names topics rather than their ids.
const FETCH_BY_NAME: i16 = 12;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Any,
    Leader(Place),
    Group(String),
    Transaction(String),
}

impl Target {
    pub(super) fn retries(&self, code: ErrorCode) -> bool {
        let codes: &[i16] = match self {
            Self::Any => &[5, 7, 14, 15, 41],
            Self::Leader(_) => &[3, 5, 6, 7, 19, 20, 56, 78],
            Self::Group(_) | Self::Transaction(_) => &[3, 7, 14, 15, 16, 51, 88],
        };
        codes.contains(&code.0)
    }
}

struct Link {
    connection: Connection,
    /// The newest leader epochs that Metadata has given on this connection.
    epochs: BTreeMap<Place, i32>,
}

/// A request that is stuck on a connection which its client has given up.
pub(super) struct Delayed<T> {
    connection: Connection,
    frame: Vec<u8>,
    api: &'static Api,
    version: i16,
    code_of: fn(&T) -> ErrorCode,
}

impl<T: Wire> Delayed<T> {
    /// Lets it arrive. `None` if it gets no answer.
    pub(super) async fn arrive(mut self) -> Option<ErrorCode> {
        self.connection.writer.write_all(&self.frame).await.ok()?;
        let answer = timeout(ANSWER_TIMEOUT, receive(&mut self.connection, self.api, self.version, 0)).await;
        Some((self.code_of)(&answer.ok()?.ok()?))
    }
}

pub(super) struct Client {
    pub(super) history: Arc<Mutex<History>>,
    /// Set when a request gets no answer. It may then still take effect, at any later time.
    pub(super) lost_an_answer: bool,
    /// Whether it speaks KIP-890: writes add their partitions, and each transaction has its own epoch.
    pub(super) ends_epochs: bool,
    host: Host,
    network: Interface,
    brokers: BTreeMap<i32, String>,
    routes: BTreeMap<Target, String>,
    links: BTreeMap<String, Link>,
}

pub(super) async fn pause(max_ms: u64) {
    sleep(Duration::from_millis(random_range(0..=max_ms))).await;
}

fn frame(api: &Api, version: i16, correlation_id: i32, request: &impl Wire) -> Vec<u8> {
    let mut writer = Writer::new(version, version >= api.flexible_from);
    let null_client_id = -1i16;
    api.key.encode(&mut writer);
    version.encode(&mut writer);
    correlation_id.encode(&mut writer);
    null_client_id.encode(&mut writer);
    writer.no_tagged_fields();
    request.encode(&mut writer);
    writer.into_frame().concat()
}

async fn receive<T: Wire>(connection: &mut Connection, api: &Api, version: i16, correlation_id: i32) -> io::Result<T> {
    let mut frame = vec![0; connection.reader.read_u32().await? as usize];
    connection.reader.read_exact(&mut frame).await?;
    let mut reader = Reader::new(frame.into(), version, version >= api.flexible_from);
    assert_eq!(i32::decode(&mut reader).unwrap(), correlation_id, "answers are out of order");
    reader.skip_tagged_fields().unwrap();
    Ok(T::decode(&mut reader).unwrap())
}

impl Client {
    pub(super) fn new(
        host: Host,
        network: Interface,
        brokers: BTreeMap<i32, String>,
        history: Arc<Mutex<History>>,
    ) -> Self {
        let (routes, links) = (BTreeMap::new(), BTreeMap::new());
        Self { history, lost_an_answer: false, ends_epochs: false, host, network, brokers, routes, links }
    }

    /// Repeats a request until its code is one that a client does not retry.
    pub(super) async fn call<T: Wire>(
        &mut self,
        target: &Target,
        api: &Api,
        request: &impl Wire,
        code_of: fn(&T) -> ErrorCode,
    ) -> Result<T, ErrorCode> {
        loop {
            if let Some(response) = self.send::<T>(target, api, std::slice::from_ref(request)).await.pop() {
                let code = code_of(&response);
                debug!("client {}: {} to {target:?} gets {}", self.host, api.name, code.0);
                if code == ErrorCode::NONE {
                    return Ok(response);
                } else if !target.retries(code) {
                    return Err(code);
                }
            }
            self.back_off(target).await;
        }
    }

    /// As `call`, for a request that has no reason to be refused.
    pub(super) async fn demand<T: Wire>(
        &mut self,
        target: &Target,
        api: &Api,
        request: &impl Wire,
        code_of: fn(&T) -> ErrorCode,
    ) -> T {
        let answer = self.call(target, api, request, code_of).await;
        answer.unwrap_or_else(|code| panic!("{} to {target:?} is refused with error {}", api.name, code.0))
    }

    pub(super) async fn back_off(&mut self, target: &Target) {
        self.routes.remove(target);
        sleep(Duration::from_millis(20)).await;
        pause(200).await;
    }

    /// Sends all of `requests` at once, and returns the answers that came.
    pub(super) async fn send<T: Wire>(&mut self, target: &Target, api: &Api, requests: &[impl Wire]) -> Vec<T> {
        let Some(address) = self.locate(target).await else { return Vec::new() };
        let Some(answers) = self.exchange(&address, api, requests).await else { return Vec::new() };
        self.lost_an_answer |= answers.len() < requests.len();
        answers
    }

    /// As if the request was sent and had timed out. What follows it goes on a new connection.
    pub(super) async fn delay<T>(
        &mut self,
        target: &Target,
        api: &'static Api,
        request: &impl Wire,
        code_of: fn(&T) -> ErrorCode,
    ) -> Option<Delayed<T>> {
        let (address, version) = (self.locate(target).await?, self.version_of(api));
        let connection = self.take_link(&address).await?.connection;
        Some(Delayed { connection, frame: frame(api, version, 0, request), api, version, code_of })
    }

    async fn take_link(&mut self, address: &str) -> Option<Link> {
        if let Some(link) = self.links.remove(address) {
            return Some(link);
        }
        let connection = timeout(CONNECT_TIMEOUT, self.network.connect(address)).await.ok()?.ok()?;
        Some(Link { connection, epochs: BTreeMap::new() })
    }

    fn version_of(&self, api: &Api) -> i16 {
        match api.key {
            key if key == fetch::API.key => FETCH_BY_NAME,
            key if key == produce::API.key && !self.ends_epochs => 11,
            key if [txn_offset_commit::API.key, end_txn::API.key].contains(&key) && !self.ends_epochs => 4,
            _ => *api.versions.end(),
        }
    }

    /// `None` if nothing was sent.
    async fn exchange<T: Wire>(&mut self, address: &str, api: &Api, requests: &[impl Wire]) -> Option<Vec<T>> {
        let version = self.version_of(api);
        let mut link = self.take_link(address).await?;
        let mut frames = Vec::new();
        for (correlation_id, request) in requests.iter().enumerate() {
            frames.extend(frame(api, version, correlation_id as i32, request));
        }
        let mut answers = Vec::new();
        let talk = async {
            link.connection.writer.write_all(&frames).await?;
            for correlation_id in 0..requests.len() as i32 {
                answers.push(receive(&mut link.connection, api, version, correlation_id).await?);
            }
            io::Result::Ok(())
        };
        match timeout(ANSWER_TIMEOUT, talk).await {
            Ok(Ok(())) => drop(self.links.insert(address.to_owned(), link)),
            failure => debug!("client {}: {} to {address} ends with {failure:?}", self.host, api.name),
        }
        Some(answers)
    }

    async fn locate(&mut self, target: &Target) -> Option<String> {
        if let Some(address) = self.routes.get(target) {
            return Some(address.clone());
        }
        let guide = self.brokers.values().choose(&mut rng())?.clone();
        let address = match target {
            Target::Any => guide,
            Target::Leader(place) => self.find_leader(&guide, *place).await?,
            Target::Group(key) => self.find_coordinator(&guide, 0, key).await?,
            Target::Transaction(key) => self.find_coordinator(&guide, 1, key).await?,
        };
        debug!("client {}: {target:?} is at {address}", self.host);
        self.routes.insert(target.clone(), address.clone());
        Some(address)
    }

    async fn find_leader(&mut self, guide: &str, place: Place) -> Option<String> {
        use metadata::*;
        let topics = Some(vec![TopicQuery { name: Some(place.topic.name()), ..Default::default() }]);
        let request = Request { topics, allow_creation: false, ..Default::default() };
        let response: Response = self.exchange(guide, &API, &[request]).await?.pop()?;
        self.brokers.extend(response.brokers.iter().map(|it| (it.id, format!("{}:{}", it.host, it.port))));
        if matches!(place.topic, Topic::Passing(id) if id != response.topics[0].id) {
            return None;
        }
        let partition = response.topics[0].partitions.iter().find(|it| it.index == place.index && it.leader >= 0)?;
        let (leader, epoch) = (partition.leader, partition.leader_epoch);
        self.history.lock().led(place, epoch, leader);
        let earlier = self.links.get_mut(guide)?.epochs.insert(place, epoch);
        assert!(earlier <= Some(epoch), "{guide} takes the leader epoch of {place:?} back from {earlier:?} to {epoch}");
        response.brokers.iter().any(|it| it.id == leader).then(|| self.brokers[&leader].clone())
    }

    async fn find_coordinator(&mut self, guide: &str, key_type: i8, key: &str) -> Option<String> {
        use find_coordinator::*;
        let request = Request { key_type, keys: vec![key.to_owned()], ..Default::default() };
        let response: Response = self.exchange(guide, &API, &[request]).await?.pop()?;
        let found = &response.coordinators[0];
        (found.error == ErrorCode::NONE).then(|| format!("{}:{}", found.host, found.port))
    }
}
