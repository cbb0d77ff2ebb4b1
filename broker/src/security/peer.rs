//! How nodes prove to one another that they know the cluster's secret, before anything else is said.

use std::io;

use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use trift_config::broker::BrokerSettings;

use trift_trust::read_secret;

use super::Tls;
use crate::env::Connection;
use crate::error::StartError;
use crate::node::Endpoint;

/// It stands where a node without a secret sends its greeting's preamble.
pub(crate) const SECRET_PREAMBLE: [u8; 8] = *b"TRIFTSC\x01";
/// Whoever sees a proof can try guesses against it at leisure.
const MIN_SECRET_BYTES: usize = 16;

type Token = [u8; 32];

#[derive(Default)]
pub(crate) struct PeerGuard {
    secret: Option<hmac::Key>,
    tls: Option<Tls>,
}

fn refused(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

async fn send(connection: &mut Connection, bytes: &[u8]) -> io::Result<()> {
    connection.writer.write_all(bytes).await?;
    connection.writer.flush().await
}

async fn receive<const N: usize>(connection: &mut Connection) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    connection.reader.read_exact(&mut bytes).await.map(|_| bytes)
}

/// Returns this end's challenge, and then the other's.
async fn challenge(connection: &mut Connection) -> io::Result<(Token, Token)> {
    let mut own = Token::default();
    SystemRandom::new().fill(&mut own).map_err(|_| io::Error::other("the system gives no random numbers"))?;
    send(connection, &[SECRET_PREAMBLE.as_slice(), &own].concat()).await?;
    if receive(connection).await? != SECRET_PREAMBLE {
        return Err(refused(
            "it proves no cluster secret: give all nodes the same --cluster-secret-file and --raft-tls",
        ));
    }
    Ok((own, receive(connection).await?))
}

/// The role keeps one end's proof from being played back as the other's.
fn transcript(role: &[u8; 6], dialler: &Token, acceptor: &Token) -> Vec<u8> {
    [role.as_slice(), dialler, acceptor].concat()
}

const WRONG_SECRET: &str = "it has another cluster secret: give all nodes the same --cluster-secret-file";

impl PeerGuard {
    /// Blocks.
    pub(super) fn load(settings: &BrokerSettings, tls: &Tls) -> Result<Self, StartError> {
        let secret = settings.cluster_secret_file.as_ref();
        let secret = secret.map(|path| read_secret("--cluster-secret-file", path, MIN_SECRET_BYTES)).transpose()?;
        let secret = secret.map(|secret| secret.reveal().as_bytes().to_vec());
        let secret = secret.map(|secret| hmac::Key::new(hmac::HMAC_SHA256, &secret));
        Ok(Self { secret, tls: settings.raft_tls.then(|| tls.clone()) })
    }

    pub(crate) async fn dialled(&self, mut connection: Connection, address: &str) -> io::Result<Connection> {
        if let Some(tls) = &self.tls {
            connection =
                tls.connect(connection, Endpoint::parse(address).map(|it| it.host).unwrap_or_default()).await?;
        }
        if let Some(secret) = &self.secret {
            let (own, theirs) = challenge(&mut connection).await?;
            send(&mut connection, hmac::sign(secret, &transcript(b"dialer", &own, &theirs)).as_ref()).await?;
            let proof: Token = receive(&mut connection).await?;
            hmac::verify(secret, &transcript(b"server", &own, &theirs), &proof).map_err(|_| refused(WRONG_SECRET))?;
        }
        Ok(connection)
    }

    pub(crate) async fn accepted(&self, mut connection: Connection) -> io::Result<Connection> {
        if let Some(tls) = &self.tls {
            connection = tls.accept(connection, false).await?.0;
        }
        if let Some(secret) = &self.secret {
            let (own, theirs) = challenge(&mut connection).await?;
            let proof: Token = receive(&mut connection).await?;
            if hmac::verify(secret, &transcript(b"dialer", &theirs, &own), &proof).is_err() {
                // A stranger gets no proof to work on, and a mistaken node still learns what is wrong.
                send(&mut connection, &Token::default()).await?;
                return Err(refused(WRONG_SECRET));
            }
            send(&mut connection, hmac::sign(secret, &transcript(b"server", &theirs, &own)).as_ref()).await?;
        }
        Ok(connection)
    }
}
