//! One connection's way from unknown to known: PLAIN (RFC 4616) or SCRAM, both against the salted credentials.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::Hash;
use super::scram::Challenge;
use crate::node::Node;
use crate::wire::{ErrorCode, Refusal};

pub(crate) const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// Slows down guessing, and a client that retries at once.
const FAILURE_DELAY: Duration = Duration::from_millis(100);

enum Step {
    Handshake,
    Plain,
    ScramFirst(Hash),
    ScramLast(Box<Challenge>),
    /// There is one attempt for each connection.
    Over,
}

pub(crate) struct Session {
    user: OnceLock<String>,
    /// The second is set after a handshake of version 0, whose tokens come without Kafka's headers.
    step: Mutex<(Step, bool)>,
}

impl Session {
    /// With no `user`, SASL must supply one.
    pub(crate) fn new(user: Option<String>) -> Self {
        let step = if user.is_some() { Step::Over } else { Step::Handshake };
        Self { user: user.map(OnceLock::from).unwrap_or_default(), step: Mutex::new((step, false)) }
    }

    pub(crate) fn user(&self) -> Option<&str> {
        self.user.get().map(String::as_str)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.user().is_none() && matches!(self.step.lock().0, Step::Over)
    }

    /// Runs a connection, and ends it at `login_by` if it has no user then. A deadline on each read would not do, as
    /// a read whose bytes are there never times out.
    pub(crate) async fn unless_overdue(
        &self,
        login_by: Instant,
        served: impl Future<Output = io::Result<()>>,
    ) -> io::Result<()> {
        let is_overdue = async {
            sleep_until(login_by).await;
            self.user().is_none()
        };
        tokio::select! {
            biased;
            true = is_overdue, if self.user().is_none() => Err(io::ErrorKind::TimedOut.into()),
            served = served => served,
        }
    }

    pub(crate) fn expects_bare_token(&self) -> bool {
        self.user().is_none() && self.step.lock().1
    }

    pub(crate) fn choose(&self, mechanism: &str, tokens_are_bare: bool) -> Result<(), ErrorCode> {
        let mut step = self.step.lock();
        let chosen = match MECHANISMS.iter().position(|known| *known == mechanism) {
            _ if !matches!(step.0, Step::Handshake) => return Err(ErrorCode::ILLEGAL_SASL_STATE),
            None => return Err(ErrorCode::UNSUPPORTED_SASL_MECHANISM),
            Some(0) => Step::Plain,
            Some(scram) => Step::ScramFirst(Hash::ALL[scram - 1]),
        };
        *step = (chosen, tokens_are_bare);
        Ok(())
    }

    /// Takes the client's next token, and returns the broker's.
    pub(crate) async fn exchange(&self, node: &Node, token: &[u8]) -> Result<Vec<u8>, Refusal> {
        let (step, text) = (std::mem::replace(&mut self.step.lock().0, Step::Over), str::from_utf8(token).ok());
        let outcome = match step {
            Step::Handshake | Step::Over => {
                return Err(ErrorCode::ILLEGAL_SASL_STATE.because("SaslHandshake comes first"));
            }
            Step::Plain => check_plain(node, token).await.map(|user| (user, String::new())),
            Step::ScramLast(challenge) => {
                text.and_then(|text| challenge.finish(text)).map(|proof| (challenge.user, proof))
            }
            Step::ScramFirst(hash) => {
                let look_up = |user: &str| node.security.credential(&node.topics.register(), user, hash);
                let nonce = node.env.random.uuid().to_string();
                if let Some((challenge, answer)) = text.and_then(|text| Challenge::begin(text, &nonce, look_up)) {
                    self.step.lock().0 = Step::ScramLast(Box::new(challenge));
                    return Ok(answer.into_bytes());
                }
                None
            }
        };
        let Some((user, answer)) = outcome else {
            node.metrics.failed_logins.inc();
            tokio::time::sleep(FAILURE_DELAY).await;
            return Err(ErrorCode::SASL_AUTHENTICATION_FAILED.because("the user name or the password is wrong"));
        };
        self.user.get_or_init(|| user);
        Ok(answer.into_bytes())
    }
}

async fn check_plain(node: &Node, token: &[u8]) -> Option<String> {
    let [acts_as, user, password] = <[_; 3]>::try_from(token.split(|byte| *byte == 0).collect::<Vec<_>>()).ok()?;
    let name = str::from_utf8(user).ok().filter(|_| acts_as.is_empty() || acts_as == user)?.to_owned();
    let [first, second] = Hash::ALL.map(|hash| node.security.credential(&node.topics.register(), &name, hash));
    let (credential, password) =
        (if first.is_decoy() && !second.is_decoy() { second } else { first }, password.to_vec());
    let _turn = node.security.password_checks.acquire().await;
    node.env.disk.run(move || Ok(credential.accepts(&password))).await.ok()?.then_some(name)
}
