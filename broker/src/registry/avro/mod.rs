//! Avro schemas: whether one is valid, how it is written down, and whether it reads what another wrote.
//!
//! Schemas come from the network, so nothing here recurses deeper than their JSON, and all work is counted.
//! `apache-avro` will not do: its parser can panic on references and copies a type for each alias, and its checker
//! neither looks into a type that is mentioned by name nor knows a type's aliases.

#[cfg(test)]
mod fuzzing;
mod parser;
mod resolution;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

pub(super) use parser::Parser;
pub(super) use resolution::obstacles;
use serde_json::Value;

/// A step is about the work of parsing one byte.
const STEPS_PER_REQUEST: usize = 64 << 20;

/// What one request may still spend on parsing and comparing.
pub(super) struct Effort(usize);

impl Default for Effort {
    fn default() -> Self {
        Self(STEPS_PER_REQUEST)
    }
}

impl Effort {
    fn spend(&mut self, steps: usize) -> Result<(), String> {
        let advice = "it takes too much work to check: simplify it, or compare it with fewer versions";
        self.0 = self.0.checked_sub(steps).ok_or(advice)?;
        Ok(())
    }
}

/// A type's place in its schema's list. Types refer to each other by it, so they can form cycles.
type TypeId = usize;

pub(super) struct Schema {
    types: Vec<Type>,
    root: TypeId,
}

struct Type {
    shape: Shape,
    name: Option<Name>,
    /// Precision and scale. No other logical type takes part in resolution.
    decimal: Option<(u64, u64)>,
}

enum Shape {
    Primitive(&'static str),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(BTreeMap<String, Field>),
    Enum { symbols: BTreeSet<String>, has_default: bool },
    Fixed(u64),
}

struct Name {
    full: String,
    /// As they were written: one without a dot is in the type's own namespace.
    aliases: BTreeSet<String>,
}

struct Field {
    of: TypeId,
    aliases: Vec<String>,
    default: Option<Value>,
}

/// The namespace, which may be empty, and the name within it.
fn split(full: &str) -> (&str, &str) {
    full.rsplit_once('.').unwrap_or(("", full))
}

impl Type {
    fn kind(&self) -> &'static str {
        match self.shape {
            Shape::Primitive(name) => name,
            Shape::Array(_) => "array",
            Shape::Map(_) => "map",
            Shape::Union(_) => "union",
            Shape::Record(_) => "record",
            Shape::Enum { .. } => "enum",
            Shape::Fixed(_) => "fixed",
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.kind())?;
        if let Shape::Fixed(size) = self.shape {
            write!(formatter, "({size})")?;
        }
        if let Some(name) = &self.name {
            write!(formatter, " {}", name.full)?;
        }
        self.decimal.map_or(Ok(()), |(precision, scale)| write!(formatter, " as decimal({precision}, {scale})"))
    }
}
