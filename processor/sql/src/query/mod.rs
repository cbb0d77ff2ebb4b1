//! From a query as written to a relational plan: names are resolved and types are checked, by Flink's rules.

mod aggregate;
mod bind;
mod correlation;
mod features;
mod from;
mod graph;
mod grouping;
mod navigation;
mod over;
mod pattern;
mod scope;
mod select;
mod set;
mod subquery;
mod window;

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

pub(crate) use self::bind::bind_scalar;
use self::scope::{Scope, Visible};
use crate::error::{Result, suggestion};
use crate::limits::{MAX_COLUMNS, MAX_EXPANDED_SIZE, MAX_PLAN_DEPTH};
use crate::plan::Position;
use crate::relation::{ColumnId, Expr, Relation, Sort, Step, prune, push_filters};
use crate::syntax::{Body, Name, Query};
use crate::table::Table;
use crate::types::SqlType;

/// A planned query.
#[derive(Clone, Debug)]
pub(crate) struct Rows {
    pub(crate) relation: Relation,
    /// Its results by name. Each is a plain column of the relation.
    pub(crate) columns: Vec<(String, Expr)>,
}

impl Rows {
    pub(crate) fn optimized(self) -> Self {
        let mut relation = push_filters(self.relation, Vec::new());
        prune(&mut relation, &self.columns.iter().filter_map(|(_, column)| column.as_column()).collect());
        Self { relation, ..self }
    }

    pub(crate) fn types(&self) -> Vec<(String, SqlType)> {
        self.columns.iter().map(|(name, column)| (name.clone(), column.ty.clone())).collect()
    }

    /// If its last step is a projection, the results as expressions of that step's input.
    fn without_projection(mut self) -> Self {
        let Step::Project(definitions) = &self.relation.step else { return self };
        let definition = |part: &Expr| {
            definitions.iter().find(|(id, _)| part.as_column() == Some(*id)).map(|(_, expr)| expr.clone())
        };
        self.columns.iter_mut().for_each(|(_, column)| column.replace(&definition));
        Self { relation: self.relation.inputs.remove(0), ..self }
    }

    /// `listed`, unless empty, has the columns' new names.
    fn renamed(mut self, listed: &[Name]) -> Result<Self> {
        let names = column_names(self.columns.iter().map(|(name, _)| name.as_str()).collect(), listed)?;
        self.columns.iter_mut().zip(names).for_each(|((name, _), new)| *name = new);
        Ok(self)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Definition {
    Table(Arc<Table>),
    /// Copied into each query that reads it.
    View(Arc<Rows>),
    /// Computed once, for its own sake and for all its readers.
    Materialized(Vec<(String, SqlType)>),
}

#[derive(Default)]
pub(crate) struct Planner {
    definitions: BTreeMap<String, Definition>,
    columns_made: Cell<usize>,
    expanded_size: Cell<usize>,
}

impl Planner {
    pub(crate) fn is_defined(&self, name: &str) -> bool {
        self.definitions.contains_key(name)
    }

    pub(crate) fn definitions(&self) -> impl Iterator<Item = (&String, &Definition)> {
        self.definitions.iter()
    }

    pub(crate) fn define(&mut self, name: &str, definition: Definition) {
        self.definitions.insert(name.into(), definition);
    }

    pub(crate) fn definition(&self, Name { text, position }: &Name) -> Result<&Definition> {
        let unknown = || position.error(format!("unknown table `{text}`{}", suggestion(text, self.definitions.keys())));
        self.definitions.get(text).ok_or_else(unknown)
    }

    /// A statement's own query, whose rows keep their order.
    pub(crate) fn plan(&self, query: &Query) -> Result<Rows> {
        Context { planner: self, with: None, outer: None }.sorted_query(query, true)
    }

    /// `columns`, unless empty, renames the result's.
    pub(crate) fn plan_view(&self, query: &Query, columns: &[Name]) -> Result<Rows> {
        Context { planner: self, with: None, outer: None }.query(query)?.renamed(columns)
    }

    fn new_id(&self) -> ColumnId {
        ColumnId(self.columns_made.replace(self.columns_made.get() + 1))
    }

    fn new_column(&self, ty: SqlType, position: Position) -> (ColumnId, Expr) {
        let id = self.new_id();
        (id, Expr::column(id, ty, position))
    }

    /// Every step is charged to the script's allowance as it is made, so growth is stopped early.
    fn step(&self, step: Step, inputs: Vec<Relation>, position: Position) -> Result<Relation> {
        let relation = Relation::new(step, inputs, position);
        if relation.depth > MAX_PLAN_DEPTH {
            return Err(
                position.error(format!("with its views expanded, a query may have {MAX_PLAN_DEPTH} steps at most"))
            );
        }
        self.charge(relation.own_size(), position).map(|()| relation)
    }

    fn copy(&self, relation: &Relation, position: Position) -> Result<Relation> {
        self.charge(relation.parts().map(Relation::own_size).sum(), position).map(|()| relation.clone())
    }

    fn charge(&self, size: usize, position: Position) -> Result<()> {
        self.expanded_size.set(self.expanded_size.get() + size);
        if self.expanded_size.get() > MAX_EXPANDED_SIZE {
            return Err(position.error(format!(
                "with its views expanded, a script may have {MAX_EXPANDED_SIZE} columns and expressions at most"
            )));
        }
        Ok(())
    }

    /// A relation of these expressions alone, and its new columns.
    fn project(&self, input: Relation, exprs: Vec<Expr>, position: Position) -> Result<(Relation, Vec<Expr>)> {
        let (ids, columns): (Vec<_>, _) =
            exprs.iter().map(|expr| self.new_column(expr.ty.clone(), expr.position)).unzip();
        Ok((self.step(Step::Project(ids.into_iter().zip(exprs).collect()), vec![input], position)?, columns))
    }

    fn named_project(&self, input: Relation, columns: Vec<(String, Expr)>, position: Position) -> Result<Rows> {
        let (names, exprs): (Vec<_>, _) = columns.into_iter().unzip();
        let (relation, columns) = self.project(input, exprs, position)?;
        Ok(Rows { relation, columns: names.into_iter().zip(columns).collect() })
    }
}

/// What a query can see besides its own FROM.
#[derive(Clone, Copy)]
struct Context<'a> {
    planner: &'a Planner,
    with: Option<&'a With<'a>>,
    outer: Option<&'a Scope<'a>>,
}

struct With<'a> {
    queries: BTreeMap<&'a str, Rows>,
    enclosing: Option<&'a With<'a>>,
}

impl Context<'_> {
    fn query(self, query: &Query) -> Result<Rows> {
        self.sorted_query(query, false)
    }

    /// Without `keeps_order`, ORDER BY matters only to a LIMIT.
    fn sorted_query(self, query: &Query, keeps_order: bool) -> Result<Rows> {
        let mut with = With { queries: BTreeMap::new(), enclosing: self.with };
        for (alias, named) in &query.with {
            let rows = Context { with: Some(&with), outer: None, ..self }.query(named)?.renamed(&alias.columns)?;
            if with.queries.insert(&alias.name.text, rows).is_some() {
                return Err(alias.name.position.error(format!("`{}` is listed twice", alias.name.text)));
            }
        }
        let context = Context { with: Some(&with), ..self };
        let (rows, order) = match &query.body {
            Body::Select(select) => context.select(select, &query.order)?,
            Body::Query(inner) if query.order.is_empty() => (context.sorted_query(inner, keeps_order)?, Vec::new()),
            body => {
                let rows = context.body(body)?;
                let order = context.order_of_results(&rows, &query.order)?;
                (rows, order)
            }
        };
        if rows.columns.len() > MAX_COLUMNS {
            return Err(query.position.error(format!("a query may have {MAX_COLUMNS} columns at most")));
        }
        self.ordered(rows, order, query, keeps_order)
    }

    fn ordered(self, rows: Rows, order: Vec<Sort>, query: &Query, keeps_order: bool) -> Result<Rows> {
        let position = order.first().map_or(query.position, |first| first.by.position);
        let places = query.offset + 1..=query.limit.map_or(u64::MAX, |limit| query.offset + limit);
        let relation = if places.is_empty() {
            rows.relation.filtered(vec![Expr::boolean(Some(false), position)])
        } else if places != (1..=u64::MAX) || keeps_order && !order.is_empty() {
            self.planner.step(
                Step::Rank { partition: Vec::new(), order, places, number: None },
                vec![rows.relation],
                position,
            )?
        } else {
            rows.relation
        };
        Ok(Rows { relation, ..rows })
    }

    fn body(self, body: &Body) -> Result<Rows> {
        match body {
            Body::Select(select) => Ok(self.select(select, &[])?.0),
            Body::Values(position, rows) => self.values(rows, *position),
            Body::Table(name) => self.named(name),
            Body::Query(query) => self.query(query),
            Body::Set(first, rest) => self.set_chain(first, rest),
        }
    }

    fn named(self, name: &Name) -> Result<Rows> {
        let (planner, position) = (self.planner, name.position);
        // Under new columns, as a query may read it twice.
        let copy = |rows: &Rows| {
            planner.named_project(planner.copy(&rows.relation, position)?, rows.columns.clone(), position)
        };
        let mut withs = std::iter::successors(self.with, |with| with.enclosing);
        if let Some(rows) = withs.find_map(|with| with.queries.get(name.text.as_str())) {
            return copy(rows);
        }
        let (table, types) = match planner.definition(name)? {
            Definition::View(rows) => return copy(rows),
            Definition::Materialized(types) => (None, types.clone()),
            Definition::Table(table) => (
                Some(table.clone()),
                table.columns.iter().map(|column| (column.name.clone(), column.ty.clone())).collect(),
            ),
        };
        let columns: Vec<_> = types.into_iter().map(|(name, ty)| (name, planner.new_column(ty, position).1)).collect();
        let ids = columns.iter().filter_map(|(_, column)| column.as_column()).zip(0..).collect();
        Ok(Rows {
            relation: planner.step(Step::Scan { name: name.clone(), table, columns: ids }, Vec::new(), position)?,
            columns,
        })
    }

    fn scope<'s>(self, columns: &'s [Visible]) -> Scope<'s>
    where
        Self: 's,
    {
        Scope { columns, outer: self.outer }
    }
}

/// As in Flink, a column without a name is `EXPR$n`, and a second `id` is `id0`.
fn column_names(own: Vec<&str>, listed: &[Name]) -> Result<Vec<String>> {
    let mut taken = HashSet::new();
    if let Some(first) = listed.first() {
        if listed.len() != own.len() {
            return Err(first.position.error(format!(
                "{} name(s) are listed for {} column(s)",
                listed.len(),
                own.len()
            )));
        }
        return match listed.iter().find(|name| !taken.insert(name.text.clone())) {
            Some(name) => Err(name.position.error(format!("`{}` is listed twice", name.text))),
            None => Ok(listed.iter().map(|name| name.text.clone()).collect()),
        };
    }
    let names = own.into_iter().enumerate().map(|(ordinal, name)| {
        let name = if name.is_empty() { format!("EXPR${ordinal}") } else { name.to_owned() };
        let mut variants = std::iter::once(name.clone()).chain((0..).map(|number| format!("{name}{number}")));
        variants.find(|variant| taken.insert(variant.clone())).unwrap_or_default()
    });
    Ok(names.collect())
}
