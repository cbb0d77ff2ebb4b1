//! What an editor or a shell needs of a script besides its plan.

use crate::error::Result;
use crate::plan::{Plan, Position};
use crate::query::{Definition, Rows};
use crate::relation::{Sort, Step};
use crate::table::{Origin, Table};
use crate::types::SqlType;

/// The view that a final `SELECT` becomes.
pub(crate) const QUERY_VIEW: &str = "(query)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Job,
    Draft,
    Query,
}

#[derive(Debug)]
pub struct Draft {
    pub plan: Plan,
    /// By name. A query lists none.
    pub definitions: Vec<Defined>,
    /// The `ORDER BY` of a final `SELECT`. A view has no order, so its reader must sort.
    pub order: Vec<SortKey>,
    /// Where the statements are that write to a table, which a query does not run.
    pub left_out: Vec<Position>,
}

#[derive(Debug)]
pub struct Defined {
    pub name: String,
    /// `table`, `view` or `materialized view`.
    pub kind: &'static str,
    pub columns: Vec<DefinedColumn>,
}

#[derive(Debug)]
pub struct DefinedColumn {
    pub name: String,
    pub ty: String,
    /// Such as `primary key` and `event time`.
    pub traits: Vec<&'static str>,
}

#[derive(Debug)]
pub struct SortKey {
    pub column: String,
    pub descending: bool,
    pub nulls_first: bool,
}

pub(crate) fn describe((name, definition): (&String, &Definition)) -> Defined {
    let plain =
        |(name, ty): &(String, SqlType)| DefinedColumn { name: name.clone(), ty: ty.to_string(), traits: vec![] };
    let (kind, columns) = match definition {
        Definition::Table(table) => ("table", columns_of(table)),
        Definition::View(rows) => ("view", rows.types().iter().map(plain).collect()),
        Definition::Materialized(types) => ("materialized view", types.iter().map(plain).collect()),
    };
    Defined { name: name.clone(), kind, columns }
}

fn columns_of(table: &Table) -> Vec<DefinedColumn> {
    let columns = table.columns.iter().enumerate().map(|(place, column)| {
        let traits = [
            ("primary key", table.primary_key.contains(&place)),
            ("not null", column.not_null),
            ("event time", table.watermark.as_ref().is_some_and(|watermark| watermark.column == place)),
            ("metadata", matches!(column.origin, Origin::Metadata { .. })),
            ("computed", matches!(column.origin, Origin::Computed(_))),
        ];
        let traits = traits.into_iter().filter_map(|(name, holds)| holds.then_some(name)).collect();
        DefinedColumn { name: column.name.clone(), ty: column.ty.to_string(), traits }
    });
    columns.collect()
}

/// The rows keep their sorting step only if a `LIMIT` or an `OFFSET` needs it.
pub(crate) fn take_order(mut rows: Rows) -> Result<(Rows, Vec<SortKey>)> {
    let Step::Rank { order, places, .. } = &rows.relation.step else { return Ok((rows, Vec::new())) };
    let key = |sort: &Sort| {
        let selected = rows.columns.iter().find(|(_, column)| column.as_column() == sort.by.as_column());
        let unselected = || sort.by.position.error("a live result is sorted only by what it shows: select this too");
        let column = selected.ok_or_else(unselected)?.0.clone();
        Ok(SortKey { column, descending: sort.descending, nulls_first: sort.nulls_first })
    };
    let order = order.iter().map(key).collect::<Result<_>>()?;
    if *places == (1..=u64::MAX) {
        rows.relation = rows.relation.inputs.remove(0);
    }
    Ok((rows, order))
}
