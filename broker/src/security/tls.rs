//! TLS, by rustls, over a connection that is already open.

use std::io;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use trift_config::broker::BrokerSettings;
use trift_config::listener::Security;
use trift_trust::tls::{self, Proof};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::env::Connection;
use crate::error::StartError;

/// Each part is there if some port needs it.
#[derive(Clone, Default)]
pub(crate) struct Tls {
    server: Option<TlsAcceptor>,
    mutual_server: Option<TlsAcceptor>,
    client: Option<TlsConnector>,
}

fn wrap(
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
    plain: (std::net::SocketAddr, std::net::SocketAddr),
) -> Connection {
    let (reader, writer) = tokio::io::split(stream);
    Connection { reader: Box::new(reader), writer: Box::new(writer), local: plain.0, peer: plain.1 }
}

fn not_set_up() -> io::Error {
    io::Error::other("TLS is not set up")
}

impl Tls {
    /// Blocks.
    pub(super) fn load(settings: &BrokerSettings) -> Result<Self, StartError> {
        let kinds: Vec<_> = settings.all_listeners().iter().map(|listener| listener.security).collect();
        if !settings.raft_tls && !kinds.iter().any(|kind| kind.encrypts()) {
            return Ok(Self::default());
        }
        if settings.raft_tls && settings.tls.ca.is_none() {
            return Err(StartError::Setting("TLS is asked for: pass --tls-ca".to_owned()));
        }
        let serving = |proof| tls::server(&settings.tls, proof).map(TlsAcceptor::from);
        let calling = || tls::client(&settings.tls, Proof::ServerOnly).map(TlsConnector::from);
        Ok(Self {
            server: Some(serving(Proof::ServerOnly)?),
            mutual_server: kinds.contains(&Security::MutualTls).then(|| serving(Proof::Mutual)).transpose()?,
            client: settings.raft_tls.then(calling).transpose()?,
        })
    }

    /// Also returns the subject of the client's certificate, if `is_mutual`, written as Kafka does (RFC 2253).
    pub(crate) async fn accept(&self, plain: Connection, is_mutual: bool) -> io::Result<(Connection, Option<String>)> {
        let acceptor = if is_mutual { &self.mutual_server } else { &self.server }.as_ref().ok_or_else(not_set_up)?;
        let stream = acceptor.accept(tokio::io::join(plain.reader, plain.writer)).await?;
        let subject = is_mutual.then(|| {
            let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let subject = shown.and_then(|der| Certificate::from_der(der).ok()).map(|it| it.tbs_certificate.subject);
            let subject = subject.map(|name| name.to_string()).filter(|name| !name.is_empty());
            subject.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "its certificate names no subject"))
        });
        Ok((wrap(stream, (plain.local, plain.peer)), subject.transpose()?))
    }

    pub(super) async fn connect(&self, plain: Connection, host: String) -> io::Result<Connection> {
        let (connector, name) = (self.client.as_ref().ok_or_else(not_set_up)?, ServerName::try_from(host));
        let stream = connector.connect(name.map_err(io::Error::other)?, tokio::io::join(plain.reader, plain.writer));
        Ok(wrap(stream.await?, (plain.local, plain.peer)))
    }
}
