//! The brokers, and their consumer groups.

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Serialize;
use trift_client::{Inspector, Partition};
use utoipa::ToSchema;

use super::Api;
use super::parameters::Parameters;
use super::problem::Problem;

#[derive(Serialize, ToSchema)]
pub(super) struct BrokerList {
    /// Those that are up.
    brokers: Vec<BrokerSummary>,
    controller: Option<i32>,
    /// Partitions with a replica that is not in sync.
    under_replicated: usize,
    leaderless: usize,
}

#[derive(Serialize, ToSchema)]
struct BrokerSummary {
    id: i32,
    address: String,
    /// How many partitions it leads.
    leaders: usize,
    replicas: usize,
}

#[derive(Serialize, ToSchema)]
pub(super) struct GroupList {
    groups: Vec<GroupSummary>,
}

#[derive(Serialize, ToSchema)]
struct GroupSummary {
    name: String,
    state: String,
    members: usize,
    /// Over the partitions that have a commit. Null while one's leader does not answer.
    lag: Option<i64>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct GroupDetail {
    name: String,
    state: String,
    members: Vec<MemberDetail>,
    offsets: Vec<OffsetDetail>,
}

#[derive(Serialize, ToSchema)]
struct MemberDetail {
    id: String,
    client_id: String,
    host: String,
    partitions: Vec<TopicPartition>,
}

#[derive(Serialize, ToSchema)]
struct TopicPartition {
    topic: String,
    partition: i32,
}

#[derive(Serialize, ToSchema)]
struct OffsetDetail {
    #[serde(flatten)]
    partition: TopicPartition,
    /// Null for a partition that is assigned and has no commit yet.
    committed: Option<i64>,
    end: Option<i64>,
    lag: Option<i64>,
}

impl From<Partition> for TopicPartition {
    fn from(Partition { topic, index }: Partition) -> Self {
        Self { topic, partition: index }
    }
}

impl Api {
    pub(super) async fn inspect<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&mut Inspector) -> Result<T, trift_client::Error> + Send + 'static,
    ) -> Result<T, Problem> {
        let slot = self.scan_slots.clone().acquire_owned().await.map_err(Problem::internal)?;
        let answer = self.blocking(move |node| {
            let _slot = slot;
            ask(&mut Inspector::connect(&node.control.cluster)?)
        });
        answer.await?.map_err(Problem::unavailable)
    }
}

/// List the brokers.
#[utoipa::path(get, path = "/v1/brokers", operation_id = "list_brokers",
    responses((status = 200, description = "The brokers, and the health of their partitions", body = BrokerList)),
)]
pub(super) async fn list(State(api): State<Api>, parameters: Parameters) -> Result<Json<BrokerList>, Problem> {
    parameters.refuse_the_rest("none")?;
    let layout = api.inspect(|brokers| brokers.layout(|_| false)).await?;
    let partitions = || layout.topics.values().flat_map(|topic| &topic.partitions);
    let brokers = layout.brokers.iter().map(|broker| BrokerSummary {
        id: broker.id,
        address: broker.address.clone(),
        leaders: partitions().filter(|it| it.leader == Some(broker.id)).count(),
        replicas: partitions().filter(|it| it.replicas.contains(&broker.id)).count(),
    });
    Ok(Json(BrokerList {
        brokers: brokers.collect(),
        controller: layout.controller,
        under_replicated: partitions().filter(|it| it.in_sync.len() < it.replicas.len()).count(),
        leaderless: partitions().filter(|it| it.leader.is_none()).count(),
    }))
}

/// List the consumer groups.
#[utoipa::path(get, path = "/v1/groups", responses((status = 200, description = "Every group, by name", body = GroupList)))]
pub(super) async fn groups(State(api): State<Api>, parameters: Parameters) -> Result<Json<GroupList>, Problem> {
    parameters.refuse_the_rest("none")?;
    let groups = api.inspect(|brokers| brokers.groups(|_| true)).await?.into_iter();
    let groups =
        groups.map(|it| GroupSummary { lag: it.lag(), members: it.members.len(), name: it.name, state: it.state });
    Ok(Json(GroupList { groups: groups.collect() }))
}

/// Describe a consumer group.
#[utoipa::path(get, path = "/v1/groups/{group}", params(("group" = String, Path)), responses(
    (status = 200, description = "Its members and its offsets", body = GroupDetail),
    (status = 404, description = "There is no such group", body = Problem, content_type = "application/problem+json"),
))]
pub(super) async fn group(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
    parameters: Parameters,
) -> Result<Json<GroupDetail>, Problem> {
    parameters.refuse_the_rest("none")?;
    let Path(name) = name?;
    let missing = Problem::new(StatusCode::NOT_FOUND, format!("there is no group `{name}`: GET /v1/groups lists them"));
    let group = api.inspect(move |brokers| brokers.groups(|it| it == name)).await?.pop().ok_or(missing)?;
    let members = group.members.into_iter().map(|member| MemberDetail {
        id: member.id,
        client_id: member.client_id,
        host: member.host,
        partitions: member.partitions.into_iter().map(Into::into).collect(),
    });
    let offsets = group.offsets.into_iter().map(|offset| OffsetDetail {
        lag: offset.lag(),
        committed: offset.committed,
        end: offset.end,
        partition: offset.partition.into(),
    });
    let (members, offsets) = (members.collect(), offsets.collect());
    Ok(Json(GroupDetail { name: group.name, state: group.state, members, offsets }))
}
