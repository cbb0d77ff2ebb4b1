//! `trift sql`: a shell on a terminal, or a script's statements in turn.

mod execute;
mod prompt;
mod session;
mod statements;

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use self::execute::Shell;
use self::prompt::Prompt;
use crate::admin::{Output, Processor};
use crate::results::{Terminal, unless_the_reader_left};
use crate::script::Script;

#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  trift sql\n  trift sql --job site\n  trift sql report.sql --output jsonl\n  \
                        echo 'SELECT COUNT(*) FROM clicks' | trift sql --job site")]
pub(crate) struct SqlArgs {
    /// Statements to run, with each SELECT printed once [default: standard input]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// Start with this deployed job's tables and views, as USE JOB does
    #[arg(long, value_name = "NAME", hide_env = true)]
    job: Option<String>,
    /// How results are printed
    #[arg(long, value_enum, default_value_t = Output::Table)]
    output: Output,
    #[command(flatten)]
    processor: Processor,
}

pub(crate) fn run(args: SqlArgs) -> Result<()> {
    let mut shell = Shell::new(args.processor.connect()?, args.output);
    if args.job.is_some() {
        shell.use_job(args.job.as_deref())?;
    }
    let script = match args.file.filter(|path| path.as_os_str() != "-") {
        Some(path) => Script::read(&path)?,
        None if io::stdin().is_terminal() && io::stdout().is_terminal() => return converse(shell),
        None => Script::read_from("standard input".as_ref(), Ok(io::stdin()))?,
    };
    unless_the_reader_left(shell.run(script, None).map(drop))
}

fn converse(mut shell: Shell) -> Result<()> {
    let mut prompt = Prompt::new()?;
    println!("A statement ends with `;`. HELP lists them, and Ctrl-D leaves.");
    while let Some(sql) = prompt.read(shell.job())? {
        match shell.run(Script { path: PathBuf::new(), sql }, Some(&mut Terminal::take()?)) {
            Ok(ControlFlow::Break(())) => break,
            Ok(ControlFlow::Continue(())) => {}
            Err(error) => eprintln!("error: {error}"),
        }
    }
    Ok(())
}
