//! The guards of the APIs about producers and transactions.

use super::{both, censor, each, guards, refused_topic, whole};
use crate::api::offset_commit::{PartitionResult, TopicResult};
use crate::security::Operation::{Describe, IdempotentWrite, Read, Write};
use crate::security::Resource as On;
use crate::wire::ErrorCode;

guards! {
    init_producer_id(request, access, _) {
        let allowed = match &request.transactional_id {
            Some(id) => access.check(Write, On::TransactionalId(id)),
            None if access.may_write_some_topic() => Ok(()),
            None => access.check(IdempotentWrite, On::Cluster),
        };
        whole(allowed, |error| Response { error, ..Default::default() })
    }

    add_partitions_to_txn(request, access, _) {
        let may_transact = access.check(Write, On::TransactionalId(&request.transactional_id));
        let check = |topic: &TopicPartitions| may_transact.and_then(|()| access.check(Write, On::Topic(&topic.name)));
        whole(may_transact.and_then(|()| request.topics.iter().try_for_each(check)), |_| {
            let error = |topic| check(topic).err().unwrap_or(ErrorCode::OPERATION_NOT_ATTEMPTED);
            let topics = request.topics.iter().map(|topic| refused_topic!(topic, error(topic), |index| *index));
            Response { throttle_ms: 0, topics: topics.collect() }
        })
    }

    add_offsets_to_txn(request, access, _) {
        let may_transact = access.check(Write, On::TransactionalId(&request.transactional_id));
        whole(may_transact.and(access.check(Read, On::Group(&request.group))), |error| Response { error, ..Default::default() })
    }

    txn_offset_commit(request, access, _) {
        let may_transact = access.check(Write, On::TransactionalId(&request.transactional_id));
        whole(may_transact.and(access.check(Read, On::Group(&request.group))), |error| {
            Response { throttle_ms: 0, topics: request.topics.iter().map(|topic| refused_topic!(topic, error)).collect() }
        })?;
        let check = |topic: &TopicOffsets| access.check(Read, On::Topic(&topic.name));
        each(&mut request.topics, check, |topic, error| refused_topic!(topic, error), |it: &mut Response| &mut it.topics)
    }

    end_txn(request, access, _) {
        let allowed = access.check(Write, On::TransactionalId(&request.transactional_id));
        whole(allowed, |error| Response { error, ..Default::default() })
    }

    describe_producers(request, access, _) {
        let check = |topic: &TopicQuery| access.check(Read, On::Topic(&topic.name));
        let refusal = |topic: TopicQuery, error| refused_topic!(topic, error, |index| *index);
        each(&mut request.topics, check, refusal, |it: &mut Response| &mut it.topics)
    }

    describe_transactions(request, access, _) {
        let check = |id: &String| access.check(Describe, On::TransactionalId(id));
        let refusal = |id, error| Transaction { id, error, ..Default::default() };
        let ids = each(&mut request.transactional_ids, check, refusal, |it: &mut Response| &mut it.transactions);
        let topics = censor(access, |access, response: &mut Response| {
            for transaction in &mut response.transactions {
                transaction.topics.retain(|topic| access.may(Describe, On::Topic(&topic.name)));
            }
        });
        both(topics, ids)
    }

    list_transactions(_, access, _) {
        censor(access, |access, response: &mut Response| {
            response.transactions.retain(|transaction| access.may(Describe, On::TransactionalId(&transaction.id)));
        })
    }
}
