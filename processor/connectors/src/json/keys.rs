//! Compares the keys at the start of a file with the table's columns, so that a misspelling gives no column of NULLs.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::{DataType, Fields};

use super::find_documents;
use super::scanner::{Expected, Scanner};
use crate::column::excerpt;
use crate::files::{Head, folded};

const SHOWN_KEYS: usize = 5;
const WAY_OUT: &str = "or set 'json.exact-keys' = 'true' to read NULL";

/// A key that stands for a column, or for a field of a ROW, whose own name the file does not use.
#[derive(Clone, Debug)]
pub(crate) struct Alias {
    pub(super) key: String,
    pub(super) name: String,
}

/// The error starts with its line.
pub(crate) fn find_aliases(head: Head, columns: &Fields) -> Result<Vec<Alias>, String> {
    let (mut seen, mut first_start) = (Keys::default(), None);
    let is_flat = columns.iter().all(|column| !column.data_type().is_nested());
    for place in find_documents(head.text, true) {
        // A broken record is reported when it is read.
        _ = seen.note_object(&mut Scanner::new(&head.text[place.clone()]), columns, true);
        if !seen.outermost.is_empty() {
            first_start.get_or_insert(place.start);
        }
        if is_flat && seen.exact.len() == columns.len() {
            break;
        }
    }
    let Some(start) = first_start else { return Ok(Vec::new()) };
    let line = || memchr::memchr_iter(head.line_end, &head.text[..start]).count() + 1;
    if seen.exact.is_empty() && seen.near.is_empty() && !columns.is_empty() {
        let (keys, names) = (listed(&seen.outermost), listed(columns.iter().map(|column| column.name())));
        return Err(format!("line {}: no key ({keys}) is a column ({names}): rename the columns, {WAY_OUT}", line()));
    }
    let unused = seen.near.into_iter().filter(|(name, _)| !seen.exact.contains(name));
    let alias = |(name, mut keys): (&str, BTreeSet<String>)| match keys.len() {
        1 => Ok(Alias { key: keys.pop_first().unwrap_or_default(), name: name.into() }),
        _ => {
            let (line, keys) = (line(), listed(&keys));
            Err(format!("line {line} on: each of {keys} may be `{name}`: spell the column as its key, {WAY_OUT}"))
        }
    };
    unused.map(alias).collect()
}

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let shown = |(index, name): (usize, &String)| match index {
        SHOWN_KEYS => "…".into(),
        _ => format!("`{}`", excerpt(name.as_bytes())),
    };
    names.into_iter().take(SHOWN_KEYS + 1).enumerate().map(shown).collect::<Vec<_>>().join(", ")
}

#[derive(Default)]
struct Keys<'a> {
    outermost: BTreeSet<String>,
    /// The names that some key spells exactly.
    exact: BTreeSet<&'a str>,
    /// For a name, the keys that differ from it only by case, spaces or punctuation.
    near: BTreeMap<&'a str, BTreeSet<String>>,
}

impl<'a> Keys<'a> {
    fn note_object(&mut self, scanner: &mut Scanner, fields: &'a Fields, is_outermost: bool) -> Result<(), Expected> {
        if !scanner.eat(b'{') {
            return scanner.skip_value();
        }
        let mut is_first = true;
        while let Some(key) = scanner.next_key(is_first)? {
            is_first = false;
            let key = String::from_utf8_lossy(&key);
            if is_outermost && self.outermost.len() <= SHOWN_KEYS {
                self.outermost.insert(key.to_string());
            }
            match self.note_key(&key, fields) {
                Some(data_type) => self.note_value(scanner, data_type)?,
                None => scanner.skip_value()?,
            }
        }
        Ok(())
    }

    fn note_key(&mut self, key: &str, fields: &'a Fields) -> Option<&'a DataType> {
        if let Some((_, field)) = fields.find(key) {
            self.exact.insert(field.name());
            return Some(field.data_type());
        }
        // Such keys as `_id` and `@type` are meant to differ from `id` and `type`.
        let bare = Some(folded(key)).filter(|bare| !bare.is_empty() && !key.starts_with(['_', '@', '$']))?;
        let mut lacking = fields.iter().filter(|field| !self.exact.contains(field.name().as_str()));
        let field = lacking.find(|field| folded(field.name()) == bare)?;
        self.near.entry(field.name()).or_default().insert(key.into());
        Some(field.data_type())
    }

    /// The depth is the type's, so input cannot deepen the recursion.
    fn note_value(&mut self, scanner: &mut Scanner, data_type: &'a DataType) -> Result<(), Expected> {
        match data_type {
            DataType::Struct(fields) => self.note_object(scanner, fields, false),
            DataType::List(item) if scanner.eat(b'[') => {
                let start = scanner.at;
                while scanner.next_element(scanner.at == start)? {
                    self.note_value(scanner, item.data_type())?;
                }
                Ok(())
            }
            _ => scanner.skip_value(),
        }
    }
}
