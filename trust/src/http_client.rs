//! The HTTP client with which nodes and commands call a port.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::ServerName;
use trift_config::credentials::TlsFiles;

use crate::files::SettingError;
use crate::tls::{self, Proof};

pub type HttpClient = Client<HttpsConnector<HttpConnector>, Body>;

/// Without `files` it trusts no certificate, which saves reading the system's. It follows no redirect. Blocks.
pub fn http_client(files: Option<&TlsFiles>, connect_timeout: Duration) -> Result<HttpClient, SettingError> {
    http_client_for(None, files, connect_timeout)
}

/// With a `name`, a server's certificate must have that one, whichever address is called.
pub fn http_client_for(
    name: Option<&str>,
    files: Option<&TlsFiles>,
    connect_timeout: Duration,
) -> Result<HttpClient, SettingError> {
    let trust = match files {
        Some(files) => Arc::unwrap_or_clone(tls::client(files, Proof::ServerOnly)?),
        None => {
            let builder = rustls::ClientConfig::builder_with_provider(tls::provider());
            let builder = builder.with_safe_default_protocol_versions().map_err(|it| SettingError(it.to_string()))?;
            builder.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth()
        }
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(connect_timeout));
    let mut connector = HttpsConnectorBuilder::new().with_tls_config(trust).https_or_http();
    if let Some(name) = name.filter(|_| files.is_some()) {
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| SettingError(format!("no certificate can have the name {name:?}: give a host name")))?;
        connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let mut client = Client::builder(TokioExecutor::new());
    // A port closes a connection that has been idle for a minute.
    client.pool_timer(TokioTimer::new()).pool_idle_timeout(Duration::from_secs(30));
    Ok(client.build(connector.enable_http1().wrap_connector(tcp)))
}
