//! Who is at the top of each company's chain of owners? A delta iteration hands each top's name down.
//!
//! `cargo run --example ownership -- run ownership`

use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use trift::{Connector, Iteration, Job, Rounds};

#[derive(Default, Serialize, Deserialize)]
struct Company {
    name: String,
    owns: Vec<String>,
    /// Only a company that nobody owns has it from the start.
    top: Option<String>,
}

struct HandDown;

impl Iteration<String, Company> for HandDown {
    type Message = String;

    fn send(&self, _: &String, company: &Company, send: &mut dyn FnMut(String, String)) {
        if let Some(top) = &company.top {
            company.owns.iter().for_each(|owned| send(owned.clone(), top.clone()));
        }
    }

    fn merge(&self, top: &mut String, other: String) {
        *top = other.min(std::mem::take(top));
    }

    fn update(&self, _: &String, company: &mut Company, top: Option<String>) -> bool {
        let is_news = company.top.is_none();
        company.top = company.top.take().or(top);
        is_news
    }
}

fn main() -> ExitCode {
    let job = Job::new("ownership");
    job.source::<Company>(Connector::files("examples/companies.jsonl"))
        .key_by(|company| company.name.clone())
        .iterate(Rounds::delta(100), |company| company, HandDown)
        .map(|(name, company)| (name, company.top))
        .to_table("tops");
    job.sql("SELECT value0 AS company, value1 AS top FROM tops ORDER BY company");
    trift::main([job])
}
