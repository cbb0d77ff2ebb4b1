//! A relation's rows in the graph, and the stateless steps on them.

use std::collections::{BTreeMap, HashMap};

use trift_dataflow::{NodeId, SortKey, Time};

use super::Lowering;
use super::window::{Bound, Windowing};
use crate::error::Result;
use crate::relation::{ColumnId, Expr, Node, Sort};
use crate::scalar::{Operation, Operator, Value, apply, cast};

/// What a column has to do with time. Copying a column keeps its role, and computing with it does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    /// The watermark speaks for it.
    EventTime,
    /// An operator that goes by it reads its own clock instead.
    ProcessingTime,
    Window(Bound, Windowing),
}

impl Role {
    /// What is left of it in rows that no longer go by their windows.
    pub(super) fn without_window(self) -> Self {
        match self {
            Self::Window(Bound::Time, windowing) if windowing.is_processing_time => Self::ProcessingTime,
            Self::Window(Bound::Time, _) => Self::EventTime,
            Self::Window(..) => Self::Plain,
            other => other,
        }
    }

    /// What is left of it in rows that an operator has held back.
    pub(super) fn without_event_time(self) -> Self {
        if self.without_window() == Self::ProcessingTime { Self::ProcessingTime } else { Self::Plain }
    }

    pub(super) fn is_time(self) -> bool {
        self.without_window() != Self::Plain
    }

    pub(super) fn is_processing_time(self) -> bool {
        self.without_window() == Self::ProcessingTime
    }
}

/// An expression of some node's output.
#[derive(Clone)]
pub(super) struct Computed {
    pub(super) value: Value,
    pub(super) role: Role,
}

impl Computed {
    pub(super) fn plain(value: Value) -> Self {
        Self { value, role: Role::Plain }
    }

    /// The same once it has been put into this column.
    pub(super) fn at(&self, index: usize) -> Self {
        Self { value: Value::column(index, self.value.ty.clone()), role: self.role }
    }
}

pub(super) type Scope = BTreeMap<ColumnId, Computed>;

/// Each of its columns is a plain one of the node, so picking or renaming columns adds no node.
#[derive(Clone)]
pub(super) struct Stream {
    pub(super) node: NodeId,
    pub(super) columns: Scope,
}

impl Stream {
    pub(super) fn with_roles(mut self, role: impl Fn(Role) -> Role) -> Self {
        self.columns.values_mut().for_each(|column| column.role = role(column.role));
        self
    }
}

/// Collects the columns of an operator's input, which then holds what the operator reads and nothing else.
#[derive(Default)]
pub(super) struct Feed {
    pub(super) columns: Vec<Computed>,
    /// The place of each column that is only copied, by its place before.
    copies: HashMap<usize, usize>,
}

impl Feed {
    pub(super) fn place(&mut self, column: Computed) -> usize {
        let next = self.columns.len();
        let place = column.value.as_column().map_or(next, |before| *self.copies.entry(before).or_insert(next));
        if place == next {
            self.columns.push(column);
        }
        place
    }

    pub(super) fn place_all(&mut self, columns: impl IntoIterator<Item = Computed>) -> Vec<usize> {
        columns.into_iter().map(|column| self.place(column)).collect()
    }

    pub(super) fn place_time(&mut self, time: Computed) -> Time {
        if time.role.is_processing_time() { Time::Processing } else { Time::Event(self.place(time)) }
    }

    pub(super) fn place_order<'a>(&mut self, order: impl IntoIterator<Item = (&'a Sort, Computed)>) -> Vec<SortKey> {
        let key = |(sort, by): (&Sort, _)| SortKey {
            column: self.place(by),
            descending: sort.descending,
            nulls_first: sort.nulls_first,
        };
        order.into_iter().map(key).collect()
    }

    /// Takes along those of `wanted` that the stream has, and gives them in their new places.
    pub(super) fn carry(&mut self, from: &Stream, wanted: impl IntoIterator<Item = ColumnId>) -> Scope {
        let present = wanted.into_iter().filter_map(|id| Some((id, from.columns.get(&id)?)));
        present.map(|(id, column)| (id, column.at(self.place(column.clone())))).collect()
    }
}

impl Lowering {
    pub(super) fn project(&mut self, input: NodeId, columns: Vec<(ColumnId, Computed)>) -> Result<Stream> {
        if columns.iter().all(|(_, column)| column.value.as_column().is_some()) {
            return Ok(Stream { node: input, columns: columns.into_iter().collect() });
        }
        let mut feed = Feed::default();
        let columns = columns.into_iter().map(|(id, column)| (id, column.at(feed.place(column.clone())))).collect();
        Ok(Stream { node: self.fed(input, feed)?, columns })
    }

    pub(super) fn fed(&mut self, input: NodeId, feed: Feed) -> Result<NodeId> {
        self.exactly(input, feed.columns.into_iter().map(|column| column.value).collect(), None)
    }

    /// A node that has these columns and no others, in this order.
    pub(super) fn exactly(&mut self, input: NodeId, columns: Vec<Value>, names: Option<Vec<String>>) -> Result<NodeId> {
        let present = self.graph.schema(input).fields();
        if columns.iter().map(Value::as_column).eq((0..present.len()).map(Some))
            && names.as_ref().is_none_or(|names| present.iter().map(|field| field.name()).eq(names))
        {
            return Ok(input);
        }
        let names = names.unwrap_or_else(|| (0..columns.len()).map(|index| format!("column_{index}")).collect());
        let expressions = names.into_iter().zip(columns.into_iter().map(Value::into_expression)).collect();
        self.add("project", self.position, |graph, label| graph.project(label, input, expressions))
    }

    /// For a step that copies its rows, such as a filter.
    pub(super) fn without_unused_columns(&mut self, stream: Stream) -> Result<Stream> {
        if stream.columns.len() >= self.graph.schema(stream.node).fields().len() {
            return Ok(stream);
        }
        let mut feed = Feed::default();
        let columns = feed.carry(&stream, stream.columns.keys().copied());
        Ok(Stream { node: self.fed(stream.node, feed)?, columns })
    }

    pub(super) fn filter(&mut self, input: NodeId, condition: Value) -> Result<NodeId> {
        let condition = condition.into_expression();
        let node = self.add("filter", self.position, |graph, label| graph.filter(label, input, condition))?;
        self.places.remove(&node);
        Ok(node)
    }

    pub(super) fn compile(&self, expr: &Expr, input: &Stream) -> Result<Computed> {
        self.compile_in(expr, &input.columns, self.is_updating(input.node))
    }

    pub(super) fn compile_all<'a>(
        &self,
        exprs: impl IntoIterator<Item = &'a Expr>,
        input: &Stream,
    ) -> Result<Vec<Computed>> {
        exprs.into_iter().map(|expr| self.compile(expr, input)).collect()
    }

    /// One condition that holds where all of them do, if there are any.
    pub(super) fn compile_conditions(
        &self,
        conditions: &[Expr],
        scope: &Scope,
        updating: bool,
    ) -> Result<Option<Value>> {
        let terms = conditions.iter().map(|condition| Ok(self.compile_in(condition, scope, updating)?.value));
        let mut terms = terms.collect::<Result<Vec<_>>>()?;
        if terms.len() < 2 {
            return Ok(terms.pop());
        }
        let all = apply(&Operator::And.into(), terms).and_then(|all| all.check_size(1).map(|()| all));
        all.map(Some).map_err(|message| conditions[0].position.error(message))
    }

    pub(super) fn compile_in(&self, expr: &Expr, scope: &Scope, updating: bool) -> Result<Computed> {
        let position = expr.position;
        let (operation, arguments) = match &expr.node {
            Node::Column(id) => {
                return scope
                    .get(id)
                    .cloned()
                    .ok_or_else(|| position.unsupported("a column of the enclosing query in this place"));
            }
            Node::Call(operation, arguments) => (operation, arguments),
        };
        self.varies.update(|so_far| so_far || operation.reads_clock(arguments.len()));
        if updating && operation.reads_clock(arguments.len()) {
            return Err(position.error(
                "reading the clock over an updating table is not supported, nor is a random value, as a retraction would \
                 not match its row: read it before the aggregate, or in a computed column",
            ));
        }
        if operation.compiles_pattern() {
            self.patterns.take_one(position)?;
        }
        let arguments = arguments.iter().map(|argument| Ok(self.compile_in(argument, scope, updating)?.value));
        let value = apply(operation, arguments.collect::<Result<_>>()?)
            .and_then(|value| cast(value, &expr.ty))
            .and_then(|value| value.check_size(1).map(|()| value));
        let role = if is_proctime(expr) { Role::ProcessingTime } else { Role::Plain };
        Ok(Computed { value: value.map_err(|message| position.error(message))?, role })
    }
}

pub(super) fn is_proctime(expr: &Expr) -> bool {
    matches!(&expr.node, Node::Call(Operation::Function(name), _) if name == "PROCTIME")
}
