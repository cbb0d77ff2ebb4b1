//! Topics, groups and brokers, as the commands and the routes show them.

mod commands;
mod records;
mod routes;

use std::process::Command;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::support::eventually;
use crate::support::process::{Process, Server, trift};

/// `line` has the arguments, none of which holds a space.
fn command(server: &Server, line: &str) -> Command {
    let mut command = trift(&Vec::from_iter(line.split_whitespace()));
    command.args(["--brokers", &server.kafka.address]);
    command
}

fn run(server: &Server, line: &str) -> Process {
    Process::spawn(&mut command(server, line))
}

/// The only member of `group`, which has committed offset 1 of partition 0. Its client id is its protocol.
fn member(server: &Server, group: &str, protocol: &str, topic: &str) -> BaseConsumer {
    let mut config = server.kafka.config();
    config.set("group.id", group).set("group.protocol", protocol).set("client.id", protocol);
    let consumer: BaseConsumer = config.set("enable.auto.commit", "false").create().unwrap();
    consumer.subscribe(&[topic]).unwrap();
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(topic, 0, Offset::Offset(1)).unwrap();
    eventually("the member has its partitions, and commits", || {
        consumer.poll(Duration::from_millis(50));
        (consumer.assignment().unwrap().count() > 0).then_some(()).ok_or("it has none")?;
        consumer.commit(&offsets, CommitMode::Sync).map_err(|error| error.to_string())
    });
    consumer
}
