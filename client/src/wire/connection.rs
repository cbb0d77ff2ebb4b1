//! One blocking connection to a broker, encrypted and logged in as the cluster's settings say.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};
use trift_config::credentials::{Login, Mechanism};
use trift_trust::scram::{self, Hash};

use super::{Fields, METADATA, Request};
use crate::cluster::Cluster;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// A call waits in slices of this length, in order to notice a request to stop.
const SLICE: Duration = Duration::from_secs(1);
/// Room for the largest batch. The first bytes of another protocol's answer read as a far greater length.
const MAX_ANSWER_BYTES: usize = 128 << 20;

const SASL_HANDSHAKE: i16 = 17;
const API_VERSIONS: i16 = 18;
const SASL_AUTHENTICATE: i16 = 36;

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub(crate) struct Connection {
    stream: Box<dyn Stream>,
    /// For how long no byte may move.
    patience: Duration,
    stop: Arc<AtomicBool>,
}

impl Connection {
    pub(crate) fn open(cluster: &Cluster, address: &str) -> io::Result<Self> {
        Self::open_within(cluster, address, ANSWER_TIMEOUT)
    }

    pub(crate) fn open_within(cluster: &Cluster, address: &str, patience: Duration) -> io::Result<Self> {
        Self::open_until(cluster, address, patience, Arc::default())
    }

    /// Once `stop` is set, a call that has to wait gives up.
    pub(crate) fn open_until(
        cluster: &Cluster,
        address: &str,
        patience: Duration,
        stop: Arc<AtomicBool>,
    ) -> io::Result<Self> {
        let mut stream = Err(io::Error::other("the name has no address"));
        for socket in address.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&socket, CONNECT_TIMEOUT.min(patience)));
        }
        let stream = stream?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(SLICE))?;
        stream.set_write_timeout(Some(SLICE))?;
        let stream: Box<dyn Stream> = match &cluster.tls {
            None => Box::new(stream),
            Some(tls) => {
                let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                Box::new(StreamOwned::new(ClientConnection::new(tls.clone(), name).map_err(io::Error::other)?, stream))
            }
        };
        let mut connection = Self { stream, patience, stop };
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
                    if matches!(cause.kind(), ErrorKind::Other | ErrorKind::PermissionDenied) {
                        fix = "";
                    }
                    failures.push(format!("{address}: {cause}"));
                }
            }
        }
        Err(io::Error::other(format!("no broker answers ({}){fix}", failures.join("; "))))
    }

    pub(crate) fn set_patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    pub(crate) fn call<T>(
        &mut self,
        request: &Request,
        read: impl FnOnce(&mut Fields<'_>) -> Option<T>,
    ) -> io::Result<T> {
        self.send(request)?;
        request.answer(&self.receive()?).and_then(|mut fields| read(&mut fields)).ok_or_else(unreadable)
    }

    pub(crate) fn send(&mut self, request: &Request) -> io::Result<()> {
        let mut unsent = request.frame();
        while !unsent.is_empty() {
            match self.patiently(|stream| stream.write(unsent))? {
                0 => return Err(ErrorKind::WriteZero.into()),
                sent => unsent = &unsent[sent..],
            }
        }
        self.patiently(|stream| stream.flush())
    }

    /// The next frame, without its length.
    pub(crate) fn receive(&mut self) -> io::Result<Vec<u8>> {
        let length = Fields::plain(&self.read(4)?).i32().and_then(|length| usize::try_from(length).ok());
        self.read(length.filter(|length| *length <= MAX_ANSWER_BYTES).ok_or_else(unreadable)?)
    }

    fn read(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let before = bytes.len();
            self.patiently(|stream| match stream.take((length - before) as u64).read_to_end(&mut bytes) {
                _ if bytes.len() > before => Ok(()),
                outcome => outcome.and(Err(ErrorKind::UnexpectedEof.into())),
            })?;
        }
        Ok(bytes)
    }

    fn patiently<T>(&mut self, mut step: impl FnMut(&mut dyn Stream) -> io::Result<T>) -> io::Result<T> {
        let started = Instant::now();
        loop {
            match step(&mut *self.stream) {
                Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                outcome => return outcome.map_err(explain),
            }
            // A slice may end a little early.
            if started.elapsed() + SLICE / 10 >= self.patience || self.stop.load(Ordering::Relaxed) {
                return Err(ErrorKind::TimedOut.into());
            }
        }
    }

    /// Whether the broker takes this version of a request.
    pub(crate) fn speaks(&mut self, key: i16, version: i16) -> io::Result<bool> {
        let ranges = self.call(&Request::plain(API_VERSIONS, 0), |fields| {
            let _error = fields.i16()?;
            fields.list(|api| Some((api.i16()?, api.i16()?..=api.i16()?)))
        })?;
        Ok(ranges.iter().any(|(known, versions)| *known == key && versions.contains(&version)))
    }

    fn log_in(&mut self, Login { mechanism, user, password }: &Login) -> io::Result<()> {
        if self.call(&Request::plain(SASL_HANDSHAKE, 1).string(mechanism.name()), |fields| fields.i16())? != 0 {
            let name = mechanism.name();
            return Err(refusal(format!("it takes no {name} login: check --kafka-security and --sasl-mechanism")));
        }
        let hash = match mechanism {
            Mechanism::Plain => return self.authenticate(&format!("\0{user}\0{}", password.reveal())).map(drop),
            Mechanism::ScramSha256 => Hash::Sha256,
            Mechanism::ScramSha512 => Hash::Sha512,
        };
        let client = scram::Client::new(hash, user, trift_trust::random_secret().map_err(io::Error::other)?.reveal());
        let challenge = self.authenticate(&client.first_message())?;
        let impostor = || refusal("it does not prove that it knows the password".into());
        let (proof, expected) = client.prove(&challenge, password.reveal()).ok_or_else(impostor)?;
        if self.authenticate(&proof)? == expected { Ok(()) } else { Err(impostor()) }
    }

    fn authenticate(&mut self, token: &str) -> io::Result<String> {
        let request = Request::plain(SASL_AUTHENTICATE, 0).bytes(token.as_bytes());
        let (verdict, answer) = self.call(&request, |fields| {
            Some((fields.verdict()?, String::from_utf8_lossy(fields.bytes()?).into_owned()))
        })?;
        verdict.check().map(|()| answer).map_err(refusal)
    }
}

/// Unlike a broker that is down, one that refuses a password or a certificate will go on doing so.
fn refusal(reason: String) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, reason)
}

pub(crate) fn unreadable() -> io::Error {
    io::Error::other("its answer cannot be read: check --brokers and --kafka-security")
}

fn explain(cause: io::Error) -> io::Error {
    match cause.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => io::Error::other(
            "it closed the connection, as a broker does that lacks this request or needs another --kafka-security",
        ),
        ErrorKind::InvalidData => refusal(format!("TLS failed: {cause}. Check --kafka-security and the --tls flags")),
        _ => cause,
    }
}
