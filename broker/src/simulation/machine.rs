//! One node's machine. Its process is a runtime of its own, so that a crash ends all of its tasks at once.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use rand::random_range;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tracing::info;
use trift_config::broker::BrokerSettings;

use super::clock::{MAX_SKEW_MS, SkewedClock, TICK_MS, now_ms};
use super::coverage;
use super::entropy::Ids;
use super::logging::as_node;
use super::network::{Host, Wires};
use crate::env::Env;
use crate::env::memory::MemoryDisk;
use crate::partition::Partition;
use crate::topics::TopicConfig;
use crate::{Broker, StartError};

const MAX_SHUTDOWN_MS: u64 = 30_000;
const USUAL_DISK_DELAY_MS: u64 = 3;

/// A runtime whose clock moves only when it is stepped.
pub(super) struct Process {
    pub(super) runtime: Runtime,
    born: Instant,
    born_ms: u64,
}

impl Process {
    pub(super) fn new() -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        Self { born: runtime.block_on(async { Instant::now() }), born_ms: now_ms(), runtime }
    }

    /// Runs the tasks through the tick that has just passed. If it missed ticks, its clock jumps over them first.
    pub(super) fn step(&self) {
        let end = self.born + Duration::from_millis(now_ms() - self.born_ms);
        self.runtime.block_on(async {
            let missed = (end - Instant::now()).saturating_sub(Duration::from_millis(TICK_MS));
            if !missed.is_zero() {
                tokio::time::advance(missed).await;
            }
            tokio::time::sleep_until(end).await;
        });
    }
}

enum Life {
    Starting(JoinHandle<Result<Broker, StartError>>),
    Serving(Broker),
    Stopping { done: JoinHandle<()>, deadline_ms: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Crash {
    /// `kill -9`: connections close, and unsynced writes stay in the page cache.
    Kill,
    /// Connections go silent, and unsynced writes are lost or torn.
    PowerLoss,
}

pub(super) struct Machine {
    pub(super) settings: BrokerSettings,
    pub(super) disk: MemoryDisk,
    /// After the process ends, it is started again this much later.
    pub(super) downtime_ms: u64,
    pub(super) paused_until_ms: u64,
    /// When the disk has room and speed again.
    pub(super) disk_mends_at_ms: Option<u64>,
    /// The administrator has begun to remove it.
    pub(super) is_leaving: bool,
    /// What happens when the disk reaches the change at which it was told to stop.
    armed: Crash,
    starts_at_ms: u64,
    skew_ms: i64,
    wires: Wires,
    running: Option<(Life, Process)>,
}

impl Machine {
    pub(super) fn new(settings: BrokerSettings, wires: Wires) -> Self {
        Self {
            settings,
            disk: MemoryDisk::new(rand::random()),
            downtime_ms: 0,
            paused_until_ms: 0,
            disk_mends_at_ms: None,
            is_leaving: false,
            armed: Crash::PowerLoss,
            starts_at_ms: now_ms() + random_range(0..200),
            skew_ms: random_range(-MAX_SKEW_MS..=MAX_SKEW_MS),
            wires,
            running: None,
        }
    }

    pub(super) fn id(&self) -> Host {
        self.settings.node_id
    }

    /// The first reason why `/readyz` would not answer 200.
    pub(super) fn unreadiness(&self) -> Option<String> {
        match &self.running {
            Some((Life::Serving(broker), process)) if self.paused_until_ms <= now_ms() => {
                let _context = process.runtime.enter();
                broker.unready().into_iter().next()
            }
            _ => Some("it is not running".to_owned()),
        }
    }

    pub(super) fn replicas(&self) -> Vec<(Arc<Partition>, TopicConfig)> {
        let Some((Life::Serving(broker), _)) = &self.running else { return Vec::new() };
        broker.node().map(|node| node.topics.replicas_with_settings()).unwrap_or_default()
    }

    pub(super) fn step(&mut self) {
        if self.disk_mends_at_ms.take_if(|at_ms| *at_ms <= now_ms()).is_some() {
            self.disk.set_free_bytes(u64::MAX);
            self.disk.set_max_delay_ms(USUAL_DISK_DELAY_MS);
        }
        as_node(self.id(), || match &self.running {
            None if self.starts_at_ms <= now_ms() => self.start(),
            Some((_, process)) if self.paused_until_ms <= now_ms() => {
                coverage::on_disk(&self.disk, || process.step());
                if self.disk.has_power() { self.follow_life() } else { self.crash(self.armed) }
            }
            _ => {}
        });
    }

    fn start(&mut self) {
        info!("== starts");
        self.wires.power_on(self.id());
        let env = Env {
            disk: Arc::new(self.disk.clone()),
            network: Arc::new(self.wires.interface(self.id())),
            clock: Arc::new(SkewedClock { node: self.id(), skew_ms: self.skew_ms }),
            random: Arc::new(Ids),
        };
        let process = Process::new();
        let starting = process.runtime.spawn(Broker::start_in(env, self.settings.clone()));
        self.running = Some((Life::Starting(starting), process));
    }

    fn follow_life(&mut self) {
        let Some((life, process)) = &mut self.running else { return };
        match life {
            Life::Starting(starting) if starting.is_finished() => match process.runtime.block_on(starting).unwrap() {
                Ok(broker) => *life = Life::Serving(broker),
                Err(error) => {
                    assert!(self.disk.has_failed(), "the node cannot start: {error}");
                    info!("== cannot start: {error}");
                    self.downtime_ms = 500;
                    self.crash(Crash::Kill);
                }
            },
            Life::Stopping { done, .. } if done.is_finished() => self.crash(Crash::Kill),
            Life::Stopping { deadline_ms, .. } => assert!(now_ms() < *deadline_ms, "the node's shutdown hangs"),
            Life::Serving(broker) => {
                let Some(failure) = broker.failure().now_or_never() else { return };
                info!("== gives up: {failure}");
                let is_removed = self.is_leaving && matches!(failure, StartError::Removed { .. });
                assert!(is_removed || self.disk.has_failed(), "the node gives up: {failure}");
                self.downtime_ms = 500;
                self.stop();
            }
            Life::Starting(_) => {}
        }
    }

    pub(super) fn crash(&mut self, crash: Crash) {
        as_node(self.id(), || {
            info!("== ends: {crash:?}");
            // What the tasks do as they are dropped must not reach the disk.
            self.disk.lose_power_after(0);
            if crash == Crash::PowerLoss {
                self.wires.power_off(self.id());
            }
            if let Some((life, process)) = self.running.take() {
                let context = process.runtime.enter();
                drop((life, context));
            }
            match crash {
                Crash::Kill => self.disk.restore_power(),
                Crash::PowerLoss => self.disk = self.disk.reboot(),
            }
            (self.starts_at_ms, self.paused_until_ms) = (now_ms() + self.downtime_ms, 0);
        });
    }

    /// Crashes in the middle of disk work, such as between a write and its sync.
    pub(super) fn crash_after(&mut self, changes: usize, crash: Crash) {
        self.disk.lose_power_after(changes);
        self.armed = crash;
    }

    /// As on SIGTERM.
    pub(super) fn stop(&mut self) {
        self.running = self.running.take().map(|(life, process)| {
            let Life::Serving(broker) = life else { return (life, process) };
            let done = process.runtime.spawn(broker.shutdown());
            (Life::Stopping { done, deadline_ms: now_ms() + MAX_SHUTDOWN_MS }, process)
        });
    }

    pub(super) fn wipe(&mut self, crash: Crash) {
        self.crash(crash);
        self.disk = MemoryDisk::new(rand::random());
    }

    /// Ends every fault. A node whose sync has failed may need a restart, so it gets one. A full disk must not.
    pub(super) fn heal(&mut self) {
        (self.downtime_ms, self.starts_at_ms, self.paused_until_ms, self.disk_mends_at_ms) = (0, 0, 0, Some(0));
        self.disk.restore_power();
        self.disk.fail_sync_after(None);
        self.disk.fail_next_flush_of_store(false);
        if self.disk.has_failed_sync() {
            self.crash(Crash::Kill);
        }
    }
}
