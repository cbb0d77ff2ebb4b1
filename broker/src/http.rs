//! The HTTP port: health, readiness, metrics and the schema registry. It answers during recovery too.

use std::sync::{Arc, OnceLock, Weak};

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;

use crate::metrics::Metrics;
use crate::node::Node;
use crate::registry;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `node` is set once the data folder is claimed.
pub(crate) fn routes(metrics: Arc<Metrics>, node: Arc<OnceLock<Weak<Node>>>) -> Router {
    let watched = Arc::clone(&node);
    let scrape = async move || {
        let own = metrics.text(watched.get().and_then(Weak::upgrade).as_deref());
        let of_host = metrics.of_host.get().map(|text| text()).unwrap_or_default();
        ([(header::CONTENT_TYPE, OPENMETRICS)], format!("{own}{of_host}# EOF\n"))
    };
    registry::routes(Arc::clone(&node))
        // Tools test their connection to a registry here.
        .route("/", get(async || ([(header::CONTENT_TYPE, "application/json")], "{}")))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async move || readiness(node.get().and_then(Weak::upgrade))))
        .route("/metrics", get(scrape))
        .fallback(async || registry::refusal(StatusCode::NOT_FOUND, "there is no such route".to_owned()))
}

fn readiness(node: Option<Arc<Node>>) -> (StatusCode, String) {
    match node.map_or_else(|| vec!["it is starting".to_owned()], |node| node.unready()) {
        reasons if reasons.is_empty() => (StatusCode::OK, "ready\n".to_owned()),
        reasons => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    }
}
