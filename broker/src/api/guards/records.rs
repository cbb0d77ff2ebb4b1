//! The guards of the APIs that find, write and read records.

use super::{both, censor, each, guards, refused_topic};
use crate::api::Reply;
use crate::security::Operation::{Delete, Describe, Read, Write};
use crate::security::Resource::{Topic, TransactionalId};
use crate::types::Uuid;
use crate::wire::ErrorCode;

guards! {
    api_versions(_, _, _) { Ok(None) }
    sasl_handshake(_, _, _) { Ok(None) }
    sasl_authenticate(_, _, _) { Ok(None) }

    // Its handler asks whether the caller may create a topic, as only it knows whether the topic exists.
    metadata(request, access, call) {
        let is_listing = request.topics.as_ref().is_none_or(|queries| call.version == 0 && queries.is_empty());
        let name = |query: &TopicQuery| query.name.clone().filter(|_| query.id == Uuid(0));
        let named = each(
            request.topics.as_mut().unwrap_or(&mut Vec::new()),
            |query| name(query).map_or(Ok(()), |name| access.check(Describe, Topic(&name))),
            |query, error| TopicInfo { error, name: query.name, ..Default::default() },
            |response: &mut Response| &mut response.topics,
        );
        // In version 0 a list that was emptied asks for all topics.
        let is_emptied = !is_listing && request.topics.as_ref().is_some_and(Vec::is_empty);
        let blank_name = (call.version < 12).then(String::new);
        let found = censor(access, move |access, response: &mut Response| {
            let is_hidden = |topic: &TopicInfo| {
                topic.error == ErrorCode::NONE && !access.may(Describe, Topic(topic.name.as_deref().unwrap_or_default()))
            };
            response.topics.retain(|topic| !(is_emptied || (is_listing && is_hidden(topic))));
            for topic in response.topics.iter_mut().filter(|topic| is_hidden(topic)) {
                let error = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
                *topic = TopicInfo { error, name: blank_name.clone(), id: topic.id, ..Default::default() };
            }
        });
        both(found, named)
    }

    produce(request, access, _) {
        let may_transact = request.transactional_id.as_ref().map_or(Ok(()), |id| access.check(Write, TransactionalId(id)));
        let verdict = each(
            &mut request.topics,
            |topic| may_transact.and_then(|()| access.check(Write, Topic(&topic.name))),
            |topic, error| refused_topic!(topic, error),
            |response: &mut Response| &mut response.topics,
        );
        match verdict {
            Ok(Some(_)) if request.acks == 0 => Err(Reply::Close("a produce with acks=0 was not authorised".to_owned())),
            verdict => verdict,
        }
    }

    fetch(request, access, call) {
        let check = |topic: &TopicQuery| match call.version {
            ..=12 => access.check(Read, Topic(&topic.name)),
            _ => access.check(Read, Topic(&call.node.topics.with_id(topic.id)?.name)),
        };
        let refusal = |topic: TopicQuery, error| TopicResult { id: topic.id, ..refused_topic!(topic, error) };
        each(&mut request.topics, check, refusal, |response: &mut Response| &mut response.topics)
    }

    list_offsets(request, access, _) {
        let check = |topic: &TopicQuery| access.check(Describe, Topic(&topic.name));
        each(&mut request.topics, check, |topic, error| refused_topic!(topic, error), |it: &mut Response| &mut it.topics)
    }

    offset_for_leader_epoch(request, access, _) {
        let check = |topic: &TopicQuery| access.check(Describe, Topic(&topic.name));
        each(&mut request.topics, check, |topic, error| refused_topic!(topic, error), |it: &mut Response| &mut it.topics)
    }

    delete_records(request, access, _) {
        let check = |topic: &TopicTarget| access.check(Delete, Topic(&topic.name));
        each(&mut request.topics, check, |topic, error| refused_topic!(topic, error), |it: &mut Response| &mut it.topics)
    }
}
