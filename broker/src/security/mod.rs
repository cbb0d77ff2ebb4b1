//! Who a caller is, and what it may do. `docs/security.md` is the manual.

mod acl;
mod peer;
mod register;
mod sasl;
mod scram;
mod tls;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ring::hmac;
use ring::rand::SystemRandom;
use tokio::sync::Semaphore;
use trift_config::broker::{BrokerSettings, OWN_PROCESSOR};
use trift_trust::read_secret;

pub(crate) use acl::{Access, Acl, AclFilter, Operation, Resource};
pub(crate) use peer::{PeerGuard, SECRET_PREAMBLE};
pub(crate) use register::{Change, Register, RegisterKey};
pub(crate) use sasl::{MECHANISMS, Session};
pub(crate) use scram::{Credential, ITERATIONS};
pub(crate) use tls::Tls;
pub(crate) use trift_trust::scram::Hash;

use crate::error::StartError;

/// The user of a connection that proves none.
pub(crate) const ANONYMOUS: &str = "ANONYMOUS";
/// The user whose password a node is started with.
pub(crate) const ADMIN: &str = "admin";

/// Each takes milliseconds of a core, and callers that have proved nothing can ask for it.
const CONCURRENT_PASSWORD_CHECKS: usize = 1;

/// What a node was told at its start.
pub(crate) struct Security {
    /// ACLs count once any listener authenticates, and then on all of them.
    pub(crate) is_enforced: bool,
    pub(crate) tls: Tls,
    super_users: BTreeSet<String>,
    /// The users whose passwords the node is started with.
    built_in: BTreeMap<&'static str, [Credential; 2]>,
    /// Makes up a steady salt for a user that does not exist, so that the answer does not give that away.
    decoys: hmac::Key,
    password_checks: Semaphore,
}

impl Security {
    /// Reads the files that the settings name. Blocks.
    pub(crate) fn load(settings: &BrokerSettings) -> Result<(Self, PeerGuard), StartError> {
        let (mut super_users, mut built_in) = (BTreeSet::new(), BTreeMap::new());
        super_users
            .extend(settings.super_users.iter().map(|name| name.strip_prefix("User:").unwrap_or(name).to_owned()));
        let decoys = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new());
        let decoys = decoys.map_err(|_| StartError::Setting("the system gives no random numbers".to_owned()))?;
        let admin = settings.admin_password_file.as_ref().map(|path| read_secret("--admin-password-file", path, 1));
        for (user, password) in [(ADMIN, admin.transpose()?), (OWN_PROCESSOR, settings.own_processor_password.clone())]
        {
            let Some(password) = password else { continue };
            let (password, salt) = (password.reveal().as_bytes(), scram::decoy_salt(&decoys, user));
            built_in.insert(
                user,
                Hash::ALL.map(|hash| Credential::from_password(hash, password, &salt, *ITERATIONS.start())),
            );
            super_users.insert(user.to_owned());
        }
        let is_enforced = settings.all_listeners().iter().any(|listener| listener.security.authenticates());
        if is_enforced && super_users.iter().all(|user| user == OWN_PROCESSOR) {
            let problem = "a listener authenticates, but nobody may add users or ACLs: pass --admin-password-file or --super-user";
            return Err(StartError::Setting(problem.to_owned()));
        }
        let tls = Tls::load(settings)?;
        let peers = PeerGuard::load(settings, &tls)?;
        let password_checks = Semaphore::new(CONCURRENT_PASSWORD_CHECKS);
        Ok((Self { is_enforced, tls, super_users, built_in, decoys, password_checks }, peers))
    }

    /// `None` for a user who may do anything.
    pub(crate) fn access(&self, user: &str, host: IpAddr, register: impl FnOnce() -> Arc<Register>) -> Option<Access> {
        (self.is_enforced && !self.super_users.contains(user)).then(|| Access::new(user, host, register()))
    }

    /// For an unknown user, one that no password matches.
    fn credential(&self, register: &Register, user: &str, hash: Hash) -> Credential {
        let stored = match self.built_in.get(user) {
            Some(credentials) => credentials.iter().find(|credential| credential.hash == hash),
            None => register.credential(user, hash),
        };
        stored.cloned().unwrap_or_else(|| Credential::decoy(hash, scram::decoy_salt(&self.decoys, user)))
    }
}
