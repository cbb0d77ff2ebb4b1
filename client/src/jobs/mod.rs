//! `trift job`, `savepoint` and `state`: what they ask a processor, and how they show the answers.

mod changes;
mod dead_letters;
mod report;
mod savepoints;
mod views;
mod why;

use std::io::Write;

use axum::http::Method;

pub use self::changes::{Deployment, Order};
pub use self::dead_letters::{DeadLetterQuery, Originals};
use self::report::{items, objects};
pub use self::savepoints::SavepointCommand;
pub use self::views::ViewRead;
use crate::cluster::Result;
use crate::listing::{OutputFormat, print};
use crate::rest::{Rest, escaped};

#[derive(Debug)]
pub enum JobCommand {
    List { format: OutputFormat },
    Show { job: String, format: OutputFormat },
    Script { job: String },
    Views { job: String, format: OutputFormat },
    Deploy { deployment: Deployment, format: OutputFormat },
    Order { job: String, order: Order, format: OutputFormat },
    Delete { job: String },
    Why { job: String, format: OutputFormat },
    DeadLetters(DeadLetterQuery),
}

impl JobCommand {
    pub fn run(self, rest: &Rest, out: &mut impl Write) -> Result<()> {
        match self {
            Self::List { format } => print(&report::summaries(format, &rest.jobs()?), out),
            Self::Show { job, format } => print(&report::details(format, &rest.job(&job)?), out),
            Self::Script { job } => print(&report::script(&rest.job(&job)?), out),
            Self::Views { job, format } => {
                print(&objects(format, ["name", "key", "columns"], items(&rest.job(&job)?["views"])), out)
            }
            Self::Deploy { deployment, format } => deploy(rest, &deployment, format, out),
            Self::Order { job, order, format } => print(&report::summaries(format, [&order.give(rest, &job)?]), out),
            Self::Delete { job } => {
                rest.call(&format!("delete job `{job}`"), Method::DELETE, &format!("/v1/jobs/{}", escaped(&job)), "")?;
                eprintln!("Job `{job}` is deleted.");
                Ok(())
            }
            Self::Why { job, format } => why::show(rest, &job, format, out),
            Self::DeadLetters(query) => query.show(rest, out),
        }
    }
}

fn deploy(rest: &Rest, deployment: &Deployment, format: OutputFormat, out: &mut impl Write) -> Result<()> {
    let answer = deployment.run(rest)?;
    eprint!("{}", report::notices(&answer));
    match format {
        OutputFormat::Table => print(&objects(format, ["name", "fate", "harm"], items(&answer["statements"])), out)?,
        OutputFormat::Jsonl => print(&format!("{answer}\n"), out)?,
    }
    match answer["status"].as_str() {
        Some(status) => eprintln!("Job `{}` is {status}.", deployment.job),
        None if answer["needs_replace"] == true => eprintln!("Nothing has changed. This edit needs --replace."),
        None => eprintln!("Nothing has changed."),
    }
    Ok(())
}
