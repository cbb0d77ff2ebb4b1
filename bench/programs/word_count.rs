//! The workload `word_count` as a job in Rust, over `words.txt` in the working directory.

use trift::{Connector, Job};

fn main() -> std::process::ExitCode {
    let job = Job::new("word_count");
    job.source(Connector::files("words.txt"))
        .flat_map(|line: String| line.split(' ').map(String::from).collect::<Vec<_>>())
        .key_by(String::clone)
        .count()
        .to_table("counts");
    job.sql("SELECT `key` AS word, `count` AS occurrences FROM counts");
    trift::main([job])
}
