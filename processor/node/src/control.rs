//! Follows and writes the control topic, and confirms with the broker that this node's copy of it is current.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;
use trift_client::{Admin, Appender, Cluster, Mark, Partition, Reader, TopicSpec};

use crate::catalog::{Catalog, Change};
use crate::job::internal_settings;
use crate::worker::{Stop, Worker, waker};

const TOPIC: &str = "_trift.jobs";
const READER_BYTES: usize = 4 << 20;
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);
/// A node that starts reads up to the end that it was given. Were a record before that end dropped in favour of one
/// after it, the node would take the job or the placement for absent.
const COMPACTION_LAG: Duration = Duration::from_secs(10 * 60);

pub(crate) struct Control {
    pub(crate) cluster: Cluster,
    pub(crate) admin: Admin,
    appender: Appender,
    partition: Partition,
    /// `None` until the topic has been read to its end once.
    catalog: Mutex<Option<Arc<Catalog>>>,
    changed: Condvar,
    /// Told of each change, for those that cannot block.
    news: watch::Sender<()>,
    /// When the topic's end was last asked for, and the answer.
    last_end: Mutex<Option<(Instant, Result<i64, trift_client::Error>)>>,
}

impl Control {
    pub(crate) fn new(cluster: Cluster, news: watch::Sender<()>) -> Result<Self, trift_client::Error> {
        Ok(Self {
            admin: Admin::new(&cluster)?,
            appender: Appender::new(&cluster)?,
            cluster,
            partition: Partition::new(TOPIC, 0),
            news,
            catalog: Mutex::new(None),
            changed: Condvar::new(),
            last_end: Mutex::new(None),
        })
    }

    /// Keeps the catalog current for as long as the worker lives.
    pub(crate) fn start(self: &Arc<Self>) -> std::io::Result<Worker> {
        let control = self.clone();
        Worker::spawn("control".into(), move |stop| {
            let explain = |error| control.cluster.obstacle().unwrap_or(error);
            stop.retry(|| control.follow(stop), |error| tracing::warn!("waiting for the brokers: {}", explain(error)));
        })
    }

    fn follow(&self, stop: &Stop) -> Result<()> {
        let mut settings = internal_settings();
        settings.push(("cleanup.policy", "compact".into()));
        settings.push(("min.compaction.lag.ms", COMPACTION_LAG.as_millis().to_string()));
        self.admin.ensure_topics(&[TopicSpec { name: TOPIC.into(), partitions: Some(1), settings }])?;
        let (start, end) = (self.offset(Mark::Start)?, self.offset(Mark::HighWatermark)?);
        let mut reader = Reader::new(&self.cluster, vec![(self.partition.clone(), start)], READER_BYTES, waker())?;
        let (mut catalog, mut published) = (Catalog::default(), None);
        while !stop.is_asked() {
            let fetched = reader.fetch(256)?;
            for record in fetched.records() {
                if catalog.apply(record.key().unwrap_or_default(), record.value()).is_none() {
                    tracing::warn!(
                        "ignoring the record at offset {} of {TOPIC}, which is not of this release",
                        record.offset()
                    );
                }
            }
            let drained = !fetched.is_full();
            drop(fetched);
            catalog.position = reader.positions()[0];
            if catalog.position >= end && published.replace(catalog.position) != Some(catalog.position) {
                *self.catalog.lock() = Some(Arc::new(catalog.clone()));
                self.changed.notify_all();
                self.news.send_replace(());
            }
            if drained {
                std::thread::park_timeout(Duration::from_secs(1));
            }
        }
        Ok(())
    }

    /// The catalog once `wanted` holds for it, or `None` after the timeout.
    pub(crate) fn wait_for(&self, timeout: Duration, wanted: impl Fn(&Catalog) -> bool) -> Option<Arc<Catalog>> {
        let mut catalog = self.catalog.lock();
        self.changed.wait_while_for(&mut catalog, |catalog| !catalog.as_deref().is_some_and(&wanted), timeout);
        catalog.clone().filter(|catalog| wanted(catalog))
    }

    /// The catalog as far as it has been read. A process that wakes from a pause may be far behind.
    pub(crate) fn latest(&self) -> Arc<Catalog> {
        self.catalog.lock().clone().unwrap_or_default()
    }

    /// A catalog with every change that was acknowledged before this call. Calls that overlap share their requests.
    pub(crate) fn current(&self) -> Result<Arc<Catalog>> {
        let arrived = Instant::now();
        let mut last_end = self.last_end.lock();
        let end = match &*last_end {
            Some((asked, end)) if *asked > arrived => end.clone(),
            _ => last_end.insert((Instant::now(), self.offset(Mark::HighWatermark))).1.clone(),
        };
        drop(last_end);
        self.reach(end?)
    }

    /// Makes the change, unless its subject has changed since `seen`. After an error the outcome is unknown.
    pub(crate) fn swap(&self, seen: &Catalog, change: &Change<'_>) -> Result<bool> {
        let proposal = seen.propose(change)?;
        let offset = self.appender.append(&self.partition, proposal.key.as_bytes(), Some(&proposal.value))?;
        Ok(self.reach(offset + 1)?.has_accepted(&proposal))
    }

    /// Lets compaction drop the records that no longer count.
    pub(crate) fn collect_garbage(&self, catalog: &Catalog) -> Result<()> {
        let mut end = 0;
        for key in &catalog.garbage {
            end = self.appender.append(&self.partition, key.as_bytes(), None)? + 1;
        }
        self.reach(end).map(drop)
    }

    fn reach(&self, position: i64) -> Result<Arc<Catalog>> {
        let Some(catalog) = self.wait_for(CATCH_UP_TIMEOUT, |catalog| catalog.position >= position) else {
            bail!("the list of jobs cannot be read from {}", self.cluster.servers());
        };
        if let Some(format) = catalog.newer_format {
            bail!("{TOPIC} holds format {format}, which a later release of Trift wrote: run that release");
        }
        Ok(catalog)
    }

    fn offset(&self, mark: Mark) -> Result<i64, trift_client::Error> {
        Ok(self.admin.offsets(std::slice::from_ref(&self.partition), mark)?[0])
    }
}
