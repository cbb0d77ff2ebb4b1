//! Kafka access over librdkafka, with nothing that Apache Kafka lacks, and the commands that run a cluster of
//! Trift's own brokers. Every call blocks.

mod admin;
mod appender;
mod cluster;
mod describe;
mod group_offsets;
mod operator;
mod persist;
mod reader;
mod transaction;

pub use admin::{Admin, Mark, TopicSpec};
pub use appender::Appender;
pub use cluster::{Cluster, Error, Partition};
pub use describe::TopicFacts;
pub use group_offsets::GroupOffsets;
pub use operator::{ClusterCommand, OutputFormat};
pub use reader::{Fetched, Message, Reader};
pub use transaction::{OutRecord, Transaction, TransactionalWriter};
