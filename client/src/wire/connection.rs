//! One blocking connection to a broker, encrypted and logged in as the cluster's settings say.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};
use trift_config::credentials::{Login, Mechanism};
use trift_trust::scram::{self, Hash};

use super::{Fields, Request};
use crate::cluster::Cluster;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// Room for all of a cluster's ACLs. The first bytes of another protocol's answer read as a far greater length.
const MAX_ANSWER_BYTES: usize = 64 << 20;

const METADATA: i16 = 3;
const SASL_HANDSHAKE: i16 = 17;
const SASL_AUTHENTICATE: i16 = 36;

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub(crate) struct Connection {
    stream: Box<dyn Stream>,
    /// The same socket, below any encryption.
    socket: TcpStream,
}

impl Connection {
    pub(crate) fn open(cluster: &Cluster, address: &str) -> io::Result<Self> {
        Self::open_within(cluster, address, ANSWER_TIMEOUT)
    }

    /// `patience` is for each answer.
    pub(crate) fn open_within(cluster: &Cluster, address: &str, patience: Duration) -> io::Result<Self> {
        let mut stream = Err(io::Error::other("the name has no address"));
        for socket in address.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&socket, CONNECT_TIMEOUT.min(patience)));
        }
        let stream = stream?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(patience))?;
        let socket = stream.try_clone()?;
        let stream: Box<dyn Stream> = match &cluster.tls {
            None => Box::new(stream),
            Some(tls) => {
                let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                Box::new(StreamOwned::new(ClientConnection::new(tls.clone(), name).map_err(io::Error::other)?, stream))
            }
        };
        let mut connection = Self { stream, socket };
        if let Some(login) = &cluster.security.login {
            connection.log_in(login)?;
        }
        Ok(connection)
    }

    /// To the first of the cluster's servers that answers a request which needs a login.
    pub(crate) fn to_any(cluster: &Cluster) -> io::Result<Self> {
        let (mut failures, no_topics) = (Vec::new(), Request::plain(METADATA, 4).count(0).i8(0));
        let mut fix = ". Check --brokers, or start a broker with `trift dev`";
        for address in cluster.servers().split(',') {
            match Self::open(cluster, address).and_then(|mut it| it.call(&no_topics, |_| Some(())).map(|()| it)) {
                Ok(connection) => return Ok(connection),
                Err(cause) => {
                    // Other causes name their own fix.
                    if matches!(cause.kind(), ErrorKind::Other) {
                        fix = "";
                    }
                    failures.push(format!("{address}: {cause}"));
                }
            }
        }
        Err(io::Error::other(format!("no broker answers ({}){fix}", failures.join("; "))))
    }

    pub(crate) fn set_patience(&self, patience: Duration) -> io::Result<()> {
        self.socket.set_read_timeout(Some(patience))
    }

    pub(crate) fn call<T>(
        &mut self,
        request: &Request,
        read: impl FnOnce(&mut Fields<'_>) -> Option<T>,
    ) -> io::Result<T> {
        let foreign = || io::Error::other("its answer cannot be read: check --brokers and --kafka-security");
        self.stream.write_all(&request.frame()).and_then(|()| self.stream.flush()).map_err(explain)?;
        let mut length = [0; 4];
        self.stream.read_exact(&mut length).map_err(explain)?;
        let length = Some(u32::from_be_bytes(length) as usize).filter(|length| *length <= MAX_ANSWER_BYTES);
        let mut frame = vec![0; length.ok_or_else(foreign)?];
        self.stream.read_exact(&mut frame).map_err(explain)?;
        request.answer(&frame).and_then(|mut fields| read(&mut fields)).ok_or_else(foreign)
    }

    fn log_in(&mut self, Login { mechanism, user, password }: &Login) -> io::Result<()> {
        if self.call(&Request::plain(SASL_HANDSHAKE, 1).string(mechanism.name()), |fields| fields.i16())? != 0 {
            let name = mechanism.name();
            return Err(io::Error::other(format!(
                "it takes no {name} login: check --kafka-security and --sasl-mechanism"
            )));
        }
        let hash = match mechanism {
            Mechanism::Plain => return self.authenticate(&format!("\0{user}\0{}", password.reveal())).map(drop),
            Mechanism::ScramSha256 => Hash::Sha256,
            Mechanism::ScramSha512 => Hash::Sha512,
        };
        let client = scram::Client::new(hash, user, trift_trust::random_secret().map_err(io::Error::other)?.reveal());
        let challenge = self.authenticate(&client.first_message())?;
        let impostor = || io::Error::other("it does not prove that it knows the password");
        let (proof, expected) = client.prove(&challenge, password.reveal()).ok_or_else(impostor)?;
        if self.authenticate(&proof)? == expected { Ok(()) } else { Err(impostor()) }
    }

    fn authenticate(&mut self, token: &str) -> io::Result<String> {
        let request = Request::plain(SASL_AUTHENTICATE, 0).bytes(token.as_bytes());
        let (verdict, answer) = self.call(&request, |fields| {
            Some((fields.verdict()?, String::from_utf8_lossy(fields.bytes()?).into_owned()))
        })?;
        verdict.check().map(|()| answer).map_err(io::Error::other)
    }
}

fn explain(cause: io::Error) -> io::Error {
    match cause.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => io::Error::other(
            "it closed the connection, as a broker does that lacks this request or needs another --kafka-security",
        ),
        ErrorKind::InvalidData => {
            io::Error::other(format!("TLS failed: {cause}. Check --kafka-security and the --tls flags"))
        }
        ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
        _ => cause,
    }
}
