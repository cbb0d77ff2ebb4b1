//! What a node tells Prometheus of the jobs. A job's name is the only label that users choose.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::catalog::JobRecord;
use crate::cluster::Survey;
use crate::job::{Phase, ShardFigures, ShardStatus, Time};
use crate::node::Node;

const PHASES: [(Phase, &str); 5] = [
    (Phase::Failing, "failing"),
    (Phase::Starting, "starting"),
    (Phase::Restoring, "restoring"),
    (Phase::Running, "running"),
    (Phase::Paused, "paused"),
];

type ByJob<M> = Family<[(&'static str, String); 1], M>;

/// Prometheus keeps the label `job` for its own scrape jobs.
fn label(job: &str) -> [(&'static str, String); 1] {
    [("job_name", job.to_owned())]
}

/// What this process counts by job. Unlike a shard's status, it outlives the shard.
pub(crate) struct Tallies {
    jobs: Mutex<BTreeSet<String>>,
    restarts: ByJob<Counter>,
    commit_seconds: ByJob<Histogram>,
}

impl Default for Tallies {
    fn default() -> Self {
        let seconds = || Histogram::new([0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0]);
        Self {
            jobs: Mutex::default(),
            restarts: ByJob::default(),
            commit_seconds: ByJob::new_with_constructor(seconds),
        }
    }
}

impl Tallies {
    pub(crate) fn restarted(&self, job: &str) {
        self.jobs.lock().insert(job.to_owned());
        self.restarts.get_or_create(&label(job)).inc();
    }

    pub(crate) fn committed(&self, job: &str, took: Duration) {
        self.jobs.lock().insert(job.to_owned());
        self.commit_seconds.get_or_create(&label(job)).observe(took.as_secs_f64());
    }

    /// Forgets deleted jobs, and starts the others' restarts at 0, so that the first one shows as an increase.
    fn keep_only(&self, present: BTreeSet<String>) {
        let mut jobs = self.jobs.lock();
        for gone in jobs.difference(&present) {
            self.restarts.remove(&label(gone));
            self.commit_seconds.remove(&label(gone));
        }
        present.iter().for_each(|job| drop(self.restarts.get_or_create(&label(job))));
        *jobs = present;
    }
}

/// A job, and what this node has of it.
struct Subject<'a> {
    name: &'a str,
    job: &'a JobRecord,
    lag: Option<u64>,
    /// Of each shard on this node's disk, owned or not.
    statuses: Vec<ShardStatus>,
    disk_bytes: u64,
    /// Of each that it owns.
    figures: Vec<ShardFigures>,
}

impl<'a> Subject<'a> {
    fn of(node: &Node, (name, job): (&'a String, &'a Arc<JobRecord>), lag: Option<u64>) -> Self {
        let mut subject = Self { name, job, lag, statuses: Vec::new(), disk_bytes: 0, figures: Vec::new() };
        let is_present = |id| job.parts.iter().any(|part| part.generation == id);
        let shards: Vec<_> =
            node.shards.lock().iter().filter(|((it, _), _)| is_present(it.id)).map(|(_, it)| it.clone()).collect();
        for shard in shards {
            let status = shard.status.lock().clone();
            subject.figures.extend(status.grant.map(|_| shard.figures.lock().clone()));
            subject.statuses.push(status);
            subject.disk_bytes += shard.store.disk_bytes();
        }
        subject
    }

    /// As in an operator, the lowest of the sources that are not idle, or else the highest.
    fn watermark_ms(&self) -> Option<i64> {
        let of_sources =
            self.figures.iter().flat_map(|shard| shard.sources.keys().map(|id| shard.operators.get(id)?.watermark));
        let (idle, active): (Vec<Time>, Vec<Time>) =
            of_sources.flatten().filter(|time| time.ms != i64::MIN).partition(|time| time.is_idle);
        active.iter().map(|time| time.ms).min().or(idle.iter().map(|time| time.ms).max())
    }
}

/// `lags` has an entry for each of the survey's deployed jobs. Queries have no metrics.
pub(crate) fn registry(node: &Node, survey: &Survey, lags: Vec<Option<u64>>) -> Registry {
    let subjects: Vec<_> =
        survey.catalog.deployed_jobs().zip(lags).map(|(job, lag)| Subject::of(node, job, lag)).collect();
    let mut root = Registry::with_prefix("trift");
    let processors: Gauge = Gauge::default();
    processors.set(survey.members.len() as i64);
    root.register("processors", "The processors that this one last heard of, itself included", processors);
    let registry = root.sub_registry_with_prefix("job");

    let mut count = |name, help, of_job: &dyn Fn(&Subject) -> u64| {
        let family = ByJob::<Counter>::default();
        for subject in &subjects {
            family.get_or_create(&label(subject.name)).inc_by(of_job(subject));
        }
        registry.register(name, help, family);
    };
    count("records_read", "Source records that this node has committed", &|it| {
        it.statuses.iter().map(|shard| shard.records_read).sum()
    });
    count("commits", "Transactions that this node has committed", &|it| {
        it.statuses.iter().map(|shard| shard.commits).sum()
    });

    let mut gauge = |name, help, of_job: &dyn Fn(&Subject) -> Option<f64>| {
        let family = ByJob::<Gauge<f64, AtomicU64>>::default();
        for (subject, value) in subjects.iter().filter_map(|subject| Some((subject, of_job(subject)?))) {
            family.get_or_create(&label(subject.name)).set(value);
        }
        registry.register(name, help, family);
    };
    gauge("lag", "Offsets not yet processed, in the source topics and between shards", &|it| Some(it.lag? as f64));
    gauge("shards", "Shards that this node owns", &|it| Some(it.figures.len() as f64));
    gauge("back_pressured_shards", "Those that read no source, as a shuffle or a join is far behind", &|it| {
        Some(it.figures.iter().filter(|shard| shard.is_back_pressured).count() as f64)
    });
    gauge("busy_ratio", "The share of the last second in which this node's busiest shard had input", &|it| {
        it.figures.iter().map(|shard| shard.busy).reduce(f64::max)
    });
    gauge("watermark_seconds", "The event time that this node's sources have reached, since 1970", &|it| {
        Some(it.watermark_ms()? as f64 / 1000.0)
    });
    gauge("state_bytes", "State on this node's disk, standbys included", &|it| Some(it.disk_bytes as f64));

    let (status, dead_letters) = (Family::<[(&str, String); 2], Gauge>::default(), ByJob::<Counter>::default());
    for Subject { name, job, .. } in &subjects {
        let (now, [job_name]) = (survey.phase(job), label(name));
        for (phase, word) in PHASES {
            status.get_or_create(&[job_name.clone(), ("status", word.to_owned())]).set((phase == now).into());
        }
        // A total without some shard's share would look like a reset, and then like new letters.
        if job.parts.iter().all(|part| survey.running(part).is_some()) {
            dead_letters.get_or_create(&[job_name]).inc_by(survey.total(job, |shard| shard.dead_letters));
        }
    }
    registry.register("status", "1 for the status that the job has, and 0 for the others", status);
    registry.register("dead_letters", "Dead letters that the job has written", dead_letters);

    let Tallies { restarts, commit_seconds, .. } = &node.tallies;
    node.tallies.keep_only(subjects.iter().map(|subject| subject.name.to_owned()).collect());
    registry.register("restarts", "Times that a shard failed on this node and started again", restarts.clone());
    registry.register("commit_seconds", "Time to write and commit a step's transaction", commit_seconds.clone());
    root
}
