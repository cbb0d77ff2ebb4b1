//! The specification's rules of schema resolution, as a question: can a reader read all that a writer may write?

use std::collections::HashSet;

use serde_json::Value;

use super::{Effort, Field, Name, Schema, Shape, Type, TypeId, split};

const MAX_OBSTACLES: usize = 20;
/// A longer path is shown by its end.
const MAX_PATH_STEPS: usize = 32;
/// A pair is remembered, so this also bounds memory.
const STEPS_PER_PAIR: usize = 64;
const STEPS_PER_LOOKUP: usize = 8;

/// Two types that must resolve, and how they were reached.
#[derive(Clone, Copy)]
struct Pair<'a> {
    reader: TypeId,
    writer: TypeId,
    parent: Option<usize>,
    /// Empty for a union's branch.
    step: &'a str,
}

struct Walk<'a> {
    reader: &'a Schema,
    writer: &'a Schema,
    effort: &'a mut Effort,
    pairs: Vec<Pair<'a>>,
    seen: HashSet<(TypeId, TypeId)>,
    obstacles: Vec<String>,
}

/// Why `reader` cannot read all that `writer` may have written. Empty if it can.
pub(in crate::registry) fn obstacles(
    reader: &Schema,
    writer: &Schema,
    effort: &mut Effort,
) -> Result<Vec<String>, String> {
    let mut walk = Walk { reader, writer, effort, pairs: Vec::new(), seen: HashSet::new(), obstacles: Vec::new() };
    walk.require(None, "", reader.root, writer.root)?;
    // A union's branch is chosen by looking no deeper than its name, so every pair that is reached must resolve.
    let mut next = 0;
    while next < walk.pairs.len() && walk.obstacles.len() < MAX_OBSTACLES {
        walk.examine(next)?;
        next += 1;
    }
    Ok(walk.obstacles)
}

impl<'a> Walk<'a> {
    fn require(&mut self, parent: Option<usize>, step: &'a str, reader: TypeId, writer: TypeId) -> Result<(), String> {
        if self.seen.insert((reader, writer)) {
            self.pairs.push(Pair { reader, writer, parent, step });
        }
        self.effort.spend(STEPS_PER_PAIR)
    }

    fn examine(&mut self, at: usize) -> Result<(), String> {
        let (pair, readers, writers) = (self.pairs[at], &self.reader.types, &self.writer.types);
        let (reader, writer) = (&readers[pair.reader], &writers[pair.writer]);
        match (&reader.shape, &writer.shape) {
            (_, Shape::Union(branches)) => {
                for branch in branches {
                    self.require(Some(at), "", pair.reader, *branch)?;
                }
            }
            (Shape::Union(branches), _) => {
                self.effort.spend(branches.len() * STEPS_PER_LOOKUP)?;
                match branches.iter().filter_map(|id| Some((likeness(&readers[*id], writer)?, *id))).min() {
                    Some((_, branch)) => self.require(Some(at), "", branch, pair.writer)?,
                    None => self.report(at, "", format!("is written as {writer}, which the reader's union lacks")),
                }
            }
            _ if likeness(reader, writer).is_none() => {
                self.report(at, "", format!("is written as {writer}, which cannot be read as {reader}"));
            }
            (Shape::Array(read), Shape::Array(written)) => self.require(Some(at), "[]", *read, *written)?,
            (Shape::Map(read), Shape::Map(written)) => self.require(Some(at), "{}", *read, *written)?,
            (Shape::Enum { symbols: known, has_default: false }, Shape::Enum { symbols, .. }) => {
                self.effort.spend((known.len() + symbols.len()) * STEPS_PER_LOOKUP)?;
                if let Some(symbol) = symbols.difference(known).next() {
                    self.report(
                        at,
                        "",
                        format!("may be {symbol}, and the reader has neither that nor a default symbol"),
                    );
                }
            }
            (Shape::Record(read), Shape::Record(written)) => {
                for (name, field) in read {
                    self.effort.spend((1 + field.aliases.len()) * STEPS_PER_LOOKUP)?;
                    match [name].into_iter().chain(&field.aliases).find_map(|name| written.get(name)) {
                        Some(source) => self.require(Some(at), name, field.of, source.of)?,
                        None => self.require_default(at, name, field)?,
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A schema with an unfit default is accepted, as by Confluent's registry, but no reader can rely on that default.
    fn require_default(&mut self, at: usize, name: &str, field: &Field) -> Result<(), String> {
        let problem = match &field.default {
            Some(default) if self.fits(default, field.of)? => return Ok(()),
            Some(_) => "is not written, and the reader's default is no value of its type",
            None => "is not written, and the reader has no default for it",
        };
        self.report(at, name, problem.to_owned());
        Ok(())
    }

    fn fits(&mut self, value: &Value, of: TypeId) -> Result<bool, String> {
        self.effort.spend(STEPS_PER_LOOKUP + value.as_str().map_or(0, str::len))?;
        let (is_bytes, types) = (|text: &str| text.chars().all(|it| it <= '\u{ff}'), &self.reader.types);
        Ok(match (&types[of].shape, value) {
            (Shape::Primitive("null"), Value::Null)
            | (Shape::Primitive("boolean"), Value::Bool(_))
            | (Shape::Primitive("float" | "double"), Value::Number(_))
            | (Shape::Primitive("string"), Value::String(_)) => true,
            (Shape::Primitive("float" | "double"), Value::String(text)) => text.parse::<f64>().is_ok(),
            (Shape::Primitive("int"), _) => value.as_i64().is_some_and(|number| i32::try_from(number).is_ok()),
            (Shape::Primitive("long"), _) => value.is_i64(),
            (Shape::Primitive("bytes"), Value::String(text)) => is_bytes(text),
            (Shape::Fixed(size), Value::String(text)) => is_bytes(text) && text.chars().count() as u64 == *size,
            (Shape::Enum { symbols, .. }, Value::String(symbol)) => symbols.contains(symbol),
            (Shape::Array(of), Value::Array(items)) => !self.any_is(false, items.iter().map(|it| (it, *of)))?,
            (Shape::Map(of), Value::Object(entries)) => !self.any_is(false, entries.values().map(|it| (it, *of)))?,
            (Shape::Union(branches), _) => self.any_is(true, branches.iter().map(|of| (value, *of)))?,
            (Shape::Record(fields), Value::Object(given)) => {
                self.effort.spend(fields.len() * STEPS_PER_LOOKUP)?;
                fields.iter().all(|(name, field)| field.default.is_some() || given.contains_key(name))
                    && !self.any_is(false, fields.iter().filter_map(|(name, it)| Some((given.get(name)?, it.of))))?
            }
            _ => false,
        })
    }

    /// Whether `fits` gives `verdict` for any of the values.
    fn any_is<'v>(&mut self, verdict: bool, values: impl Iterator<Item = (&'v Value, TypeId)>) -> Result<bool, String> {
        for (value, of) in values {
            if self.fits(value, of)? == verdict {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn report(&mut self, at: usize, field: &str, problem: String) {
        if self.obstacles.len() == MAX_OBSTACLES {
            return;
        }
        let ancestry = std::iter::successors(Some(&self.pairs[at]), |pair| pair.parent.map(|up| &self.pairs[up]));
        let steps = [field].into_iter().chain(ancestry.map(|pair| pair.step)).filter(|step| !step.is_empty());
        let mut path = String::new();
        for step in steps.take(MAX_PATH_STEPS) {
            let joint = if path.is_empty() || path.starts_with(['[', '{']) { "" } else { "." };
            path = format!("{step}{joint}{path}");
        }
        self.obstacles.push(if path.is_empty() {
            format!("the value {problem}")
        } else {
            format!("`{path}` {problem}")
        });
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    Same,
    /// By promotion, by an alias, or in another namespace.
    Near,
}

/// Whether two types that are not unions match, whatever is inside them.
fn likeness(reader: &Type, writer: &Type) -> Option<Likeness> {
    let sizes_differ = matches!((&reader.shape, &writer.shape), (Shape::Fixed(a), Shape::Fixed(b)) if a != b);
    if sizes_differ || reader.decimal.zip(writer.decimal).is_some_and(|(read, written)| read != written) {
        return None;
    }
    match (writer.kind(), reader.kind()) {
        ("int", "long" | "float" | "double")
        | ("long", "float" | "double")
        | ("float", "double")
        | ("string", "bytes")
        | ("bytes", "string") => Some(Likeness::Near),
        (written, read) if written != read => None,
        _ => match (&reader.name, &writer.name) {
            (Some(read), Some(written)) if read.full != written.full => {
                answers_to(read, &written.full).then_some(Likeness::Near)
            }
            _ => Some(Likeness::Same),
        },
    }
}

fn answers_to(name: &Name, other: &str) -> bool {
    let ((space, short), (other_space, other_short)) = (split(&name.full), split(other));
    short == other_short || name.aliases.contains(other) || (space == other_space && name.aliases.contains(other_short))
}
