//! The REST API.

mod brokers;
mod console;
mod dead_letters;
mod follow;
mod internal;
mod jobs;
mod lifecycle;
mod operations;
mod parameters;
mod problem;
mod queries;
mod reading;
mod records;
mod reports;
mod savepoints;
mod topics;
mod turns;
mod views;
mod why;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use tokio::sync::Semaphore;
use trift_config::job::MAX_SCRIPT_BYTES;
use trift_trust::{Tokens, guarded};

use self::problem::Problem;
use self::turns::Turns;
use crate::catalog::Catalog;
use crate::cluster::{REPORT_PATH, Survey};
use crate::commands::Refusal;
use crate::node::Node;
use crate::query::ViewQuery;

/// Each follower can hold a snapshot and a backlog of changes.
const MAX_FOLLOWERS: usize = 256;
/// Each read of a topic takes a Kafka client and a page of memory. Further ones wait.
const MAX_SCANS: usize = 4;
/// Scripts that are planned, and pages of views that are made, at once. Each can take tens of megabytes.
const MAX_PLANS: usize = 4;
const MAX_PAGES: usize = 4;
/// Reads of one key, and changes for followers. They are quick, and must not queue behind pages.
const MAX_LOOKUPS: usize = 8;
/// Pages that are on their way to being an answer, from this node's parts and other nodes'.
const MAX_ANSWERS: usize = 8;
/// How long a request waits for jobs to start or stop before it is told to try again.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type MetricsSource = Option<Arc<dyn Fn() -> String + Send + Sync>>;

#[derive(Clone)]
struct Api {
    node: Arc<Node>,
    more_metrics: MetricsSource,
    follower_slots: Arc<Semaphore>,
    scan_slots: Arc<Semaphore>,
    answer_slots: Arc<Semaphore>,
    plans: Turns,
    pages: Turns,
    lookups: Turns,
    tokens: Arc<Tokens>,
}

pub(crate) fn routes(node: Arc<Node>, more_metrics: MetricsSource, tokens: Arc<Tokens>, on_loopback: bool) -> Router {
    let registry = node.own_registry.clone().unwrap_or_default();
    let routes = Router::new()
        .route("/", get(console::index))
        .route("/console/{*file}", get(console::file))
        .route("/healthz", get(operations::health))
        .route("/readyz", get(operations::readiness))
        .route("/metrics", get(operations::metrics))
        .route("/openapi.json", get(operations::openapi))
        .route("/v1/jobs", get(jobs::list))
        .route("/v1/jobs/{job}", get(jobs::show).put(jobs::deploy).delete(jobs::delete))
        .route("/v1/jobs/{job}/dead-letters", get(dead_letters::list))
        .route("/v1/jobs/{job}/why", get(why::diagnose))
        .route("/v1/jobs/{job}/graph", get(why::graph))
        .route("/v1/jobs/{job}/pause", post(lifecycle::pause))
        .route("/v1/jobs/{job}/resume", post(lifecycle::resume))
        .route("/v1/jobs/{job}/rescale", post(lifecycle::rescale))
        .route("/v1/jobs/{job}/replay", post(lifecycle::replay))
        .route("/v1/jobs/{job}/views/{view}", get(views::rows))
        .route("/v1/jobs/{job}/views/{view}/{*key}", get(views::row))
        .route("/v1/check", post(queries::check))
        .route("/v1/queries", post(queries::run))
        .route("/v1/savepoints", get(savepoints::list))
        .route("/v1/savepoints/{savepoint}", get(savepoints::show).put(savepoints::take).delete(savepoints::delete))
        .route("/v1/topics", get(topics::list))
        .route("/v1/topics/{topic}", get(topics::show))
        .route("/v1/topics/{topic}/records", get(topics::records))
        .route("/v1/groups", get(brokers::groups))
        .route("/v1/groups/{group}", get(brokers::group))
        .route("/v1/brokers", get(brokers::list))
        .route("/v1/nodes", get(operations::nodes))
        .route(REPORT_PATH, get(internal::report))
        .route(internal::VIEW_PATH, get(internal::view))
        .route(why::FIGURES_PATH, get(why::figures))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route: GET / lists them"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
        })
        .layer(DefaultBodyLimit::max(MAX_SCRIPT_BYTES))
        .with_state(Api {
            node,
            more_metrics,
            follower_slots: Arc::new(Semaphore::new(MAX_FOLLOWERS)),
            scan_slots: Arc::new(Semaphore::new(MAX_SCANS)),
            answer_slots: Arc::new(Semaphore::new(MAX_ANSWERS)),
            plans: Turns::new(MAX_PLANS),
            pages: Turns::new(MAX_PAGES),
            lookups: Turns::new(MAX_LOOKUPS),
            tokens: tokens.clone(),
        });
    guarded(routes.merge(registry), tokens, on_loopback, |status, reason| Problem::new(status, reason).into_response())
}

impl Api {
    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Node) -> T + Send + 'static) -> Result<T, Problem> {
        let node = self.node.clone();
        tokio::task::spawn_blocking(move || work(&node)).await.map_err(Problem::internal)
    }

    /// For work that plans a client's script.
    async fn planning<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Node) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Problem> {
        let node = self.node.clone();
        Ok(self.plans.run(move || work(&node)).await.map_err(Problem::internal)??)
    }

    fn turns_for(&self, query: &ViewQuery) -> &Turns {
        if query.is_lookup() { &self.lookups } else { &self.pages }
    }

    fn check_started(&self) -> Result<(), Problem> {
        if self.node.peers.members().is_empty() {
            Err(Problem::unavailable("the processor is starting"))
        } else {
            Ok(())
        }
    }

    /// The catalog as of some moment after the request arrived.
    async fn catalog(&self) -> Result<Arc<Catalog>, Problem> {
        self.command(|node| Ok(node.control.current()?)).await
    }

    async fn command<T: Send + 'static>(
        &self,
        command: impl FnOnce(&Node) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Problem> {
        self.check_started()?;
        Ok(self.blocking(command).await??)
    }

    /// Returns once `is_done` holds for what the nodes say. It may be never.
    async fn watch(&self, is_done: impl Fn(&Survey) -> bool) {
        /// Under load every step is news, and a survey is not free.
        const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
        const LONGEST_PAUSE: Duration = Duration::from_millis(50);
        let mut news = self.node.news.subscribe();
        while !is_done(&self.node.survey()) {
            self.node.peers.hurry();
            let _ =
                tokio::join!(tokio::time::timeout(LONGEST_PAUSE, news.changed()), tokio::time::sleep(SHORTEST_PAUSE));
        }
    }
}
