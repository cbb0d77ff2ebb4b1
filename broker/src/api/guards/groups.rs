//! The guards of the APIs about groups and their offsets.

use super::{both, censor, each, guards, refused_topic, whole};
use crate::security::Operation::{Delete, Describe, Read};
use crate::security::{Access, Resource as On};
use crate::wire::ErrorCode;

const TRANSACTION_KEY: i8 = 1;

/// Reading offsets changes nothing, so it is the answer that is censored.
fn hide_offsets(access: &Access, was_named: bool, topics: &mut Vec<crate::api::offset_fetch::TopicResult>) {
    use crate::api::offset_fetch::{PartitionResult, TopicResult};
    let is_hidden = |topic: &TopicResult| !access.may(Describe, On::Topic(&topic.name));
    topics.retain(|topic| was_named || !is_hidden(topic));
    for topic in topics.iter_mut().filter(|topic| is_hidden(topic)) {
        *topic = refused_topic!(topic, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    }
}

guards! {
    find_coordinator(request, access, call) {
        let is_transaction = request.key_type == TRANSACTION_KEY;
        let check = |key: &String| access.check(Describe, if is_transaction { On::TransactionalId(key) } else { On::Group(key) });
        if call.version < 4 {
            return whole(check(&request.key), |error| Response { error, node_id: -1, port: -1, ..Default::default() });
        }
        let refusal = |key, error| Located { key, error, node_id: -1, port: -1, ..Default::default() };
        each(&mut request.keys, check, refusal, |it: &mut Response| &mut it.coordinators)
    }

    join_group(request, access, _) {
        whole(access.check(Read, On::Group(&request.group)), |error| Response { error, ..Default::default() })
    }

    sync_group(request, access, _) {
        whole(access.check(Read, On::Group(&request.group)), |error| Response { error, ..Default::default() })
    }

    heartbeat(request, access, _) {
        whole(access.check(Read, On::Group(&request.group)), |error| Response { error, ..Default::default() })
    }

    leave_group(request, access, _) {
        whole(access.check(Read, On::Group(&request.group)), |error| Response { error, ..Default::default() })
    }

    // Its handler keeps a pattern from matching hidden topics.
    consumer_group_heartbeat(request, access, _) {
        let topics = || request.names.iter().flatten().try_for_each(|name| access.check(Describe, On::Topic(name)));
        let allowed = access.check(Read, On::Group(&request.group)).and_then(|()| topics());
        whole(allowed, |error| Response { error, ..Default::default() })
    }

    offset_commit(request, access, _) {
        let group = access.check(Read, On::Group(&request.group));
        whole(group, |error| {
            Response { throttle_ms: 0, topics: request.topics.iter().map(|topic| refused_topic!(topic, error)).collect() }
        })?;
        let check = |topic: &TopicOffsets| access.check(Read, On::Topic(&topic.name));
        each(&mut request.topics, check, |topic, error| refused_topic!(topic, error), |it: &mut Response| &mut it.topics)
    }

    offset_fetch(request, access, call) {
        if call.version < 8 {
            // Versions before 2 have no error for the whole group.
            whole(access.check(Describe, On::Group(&request.group)), |error| {
                let topics = request.topics.iter().flatten().map(|topic| refused_topic!(topic, error, |index| *index));
                Response { error, topics: topics.collect(), ..Default::default() }
            })?;
        }
        let check = |query: &GroupQuery| access.check(Describe, On::Group(&query.group));
        let refusal = |query: GroupQuery, error| GroupResult { group: query.group, error, topics: Vec::new() };
        let groups = each(&mut request.groups, check, refusal, |it: &mut Response| &mut it.groups);
        let listings = request.groups.iter().filter(|query| query.topics.is_none());
        let listed: std::collections::BTreeSet<_> = listings.map(|query| query.group.clone()).collect();
        let was_named = request.topics.is_some();
        let topics = censor(access, move |access, response: &mut Response| {
            hide_offsets(access, was_named, &mut response.topics);
            response.groups.iter_mut().for_each(|it| hide_offsets(access, !listed.contains(&it.group), &mut it.topics));
        });
        both(topics, groups)
    }

    offset_delete(request, access, _) {
        whole(access.check(Delete, On::Group(&request.group)), |error| Response { error, ..Default::default() })?;
        let check = |topic: &TopicQuery| access.check(Read, On::Topic(&topic.name));
        let refusal = |topic: TopicQuery, error| refused_topic!(topic, error, |index| *index);
        each(&mut request.topics, check, refusal, |it: &mut Response| &mut it.topics)
    }

    describe_groups(request, access, _) {
        let refusal = |id, error| Group { id, error, ..Default::default() };
        each(&mut request.groups, |id| access.check(Describe, On::Group(id)), refusal, |it: &mut Response| &mut it.groups)
    }

    consumer_group_describe(request, access, _) {
        let (check, refusal) = (|id: &String| access.check(Describe, On::Group(id)), |id, error| Group { id, error, ..Default::default() });
        let groups = each(&mut request.groups, check, refusal, |it: &mut Response| &mut it.groups);
        let topics = censor(access, move |access, response: &mut Response| {
            for group in &mut response.groups {
                let mut topics = group.members.iter().flat_map(|it| it.assignment.topics.iter().chain(&it.target.topics));
                if let Err(error) = topics.try_for_each(|topic| access.check(Describe, On::Topic(&topic.name))) {
                    *group = refusal(group.id.clone(), error);
                }
            }
        });
        both(topics, groups)
    }

    list_groups(_, access, _) {
        censor(access, |access, response: &mut Response| {
            let sees_all = access.may(Describe, On::Cluster);
            response.groups.retain(|group| sees_all || access.may(Describe, On::Group(&group.id)));
        })
    }

    delete_groups(request, access, _) {
        let refusal = |group, error| GroupResult { group, error };
        each(&mut request.groups, |id| access.check(Delete, On::Group(id)), refusal, |it: &mut Response| &mut it.results)
    }
}
