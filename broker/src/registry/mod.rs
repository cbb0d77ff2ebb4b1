//! The schema registry.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;

use crate::node::{Endpoint, Node};

#[derive(Default)]
pub(crate) struct Registry {
    /// The scheme and the address of the port that serves the routes.
    port: OnceLock<(&'static str, SocketAddr)>,
}

impl Registry {
    pub(crate) fn announce(&self, scheme: &'static str, bound: SocketAddr) {
        self.port.get_or_init(|| (scheme, bound));
    }

    /// Where a client that reaches this node's Kafka port at `kafka` reaches its registry.
    pub(crate) fn url(&self, kafka: &Endpoint) -> Option<String> {
        let (scheme, bound) = self.port.get()?;
        let host = if bound.ip().is_unspecified() { kafka.host.clone() } else { bound.ip().to_canonical().to_string() };
        Some(format!("{scheme}://{}", Endpoint { host, port: bound.port() }))
    }
}

pub(crate) fn routes(_node: Arc<OnceLock<Weak<Node>>>) -> Router {
    Router::new().route("/schemas/types", get(async || Json(["AVRO"])))
}

pub(crate) fn refusal(status: StatusCode, message: String) -> Response {
    (status, Json(json!({"error_code": status.as_u16(), "message": message}))).into_response()
}
