//! TLS and the cluster's secret, on loopback ports.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use trift_config::credentials::TlsFiles;
use trift_config::listener::{ListenerSettings, Security};

use super::*;
use crate::api::metadata;
use crate::wire::ErrorCode;

struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self { issuer, folder: tempfile::tempdir().unwrap() }
    }

    fn issue(&self, name: &str) -> (rcgen::Certificate, KeyPair) {
        let (mut params, key) =
            (CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Example");
        params.distinguished_name.push(DnType::CommonName, name);
        (params.signed_by(&key, &self.issuer).unwrap(), key)
    }

    fn file(&self, name: &str, text: &str) -> Option<std::path::PathBuf> {
        let path = self.folder.path().join(name);
        fs::write(&path, text).unwrap();
        Some(path)
    }

    fn settings(&self, node_id: i32) -> BrokerSettings {
        let (certificate, key) = self.issue("broker");
        BrokerSettings {
            node_id,
            data_dir: self.folder.path().join(format!("data-{node_id}")),
            kafka_addr: "127.0.0.1:0".to_owned(),
            tls: TlsFiles {
                cert: self.file(&format!("{node_id}.crt"), &certificate.pem()),
                key: self.file(&format!("{node_id}.key"), &key.serialize_pem()),
                ca: self.file("ca.crt", &self.issuer.pem()),
            },
            ..settings()
        }
    }

    /// A client that trusts this authority, and shows `identity`.
    async fn connect(&self, broker: &Broker, identity: Option<(rcgen::Certificate, KeyPair)>) -> Client {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let config = ClientConfig::builder_with_provider(trift_trust::tls::provider());
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match identity {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
                config.with_client_auth_cert(vec![CertificateDer::from(certificate)], key).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let socket = TcpStream::connect(broker.kafka_addr()).await.unwrap();
        let connecting = TlsConnector::from(Arc::new(config)).connect("127.0.0.1".try_into().unwrap(), socket);
        let (mut stream, (client, mut bridge)) = (connecting.await.unwrap(), tokio::io::duplex(64 << 10));
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut stream, &mut bridge).await });
        Client::new(client)
    }
}

#[tokio::test]
async fn a_certificate_names_its_user_and_only_the_authoritys_count() {
    let (ours, theirs) = (Authority::new(), Authority::new());
    let super_users = vec!["CN=ann,O=Example".to_owned()];
    let settings = BrokerSettings { kafka_security: Security::MutualTls, super_users, ..ours.settings(1) };
    let broker = Broker::start(settings).await.unwrap();
    assert_eq!(ours.connect(&broker, Some(ours.issue("ann"))).await.create("t", 1, &[]).await, Ok(()));
    let refused = ours.connect(&broker, Some(ours.issue("bob"))).await.create("u", 1, &[]).await;
    assert_eq!(refused, Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    for identity in [None, Some(theirs.issue("ann"))] {
        // In TLS 1.3 the client hears of the refusal only after its handshake.
        let closed = async { ours.connect(&broker, identity).await.is_closed().await };
        assert_eq!(tokio::time::timeout(Duration::from_secs(120), closed).await, Ok(true));
    }
    broker.shutdown().await;
}

#[tokio::test]
async fn a_missing_or_wrong_file_is_named_by_its_flag() {
    let authority = Authority::new();
    let settings = BrokerSettings { kafka_security: Security::Tls, ..authority.settings(1) };
    let cases = [
        (BrokerSettings { tls: TlsFiles { cert: None, ..settings.tls.clone() }, ..settings.clone() }, "--tls-cert"),
        (
            BrokerSettings {
                tls: TlsFiles { cert: authority.file("text", "no certificate"), ..settings.tls.clone() },
                ..settings.clone()
            },
            "--tls-cert",
        ),
        (
            BrokerSettings {
                tls: TlsFiles { key: authority.settings(2).tls.key, ..settings.tls.clone() },
                ..settings.clone()
            },
            "--tls-key",
        ),
        (
            BrokerSettings { cluster_secret_file: authority.file("short", "short"), ..settings.clone() },
            "--cluster-secret",
        ),
        (BrokerSettings { kafka_security: Security::SaslTls, ..settings }, "--admin-password-file"),
    ];
    for (settings, flag) in cases {
        let message = Broker::start(settings).await.err().expect(flag).to_string();
        assert!(message.contains(flag), "{message}");
    }
}

#[tokio::test]
async fn only_nodes_with_the_secret_join_and_each_listener_lists_its_like() {
    let authority = Authority::new();
    let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [first, inside] = free.map(|port| port.local_addr().unwrap().to_string());
    let node = |id: i32, secret: Option<&str>| {
        let (name, address, advertise) =
            ("inside".to_owned(), "127.0.0.1:0".to_owned(), Some(format!("inside-{id}:1")));
        Broker::start(BrokerSettings {
            raft_addr: Some(if id == 1 { first.clone() } else { address.clone() }),
            join: (id != 1).then(|| first.clone()),
            raft_tls: true,
            cluster_secret_file: secret.and_then(|secret| authority.file(&format!("{id}.secret"), secret)),
            kafka_security: Security::Tls,
            advertise: Some(format!("outside-{id}:1")),
            listeners: vec![ListenerSettings {
                name,
                address: if id == 1 { inside.clone() } else { address },
                advertise,
                security: Security::Plaintext,
            }],
            ..authority.settings(id)
        })
    };
    let mut brokers = Vec::new();
    for (id, secret) in
        [(1, Some("the secret of ours")), (2, Some("the secret of theirs")), (3, None), (4, Some("the secret of ours"))]
    {
        brokers.push(node(id, secret).await.unwrap());
    }
    let joined = async {
        while !brokers[3].is_ready() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), joined).await.unwrap();
    let (mut socket, (plain, mut bridge)) = (TcpStream::connect(inside).await.unwrap(), tokio::io::duplex(64 << 10));
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut socket, &mut bridge).await });
    for (mut client, side) in [(authority.connect(&brokers[0], None).await, "outside"), (Client::new(plain), "inside")]
    {
        let response: metadata::Response = client.call(&metadata::API, &metadata::Request::default()).await;
        let listed: BTreeMap<_, _> = response.brokers.into_iter().map(|it| (it.id, it.host)).collect();
        assert_eq!(listed, BTreeMap::from([1, 4].map(|id| (id, format!("{side}-{id}")))));
    }
    futures::future::join_all(brokers.into_iter().map(Broker::shutdown)).await;
}
