//! The REST API.

mod follow;
mod guard;
mod jobs;
mod operations;
mod parameters;
mod problem;
mod views;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::sync::Semaphore;
use trift_config::job::MAX_SCRIPT_BYTES;
use trift_trust::Tokens;

use self::problem::Problem;
use crate::job::Job;
use crate::node::Node;

/// Each follower can hold a snapshot and a backlog of changes.
const MAX_FOLLOWERS: usize = 256;
/// How long a request waits for jobs to start or stop before it is told to try again.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type MetricsSource = Option<Arc<dyn Fn() -> String + Send + Sync>>;

#[derive(Clone)]
struct Api {
    node: Arc<Node>,
    more_metrics: MetricsSource,
    follower_slots: Arc<Semaphore>,
}

pub(crate) fn routes(node: Arc<Node>, more_metrics: MetricsSource, tokens: Arc<Tokens>, on_loopback: bool) -> Router {
    Router::new()
        .route("/", get(operations::index))
        .route("/healthz", get(operations::health))
        .route("/readyz", get(operations::readiness))
        .route("/metrics", get(operations::metrics))
        .route("/openapi.json", get(operations::openapi))
        .route("/v1/jobs", get(jobs::list))
        .route("/v1/jobs/{job}", get(jobs::show).put(jobs::deploy).delete(jobs::delete))
        .route("/v1/jobs/{job}/views/{view}", get(views::rows))
        .route("/v1/jobs/{job}/views/{view}/{*key}", get(views::row))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route: GET / lists them"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
        })
        .layer(DefaultBodyLimit::max(MAX_SCRIPT_BYTES))
        .layer(axum::middleware::from_fn_with_state((tokens, on_loopback), guard::admit))
        .with_state(Api { node, more_metrics, follower_slots: Arc::new(Semaphore::new(MAX_FOLLOWERS)) })
}

impl Api {
    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Node) -> T + Send + 'static) -> Result<T, Problem> {
        let node = self.node.clone();
        tokio::task::spawn_blocking(move || work(&node)).await.map_err(Problem::internal)
    }

    fn check_started(&self) -> Result<(), Problem> {
        self.node.running.borrow().position.map(drop).ok_or_else(|| Problem::unavailable("the processor is starting"))
    }

    /// The jobs, as of some moment after the request arrived at which the broker confirmed them as this node's.
    async fn jobs(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<Arc<Job>>, Problem> {
        self.check_started()?;
        let confirmed = self.blocking(|node| node.control.confirm_placement()).await?.map_err(Problem::unavailable)?;
        let mut running = self.node.running.subscribe();
        let started = async {
            loop {
                let jobs: Option<Vec<_>> = {
                    let running = running.borrow_and_update();
                    let is_newer = running.position > Some(confirmed.position);
                    let find = |name| {
                        running.jobs.get(name).filter(|job| is_newer || confirmed.holds(&job.generation)).cloned()
                    };
                    confirmed.jobs.keys().filter(|name| wanted(name)).map(find).collect()
                };
                if jobs.is_some() || running.changed().await.is_err() {
                    return jobs;
                }
            }
        };
        let jobs = tokio::time::timeout(SETTLE_TIMEOUT, started).await.ok().flatten();
        jobs.ok_or_else(|| Problem::unavailable("jobs are being started or stopped"))
    }

    async fn job(&self, name: &str) -> Result<Arc<Job>, Problem> {
        self.jobs(|other| other == name).await?.pop().ok_or_else(|| no_such_job(name))
    }
}

fn no_such_job(name: &str) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, format!("there is no job `{name}`: GET /v1/jobs lists them"))
}
