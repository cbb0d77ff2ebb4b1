//! The users and ACLs that the cluster stores. They are records of its metadata, so every node has them all.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Acl, Credential, Hash};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum RegisterKey {
    Acl(Acl),
    Credential(String, Hash),
}

/// A removal is a record too, as the metadata has no tombstones.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Change {
    Grant(Acl),
    Revoke(Acl),
    SetCredential(String, Credential),
    RemoveCredential(String, Hash),
}

impl Change {
    pub(crate) fn key(&self) -> RegisterKey {
        match self {
            Self::Grant(acl) | Self::Revoke(acl) => RegisterKey::Acl(acl.clone()),
            Self::SetCredential(user, Credential { hash, .. }) | Self::RemoveCredential(user, hash) => {
                RegisterKey::Credential(user.clone(), *hash)
            }
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Register {
    pub(crate) acls: BTreeSet<Acl>,
    pub(crate) credentials: BTreeMap<(String, Hash), Credential>,
}

impl Register {
    pub(crate) fn apply(&mut self, change: Change) {
        match change {
            Change::Grant(acl) => drop(self.acls.insert(acl)),
            Change::Revoke(acl) => drop(self.acls.remove(&acl)),
            Change::SetCredential(user, credential) => {
                drop(self.credentials.insert((user, credential.hash), credential))
            }
            Change::RemoveCredential(user, hash) => drop(self.credentials.remove(&(user, hash))),
        }
    }

    pub(crate) fn credential(&self, user: &str, hash: Hash) -> Option<&Credential> {
        self.credentials.get(&(user.to_owned(), hash))
    }
}
