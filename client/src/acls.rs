//! `trift acl`: who may do what.

use std::fmt::{self, Display};
use std::io::Write;
use std::net::IpAddr;
use std::str::FromStr;

use serde_json::json;

use crate::cluster::{Cluster, Context, Error, Result};
use crate::listing::{OutputFormat, listing, print};
use crate::wire::{Connection, Fields, Request};

const DESCRIBE: i16 = 29;
const CREATE: i16 = 30;
const DELETE: i16 = 31;

/// In a filter, for each of the coded fields.
const ANY: i8 = 1;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

/// Names in the order of Kafka's codes, which begin after `ANY`.
const RESOURCES: &[&str] = &["topic", "group", "cluster", "transactional-id"];
const PERMISSIONS: &[&str] = &["deny", "allow"];
const OPERATIONS: &[&str] = &[
    "all",
    "read",
    "write",
    "create",
    "delete",
    "alter",
    "describe",
    "cluster-action",
    "describe-configs",
    "alter-configs",
    "idempotent-write",
];
const CLUSTER_NAME: &str = "kafka-cluster";

fn code_of(names: &[&str], name: &str) -> Option<i8> {
    names.iter().position(|known| known.eq_ignore_ascii_case(name.trim())).map(|index| index as i8 + ANY + 1)
}

fn name_of(names: &[&str], code: i8) -> String {
    let index = usize::try_from(i16::from(code) - i16::from(ANY) - 1).ok();
    index.and_then(|index| names.get(index)).map_or_else(|| code.to_string(), |name| (*name).to_owned())
}

/// Written `topic:orders`, `group:app*`, `transactional-id:*` or `cluster`.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    kind: i8,
    name: String,
    pattern: i8,
}

impl FromStr for Resource {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let expected =
            "expected `cluster`, or topic:NAME, group:NAME or transactional-id:NAME, where a last * matches any rest";
        let (kind, name) = match text.split_once(':') {
            None if text.eq_ignore_ascii_case("cluster") => (text, CLUSTER_NAME),
            Some((kind, name))
                if !kind.eq_ignore_ascii_case("cluster") && (1..=i16::MAX as usize).contains(&name.len()) =>
            {
                (kind, name)
            }
            _ => return Err(expected),
        };
        let prefix = name.strip_suffix('*').filter(|prefix| !prefix.is_empty());
        let pattern = if prefix.is_some() { PREFIXED } else { LITERAL };
        Ok(Self { kind: code_of(RESOURCES, kind).ok_or(expected)?, name: prefix.unwrap_or(name).to_owned(), pattern })
    }
}

impl Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match name_of(RESOURCES, self.kind).as_str() {
            "cluster" => f.write_str("cluster"),
            kind => write!(f, "{kind}:{}{}", self.name, if self.pattern == PREFIXED { "*" } else { "" }),
        }
    }
}

/// Written with commas between them.
#[derive(Clone, Debug)]
pub struct Operations(Vec<i8>);

impl FromStr for Operations {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let codes: Option<_> = text.split(',').map(|name| code_of(OPERATIONS, name)).collect();
        codes.map(Self).ok_or_else(|| format!("expected one or more of {}", OPERATIONS.join(",")))
    }
}

/// An ACL for each operation on each resource.
#[derive(Debug)]
pub struct Rules {
    /// `*` is everyone.
    pub user: String,
    pub operations: Operations,
    pub resources: Vec<Resource>,
    /// `None` is any host.
    pub host: Option<IpAddr>,
}

impl Rules {
    fn request(&self, key: i16, permission: i8) -> Request {
        let principal = format!("User:{}", self.user.strip_prefix("User:").unwrap_or(&self.user));
        let host = self.host.map_or("*".into(), |host| host.to_string());
        let mut request = Request::plain(key, 1).count((self.resources.len() * self.operations.0.len()) as i32);
        for Resource { kind, name, pattern } in &self.resources {
            for &operation in &self.operations.0 {
                request = request.i8(*kind).string(name.as_str()).i8(*pattern);
                request = request.string(principal.as_str()).string(host.as_str()).i8(operation).i8(permission);
            }
        }
        request
    }
}

#[derive(Debug)]
pub enum AclCommand {
    List(OutputFormat),
    Allow(Rules),
    Deny(Rules),
    /// Whether they allow or deny.
    Remove(Rules),
}

impl AclCommand {
    pub fn run(self, cluster: &Cluster, out: &mut impl Write) -> Result<()> {
        let broker = &mut Connection::to_any(cluster).to("connect")?;
        match self {
            Self::List(format) => print(&list(broker, format)?, out),
            Self::Allow(rules) => create(broker, &rules.request(CREATE, ALLOW)),
            Self::Deny(rules) => create(broker, &rules.request(CREATE, DENY)),
            Self::Remove(rules) => remove(broker, &rules.request(DELETE, ANY)),
        }
    }
}

fn resource(fields: &mut Fields<'_>) -> Option<Resource> {
    Some(Resource { kind: fields.i8()?, name: fields.string()?, pattern: fields.i8()? })
}

/// The user, the host, the operation and the permission.
fn entry(fields: &mut Fields<'_>) -> Option<[String; 4]> {
    let principal = fields.string()?;
    let user = principal.strip_prefix("User:").unwrap_or(&principal).to_owned();
    Some([user, fields.string()?, name_of(OPERATIONS, fields.i8()?), name_of(PERMISSIONS, fields.i8()?)])
}

fn list(broker: &mut Connection, format: OutputFormat) -> Result<String> {
    let everything = Request::plain(DESCRIBE, 1).i8(ANY).string(None).i8(ANY).string(None).string(None).i8(ANY).i8(ANY);
    let found = broker.ask("list the ACLs", &everything, |fields, verdicts| {
        let _throttle = fields.i32()?;
        verdicts.push(fields.verdict()?);
        fields.list(|fields| Some((resource(fields)?, fields.list(entry)?)))
    })?;
    let mut rows = Vec::new();
    for (resource, entries) in found {
        let row = |[user, host, operation, permission]: [String; 4]| {
            [user, permission, operation, resource.to_string(), host]
        };
        rows.extend(entries.into_iter().map(row));
    }
    rows.sort();
    let rows = rows.into_iter().map(|row| row.map(|cell| json!(cell))).collect();
    Ok(listing(format, ["user", "permission", "operation", "resource", "host"], rows))
}

fn create(broker: &mut Connection, request: &Request) -> Result<()> {
    broker.ask("add the ACLs", request, |fields, verdicts| {
        let _throttle = fields.i32()?;
        verdicts.extend(fields.list(Fields::verdict)?);
        Some(())
    })
}

fn remove(broker: &mut Connection, request: &Request) -> Result<()> {
    let action = "remove the ACLs";
    let removed = broker.ask(action, request, |fields, verdicts| {
        let _throttle = fields.i32()?;
        fields.list(|filter| {
            verdicts.push(filter.verdict()?);
            filter.list(|acl| {
                verdicts.push(acl.verdict()?);
                resource(acl).and_then(|_| entry(acl))
            })
        })
    })?;
    if removed.iter().all(Vec::is_empty) {
        return Err(Error::new(action, "none is written just so: `trift acl list` shows them"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_is_shown_as_it_is_written() {
        for text in ["cluster", "topic:orders", "topic:*", "group:a:b*", "transactional-id:_trift.*"] {
            assert_eq!(text.parse::<Resource>().unwrap().to_string(), text);
        }
        assert_eq!("topic:*".parse(), Ok(Resource { kind: 2, name: "*".into(), pattern: LITERAL }));
        for bad in ["", "orders", "topic", "topic:", "cluster:mine", "queue:a"] {
            assert!(bad.parse::<Resource>().is_err(), "{bad}");
        }
    }
}
