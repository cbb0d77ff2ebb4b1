//! How to reach a cluster, and the settings that all our clients share.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use trift_config::credentials::ClientSecurity;
use trift_config::listener::Security;
use trift_trust::SettingError;
use trift_trust::tls::{self, Proof};

use crate::wire::{CLIENT_ID, Connection};

/// For commands, which may run over a slow link. A third of the time that `trift produce` gives a record.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Cluster {
    servers: String,
    pub(crate) security: ClientSecurity,
    /// For the requests that librdkafka does not make.
    pub(crate) tls: Option<Arc<rustls::ClientConfig>>,
    pub(crate) is_unhurried: bool,
    pub(crate) answer_timeout: Duration,
}

impl Cluster {
    /// `servers` is `HOST:PORT`, separated by commas.
    pub fn new(servers: &str) -> Self {
        let security = ClientSecurity::default();
        Self { servers: servers.into(), security, tls: None, is_unhurried: false, answer_timeout: ANSWER_TIMEOUT }
    }

    /// Reads the certificates, so that a mistake in them shows at once.
    pub fn secured(servers: &str, security: &ClientSecurity) -> Result<Self, SettingError> {
        let proof = if security.kind == Security::MutualTls { Proof::Mutual } else { Proof::ServerOnly };
        let tls = security.kind.encrypts().then(|| tls::client(&security.tls, proof)).transpose()?;
        Ok(Self { security: security.clone(), tls, ..Self::new(servers) })
    }

    /// How long a request may go unanswered before its connection is given up, and it is sent again.
    pub fn with_answer_timeout(self, answer_timeout: Duration) -> Self {
        Self { answer_timeout, ..self }
    }

    /// For readers that nobody waits on. They get a trickle of records ten times a second, not after every commit.
    pub fn unhurried(&self) -> Self {
        Self { is_unhurried: true, ..self.clone() }
    }

    /// Why no broker lets this client in, if none does. librdkafka reports a wrong password or certificate as a timeout.
    pub fn obstacle(&self) -> Option<String> {
        Connection::to_any(self).err().map(|error| error.to_string())
    }

    pub(crate) fn check_reachable(&self) -> Result<()> {
        Connection::to_any(self).to("connect").map(drop)
    }

    pub fn servers(&self) -> &str {
        &self.servers
    }

    pub(crate) fn config(&self) -> ClientConfig {
        let (mut config, timeout_ms) = (ClientConfig::new(), self.answer_timeout.as_millis().to_string());
        config
            .set("bootstrap.servers", &self.servers)
            .set("client.id", CLIENT_ID)
            .set("socket.nagle.disable", "true")
            // A broker that is cut off or paused closes nothing, and clients look for its successor only once they give
            // up on it.
            .set("socket.timeout.ms", &timeout_ms)
            .set("api.version.request.timeout.ms", &timeout_ms)
            .set("socket.keepalive.enable", "true")
            .set("socket.connection.setup.timeout.ms", "5000")
            .set("reconnect.backoff.ms", "20")
            .set("reconnect.backoff.max.ms", "500")
            .set("retry.backoff.ms", "20")
            // Topics are created on purpose, with their settings, and a deleted one must stay deleted.
            .set("allow.auto.create.topics", "false")
            .set("enable.metrics.push", "false")
            // Failures reach the caller with their context. The library's own lines would only repeat them.
            .set_log_level(RDKafkaLogLevel::Critical);
        self.secure(&mut config);
        config
    }

    fn secure(&self, config: &mut ClientConfig) {
        let ClientSecurity { kind, tls, login } = &self.security;
        let protocol = match (kind.uses_sasl(), kind.encrypts()) {
            (false, false) => return,
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        config.set("security.protocol", protocol);
        for (key, path, is_used) in [
            ("ssl.ca.location", &tls.ca, kind.encrypts()),
            ("ssl.certificate.location", &tls.cert, *kind == Security::MutualTls),
            ("ssl.key.location", &tls.key, *kind == Security::MutualTls),
        ] {
            if let Some(path) = path.as_ref().filter(|_| is_used) {
                config.set(key, path.to_string_lossy());
            }
        }
        if let Some(login) = login {
            config.set("sasl.mechanism", login.mechanism.name());
            config.set("sasl.username", &login.user).set("sasl.password", login.password.reveal());
        }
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
    /// The line and the column, where a processor refuses a script.
    pub(crate) position: Option<(u64, u64)>,
}

impl Error {
    pub(crate) const OUT_OF_RANGE: &str = "that offset is not in the log: its records were deleted";

    /// Whether a reader's offset has left the log.
    pub fn is_out_of_range(&self) -> bool {
        self.cause == Self::OUT_OF_RANGE
    }

    /// The line, the column and the message of an error in a script.
    pub fn in_script(&self) -> Option<(u64, u64, &str)> {
        let (line, column) = self.position?;
        Some((line, column, self.cause.strip_prefix(&format!("line {line}, column {column}: ")).unwrap_or(&self.cause)))
    }

    pub(crate) fn new(action: impl Display, cause: impl Display) -> Self {
        Self { action: action.to_string(), cause: cause.to_string(), position: None }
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

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use rdkafka::mocking::MockCluster;

    use super::*;
    use crate::Appender;

    #[test]
    fn a_write_to_a_silent_broker_goes_to_its_successor() {
        let (brokers, partition) = (MockCluster::new(2).unwrap(), Partition::new("t", 0));
        brokers.create_topic("t", 1, 2).unwrap();
        brokers.partition_leader("t", 0, Some(1)).unwrap();
        let cluster = Cluster::new(&brokers.bootstrap_servers()).with_answer_timeout(Duration::from_secs(2));
        let appender = Appender::new(&cluster).unwrap();
        assert_eq!(appender.append(&partition, b"k", None).unwrap(), 0);

        brokers.broker_round_trip_time(1, Duration::from_secs(3600)).unwrap();
        brokers.partition_leader("t", 0, Some(2)).unwrap();
        // By the library's default, the connection would be kept for a minute.
        let deadline = Instant::now() + Duration::from_secs(45);
        while let Err(error) = appender.append(&partition, b"k", None) {
            assert!(Instant::now() < deadline, "{error}");
        }
    }
}
