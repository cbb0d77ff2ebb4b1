//! Starting and stopping a node.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::{CancellationToken, DropGuard};
use trift_client::Cluster;
use trift_config::processor::ProcessorSettings;
use trift_sql::{Library, SqlError};
use trift_trust::{HttpPort, Tokens};

use crate::admission::{self, Admission};
use crate::cluster::{self, Peers};
use crate::commands::{Deployment, Refusal};
use crate::control::Control;
use crate::memory::Budget;
use crate::names::{Generation, check_name};
use crate::node::Node;
use crate::registry::Directory;
use crate::rest::{self, MetricsSource};
use crate::store::LocalState;
use crate::supervisor::supervise;
use crate::watched::WatchedJobs;
use crate::worker::{Stop, Worker};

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
    #[error("cannot use the file root {}: {cause}. Give --file-root or --output-root a folder that exists", path.display())]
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
    node: Arc<Node>,
    http_addr: SocketAddr,
    http: JoinHandle<()>,
    stop_http: DropGuard,
    /// Each group stops before the next.
    workers: [Vec<Worker>; 3],
}

impl Processor {
    /// Returns once the node can serve. Until the brokers answer it waits, with `/readyz` at 503.
    ///
    /// `more_metrics` gives further Prometheus text for `/metrics`. `own_registry` is served beside the REST API.
    pub async fn start(
        settings: ProcessorSettings,
        jobs: Vec<JobFile>,
        library: Library,
        more_metrics: Option<Box<dyn Fn() -> String + Send + Sync>>,
        own_registry: Option<Router>,
    ) -> Result<Self, StartError> {
        let bound =
            TcpListener::bind(&settings.http_addr).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (http_addr, listener) =
            bound.map_err(|cause| StartError::Listen { addr: settings.http_addr.clone(), cause })?;
        let (replace, port) = (settings.replace, HttpPort::load(&settings.http_security).map_err(other)?);
        let membership = cluster::Membership::new(&settings, http_addr);
        let (tokens, files) = (port.tokens(), jobs.clone());
        let node = spawn_blocking(move || open(&settings, &tokens, (&files, library), http_addr, own_registry))
            .await
            .map_err(other)??;

        let stop_http = CancellationToken::new();
        let more_metrics: MetricsSource = more_metrics.map(Arc::from);
        let routes = rest::routes(node.clone(), more_metrics, port.tokens(), http_addr.ip().is_loopback());
        let http = tokio::spawn(port.serve(listener, routes, stop_http.clone()));
        tokio::spawn(stop_http.clone().run_until_cancelled_owned(cluster::poll_peers(node.clone())));
        let stop_http = stop_http.drop_guard();

        let follower = node.control.start().map_err(other)?;
        // Waits are short, so that a caller that gives up leaves no thread behind.
        while !blocking(&node, |node| node.control.wait_for(Duration::from_millis(200), |_| true).is_some()).await? {}
        blocking(&node, move |node| deploy(node, &jobs, replace)).await??;

        let working = vec![
            spawn(&node, "supervisor", supervise)?,
            spawn(&node, "placer", cluster::place_shards)?,
            spawn(&node, "janitor", cluster::tidy_up)?,
            spawn(&node, "speed", cluster::measure_speed)?,
        ];
        // It leaves the group only once its shards have committed, so that their heirs need abort nothing.
        let member = spawn(&node, "membership", |node, stop| membership.keep(node, stop))?;
        let mut news = node.news.subscribe();
        while node.peers.members().is_empty() {
            news.changed().await.map_err(other)?;
        }
        Ok(Self { node, http_addr, http, stop_http, workers: [working, vec![member], vec![follower]] })
    }

    pub fn http_addr(&self) -> SocketAddr {
        self.http_addr
    }

    pub fn watched_jobs(&self) -> WatchedJobs {
        WatchedJobs(self.node.clone())
    }

    /// Lets each shard commit the step that it is in, and hands the shards over to the other nodes.
    pub async fn shutdown(self) {
        let Self { http, stop_http, workers, .. } = self;
        drop(stop_http);
        let (done, stopped) = tokio::sync::oneshot::channel();
        // A plain thread, as the runtime would wait for a blocking task beyond the timeout.
        std::thread::spawn(move || {
            workers.into_iter().for_each(Worker::stop_all);
            let _ = done.send(());
        });
        if tokio::time::timeout(STOP_TIMEOUT, stopped).await.is_err() {
            tracing::warn!("not waiting any longer for the brokers: jobs will go on from their last commit");
        }
        http.abort();
    }
}

fn spawn(
    node: &Arc<Node>,
    name: &str,
    work: impl FnOnce(&Arc<Node>, &Stop) + Send + 'static,
) -> Result<Worker, StartError> {
    let node = node.clone();
    Worker::spawn(name.into(), move |stop| work(&node, stop)).map_err(other)
}

async fn blocking<T: Send + 'static>(
    node: &Arc<Node>,
    work: impl FnOnce(&Node) -> T + Send + 'static,
) -> Result<T, StartError> {
    let node = node.clone();
    spawn_blocking(move || work(&node)).await.map_err(other)
}

/// Everything that can fail without the brokers.
fn open(
    settings: &ProcessorSettings,
    tokens: &Tokens,
    (jobs, library): (&[JobFile], Library),
    http_addr: SocketAddr,
    own_registry: Option<Router>,
) -> Result<Arc<Node>, StartError> {
    let real_root =
        |path: &PathBuf| admission::real(path).map_err(|cause| StartError::FileRoot { path: path.clone(), cause });
    let file_roots = settings.file_roots.iter().map(real_root).collect::<Result<_, _>>()?;
    let output_roots = settings.output_roots.iter().map(real_root).collect::<Result<_, _>>()?;
    let mut admission =
        Admission { brokers: settings.brokers.clone(), file_roots, output_roots, trusted_scripts: Vec::new(), library };
    for (place, job) in jobs.iter().enumerate() {
        let twin = jobs[..place].iter().any(|other| other.name == job.name);
        let named = if twin { Err("two files have that name".into()) } else { check_name("job", &job.name) };
        named.map_err(|rule| StartError::JobName { job: job.name.clone(), rule })?;
        let in_job = |error| StartError::Sql { job: job.name.clone(), error };
        let plan = admission::plan(&admission.library.complete(&job.sql)).map_err(in_job)?;
        admission.trusted_scripts.push(plan.canonical_text.clone());
        admission.check(&plan, &plan).map_err(in_job)?;
    }
    let (memory, news) = (Budget::new(settings.memory_mib), watch::Sender::new(()));
    let state = LocalState::open(&settings.data_dir, memory.block_cache())?;
    let cluster = Cluster::secured(&settings.brokers, &settings.kafka_security).map_err(other)?;
    let cluster = cluster.with_answer_timeout(Duration::from_secs(settings.broker_timeout_seconds));
    let node = Node {
        control: Arc::new(Control::new(cluster, news.clone()).map_err(other)?),
        peers: Peers::new(settings, tokens, news.clone()).map_err(other)?,
        admission,
        state,
        memory,
        own_registry,
        registries: Directory::new(settings, http_addr).map_err(other)?,
        shards: Default::default(),
        parts: Default::default(),
        speed: Default::default(),
        disk_failure: Default::default(),
        queries: Default::default(),
        tallies: Default::default(),
        refused_files: Default::default(),
        news,
    };
    // The leader gives a shard to the node whose disk has most of it.
    for (generation, index) in node.state.store_names().iter().filter_map(|name| Generation::and_shard(name)) {
        node.open_shard(&generation, index).map_err(other)?;
    }
    Ok(Arc::new(node))
}

/// A start that will be refused changes nothing.
fn deploy(node: &Node, jobs: &[JobFile], replace: bool) -> Result<(), StartError> {
    for (dry_run, job) in [true, false].into_iter().flat_map(|dry_run| jobs.iter().map(move |job| (dry_run, job))) {
        let outcome = node.deploy(&job.name, &Deployment { sql: &job.sql, replace, dry_run, savepoint: None });
        match outcome.and_then(|outcome| if replace { Ok(()) } else { outcome.check_harmless(&job.name) }) {
            Err(refusal @ Refusal::NeedsReplace(_)) => return Err(StartError::JobDiffers(refusal.to_string())),
            outcome => outcome.map_err(other)?,
        }
    }
    Ok(())
}
