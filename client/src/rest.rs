//! Calls a processor's REST API.

use std::error::Error as _;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::{HeaderValue, Method, Request, StatusCode, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::runtime::Runtime;
use trift_config::credentials::{Secret, TlsFiles};
use trift_trust::{HttpClient, http_client};

use crate::cluster::{Cluster, Context, Error, Result};
use crate::events::Events;
use crate::listing::harmless;
use crate::membership::GroupMember;

/// Each member's profile is JSON, with the `address` of its HTTP port.
pub const PROCESSORS_GROUP: &str = "_trift.processors";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Above the longest that a processor holds a request.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// For how long a 503 is answered by asking again.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 256 << 20;

pub struct Rest {
    runtime: Runtime,
    client: HttpClient,
    url: String,
    authorization: Option<HeaderValue>,
}

impl Rest {
    /// `url` may lack its `http://`.
    pub fn new(url: &str, token: Option<&Secret>, tls: &TlsFiles) -> Result<Self> {
        let url = url.trim_end_matches('/');
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let authorization = token.map(|token| HeaderValue::try_from(format!("Bearer {}", token.reveal())));
        // With a thread of its own, a connection that is dropped closes at once, and not at the next call.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        Ok(Self {
            runtime: runtime.to("start a client")?,
            client: http_client(url.starts_with("https:").then_some(tls), CONNECT_TIMEOUT).to("start a client")?,
            authorization: authorization.transpose().to("use the token")?,
            url,
        })
    }

    /// `action` completes "cannot …".
    pub(crate) fn get(&self, action: &str, path: &str) -> Result<Value> {
        self.json(action, Method::GET, path, "")
    }

    pub(crate) fn json(&self, action: &str, method: Method, path: &str, body: &str) -> Result<Value> {
        let answer = serde_json::from_slice(&self.call(action, method, path, body)?);
        answer.map_err(|_| Error::new(action, format!("{} does not answer as a processor does", self.url)))
    }

    pub(crate) fn call(&self, action: &str, method: Method, path: &str, body: &str) -> Result<Vec<u8>> {
        self.read(self.open(action, method, path, body)?).to(action)
    }

    pub(crate) fn events(&self, action: &str, method: Method, path: &str, body: &str) -> Result<Events<'_>> {
        Ok(Events::new(&self.runtime, self.open(action, method, path, body)?, action))
    }

    /// The body of a successful answer.
    fn open(&self, action: &str, method: Method, path: &str, body: &str) -> Result<Body> {
        // After a 503 a change may or may not have been made, and only these two can be repeated in either case.
        let deadline = matches!(method, Method::GET | Method::PUT).then(|| Instant::now() + PATIENCE);
        loop {
            match self.in_time(self.exchange(method.clone(), path, body)).to(action)? {
                (status, answer) if status.is_success() => return Ok(answer),
                (StatusCode::SERVICE_UNAVAILABLE, _) if Some(Instant::now()) < deadline => {
                    std::thread::sleep(Duration::from_millis(250))
                }
                (StatusCode::UNAUTHORIZED, _) => {
                    return Err(Error::new(action, "the processor asks for a token that it knows: pass --token-file"));
                }
                (status, answer) => {
                    let problem: Value = serde_json::from_slice(&self.read(answer).to(action)?).unwrap_or_default();
                    let foreign = || format!("{} answers {status}, and not as a processor does", self.url);
                    let mut error = Error::new(action, problem["detail"].as_str().map_or_else(foreign, for_a_terminal));
                    error.position = problem["line"].as_u64().zip(problem["column"].as_u64());
                    return Err(error);
                }
            }
        }
    }

    fn read(&self, body: Body) -> Result<Vec<u8>, String> {
        self.in_time(async {
            let bytes = axum::body::to_bytes(body, MAX_ANSWER_BYTES).await;
            bytes.map(Vec::from).map_err(|error| format!("the answer broke off: {error}"))
        })
    }

    fn in_time<T>(&self, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        let outcome = self.runtime.block_on(async { tokio::time::timeout(ANSWER_TIMEOUT, work).await });
        outcome.unwrap_or_else(|_| Err(format!("{} does not answer", self.url)))
    }

    async fn exchange(&self, method: Method, path: &str, body: &str) -> Result<(StatusCode, Body), String> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = request.body(Body::from(body.to_owned()));
        let mut request = request.map_err(|_| format!("--processor {} is not a URL", self.url))?;
        request.headers_mut().extend(self.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
        let answer = self.client.request(request).await.map_err(|error| {
            let cause = std::iter::successors(error.source(), |&error| error.source()).last().unwrap_or(&error);
            format!("no processor answers at {}: {cause}. Start one, or pass --processor URL", self.url)
        })?;
        Ok((answer.status(), Body::new(answer.into_body())))
    }
}

/// The `HOST:PORT` of a processor that these brokers know, and that takes connections.
pub fn find_processor(cluster: &Cluster) -> Result<String> {
    let profiles = GroupMember::new(cluster, PROCESSORS_GROUP).profiles()?;
    let address = |profile: &Vec<u8>| Some(serde_json::from_slice::<Value>(profile).ok()?["address"].as_str()?.into());
    let addresses: Vec<String> = profiles.iter().filter_map(address).collect();
    let connects = |socket| TcpStream::connect_timeout(&socket, CONNECT_TIMEOUT).is_ok();
    let found = addresses.iter().find(|address| address.to_socket_addrs().is_ok_and(|mut all| all.any(connects)));
    found.cloned().ok_or_else(|| {
        let cause = match addresses.is_empty() {
            true => "none is running. Start one".into(),
            false => format!("none answers at {}. Pass --processor URL", harmless(&addresses.join(", "))),
        };
        Error::new(format!("find a processor through {}", cluster.servers()), cause)
    })
}

/// A problem's advice, in commands and flags.
fn for_a_terminal(detail: &str) -> String {
    const ADVICE: [(&str, &str); 4] = [
        ("add ?replace=true", "use `trift job deploy --replace`"),
        ("GET /v1/jobs lists", "`trift job list` lists"),
        ("GET /v1/savepoints lists", "`trift savepoint list` lists"),
        ("use ?where.COLUMN=VALUE", "use --where COLUMN=VALUE"),
    ];
    ADVICE.iter().fold(harmless(detail), |text, (route, command)| text.replace(route, command))
}

pub(crate) fn with_parameters<'a>(path: &str, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let pairs: Vec<_> =
        parameters.into_iter().map(|(name, value)| format!("{}={}", escaped(name), escaped(value))).collect();
    format!("{path}?{}", pairs.join("&"))
}

/// As a segment of a path, or a parameter's value.
pub(crate) fn escaped(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}
