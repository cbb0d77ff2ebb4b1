//! A table that is redrawn in place as its rows change.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::Result;
use serde_json::Value;
use trift_client::Events;
use trift_local::{Table, escape};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::held::Held;
use super::rows::{Cell, Shape};
use super::terminal::{Size, Terminal};
use super::{TICK, add_row};

/// The headings and their rule, the status, and the cursor's line.
const OTHER_LINES: usize = 4;
/// Beyond this, columns are cut off at the right rather than made narrower.
const NARROWEST_COLUMN: usize = 8;
const WIDEST_COLUMN: usize = 120;
const GAP: usize = 2;

struct Live<'a> {
    shape: &'a Shape,
    held: Held<'a>,
    is_ready: bool,
    progress: Value,
    drawn: (Vec<String>, Size),
}

/// Returns when a key says so or the events end, and leaves the last table on the screen.
pub(crate) fn show_live(mut events: Events<'_>, shape: &Shape, terminal: &mut Terminal) -> Result<()> {
    let drawn = (Vec::new(), terminal.size());
    let mut live = Live { shape, held: Held::new(shape), is_ready: false, progress: Value::Null, drawn };
    loop {
        let outcome = live.take_events(&mut events);
        let is_over = outcome.is_err() || terminal.asks_to_stop();
        live.draw(terminal.size(), is_over)?;
        if is_over {
            return outcome;
        }
    }
}

impl Live<'_> {
    fn take_events(&mut self, events: &mut Events<'_>) -> Result<()> {
        let deadline = Instant::now() + TICK;
        while Instant::now() < deadline
            && let Some(event) = events.next_before(deadline)?
        {
            match event.name.as_str() {
                "ready" => self.is_ready = true,
                "progress" => self.progress = serde_json::from_str(&event.data)?,
                name @ ("row" | "insert" | "update" | "delete") => self.held.apply(name, &event.data)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn draw(&mut self, size: Size, is_last: bool) -> io::Result<()> {
        let rows = self.held.shown(size.lines.saturating_sub(OTHER_LINES));
        let mut lines = fitted(&self.shape.columns, &rows, size.columns);
        lines.push(cut(&self.status(rows.len(), is_last), size.columns));
        lines.drain(..lines.len().saturating_sub(size.lines.max(2) - 1));
        let (before, former_size) = &self.drawn;
        let back = match before.len() {
            // The terminal may have wrapped the old lines anew, so that their number is unknown.
            _ if size != *former_size => "\x1b[H".into(),
            _ if lines == *before => return Ok(()),
            0 => String::new(),
            count => format!("\x1b[{count}A"),
        };
        let text: String = lines.iter().flat_map(|line| ["\x1b[2K", line, "\n"]).collect();
        self.drawn = (lines, size);
        // Wrapping is off meanwhile, as a terminal may take a character to be wider than we do.
        let mut out = io::stdout().lock();
        out.write_all(format!("{back}\r\x1b[?7l{text}\x1b[?7h\x1b[J").as_bytes()).and_then(|()| out.flush())
    }

    fn status(&self, shown: usize, is_last: bool) -> String {
        let mut parts = vec![match self.held.count {
            0 if !self.is_ready => "starting".into(),
            1 if shown == 1 => "1 row".into(),
            count if count == shown as u64 => format!("{count} rows"),
            count => format!("{} {shown} of {count} rows", if self.held.is_log() { "last" } else { "first" }),
        }];
        for (figure, meaning) in [("lag", "unread"), ("dead_letters", "left out")] {
            parts.extend(self.progress[figure].as_u64().filter(|&count| count > 0).map(|it| format!("{it} {meaning}")));
        }
        format!("({}){}", parts.join(", "), if is_last { "" } else { "  q or Ctrl-C stops" })
    }
}

/// The table's lines, with its widest texts cut until it fits. A number is never cut short of the screen's edge.
fn fitted(columns: &[String], rows: &[&[Cell]], width: usize) -> Vec<String> {
    let widest = |column: usize, is_number: bool| {
        let cells = rows.iter().map(|row| &row[column]).filter(|cell| matches!(cell, Cell::Number(_)) == is_number);
        cells.map(|cell| escape(cell.text()).width()).max().unwrap_or(0)
    };
    let needs =
        columns.iter().enumerate().map(|(at, name)| (widest(at, true), widest(at, false).max(escape(name).width())));
    let needs: Vec<_> = needs.collect();
    let total = |most: usize| needs.iter().map(|&(number, text)| number.max(text.min(most)) + GAP).sum::<usize>();
    let most = (NARROWEST_COLUMN..=WIDEST_COLUMN).rfind(|&most| total(most) <= width + GAP).unwrap_or(NARROWEST_COLUMN);
    let mut table = Table::with_columns(&columns.iter().map(|name| cut(&escape(name), most)).collect::<Vec<_>>());
    let narrowed = |cell: &Cell| match cell {
        Cell::Text(text) => Cell::Text(cut(&escape(text), most)),
        other => other.clone(),
    };
    let mut text: String =
        rows.iter().map(|row| add_row(&mut table, &row.iter().map(narrowed).collect::<Vec<_>>())).collect();
    text += &table.finish();
    text.lines().take(rows.len() + 2).map(|line| cut(line, width)).collect()
}

fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used < width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_fits_its_width_and_holds_no_control_character() {
        let row = [Cell::Text(format!("\x1b[2J\n{}", "界".repeat(40))), Cell::Number("12345678901234567890.12".into())];
        let columns = ["a\u{202e}".to_owned(), "n".to_owned()];
        for width in 1..100 {
            let lines = fitted(&columns, &[&row], width);
            assert_eq!(lines.len(), 3);
            assert!(lines.iter().all(|line| line.width() <= width && escape(line) == *line), "{lines:?}");
            assert_eq!(lines[2].ends_with("12345678901234567890.12"), width >= 33, "{lines:?}");
        }
    }
}
