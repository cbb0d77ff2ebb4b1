//! One request to a registry, at whichever of its addresses answers.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{HeaderValue, Method, Request, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde_json::Value;
use tokio::runtime::Handle;
use trift_config::registry::RegistryUrl;
use trift_trust::{HttpClient, read_secret};

/// For one address. The shard does nothing else meanwhile.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 16 << 20;
const SHOWN_CHARACTERS: usize = 1_000;
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const AUTH_FLAG: &str = "--schema-registry-auth-file";

#[derive(Clone)]
pub(super) enum Route {
    InProcess(Router),
    /// Addresses of one registry. Never empty.
    Http(Vec<RegistryUrl>),
}

pub(super) struct Transport {
    pub(super) route: Route,
    pub(super) client: HttpClient,
    /// Read for each request, so that a new password needs no restart.
    pub(super) auth_file: Option<PathBuf>,
    pub(super) runtime: Handle,
}

pub(super) struct Answer {
    pub(super) status: StatusCode,
    /// Null if it is no JSON.
    pub(super) body: Value,
}

impl Answer {
    /// The body of a success, or else the registry's reason.
    pub(super) fn success(self) -> Result<Value> {
        if self.status.is_success() {
            return Ok(self.body);
        }
        let message = self.body["message"].as_str().unwrap_or("it gave no reason").chars().take(SHOWN_CHARACTERS);
        let message: String = message.map(|character| if character.is_control() { ' ' } else { character }).collect();
        match self.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                bail!("the registry answered {}: check the processor's {AUTH_FLAG}", self.status)
            }
            status => bail!("the registry answered {status}: {message}"),
        }
    }
}

pub(super) fn credential(path: &Path) -> Result<HeaderValue> {
    let secret = read_secret(AUTH_FLAG, path, 1)?;
    ensure!(secret.reveal().contains(':'), "cannot use {AUTH_FLAG} {}: it must hold USER:PASSWORD", path.display());
    let mut value = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(secret.reveal())))?;
    value.set_sensitive(true);
    Ok(value)
}

impl Transport {
    /// A POST if there is a body. It may be sent more than once.
    pub(super) fn call(&mut self, path: &str, body: Option<&Value>) -> Result<Answer> {
        let request = |uri: String| {
            let request = Request::builder().method(if body.is_some() { Method::POST } else { Method::GET }).uri(uri);
            let request = request.header(header::ACCEPT, MEDIA_TYPE).header(header::CONTENT_TYPE, MEDIA_TYPE);
            request.body(body.map_or_else(Body::empty, |body| body.to_string().into()))
        };
        let urls = match &mut self.route {
            Route::Http(urls) => urls,
            Route::InProcess(router) => {
                let (service, request) = (TowerToHyperService::new(router.clone()), request(path.into())?);
                return finish(&self.runtime, async { Ok(service.call(request).await?) });
            }
        };
        let credential = self.auth_file.as_deref().map(credential).transpose()?;
        let mut tries_left = urls.len();
        loop {
            let mut request = request(format!("{}{path}", urls[0]))?;
            request.headers_mut().extend(credential.clone().map(|credential| (header::AUTHORIZATION, credential)));
            let answer = finish(&self.runtime, async { Ok(self.client.request(request).await?.map(Body::new)) });
            tries_left -= 1;
            if tries_left == 0 || answer.as_ref().is_ok_and(|answer| !answer.status.is_server_error()) {
                return answer.with_context(|| format!("cannot reach the schema registry at {}", urls[0]));
            }
            // The one that answers stays first.
            urls.rotate_left(1);
        }
    }
}

fn finish(runtime: &Handle, sending: impl Future<Output = Result<axum::response::Response>>) -> Result<Answer> {
    let answering = async {
        let (head, body) = sending.await?.into_parts();
        let body = serde_json::from_slice(&to_bytes(body, MAX_ANSWER_BYTES).await?).unwrap_or_default();
        Ok(Answer { status: head.status, body })
    };
    let answer = runtime.block_on(async { tokio::time::timeout(TIMEOUT, answering).await });
    answer.map_err(|_| anyhow!("the registry gave no answer in {} s", TIMEOUT.as_secs()))?
}
