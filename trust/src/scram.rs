//! SCRAM's arithmetic (RFC 5802), and a client's side of the exchange.

use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};

/// Far above what brokers ask for, and still about a second's work.
const MAX_ITERATIONS: u32 = 1 << 20;

/// Brokers store it, so the order stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// Its number in Kafka's protocol.
    pub fn code(self) -> i8 {
        self as i8 + 1
    }

    pub fn bytes(self) -> usize {
        self.hmac().digest_algorithm().output_len()
    }

    fn hmac(self) -> hmac::Algorithm {
        [hmac::HMAC_SHA256, hmac::HMAC_SHA512][self as usize]
    }

    pub fn sign(self, key: &[u8], text: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.hmac(), key), text).as_ref().to_vec()
    }

    pub fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.hmac().digest_algorithm(), bytes).as_ref().to_vec()
    }

    /// Slow on purpose.
    pub fn salt_password(self, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
        let algorithm = [pbkdf2::PBKDF2_HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA512][self as usize];
        let mut salted = vec![0; self.bytes()];
        pbkdf2::derive(algorithm, NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN), salt, password, &mut salted);
        salted
    }
}

pub struct Client {
    hash: Hash,
    nonce: String,
    greeting: String,
}

impl Client {
    pub fn new(hash: Hash, user: &str, nonce: &str) -> Self {
        let user = user.replace('=', "=3D").replace(',', "=2C");
        Self { hash, nonce: nonce.to_owned(), greeting: format!("n={user},r={nonce}") }
    }

    pub fn first_message(&self) -> String {
        format!("n,,{}", self.greeting)
    }

    /// The client's last message, and what a server that knows the password answers to it.
    pub fn prove(&self, challenge: &str, password: &str) -> Option<(String, String)> {
        let (hash, mut fields) = (self.hash, challenge.split(','));
        let nonce = fields.next()?.strip_prefix("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = BASE64.decode(fields.next()?.strip_prefix("s=")?).ok()?;
        let iterations = fields.next()?.strip_prefix("i=")?.parse().ok().filter(|count| *count <= MAX_ITERATIONS)?;
        let salted = hash.salt_password(password.as_bytes(), &salt, iterations);
        let unproved = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproved}", self.greeting);
        let client_key = hash.sign(&salted, b"Client Key");
        let signature = hash.sign(&hash.digest(&client_key), transcript.as_bytes());
        let proof: Vec<_> = client_key.iter().zip(signature).map(|(left, right)| left ^ right).collect();
        let expected = hash.sign(&hash.sign(&salted, b"Server Key"), transcript.as_bytes());
        Some((format!("{unproved},p={}", BASE64.encode(proof)), format!("v={}", BASE64.encode(expected))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_follows_the_example_of_rfc_7677() {
        let client = Client::new(Hash::Sha256, "user", "rOprNGfwEbeRWgbNEkqO");
        let challenge = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
        let (proof, expected) = client.prove(challenge, "pencil").unwrap();
        assert!(proof.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert_eq!(expected, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(client.prove(&challenge.replace("rOpr", "other"), "pencil"), None);
    }
}
