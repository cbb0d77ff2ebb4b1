//! `trift savepoint take`, `list` and `delete`.

use std::io::Write;

use axum::http::Method;
use serde_json::Value;

use super::changes::Wait;
use super::report::{items, objects};
use crate::cluster::{Error, Result};
use crate::listing::{OutputFormat, print};
use crate::rest::{Rest, escaped, with_parameters};

#[derive(Debug)]
pub enum SavepointCommand {
    Take { name: String, job: String, format: OutputFormat },
    List { format: OutputFormat },
    Delete { name: String },
}

impl SavepointCommand {
    pub fn run(self, rest: &Rest, out: &mut impl Write) -> Result<()> {
        const MEMBERS: [&str; 4] = ["name", "job", "status", "taken_at"];
        match self {
            Self::Take { name, job, format } => print(&objects(format, MEMBERS, [&take(rest, &name, &job)?]), out),
            Self::List { format } => {
                let answer = rest.get("list the savepoints", "/v1/savepoints")?;
                print(&objects(format, MEMBERS, items(&answer["savepoints"])), out)
            }
            Self::Delete { name } => {
                rest.call(&format!("delete savepoint `{name}`"), Method::DELETE, &path(&name), "")?;
                eprintln!("Savepoint `{name}` is deleted.");
                Ok(())
            }
        }
    }
}

fn path(name: &str) -> String {
    format!("/v1/savepoints/{}", escaped(name))
}

fn take(rest: &Rest, name: &str, job: &str) -> Result<Value> {
    let (action, wait) = (format!("take savepoint `{name}`"), Wait::new(rest, job, "taking a savepoint of"));
    rest.call(&action, Method::PUT, &with_parameters(&path(name), [("job", job)]), "")?;
    let savepoint = || rest.get(&action, &path(name));
    wait.until(
        &format!("{action}, which stays asked for"),
        rest.job(job)?,
        |_| Ok(savepoint()?["status"] != "taking"),
    )?;
    let savepoint = savepoint()?;
    if savepoint["status"] == "ready" { Ok(savepoint) } else { Err(Error::new(&action, "it was cut short: delete it")) }
}
