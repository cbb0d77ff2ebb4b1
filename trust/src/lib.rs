//! Certificates, passwords and tokens, and the HTTP port that both roles serve with them.

mod files;
mod guard;
mod http;
mod http_client;
pub mod scram;
pub mod tls;
mod tokens;

pub use files::{SettingError, random_secret, read_secret};
pub use guard::guarded;
pub use http::HttpPort;
pub use http_client::{HttpClient, http_client};
pub use tokens::Tokens;
