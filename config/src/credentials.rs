//! What a process proves itself with, and what it asks of its callers over HTTP.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::listener::Security;

/// A password or a token. It is left out of debug output, so that no log can show it.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret")
    }
}

/// PEM files.
#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    /// The process's own certificate, and then its issuers'.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The authorities that others' certificates must come from.
    pub ca: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    #[default]
    ScramSha256,
    ScramSha512,
}

impl Mechanism {
    /// As SASL spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

impl FromStr for Mechanism {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::Plain, Self::ScramSha256, Self::ScramSha512].into_iter();
        all.find(|known| known.name().eq_ignore_ascii_case(text.trim()))
            .ok_or("expected plain, scram-sha-256 or scram-sha-512")
    }
}

#[derive(Clone, Debug)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

/// How a processor or a command connects to the brokers.
#[derive(Clone, Debug, Default)]
pub struct ClientSecurity {
    /// The kind of the listener that it connects to.
    pub kind: Security,
    pub tls: TlsFiles,
    /// Present if `kind` uses SASL.
    pub login: Option<Login>,
}

/// How an HTTP port is protected. Once either file of tokens is named, a caller needs a token.
#[derive(Clone, Debug, Default)]
pub struct HttpSecurity {
    /// `None` serves plain HTTP.
    pub tls: Option<TlsFiles>,
    /// Tokens that may do anything, one a line.
    pub admin_token_file: Option<PathBuf>,
    /// Tokens that may only read, one a line.
    pub read_token_file: Option<PathBuf>,
}

impl HttpSecurity {
    pub fn authenticates(&self) -> bool {
        self.admin_token_file.is_some() || self.read_token_file.is_some()
    }
}
