//! The HTTP port: health, readiness and metrics. It answers during recovery too.

use std::sync::{Arc, OnceLock, Weak};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use trift_trust::Tokens;

use crate::metrics::Metrics;
use crate::node::Node;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `node` is set once the data folder is claimed.
pub(crate) fn routes(tokens: Arc<Tokens>, metrics: Arc<Metrics>, node: Arc<OnceLock<Weak<Node>>>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async move || readiness(node.get().and_then(Weak::upgrade))))
        .route("/metrics", get(async move || ([(header::CONTENT_TYPE, OPENMETRICS)], metrics.text() + "# EOF\n")))
        .layer(from_fn_with_state(tokens, admit))
}

async fn admit(State(tokens): State<Arc<Tokens>>, request: Request, next: Next) -> Response {
    match tokens.check(&request) {
        Ok(()) => next.run(request).await,
        Err(denial) => denial.answer(|status| (status, format!("{denial}\n")).into_response()),
    }
}

fn readiness(node: Option<Arc<Node>>) -> (StatusCode, String) {
    match node.map_or_else(|| vec!["it is starting".to_owned()], |node| node.unready()) {
        reasons if reasons.is_empty() => (StatusCode::OK, "ready\n".to_owned()),
        reasons => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    }
}
