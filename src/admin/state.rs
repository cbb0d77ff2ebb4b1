//! `trift state`: a job's views, and their rows.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;

use anyhow::{Result, bail};
use clap::Args;
use trift_client::{JobCommand, Rest, ViewRead};

use super::{Output, Processor};
use crate::results::{self, Printer, Shape, Terminal};

type Condition = (String, String);

#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  trift state site\n  trift state site page_totals home --fresh\n  \
                        trift state site per_minute --where page=home --from 'window_start=2026-01-31 12:00:00'\n  \
                        trift state site page_totals --follow")]
pub(crate) struct StateArgs {
    /// The job's name
    job: String,
    /// One of its materialized views [default: list them]
    view: Option<String>,
    /// The key of one row, where the key is one column
    #[arg(conflicts_with_all = ["equal", "from", "to", "prefix", "limit", "follow"], allow_negative_numbers = true)]
    key: Option<String>,
    /// Only rows with this value. Repeat it for several columns
    #[arg(long = "where", value_name = "COLUMN=VALUE", value_parser = condition, requires = "view", hide_env = true)]
    equal: Vec<Condition>,
    /// Only rows from this value on
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = condition, requires = "view", hide_env = true)]
    from: Vec<Condition>,
    /// Only rows below this value
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = condition, requires = "view", hide_env = true)]
    to: Vec<Condition>,
    /// Only rows whose text starts so
    #[arg(long, value_name = "COLUMN=TEXT", value_parser = condition, requires = "view", hide_env = true)]
    prefix: Vec<Condition>,
    /// Only the first N rows [default: all]
    #[arg(long, value_name = "N", requires = "view", hide_env = true)]
    limit: Option<NonZeroUsize>,
    /// Wait until the view reflects every record acknowledged so far
    #[arg(long, requires = "view", hide_env = true)]
    fresh: bool,
    /// Let a standby answer, even while the brokers are down
    #[arg(long, requires = "view", conflicts_with = "fresh", hide_env = true)]
    stale: bool,
    /// Add the running totals of windows that have not closed
    #[arg(long, requires = "view", hide_env = true)]
    open: bool,
    /// Go on showing changes: as a live table on a terminal, or else as JSON lines
    #[arg(long, requires = "view", conflicts_with_all = ["limit", "stale", "open"], hide_env = true)]
    follow: bool,
    /// How the result is printed
    #[arg(long, value_enum, default_value_t = Output::Table)]
    output: Output,
    #[command(flatten)]
    processor: Processor,
}

fn condition(text: &str) -> Result<Condition, &'static str> {
    text.split_once('=').map(|(column, value)| (column.into(), value.into())).ok_or("a condition is COLUMN=VALUE")
}

pub(crate) fn run(args: StateArgs) -> Result<()> {
    let (rest, job, output) = (args.processor.connect()?, args.job, args.output);
    let Some(view) = args.view else {
        return Ok(JobCommand::Views { job, format: output.into() }.run(&rest, &mut io::stdout().lock())?);
    };
    let mut parameters = Vec::new();
    for (comparison, given) in [("where", args.equal), ("from", args.from), ("to", args.to), ("prefix", args.prefix)] {
        parameters.extend(given.into_iter().map(|(column, value)| (format!("{comparison}.{column}"), value)));
    }
    let flags = [("fresh", args.fresh), ("stale", args.stale), ("open", args.open)];
    parameters.extend(flags.map(|(name, is_set)| (name.to_owned(), is_set.to_string())));
    let read = ViewRead { job, view, parameters };
    results::unless_the_reader_left(match (args.key, args.follow) {
        (Some(key), _) => {
            let (row, mut printer) = (read.row(&rest, &key)?, Printer::new(output, None));
            printer.add(&row).and_then(|()| printer.finish())
        }
        (None, false) => list(&rest, &read, args.limit.map_or(usize::MAX, usize::from), output),
        (None, true) if matches!(output, Output::Table) && io::stdin().is_terminal() && io::stdout().is_terminal() => {
            results::show_live(read.follow(&rest)?, &shape(&rest, &read)?, &mut Terminal::take()?)
        }
        (None, true) => results::print_changes(read.follow(&rest)?),
    })
}

fn list(rest: &Rest, read: &ViewRead, mut most: usize, output: Output) -> Result<()> {
    let (mut printer, mut cursor) = (Printer::new(output, None), None);
    loop {
        let (rows, next) = read.page(rest, cursor.as_deref(), most)?;
        rows.iter().try_for_each(|row| printer.add(row.get()))?;
        (most, cursor) = (most.saturating_sub(rows.len()), next);
        if most == 0 || cursor.is_none() {
            return printer.finish();
        }
    }
}

fn shape(rest: &Rest, read: &ViewRead) -> Result<Shape> {
    let job = rest.job(&read.job)?;
    match job["views"].as_array().into_iter().flatten().find(|view| view["name"] == *read.view) {
        Some(view) => Ok(Shape::of(view)),
        None => bail!("job `{}` no longer has view `{}`", read.job, read.view),
    }
}
