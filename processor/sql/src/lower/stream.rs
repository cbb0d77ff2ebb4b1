//! A plan's rows in the graph, and the stateless steps on them.

use datafusion_common::DFSchema;
use datafusion_expr::Expr;
use trift_dataflow::NodeId;

use super::Lowering;
use crate::error::{Allowance, Result};
use crate::plan::{Position, Target};
use crate::query::Call;
use crate::scalar::{Operation, Value, Window, WindowBound, apply, cast};
use crate::types::SqlType;

/// What a column has to do with time. Copying a column keeps its role, and computing with it does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    /// The watermark speaks for it.
    EventTime,
    Window(WindowBound, Window),
}

/// Some of a node's columns, in the plan's order. Picking or renaming columns thus adds no node.
#[derive(Clone)]
pub(super) struct Stream {
    pub(super) node: NodeId,
    pub(super) columns: Vec<StreamColumn>,
}

#[derive(Clone)]
pub(super) struct StreamColumn {
    /// In the node's output.
    pub(super) index: usize,
    pub(super) ty: SqlType,
    pub(super) role: Role,
}

/// A column that is still an expression of some node's output.
#[derive(Clone)]
pub(super) struct Computed {
    pub(super) value: Value,
    pub(super) role: Role,
}

impl Stream {
    pub(super) fn select(&self, columns: impl IntoIterator<Item = usize>) -> Self {
        Self { node: self.node, columns: columns.into_iter().map(|column| self.columns[column].clone()).collect() }
    }
}

impl StreamColumn {
    pub(super) fn computed(&self) -> Computed {
        Computed { value: Value::column(self.index, self.ty.clone()), role: self.role }
    }
}

impl Computed {
    pub(super) fn plain(value: Value) -> Self {
        Self { value, role: Role::Plain }
    }

    fn at(&self, index: usize) -> StreamColumn {
        StreamColumn { index, ty: self.value.ty.clone(), role: self.role }
    }
}

impl Lowering {
    pub(super) fn project(&mut self, input: NodeId, columns: Vec<Computed>) -> Result<Stream> {
        match columns.iter().map(|column| Some(column.at(column.value.as_column()?))).collect() {
            Some(columns) => Ok(Stream { node: input, columns }),
            None => self.exactly(input, columns, None),
        }
    }

    /// A stream whose node has these columns and no others, in this order.
    pub(super) fn exactly(
        &mut self,
        input: NodeId,
        columns: Vec<Computed>,
        names: Option<Vec<String>>,
    ) -> Result<Stream> {
        let placed = columns.iter().enumerate().map(|(index, column)| column.at(index)).collect();
        let present = self.graph.schema(input).fields();
        if columns.iter().map(|column| column.value.as_column()).eq((0..present.len()).map(Some))
            && names.as_ref().is_none_or(|names| present.iter().map(|field| field.name()).eq(names))
        {
            return Ok(Stream { node: input, columns: placed });
        }
        let names = names.unwrap_or_else(|| (0..columns.len()).map(|index| format!("column_{index}")).collect());
        let expressions = names.into_iter().zip(columns.into_iter().map(|column| column.value.into_expression()));
        let label = self.label("project");
        let node = self.graph.project(&label, input, expressions.collect());
        Ok(Stream { node: self.added(node)?, columns: placed })
    }

    /// For a step that copies its rows, such as a filter.
    pub(super) fn without_unused_columns(&mut self, stream: Stream) -> Result<Stream> {
        if stream.columns.len() >= self.graph.schema(stream.node).fields().len() {
            return Ok(stream);
        }
        self.exactly(stream.node, stream.columns.iter().map(StreamColumn::computed).collect(), None)
    }

    pub(super) fn filter(&mut self, input: Stream, condition: Value) -> Result<Stream> {
        let label = self.label("filter");
        let node = self.graph.filter(&label, input.node, condition.into_expression());
        Ok(Stream { node: self.added(node)?, ..input })
    }

    pub(super) fn compiler<'a>(&'a self, scope: &'a DFSchema, inputs: &'a [Computed], updating: bool) -> Compiler<'a> {
        Compiler { scope, inputs, updating, target: self.target, statement: self.position, patterns: &self.patterns }
    }
}

/// Turns logical expressions into physical ones.
pub(super) struct Compiler<'a> {
    scope: &'a DFSchema,
    /// One for each column of `scope`.
    inputs: &'a [Computed],
    updating: bool,
    target: Target,
    statement: Position,
    patterns: &'a Allowance,
}

impl Compiler<'_> {
    pub(super) fn compile(&self, expr: &Expr) -> Result<Computed> {
        let (call, arguments) = match expr {
            Expr::Alias(alias) => return self.compile(&alias.expr),
            Expr::Column(column) => {
                let index = self.scope.index_of_column(column).map_err(|error| self.statement.explain(error))?;
                return Ok(self.inputs[index].clone());
            }
            _ => Call::of(expr).ok_or_else(|| self.statement.unsupported(expr.variant_name()))?,
        };
        let position = call.written_at.0;
        if self.updating && call.operation.reads_clock(arguments.len()) {
            return Err(position.error(
                "reading the clock over an updating table is not supported, as a retraction would not match its row: \
                 read it before the aggregate, or in a computed column",
            ));
        }
        if call.operation.compiles_pattern() {
            self.patterns.take_one(position)?;
        }
        let arguments = arguments.iter().map(|argument| self.compile(argument)).collect::<Result<Vec<_>>>()?;
        let role = match call.operation {
            Operation::Window(bound, window) => self.window_role(bound, window, arguments[0].role, position)?,
            _ => Role::Plain,
        };
        let value = apply(&call.operation, arguments.into_iter().map(|argument| argument.value).collect())
            .and_then(|value| cast(value, &call.ty))
            .and_then(|value| value.check_size(1).map(|()| value));
        Ok(Computed { value: value.map_err(|message| position.error(message))?, role })
    }

    fn window_role(&self, bound: WindowBound, window: Window, time: Role, position: Position) -> Result<Role> {
        match time {
            // TUMBLE_START and its kin, which read a group window's key.
            Role::Window(WindowBound::Whole, _) => {
                Ok(if bound == WindowBound::Time { Role::EventTime } else { Role::Plain })
            }
            Role::EventTime | Role::Window(WindowBound::Time, _) => Ok(Role::Window(bound, window)),
            _ if self.target == Target::LocalBatch => Ok(Role::Window(bound, window)),
            _ if self.updating => Err(position.unsupported("a window over an updating table")),
            _ => Err(position.error(
                "a window needs an event time: a column with a WATERMARK, or the window_time of another window. \
                 Processing time is not supported",
            )),
        }
    }
}
