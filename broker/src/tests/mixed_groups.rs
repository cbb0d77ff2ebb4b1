//! Classic consumers and those of KIP-848 in one group.

use std::time::Duration;

use tokio::time::sleep;

use super::Lab;
use super::client::{Client, GROUP, ok};
use super::consumer_groups::{beat, commit, commit_request, describe, joining};
use crate::api::*;
use crate::groups::consumer::embedded::{self, Grant, Share, Wish};
use crate::wire::ErrorCode;

const REJOIN: Result<(), ErrorCode> = Err(ErrorCode::REBALANCE_IN_PROGRESS);

/// A cooperative consumer of `t` and `later`.
#[derive(Clone, Default)]
struct Classic {
    id: String,
    instance_id: Option<String>,
    generation: i32,
    owned: Vec<Share>,
    /// What it attaches to an assignment when it leads.
    user_data: &'static str,
}

impl Classic {
    /// Joins and syncs. As the leader it takes both partitions. Returns how many it has.
    async fn join(&mut self, client: &mut Client) -> Result<usize, ErrorCode> {
        let wish = Wish { names: vec!["t".into(), "later".into()], owned: self.owned.clone(), ..Default::default() };
        let request = join_group::Request {
            member_id: self.id.clone(),
            instance_id: self.instance_id.clone(),
            protocol_type: "consumer".into(),
            protocols: vec![join_group::Protocol { name: "own".into(), subscription: embedded::write(1, &wish) }],
            ..super::groups::join_request(10_000)
        };
        let version = if self.instance_id.is_some() { 5 } else { 3 };
        let joined: join_group::Response = client.call_version(&join_group::API, version, &request).await;
        ok(joined.error)?;
        (self.id, self.generation) = (joined.member_id, joined.generation);
        let shares = vec![Share { topic: "t".into(), partitions: vec![0, 1] }];
        let assignment = embedded::write(0, &Grant { shares, user_data: Some(self.user_data.into()) });
        let assignments =
            (joined.leader == self.id).then(|| sync_group::Assignment { member_id: self.id.clone(), assignment });
        let heartbeat::Request { group, generation, member_id, instance_id } = self.claim();
        let assignments = assignments.into_iter().collect();
        let sync = sync_group::Request { group, generation, member_id, instance_id, assignments, ..Default::default() };
        let synced: sync_group::Response = client.call(&sync_group::API, &sync).await;
        ok(synced.error)?;
        self.owned = embedded::read::<Grant>(&synced.assignment).unwrap().shares;
        Ok(self.owned.iter().map(|share| share.partitions.len()).sum())
    }

    fn claim(&self) -> heartbeat::Request {
        let (member_id, instance_id) = (self.id.clone(), self.instance_id.clone());
        heartbeat::Request { group: GROUP.into(), generation: self.generation, member_id, instance_id }
    }

    async fn beat(&self, client: &mut Client) -> Result<(), ErrorCode> {
        ok(client.call::<heartbeat::Response>(&heartbeat::API, &self.claim()).await.error)
    }
}

#[tokio::test(start_paused = true)]
async fn a_live_group_changes_protocol_and_back_and_no_partition_has_two_owners() {
    let (lab, mut client) = Lab::start().await;
    let (mut old, mut new) = (Classic::default(), joining("new"));
    assert_eq!(old.join(&mut client).await, Ok(2));
    assert_eq!(beat(&mut client, &mut new).await, Ok(0));
    let (_lab, mut client) = lab.crash().await;
    let client = &mut client;
    assert_eq!(old.beat(client).await, REJOIN);
    commit(client, 7, &commit_request(&old.id, old.generation)).await.unwrap();
    assert_eq!(commit(client, 7, &commit_request(&old.id, 9)).await, Err(ErrorCode::ILLEGAL_GENERATION));
    for share_of_new in [0, 1] {
        assert_eq!(old.join(client).await, Ok(1));
        assert_eq!(beat(client, &mut new).await, Ok(share_of_new));
    }
    assert_eq!(old.beat(client).await, Ok(()));

    beat(client, &mut consumer_group_heartbeat::Request { epoch: -1, ..new }).await.unwrap();
    assert_eq!((old.beat(client).await, old.join(client).await), (REJOIN, Ok(2)));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(describe(client).await.error, ErrorCode::GROUP_ID_NOT_FOUND);
    assert_eq!((old.beat(client).await, old.join(client).await, old.beat(client).await), (REJOIN, Ok(2), Ok(())));
    assert_eq!(client.committed().await, Ok(7));
}

#[tokio::test(start_paused = true)]
async fn a_classic_member_is_called_for_a_freed_partition_or_a_new_topic_and_can_leave() {
    let (_lab, mut client) = Lab::start().await;
    let (client, mut old, mut new) = (&mut client, Classic::default(), joining("new"));
    assert_eq!(beat(client, &mut new).await, Ok(2));
    assert_eq!((old.join(client).await, old.beat(client).await), (Ok(0), Ok(())));
    assert_eq!([beat(client, &mut new).await, beat(client, &mut new).await], [Ok(1), Ok(1)]);
    assert_eq!((old.beat(client).await, old.join(client).await), (REJOIN, Ok(1)));
    client.create("later", 1, &[]).await.unwrap();
    assert_eq!((old.beat(client).await, old.join(client).await), (REJOIN, Ok(2)));
    let leave = leave_group::Request { group: GROUP.into(), member_id: old.id, members: Vec::new() };
    ok(client.call_version::<leave_group::Response>(&leave_group::API, 0, &leave).await.error).unwrap();
    assert_eq!(beat(client, &mut new).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_classic_member_that_never_joins_again_is_dropped() {
    let (_lab, mut client) = Lab::start().await;
    let (client, mut old, mut new) = (&mut client, Classic::default(), joining("new"));
    old.join(client).await.unwrap();
    beat(client, &mut new).await.unwrap();
    for expected in [REJOIN, Err(ErrorCode::UNKNOWN_MEMBER_ID)] {
        sleep(Duration::from_secs(6)).await;
        assert_eq!(old.beat(client).await, expected);
    }
    assert_eq!(beat(client, &mut new).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_static_member_restarts_under_either_protocol_and_fences_its_predecessor() {
    let (_lab, mut client) = Lab::start().await;
    let (client, instance_id) = (&mut client, Some("one".to_owned()));
    let mut old = Classic { instance_id: instance_id.clone(), ..Default::default() };
    let (mut restarted, mut new) = (old.clone(), consumer_group_heartbeat::Request { instance_id, ..joining("new") });
    old.join(client).await.unwrap();
    assert_eq!(beat(client, &mut new).await, Ok(2));
    assert_eq!(old.beat(client).await, Err(ErrorCode::FENCED_INSTANCE_ID));
    assert_eq!(old.join(client).await, Err(ErrorCode::FENCED_INSTANCE_ID));
    assert_eq!(restarted.join(client).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_assignor_sends_its_own_data_stays_classic() {
    let (_lab, mut client) = Lab::start().await;
    let mut old = Classic { user_data: "tasks", ..Default::default() };
    old.join(&mut client).await.unwrap();
    assert_eq!(beat(&mut client, &mut joining("new")).await, Err(ErrorCode::GROUP_ID_NOT_FOUND));
    assert_eq!(old.beat(&mut client).await, Ok(()));
}
