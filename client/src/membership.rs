//! A member of a classic group that assigns nothing: the group only tells who is alive, and picks a leader.
//!
//! librdkafka joins groups only as a consumer, and gives its leader no say, so this speaks the protocol itself.

use std::time::{Duration, Instant};

use crate::cluster::{Cluster, Context, Error, Result};
use crate::wire::{Connection, FIND_COORDINATOR, Fields, Request, Verdict, address};

const JOIN_GROUP: i16 = 11;
const HEARTBEAT: i16 = 12;
const LEAVE_GROUP: i16 = 13;
const SYNC_GROUP: i16 = 14;
const DESCRIBE_GROUPS: i16 = 15;

const ILLEGAL_GENERATION: i16 = 22;
const UNKNOWN_MEMBER_ID: i16 = 25;
const INVALID_SESSION_TIMEOUT: i16 = 26;
const REBALANCE_IN_PROGRESS: i16 = 27;

const PROTOCOL: &str = "trift";
/// Tried in turn. Apache Kafka allows 6 s at least, unless it is set otherwise.
const SESSIONS_MS: [i32; 4] = [2_000, 6_000, 10_000, 45_000];
const REBALANCE: Duration = Duration::from_secs(10);
/// Short enough to try another broker within a session.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct GroupMember {
    cluster: Cluster,
    group: String,
    coordinator: Option<Connection>,
    /// Counts the searches for the coordinator, each of which starts at another broker.
    searches: usize,
    id: String,
    generation: i32,
    session: usize,
}

/// One generation of the group.
pub struct Roster {
    /// What each member said of itself. The leader's comes first.
    pub profiles: Vec<Vec<u8>>,
}

impl GroupMember {
    pub fn new(cluster: &Cluster, group: &str) -> Self {
        let (cluster, group) = (cluster.clone(), group.into());
        Self { cluster, group, coordinator: None, searches: 0, id: String::new(), generation: -1, session: 0 }
    }

    /// Empty until it has joined.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Waits for a rebalance to end. `None` means that it must join again.
    pub fn join(&mut self, profile: &[u8]) -> Result<Option<Roster>> {
        let session_ms = SESSIONS_MS[self.session];
        let request =
            self.request(JOIN_GROUP, 2).i32(session_ms).i32(REBALANCE.as_millis() as i32).string(self.id.as_str());
        let request = request.string(PROTOCOL).count(1).string(PROTOCOL).bytes(profile);
        let patience = PATIENCE + REBALANCE;
        let joined = self.call(&request, patience, |fields| {
            let (generation, _protocol) = (fields.i32()?, fields.nullable_string()?);
            let (leader, id) = (fields.string()?, fields.string()?);
            Some((generation, leader, id, fields.list(|member| Some((member.string()?, member.bytes()?.to_vec())))?))
        })?;
        let Some((generation, leader, id, mut members)) = joined else { return Ok(None) };
        (self.generation, self.id) = (generation, id);

        // Only the leader is told of the members, and it passes them on as everyone's assignment.
        members.sort_by_key(|(id, _)| *id != leader);
        let listed =
            members.iter().flat_map(|(_, profile)| [&(profile.len() as u32).to_be_bytes(), &profile[..]].concat());
        let listed: Vec<u8> = listed.collect();
        let request = self.as_member(SYNC_GROUP).count(members.len() as i32);
        let request = members.iter().fold(request, |request, (id, _)| request.string(id.as_str()).bytes(&listed));
        self.call(&request, patience, |fields| {
            let (mut rest, mut profiles) = (fields.bytes()?, Vec::new());
            while let Some((length, after)) = rest.split_first_chunk() {
                rest = after;
                profiles.push(rest.split_off(..u32::from_be_bytes(*length) as usize)?.to_vec());
            }
            Some(Roster { profiles })
        })
    }

    /// Gives false if it must join again.
    pub fn heartbeat(&mut self) -> Result<bool> {
        Ok(self.call(&self.as_member(HEARTBEAT), PATIENCE, |_| Some(()))?.is_some())
    }

    /// Ends the membership of `id`, its own or a dead predecessor's, so that the others need not wait out its session.
    pub fn dismiss(&mut self, id: &str) -> Result<()> {
        self.call(&self.request(LEAVE_GROUP, 1).string(id), PATIENCE, |_| Some(())).map(drop)
    }

    /// What each member said of itself, asked without joining. While the group rebalances it says nothing.
    pub(crate) fn profiles(&mut self) -> Result<Vec<Vec<u8>>> {
        let (action, deadline) = (format!("describe group `{}`", self.group), Instant::now() + REBALANCE);
        let request = Request::plain(DESCRIBE_GROUPS, 0).count(1).string(self.group.as_str());
        loop {
            let profiles = self.find_coordinator(&action)?.ask(&action, &request, |fields, verdicts| {
                let (_groups, code) = (fields.i32()?, fields.i16()?);
                verdicts.push(Verdict(code, None));
                let _name_state_type_and_protocol = [(); 4].map(|()| fields.nullable_string());
                fields.list(|member| {
                    let _id_client_and_host = [(); 3].map(|()| member.string());
                    let (profile, _assignment) = (member.bytes()?.to_vec(), member.bytes()?);
                    Some(profile)
                })
            })?;
            if !profiles.iter().any(Vec::is_empty) || Instant::now() > deadline {
                return Ok(profiles);
            }
            std::thread::sleep(PATIENCE / 10);
        }
    }

    fn request(&self, key: i16, version: i16) -> Request {
        Request::plain(key, version).string(self.group.as_str())
    }

    fn as_member(&self, key: i16) -> Request {
        self.request(key, 1).i32(self.generation).string(self.id.as_str())
    }

    /// `None` for an answer that says to join again.
    fn call<T>(
        &mut self,
        request: &Request,
        patience: Duration,
        read: impl FnOnce(&mut Fields<'_>) -> Option<T>,
    ) -> Result<Option<T>> {
        let action = format!("take part in group `{}`", self.group);
        let mut connection = self.coordinator.take().map_or_else(|| self.find_coordinator(&action), Ok)?;
        connection.set_patience(patience);
        let answer = connection.call(request, |fields| match (fields.i32()?, fields.i16()?) {
            (_throttle, 0) => read(fields).map(Ok),
            (_, code) => Some(Err(code)),
        });
        let answer = answer.to(&action)?;
        match answer {
            Ok(_) | Err(ILLEGAL_GENERATION | REBALANCE_IN_PROGRESS) => {}
            Err(UNKNOWN_MEMBER_ID) => self.id.clear(),
            Err(INVALID_SESSION_TIMEOUT) if self.session + 1 < SESSIONS_MS.len() => self.session += 1,
            Err(code) => Verdict(code, None).check().to(&action)?,
        }
        self.coordinator = Some(connection);
        Ok(answer.ok())
    }

    fn find_coordinator(&mut self, action: &str) -> Result<Connection> {
        let request = self.request(FIND_COORDINATOR, 1).i8(0);
        let mut servers: Vec<_> = self.cluster.servers().split(',').collect();
        let first = self.searches % servers.len();
        servers.rotate_left(first);
        self.searches += 1;
        let open = |address: &str| Connection::open_within(&self.cluster, address, PATIENCE).to(action);
        let mut found = Err(Error::new(action, "no broker is named"));
        for server in servers {
            found = found.or_else(|_| {
                open(server)?.ask(action, &request, |fields, verdicts| {
                    let (_throttle, verdict, _node) = (fields.i32()?, fields.verdict()?, fields.i32()?);
                    verdicts.push(verdict);
                    Some((fields.string()?, fields.i32()?))
                })
            });
        }
        let (host, port) = found?;
        open(&address(&host, port))
    }
}
