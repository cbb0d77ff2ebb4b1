//! Who may use an HTTP port.

use std::path::{Path, PathBuf};

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::digest::{SHA256, digest};
use trift_config::credentials::HttpSecurity;

use crate::files::{self, Problem, SettingError};

/// Long enough that guessing is hopeless, so attempts need no limit.
const MIN_TOKEN_BYTES: usize = 16;

/// Orchestrators probe these without credentials.
const OPEN_PATHS: [&str; 2] = ["/healthz", "/readyz"];

/// Digests, whose comparison says nothing about a token by its timing.
pub struct Tokens {
    admin: Vec<Vec<u8>>,
    read: Vec<Vec<u8>>,
    own: Option<HeaderValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denial {
    #[error("this port needs a token that it knows: send `Authorization: Bearer TOKEN`")]
    Unknown,
    #[error("this token may only read: use one from --http-admin-token-file")]
    ReadOnly,
}

impl Denial {
    /// `render` gives the answer in the port's own form of errors.
    pub(crate) fn answer(self, render: impl FnOnce(StatusCode) -> Response) -> Response {
        if self == Self::ReadOnly {
            return render(StatusCode::FORBIDDEN);
        }
        let mut response = render(StatusCode::UNAUTHORIZED);
        // The second makes a browser ask for the token, as a password.
        for challenge in ["Bearer realm=\"trift\"", "Basic realm=\"trift\""] {
            response.headers_mut().append(header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
        }
        response
    }
}

impl Tokens {
    /// Blocks.
    pub fn load(settings: &HttpSecurity) -> Result<Self, SettingError> {
        let load =
            |flag, path: &Option<PathBuf>| path.as_ref().map_or(Ok(Vec::new()), |it| files::read(flag, it, listed));
        let admin = load("--http-admin-token-file", &settings.admin_token_file)?;
        let read = load("--http-read-token-file", &settings.read_token_file)?;
        let mut own = read.first().or(admin.first()).and_then(|it| HeaderValue::try_from(format!("Bearer {it}")).ok());
        own.iter_mut().for_each(|header| header.set_sensitive(true));
        let digests = |tokens: &[String]| tokens.iter().map(|token| fingerprint(token)).collect();
        Ok(Self { admin: digests(&admin), read: digests(&read), own })
    }

    /// The `Authorization` with which a node asks its peers how they are: the first token with the fewest rights.
    pub fn own(&self) -> Option<HeaderValue> {
        self.own.clone()
    }

    pub fn are_required(&self) -> bool {
        !self.admin.is_empty() || !self.read.is_empty()
    }

    /// Whether the caller may do anything, as everyone may on a port without tokens.
    pub fn may_administer(&self, headers: &HeaderMap) -> bool {
        !self.are_required() || shown_token(headers).is_some_and(|token| self.admin.contains(&fingerprint(&token)))
    }

    pub(crate) fn check(&self, request: &Request) -> Result<(), Denial> {
        let only_reads = only_reads(request.method(), request.uri().path());
        if !self.are_required() || (only_reads && OPEN_PATHS.contains(&request.uri().path())) {
            return Ok(());
        }
        let shown = fingerprint(&shown_token(request.headers()).ok_or(Denial::Unknown)?);
        match (self.admin.contains(&shown), self.read.contains(&shown)) {
            (false, false) => Err(Denial::Unknown),
            (false, true) if !only_reads => Err(Denial::ReadOnly),
            _ => Ok(()),
        }
    }
}

/// The schema registry takes a lookup and a compatibility check as a POST, since each carries a schema. The
/// check of a script carries the script.
fn only_reads(method: &Method, path: &str) -> bool {
    let is_lookup = path.strip_prefix("/subjects/").is_some_and(|subject| !subject.contains('/'));
    matches!(*method, Method::GET | Method::HEAD)
        || (method == Method::POST && (is_lookup || path == "/v1/check" || path.starts_with("/compatibility/")))
}

fn fingerprint(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().to_vec()
}

fn listed(path: &Path) -> Result<Vec<String>, Problem> {
    let text = files::text(path)?;
    let tokens: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let is_sound = |token: &&str| token.len() >= MIN_TOKEN_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic());
    if tokens.is_empty() || !tokens.iter().all(is_sound) {
        return Err(
            format!("it needs a token a line, of at least {MIN_TOKEN_BYTES} ASCII characters and no spaces").into()
        );
    }
    Ok(tokens.into_iter().map(String::from).collect())
}

fn shown_token(headers: &HeaderMap) -> Option<String> {
    let (scheme, rest) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(rest.trim().to_owned()),
        "basic" => Some(String::from_utf8(BASE64.decode(rest.trim()).ok()?).ok()?.split_once(':')?.1.to_owned()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(admin: &str, read: &str) -> Result<Tokens, SettingError> {
        let folder = tempfile::tempdir().unwrap();
        let [admin_token_file, read_token_file] = [("admin", admin), ("read", read)].map(|(name, text)| {
            std::fs::write(folder.path().join(name), text).unwrap();
            Some(folder.path().join(name))
        });
        Tokens::load(&HttpSecurity { tls: None, admin_token_file, read_token_file })
    }

    #[test]
    fn a_token_gives_its_own_rights_and_no_more() {
        let tokens = load("\u{feff}old-admin-token-0\r\n\r\nnew-admin-token-0\r\n", "only-a-read:token").unwrap();
        let basic = format!("basic {}", BASE64.encode("anyone:only-a-read:token"));
        for (method, path, shown, expected) in [
            ("PUT", "/v1", "Bearer old-admin-token-0", Ok(())),
            ("GET", "/v1", "Bearer new-admin-token-0", Ok(())),
            ("GET", "/v1", basic.as_str(), Ok(())),
            ("DELETE", "/v1", "Bearer only-a-read:token", Err(Denial::ReadOnly)),
            ("POST", "/subjects/a%2Fb", "Bearer only-a-read:token", Ok(())),
            ("POST", "/compatibility/subjects/a/versions", "Bearer only-a-read:token", Ok(())),
            ("POST", "/v1/check", "Bearer only-a-read:token", Ok(())),
            ("POST", "/v1/queries", "Bearer only-a-read:token", Err(Denial::ReadOnly)),
            ("POST", "/subjects/a/versions", "Bearer only-a-read:token", Err(Denial::ReadOnly)),
            ("DELETE", "/subjects/a", "Bearer only-a-read:token", Err(Denial::ReadOnly)),
            ("GET", "/v1", "Bearer new-admin-token-", Err(Denial::Unknown)),
            ("GET", "/v1", "Bearer ", Err(Denial::Unknown)),
            ("GET", "/metrics", "", Err(Denial::Unknown)),
            ("GET", "/readyz/../v1", "", Err(Denial::Unknown)),
            ("GET", "/readyz", "", Ok(())),
        ] {
            let request = Request::builder().method(method).uri(path).header("authorization", shown);
            assert_eq!(tokens.check(&request.body(Default::default()).unwrap()), expected, "{method} {path} {shown}");
        }
    }

    #[test]
    fn an_empty_file_or_a_weak_token_fails_the_start_without_being_shown() {
        for weak in ["", "\n", "hunter2", "hunter2 is long enough now"] {
            let message = load(weak, "only-a-read-token").err().unwrap().to_string();
            assert!(message.starts_with("cannot use --http-admin-token-file") && !message.contains("hunter2"));
        }
    }
}
