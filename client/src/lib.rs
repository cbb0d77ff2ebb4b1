//! Kafka access over librdkafka, with nothing that Apache Kafka lacks. Every call blocks.

mod admin;
mod appender;
mod cluster;
mod describe;
mod reader;
mod transaction;

pub use admin::{Admin, Mark, TopicSpec};
pub use appender::Appender;
pub use cluster::{Cluster, Error, Partition};
pub use describe::TopicFacts;
pub use reader::{Fetched, Message, Reader};
pub use transaction::{OutRecord, Transaction, TransactionalWriter};
