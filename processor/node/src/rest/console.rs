//! The web console's files, which are part of the binary.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::operations;
use super::problem::Problem;

/// Only its own files and routes: no inline script or style, no markup from strings, and no frame around it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! embedded {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const PAGE: &str = include_str!("../../console/index.html");
const FILES: &[(&str, &str)] = embedded![
    "api.js",
    "chart.js",
    "deploy.js",
    "dom.js",
    "editor.js",
    "format.js",
    "graph.js",
    "highlight.js",
    "history.js",
    "icon.svg",
    "json.js",
    "layout.js",
    "live-table.js",
    "main.js",
    "pages/cluster.js",
    "pages/dead-letters.js",
    "pages/groups.js",
    "pages/job.js",
    "pages/jobs.js",
    "pages/overview.js",
    "pages/sql.js",
    "pages/topics.js",
    "pages/view.js",
    "pages/why.js",
    "poll.js",
    "records.js",
    "rows.js",
    "styles/base.css",
    "styles/editor.css",
    "styles/job.css",
    "theme.js",
    "widgets.js",
];

/// The console for a browser, and the list of routes for any other client.
pub(super) async fn index(headers: HeaderMap) -> impl IntoResponse {
    let wants_html =
        headers.get(header::ACCEPT).and_then(|it| it.to_str().ok()).is_some_and(|it| it.contains("text/html"));
    let answer = if wants_html { serve("text/html; charset=utf-8", PAGE) } else { operations::index().into_response() };
    ([(header::VARY, "accept")], answer)
}

pub(super) async fn file(name: Result<Path<String>, PathRejection>) -> Result<Response, Problem> {
    let Path(name) = name?;
    let found = FILES.iter().find(|(known, _)| *known == name);
    let (_, content) = found.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the console has no such file"))?;
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(serve(media_type, content))
}

fn serve(media_type: &'static str, content: &'static str) -> Response {
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        // After an upgrade, old modules must not meet new ones.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, content).into_response()
}
