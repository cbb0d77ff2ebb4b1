//! The flags for listeners, certificates, logins and tokens.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser, RangedU64ValueParser};
use clap::{ArgAction, Args};
use trift_config::broker::BrokerSettings;
use trift_config::credentials::{ClientSecurity, HttpSecurity, Login, Mechanism, TlsFiles};
use trift_config::listener::{ListenerSettings, Security};

#[derive(Debug, Args)]
#[command(next_help_heading = "Listeners and security")]
pub(crate) struct SecurityFlags {
    /// How --kafka-addr is secured: plaintext, tls, mutual-tls, sasl-plaintext or sasl-tls
    #[arg(long, value_name = "KIND", default_value_t = BrokerSettings::default().kafka_security)]
    kafka_security: Security,
    /// A further port for Kafka clients. Repeat it for several
    #[arg(long, value_name = "NAME=HOST:PORT[,advertise=HOST:PORT][,security=KIND]")]
    listener: Vec<ListenerSettings>,
    /// Client connections over all listeners
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1_000_000))]
    #[arg(default_value_t = BrokerSettings::default().max_connections)]
    max_connections: usize,
    /// A file with the password of the super user `admin`
    #[arg(long, value_name = "FILE")]
    admin_password_file: Option<PathBuf>,
    /// A user whom no ACL binds. Repeat it for several
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    super_user: Vec<String>,
}

impl SecurityFlags {
    pub(crate) fn added_to(self, settings: BrokerSettings) -> BrokerSettings {
        BrokerSettings {
            kafka_security: self.kafka_security,
            listeners: self.listener,
            max_connections: self.max_connections,
            admin_password_file: self.admin_password_file,
            super_users: self.super_user,
            ..settings
        }
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Certificates")]
pub(crate) struct TlsFlags {
    /// This process's certificate chain, as PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// This process's private key, as PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The authorities of others' certificates, as PEM [default for clients: the system's]
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

impl TlsFlags {
    pub(crate) fn files(&self) -> TlsFiles {
        TlsFiles { cert: self.tls_cert.clone(), key: self.tls_key.clone(), ca: self.tls_ca.clone() }
    }
}

/// What every server takes.
#[derive(Debug, Args)]
#[command(next_help_heading = "The HTTP port's security")]
pub(crate) struct ServerSecurity {
    /// Serve HTTPS, with --tls-cert and --tls-key
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    http_tls: bool,
    /// A file of tokens that may do anything, one a line
    #[arg(long, value_name = "FILE")]
    http_admin_token_file: Option<PathBuf>,
    /// A file of tokens that may only read, one a line
    #[arg(long, value_name = "FILE")]
    http_read_token_file: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) tls: TlsFlags,
}

impl ServerSecurity {
    pub(crate) fn http(&self) -> HttpSecurity {
        HttpSecurity {
            tls: self.http_tls.then(|| self.tls.files()),
            admin_token_file: self.http_admin_token_file.clone(),
            read_token_file: self.http_read_token_file.clone(),
        }
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Connecting to the brokers")]
pub(crate) struct LoginFlags {
    /// How the brokers' listener is secured: plaintext, tls, mutual-tls, sasl-plaintext or sasl-tls
    #[arg(long, value_name = "KIND", default_value_t = Security::default())]
    kafka_security: Security,
    /// The user to log in as, over SASL
    #[arg(long, value_name = "NAME", value_parser = user_name)]
    kafka_user: Option<String>,
    /// A file with that user's password
    #[arg(long, value_name = "FILE")]
    kafka_password_file: Option<PathBuf>,
    /// plain, scram-sha-256 or scram-sha-512
    #[arg(long, value_name = "NAME", default_value = "scram-sha-256")]
    sasl_mechanism: Mechanism,
}

impl LoginFlags {
    pub(crate) fn read(self, tls: &TlsFlags) -> Result<ClientSecurity> {
        let kind = self.kafka_security;
        let login = match (kind.uses_sasl(), self.kafka_user, self.kafka_password_file) {
            (false, None, None) => None,
            (false, ..) => {
                bail!("--kafka-security {kind} has no login: pass sasl-tls or sasl-plaintext, or name no user")
            }
            (true, Some(user), Some(path)) => {
                let password = trift_trust::read_secret("--kafka-password-file", &path, 1)?;
                Some(Login { mechanism: self.sasl_mechanism, user, password })
            }
            (true, ..) => bail!("--kafka-security {kind} needs --kafka-user and --kafka-password-file"),
        };
        Ok(ClientSecurity { kind, tls: tls.files(), login })
    }
}

pub(crate) fn user_name(text: &str) -> Result<String, String> {
    let most = trift_config::broker::limits::MAX_ID_BYTES;
    if (1..=most).contains(&text.len()) { Ok(text.to_owned()) } else { Err(format!("a name has 1 to {most} bytes")) }
}
