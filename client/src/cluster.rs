//! How to reach a cluster, and the settings that all our clients share.

use std::fmt::{self, Display};
use std::sync::Arc;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use trift_config::credentials::ClientSecurity;
use trift_config::listener::Security;
use trift_trust::SettingError;
use trift_trust::tls::{self, Proof};

use crate::wire::Connection;

#[derive(Clone, Debug)]
pub struct Cluster {
    servers: String,
    pub(crate) security: ClientSecurity,
    /// For the requests that librdkafka does not make.
    pub(crate) tls: Option<Arc<rustls::ClientConfig>>,
    pub(crate) is_unhurried: bool,
}

impl Cluster {
    /// `servers` is `HOST:PORT`, separated by commas.
    pub fn new(servers: &str) -> Self {
        Self { servers: servers.into(), security: ClientSecurity::default(), tls: None, is_unhurried: false }
    }

    /// Reads the certificates, so that a mistake in them shows at once.
    pub fn secured(servers: &str, security: &ClientSecurity) -> Result<Self, SettingError> {
        let proof = if security.kind == Security::MutualTls { Proof::Mutual } else { Proof::ServerOnly };
        let tls = security.kind.encrypts().then(|| tls::client(&security.tls, proof)).transpose()?;
        Ok(Self { servers: servers.into(), security: security.clone(), tls, is_unhurried: false })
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
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.servers)
            .set("client.id", "trift")
            .set("socket.nagle.disable", "true")
            // A broker that is cut off closes nothing, and clients look for its successor only once they give up on it.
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
