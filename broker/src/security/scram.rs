//! SCRAM (RFC 5802), without channel binding. What is stored proves a password, and is of no use for logging in.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::hmac;
use serde::{Deserialize, Serialize};
use trift_trust::scram::Hash;

/// Kafka's bounds.
pub(crate) const ITERATIONS: RangeInclusive<u32> = 4096..=16384;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Credential {
    pub(crate) hash: Hash,
    pub(crate) iterations: u32,
    salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

pub(super) fn decoy_salt(key: &hmac::Key, user: &str) -> Vec<u8> {
    hmac::sign(key, user.as_bytes()).as_ref().to_vec()
}

impl Credential {
    pub(crate) fn from_salted(hash: Hash, salted: &[u8], salt: &[u8], iterations: u32) -> Self {
        let (stored_key, server_key) =
            (hash.digest(&hash.sign(salted, b"Client Key")), hash.sign(salted, b"Server Key"));
        Self { hash, iterations, salt: salt.to_vec(), stored_key, server_key }
    }

    pub(super) fn from_password(hash: Hash, password: &[u8], salt: &[u8], iterations: u32) -> Self {
        Self::from_salted(hash, &hash.salt_password(password, salt, iterations), salt, iterations)
    }

    pub(super) fn decoy(hash: Hash, salt: Vec<u8>) -> Self {
        Self { hash, iterations: *ITERATIONS.start(), salt, stored_key: Vec::new(), server_key: Vec::new() }
    }

    pub(super) fn is_decoy(&self) -> bool {
        self.stored_key.is_empty()
    }

    /// Compares digests, whose timing says nothing about the key.
    fn has_stored_key(&self, other: &[u8]) -> bool {
        self.hash.digest(other) == self.hash.digest(&self.stored_key)
    }

    /// Slow on purpose.
    pub(super) fn accepts(&self, password: &[u8]) -> bool {
        self.has_stored_key(&Self::from_password(self.hash, password, &self.salt, self.iterations).stored_key)
    }
}

/// An exchange that waits for the client's proof.
pub(super) struct Challenge {
    pub(super) user: String,
    credential: Credential,
    header: String,
    client_nonce: String,
    nonce: String,
    transcript: String,
}

fn unescape(name: &str) -> Option<String> {
    let is_escaped = name.split('=').skip(1).all(|rest| rest.starts_with("2C") || rest.starts_with("3D"));
    is_escaped.then(|| name.replace("=2C", ",").replace("=3D", "="))
}

impl Challenge {
    /// Takes the client's first message, and returns the server's.
    pub(super) fn begin(
        message: &str,
        server_nonce: &str,
        look_up: impl FnOnce(&str) -> Credential,
    ) -> Option<(Self, String)> {
        let (binding, rest) = message.split_once(',')?;
        let (acts_as, bare) = rest.split_once(',')?;
        let mut fields = bare.split(',');
        let (name, client_nonce) = (fields.next()?.strip_prefix("n=")?, fields.next()?.strip_prefix("r=")?);
        let is_plain = matches!(binding, "n" | "y") && (acts_as.is_empty() || acts_as.strip_prefix("a=") == Some(name));
        // Delegation tokens come as an extension, and must not pass for passwords.
        if !is_plain || client_nonce.is_empty() || fields.any(|field| field == "tokenauth=true") {
            return None;
        }
        let user = unescape(name)?;
        let (credential, nonce) = (look_up(&user), format!("{client_nonce}{server_nonce}"));
        let answer = format!("r={nonce},s={},i={}", BASE64.encode(&credential.salt), credential.iterations);
        let (header, transcript) = (BASE64.encode(format!("{binding},{acts_as},")), format!("{bare},{answer}"));
        Some((Self { user, credential, header, client_nonce: client_nonce.to_owned(), nonce, transcript }, answer))
    }

    /// Takes the client's last message, and returns the server's if the proof holds.
    pub(super) fn finish(&self, message: &str) -> Option<String> {
        let (unproved, proof) = message.rsplit_once(",p=")?;
        let mut fields = unproved.split(',');
        let (header, nonce) = (fields.next()?.strip_prefix("c=")?, fields.next()?.strip_prefix("r=")?);
        // librdkafka before 2.6.1 repeats its own nonce in front.
        let has_nonce = nonce == self.nonce || nonce.strip_prefix(&self.client_nonce) == Some(&self.nonce);
        let (Credential { hash, stored_key, server_key, .. }, proof) = (&self.credential, BASE64.decode(proof).ok()?);
        let transcript = format!("{},{unproved}", self.transcript);
        let signature = hash.sign(stored_key, transcript.as_bytes());
        let client_key: Vec<_> = proof.iter().zip(&signature).map(|(left, right)| left ^ right).collect();
        let holds = proof.len() == signature.len() && self.credential.has_stored_key(&hash.digest(&client_key));
        (holds && has_nonce && header == self.header)
            .then(|| format!("v={}", BASE64.encode(hash.sign(server_key, transcript.as_bytes()))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const LAST: &str =
        "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    fn challenge(password: &str, server_nonce: &str) -> Challenge {
        let salt = BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let look_up = |_: &str| Credential::from_password(Hash::Sha256, password.as_bytes(), &salt, 4096);
        Challenge::begin("n,,n=user,r=rOprNGfwEbeRWgbNEkqO", server_nonce, look_up).unwrap().0
    }

    #[test]
    fn the_example_of_rfc_7677_passes_only_with_its_password_and_its_nonce() {
        let proof = challenge("pencil", SERVER_NONCE).finish(LAST);
        assert_eq!(proof.as_deref(), Some("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="));
        assert_eq!(challenge("pen", SERVER_NONCE).finish(LAST), None);
        assert_eq!(challenge("pencil", "a later one").finish(LAST), None);
    }

    #[test]
    fn a_first_message_names_one_user() {
        let user = |message| Some(Challenge::begin(message, "n", |_| Credential::decoy(Hash::Sha256, vec![]))?.0.user);
        assert_eq!(user("n,,n=a=2Cb=3D2C,r=x").as_deref(), Some("a,b=2C"));
        for bad in ["", "n,a=admin,n=me,r=x", "p=tls-unique,,n=me,r=x", "n,,n=a=b,r=x", "n,,n=me,r=x,tokenauth=true"] {
            assert_eq!(user(bad), None, "{bad}");
        }
    }
}
