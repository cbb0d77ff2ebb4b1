//! Certificates, passwords and tokens, and the HTTP port that both roles serve with them.

mod callers;
mod files;
mod gateway;
mod guard;
mod http;
mod http_client;
mod probe;
pub mod scram;
pub mod tls;
mod tokens;
mod watched;

pub use files::{SettingError, random_secret, read_secret};
pub use gateway::Gateway;
pub use guard::guarded;
pub use http::HttpPort;
pub use http_client::{HttpClient, http_client, http_client_for};
pub use probe::{PortUrl, check_ready};
pub use tokens::Tokens;
