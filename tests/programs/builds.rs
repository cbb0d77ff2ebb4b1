//! One job as successive builds of a user's program have it. `BUILD` chooses among them.

use std::process::ExitCode;

use trift::{Connector, Job};

fn main() -> ExitCode {
    let (job, build) = (Job::new("words"), std::env::var("BUILD").unwrap_or_default());
    let source = if build == "files" { Connector::files("words.txt") } else { Connector::topic("words") };
    let words = job.source::<String>(source).map(|word| if word == "poison" { panic!("a bad word") } else { word });
    match build.as_str() {
        "files" => {
            words.key_by(String::clone).count().to_table("counts");
            job.sql("SELECT * FROM counts ORDER BY `key`");
            return trift::main([job]);
        }
        "expiring" => {
            job.set("table.exec.state.ttl", "1 s");
        }
        "first" => words.clone().key_by(String::len).named("lengths").count().view("lengths"),
        _ => words.clone().key_by(|word| word.chars().next()).named("initials").count().view("initials"),
    }
    match build.as_str() {
        "rekeyed" => words.key_by(String::len).named("counts").count().view("counts"),
        _ => words.key_by(String::clone).named("counts").count().view("counts"),
    }
    trift::main([job])
}
