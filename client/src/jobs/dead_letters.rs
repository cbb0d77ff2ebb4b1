//! `trift job dead-letters`: the letters, or the records that they hold.

use std::collections::HashSet;
use std::io::Write;

use serde_json::{Map, Value};

use crate::cluster::{Context, Error, Result};
use crate::listing::{OutputFormat, print, table, write};
use crate::record::Content;
use crate::rest::{Rest, escaped};

/// A table is for looking, so it has only the latest, and the start of each.
const TABLE_ROWS: usize = 50;
const TABLE_VALUE_CHARS: usize = 60;
const PAGE: usize = 10_000;

type Letter = Map<String, Value>;

#[derive(Debug)]
pub struct DeadLetterQuery {
    pub job: String,
    pub last: Option<usize>,
    pub kind: Option<String>,
    /// Where the original was.
    pub topic: Option<String>,
    pub format: OutputFormat,
    pub originals: Option<Originals>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Originals {
    Lines,
    Records,
}

impl DeadLetterQuery {
    pub(super) fn show(&self, rest: &Rest, out: &mut impl Write) -> Result<()> {
        match (self.originals, self.format) {
            (Some(form), _) => self.show_originals(rest, form, out),
            (None, OutputFormat::Jsonl) => {
                self.visit(rest, self.last, |letter| write(format!("{}\n", Value::Object(letter)).as_bytes(), out))
            }
            (None, OutputFormat::Table) => {
                let (mut rows, last) = (Vec::new(), self.last.unwrap_or(TABLE_ROWS));
                self.visit(rest, Some(last), |letter| {
                    rows.push(cells(&letter));
                    Ok(true)
                })?;
                if self.last.is_none() && rows.len() == last {
                    eprintln!("These are the last {last}. --last N shows more, and --output jsonl all.");
                }
                print(&table(["kind", "origin", "reason", "record"], rows.into_iter()), out)
            }
        }
    }

    /// Oldest first, until `visit` gives false.
    fn visit(&self, rest: &Rest, last: Option<usize>, mut visit: impl FnMut(Letter) -> Result<bool>) -> Result<()> {
        let action = format!("read the dead letters of job `{}`", self.job);
        let page = |query: String| {
            let mut page = rest.get(&action, &format!("/v1/jobs/{}/dead-letters?{query}", escaped(&self.job)))?;
            let letters: Vec<Letter> = serde_json::from_value(page["dead_letters"].take()).to(&action)?;
            Ok::<_, Error>((letters, page["next"].as_str().map(String::from)))
        };
        let filters = [("kind", &self.kind), ("topic", &self.topic)];
        let is_wanted = |letter: &Letter| {
            filters.iter().all(|(name, wanted)| wanted.is_none() || text(letter, name) == wanted.as_deref())
        };
        // With a filter, the last that pass it can be anywhere.
        let latest = last.filter(|&last| last <= PAGE && filters.iter().all(|(_, wanted)| wanted.is_none()));
        let mut query = Some(latest.map_or(format!("limit={PAGE}"), |last| format!("latest=true&limit={last}")));
        let mut held = std::collections::VecDeque::new();
        while let Some((letters, next)) = query.map(page).transpose()? {
            held.extend(letters.into_iter().filter(is_wanted));
            held.drain(..held.len().saturating_sub(last.unwrap_or(usize::MAX)));
            query = next.map(|cursor| format!("limit={PAGE}&cursor={}", escaped(&cursor)));
            if last.is_none() || query.is_none() {
                for letter in held.drain(..) {
                    if !visit(letter)? {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    fn show_originals(&self, rest: &Rest, form: Originals, out: &mut impl Write) -> Result<()> {
        let (mut seen, mut first_topic, mut left_out) = (HashSet::new(), None, 0);
        self.visit(rest, self.last, |letter| {
            let Some(origin) = origin(&letter).filter(|_| letter.get("truncated") == Some(&Value::Bool(false))) else {
                left_out += 1;
                return Ok(true);
            };
            let action = format!("print the original at {origin}");
            // Each statement that leaves a record out writes a letter.
            if !seen.insert(origin) {
                return Ok(true);
            }
            if let Some(topic) = text(&letter, "topic")
                && *first_topic.get_or_insert_with(|| topic.to_owned()) != topic
            {
                return Err(Error::new(action, "the originals are from several topics: choose one with --topic"));
            }
            let content = Content::from_json(&letter).to(&action)?;
            let mut line = match form {
                Originals::Records => Value::Object(content.to_json()).to_string().into_bytes(),
                Originals::Lines => as_line(content).to(&action)?,
            };
            line.push(b'\n');
            write(&line, out)
        })?;
        if left_out > 0 {
            eprintln!("Left out, as they hold no whole original: {left_out}. --output jsonl shows them.");
        }
        Ok(())
    }
}

/// Only if `trift produce` would make the same record of it.
fn as_line(content: Content) -> Result<Vec<u8>, String> {
    let obstacle = match content.value {
        _ if content.key.is_some() || !content.headers.is_empty() => "a key or headers",
        Some(value) if value.contains(&b'\n') || value.ends_with(b"\r") => "a line break",
        Some(value) if !value.trim_ascii().is_empty() => return Ok(value),
        _ => "a blank value",
    };
    Err(format!(
        "it has {obstacle}, which a line cannot hold: use --originals=records, and `trift produce --format records`"
    ))
}

fn text<'a>(letter: &'a Letter, name: &str) -> Option<&'a str> {
    letter.get(name)?.as_str()
}

fn origin(letter: &Letter) -> Option<String> {
    match (text(letter, "topic"), text(letter, "file")) {
        (Some(topic), _) => Some(format!("{topic}/{}@{}", letter.get("partition")?, letter.get("offset")?)),
        (None, file) => Some(format!("{}:{}", file?, letter.get("line")?)),
    }
}

fn cells(letter: &Letter) -> [String; 4] {
    let own = |name| text(letter, name).map(String::from);
    let record = own("value").or_else(|| own("value_base64")).or_else(|| letter.get("row").map(Value::to_string));
    let mut record = record.unwrap_or_default();
    if let Some((end, _)) = record.char_indices().nth(TABLE_VALUE_CHARS) {
        record.replace_range(end.., "…");
    }
    let origin = origin(letter).or_else(|| own("operator"));
    [own("kind"), origin, own("reason"), Some(record)].map(Option::unwrap_or_default)
}
