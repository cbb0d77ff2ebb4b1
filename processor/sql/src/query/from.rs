//! FROM: tables, subqueries, UNNEST and joins.

use trift_dataflow::JoinKind;

use super::bind::Clause;
use super::scope::Visible;
use super::{Context, Rows, column_names};
use crate::error::Result;
use crate::plan::Position;
use crate::relation::{AsOf, Expr, Relation, Step, push_filters};
use crate::scalar::{Comparison, Operation, Operator, Planned};
use crate::syntax::{self, Alias, Factor, From, Join, JoinOn, Name, Query, Syntax};
use crate::types::SqlType;

/// Some tables of a FROM, joined.
pub(super) type Tables = (Relation, Vec<Visible>);

impl Context<'_> {
    pub(super) fn from(self, from: &From) -> Result<Tables> {
        if let Some(time) = &from.first.as_of {
            return Err(time.position.error("FOR SYSTEM_TIME AS OF belongs on the right side of a join"));
        }
        from.joins.iter().try_fold(self.factor(&from.first)?, |left, join| self.join(left, join))
    }

    pub(super) fn single_row(self, position: Position) -> Result<Tables> {
        Ok((self.planner.step(Step::SingleRow, Vec::new(), position)?, Vec::new()))
    }

    pub(super) fn factor(self, factor: &Factor) -> Result<Tables> {
        let alias = factor.alias.as_ref();
        match &factor.rows {
            syntax::Rows::Named(name) => aliased(self.named(name)?, alias, Some(name)),
            syntax::Rows::Query { query, .. } => aliased(self.query(query)?, alias, None),
            syntax::Rows::Windowed(call) => aliased(self.windowed(call)?, alias, None),
            syntax::Rows::Graph(name, arguments) => aliased(self.graph(name, arguments, factor.position)?, alias, None),
            syntax::Rows::Matched(input, clause) => aliased(self.matched(input, clause)?, alias, None),
            syntax::Rows::Joined(from) if alias.is_none() => self.from(from),
            syntax::Rows::Joined(_) => Err(factor.position.unsupported("an alias for a join")),
            syntax::Rows::Unnest { .. } => self.unnest(self.single_row(factor.position)?, factor, false),
        }
    }

    /// `VALUES (1, 2), (3, 4)` is `UNNEST(ARRAY[ROW(1, 2), ROW(3, 4)])`.
    pub(super) fn values(self, rows: &[Vec<Syntax>], position: Position) -> Result<Rows> {
        let row = |fields: &Vec<Syntax>| {
            Expr::apply(Operator::Row, self.binder(&[]).bind_all(fields, Clause::Plain)?, position)
        };
        let array = Expr::apply(Operator::Array, rows.iter().map(row).collect::<Result<_>>()?, position)?;
        self.elements(self.single_row(position)?.0, array, "", false)
    }

    fn unnest(self, (left, mut columns): Tables, factor: &Factor, outer: bool) -> Result<Tables> {
        let syntax::Rows::Unnest { collection, with_ordinality } = &factor.rows else { return Ok((left, columns)) };
        let (mut collection, alias) = (self.plain(collection, &columns)?, factor.alias.as_ref());
        if !matches!(collection.ty, SqlType::Array(_) | SqlType::Map(..)) {
            return Err(collection.position.error(format!("UNNEST takes an ARRAY or a MAP, not {}", collection.ty)));
        }
        if *with_ordinality {
            collection = Expr::apply(Operation::Planned(Planned::Numbered), vec![collection], factor.position)?;
        }
        let own_name = alias.map_or("", |alias| &alias.name.text);
        // A MULTISET is a map to counts. It is told from other maps by having one name listed, and not two.
        let is_multiset = matches!(&collection.ty, SqlType::Map(_, count) if **count == SqlType::Int)
            && alias.is_some_and(|alias| alias.columns.len() == 1);
        let mut rows = self.elements(left, collection, own_name, outer)?;
        if is_multiset {
            let count = rows.columns.remove(1).1.cast(&SqlType::BigInt)?;
            let copies = Expr::apply(Operation::Planned(Planned::Copies), vec![count], factor.position)?;
            rows.relation = self.elements(rows.relation, copies, "", outer)?.relation;
        }
        let (relation, added) = aliased(rows, alias, None)?;
        check_table_names(&columns, &added, factor.position)?;
        columns.extend(added);
        Ok((relation, columns))
    }

    /// The columns are only those of the elements.
    fn elements(self, input: Relation, collection: Expr, own_name: &str, outer: bool) -> Result<Rows> {
        let parts: Vec<(&str, &SqlType)> = match collection.ty.parts()[..] {
            [key, value] => vec![("KEY", key), ("VALUE", value)],
            [SqlType::Row(fields)] => fields.iter().map(|(name, ty)| (name.as_str(), ty)).collect(),
            ref element => element.iter().map(|ty| (own_name, *ty)).collect(),
        };
        let (names, position) =
            (column_names(parts.iter().map(|(name, _)| *name).collect(), &[])?, collection.position);
        let elements: Vec<_> = parts.into_iter().map(|(_, ty)| (self.planner.new_id(), ty.clone())).collect();
        let columns =
            names.into_iter().zip(elements.iter().map(|(id, ty)| Expr::column(*id, ty.clone(), position))).collect();
        Ok(Rows {
            relation: self.planner.step(Step::Unnest { collection, elements, outer }, vec![input], position)?,
            columns,
        })
    }

    fn join(self, (left, columns): Tables, join: &Join) -> Result<Tables> {
        let (factor, kind, position) = (&join.right, join.kind, join.position);
        let is_dependent =
            matches!(factor.rows, syntax::Rows::Unnest { .. } | syntax::Rows::Query { is_lateral: true, .. });
        if (is_dependent || factor.as_of.is_some()) && !matches!(kind, JoinKind::Inner | JoinKind::Left) {
            return Err(position.error("a join with UNNEST, LATERAL or FOR SYSTEM_TIME must be an inner or a left one"));
        } else if is_dependent && (factor.as_of.is_some() || matches!(join.on, JoinOn::Using(_) | JoinOn::Natural)) {
            return Err(position.unsupported("USING, NATURAL or FOR SYSTEM_TIME with UNNEST or LATERAL"));
        }
        let (right, added) = match &factor.rows {
            syntax::Rows::Unnest { .. } => {
                let (relation, mut columns) = self.unnest((left, columns), factor, kind == JoinKind::Left)?;
                let conditions = self.join_conditions(join, &mut columns, 0)?;
                if kind == JoinKind::Left && !conditions.is_empty() {
                    return Err(factor
                        .position
                        .error("this join with UNNEST is not supported: use CROSS JOIN, or LEFT JOIN ... ON TRUE"));
                }
                return Ok((relation.filtered(conditions), columns));
            }
            syntax::Rows::Query { query, is_lateral: true } => return self.lateral_join((left, columns), join, query),
            _ => self.factor(factor)?,
        };
        let time = factor.as_of.as_ref().map(|time| self.plain(time, &columns)).transpose()?;
        let right = if time.is_some() { push_filters(right, Vec::new()) } else { right };
        let as_of = time.map(|time| Box::new(AsOf { time, version: version_of(&right) }));
        self.joined([(left, columns), (right, added)], join, (kind, Vec::new(), as_of))
    }

    fn joined(
        self,
        [(left, mut columns), (right, added)]: [Tables; 2],
        join: &Join,
        (kind, mut conditions, as_of): (JoinKind, Vec<Expr>, Option<Box<AsOf>>),
    ) -> Result<Tables> {
        check_table_names(&columns, &added, join.right.position)?;
        let left_count = columns.len();
        columns.extend(added);
        let mut subqueries = Vec::new();
        if let JoinOn::Condition(on) = &join.on {
            let mut binder = self.binder(&columns);
            conditions.extend(binder.condition(on, Clause::Where)?.into_conjuncts());
            subqueries = binder.found.subqueries;
        } else {
            conditions.extend(self.join_conditions(join, &mut columns, left_count)?);
        }
        let step = Step::Join { kind, conditions, as_of };
        Ok((self.planner.join_with_subqueries(step, vec![left, right], subqueries, join.position)?, columns))
    }

    fn lateral_join(self, (left, mut columns): Tables, join: &Join, query: &Query) -> Result<Tables> {
        let mut rows = Context { outer: Some(&self.scope(&columns)), ..self }.query(query)?;
        let (is_unconditional, alias) = (self.join_is_unconditional(join), join.right.alias.as_ref());
        // A SELECT without FROM only names expressions of the left side, which needs no join.
        if is_unconditional && rows.relation.depth == 2 && matches!(rows.relation.inputs[0].step, Step::SingleRow) {
            rows = rows.without_projection();
        }
        if is_unconditional && matches!(rows.relation.step, Step::SingleRow) {
            let (_, added) = aliased(rows, alias, None)?;
            check_table_names(&columns, &added, join.right.position)?;
            columns.extend(added);
            return self.computed((left, columns), join.position);
        }
        let (rows, conditions, is_total) = self.lateral(&left, rows, is_unconditional)?;
        let kind = if is_total { JoinKind::Left } else { join.kind };
        let tables = self.joined([(left, columns), aliased(rows, alias, None)?], join, (kind, conditions, None))?;
        if is_total { self.computed(tables, join.position) } else { Ok(tables) }
    }

    /// Computes the columns that are expressions now, as a later outer join must pad them too.
    fn computed(self, (relation, mut columns): Tables, position: Position) -> Result<Tables> {
        let (present, mut definitions) = (relation.column_set(), std::collections::BTreeMap::new());
        for Visible { value, .. } in &mut columns {
            let id = value.as_column().filter(|id| present.contains(id)).unwrap_or_else(|| self.planner.new_id());
            let column = Expr::column(id, value.ty.clone(), value.position);
            definitions.insert(id, std::mem::replace(value, column));
        }
        Ok((self.planner.step(Step::Project(definitions.into_iter().collect()), vec![relation], position)?, columns))
    }

    fn join_is_unconditional(self, join: &Join) -> bool {
        match &join.on {
            JoinOn::Condition(on) => self.plain(on, &[]).is_ok_and(|on| on.into_conjuncts().is_empty()),
            on => matches!(on, JoinOn::Always),
        }
    }

    /// USING and NATURAL also put one column in front for each pair that they join on.
    fn join_conditions(self, join: &Join, columns: &mut Vec<Visible>, left_count: usize) -> Result<Vec<Expr>> {
        let (left, right) = columns.split_at(left_count);
        let names: Vec<_> = match &join.on {
            JoinOn::Always => return Ok(Vec::new()),
            JoinOn::Condition(on) => return Ok(self.binder(columns).condition(on, Clause::Plain)?.into_conjuncts()),
            JoinOn::Using(names) => names.clone(),
            JoinOn::Natural => {
                let shared = left
                    .iter()
                    .filter(|column| !column.is_merged && right.iter().any(|other| other.name == column.name));
                shared.map(|column| Name { text: column.name.clone(), position: join.position }).collect()
            }
        };
        let (mut conditions, mut merged) = (Vec::new(), Vec::new());
        for name in &names {
            let find = |side| Context { outer: None, ..self }.scope(side).column(std::slice::from_ref(name));
            let (left, right) = (find(left)?, find(right)?);
            conditions.push(left.clone().compare(Comparison::Equal, right.clone())?);
            let value = match join.kind {
                JoinKind::Right => right,
                JoinKind::Full => Expr::function("COALESCE", vec![left, right], name.position)?,
                _ => left,
            };
            merged.push(Visible::new(None, &name.text, value));
        }
        columns.iter_mut().for_each(|column| column.is_merged |= names.iter().any(|name| name.text == column.name));
        columns.splice(..0, merged);
        Ok(conditions)
    }
}

fn aliased(rows: Rows, alias: Option<&Alias>, own_name: Option<&Name>) -> Result<Tables> {
    let rows = rows.renamed(alias.map_or(&[], |alias| &alias.columns))?;
    let columns = Visible::of(&rows, alias.map(|alias| &alias.name).or(own_name).map(|name| name.text.as_str()));
    Ok((rows.relation, columns))
}

fn check_table_names(left: &[Visible], right: &[Visible], position: Position) -> Result<()> {
    let taken: std::collections::HashSet<_> = left.iter().filter_map(|column| column.table.as_ref()).collect();
    match right.iter().filter_map(|column| column.table.as_ref()).find(|table| taken.contains(table)) {
        Some(table) => Err(position.error(format!("two tables of this FROM are named `{table}`"))),
        None => Ok(()),
    }
}

/// The key and the time of a table that declares both, or of a query that keeps each key's latest row.
fn version_of(relation: &Relation) -> Option<(Vec<Expr>, Expr)> {
    match &relation.step {
        Step::Scan { table: Some(table), columns, .. } if !table.primary_key.is_empty() => {
            let column =
                |place: usize| Expr::column(columns[place].0, table.columns[place].ty.clone(), relation.position);
            Some((table.primary_key.iter().copied().map(column).collect(), column(table.watermark.as_ref()?.column)))
        }
        Step::Rank { partition, order, places, .. } if *places == (1..=1) => match &order[..] {
            [latest] if latest.descending => Some((partition.clone(), latest.by.clone())),
            _ => None,
        },
        Step::Project(columns) => {
            let copy = |inner: Expr| {
                columns
                    .iter()
                    .find(|(_, expr)| *expr == inner)
                    .map(|(id, _)| Expr::column(*id, inner.ty, inner.position))
            };
            let (key, time) = version_of(&relation.inputs[0])?;
            Some((key.into_iter().map(copy).collect::<Option<_>>()?, copy(time)?))
        }
        _ => None,
    }
}
