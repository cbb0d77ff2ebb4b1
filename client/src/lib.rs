//! Kafka access, with nothing that Apache Kafka lacks, and the commands that run a cluster of Trift's own brokers.
//! Every call blocks. A job's records go through `reader` and `transaction`, and most else through librdkafka.

mod acls;
mod admin;
mod appender;
mod cluster;
mod consume;
mod describe;
mod events;
#[cfg(test)]
#[path = "../../fuzz/harness/mod.rs"]
#[allow(dead_code, reason = "other crates use the rest")]
mod fuzz;
mod group_offsets;
mod groups;
mod inspect;
mod jobs;
mod listing;
mod lookup;
mod membership;
mod open_transactions;
mod operator;
mod persist;
mod position;
mod produce;
mod progress;
mod reader;
mod record;
mod rest;
mod scan;
mod topics;
mod transaction;
mod users;
mod wire;

pub use acls::{AclCommand, Operations, Resource, Rules};
pub use admin::{Admin, Mark, TopicSpec};
pub use appender::Appender;
pub use cluster::{Cluster, Error, Partition};
pub use consume::{Consume, ConsumeFormat};
pub use describe::TopicFacts;
pub use events::{Event, Events};
pub use group_offsets::GroupOffsets;
pub use groups::{GroupCommand, JOB_GROUP_PREFIX, Reset};
pub use inspect::{
    Broker, Group, GroupOffset, INTERNAL_PREFIX, Inspector, Layout, Member, Placement, Setting, Topic,
    is_internal_topic, is_topic_name,
};
pub use jobs::{DeadLetterQuery, Deployment, JobCommand, Order, Originals, SavepointCommand, ViewRead};
pub use listing::OutputFormat;
pub use membership::{GroupMember, Roster};
pub use open_transactions::OpenTransaction;
pub use operator::ClusterCommand;
pub use position::Position;
pub use produce::{Feed, InputFormat, Produce};
pub use progress::{bytes_bar, count_bar};
pub use reader::{Fetched, Message, Reader};
pub use record::{Content, StoredRecord, header_json, spelled};
pub use rest::{PROCESSORS_GROUP, Rest, find_processor};
pub use scan::Scan;
pub use topics::TopicCommand;
pub use transaction::{OutRecord, Transaction, TransactionalWriter};
pub use trift_records::{Header, Headers};
pub use users::UserCommand;
