//! The flags for a broker's listeners, certificates and users.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};
use trift_config::broker::BrokerSettings;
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
    /// The broker's certificate chain, as PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The broker's private key, as PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The authorities of clients' and other brokers' certificates, as PEM
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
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
            tls_cert: self.tls_cert,
            tls_key: self.tls_key,
            tls_ca: self.tls_ca,
            admin_password_file: self.admin_password_file,
            super_users: self.super_user,
            ..settings
        }
    }
}
