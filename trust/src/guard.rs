//! Asks for a token, and keeps other sites' pages from using a port through the user's browser.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;

use crate::tokens::Tokens;

/// Gives a refusal in the port's own form of errors.
type Render = fn(StatusCode, String) -> Response;

/// Checks every request to `routes`, its fallbacks included.
pub fn guarded(routes: Router, tokens: Arc<Tokens>, on_loopback: bool, render: Render) -> Router {
    routes.layer(from_fn_with_state((tokens, on_loopback, render), admit))
}

async fn admit(
    State((tokens, on_loopback, render)): State<(Arc<Tokens>, bool, Render)>,
    request: Request,
    next: Next,
) -> Response {
    let trusts_loopback = on_loopback && !tokens.are_required();
    if let Err(reason) = check(&request, trusts_loopback) {
        return render(StatusCode::FORBIDDEN, reason.to_owned());
    }
    if let Err(denial) = tokens.check(&request) {
        return denial.answer(|status| render(status, denial.to_string()));
    }
    let mut response = next.run(request).await;
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn check(request: &Request, trusts_loopback: bool) -> Result<(), &'static str> {
    let text = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text("host");
    // A page can point its own name at 127.0.0.1, and then counts as the same origin.
    if trusts_loopback && host.is_some_and(|host| !is_loopback_name(host)) {
        return Err("this port has no authentication, so it answers only to `localhost` and loopback addresses");
    }
    let foreign_origin = text("origin").is_some_and(|origin| origin.split_once("://").map(|(_, from)| from) != host);
    let foreign_site = text("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
    // A link may open the console: that changes nothing, and the page with the link cannot read what it shows.
    let opens_console =
        request.method() == Method::GET && request.uri().path() == "/" && text("sec-fetch-dest") == Some("document");
    if foreign_origin || (foreign_site && !opens_console) {
        return Err("requests from other sites are refused");
    }
    Ok(())
}

fn is_loopback_name(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(on_loopback: bool, headers: &[(&'static str, &'static str)]) -> bool {
        check(&request("GET", "/", headers), on_loopback).is_ok()
    }

    fn request(method: &str, path: &str, headers: &[(&str, &str)]) -> Request {
        let bare = Request::builder().method(method).uri(path);
        headers
            .iter()
            .fold(bare, |request, &(name, value)| request.header(name, value))
            .body(Default::default())
            .unwrap()
    }

    #[test]
    fn another_site_may_link_to_the_console_and_do_nothing_else() {
        for (method, path, destination, is_allowed) in [
            ("GET", "/", "document", true),
            ("GET", "/", "iframe", false),
            ("GET", "/", "empty", false),
            ("POST", "/", "document", false),
            ("GET", "/v1/jobs", "document", false),
        ] {
            let headers = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", destination)];
            assert_eq!(
                check(&request(method, path, &headers), true).is_ok(),
                is_allowed,
                "{method} {path} {destination}"
            );
        }
    }

    #[test]
    fn a_loopback_port_answers_only_to_loopback_names() {
        for host in ["localhost:8080", "LOCALHOST", "127.0.0.1:8080", "[::1]:8080"] {
            assert!(passes(true, &[("host", host)]), "{host}");
        }
        for host in ["site.example:8080", "localhost.site.example", "127.0.0.1.site.example", ""] {
            assert!(!passes(true, &[("host", host)]), "{host}");
        }
        assert!(passes(false, &[("host", "trift:8080")]));
    }

    #[test]
    fn other_sites_are_refused() {
        let host = ("host", "localhost:8080");
        assert!(passes(true, &[host, ("origin", "http://localhost:8080"), ("sec-fetch-site", "same-origin")]));
        for header in [("origin", "http://localhost:3000"), ("origin", "null"), ("sec-fetch-site", "cross-site")] {
            assert!(!passes(true, &[host, header]) && !passes(false, &[host, header]), "{header:?}");
        }
    }
}
