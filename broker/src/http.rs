//! The HTTP port: health, readiness and metrics. It answers during recovery too.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::metrics::Metrics;
use crate::replicas::Replicas;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `serving` is set once the broker has recovered.
pub(crate) async fn serve(
    listener: TcpListener,
    metrics: Arc<Metrics>,
    serving: Arc<OnceLock<Arc<Replicas>>>,
    stop: CancellationToken,
) {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async move || readiness(serving.get())))
        .route("/metrics", get(async move || ([(header::CONTENT_TYPE, OPENMETRICS)], metrics.text() + "# EOF\n")));
    if let Some(Err(error)) = stop.run_until_cancelled(axum::serve(listener, routes).into_future()).await {
        tracing::error!("the HTTP port has stopped: {error}");
    }
}

fn readiness(replicas: Option<&Arc<Replicas>>) -> (StatusCode, String) {
    match replicas.map(|replicas| replicas.leaderless()) {
        None => (StatusCode::SERVICE_UNAVAILABLE, "recovering\n".to_owned()),
        Some(names) if names.is_empty() => (StatusCode::OK, "ready\n".to_owned()),
        Some(names) => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("partitions without a leader: {}\n", names.join(", ")))
        }
    }
}
