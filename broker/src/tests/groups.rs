//! Groups over the wire, in their oldest and newest versions.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;

use super::Lab;
use super::client::{Client, GROUP, ok};
use crate::api::*;
use crate::types::Offset;
use crate::wire::ErrorCode;

pub(super) fn join_request(session_timeout_ms: i32) -> join_group::Request {
    let protocols = vec![join_group::Protocol { name: "own".to_owned(), subscription: Bytes::from_static(b"\xff") }];
    let (group, protocol_type) = (GROUP.to_owned(), "connect".to_owned());
    join_group::Request { group, session_timeout_ms, protocol_type, protocols, ..Default::default() }
}

/// Joins an empty group with a session of two seconds, and assigns.
async fn found(client: &mut Client, join_version: i16) -> heartbeat::Request {
    let mut request = join_request(2000);
    let mut joined: join_group::Response = client.call_version(&join_group::API, join_version, &request).await;
    if join_version >= 4 {
        assert_eq!(joined.error, ErrorCode::MEMBER_ID_REQUIRED);
        request.member_id = joined.member_id;
        joined = client.call_version(&join_group::API, join_version, &request).await;
    }
    assert_eq!((&joined.leader, &joined.members[0].subscription[..]), (&joined.member_id, &b"\xff"[..]));
    let (group, generation, member_id) = (request.group, joined.generation, joined.member_id);
    let assignments = vec![sync_group::Assignment { member_id: member_id.clone(), assignment: "all".into() }];
    let sync = sync_group::Request { group, generation, member_id, assignments, ..Default::default() };
    let synced: sync_group::Response = client.call_version(&sync_group::API, join_version.min(5), &sync).await;
    assert_eq!(synced.assignment, "all");
    heartbeat::Request { group: sync.group, generation, member_id: sync.member_id, instance_id: None }
}

async fn beat(client: &mut Client, member: &heartbeat::Request) -> Result<(), ErrorCode> {
    ok(client.call::<heartbeat::Response>(&heartbeat::API, member).await.error)
}

#[tokio::test(start_paused = true)]
async fn a_member_carries_on_across_a_crash_until_it_falls_silent() {
    for join_version in [0, 9] {
        let (lab, mut client) = Lab::start().await;
        let too_short: join_group::Response = client.call(&join_group::API, &join_request(1999)).await;
        assert_eq!(too_short.error, ErrorCode::INVALID_SESSION_TIMEOUT);
        let member = found(&mut client, join_version).await;
        let (_lab, mut client) = lab.crash().await;
        sleep(Duration::from_millis(1900)).await;
        assert_eq!(beat(&mut client, &member).await, Ok(()));
        sleep(Duration::from_millis(2200)).await;
        assert_eq!(beat(&mut client, &member).await, Err(ErrorCode::UNKNOWN_MEMBER_ID));
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_comes_back_unchanged_after_a_crash() {
    for (commit_version, fetch_version, leader_epoch) in [(1, 2, -1), (9, 7, 4)] {
        let (lab, mut client) = Lab::start().await;
        let position = |index, metadata: &str| offset_commit::PartitionOffset {
            index,
            offset: Offset(77),
            leader_epoch: 4,
            metadata: metadata.to_owned(),
            ..Default::default()
        };
        let partitions = vec![position(0, "note"), position(1, &"long".repeat(2000)), position(2, "")];
        let topics = vec![offset_commit::TopicOffsets { name: "t".to_owned(), partitions }];
        let request = offset_commit::Request { group: GROUP.to_owned(), topics, ..Default::default() };
        let response: offset_commit::Response =
            client.call_version(&offset_commit::API, commit_version, &request).await;
        let codes: Vec<_> = response.topics[0].partitions.iter().map(|result| result.error).collect();
        assert_eq!(
            codes,
            [ErrorCode::NONE, ErrorCode::OFFSET_METADATA_TOO_LARGE, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION]
        );

        let (_lab, mut client) = lab.crash().await;
        let everything = offset_fetch::Request { group: GROUP.to_owned(), ..Default::default() };
        let response: offset_fetch::Response =
            client.call_version(&offset_fetch::API, fetch_version, &everything).await;
        let (offset, metadata) = (Offset(77), "note".to_owned());
        let expected = offset_fetch::PartitionResult { offset, leader_epoch, metadata, ..Default::default() };
        assert_eq!(response.topics[0].partitions, [expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_is_listed_and_described_and_can_be_deleted_once_empty() {
    let (lab, mut client) = Lab::start().await;
    let member = found(&mut client, 9).await;
    let describe = describe_groups::Request { groups: vec![GROUP.to_owned()], include_operations: false };
    let delete = delete_groups::Request { groups: describe.groups.clone() };

    let listed: list_groups::Response = client.call(&list_groups::API, &list_groups::Request::default()).await;
    assert_eq!(
        [&listed.groups[0].id, &listed.groups[0].state, &listed.groups[0].protocol_type],
        [GROUP, "Stable", "connect"]
    );
    let described: describe_groups::Response = client.call(&describe_groups::API, &describe).await;
    assert_eq!(described.groups[0].members[0].assignment, "all");
    let deleted: delete_groups::Response = client.call(&delete_groups::API, &delete).await;
    assert_eq!(deleted.results[0].error, ErrorCode::NON_EMPTY_GROUP);

    let leave = leave_group::Request { group: member.group, member_id: member.member_id, members: Vec::new() };
    assert_eq!(client.call_version::<leave_group::Response>(&leave_group::API, 0, &leave).await.error, ErrorCode::NONE);
    for expected in [ErrorCode::NONE, ErrorCode::GROUP_ID_NOT_FOUND] {
        assert_eq!(
            client.call::<delete_groups::Response>(&delete_groups::API, &delete).await.results[0].error,
            expected
        );
    }
    let (_lab, mut client) = lab.crash().await;
    assert_eq!(
        client.call::<describe_groups::Response>(&describe_groups::API, &describe).await.groups[0].state,
        "Dead"
    );
}

#[tokio::test(start_paused = true)]
async fn with_an_initial_delay_the_first_members_share_a_generation() {
    let (lab, mut first) = Lab::start().await;
    super::administration::alter(&mut first, (4, ""), &[(0, "group.initial.rebalance.delay.ms", "3000")])
        .await
        .unwrap();
    let join = async |mut client: Client, after_s| {
        sleep(Duration::from_secs(after_s)).await;
        client.call_version::<join_group::Response>(&join_group::API, 0, &join_request(10_000)).await.generation
    };
    assert_eq!(tokio::join!(join(first, 0), join(lab.client(), 2), join(lab.client(), 4)), (1, 1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_group_can_be_deleted_the_moment_that_its_last_session_ends() {
    let (_lab, mut client) = Lab::start().await;
    found(&mut client, 0).await;
    sleep(Duration::from_millis(2001)).await;
    let request = delete_groups::Request { groups: vec![GROUP.to_owned()] };
    let deleted: delete_groups::Response = client.call(&delete_groups::API, &request).await;
    assert_eq!(deleted.results[0].error, ErrorCode::NONE);
}
