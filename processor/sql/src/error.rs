//! Building errors: positions, suggestions and allowances.

use std::cell::Cell;

use sqlparser::tokenizer::Location;

use crate::limits::MAX_PATTERNS;
use crate::plan::{Position, SqlError};

pub(crate) type Result<T, E = SqlError> = std::result::Result<T, E>;

impl Position {
    pub(crate) const START: Self = Self { line: 1, column: 1 };

    pub(crate) fn of(location: Location) -> Self {
        Self { line: location.line.max(1), column: location.column.max(1) }
    }

    pub(crate) fn error(self, message: impl Into<String>) -> SqlError {
        SqlError { position: self, message: message.into() }
    }

    pub(crate) fn unsupported(self, what: impl std::fmt::Display) -> SqlError {
        self.error(format!("{what} is not supported"))
    }
}

/// Counts things of which a script may have only so many.
#[derive(Debug)]
pub(crate) struct Allowance {
    what: &'static str,
    most: usize,
    used: Cell<usize>,
}

impl Allowance {
    pub(crate) fn new(what: &'static str, most: usize) -> Self {
        Self { what, most, used: Cell::new(0) }
    }

    pub(crate) fn patterns() -> Self {
        Self::new("regular expressions", MAX_PATTERNS)
    }

    pub(crate) fn take_one(&self, position: Position) -> Result<()> {
        self.used.set(self.used.get() + 1);
        if self.used.get() > self.most {
            return Err(position.error(format!("a script may have {} {} at most", self.most, self.what)));
        }
        Ok(())
    }
}

/// The end of a message that names the nearest candidate, or nothing when none is near.
pub fn suggestion<S: AsRef<str>>(wrong: &str, candidates: impl IntoIterator<Item = S>) -> String {
    // The distance is quadratic in the length, and nobody mistypes a longer name.
    const MAX_NAME_BYTES: usize = 100;
    if wrong.len() > MAX_NAME_BYTES {
        return String::new();
    }
    let lower = wrong.to_lowercase();
    candidates
        .into_iter()
        .filter(|candidate| candidate.as_ref().len() <= MAX_NAME_BYTES && candidate.as_ref() != wrong)
        .map(|candidate| (strsim::osa_distance(&lower, &candidate.as_ref().to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= (lower.len() / 3).min(3))
        .min_by_key(|(distance, _)| *distance)
        .map_or_else(String::new, |(_, nearest)| format!("; did you mean `{}`?", nearest.as_ref()))
}

/// What a script says that is accepted and ignored, and what its author should know.
#[derive(Default)]
pub(crate) struct Notices(Vec<(Position, String)>);

impl Notices {
    pub(crate) fn ignored(&mut self, position: Position, what: impl std::fmt::Display) {
        self.0.push((position, format!("{position}: {what} has no effect and is ignored")));
    }

    pub(crate) fn grows(&mut self, position: Position, what: &str) {
        let text = format!(
            "{position}: {what}, so its state grows without bound: set `table.exec.state.ttl` to let it expire"
        );
        if !self.0.iter().any(|(_, known)| *known == text) {
            self.0.push((position, text));
        }
    }

    pub(crate) fn in_script_order(mut self) -> Vec<String> {
        self.0.sort_by_key(|(position, _)| (position.line, position.column));
        self.0.into_iter().map(|(_, text)| text).collect()
    }
}
