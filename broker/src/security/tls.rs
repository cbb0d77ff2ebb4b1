//! TLS, by rustls, over a connection that is already open.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use trift_config::broker::BrokerSettings;
use trift_config::listener::Security;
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

fn read<T>(
    flag: &str,
    path: &Option<PathBuf>,
    read: impl FnOnce(&Path) -> Result<T, Box<dyn std::error::Error>>,
) -> Result<T, StartError> {
    let path = path.as_deref().ok_or_else(|| StartError::Setting(format!("TLS is asked for: pass {flag}")))?;
    read(path).map_err(|error| StartError::Setting(format!("cannot use {flag} {}: {error}", path.display())))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Box<dyn std::error::Error>> {
    let found = CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>()?;
    if found.is_empty() { Err("it holds no PEM certificate".into()) } else { Ok(found) }
}

fn authorities(path: &Path) -> Result<Arc<RootCertStore>, Box<dyn std::error::Error>> {
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(Arc::new(roots))
}

fn wrap(
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
    plain: (std::net::SocketAddr, std::net::SocketAddr),
) -> Connection {
    let (reader, writer) = tokio::io::split(stream);
    Connection { reader: Box::new(reader), writer: Box::new(writer), local: plain.0, peer: plain.1 }
}

/// rustls prefers aws-lc for its post-quantum key exchange, but that adds minutes of C to every build.
#[allow(deprecated)]
pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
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
        let chain = read("--tls-cert", &settings.tls_cert, certificates)?;
        let provider = provider();
        let serving = |verifier: Arc<dyn ClientCertVerifier>| {
            read("--tls-key", &settings.tls_key, |path| {
                let builder = ServerConfig::builder_with_provider(Arc::clone(&provider));
                let builder = builder.with_safe_default_protocol_versions()?.with_client_cert_verifier(verifier);
                let config = builder.with_single_cert(chain.clone(), PrivateKeyDer::from_pem_file(path)?)?;
                Ok(TlsAcceptor::from(Arc::new(config)))
            })
        };
        let mut tls = Self { server: Some(serving(WebPkiClientVerifier::no_client_auth())?), ..Self::default() };
        if kinds.contains(&Security::MutualTls) {
            let verifier = read("--tls-ca", &settings.tls_ca, |path| {
                Ok(WebPkiClientVerifier::builder_with_provider(authorities(path)?, Arc::clone(&provider)).build()?)
            });
            tls.mutual_server = Some(serving(verifier?)?);
        }
        if settings.raft_tls {
            let config = read("--tls-ca", &settings.tls_ca, |path| {
                let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
                Ok(builder.with_root_certificates(authorities(path)?).with_no_client_auth())
            });
            tls.client = Some(Arc::new(config?).into());
        }
        Ok(tls)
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
