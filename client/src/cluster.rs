//! How to reach a cluster, and the settings that all our clients share.

use std::fmt::{self, Display};

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

#[derive(Clone, Debug)]
pub struct Cluster {
    servers: String,
}

impl Cluster {
    /// `servers` is `HOST:PORT`, separated by commas.
    pub fn new(servers: &str) -> Self {
        Self { servers: servers.into() }
    }

    pub fn servers(&self) -> &str {
        &self.servers
    }

    pub(crate) fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.servers)
            .set("client.id", "trift")
            .set("socket.nagle.disable", "true")
            .set("reconnect.backoff.ms", "20")
            .set("reconnect.backoff.max.ms", "500")
            .set("retry.backoff.ms", "20")
            // Topics are created on purpose, with their settings, and a deleted one must stay deleted.
            .set("allow.auto.create.topics", "false")
            .set("enable.metrics.push", "false")
            // Failures reach the caller with their context. The library's own lines would only repeat them.
            .set_log_level(RDKafkaLogLevel::Critical);
        config
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: String,
    pub index: i32,
}

impl Partition {
    pub fn new(topic: &str, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }
}

impl Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of topic `{}`", self.index, self.topic)
    }
}

/// What could not be done, and the cause that the broker or the library gave.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Error {
    action: String,
    cause: String,
}

impl Error {
    pub(crate) fn new(action: impl Display, cause: impl Display) -> Self {
        Self { action: action.to_string(), cause: cause.to_string() }
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) trait Context<T> {
    /// `action` completes "cannot …".
    fn to(self, action: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn to(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::new(action, cause))
    }
}
