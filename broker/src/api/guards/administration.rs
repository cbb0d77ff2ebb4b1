//! The guards of the APIs that change or describe topics, nodes, users and ACLs.

use super::{both, censor, each, guards, refused_topic, whole};
use crate::api::alter_configs::ResourceResult;
use crate::api::describe_configs::{GROUP, TOPIC};
use crate::security::Operation::{Alter, AlterConfigs, Delete, Describe, DescribeConfigs};
use crate::security::Resource as On;
use crate::wire::ErrorCode;

const STATUS_ACTION: i8 = 0;

fn owner_of_settings(kind: i8, name: &str) -> On<'_> {
    match kind {
        TOPIC => On::Topic(name),
        GROUP => On::Group(name),
        _ => On::Cluster,
    }
}

guards! {
    describe_cluster(_, _, _) { Ok(None) }

    create_topics(request, access, call) {
        let check = |topic: &NewTopic| call.may_create(&topic.name).then_some(()).ok_or(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        let refusal = |topic: NewTopic, error| TopicResult { name: topic.name, error, ..Default::default() };
        let topics = each(&mut request.topics, check, refusal, |it: &mut Response| &mut it.topics);
        let settings = censor(access, |access, response: &mut Response| {
            for topic in response.topics.iter_mut().filter(|topic| !access.may(DescribeConfigs, On::Topic(&topic.name))) {
                (topic.partitions, topic.replication_factor, topic.configs) = (-1, -1, Vec::new());
            }
        });
        both(settings, topics)
    }

    delete_topics(request, access, call) {
        request.topics.extend(request.names.drain(..).map(|name| Target { name: Some(name), ..Default::default() }));
        // The answer names the topic, and says whether it existed.
        let check_name = |name: &str| [Describe, Delete].into_iter().try_for_each(|it| access.check(it, On::Topic(name)));
        let check = |target: &Target| match &target.name {
            _ if access.may(Delete, On::Cluster) => Ok(()),
            Some(name) => check_name(name),
            None => check_name(&call.node.topics.with_id(target.id)?.name),
        };
        let refusal = |Target { name, id }, error| TopicResult { name, id, error, error_message: None };
        each(&mut request.topics, check, refusal, |it: &mut Response| &mut it.topics)
    }

    create_partitions(request, access, _) {
        let check = |topic: &Growth| access.check(Alter, On::Topic(&topic.name));
        let refusal = |topic: Growth, error| TopicResult { name: topic.name, error, error_message: None };
        each(&mut request.topics, check, refusal, |it: &mut Response| &mut it.topics)
    }

    describe_configs(request, access, _) {
        let check = |it: &Resource| access.check(DescribeConfigs, owner_of_settings(it.kind, &it.name));
        let refusal = |Resource { kind, name, .. }, error| ResourceResult { kind, name, error, ..Default::default() };
        each(&mut request.resources, check, refusal, |it: &mut Response| &mut it.results)
    }

    alter_configs(request, access, _) {
        let check = |it: &Resource| access.check(AlterConfigs, owner_of_settings(it.kind, &it.name));
        let refusal = |Resource { kind, name, .. }, error| ResourceResult { kind, name, error, error_message: None };
        each(&mut request.resources, check, refusal, |it: &mut Response| &mut it.results)
    }

    incremental_alter_configs(request, access, _) {
        let check = |it: &Resource| access.check(AlterConfigs, owner_of_settings(it.kind, &it.name));
        let refusal = |Resource { kind, name, .. }, error| ResourceResult { kind, name, error, error_message: None };
        each(&mut request.resources, check, refusal, |it: &mut Response| &mut it.results)
    }

    describe_log_dirs(_, access, _) {
        whole(access.check(Describe, On::Cluster), |error| Response { error, ..Default::default() })
    }

    elect_leaders(request, access, _) {
        whole(access.check(Alter, On::Cluster), |error| {
            let topics = request.topics.iter().flatten().map(|topic| refused_topic!(topic, error, |index| *index));
            Response { throttle_ms: 0, error, topics: topics.collect() }
        })
    }

    alter_partition_reassignments(_, access, _) {
        whole(access.check(Alter, On::Cluster), |error| Response { error, ..Default::default() })
    }

    list_partition_reassignments(_, access, _) {
        whole(access.check(Describe, On::Cluster), |error| Response { error, ..Default::default() })
    }

    cluster_admin(request, access, _) {
        let operation = if request.action == STATUS_ACTION { Describe } else { Alter };
        let error_message = Some(format!("this needs an ACL for {operation:?} on the cluster"));
        whole(access.check(operation, On::Cluster), |error| Response { error, error_message, ..Default::default() })
    }

    describe_acls(_, access, _) {
        whole(access.check(Describe, On::Cluster), |error| Response { error, ..Default::default() })
    }

    create_acls(request, access, _) {
        let results = |error| vec![AclResult { error, error_message: None }; request.acls.len()];
        whole(access.check(Alter, On::Cluster), |error| Response { throttle_ms: 0, results: results(error) })
    }

    delete_acls(request, access, _) {
        whole(access.check(Alter, On::Cluster), |error| refuse_all(request.filters.len(), error.into()))
    }

    describe_user_scram_credentials(_, access, _) {
        whole(access.check(Describe, On::Cluster), |error| Response { error, ..Default::default() })
    }

    alter_user_scram_credentials(request, access, _) {
        let users = request.deletions.iter().map(|it| &it.name).chain(request.upsertions.iter().map(|it| &it.name));
        whole(access.check(Alter, On::Cluster), |error| answer(users.map(|name| (name.clone(), Err(error.into())))))
    }
}
