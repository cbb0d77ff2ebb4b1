//! Asks an HTTP port how it is.

use std::error::Error;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, StatusCode, Uri};
use trift_config::credentials::TlsFiles;

use crate::files::SettingError;
use crate::http_client::{HttpClient, http_client_for};

const TIMEOUT: Duration = Duration::from_secs(4);
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// `http://HOST:PORT`, or the same with `https`.
#[derive(Clone, Debug)]
pub struct PortUrl {
    is_secure: bool,
    host: String,
    port: u16,
}

impl PortUrl {
    pub(crate) fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }
}

impl FromStr for PortUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let uri = text.parse::<Uri>().ok().filter(|uri| uri.path() == "/" && uri.query().is_none())?;
            let is_secure = uri.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))? == "https";
            Some(Self { is_secure, host: uri.host()?.into(), port: uri.port_u16()? })
        };
        parse().ok_or("expected http://HOST:PORT or https://HOST:PORT")
    }
}

impl fmt::Display for PortUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme(), self.address())
    }
}

/// Calls any of the addresses that a URL's host has. It shows no token.
#[derive(Clone)]
pub(crate) struct Probe {
    client: HttpClient,
    scheme: &'static str,
}

impl Probe {
    pub(crate) fn new(url: &PortUrl, tls: &TlsFiles) -> Result<Self, SettingError> {
        let name = url.host.trim_matches(['[', ']']);
        Ok(Self { client: http_client_for(Some(name), url.is_secure.then_some(tls), TIMEOUT)?, scheme: url.scheme() })
    }

    pub(crate) async fn get(&self, address: &str, path: &str) -> Result<(StatusCode, String), String> {
        let exchange = async {
            let request = Request::get(format!("{}://{address}{path}", self.scheme)).body(Body::empty())?;
            let (head, body) = self.client.request(request).await?.into_parts();
            let body = axum::body::to_bytes(Body::new(body), MAX_ANSWER_BYTES).await?;
            Ok::<_, Box<dyn Error + Send + Sync>>((head.status, String::from_utf8_lossy(&body).into_owned()))
        };
        let answer = tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| "it does not answer".to_owned())?;
        answer.map_err(|error| {
            let error: &dyn Error = &*error;
            std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
        })
    }
}

/// The error says what the port is waiting for, or why it gave no answer.
pub async fn check_ready(url: &PortUrl, tls: &TlsFiles) -> Result<(), String> {
    let probe = Probe::new(url, tls).map_err(|error| error.to_string())?;
    match probe.get(&url.address(), "/readyz").await? {
        (StatusCode::OK, _) => Ok(()),
        (status, reason) => {
            let reason = reason.trim().replace(char::is_control, " ");
            Err(format!("it answers {status}: {reason:.500}"))
        }
    }
}
