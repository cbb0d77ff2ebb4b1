//! Kafka access over librdkafka, with nothing that Apache Kafka lacks, and the commands that run a cluster of
//! Trift's own brokers. Every call blocks.

mod acls;
mod admin;
mod appender;
mod cluster;
mod describe;
mod group_offsets;
mod listing;
mod membership;
mod operator;
mod persist;
mod reader;
mod transaction;
mod users;
mod wire;

pub use acls::{AclCommand, Operations, Resource, Rules};
pub use admin::{Admin, Mark, TopicSpec};
pub use appender::Appender;
pub use cluster::{Cluster, Error, Partition};
pub use describe::TopicFacts;
pub use group_offsets::GroupOffsets;
pub use listing::OutputFormat;
pub use membership::{GroupMember, Roster};
pub use operator::ClusterCommand;
pub use reader::{Fetched, Message, Reader};
pub use transaction::{OutRecord, Transaction, TransactionalWriter};
pub use users::UserCommand;
