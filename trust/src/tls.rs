//! rustls's settings, from PEM files. Every call blocks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use trift_config::credentials::TlsFiles;

use crate::files::{self, Problem, SettingError};

/// Whether a client shows a certificate too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    ServerOnly,
    Mutual,
}

/// rustls prefers aws-lc for its post-quantum key exchange, but that adds minutes of C to every build.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn server(files: &TlsFiles, proof: Proof) -> Result<Arc<ServerConfig>, SettingError> {
    let chain = required("--tls-cert", &files.cert, certificates)?;
    let verifier = match proof {
        Proof::ServerOnly => WebPkiClientVerifier::no_client_auth(),
        Proof::Mutual => required("--tls-ca", &files.ca, |path| {
            Ok(WebPkiClientVerifier::builder_with_provider(authorities(path)?.into(), provider()).build()?)
        })?,
    };
    required("--tls-key", &files.key, |path| {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(builder.with_client_cert_verifier(verifier).with_single_cert(chain, private_key(path)?)?.into())
    })
}

/// With no `files.ca` it trusts the system's authorities.
pub fn client(files: &TlsFiles, proof: Proof) -> Result<Arc<ClientConfig>, SettingError> {
    let roots = match &files.ca {
        Some(path) => files::read("--tls-ca", path, authorities)?,
        None => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            roots
        }
    };
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| SettingError(error.to_string()))?.with_root_certificates(roots);
    if proof == Proof::ServerOnly {
        return Ok(builder.with_no_client_auth().into());
    }
    let chain = required("--tls-cert", &files.cert, certificates)?;
    required("--tls-key", &files.key, |path| Ok(builder.with_client_auth_cert(chain, private_key(path)?)?.into()))
}

fn required<T>(
    flag: &str,
    path: &Option<PathBuf>,
    read: impl FnOnce(&Path) -> Result<T, Problem>,
) -> Result<T, SettingError> {
    files::read(flag, path.as_deref().ok_or_else(|| SettingError(format!("TLS is asked for: pass {flag}")))?, read)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let found = CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>()?;
    if found.is_empty() { Err("it holds no PEM certificate".into()) } else { Ok(found) }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, Problem> {
    // The parser's own messages can quote a line of the key.
    PrivateKeyDer::from_pem_slice(&std::fs::read(path)?).map_err(|_| "it holds no unencrypted PEM private key".into())
}

fn authorities(path: &Path) -> Result<RootCertStore, Problem> {
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots)
}
