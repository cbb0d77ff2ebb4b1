//! What a shell remembers, and the scripts that it makes of that.

use std::rc::Rc;

use anyhow::Result;
use trift_sql::{Draft, Position, SqlError};

use super::statements::Statement;
use crate::script::Script;

#[derive(Clone, Default)]
pub(super) struct Session {
    /// The job in use, with its whole script.
    job: Option<(String, Statement)>,
    pub(super) definitions: Vec<Statement>,
    /// They follow the definitions, as the planner refuses to `RESET` what an earlier view has seen.
    pub(super) settings: Vec<Statement>,
}

/// Statements as one script.
pub(super) struct Composed<'a> {
    pub(super) text: String,
    /// Each with its first line in the text.
    parts: Vec<(u64, &'a Statement)>,
}

impl Session {
    pub(super) fn job(&self) -> Option<&str> {
        self.job.as_ref().map(|(name, _)| name.as_str())
    }

    /// Takes a job's name and script.
    pub(super) fn set_job(&mut self, job: Option<(&str, &str)>) {
        self.job = job.map(|(name, sql)| {
            let source = Rc::new(Script { path: format!("job {name}").into(), sql: sql.into() });
            // Its last line may be a comment, which would swallow a `;`.
            let is_ended =
                sql.trim_end().ends_with(';') && sql.trim_end().lines().last().is_some_and(|it| !it.contains("--"));
            let text = if is_ended { sql.trim_end().into() } else { format!("{sql}\n;") };
            (name.into(), Statement { source, start: Position { line: 1, column: 1 }, text, tokens: Vec::new() })
        });
    }

    /// The job's script, the session's own statements, and `last`.
    pub(super) fn whole<'a>(&'a self, last: Option<&'a Statement>) -> Composed<'a> {
        Composed::of(
            self.job.iter().map(|(_, script)| script).chain(&self.definitions).chain(&self.settings).chain(last),
        )
    }

    /// For a processor that adds the job's script itself.
    pub(super) fn own<'a>(&'a self, last: &'a Statement) -> Composed<'a> {
        Composed::of(self.definitions.iter().chain(&self.settings).chain([last]))
    }

    /// Keeps the definitions that still plan, and gives the number of the others.
    pub(super) fn forget_what_no_longer_fits(&mut self) -> usize {
        let (former, settings) = (std::mem::take(&mut self.definitions), std::mem::take(&mut self.settings));
        let count = former.len();
        for definition in former {
            if self.whole(Some(&definition)).plan().is_ok() {
                self.definitions.push(definition);
            }
        }
        self.settings = settings;
        count - self.definitions.len()
    }

    /// Takes a definition out again, unless the rest needs it.
    pub(super) fn undefine(&mut self, name: &str) -> bool {
        let Some(place) = self.definitions.iter().rposition(|it| it.defines(name)) else { return false };
        let removed = self.definitions.remove(place);
        let is_gone = |draft: Draft| draft.definitions.iter().all(|defined| defined.name != name);
        let is_gone = self.whole(None).plan().is_ok_and(is_gone);
        if !is_gone {
            self.definitions.insert(place, removed);
        }
        is_gone
    }
}

impl<'a> Composed<'a> {
    fn of(statements: impl Iterator<Item = &'a Statement>) -> Self {
        let (mut composed, mut line) = (Self { text: String::new(), parts: Vec::new() }, 1);
        for statement in statements {
            composed.text.extend([&statement.text, "\n"]);
            composed.parts.push((line, statement));
            line += statement.text.matches('\n').count() as u64 + 1;
        }
        composed
    }

    pub(super) fn plan(&self) -> Result<Draft> {
        trift_sql::plan_draft(&self.text).map_err(|error| self.explain(error))
    }

    /// The statement that a position lies in, and the position in what that was typed as.
    fn locate(&self, Position { line, column }: Position) -> Option<(&Statement, Position)> {
        let (first, statement) = self.parts.iter().rfind(|(first, _)| *first <= line)?;
        let column = if line == *first { column + statement.start.column - 1 } else { column };
        Some((statement, Position { line: statement.start.line + line - first, column }))
    }

    fn explain(&self, error: SqlError) -> anyhow::Error {
        match self.locate(error.position) {
            Some((statement, position)) => statement.source.explain(&SqlError { position, ..error }),
            None => error.into(),
        }
    }

    /// For what a processor says of this script.
    pub(super) fn explain_refusal(&self, refusal: trift_client::Error) -> anyhow::Error {
        crate::script::sql_error(&refusal).map_or_else(|| refusal.into(), |error| self.explain(error))
    }

    /// What a notice says, if it is about the last statement.
    pub(super) fn own_notice<'n>(&self, notice: &'n str) -> Option<&'n str> {
        let (position, text) = leading_position(notice)?;
        (position.line >= self.parts.last()?.0).then_some(text)
    }
}

/// Of a text such as `line 1, column 2: the rest`.
pub(super) fn leading_position(text: &str) -> Option<(Position, &str)> {
    let (line, rest) = text.strip_prefix("line ")?.split_once(", column ")?;
    let (column, rest) = rest.split_once(": ")?;
    Some((Position { line: line.parse().ok()?, column: column.parse().ok()? }, rest))
}
