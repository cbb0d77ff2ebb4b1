//! A port for Kafka clients, and how it is secured.

use std::fmt;
use std::str::FromStr;

use crate::address::{self, AddressError};

/// How a listener's connections are encrypted, and how their users are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Security {
    #[default]
    Plaintext,
    /// Encrypted, and anonymous.
    Tls,
    /// The user is the subject of the client's certificate.
    MutualTls,
    SaslPlaintext,
    SaslTls,
}

const NAMES: [(Security, &str); 5] = [
    (Security::Plaintext, "plaintext"),
    (Security::Tls, "tls"),
    (Security::MutualTls, "mutual-tls"),
    (Security::SaslPlaintext, "sasl-plaintext"),
    (Security::SaslTls, "sasl-tls"),
];

impl Security {
    pub fn encrypts(self) -> bool {
        matches!(self, Self::Tls | Self::MutualTls | Self::SaslTls)
    }

    pub fn uses_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslTls)
    }

    pub fn authenticates(self) -> bool {
        self.uses_sasl() || self == Self::MutualTls
    }
}

impl fmt::Display for Security {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(NAMES.iter().find(|(security, _)| security == self).map_or("", |(_, name)| name))
    }
}

impl FromStr for Security {
    type Err = ListenerError;

    fn from_str(text: &str) -> Result<Self, ListenerError> {
        let found = NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|(security, _)| *security).ok_or(ListenerError::Security)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerSettings {
    /// A client is sent on to the other nodes' listeners of the same name.
    pub name: String,
    pub address: String,
    /// `None` tells each client the address that it reached.
    pub advertise: Option<String>,
    pub security: Security,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ListenerError {
    #[error("expected NAME=HOST:PORT, and then any of ,advertise=HOST:PORT and ,security=KIND")]
    Malformed,
    #[error("expected plaintext, tls, mutual-tls, sasl-plaintext or sasl-tls")]
    Security,
    #[error(transparent)]
    Address(#[from] AddressError),
}

impl FromStr for ListenerSettings {
    type Err = ListenerError;

    fn from_str(text: &str) -> Result<Self, ListenerError> {
        let mut parts = text.split(',').map(|part| part.split_once('=').map(|(key, value)| (key.trim(), value.trim())));
        let (name, address) = parts.next().flatten().filter(|it| !it.0.is_empty()).ok_or(ListenerError::Malformed)?;
        let (name, address) = (name.to_owned(), address::listening(address)?);
        let mut listener = Self { name, address, advertise: None, security: Security::Plaintext };
        for part in parts {
            match part {
                Some(("advertise", address)) => listener.advertise = Some(address::advertised(address)?),
                Some(("security", security)) => listener.security = security.parse()?,
                _ => return Err(ListenerError::Malformed),
            }
        }
        Ok(listener)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_read_whole_or_refused() {
        let listener: ListenerSettings = "inner=[::]:9094, security=SASL-TLS,advertise=broker-1:9094".parse().unwrap();
        let (name, address, advertise) = ("inner".into(), "[::]:9094".into(), Some("broker-1:9094".into()));
        assert_eq!(listener, ListenerSettings { name, address, advertise, security: Security::SaslTls });
        for bad in ["", "a", "=h:1", "a=h", "a=h:1,tls", "a=h:1,security=ssl", "a=h:1,advertise=0.0.0.0:1", "a=h:1,x=y"]
        {
            assert!(bad.parse::<ListenerSettings>().is_err(), "{bad}");
        }
    }
}
