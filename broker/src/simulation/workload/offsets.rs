//! Commits rising offsets outside any transaction, and reads them back.

use std::collections::BTreeSet;

use super::{PLACES, Shift};
use crate::api::{offset_commit, offset_fetch};
use crate::simulation::client::{Client, Target, pause};
use crate::simulation::history::Place;
use crate::types::Offset;
use crate::wire::ErrorCode;

/// The group's stable offset in a partition, or -1.
pub(super) async fn committed(client: &mut Client, group: &str, place: Place) -> i64 {
    use offset_fetch::*;
    let topics = Some(vec![TopicQuery { name: place.topic.name(), partitions: vec![place.index] }]);
    let groups = vec![GroupQuery { group: group.to_owned(), topics, ..Default::default() }];
    let request = Request { groups, require_stable: true, ..Default::default() };
    let code = |response: &Response| match &response.groups[0] {
        group if group.error == ErrorCode::NONE => group.topics[0].partitions[0].error,
        group => group.error,
    };
    let response = client.demand(&Target::Group(group.to_owned()), &API, &request, code).await;
    response.groups[0].topics[0].partitions[0].offset.0
}

pub(super) async fn commit(client: &mut Client, group: &str, offset: i64) {
    use offset_commit::*;
    let partitions = vec![PartitionOffset { index: PLACES[0].index, offset: Offset(offset), ..Default::default() }];
    let topics = vec![TopicOffsets { name: PLACES[0].topic.name(), partitions }];
    let request = Request { group: group.to_owned(), topics, ..Default::default() };
    let code = |response: &Response| response.topics[0].partitions[0].error;
    client.demand(&Target::Group(group.to_owned()), &API, &request, code).await;
}

pub(super) async fn run(mut client: Client, shift: Shift) {
    shift.has_topics.cancelled().await;
    let group = format!("group-{}", shift.number);
    // A commit that got no answer may still be on its way, and can overwrite a later one, in Kafka too.
    let mut strays = BTreeSet::new();
    for offset in 0.. {
        let is_last = shift.is_over.is_cancelled();
        client.lost_an_answer = false;
        commit(&mut client, &group, offset).await;
        strays.extend(client.lost_an_answer.then_some(offset));
        pause(shift.rest_ms).await;
        let found = committed(&mut client, &group, PLACES[0]).await;
        assert!(found == offset || strays.contains(&found), "{group} lost its offset {offset}, and has {found}");
        if is_last {
            return;
        }
    }
}
