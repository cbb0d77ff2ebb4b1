//! Commits a group's offsets without joining it, and outside any transaction.
//!
//! librdkafka's `send_offsets_to_transaction` is no use in a cluster. If the broker that it last knew as the group's
//! coordinator is dead, it can wait until that one is back, whatever its timeout.

use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};

use crate::admin::partition_list;
use crate::cluster::{Cluster, Context, Partition, Result};

pub struct GroupOffsets {
    consumer: BaseConsumer,
    group: String,
}

impl GroupOffsets {
    pub fn new(cluster: &Cluster, group: &str) -> Result<Self> {
        let mut config = cluster.config();
        config
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            // These bound a commit's wait for a coordinator, and for its answer.
            .set("session.timeout.ms", "2000")
            .set("socket.timeout.ms", "3000");
        Ok(Self { consumer: config.create().to("create a Kafka client")?, group: group.into() })
    }

    pub fn commit<'a>(&self, offsets: impl IntoIterator<Item = (&'a Partition, i64)>) -> Result<()> {
        // Nothing else polls this client, so its notices of lost connections would pile up.
        while self.consumer.poll(Duration::ZERO).is_some() {}
        let offsets =
            partition_list(offsets.into_iter().map(|(partition, offset)| (partition, Offset::Offset(offset))))?;
        self.consumer
            .commit(&offsets, CommitMode::Sync)
            .to(format_args!("commit the offsets of group `{}`", self.group))
    }
}
