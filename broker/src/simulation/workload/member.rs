//! A member of the group that reads the kept topic, under either protocol.

use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use rand::{random, random_ratio, rng};

use crate::api::{consumer_group_heartbeat, heartbeat, incremental_alter_configs, join_group, leave_group, sync_group};
use crate::groups::Claim;
use crate::groups::consumer::embedded::{self, Grant, Share, Wish};
use crate::groups::consumer::{JOIN, LEAVE, STEP_OUT};
use crate::simulation::client::{Client, Target};
use crate::simulation::clock::now_ms;
use crate::simulation::history::Topic;
use crate::types::Uuid;
use crate::wire::ErrorCode;

pub(super) const GROUP: &str = "pipeline";
pub(super) const PARTITIONS: i32 = 2;
pub(super) const SESSION_MS: i32 = 2000;
const REBALANCE_MS: i32 = 1500;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Protocol {
    Classic,
    Consumer,
    /// Each member chooses whenever it starts.
    Either,
}

pub(super) struct Member {
    /// The partitions that it believes to have, each since when.
    pub(super) owned: BTreeMap<i32, u64>,
    number: u32,
    protocol: Protocol,
    is_classic: bool,
    instance_id: Option<String>,
    id: String,
    /// Or its member epoch. `JOIN` while it has none.
    generation: i32,
    topic_id: Uuid,
}

fn coordinator() -> Target {
    Target::Group(GROUP.to_owned())
}

/// Gives the consumer protocol the session that classic members ask for.
pub(super) async fn shorten_sessions(client: &mut Client) {
    use incremental_alter_configs::*;
    const OF_GROUP: i8 = 32;
    let settings = [("consumer.session.timeout.ms", SESSION_MS), ("consumer.heartbeat.interval.ms", 500)];
    let configs =
        settings.map(|(name, ms)| Setting { name: name.to_owned(), operation: 0, value: Some(ms.to_string()) });
    let resources = vec![Resource { kind: OF_GROUP, name: GROUP.to_owned(), configs: configs.into() }];
    let request = Request { resources, validate_only: false };
    client.demand(&Target::Any, &API, &request, |response: &Response| response.results[0].error).await;
}

impl Member {
    pub(super) fn new(number: u32, protocol: Protocol) -> Self {
        let instance_id = random_ratio(1, 3).then(|| format!("instance-{number}"));
        Self::start(number, protocol, instance_id)
    }

    fn start(number: u32, protocol: Protocol, instance_id: Option<String>) -> Self {
        let is_classic = protocol == Protocol::Classic || (protocol == Protocol::Either && random());
        let id = if is_classic { String::new() } else { format!("member-{number}-{}", random::<u32>()) };
        let (owned, topic_id) = (BTreeMap::new(), Uuid(0));
        Self { owned, number, protocol, is_classic, instance_id, id, generation: JOIN, topic_id }
    }

    pub(super) fn claim(&self) -> Claim<'_> {
        Claim { generation: self.generation, member_id: &self.id, instance_id: self.instance_id.as_deref() }
    }

    /// Sends a heartbeat, and takes the next step of joining if it must.
    pub(super) async fn keep_up(&mut self, client: &mut Client) {
        let outcome = match self.is_classic {
            true if self.generation == JOIN => self.join(client).await,
            true => self.beat(client).await,
            false => self.beat_as_consumer(client, self.generation).await,
        };
        match outcome {
            Ok(()) => return,
            Err(ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::FENCED_INSTANCE_ID) if self.is_classic => self.id.clear(),
            Err(ErrorCode::REBALANCE_IN_PROGRESS | ErrorCode::ILLEGAL_GENERATION) if self.is_classic => {}
            Err(ErrorCode::MEMBER_ID_REQUIRED) if self.is_classic => {}
            Err(ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::FENCED_MEMBER_EPOCH) => {}
            // A late request of its predecessor's can take the instance id back.
            Err(ErrorCode::UNRELEASED_INSTANCE_ID | ErrorCode::FENCED_INSTANCE_ID) if self.instance_id.is_some() => {}
            Err(code) => panic!("member {} is refused with error {}", self.number, code.0),
        }
        (self.owned, self.generation) = (BTreeMap::new(), JOIN);
    }

    fn take(&mut self, client: &Client, generation: i32, partitions: impl Iterator<Item = i32>) {
        self.owned = partitions.map(|index| (index, self.owned.get(&index).copied().unwrap_or(now_ms()))).collect();
        self.generation = generation;
        // An empty group that changes its protocol counts from the start again.
        for index in self.owned.keys().filter(|_| self.protocol != Protocol::Either) {
            client.history.lock().ownership.assigned(self.number, generation, *index);
        }
    }

    async fn join(&mut self, client: &mut Client) -> Result<(), ErrorCode> {
        let subscription = embedded::write(1, &Wish { names: vec![Topic::Kept.name()], ..Default::default() });
        let request = join_group::Request {
            group: GROUP.to_owned(),
            session_timeout_ms: SESSION_MS,
            rebalance_timeout_ms: REBALANCE_MS,
            member_id: self.id.clone(),
            instance_id: self.instance_id.clone(),
            protocol_type: "consumer".to_owned(),
            protocols: vec![join_group::Protocol { name: "roundrobin".to_owned(), subscription }],
            reason: None,
        };
        let code = |response: &join_group::Response| match response.error {
            ErrorCode::MEMBER_ID_REQUIRED => ErrorCode::NONE,
            code => code,
        };
        let joined = client.call(&coordinator(), &join_group::API, &request, code).await?;
        self.id = joined.member_id;
        if joined.error != ErrorCode::NONE {
            return Err(joined.error);
        }
        self.sync(client, joined.generation, if joined.skip_assignment { &[] } else { &joined.members }).await
    }

    /// Only a leader is told the members.
    async fn sync(
        &mut self,
        client: &mut Client,
        generation: i32,
        all: &[join_group::Member],
    ) -> Result<(), ErrorCode> {
        use sync_group::*;
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for index in 0..PARTITIONS {
            all.choose(&mut rng()).inspect(|owner| shares.entry(owner.id.clone()).or_default().push(index));
        }
        let assignments = shares.into_iter().map(|(member_id, partitions)| {
            let grant = Grant { shares: vec![Share { topic: Topic::Kept.name(), partitions }], user_data: None };
            Assignment { member_id, assignment: embedded::write(0, &grant) }
        });
        let (group, member_id, instance_id) = (GROUP.to_owned(), self.id.clone(), self.instance_id.clone());
        let assignments = assignments.collect();
        let request = Request { group, generation, member_id, instance_id, assignments, ..Default::default() };
        let synced = client.call(&coordinator(), &API, &request, |response: &Response| response.error).await?;
        let grant: Grant = embedded::read(&synced.assignment).unwrap_or_default();
        self.take(client, generation, grant.shares.into_iter().flat_map(|share| share.partitions));
        Ok(())
    }

    async fn beat(&self, client: &mut Client) -> Result<(), ErrorCode> {
        use heartbeat::*;
        let (group, member_id, instance_id) = (GROUP.to_owned(), self.id.clone(), self.instance_id.clone());
        let request = Request { group, generation: self.generation, member_id, instance_id };
        client.call(&coordinator(), &API, &request, |response: &Response| response.error).await.map(drop)
    }

    async fn beat_as_consumer(&mut self, client: &mut Client, epoch: i32) -> Result<(), ErrorCode> {
        use consumer_group_heartbeat::*;
        let request = Request {
            group: GROUP.to_owned(),
            member_id: self.id.clone(),
            epoch,
            instance_id: self.instance_id.clone(),
            rebalance_timeout_ms: REBALANCE_MS,
            names: Some(vec![Topic::Kept.name()]),
            owned: Some(vec![TopicPartitions { id: self.topic_id, partitions: self.owned.keys().copied().collect() }]),
            ..Default::default()
        };
        let response = client.call(&coordinator(), &API, &request, |response: &Response| response.error).await?;
        if let Some(Assignment { topics }) = response.assignment.0 {
            self.topic_id = topics.first().map_or(self.topic_id, |topic| topic.id);
            self.take(client, response.epoch, topics.into_iter().flat_map(|topic| topic.partitions));
        }
        Ok(())
    }

    /// The group may have dropped it already, so any answer will do.
    pub(super) async fn leave(&mut self, client: &mut Client) {
        use leave_group::*;
        if !self.is_classic {
            let epoch = if self.instance_id.is_some() && random() { STEP_OUT } else { LEAVE };
            self.beat_as_consumer(client, epoch).await.ok();
        } else if !self.id.is_empty() {
            let members =
                vec![Leaver { member_id: self.id.clone(), instance_id: self.instance_id.clone(), reason: None }];
            let request = Request { group: GROUP.to_owned(), members, ..Default::default() };
            let code = |response: &Response| response.members.first().map_or(response.error, |member| member.error);
            client.call(&coordinator(), &API, &request, code).await.ok();
        }
    }

    /// Its process ends, with or without a word, and another takes its place.
    pub(super) async fn restart(&mut self, client: &mut Client) {
        if random() {
            self.leave(client).await;
        }
        *self = Self::start(self.number, self.protocol, self.instance_id.take());
    }
}
