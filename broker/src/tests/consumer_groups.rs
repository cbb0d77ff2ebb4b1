//! Groups under the consumer protocol, and the life of their offsets, over the wire.

use std::time::Duration;

use tokio::time::sleep;

use super::Lab;
use super::administration::{alter, layers};
use super::client::{Client, GROUP, ok};
use crate::api::consumer_group_heartbeat::{API, Request, Response};
use crate::api::*;
use crate::types::Offset;
use crate::wire::ErrorCode;

pub(super) fn joining(member_id: &str) -> Request {
    Request {
        group: GROUP.to_owned(),
        member_id: member_id.to_owned(),
        rebalance_timeout_ms: 60_000,
        names: Some(vec!["t".to_owned()]),
        owned: Some(Vec::new()),
        ..Default::default()
    }
}

/// Sends a heartbeat, and makes `member` the next, which owns what it was told to. Returns how many partitions that is.
pub(super) async fn beat(client: &mut Client, member: &mut Request) -> Result<usize, ErrorCode> {
    let response: Response = client.call(&API, member).await;
    ok(response.error)?;
    (member.epoch, member.rebalance_timeout_ms, member.names, member.pattern) = (response.epoch, -1, None, None);
    if let Some(assignment) = response.assignment.0 {
        member.owned = Some(assignment.topics);
    }
    Ok(member.owned.iter().flatten().map(|topic| topic.partitions.len()).sum())
}

pub(super) fn commit_request(member_id: &str, generation: i32) -> offset_commit::Request {
    let partitions = vec![offset_commit::PartitionOffset { offset: Offset(7), ..Default::default() }];
    let topics = vec![offset_commit::TopicOffsets { name: "t".to_owned(), partitions }];
    let (group, member_id) = (GROUP.to_owned(), member_id.to_owned());
    offset_commit::Request { group, generation, member_id, topics, ..Default::default() }
}

pub(super) async fn commit(
    client: &mut Client,
    version: i16,
    request: &offset_commit::Request,
) -> Result<(), ErrorCode> {
    let response: offset_commit::Response = client.call_version(&offset_commit::API, version, request).await;
    ok(response.topics[0].partitions[0].error)
}

pub(super) async fn describe(client: &mut Client) -> consumer_group_describe::Group {
    use consumer_group_describe::*;
    let request = Request { groups: vec![GROUP.to_owned()], include_operations: false };
    client.call::<Response>(&API, &request).await.groups.remove(0)
}

#[tokio::test(start_paused = true)]
async fn a_partition_moves_only_once_revoked_even_across_a_crash() {
    let (lab, mut client) = Lab::start().await;
    let (mut a, mut b) = (joining("a"), joining("b"));
    assert_eq!(beat(&mut client, &mut a).await, Ok(2));
    assert_eq!(beat(&mut client, &mut b).await, Ok(0));
    assert_eq!(beat(&mut client, &mut a).await, Ok(1));
    let (_lab, mut client) = lab.crash().await;
    assert_eq!(beat(&mut client, &mut b).await, Ok(0));
    assert_eq!(describe(&mut client).await.state, "Reconciling");
    assert_eq!([beat(&mut client, &mut a).await, beat(&mut client, &mut b).await], [Ok(1), Ok(1)]);
    assert_eq!(describe(&mut client).await.state, "Stable");
    assert_eq!(beat(&mut client, &mut Request { epoch: 9, ..a.clone() }).await, Err(ErrorCode::FENCED_MEMBER_EPOCH));

    for shares in [1, 2] {
        sleep(Duration::from_secs(25)).await;
        assert_eq!(beat(&mut client, &mut b).await, Ok(shares));
    }
    assert_eq!(beat(&mut client, &mut a).await, Err(ErrorCode::UNKNOWN_MEMBER_ID));
}

#[tokio::test(start_paused = true)]
async fn a_repeated_heartbeat_gets_the_assignment_whose_answer_was_lost() {
    let (_lab, mut client) = Lab::start().await;
    let (mut a, mut b) = (joining("a"), joining("b"));
    assert_eq!([beat(&mut client, &mut a).await, beat(&mut client, &mut b).await], [Ok(2), Ok(0)]);
    // One gives a partition up and the other gains it, each within its epoch.
    for member in [&mut a, &mut b] {
        beat(&mut client, &mut member.clone()).await.unwrap();
        assert_eq!(beat(&mut client, member).await, Ok(1));
        beat(&mut client, member).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_groups_settings_give_its_session_and_heartbeat_interval() {
    let (lab, mut client) = Lab::start().await;
    let (group, session, interval) = ((32, GROUP), "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms");
    for bad in [(0, session, "1"), (0, interval, "45000"), (0, "colour", "red")] {
        assert_eq!(alter(&mut client, group, &[bad]).await, Err(ErrorCode::INVALID_CONFIG));
    }
    alter(&mut client, group, &[(0, session, "90000"), (0, interval, "7000")]).await.unwrap();
    assert_eq!(client.call::<Response>(&API, &joining("a")).await.interval_ms, 7000);
    let (_lab, mut client) = lab.crash().await;
    assert_eq!(layers(&mut client, group, session).await, [format!("8:{session}=90000"), format!("5:{session}=45000")]);
    for (seconds, members) in [(80, 1), (15, 0)] {
        sleep(Duration::from_secs(seconds)).await;
        assert_eq!(describe(&mut client).await.members.len(), members);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pattern_follows_topics_as_they_come_and_go() {
    let (_lab, mut client) = Lab::start().await;
    let by_pattern = |pattern: &str| Request { names: None, pattern: Some(pattern.to_owned()), ..joining("a") };
    for bad in ["(", "a)|(b", "(a{1000}){1000}", &"a".repeat(9000)] {
        assert_eq!(beat(&mut client, &mut by_pattern(bad)).await, Err(ErrorCode::INVALID_REGULAR_EXPRESSION));
    }
    let mut member = by_pattern(r"t\d*");
    assert_eq!(beat(&mut client, &mut member).await, Ok(2));
    client.create("t1", 3, &[]).await.unwrap();
    client.create("t1x", 1, &[]).await.unwrap();
    assert_eq!(beat(&mut client, &mut member).await, Ok(5));
    client.delete("t").await.unwrap();
    assert_eq!(beat(&mut client, &mut member).await, Ok(3));
}

#[tokio::test(start_paused = true)]
async fn a_groups_first_member_gets_its_named_topics_before_those_of_its_pattern() {
    let (_lab, mut client) = Lab::start().await;
    client.create("u1", 3, &[]).await.unwrap();
    let mut member = Request { pattern: Some("u.*".to_owned()), ..joining("a") };
    assert_eq!([beat(&mut client, &mut member).await, beat(&mut client, &mut member).await], [Ok(2), Ok(5)]);
}

#[tokio::test(start_paused = true)]
async fn a_static_member_hands_its_place_to_its_successor() {
    let (_lab, mut client) = Lab::start().await;
    let instance = |id| Request { instance_id: Some("one".to_owned()), ..joining(id) };
    let (mut old, mut new) = (instance("old"), instance("new"));
    beat(&mut client, &mut old).await.unwrap();
    assert_eq!(beat(&mut client, &mut new).await, Err(ErrorCode::UNRELEASED_INSTANCE_ID));
    beat(&mut client, &mut Request { epoch: -2, ..old.clone() }).await.unwrap();
    assert_eq!((beat(&mut client, &mut new).await, new.epoch), (Ok(2), old.epoch));
    assert_eq!(beat(&mut client, &mut old).await, Err(ErrorCode::FENCED_INSTANCE_ID));
}

#[tokio::test(start_paused = true)]
async fn a_bad_heartbeat_is_refused_and_leaves_no_group() {
    let (_lab, mut client) = Lab::start().await;
    for (mut request, code) in [
        (joining(""), ErrorCode::INVALID_REQUEST),
        (Request { names: None, ..joining("a") }, ErrorCode::INVALID_REQUEST),
        (Request { epoch: -2, ..joining("a") }, ErrorCode::INVALID_REQUEST),
        (Request { epoch: 1, ..joining("a") }, ErrorCode::UNKNOWN_MEMBER_ID),
        (Request { assignor: Some("own".to_owned()), ..joining("a") }, ErrorCode::UNSUPPORTED_ASSIGNOR),
    ] {
        assert_eq!(beat(&mut client, &mut request).await, Err(code));
    }
    assert_eq!(describe(&mut client).await.error, ErrorCode::GROUP_ID_NOT_FOUND);
    let oldest: Response = client.call_version(&API, 0, &joining("")).await;
    assert!(oldest.member_id.is_some_and(|id| !id.is_empty()), "version 0 is given an id");
}

#[tokio::test(start_paused = true)]
async fn offsets_need_the_current_epoch_and_are_deleted_only_when_unread() {
    let (_lab, mut client) = Lab::start().await;
    let mut member = joining("a");
    beat(&mut client, &mut member).await.unwrap();
    for (version, id, epoch, expected) in [
        (9, "a", 0, Err(ErrorCode::STALE_MEMBER_EPOCH)),
        (9, "", -1, Err(ErrorCode::UNKNOWN_MEMBER_ID)),
        (8, "a", 1, Err(ErrorCode::UNSUPPORTED_VERSION)),
        (9, "a", 1, Ok(())),
    ] {
        assert_eq!(commit(&mut client, version, &commit_request(id, epoch)).await, expected);
    }
    let (group, member_id) = (GROUP.to_owned(), Some("a".to_owned()));
    let groups = vec![offset_fetch::GroupQuery { group, member_id, member_epoch: 5, topics: None }];
    let stale = offset_fetch::Request { groups, ..Default::default() };
    let fetched: offset_fetch::Response = client.call(&offset_fetch::API, &stale).await;
    assert_eq!(fetched.groups[0].error, ErrorCode::STALE_MEMBER_EPOCH);

    let topics = vec![offset_delete::TopicQuery { name: "t".to_owned(), partitions: vec![0, 5] }];
    let delete = offset_delete::Request { group: GROUP.to_owned(), topics };
    for (code, offset) in [(ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC, 7), (ErrorCode::NONE, -1)] {
        let response: offset_delete::Response = client.call(&offset_delete::API, &delete).await;
        let codes: Vec<_> = response.topics[0].partitions.iter().map(|result| result.error).collect();
        assert_eq!(codes, [code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION]);
        assert_eq!(client.committed().await, Ok(offset));
        member.names = Some(Vec::new());
        beat(&mut client, &mut member).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn consumers_and_other_members_take_turns_in_a_group_and_keep_its_offsets() {
    let (lab, mut client) = Lab::start().await;
    let mut member = joining("a");
    beat(&mut client, &mut member).await.unwrap();
    commit(&mut client, 9, &commit_request("a", 1)).await.unwrap();
    let classic = super::groups::join_request(2000);
    let delete = delete_groups::Request { groups: vec![GROUP.to_owned()] };
    let deleted: delete_groups::Response = client.call(&delete_groups::API, &delete).await;
    assert_eq!(deleted.results[0].error, ErrorCode::NON_EMPTY_GROUP);
    let joined: join_group::Response = client.call_version(&join_group::API, 0, &classic).await;
    assert_eq!(joined.error, ErrorCode::INCONSISTENT_GROUP_PROTOCOL);

    beat(&mut client, &mut Request { epoch: -1, ..member }).await.unwrap();
    let joined: join_group::Response = client.call_version(&join_group::API, 0, &classic).await;
    assert_eq!(joined.error, ErrorCode::NONE);
    let mut member = joining("b");
    assert_eq!(beat(&mut client, &mut member).await, Err(ErrorCode::GROUP_ID_NOT_FOUND));
    sleep(Duration::from_secs(3)).await;
    assert_eq!(beat(&mut client, &mut member).await, Ok(2));

    let (_lab, mut client) = lab.crash().await;
    assert_eq!(client.committed().await, Ok(7));
    for (group_type, count) in [("Consumer", 1), ("classic", 0)] {
        let list = list_groups::Request { states: Vec::new(), types: vec![group_type.to_owned()] };
        assert_eq!(client.call::<list_groups::Response>(&list_groups::API, &list).await.groups.len(), count);
    }
    beat(&mut client, &mut Request { epoch: -1, ..member }).await.unwrap();
    let deleted: delete_groups::Response = client.call(&delete_groups::API, &delete).await;
    assert_eq!(deleted.results[0].error, ErrorCode::NONE);
    assert_eq!(describe(&mut client).await.error, ErrorCode::GROUP_ID_NOT_FOUND);
}

#[tokio::test(start_paused = true)]
async fn an_old_clients_retention_time_is_kept_to() {
    let (_lab, mut client) = Lab::start().await;
    commit(&mut client, 2, &offset_commit::Request { retention_ms: 90_000, ..commit_request("", -1) }).await.unwrap();
    for expected in [7, -1] {
        sleep(Duration::from_secs(65)).await;
        assert_eq!(client.committed().await, Ok(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn half_a_join_is_told_to_join_afresh() {
    let (_lab, mut client) = Lab::start().await;
    let mut half = Request { rebalance_timeout_ms: -1, ..joining("a") };
    assert_eq!(beat(&mut client, &mut half).await, Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_eq!(beat(&mut client, &mut joining("a")).await, Ok(2));
}
