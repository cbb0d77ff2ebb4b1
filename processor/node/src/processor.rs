//! Starting and stopping a node.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::{CancellationToken, DropGuard};
use trift_client::Cluster;
use trift_config::processor::ProcessorSettings;
use trift_sql::{Plan, SqlError};
use trift_trust::HttpPort;

use crate::admission::{self, Admission};
use crate::control::Control;
use crate::names::check_job_name;
use crate::node::{Node, Refusal, judge};
use crate::rest::{self, MetricsSource};
use crate::store::LocalState;
use crate::supervisor::supervise;
use crate::worker::Worker;

/// A stop that takes longer is cut short. That loses nothing: the next start goes on from the last commit.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

/// A job to deploy at start. Unlike SQL that arrives over REST, it may read any file.
#[derive(Clone, Debug)]
pub struct JobFile {
    pub name: String,
    pub sql: String,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    #[error("job `{job}`: {error}")]
    Sql { job: String, error: SqlError },
    #[error("cannot deploy a job named `{job}`: {rule}. Rename its file")]
    JobName { job: String, rule: String },
    #[error("{0}: start with --replace to do that, or give the file another name")]
    JobDiffers(String),
    #[error("cannot listen for HTTP on {addr}: {cause}. {}", listen_advice(cause))]
    Listen { addr: String, cause: io::Error },
    #[error("cannot use the data folder {}: {cause}. Make it writable, or choose another with --data-dir", path.display())]
    DataFolder { path: PathBuf, cause: String },
    #[error("another process is using the data folder {}. Stop it, or choose another with --data-dir", .0.display())]
    FolderInUse(PathBuf),
    #[error("a later release of Trift wrote the data folder {}. Run that release, or choose another folder with --data-dir", .0.display())]
    NewerFormat(PathBuf),
    #[error("cannot use the file root {}: {cause}. Give --file-root a folder that exists", path.display())]
    FileRoot { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Other(String),
}

fn listen_advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "Stop the program that has this port, or choose another with --http-addr",
        _ => "Give --http-addr a HOST:PORT of this machine",
    }
}

fn other(error: impl std::fmt::Display) -> StartError {
    StartError::Other(format!("{error:#}"))
}

/// Dropping it asks its threads to stop, without waiting.
pub struct Processor {
    http_addr: SocketAddr,
    http: JoinHandle<()>,
    stop_http: DropGuard,
    supervisor: Worker,
    follower: Worker,
}

impl Processor {
    /// Returns once the node can serve. Until the brokers answer it waits, with `/readyz` at 503.
    ///
    /// `more_metrics` gives further Prometheus text for `/metrics`.
    pub async fn start(
        settings: ProcessorSettings,
        jobs: Vec<JobFile>,
        more_metrics: Option<Box<dyn Fn() -> String + Send + Sync>>,
    ) -> Result<Self, StartError> {
        let bound =
            TcpListener::bind(&settings.http_addr).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (http_addr, listener) =
            bound.map_err(|cause| StartError::Listen { addr: settings.http_addr.clone(), cause })?;
        let (replace, port) = (settings.replace, HttpPort::load(&settings.http_security).map_err(other)?);
        let (node, jobs) = spawn_blocking(move || open(&settings, http_addr, jobs)).await.map_err(other)??;

        let stop_http = CancellationToken::new();
        let more_metrics: MetricsSource = more_metrics.map(Arc::from);
        let routes = rest::routes(node.clone(), more_metrics, port.tokens(), http_addr.ip().is_loopback());
        let http = tokio::spawn(port.serve(listener, routes, stop_http.clone()));
        let stop_http = stop_http.drop_guard();

        let followed = node.clone();
        let follower = Worker::spawn("control".into(), move |stop| {
            let explain = |error| followed.control.cluster.obstacle().unwrap_or(error);
            stop.retry(
                || followed.control.follow(stop),
                |error| tracing::warn!("waiting for the brokers: {}", explain(error.to_string())),
            );
        });
        let follower = follower.map_err(other)?;
        // Waits are short, so that a caller that gives up leaves no thread behind.
        while !blocking(&node, |node| node.control.wait_for(Duration::from_millis(200), |_| true).is_some()).await? {}
        blocking(&node, move |node| take_over(node, &jobs, replace)).await??;

        let mut running = node.running.subscribe();
        let supervisor = Worker::spawn("supervisor".into(), move |stop| supervise(&node, stop)).map_err(other)?;
        running.wait_for(|running| running.position.is_some()).await.map_err(other)?;
        Ok(Self { http_addr, http, stop_http, supervisor, follower })
    }

    pub fn http_addr(&self) -> SocketAddr {
        self.http_addr
    }

    /// Lets each shard commit the step that it is in.
    pub async fn shutdown(self) {
        let Self { http, stop_http, supervisor, follower, .. } = self;
        drop(stop_http);
        let (done, stopped) = tokio::sync::oneshot::channel();
        // A plain thread, as the runtime would wait for a blocking task beyond the timeout.
        std::thread::spawn(move || {
            Worker::stop_all([supervisor]);
            Worker::stop_all([follower]);
            let _ = done.send(());
        });
        if tokio::time::timeout(STOP_TIMEOUT, stopped).await.is_err() {
            tracing::warn!("not waiting any longer for the brokers: jobs will go on from their last commit");
        }
        http.abort();
    }
}

async fn blocking<T: Send + 'static>(
    node: &Arc<Node>,
    work: impl FnOnce(&Node) -> T + Send + 'static,
) -> Result<T, StartError> {
    let node = node.clone();
    spawn_blocking(move || work(&node)).await.map_err(other)
}

type PlannedFiles = Vec<(JobFile, Plan)>;

/// Everything that can fail without the brokers.
fn open(
    settings: &ProcessorSettings,
    http_addr: SocketAddr,
    jobs: Vec<JobFile>,
) -> Result<(Arc<Node>, PlannedFiles), StartError> {
    let real_root =
        |path: &PathBuf| path.canonicalize().map_err(|cause| StartError::FileRoot { path: path.clone(), cause });
    let file_roots = settings.file_roots.iter().map(real_root).collect::<Result<_, _>>()?;
    let mut admission = Admission { brokers: settings.brokers.clone(), file_roots, trusted_scripts: Vec::new() };
    let mut planned = PlannedFiles::new();
    for job in jobs {
        let twin = planned.iter().any(|(other, _)| other.name == job.name);
        let named = if twin { Err("two files have that name".into()) } else { check_job_name(&job.name) };
        named.map_err(|rule| StartError::JobName { job: job.name.clone(), rule })?;
        let in_job = |error| StartError::Sql { job: job.name.clone(), error };
        admission.trusted_scripts.push(admission::plan(&job.sql).map_err(in_job)?.canonical_text);
        let plan = admission.admit(&job.sql).map_err(in_job)?;
        planned.push((job, plan));
    }
    let state = LocalState::open(&settings.data_dir, settings.state_cache_mib.saturating_mul(1 << 20))?;
    let advertised = settings.advertise_http.clone().unwrap_or_else(|| http_addr.to_string());
    let cluster = Cluster::secured(&settings.brokers, &settings.kafka_security).map_err(other)?;
    let control = Control::new(cluster, advertised).map_err(other)?;
    let node = Node { control, admission, state, running: Default::default(), changing_jobs: Default::default() };
    Ok((Arc::new(node), planned))
}

/// A start that will be refused changes nothing, and takes no job from a node that is running.
fn take_over(node: &Node, jobs: &PlannedFiles, replace: bool) -> Result<(), StartError> {
    let refused = |refusal| match refusal {
        Refusal::Differs(_) => StartError::JobDiffers(refusal.to_string()),
        _ => other(refusal),
    };
    let catalog = node.control.current().map_err(other)?;
    for (job, plan) in jobs {
        judge(&catalog, &job.name, plan, replace).map_err(refused)?;
    }
    for (job, plan) in jobs {
        node.deploy(&job.name, &job.sql, plan, replace).map_err(refused)?;
    }
    node.control.claim_placement().map(drop).map_err(other)
}
