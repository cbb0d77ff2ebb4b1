//! Finds the nodes that hold a view's shards, and reads from all of them.
//!
//! A read takes a catalog that the brokers confirmed after it arrived, and a store answers only under the grant in that
//! catalog. So a node that wakes from a pause never answers for a shard that it has lost. A node that is asked by
//! another does the same again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::body::Body;
use axum::http::{HeaderValue, StatusCode};
use futures::future::try_join_all;
use tokio::time::{sleep, timeout};
use trift_dataflow::View;

use super::problem::Problem;
use super::{Api, internal};
use crate::catalog::{Catalog, NodeId, PartRecord};
use crate::cluster::{Peers, Survey};
use crate::commands::Refusal;
use crate::job::{CatchUp, Part};
use crate::node::Node;
use crate::query::{Comparison, Condition, Cursor, Page, TooManyOpen, ViewQuery};
use crate::store::{Access, ShardStore};

/// Shorter than the half minute after which clients and proxies tend to give up without an answer.
const TIMEOUT: Duration = Duration::from_secs(25);
/// A failover or a short restore is waited out, which spares clients a retry.
const RETRY_TIME: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// How long a stale read waits for one node before it asks another.
const STALE_PATIENCE: Duration = Duration::from_secs(3);

/// What a client has asked of a view.
#[derive(Clone, Default)]
pub(super) struct Ask {
    pub(super) job: String,
    pub(super) view: String,
    pub(super) conditions: Vec<Condition>,
    /// The value of a one-column key.
    pub(super) key: Option<String>,
    pub(super) cursor: Cursor,
    pub(super) limit: usize,
    pub(super) fresh: bool,
    pub(super) stale: bool,
    pub(super) follow: bool,
    /// With the running totals of windows that have not closed.
    pub(super) open: bool,
    /// The caller's own `Authorization`, for the other nodes.
    pub(super) credential: Option<HeaderValue>,
}

/// The part that serves a view, as of one catalog.
pub(super) struct Reading {
    pub(super) ask: Ask,
    pub(super) query: Arc<ViewQuery>,
    catalog: Arc<Catalog>,
    record: PartRecord,
    part: Arc<Part>,
}

impl Reading {
    /// It may plan, and so it blocks.
    pub(super) fn find(node: &Node, catalog: Arc<Catalog>, mut ask: Ask) -> Result<Self, Problem> {
        let job = catalog.jobs.get(&ask.job).ok_or_else(|| Refusal::NoJob(ask.job.clone()))?;
        let mut known = Vec::new();
        for record in &job.parts {
            let part = node.part(&ask.job, job, record);
            let plan = part.plan(node).map_err(Problem::unavailable)?;
            if let Some(view) = plan.graph.views().find(|view| view.name == ask.view) {
                ask.conditions.extend(ask.key.take().map(|key| key_condition(view, key)).transpose()?);
                let mut query = ViewQuery::new(view, &ask.conditions);
                if ask.open {
                    query = query.and_then(|query| query.with_open_windows(&plan.graph));
                }
                let query = Arc::new(query.map_err(Problem::bad_request)?);
                return Ok(Self { ask, query, record: record.clone(), catalog, part });
            }
            known.extend(plan.graph.views().map(|view| format!("`{}`", view.name)));
        }
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        let detail = format!("job `{}` has no materialized view `{}`. It has: {known}", ask.job, ask.view);
        Err(Problem::new(StatusCode::NOT_FOUND, detail))
    }

    pub(super) fn generation(&self) -> u64 {
        self.record.generation
    }

    fn revision(&self) -> (u64, u64) {
        (self.record.generation, self.record.revision)
    }

    /// The shards to read, by the node to read them from.
    pub(super) fn routes(&self, node: &Node) -> Result<BTreeMap<NodeId, Vec<usize>>> {
        let (survey, mut routes) = (self.ask.stale.then(|| node.survey()), BTreeMap::<_, Vec<_>>::new());
        for shard in self.query.shards(self.record.shards) {
            let holder = match &survey {
                Some(survey) => self.nearest_holder(node, survey, shard),
                None => self.catalog.grant(&self.record, shard).map(|grant| grant.node),
            };
            routes.entry(holder.context("the job's shards are being placed")?).or_default().push(shard);
        }
        Ok(routes)
    }

    fn nearest_holder(&self, node: &Node, survey: &Survey, shard: usize) -> Option<NodeId> {
        // A standby may have only some of the keys that its shard starts from.
        let is_here = self.record.seed.is_none() && self.store(node, shard).is_ok_and(|(it, access)| it.offers(access));
        let seat = self.catalog.placement.parts.get(&self.generation())?.seats.get(shard)?;
        let has_it = |&holder: &NodeId| {
            let status = survey.status_at(holder, self.generation(), shard);
            status
                .is_some_and(|it| it.phase == crate::job::Phase::Running || (it.is_warm && self.record.seed.is_none()))
        };
        if is_here { Some(node.peers.own_id) } else { seat.holders().find(has_it) }
    }

    pub(super) fn store(&self, node: &Node, shard: usize) -> Result<(Arc<ShardStore>, Access)> {
        let grant = self.catalog.grant(&self.record, shard).filter(|grant| grant.node == node.peers.own_id);
        let access = if self.ask.stale { Some(Access::Stale) } else { grant.map(Access::Current) };
        let local = node.local_shard(&self.part.generation, shard);
        local.map(|local| local.store.clone()).zip(access).context("a shard is moving to another node")
    }

    /// It blocks.
    pub(super) fn local_page(&self, node: &Node, shards: &[usize]) -> Result<Page> {
        let stores = shards.iter().map(|&shard| self.store(node, shard)).collect::<Result<Vec<_>>>()?;
        let stores: Vec<_> =
            shards.iter().zip(&stores).map(|(&shard, (store, access))| (shard, &**store, *access)).collect();
        self.query.page(&stores, &self.ask.cursor, self.ask.limit)
    }

    pub(super) async fn forward(&self, node: &Node, to: NodeId, shards: &[usize]) -> Result<Body> {
        node.peers
            .get(to, &internal::view_path(&self.ask, self.generation(), shards), self.ask.credential.as_ref())
            .await
    }

    pub(super) async fn page(self: Arc<Self>, api: Api) -> Result<Page> {
        let (reading, api) = (&self, &api);
        let page_of = async |(holder, shards): (NodeId, Vec<usize>)| {
            if holder != api.node.peers.own_id {
                let answer =
                    async { Page::decode(&Peers::read(reading.forward(&api.node, holder, &shards).await?).await?) };
                let patience = if reading.ask.stale { STALE_PATIENCE } else { TIMEOUT };
                return timeout(patience, answer).await.context("another processor does not answer")?;
            }
            let (turns, reading, node) = (api.turns_for(&reading.query), reading.clone(), api.node.clone());
            turns.run(move || reading.local_page(&node, &shards)).await?
        };
        let pages = try_join_all(self.routes(&api.node)?.into_iter().map(page_of)).await?;
        Ok(Page::merge(pages, self.ask.limit))
    }

    /// Returns once one of its shards has another grant. A node that was asked under the old one may never answer.
    pub(super) async fn overtaken(&self, node: &Node) {
        let (mut news, mut seen) = (node.news.subscribe(), self.catalog.position);
        loop {
            let catalog = node.control.latest();
            if std::mem::replace(&mut seen, catalog.position) != catalog.position {
                let Some((_, part)) = catalog.part(&self.ask.job, self.generation()) else { return };
                let has_moved = |shard| catalog.grant(part, shard) != self.catalog.grant(&self.record, shard);
                if self.query.shards(part.shards).into_iter().any(has_moved) {
                    return;
                }
            }
            // The node holds the sender, so this cannot fail.
            let _ = news.changed().await;
        }
    }
}

fn key_condition(view: &View, value: String) -> Result<Condition, Problem> {
    let Some(&[column]) = view.key.as_deref() else {
        return Err(Problem::bad_request(format!(
            "view `{}` has no one-column key: use ?where.COLUMN=VALUE",
            view.name
        )));
    };
    Ok(Condition { column: view.schema.field(column).name().clone(), comparison: Comparison::Equal, value })
}

impl Api {
    /// Repeats `attempt` while the shards move.
    pub(super) async fn read<T, F>(&self, ask: Ask, attempt: impl Fn(Arc<Reading>, Api) -> F) -> Result<T, Problem>
    where
        F: Future<Output = Result<T>>,
    {
        let answer = timeout(TIMEOUT, self.read_patiently(&ask, attempt)).await;
        answer.unwrap_or_else(|_| Err(self.explain(&ask, "the job has not caught up yet: it is paused, it has a backlog, or a source topic has an open transaction")))
    }

    async fn read_patiently<T, F>(&self, ask: &Ask, attempt: impl Fn(Arc<Reading>, Api) -> F) -> Result<T, Problem>
    where
        F: Future<Output = Result<T>>,
    {
        if ask.stale {
            self.check_started()?
        } else {
            drop(self.catalog().await?)
        }
        let (mut caught_up, mut deadline) = (None, Instant::now() + RETRY_TIME);
        loop {
            let asked = ask.clone();
            let reading = Arc::new(self.blocking(|node| Reading::find(node, node.control.latest(), asked)).await??);
            if ask.fresh && caught_up != Some(reading.revision()) {
                self.catch_up(&reading).await?;
                // The shards may have moved meanwhile, so they are found again.
                (caught_up, deadline) = (Some(reading.revision()), Instant::now() + RETRY_TIME);
                continue;
            }
            let failure = tokio::select! {
                biased;
                outcome = attempt(reading.clone(), self.clone()) => match outcome {
                    Ok(answer) => return Ok(answer),
                    // Another node's refusal arrives as text.
                    Err(error) if ask.open && error.to_string().ends_with(&TooManyOpen.to_string()) => {
                        return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, TooManyOpen.to_string()));
                    }
                    Err(error) => format!("{error:#}"),
                },
                () = reading.overtaken(&self.node) => "a shard is moving to another node".into(),
            };
            if Instant::now() > deadline || (!ask.stale && self.failure(ask).is_some()) {
                return Err(self.explain(ask, &failure));
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Returns early if the part is revised or replaced.
    pub(super) async fn catch_up(&self, reading: &Reading) -> Result<(), Problem> {
        let is_gone = |survey: &Survey| {
            let part = survey.catalog.part(&reading.ask.job, reading.generation());
            part.is_none_or(|(_, part)| part.revision != reading.record.revision)
        };
        let part = reading.part.clone();
        let mut round = Some(self.command(|node| Ok(CatchUp::start(node, part)?)).await?);
        while let Some(mut stage) = round {
            self.watch(|survey| is_gone(survey) || stage.has_passed_stage(survey)).await;
            if is_gone(&self.node.survey()) {
                break;
            }
            round = self.command(|node| Ok(stage.next_stage(&node.control.admin)?.then_some(stage))).await?;
        }
        Ok(())
    }

    fn failure(&self, ask: &Ask) -> Option<String> {
        let survey = self.node.survey();
        survey.error(survey.catalog.jobs.get(&ask.job)?)
    }

    fn explain(&self, ask: &Ask, symptom: &str) -> Problem {
        Problem::unavailable(self.failure(ask).map_or(symptom.into(), |cause| format!("the job is failing: {cause}")))
    }
}
