//! Takes a script's statements in order, and collects what it is to produce.

use std::collections::HashSet;
use std::sync::Arc;

use crate::code::Needs;
use crate::draft::{Draft, Purpose, QUERY_VIEW, SortKey, describe, take_order};
use crate::error::{Notices, Result, suggestion};
use crate::explain::explain;
use crate::limits::{MAX_EXPLANATIONS, MAX_OUTPUTS};
use crate::lower::{Destination, Lowered, Output, lower};
use crate::operator::Operator;
use crate::plan::{JobSettings, Plan, Position, Target};
use crate::query::{Definition, Planner, Rows};
use crate::syntax::{self, ColumnDefinition, ColumnKind, CreateTable, CreateView, Insert, Name, Query, Statement};
use crate::table::Table;
use crate::types::SqlType;

pub(crate) fn plan(text: &str, target: Target, purpose: Purpose, only: Option<&[String]>) -> Result<Draft> {
    let mut notices = Notices::default();
    let mut parsed = syntax::parse(text, &mut notices)?;
    let mut settings = JobSettings::default();
    for statement in &parsed.statements {
        if let Statement::Set(property) = statement {
            settings.set(property, target, &mut notices)?;
        }
    }
    let mut script = Script {
        target,
        purpose,
        settings,
        planner: Planner::default(),
        outputs: Vec::new(),
        notices,
        explanations: Vec::new(),
        needs: Needs { functions: parsed.functions, ..Needs::default() },
    };
    let last = parsed.statements.pop_if(|last| purpose != Purpose::Job && matches!(last, Statement::Select(_)));
    parsed.statements.into_iter().try_for_each(|statement| script.statement(statement))?;
    let left_out = match purpose {
        Purpose::Query => {
            let written = script.outputs.extract_if(.., |output| output.destination.read_as().is_none());
            written.map(|output| output.position).collect()
        }
        _ => Vec::new(),
    };
    let order = match last {
        Some(Statement::Select(query)) => script.final_query(&query)?,
        _ if purpose == Purpose::Query => return Err(parsed.end.error("a query's script must end in a SELECT")),
        _ => Vec::new(),
    };
    let Script { settings, outputs, mut notices, explanations, planner, mut needs, .. } = script;
    if target == Target::Cluster
        && purpose == Purpose::Job
        && outputs.iter().all(|output| matches!(output.destination, Destination::Operator(_)))
    {
        return Err(Position::START.error("the script has no output: add an INSERT INTO or a CREATE MATERIALIZED VIEW"));
    }
    let Lowered { varies, graph, sources, sinks, outputs, operators, places, algorithms, growing } =
        lower(outputs, target, &settings, only)?;
    if target == Target::Cluster && purpose != Purpose::Query && settings.state_ttl.is_none() {
        growing.into_iter().for_each(|(_, position, what)| notices.grows(position, what));
    }
    let (graph, notices, canonical_text) = (Arc::new(graph), notices.in_script_order(), parsed.canonical_text);
    needs.algorithms = algorithms;
    let is_repeatable = !varies && needs.functions.is_empty() && needs.operators.is_empty();
    let plan = Plan {
        is_repeatable,
        graph,
        sources,
        sinks,
        outputs,
        operators,
        needs,
        places,
        settings,
        notices,
        explanations,
        canonical_text,
    };
    let definitions = planner.definitions().filter(|_| purpose == Purpose::Draft).map(describe).collect();
    Ok(Draft { plan, definitions, order, left_out })
}

struct Script {
    target: Target,
    purpose: Purpose,
    settings: JobSettings,
    planner: Planner,
    outputs: Vec<Output>,
    notices: Notices,
    explanations: Vec<String>,
    needs: Needs,
}

impl Script {
    fn statement(&mut self, statement: Statement) -> Result<()> {
        match statement {
            Statement::CreateTable(table) => self.create_table(*table),
            Statement::CreateView(view) => self.create_view(view),
            Statement::CreateOperator(operator) => self.create_operator(&operator),
            Statement::Insert(insert) => self.insert(insert),
            Statement::Select(query) if self.purpose != Purpose::Job => {
                Err(query.position.error("only the last statement may be a bare SELECT"))
            }
            Statement::Select(query) if self.target == Target::Cluster => Err(query.position.error(
                "a bare SELECT has nowhere to go in a deployed job: put CREATE MATERIALIZED VIEW name AS or INSERT INTO \
                 table before it",
            )),
            Statement::Select(query) => self.select(query),
            Statement::Explain(statements) => self.explain(statements),
            Statement::Set(_) => Ok(()),
        }
    }

    /// Lowers the statements together with the materialized views that they may read, and runs none of them.
    fn explain(&mut self, statements: Vec<Statement>) -> Result<()> {
        let before = self.outputs.len();
        for statement in statements {
            if let Statement::Select(query) = statement { self.select(query) } else { self.statement(statement) }?;
        }
        let explained = self.outputs.split_off(before);
        if let Some(first) = explained.first().filter(|_| self.explanations.len() == MAX_EXPLANATIONS) {
            return Err(first.position.error(format!("a script may have {MAX_EXPLANATIONS} EXPLAINs at most")));
        }
        let read = self.outputs.iter().filter(|output| output.destination.read_as().is_some());
        let view_count = read.clone().filter(|output| matches!(output.destination, Destination::View(_))).count();
        let outputs = read.cloned().chain(explained).collect();
        let lowered = lower(outputs, self.target, &self.settings, None)?;
        self.explanations.push(explain(&lowered, lowered.outputs[view_count..].iter().map(|output| output.node)));
        Ok(())
    }

    fn is_new(&self, name: &Name, if_not_exists: bool) -> Result<bool> {
        match self.planner.is_defined(&name.text) {
            true if !if_not_exists => Err(name.position.error(format!("`{}` already exists", name.text))),
            defined => Ok(!defined),
        }
    }

    fn create_table(&mut self, mut definition: CreateTable) -> Result<()> {
        if !self.is_new(&definition.name, definition.if_not_exists)? {
            return Ok(());
        }
        let (name, position) = (definition.name.clone(), definition.position);
        let filling =
            definition.query.take().map(|query| self.take_columns_from(query, &mut definition)).transpose()?;
        let table = Arc::new(Table::new(definition, &mut self.notices)?);
        self.planner.define(&name.text, Definition::Table(table.clone()));
        filling.map_or(Ok(()), |plan| self.write(plan, &table, &[], false, position))
    }

    fn take_columns_from(&self, query: Query, definition: &mut CreateTable) -> Result<Rows> {
        if let Some(column) = definition.columns.first() {
            return Err(column.name.position.unsupported("declaring a column in CREATE TABLE ... AS"));
        }
        let position = query.position;
        let plan = self.planner.plan(&query)?;
        check_storable(&plan, position)?;
        definition.columns.extend(plan.types().into_iter().map(|(text, ty)| ColumnDefinition {
            name: Name { text, position },
            kind: ColumnKind::Physical { ty, length: None, not_null: false },
        }));
        Ok(plan)
    }

    fn create_view(&mut self, view: CreateView) -> Result<()> {
        if !self.is_new(&view.name, view.if_not_exists)? {
            return Ok(());
        }
        let (name, position) = (view.name.text, view.query.position);
        let plan = self.planner.plan_view(&view.query, &view.columns)?;
        if view.materialized && self.target == Target::Cluster && self.purpose != Purpose::Query {
            check_storable(&plan, position)?;
            self.planner.define(&name, Definition::Materialized(plan.types()));
            return self.add_output(plan, Destination::View(name), position);
        }
        self.planner.define(&name, Definition::View(Arc::new(plan)));
        Ok(())
    }

    fn create_operator(&mut self, definition: &CreateTable) -> Result<()> {
        let position = definition.position;
        self.is_new(&definition.name, false)?;
        let query = definition.query.as_ref().ok_or_else(|| position.error("an operator needs AS and a query"))?;
        let input = self.planner.plan(query)?;
        check_storable(&input, position)?;
        let operator = Operator::new(definition, &input.types())?;
        self.planner.define(&operator.name, Definition::Materialized(operator.columns.clone()));
        self.needs.has_iterating_operator |= operator.iterates;
        self.needs.operators.push((operator.name.clone(), position, operator.slot.clone()));
        self.add_output(input, Destination::Operator(Arc::new(operator)), position)
    }

    fn select(&mut self, query: Query) -> Result<()> {
        let position = query.position;
        let plan = self.planner.plan(&query)?;
        check_storable(&plan, position)?;
        self.add_output(plan, Destination::Results, position)
    }

    fn final_query(&mut self, query: &Query) -> Result<Vec<SortKey>> {
        let (plan, order) = take_order(self.planner.plan(query)?)?;
        check_storable(&plan, query.position)?;
        self.add_output(plan, Destination::View(QUERY_VIEW.into()), query.position).map(|()| order)
    }

    fn insert(&mut self, insert: Insert) -> Result<()> {
        let Definition::Table(table) = self.planner.definition(&insert.table)?.clone() else {
            return Err(insert
                .table
                .position
                .error(format!("`{}` is a view: INSERT needs a table", insert.table.text)));
        };
        let plan = self.planner.plan(&insert.query)?;
        self.write(plan, &table, &insert.columns, insert.overwrite, insert.position)
    }

    fn write(
        &mut self,
        plan: Rows,
        table: &Arc<Table>,
        listed: &[Name],
        overwrite: bool,
        position: Position,
    ) -> Result<()> {
        let spec = table.sink_spec(self.target, overwrite).map_err(|message| position.error(message))?;
        let (filled, given) = (filled_columns(table, listed, position)?, plan.types());
        if filled.len() != given.len() {
            let names: Vec<_> = filled.iter().map(|&column| table.columns[column].name.as_str()).collect();
            return Err(position.error(format!(
                "the query gives {} column(s), but `{}` takes {}: {}",
                given.len(),
                table.name,
                filled.len(),
                names.join(", ")
            )));
        }
        for (column, (name, ty)) in filled.iter().map(|&column| &table.columns[column]).zip(given) {
            if !ty.assigns_to(&column.ty) {
                return Err(position.error(format!(
                    "the query's `{name}` is {ty}, but `{}` of `{}` is {}: add a CAST",
                    column.name, table.name, column.ty
                )));
            }
        }
        self.add_output(plan, Destination::Table { table: table.clone(), spec: Box::new(spec), filled }, position)
    }

    fn add_output(&mut self, plan: Rows, destination: Destination, position: Position) -> Result<()> {
        if self.outputs.len() == MAX_OUTPUTS {
            return Err(position.error(format!("a script may have {MAX_OUTPUTS} outputs at most")));
        }
        self.outputs.push(Output { rows: plan.optimized(), destination, position });
        Ok(())
    }
}

/// The table's column for each of the query's.
fn filled_columns(table: &Table, listed: &[Name], position: Position) -> Result<Vec<usize>> {
    let written = table.written_columns();
    if listed.is_empty() {
        return Ok(written);
    }
    let (name_of, mut seen) = (|&column: &usize| &table.columns[column].name, HashSet::new());
    let find = |name: &Name| match written.iter().find(|column| *name_of(column) == name.text) {
        Some(&column) if seen.insert(column) => Ok(column),
        Some(_) => Err(name.position.error(format!("`{}` is listed twice", name.text))),
        None => {
            let hint = suggestion(&name.text, written.iter().map(name_of));
            Err(name.position.error(format!("`{}` has no physical column `{}`{hint}", table.name, name.text)))
        }
    };
    let filled = listed.iter().map(find).collect::<Result<Vec<_>>>()?;
    match written.iter().find(|column| table.columns[**column].not_null && !filled.contains(column)) {
        Some(column) => Err(position.error(format!("`{}` is NOT NULL, so the INSERT must list it", name_of(column)))),
        None => Ok(filled),
    }
}

fn check_storable(plan: &Rows, position: Position) -> Result<()> {
    for (name, ty) in plan.types() {
        if ty.contains(|ty| *ty == SqlType::Null) {
            return Err(position.error(format!("the NULL in `{name}` has no type: write CAST(NULL AS type)")));
        }
        if ty.contains(|ty| matches!(ty, SqlType::Interval(_))) {
            return Err(position.unsupported(format!("an INTERVAL in a result, as in `{name}`,")));
        }
    }
    Ok(())
}
