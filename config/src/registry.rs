//! The schema registries that a processor's jobs may use.

use std::fmt;
use std::path::PathBuf;

use crate::credentials::TlsFiles;

const MAX_URL_BYTES: usize = 1_000;

#[derive(Clone, Debug, Default)]
pub struct RegistrySettings {
    /// Besides the brokers' own. The first serves the tables that name none.
    pub urls: Vec<String>,
    /// One line, `USER:PASSWORD`.
    pub auth_file: Option<PathBuf>,
    pub tls: TlsFiles,
}

/// Where a registry's routes start. Two are equal if they plainly name the same place.
#[derive(Clone, Debug)]
pub struct RegistryUrl {
    /// Without a slash at its end.
    text: String,
    is_secure: bool,
    host: String,
    port: u16,
    path: String,
}

impl RegistryUrl {
    /// The error never repeats the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "expected a URL such as http://registry:8081 or https://example.com/registry";
        if text.contains('@') {
            return Err("a URL may hold no password. Give the processor --schema-registry-auth-file");
        }
        let (scheme, rest) = text.trim().trim_end_matches('/').split_once("://").ok_or(FORM)?;
        let scheme = scheme.to_ascii_lowercase();
        let is_plain = rest.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~%:/[]".contains(&byte));
        if !matches!(scheme.as_str(), "http" | "https") || !is_plain || rest.len() > MAX_URL_BYTES {
            return Err(FORM);
        }
        let is_secure = scheme == "https";
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().or(Err(FORM))?),
            None => (authority, if is_secure { 443 } else { 80 }),
        };
        let host = match host.to_ascii_lowercase().as_str() {
            "" => return Err(FORM),
            "127.0.0.1" | "[::1]" => "localhost".into(),
            other => other.into(),
        };
        Ok(Self { text: format!("{scheme}://{rest}"), is_secure, host, port, path: path.into() })
    }

    /// With commas between them.
    pub fn list(text: &str) -> Result<Vec<Self>, &'static str> {
        text.split(',').map(Self::parse).collect()
    }

    pub fn is_secure(&self) -> bool {
        self.is_secure
    }
}

impl PartialEq for RegistryUrl {
    fn eq(&self, other: &Self) -> bool {
        (self.is_secure, &self.host, self.port, &self.path) == (other.is_secure, &other.host, other.port, &other.path)
    }
}

impl fmt::Display for RegistryUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_spellings_of_one_place_are_equal() {
        let url = |text| RegistryUrl::parse(text).unwrap();
        assert_eq!(url("http://localhost:8081"), url(" HTTP://127.0.0.1:8081/"));
        assert_eq!(url("https://A.example/x/"), url("https://a.example:443/x"));
        assert_eq!(url("http://[::1]"), url("http://localhost:80"));
        for other in ["https://a:1", "http://a:2", "http://a.b:1", "http://a:1/x", "http://a"] {
            assert_ne!(url("http://a:1"), url(other));
        }
        for bad in
            ["", "a:1", "ftp://a", "http://", "http://:1", "http://a:b", "http://u:p@a", "http://a/?b", "http://a b"]
        {
            assert!(RegistryUrl::parse(bad).is_err(), "{bad}");
        }
    }
}
