//! The schema registry. It is one more coordinator, on a partition that is created by the first change.
//!
//! This module is the driver: any node takes a request, and the partition's leader answers it.

mod avro;
mod candidate;
mod limits;
mod reads;
mod request;
mod routes;
mod settings;
mod state;
#[cfg(test)]
mod tests;
mod writes;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use limits::{CONCURRENT_READS, MAX_PENDING_REQUESTS};
use request::{Action, Attempt, code};
pub(crate) use request::{Answer, Request};
pub(crate) use routes::{refusal, routes};
use state::{Ledger, Records, State};

use crate::cluster::CreateRegistry;
use crate::coordinator::Shards;
use crate::env::Env;
use crate::node::{Endpoint, Node};
use crate::replicas::Replicas;
use crate::types::Uuid;
use crate::wire::ErrorCode;

/// How long a request waits for a leader and its answer. It covers an election.
const PATIENCE: Duration = Duration::from_secs(15);

pub(crate) struct Registry {
    shards: Shards<Ledger>,
    /// The scheme and the address of the port that serves the routes.
    port: OnceLock<(&'static str, SocketAddr)>,
    pending: Semaphore,
    read_turns: Arc<Semaphore>,
    /// There is one, so that a change is stored on the state that it was decided on.
    write_turn: Arc<Semaphore>,
}

impl Registry {
    pub(crate) fn new(env: &Env, replicas: &Arc<Replicas>) -> Self {
        Self {
            shards: Shards::new(env, replicas, Uuid::SCHEMAS, 1),
            port: OnceLock::new(),
            pending: Semaphore::new(MAX_PENDING_REQUESTS),
            read_turns: Arc::new(Semaphore::new(CONCURRENT_READS)),
            write_turn: Arc::new(Semaphore::new(1)),
        }
    }

    pub(crate) fn announce(&self, scheme: &'static str, bound: SocketAddr) {
        self.port.get_or_init(|| (scheme, bound));
    }

    /// Where a client that reaches this node's Kafka port at `kafka` reaches its registry.
    pub(crate) fn url(&self, kafka: &Endpoint) -> Option<String> {
        let (scheme, bound) = self.port.get()?;
        let host = if bound.ip().is_unspecified() { kafka.host.clone() } else { bound.ip().to_canonical().to_string() };
        Some(format!("{scheme}://{}", Endpoint { host, port: bound.port() }))
    }

    /// Frees the state if this node no longer leads, and loads it if it has begun to.
    pub(crate) async fn tidy(&self) {
        self.shards.running().await;
    }

    pub(crate) async fn on_request(&self, request: Request) -> Result<Answer, ErrorCode> {
        let turn = self.turn(request.action).await?;
        let ledger = self.shards.get(0).await?;
        let state = ledger.with(|turn| Ok(Arc::clone(&turn.machine.0)))?;
        let (answer, records, turn) = decide_aside(state, request, turn).await?;
        // This fails if another node has led since the snapshot, and otherwise waits until all of it is committed.
        ledger
            .decide(move |machine| {
                let written = machine.write(None, records);
                drop(turn);
                written
            })
            .await?;
        Ok(answer)
    }

    async fn turn(&self, action: Action) -> Result<OwnedSemaphorePermit, ErrorCode> {
        let turns = if action.may_write() { &self.write_turn } else { &self.read_turns };
        let turn = tokio::time::timeout(PATIENCE, Arc::clone(turns).acquire_owned()).await;
        turn.ok().and_then(Result::ok).ok_or(ErrorCode::REQUEST_TIMED_OUT)
    }
}

/// Takes a request at any node.
async fn ask(node: &Node, request: Request) -> Attempt<Answer> {
    fn unavailable<E>(_: E) -> Answer {
        Answer::error(code::UNAVAILABLE, "no majority of the brokers answered in time: try again")
    }
    let Node { registry, topics, peers, .. } = node;
    let busy = |_| Answer::error(code::UNAVAILABLE, "the registry has too many requests under way: try again");
    let _place = registry.pending.try_acquire().map_err(busy)?;
    if !topics.has_registry() {
        topics.refresh().await.map_err(unavailable)?;
    }
    if !topics.has_registry() {
        let turn = registry.turn(request.action).await.map_err(unavailable)?;
        let (answer, records, _) = decide_aside(Arc::default(), request.clone(), turn).await.map_err(unavailable)?;
        if records.is_empty() {
            return Ok(answer);
        }
        topics.ask_controller(&CreateRegistry).await.map_err(unavailable)?;
    }
    peers.call_leader(registry.shards.partition(0), &request, PATIENCE).await.map_err(unavailable)
}

/// Checking a large schema would hold up an async worker. The turn lasts as long as the work, even if nobody waits.
async fn decide_aside(
    state: Arc<State>,
    request: Request,
    turn: OwnedSemaphorePermit,
) -> Result<(Answer, Records, OwnedSemaphorePermit), ErrorCode> {
    let work = tokio::task::spawn_blocking(move || {
        let (answer, records) = decide(&state, &request);
        (answer, records, turn)
    });
    work.await.map_err(|_| ErrorCode::INVALID_REQUEST)
}

/// The answer, and the records that must be committed before it is given.
fn decide(state: &State, request: &Request) -> (Answer, Records) {
    if request.action.may_write()
        && let Some(answer) = state.earlier_answer(request.id)
    {
        return (answer, Vec::new());
    }
    let mut records = Vec::new();
    let attempt = match request.action {
        Action::ListSubjects => reads::list_subjects(state, request),
        Action::LookUp => reads::look_up(state, request),
        Action::DeleteSubject => writes::delete_subject(state, request, &mut records),
        Action::ListVersions => reads::list_versions(state, request),
        Action::Register => writes::register(state, request, &mut records),
        Action::GetVersion => reads::get_version(state, request),
        Action::GetVersionText => reads::get_version_text(state, request),
        Action::ListReferrers => reads::list_referrers(state, request),
        Action::DeleteVersion => writes::delete_version(state, request, &mut records),
        Action::ListSchemas => reads::list_schemas(state, request),
        Action::GetSchema => reads::get_schema(state, request),
        Action::GetSchemaText => reads::get_schema_text(state, request),
        Action::ListSubjectsOfSchema => reads::list_subjects_of_schema(state, request),
        Action::ListVersionsOfSchema => reads::list_versions_of_schema(state, request),
        Action::Check => reads::check(state, request),
        Action::GetConfig => settings::get_config(state, request),
        Action::SetConfig => settings::set_config(state, request, &mut records),
        Action::DeleteConfig => settings::delete_config(state, request, &mut records),
        Action::GetMode => settings::get_mode(state, request),
        Action::SetMode => settings::set_mode(state, request, &mut records),
        Action::DeleteMode => settings::delete_mode(state, request, &mut records),
    };
    match attempt {
        Ok(answer) if !records.is_empty() => {
            records.push(state.receipt(request.id, answer.clone()));
            (answer, records)
        }
        Ok(answer) | Err(answer) => (answer, Vec::new()),
    }
}
