//! `trift user`: SCRAM credentials.

use std::io::Write;

use serde_json::json;
use trift_config::credentials::Secret;
use trift_trust::scram::Hash;

use crate::cluster::{Cluster, Context, Error, Result};
use crate::listing::{OutputFormat, listing, print};
use crate::wire::{Connection, Request};

const DESCRIBE: i16 = 50;
const ALTER: i16 = 51;

/// Kafka's least. A client repeats this work for each connection.
const ITERATIONS: u32 = 4096;

#[derive(Debug)]
pub enum UserCommand {
    List(OutputFormat),
    /// Creates the user, or changes its password, for every mechanism.
    Set {
        name: String,
        password: Secret,
    },
    Delete {
        name: String,
    },
}

struct User {
    name: String,
    hashes: Vec<Hash>,
}

impl UserCommand {
    pub fn run(self, cluster: &Cluster, out: &mut impl Write) -> Result<()> {
        let broker = &mut Connection::to_any(cluster).to("connect")?;
        // Kafka takes one change of a user in a request.
        let change = || Request::flexible(ALTER, 0);
        match self {
            Self::List(format) => {
                let mechanism = |hash: &Hash| format!("SCRAM-SHA-{}", hash.bytes() * 8);
                let row =
                    |user: User| [json!(user.name), json!(Vec::from_iter(user.hashes.iter().map(mechanism)).join(","))];
                print(&listing(format, ["user", "mechanisms"], list(broker)?.into_iter().map(row).collect()), out)
            }
            Self::Set { name, password } => Hash::ALL.into_iter().try_for_each(|hash| {
                let action = format!("set the password of `{name}`");
                let salt = trift_trust::random_secret().to(&action)?;
                let salt = salt.reveal().as_bytes();
                let salted = hash.salt_password(password.reveal().as_bytes(), salt, ITERATIONS);
                let request = change().count(0).count(1).string(name.as_str()).i8(hash.code()).i32(ITERATIONS as i32);
                alter(broker, &action, request.bytes(salt).bytes(&salted).end().end())
            }),
            Self::Delete { name } => {
                let action = format!("delete user `{name}`");
                let user = list(broker)?.into_iter().find(|user| user.name == name);
                let user = user.ok_or_else(|| Error::new(&action, "there is none: `trift user list` shows them"))?;
                user.hashes.into_iter().try_for_each(|hash| {
                    alter(broker, &action, change().count(1).string(name.as_str()).i8(hash.code()).end().count(0).end())
                })
            }
        }
    }
}

fn list(broker: &mut Connection) -> Result<Vec<User>> {
    broker.ask("list the users", &Request::flexible(DESCRIBE, 0).count(-1).end(), |fields, verdicts| {
        let _throttle = fields.i32()?;
        verdicts.push(fields.verdict()?);
        fields.list(|user| {
            let name = user.string()?;
            verdicts.push(user.verdict()?);
            let codes = user.list(|credential| credential.i8().filter(|_| credential.i32().is_some()))?;
            Some(User { name, hashes: Hash::ALL.into_iter().filter(|hash| codes.contains(&hash.code())).collect() })
        })
    })
}

fn alter(broker: &mut Connection, action: &str, request: Request) -> Result<()> {
    broker.ask(action, &request, |fields, verdicts| {
        let _throttle = fields.i32()?;
        verdicts.extend(fields.list(|user| user.string().and_then(|_| user.verdict()))?);
        Some(())
    })
}
