//! Kafka's ACLs, with its numbers. Whatever no ACL allows is refused, and a denial beats any permission.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use trift_config::broker::limits::MAX_ID_BYTES;

use super::Register;
use crate::wire::{ErrorCode, Refusal};

/// In a filter, for any of the numbered fields.
const ANY: i8 = 1;
/// In a filter: every pattern that applies to the name.
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;
const ALL_OPERATIONS: i8 = 2;
const WILDCARD: &str = "*";
const CLUSTER_NAME: &str = "kafka-cluster";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    /// Only ever listed: nodes do not speak Kafka's protocol to one another.
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    Cluster,
    TransactionalId(&'a str),
}

impl<'a> Resource<'a> {
    /// Those that Kafka lists for this kind of resource.
    pub(crate) fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic(_) => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Self::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
            Self::TransactionalId(_) => &[Write, Describe],
        }
    }

    fn parts(self) -> (i8, &'a str, ErrorCode) {
        match self {
            Self::Topic(name) => (2, name, ErrorCode::TOPIC_AUTHORIZATION_FAILED),
            Self::Group(name) => (3, name, ErrorCode::GROUP_AUTHORIZATION_FAILED),
            Self::Cluster => (4, CLUSTER_NAME, ErrorCode::CLUSTER_AUTHORIZATION_FAILED),
            Self::TransactionalId(name) => (5, name, ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
        }
    }
}

/// Its order keeps those of one resource together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Acl {
    pub(crate) resource_type: i8,
    pub(crate) pattern_type: i8,
    pub(crate) name: String,
    pub(crate) principal: String,
    pub(crate) host: String,
    pub(crate) operation: i8,
    pub(crate) permission: i8,
}

impl Acl {
    /// One that could never apply is refused, since a denial that silently does nothing is dangerous.
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let rules = [
            (
                (2..=5).contains(&self.resource_type),
                "the resource is a topic, a group, the cluster or a transactional id",
            ),
            (matches!(self.pattern_type, LITERAL | PREFIXED), "the pattern type is literal or prefixed"),
            ((ALL_OPERATIONS..=12).contains(&self.operation), "the operation must be a definite one"),
            (matches!(self.permission, DENY | ALLOW), "the permission is allow or deny"),
            ((1..=MAX_ID_BYTES).contains(&self.name.len()), "the resource's name has 1 to 4,096 bytes"),
            (self.resource_type != 4 || self.name == CLUSTER_NAME, "the cluster's name is kafka-cluster"),
            (self.principal.starts_with("User:") && self.principal.len() <= MAX_ID_BYTES, "the principal is User:NAME"),
            (self.host == WILDCARD || self.host.parse::<IpAddr>().is_ok(), "the host is an IP address or *"),
        ];
        rules
            .iter()
            .find(|(holds, _)| !holds)
            .map_or(Ok(()), |(_, rule)| Err(ErrorCode::INVALID_REQUEST.because(*rule)))
    }

    fn covers(&self, name: &str) -> bool {
        if self.pattern_type == PREFIXED {
            name.starts_with(&self.name)
        } else {
            self.name == name || self.name == WILDCARD
        }
    }

    fn concerns(&self, operation: Operation) -> bool {
        use Operation::*;
        let implying: &[Operation] = match operation {
            Describe if self.permission == ALLOW => &[Read, Write, Delete, Alter],
            DescribeConfigs if self.permission == ALLOW => &[AlterConfigs],
            _ => &[],
        };
        self.operation == ALL_OPERATIONS || implying.iter().chain([&operation]).any(|it| *it as i8 == self.operation)
    }
}

/// `None` and `ANY` match everything.
pub(crate) struct AclFilter {
    pub(crate) resource_type: i8,
    pub(crate) pattern_type: i8,
    pub(crate) name: Option<String>,
    pub(crate) principal: Option<String>,
    pub(crate) host: Option<String>,
    pub(crate) operation: i8,
    pub(crate) permission: i8,
}

impl AclFilter {
    pub(crate) fn matches(&self, acl: &Acl) -> bool {
        let number = |wanted: i8, found: i8| wanted == ANY || wanted == found;
        let text = |wanted: &Option<String>, found: &String| wanted.as_ref().is_none_or(|wanted| wanted == found);
        let has_pattern = match self.pattern_type {
            MATCH => self.name.as_ref().is_none_or(|name| acl.covers(name)),
            wanted => number(wanted, acl.pattern_type) && text(&self.name, &acl.name),
        };
        has_pattern
            && number(self.resource_type, acl.resource_type)
            && text(&self.principal, &acl.principal)
            && text(&self.host, &acl.host)
            && number(self.operation, acl.operation)
            && number(self.permission, acl.permission)
    }
}

/// What one user may do from one address, as of one moment.
#[derive(Clone)]
pub(crate) struct Access {
    user: String,
    host: IpAddr,
    register: Arc<Register>,
}

impl Access {
    pub(super) fn new(user: &str, host: IpAddr, register: Arc<Register>) -> Self {
        Self { user: user.to_owned(), host: host.to_canonical(), register }
    }

    fn is_subject_to(&self, acl: &Acl) -> bool {
        let is_user = acl.principal.strip_prefix("User:").is_some_and(|user| user == self.user || user == WILDCARD);
        is_user
            && (acl.host == WILDCARD || acl.host.parse::<IpAddr>().is_ok_and(|host| host.to_canonical() == self.host))
    }

    fn acls_from(&self, resource_type: i8, pattern_type: i8, name: &str) -> impl Iterator<Item = &Acl> {
        let first = Acl { resource_type, pattern_type, name: name.to_owned(), ..Acl::default() };
        let alike = move |acl: &&Acl| (acl.resource_type, acl.pattern_type) == (resource_type, pattern_type);
        self.register.acls.range(first..).take_while(alike)
    }

    pub(crate) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let (kind, name, _) = resource.parts();
        let literal = |name| self.acls_from(kind, LITERAL, name).take_while(move |acl| acl.name == name);
        let first_letter = name.get(..name.chars().next().map_or(0, char::len_utf8)).unwrap_or_default();
        let prefixed = self.acls_from(kind, PREFIXED, first_letter).take_while(|acl| *acl.name <= *name);
        let applying = literal(name).chain(literal(WILDCARD)).chain(prefixed.filter(|acl| acl.covers(name)));
        let permissions = applying.filter(|acl| self.is_subject_to(acl) && acl.concerns(operation));
        permissions.map(|acl| acl.permission).min() == Some(ALLOW)
    }

    /// Fails with the code that Kafka has for the kind of resource.
    pub(crate) fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ErrorCode> {
        if self.may(operation, resource) { Ok(()) } else { Err(resource.parts().2) }
    }

    /// Enough for a producer id (KIP-679).
    pub(crate) fn may_write_some_topic(&self) -> bool {
        let kind = Resource::Topic("").parts().0;
        let mut acls = self.acls_from(kind, LITERAL, "").chain(self.acls_from(kind, PREFIXED, ""));
        // A prefix stands for longer names too, which a denial of that very name leaves alone.
        let example = |acl: &Acl| format!("{}{}", acl.name, if acl.pattern_type == PREFIXED { "\0" } else { "" });
        acls.any(|acl| self.is_subject_to(acl) && self.may(Operation::Write, Resource::Topic(&example(acl))))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const NAMES: [&str; 6] = ["a", "ab", "abc", "b", "é", "*"];

    fn random_acl(random: &mut StdRng) -> Acl {
        let mut pick = |choices: &[&str]| choices.choose(random).unwrap().to_string();
        let (name, principal) = (pick(&NAMES), pick(&["User:ann", "User:bob", "User:*"]));
        Acl {
            host: pick(&["*", "127.0.0.1", "10.0.0.1"]),
            name,
            principal,
            resource_type: random.random_range(2..=3),
            pattern_type: random.random_range(LITERAL..=PREFIXED),
            operation: *[2, 3, 4, 8].choose(random).unwrap(),
            permission: if random.random_ratio(1, 5) { DENY } else { ALLOW },
        }
    }

    #[test]
    fn a_prefix_gives_a_producer_id_unless_all_of_it_is_denied() {
        let acl = |pattern_type, name: &str, permission| {
            let (name, principal, host) = (name.to_owned(), "User:ann".to_owned(), WILDCARD.to_owned());
            Acl { resource_type: 2, pattern_type, name, principal, host, operation: Operation::Write as i8, permission }
        };
        for (pattern_type, name, expected) in
            [(LITERAL, "ab", true), (PREFIXED, "abc", true), (PREFIXED, "a", false), (LITERAL, "*", false)]
        {
            let acls = [acl(PREFIXED, "ab", ALLOW), acl(pattern_type, name, DENY)].into();
            let access = Access::new("ann", [127, 0, 0, 1].into(), Arc::new(Register { acls, ..Default::default() }));
            assert_eq!(access.may_write_some_topic(), expected, "{name}");
        }
    }

    #[test]
    fn the_index_decides_as_a_scan_of_all_acls_would() {
        let mut outcomes = [0, 0];
        for seed in 0..300 {
            let random = &mut StdRng::seed_from_u64(seed);
            let register =
                Arc::new(Register { acls: (0..20).map(|_| random_acl(random)).collect(), ..Default::default() });
            let access = Access::new("ann", "::ffff:127.0.0.1".parse().unwrap(), Arc::clone(&register));
            for (name, operation) in
                NAMES.iter().flat_map(|name| [(name, Operation::Read), (name, Operation::Describe)])
            {
                let has = |permission, operations: &[i8]| {
                    register.acls.iter().any(|acl| {
                        let covers = match acl.pattern_type {
                            LITERAL => [*name, "*"].contains(&acl.name.as_str()),
                            _ => name.starts_with(&acl.name),
                        };
                        let is_ann = acl.principal != "User:bob" && acl.host != "10.0.0.1";
                        covers
                            && is_ann
                            && (acl.resource_type, acl.permission) == (2, permission)
                            && operations.contains(&acl.operation)
                    })
                };
                let allowing: &[i8] = if operation == Operation::Read { &[2, 3] } else { &[2, 3, 4, 8] };
                let expected = has(ALLOW, allowing) && !has(DENY, &[2, operation as i8]);
                assert_eq!(access.may(operation, Resource::Topic(name)), expected, "seed {seed}: {operation:?} {name}");
                outcomes[usize::from(expected)] += 1;
            }
        }
        assert!(outcomes.iter().all(|count| *count > 500), "{outcomes:?}");
    }
}
