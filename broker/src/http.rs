//! The HTTP port: health, readiness and metrics. It answers during recovery too.

use std::sync::{Arc, OnceLock, Weak};

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::metrics::Metrics;
use crate::node::Node;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `node` is set once the data folder is claimed.
pub(crate) async fn serve(
    listener: TcpListener,
    metrics: Arc<Metrics>,
    node: Arc<OnceLock<Weak<Node>>>,
    stop: CancellationToken,
) {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async move || readiness(node.get().and_then(Weak::upgrade))))
        .route("/metrics", get(async move || ([(header::CONTENT_TYPE, OPENMETRICS)], metrics.text() + "# EOF\n")));
    if let Some(Err(error)) = stop.run_until_cancelled(axum::serve(listener, routes).into_future()).await {
        tracing::error!("the HTTP port has stopped: {error}");
    }
}

fn readiness(node: Option<Arc<Node>>) -> (StatusCode, String) {
    match node.map_or_else(|| vec!["it is starting".to_owned()], |node| node.unready()) {
        reasons if reasons.is_empty() => (StatusCode::OK, "ready\n".to_owned()),
        reasons => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    }
}
