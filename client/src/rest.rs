//! Calls a processor's REST API.

use std::error::Error as _;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::{HeaderValue, Method, Request, StatusCode, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::runtime::Runtime;
use trift_config::credentials::{Secret, TlsFiles};
use trift_trust::{HttpClient, http_client};

use crate::cluster::{Context, Error, Result};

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
        Ok(Self {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().to("start a client")?,
            client: http_client(url.starts_with("https:").then_some(tls), CONNECT_TIMEOUT).to("start a client")?,
            authorization: authorization.transpose().to("use the token")?,
            url,
        })
    }

    /// `action` completes "cannot …".
    pub(crate) fn get(&self, action: &str, path: &str) -> Result<Value> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let exchange = async { tokio::time::timeout(ANSWER_TIMEOUT, self.exchange(Method::GET, path)).await };
            let answer =
                self.runtime.block_on(exchange).unwrap_or_else(|_| Err(format!("{} does not answer", self.url)));
            match answer.to(action)? {
                (status, answer) if status.is_success() => return Ok(answer),
                (StatusCode::SERVICE_UNAVAILABLE, _) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(250))
                }
                (StatusCode::UNAUTHORIZED, _) => {
                    return Err(Error::new(action, "the processor asks for a token that it knows: pass --token-file"));
                }
                (status, problem) => {
                    return Err(Error::new(action, problem["detail"].as_str().unwrap_or(status.as_str())));
                }
            }
        }
    }

    async fn exchange(&self, method: Method, path: &str) -> Result<(StatusCode, Value), String> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url)).body(Body::empty());
        let mut request = request.map_err(|_| format!("--processor {} is not a URL", self.url))?;
        request.headers_mut().extend(self.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
        let answer = self.client.request(request).await.map_err(|error| {
            let cause = std::iter::successors(error.source(), |&error| error.source()).last().unwrap_or(&error);
            format!("no processor answers at {}: {cause}. Start one, or pass --processor URL", self.url)
        })?;
        let status = answer.status();
        let body = axum::body::to_bytes(Body::new(answer.into_body()), MAX_ANSWER_BYTES).await;
        let body = body.map_err(|error| format!("the answer broke off: {error}"))?;
        let json = serde_json::from_slice(&body);
        Ok((status, json.map_err(|_| format!("{} answers {status}, and not as a processor does", self.url))?))
    }
}

/// As a segment of a path, or a parameter's value.
pub(crate) fn escaped(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}
