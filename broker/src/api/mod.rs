//! Kafka's APIs, one module each. A module declares `API`, `Request`, `Response` and `handle`.
//!
//! Every range starts at 0, since old clients turn features off otherwise, and ends where Kafka 4.0's does, since
//! some clients guess the broker's release from one API.

pub(crate) mod add_offsets_to_txn;
pub(crate) mod add_partitions_to_txn;
pub(crate) mod alter_configs;
pub(crate) mod alter_partition_reassignments;
pub(crate) mod alter_user_scram_credentials;
pub(crate) mod api_versions;
pub(crate) mod cluster_admin;
pub(crate) mod consumer_group_describe;
pub(crate) mod consumer_group_heartbeat;
pub(crate) mod create_acls;
pub(crate) mod create_partitions;
pub(crate) mod create_topics;
pub(crate) mod delete_acls;
pub(crate) mod delete_groups;
pub(crate) mod delete_records;
pub(crate) mod delete_topics;
pub(crate) mod describe_acls;
pub(crate) mod describe_cluster;
pub(crate) mod describe_configs;
pub(crate) mod describe_groups;
pub(crate) mod describe_log_dirs;
pub(crate) mod describe_producers;
pub(crate) mod describe_transactions;
pub(crate) mod describe_user_scram_credentials;
pub(crate) mod elect_leaders;
pub(crate) mod end_txn;
mod failed_batches;
pub(crate) mod fetch;
pub(crate) mod find_coordinator;
mod guards;
pub(crate) mod heartbeat;
pub(crate) mod incremental_alter_configs;
pub(crate) mod init_producer_id;
pub(crate) mod join_group;
pub(crate) mod leave_group;
pub(crate) mod list_groups;
pub(crate) mod list_offsets;
pub(crate) mod list_partition_reassignments;
pub(crate) mod list_transactions;
pub(crate) mod metadata;
pub(crate) mod offset_commit;
pub(crate) mod offset_delete;
pub(crate) mod offset_fetch;
pub(crate) mod offset_for_leader_epoch;
pub(crate) mod produce;
pub(crate) mod sasl_authenticate;
pub(crate) mod sasl_handshake;
pub(crate) mod sync_group;
pub(crate) mod txn_offset_commit;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::time::{Instant, timeout_at};
use trift_config::broker::limits::MAX_REQUEST_WAIT;

use failed_batches::FailedBatches;

use crate::capacity::Tenant;
use crate::connection::Entrance;
use crate::env::Chunk;
use crate::metrics::Metrics;
use crate::node::{Endpoint, Node};
use crate::peers::NodeInfo;
use crate::security::{Access, Operation, Resource, Session};
use crate::types::PartitionId;
use crate::wire::{ErrorCode, Malformed, Reader, Wire, Writer, message};

/// What a response says in place of permissions when nobody asked.
const NO_OPERATIONS: i32 = i32::MIN;

/// The partitions of one request that are served together, as each waits for a majority to confirm its leader.
const CONCURRENT_PARTS: usize = 256;

const MAX_ELECTION_WAIT: Duration = Duration::from_secs(1);
/// With no news of nodes or leaders for this long, no election is under way.
const QUIET_AFTER: Duration = Duration::from_millis(400);

pub(crate) struct Api {
    pub(crate) key: i16,
    pub(crate) name: &'static str,
    pub(crate) versions: RangeInclusive<i16>,
    /// The first version with varint lengths and tagged fields (KIP-482).
    pub(crate) flexible_from: i16,
}

/// What is known of the other end of a connection.
pub(crate) struct Client {
    /// Later connections have higher numbers.
    pub(crate) connection: u64,
    pub(crate) connected_at: tokio::time::Instant,
    pub(crate) peer: SocketAddr,
    /// Where this client can reach the broker.
    pub(crate) broker: Endpoint,
    pub(crate) listener: Arc<Entrance>,
    pub(crate) session: Session,
    pub(crate) failed_batches: Arc<FailedBatches>,
    pub(crate) tenant: Arc<Tenant>,
}

/// What a handler has besides its request.
struct Call<'a> {
    node: &'a Node,
    client: &'a Client,
    client_id: String,
    version: i16,
    /// `None` for a user who may do anything.
    access: Option<Access>,
}

pub(crate) enum Reply<T> {
    Now(T),
    /// The request has taken effect, and the next may start. `None` sends nothing.
    Later(BoxFuture<'static, Option<T>>),
    /// Close the connection, for this reason.
    Close(String),
    /// Close the connection through no fault of the client's, which will try another node.
    HangUp,
}

impl<T: 'static> Reply<T> {
    fn map<U>(self, change: impl FnOnce(T) -> U + Send + 'static) -> Reply<U> {
        match self {
            Self::Now(response) => Reply::Now(change(response)),
            Self::Later(response) => Reply::Later(response.map(move |response| response.map(change)).boxed()),
            Self::Close(problem) => Reply::Close(problem),
            Self::HangUp => Reply::HangUp,
        }
    }

    fn amended(self, amend: Option<guards::Amend<T>>) -> Self {
        let Some(amend) = amend else { return self };
        self.map(|mut response| {
            amend(&mut response);
            response
        })
    }
}

impl<T> From<T> for Reply<T> {
    fn from(response: T) -> Self {
        Self::Now(response)
    }
}

message! {
    struct RequestHeader { api_key: i16, version: i16, correlation_id: i32, client_id: String }
}

/// Derives both the routing and what ApiVersions advertises from one list.
macro_rules! apis {
    ($($module:ident),* $(,)?) => {
        pub(crate) const ALL: &[Api] = &[$($module::API),*];

        #[cfg(test)]
        pub(crate) const CODECS: &[fuzzing::Codec] =
            &[$(fuzzing::Codec::of::<$module::Request, $module::Response>(&$module::API)),*];

        async fn route(call: &Call<'_>, header: &RequestHeader, body: Bytes) -> Result<Reply<Vec<Chunk>>, Malformed> {
            let stopwatch = (Arc::clone(&call.node.metrics), Instant::now());
            $(if header.api_key == $module::API.key {
                let mut request: $module::Request = $module::API.decode(header.version, body)?;
                let reply = match guards::screen(call, &mut request) {
                    Ok(amend) => Reply::<$module::Response>::from($module::handle(call, request).await).amended(amend),
                    Err(refusal) => refusal,
                };
                return Ok(encode_reply(&$module::API, header, reply, stopwatch));
            })*
            Err(Malformed("no handler has its key"))
        }
    };
}

apis! {
    produce, fetch, list_offsets, metadata, offset_commit, offset_fetch, find_coordinator, join_group, heartbeat,
    leave_group, sync_group, describe_groups, list_groups, api_versions, create_topics, delete_topics,
    init_producer_id, offset_for_leader_epoch, add_partitions_to_txn, add_offsets_to_txn, end_txn, txn_offset_commit,
    describe_configs, delete_groups, delete_records, cluster_admin,
    consumer_group_heartbeat, consumer_group_describe, offset_delete, describe_producers, describe_transactions,
    list_transactions, alter_configs, incremental_alter_configs, create_partitions, describe_cluster, describe_log_dirs,
    elect_leaders, alter_partition_reassignments, list_partition_reassignments, sasl_handshake, sasl_authenticate,
    describe_acls, create_acls, delete_acls, describe_user_scram_credentials, alter_user_scram_credentials,
}

impl Api {
    /// `body` starts with the tagged fields of the request's header.
    fn decode<T: Wire>(&self, version: i16, body: Bytes) -> Result<T, Malformed> {
        let mut reader = Reader::new(body, version, version >= self.flexible_from);
        reader.skip_tagged_fields()?;
        T::decode(&mut reader)
    }

    fn encode(&self, version: i16, correlation_id: i32, response: &impl Wire) -> Writer {
        let mut writer = Writer::new(version, version >= self.flexible_from);
        correlation_id.encode(&mut writer);
        // A client reads this response before it knows what the broker speaks, so its header never changes.
        if self.key != api_versions::API.key {
            writer.no_tagged_fields();
        }
        response.encode(&mut writer);
        writer
    }
}

fn encode_reply<T: Wire + 'static>(
    api: &'static Api,
    header: &RequestHeader,
    reply: Reply<T>,
    (metrics, began): (Arc<Metrics>, Instant),
) -> Reply<Vec<Chunk>> {
    let (version, correlation_id) = (header.version, header.correlation_id);
    reply.map(move |response| {
        let writer = api.encode(version, correlation_id, &response);
        metrics.answered(api.name, began.elapsed(), writer.first_error);
        writer.into_frame()
    })
}

/// Whether a request may be served twice. These are the ones whose answers can be far longer than they are.
pub(crate) fn only_asks(frame: &[u8]) -> bool {
    const QUESTIONS: &[Api] = &[
        fetch::API,
        metadata::API,
        offset_fetch::API,
        find_coordinator::API,
        list_offsets::API,
        list_groups::API,
        list_transactions::API,
        list_partition_reassignments::API,
        describe_groups::API,
        consumer_group_describe::API,
        describe_configs::API,
        describe_producers::API,
        describe_transactions::API,
        describe_log_dirs::API,
        describe_acls::API,
        describe_user_scram_credentials::API,
    ];
    QUESTIONS.iter().any(|api| frame.starts_with(&api.key.to_be_bytes()))
}

/// Serves one request. The protocol has no way to refuse an unknown one but to close the connection.
pub(crate) async fn dispatch(node: &Node, client: &Client, frame: Bytes) -> Reply<Vec<Chunk>> {
    if client.session.expects_bare_token() {
        return sasl_authenticate::handle_bare(node, client, &frame).await;
    }
    let mut reader = Reader::new(frame, 0, false);
    let mut header = match RequestHeader::decode(&mut reader) {
        Ok(header) => header,
        Err(problem) => return Reply::Close(format!("its request header is malformed: {problem}")),
    };
    let RequestHeader { api_key, version, correlation_id, .. } = header;
    let Some(api) = ALL.iter().find(|api| api.key == api_key) else {
        return Reply::Close(format!("the API with key {api_key} is not supported"));
    };
    node.metrics.requests.get_or_create(&[("api", api.name)]).inc();
    if !api.versions.contains(&version) {
        if api_key == api_versions::API.key {
            return Reply::Now(api.encode(0, correlation_id, &api_versions::unsupported_version()).into_frame());
        }
        return Reply::Close(format!("version {version} of {} is not supported", api.name));
    }
    let is_open_to_all =
        [api_versions::API.key, sasl_handshake::API.key, sasl_authenticate::API.key].contains(&api_key);
    let access = match client.session.user() {
        _ if is_open_to_all => None,
        None => return Reply::Close(format!("it sent {} before it had logged in with SASL", api.name)),
        Some(user) => node.security.access(user, client.peer.ip(), || node.topics.register()),
    };
    // The ACLs that a node has at its start may be old ones.
    if access.is_some() && !node.topics.is_current() {
        return Reply::HangUp;
    }
    let call = Call { node, client, client_id: std::mem::take(&mut header.client_id), version, access };
    // Boxed, or the handlers' futures nest within the connection's beyond the compiler's recursion limit.
    let routed = Box::pin(route(&call, &header, reader.into_rest())).await;
    routed.unwrap_or_else(|problem| Reply::Close(format!("its {} request is malformed: {problem}", api.name)))
}

impl Call<'_> {
    /// A rebalance can last as long as its members like, so its requests give way once they hold memory that others
    /// wait for. The client then finds its coordinator and asks again.
    async fn unless_hurried<T>(&self, parked: impl Future<Output = Result<T, ErrorCode>>) -> Result<T, ErrorCode> {
        tokio::select! {
            biased;
            answer = parked => answer,
            () = self.client.tenant.hurried() => Err(ErrorCode::COORDINATOR_NOT_AVAILABLE),
        }
    }

    fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.access.as_ref().is_none_or(|access| access.may(operation, resource))
    }

    fn may_create(&self, topic: &str) -> bool {
        self.may(Operation::Create, Resource::Cluster) || self.may(Operation::Create, Resource::Topic(topic))
    }

    /// What the caller may do with a resource, with a bit for each operation's number (KIP-430).
    fn operations(&self, is_asked: bool, resource: Resource<'_>) -> i32 {
        if !is_asked {
            return NO_OPERATIONS;
        }
        if !self.may(Operation::Describe, resource) {
            return 0;
        }
        let allowed = resource.operations().iter().filter(|operation| self.may(**operation, resource));
        allowed.map(|operation| 1 << *operation as i32).sum()
    }

    /// Where the client can reach a node.
    fn endpoint(&self, node: &NodeInfo) -> Endpoint {
        match node.listeners.get(&self.client.listener.name) {
            _ if node.id.node == self.node.peers.id() => self.client.broker.clone(),
            named => named.unwrap_or(&node.kafka).clone(),
        }
    }

    /// Like `join_all`, but a request that names a partition endlessly gets neither endless memory nor the worker.
    async fn in_rounds<T, F: Future>(
        &self,
        parts: impl IntoIterator<Item = T>,
        serve: impl Fn(T) -> F,
    ) -> Vec<F::Output> {
        let (mut parts, mut results) = (parts.into_iter(), Vec::new());
        loop {
            let round = join_all(parts.by_ref().take(CONCURRENT_PARTS).map(&serve)).await;
            let is_last = round.len() < CONCURRENT_PARTS;
            results.extend(round);
            if is_last {
                self.client.tenant.worked_on(0).await;
                return results;
            }
            tokio::task::yield_now().await;
        }
    }

    /// Holds a request while an election is likely to end soon. Told that there is no leader, a client would sleep.
    async fn await_leaders(&self, mut partitions: Vec<PartitionId>) {
        let (liveness, latest) = (&self.node.peers.liveness, Instant::now() + MAX_ELECTION_WAIT);
        let mut news = liveness.news();
        loop {
            let deadline = latest.min(*news.borrow_and_update() + QUIET_AFTER);
            while partitions.pop_if(|partition| liveness.leader(*partition).is_some()).is_some() {}
            if partitions.is_empty() || Instant::now() >= deadline {
                return;
            }
            drop(timeout_at(deadline, news.changed()).await);
        }
    }
}

fn milliseconds(count: i32) -> Duration {
    Duration::from_millis(count.max(0) as u64)
}

fn bounded_wait(wait_ms: i32) -> Duration {
    milliseconds(wait_ms).min(MAX_REQUEST_WAIT)
}

/// Drops repeats, so that a short request cannot ask for a long answer many times over.
fn distinct<T, K: Ord>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}

#[cfg(test)]
pub(crate) mod fuzzing;
#[cfg(test)]
mod tests;
