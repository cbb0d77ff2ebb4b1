//! Shows the rows of a view or a query: printed once, as a stream of changes, or as a live table.

mod held;
mod live;
mod rows;
mod terminal;

use std::io::{self, BufWriter, ErrorKind, Stdout, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;
use trift_client::Events;
use trift_local::Table;

pub(crate) use self::live::show_live;
pub(crate) use self::rows::Shape;
use self::rows::{Cell, Row};
pub(crate) use self::terminal::Terminal;
use crate::admin::Output;

/// How often a table is drawn, and the keys are looked at.
const TICK: Duration = Duration::from_millis(100);

/// Prints rows as they come, in bounded memory.
pub(crate) struct Printer {
    output: Output,
    /// The first row's, unless they were given.
    columns: Option<Vec<String>>,
    table: Option<Table>,
    out: BufWriter<Stdout>,
}

impl Printer {
    pub(crate) fn new(output: Output, columns: Option<Vec<String>>) -> Self {
        let table = columns.as_ref().filter(|_| matches!(output, Output::Table)).map(|it| Table::with_columns(it));
        Self { output, columns, table, out: BufWriter::new(io::stdout()) }
    }

    /// Takes a row's JSON.
    pub(crate) fn add(&mut self, json: &str) -> Result<()> {
        if let Output::Jsonl = self.output {
            return Ok(writeln!(self.out, "{json}")?);
        }
        let columns = match &mut self.columns {
            Some(columns) => columns,
            none => none.insert(serde_json::from_str::<serde_json::Map<_, _>>(json)?.keys().cloned().collect()),
        };
        let (table, row) = (self.table.get_or_insert_with(|| Table::with_columns(columns)), Row::parse(json)?);
        let cells: Vec<_> = columns.iter().map(|column| row.cell(column)).collect();
        Ok(self.out.write_all(add_row(table, &cells).as_bytes())?)
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        if let Output::Table = self.output {
            self.out.write_all(self.table.map_or("(0 rows)\n".into(), Table::finish).as_bytes())?;
        }
        Ok(self.out.flush()?)
    }
}

/// Gives the lines that are ready.
fn add_row(table: &mut Table, cells: &[Cell]) -> String {
    table.add_cells(cells.iter().map(|cell| (cell.text(), matches!(cell, Cell::Number(_)))))
}

/// Prints the rows of a query that runs once. With a terminal, a key can call it off.
pub(crate) fn print_result(
    mut events: Events<'_>,
    shape: &Shape,
    output: Output,
    mut terminal: Option<&mut Terminal>,
) -> Result<()> {
    let (mut printer, mut unsorted, mut dead_letters) = (Printer::new(output, Some(shape.columns.clone())), vec![], 0);
    while !terminal.as_mut().is_some_and(|terminal| terminal.asks_to_stop()) {
        let Some(event) = events.next_before(Instant::now() + TICK)? else { continue };
        match event.name.as_str() {
            "row" if shape.is_sorted() => {
                unsorted.push((shape.rank(&Row::parse(&event.data)?, usize::MAX), event.data))
            }
            "row" => printer.add(&event.data)?,
            "progress" => {
                dead_letters = serde_json::from_str::<Value>(&event.data)?["dead_letters"].as_u64().unwrap_or(0)
            }
            "ready" => {
                unsorted.sort_unstable();
                unsorted.iter().try_for_each(|(_, row)| printer.add(row))?;
                printer.finish()?;
                if dead_letters > 0 {
                    eprintln!("notice: records left out as unreadable, failed or late: {dead_letters}");
                }
                break;
            }
            _ => {}
        }
    }
    Ok(())
}

/// Prints each event of a followed view as a line, until it fails.
pub(crate) fn print_changes(mut events: Events<'_>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    loop {
        let deadline = Instant::now() + TICK;
        while let Some(event) = events.next_before(deadline)? {
            match event.name.as_str() {
                "ready" => writeln!(out, r#"{{"event":"ready"}}"#)?,
                name => writeln!(out, r#"{{"event":{},"row":{}}}"#, Value::from(name), event.data)?,
            }
        }
        out.flush()?;
    }
}

/// A pipe that `head` has closed is no failure.
pub(crate) fn unless_the_reader_left(outcome: Result<()>) -> Result<()> {
    let has_left = |error: &anyhow::Error| error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe);
    outcome.or_else(|error| if has_left(&error) { Ok(()) } else { Err(error) })
}
