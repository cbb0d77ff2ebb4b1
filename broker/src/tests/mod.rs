//! The whole broker, driven over its own codec. All but `starting` run in memory on a paused clock.

mod administration;
mod client;
mod consumer_groups;
mod disk_faults;
mod encryption;
mod fairness;
mod fuzzing;
mod groups;
mod log_life;
mod mixed_groups;
mod power_loss;
mod records;
mod security;
mod starting;
mod topics;
mod transactions;

use std::sync::Arc;

use trift_config::broker::BrokerSettings;

use crate::env::memory::{MemoryDisk, MemoryHost};
use crate::{Broker, StartError};
use client::Client;

fn settings() -> BrokerSettings {
    BrokerSettings { data_dir: "data".into(), http_addr: None, ..BrokerSettings::default() }
}

/// A broker on a machine in memory.
struct Lab {
    host: Arc<MemoryHost>,
    disk: MemoryDisk,
    broker: Broker,
}

impl Lab {
    async fn boot(host: Arc<MemoryHost>, disk: MemoryDisk, settings: BrokerSettings) -> Result<Self, StartError> {
        let broker = Broker::start_in(host.env(&disk), settings).await?;
        Ok(Self { host, disk, broker })
    }

    /// A new broker that has the topic `t` with two partitions, and a client.
    async fn start() -> (Self, Client) {
        let lab = Self::boot(MemoryHost::new(0), MemoryDisk::new(0), settings()).await.unwrap();
        let mut client = lab.client();
        client.create("t", 2, &[]).await.unwrap();
        (lab, client)
    }

    fn client(&self) -> Client {
        Client::new(self.host.connect())
    }

    /// Cuts the power, and boots again.
    async fn crash(self) -> (Self, Client) {
        let disk = self.disk.reboot();
        self.broker.shutdown().await;
        let lab = Self::boot(self.host, disk, settings()).await.unwrap();
        let client = lab.client();
        (lab, client)
    }

    fn metric(&self, name: &str) -> u64 {
        let text = self.broker.metrics_text();
        text.lines().find_map(|line| line.strip_prefix(&format!("trift_broker_{name} "))?.parse().ok()).expect(name)
    }
}
