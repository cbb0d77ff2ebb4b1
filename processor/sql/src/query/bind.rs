//! Resolves an expression's names and checks its types.

use super::grouping::Groups;
use super::over::OverUse;
use super::scope::{Scope, Visible};
use super::subquery::Attachment;
use super::{Context, Planner, features};
use crate::error::Result;
use crate::relation::{Call, ColumnId, Expr, Relation, Sort};
use crate::scalar::Operation;
use crate::syntax::{Kind, Name, SortItem, Syntax, WindowSpec};
use crate::types::SqlType;

/// Where an expression stands, which decides what it may hold. Each allows all that those before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Clause {
    /// No subquery.
    Plain,
    /// Subqueries.
    Where,
    /// Aggregates.
    Having,
    /// OVER.
    Select,
}

/// Binds the expressions of one SELECT. A part that needs a step of its own is noted here, and stands as a column.
pub(super) struct Binder<'a> {
    pub(super) context: Context<'a>,
    pub(super) scope: Scope<'a>,
    /// The rows that have the scope's columns, if a subquery may read them again.
    pub(super) rows: Option<&'a Relation>,
    /// The SELECT's own, which hide the scope's columns outside of aggregates.
    pub(super) results: &'a [Visible],
    pub(super) groups: Option<&'a Groups>,
    pub(super) windows: &'a [(Name, WindowSpec)],
    pub(super) found: Found,
}

#[derive(Default)]
pub(super) struct Found {
    /// Those in the arguments of aggregates.
    pub(super) early_subqueries: Vec<Attachment>,
    pub(super) aggregates: Vec<(ColumnId, Call)>,
    pub(super) subqueries: Vec<Attachment>,
    pub(super) overs: Vec<OverUse>,
}

/// Binds an expression of a table's definition. `columns` has the name and the value of each one that it can see.
pub(crate) fn bind_scalar<'a>(
    syntax: &Syntax,
    table: &str,
    columns: impl Iterator<Item = (&'a str, Expr)>,
) -> Result<Expr> {
    let columns: Vec<_> = columns.map(|(name, value)| Visible::new(Some(table), name, value)).collect();
    Context { planner: &Planner::default(), with: None, outer: None }.plain(syntax, &columns)
}

impl<'a> Context<'a> {
    pub(super) fn binder(self, columns: &'a [Visible]) -> Binder<'a> {
        Binder {
            context: self,
            scope: self.scope(columns),
            rows: None,
            results: &[],
            groups: None,
            windows: &[],
            found: Found::default(),
        }
    }

    pub(super) fn plain(self, syntax: &Syntax, columns: &'a [Visible]) -> Result<Expr> {
        self.binder(columns).bind(syntax, Clause::Plain)
    }
}

impl Binder<'_> {
    pub(super) fn bind(&mut self, syntax: &Syntax, clause: Clause) -> Result<Expr> {
        let position = syntax.position;
        match &syntax.kind {
            Kind::Column(path) if clause == Clause::Select && !self.results.is_empty() => {
                let is_qualified = path.len() > 1 && self.scope.columns.iter().any(|column| column.is_in(&path[0]));
                Scope { columns: if is_qualified { &[] } else { self.results }, outer: Some(&self.scope) }.column(path)
            }
            Kind::Column(path) => self.scope.column(path),
            Kind::Operation(operation) => {
                let mut arguments = self.bind_all(&syntax.arguments, clause)?;
                if let Operation::Foreign(function, _) = operation {
                    arguments = features::packed(function, arguments, position)?;
                }
                Expr::apply(operation.clone(), arguments, position)
            }
            Kind::Aggregate(call) => self.aggregate(call, syntax, clause),
            Kind::Windowing(name) => match self.groups.filter(|_| clause >= Clause::Having) {
                Some(groups) => groups.describe(name, syntax, self),
                None => Err(position.error(format!("{name} does not belong here"))),
            },
            Kind::Subquery(_) | Kind::Exists(_) | Kind::InQuery(_) | Kind::AnyOfQuery(..)
                if clause == Clause::Plain =>
            {
                Err(position.unsupported("a subquery in this place"))
            }
            Kind::Subquery(query) => self.scalar_subquery(query),
            Kind::Exists(query) => self.exists(query),
            Kind::InQuery(query) => {
                let sought = self.bind_all(&syntax.arguments, clause)?;
                self.is_in(sought, query)
            }
            Kind::Pattern(_) => Err(position.error("this function belongs in MATCH_RECOGNIZE")),
            Kind::AnyOfQuery(comparison, query) => {
                let value = self.bind(&syntax.arguments[0], clause)?;
                self.compares_with_any(value, *comparison, query)
            }
            Kind::Named(_) | Kind::Table(_) => Err(position.error("expected an expression")),
        }
    }

    pub(super) fn bind_all(&mut self, list: &[Syntax], clause: Clause) -> Result<Vec<Expr>> {
        list.iter().map(|syntax| self.bind(syntax, clause)).collect()
    }

    pub(super) fn condition(&mut self, syntax: &Syntax, clause: Clause) -> Result<Expr> {
        let condition = self.bind(syntax, clause)?.typed(&SqlType::Boolean)?;
        match &condition.ty {
            SqlType::Boolean => Ok(condition),
            other => Err(syntax.position.error(format!("a condition must be BOOLEAN, not {other}"))),
        }
    }
}

pub(super) fn sort(by: Expr, item: &SortItem) -> Result<Sort> {
    let by = as_key(Expr { position: item.by.position, ..by }, "ordering")?;
    Ok(Sort { by, descending: item.descending, nulls_first: item.nulls_first })
}

/// Two equal maps can have their entries in different orders.
pub(super) fn as_key(key: Expr, purpose: &str) -> Result<Expr> {
    if key.ty.contains(|ty| matches!(ty, SqlType::Map(..))) {
        return Err(key.position.unsupported(format!("{purpose} by a value of type {}", key.ty)));
    }
    Ok(key)
}
