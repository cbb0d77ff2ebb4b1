//! The workload `word_count` as a job in Rust, over `words.txt` in the working directory.

use trift::{Connector, Job};

fn main() -> std::process::ExitCode {
    let job = Job::new("word_count");
    job.source(Connector::files("words.txt"))
        .expand(|line: String, emit| line.split_ascii_whitespace().for_each(|word| emit(word.to_owned())))
        .into_keys()
        .count()
        .to_table("counts");
    job.sql("SELECT `key` AS word, `count` AS occurrences FROM counts");
    trift::main([job])
}
