//! `trift job`: what it asks a processor, and how it shows the answers.

mod dead_letters;
mod why;

use std::io::Write;

pub use self::dead_letters::{DeadLetterQuery, Originals};
use crate::cluster::Result;
use crate::listing::OutputFormat;
use crate::rest::Rest;

#[derive(Debug)]
pub enum JobCommand {
    Why { job: String, format: OutputFormat },
    DeadLetters(DeadLetterQuery),
}

impl JobCommand {
    pub fn run(self, rest: &Rest, out: &mut impl Write) -> Result<()> {
        match self {
            Self::Why { job, format } => why::show(rest, &job, format, out),
            Self::DeadLetters(query) => query.show(rest, out),
        }
    }
}
