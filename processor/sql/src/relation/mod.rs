//! Relational plans: what a query computes, before it is known which operators will do it.

mod expr;
mod filters;
mod pattern;
mod prune;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub(crate) use trift_dataflow::Place;
use trift_dataflow::{AggregateFunction, Frame, JoinKind, WindowShape};

pub(crate) use self::expr::{ColumnId, Expr, Node};
pub(crate) use self::filters::{mirrored, push_filters, range_of};
pub(crate) use self::pattern::{Pattern, Register, Variable};
pub(crate) use self::prune::prune;
use crate::built_in::BuiltIn;
use crate::plan::Position;
use crate::syntax::Name;
use crate::table::Table;
use crate::types::SqlType;

pub(crate) type Columns = BTreeSet<ColumnId>;

#[derive(Clone, Debug)]
pub(crate) struct Relation {
    pub(crate) step: Step,
    pub(crate) inputs: Vec<Relation>,
    /// Once pruned, only those that something reads.
    pub(crate) columns: Vec<ColumnId>,
    pub(crate) position: Position,
    pub(crate) depth: usize,
    /// It reads a column of an enclosing query.
    pub(crate) is_correlated: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// With each column's place in the table. Without a table it reads a materialized view.
    Scan {
        name: Name,
        table: Option<Arc<Table>>,
        columns: Vec<(ColumnId, usize)>,
    },
    /// One row without columns.
    SingleRow,
    Project(Vec<(ColumnId, Expr)>),
    /// Each condition sees only the rows that pass those before it.
    Filter(Vec<Expr>),
    /// Adds the columns of each element. With `outer`, an empty collection gives one row of NULLs.
    Unnest {
        collection: Expr,
        elements: Vec<(ColumnId, SqlType)>,
        outer: bool,
    },
    /// Adds the start, the end and the time of each window that holds the row.
    Window {
        time: Expr,
        shape: WindowShape,
        partition: Vec<Expr>,
        bounds: [ColumnId; 3],
    },
    Aggregate {
        keys: Vec<(ColumnId, Expr)>,
        calls: Vec<(ColumnId, Call)>,
    },
    Join {
        kind: JoinKind,
        conditions: Vec<Expr>,
        as_of: Option<Box<AsOf>>,
    },
    /// Each column, as each input has it.
    Union(Vec<(ColumnId, Vec<Expr>)>),
    /// Adds a column for each call.
    Over {
        partition: Vec<Expr>,
        order: Vec<Sort>,
        calls: Vec<(ColumnId, OverCall)>,
    },
    /// Keeps some places of each partition, and may add the place. With every place and no number, it only sorts.
    Rank {
        partition: Vec<Expr>,
        order: Vec<Sort>,
        places: RangeInclusive<u64>,
        number: Option<ColumnId>,
    },
    Pattern(Box<Pattern>),
    /// From each edge's source, target and weight to each vertex and its result.
    Graph {
        name: String,
        code: BuiltIn,
        edge: Vec<Expr>,
        results: Vec<(ColumnId, SqlType)>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    pub(crate) function: AggregateFunction,
    pub(crate) arguments: Vec<Expr>,
    pub(crate) distinct: bool,
    pub(crate) filter: Option<Expr>,
    pub(crate) ty: SqlType,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OverCall {
    Aggregate(Call, Frame),
    Place(Place),
    Shift { argument: Expr, distance: i64, default: Option<Expr> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sort {
    pub(crate) by: Expr,
    pub(crate) descending: bool,
    pub(crate) nulls_first: bool,
}

/// `FOR SYSTEM_TIME AS OF`.
#[derive(Clone, Debug)]
pub(crate) struct AsOf {
    pub(crate) time: Expr,
    /// The right input's key and time, if it is a versioned table.
    pub(crate) version: Option<(Vec<Expr>, Expr)>,
}

impl Relation {
    pub(crate) fn new(step: Step, inputs: Vec<Self>, position: Position) -> Self {
        let offered: Columns = inputs.iter().flat_map(|input| &input.columns).copied().collect();
        let is_correlated = inputs.iter().any(|input| input.is_correlated)
            || step.exprs().into_iter().flat_map(Expr::columns).any(|id| !offered.contains(&id));
        let passed = inputs.iter().take(step.inputs_passed_on()).flat_map(|input| &input.columns).copied();
        let (columns, depth) = (passed.chain(step.defined()).collect(), inputs.iter().map(|input| input.depth).max());
        Self { step, inputs, columns, position, depth: 1 + depth.unwrap_or(0), is_correlated }
    }

    pub(crate) fn filtered(self, conditions: Vec<Expr>) -> Self {
        match conditions.first().map(|first| first.position) {
            Some(position) => Self::new(Step::Filter(conditions), vec![self], position),
            None => self,
        }
    }

    pub(crate) fn column_set(&self) -> Columns {
        self.columns.iter().copied().collect()
    }

    /// This and every relation under it.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|next| pending.extend(&next.inputs)))
    }

    /// The columns and expression nodes of its own step. Wide steps count for more, as names are found by search.
    pub(crate) fn own_size(&self) -> usize {
        let nodes: usize = self.step.exprs().into_iter().map(|expr| expr.parts().count()).sum();
        1 + nodes + self.columns.len() + self.columns.len().pow(2) / 100
    }
}

impl Step {
    /// How many of the first inputs keep their columns.
    pub(crate) fn inputs_passed_on(&self) -> usize {
        match self {
            Self::Scan { .. }
            | Self::SingleRow
            | Self::Project(_)
            | Self::Aggregate { .. }
            | Self::Union(_)
            | Self::Graph { .. }
            | Self::Pattern(_) => 0,
            Self::Join { kind, .. } if !matches!(kind, JoinKind::Semi | JoinKind::Anti) => 2,
            _ => 1,
        }
    }

    pub(crate) fn defined(&self) -> Vec<ColumnId> {
        fn ids<T>(definitions: &[(ColumnId, T)]) -> Vec<ColumnId> {
            definitions.iter().map(|(id, _)| *id).collect()
        }
        match self {
            Self::SingleRow | Self::Filter(_) | Self::Join { .. } => Vec::new(),
            Self::Scan { columns, .. } => ids(columns),
            Self::Project(columns) => ids(columns),
            Self::Unnest { elements, .. } | Self::Graph { results: elements, .. } => ids(elements),
            Self::Window { bounds, .. } => bounds.to_vec(),
            Self::Aggregate { keys, calls } => [ids(keys), ids(calls)].concat(),
            Self::Union(columns) => ids(columns),
            Self::Over { calls, .. } => ids(calls),
            Self::Pattern(pattern) => pattern.defined(),
            Self::Rank { number, .. } => number.iter().copied().collect(),
        }
    }

    /// All that it computes of its inputs' columns.
    pub(crate) fn exprs(&self) -> Vec<&Expr> {
        fn keys<'a>(partition: &'a [Expr], order: &'a [Sort]) -> impl Iterator<Item = &'a Expr> {
            partition.iter().chain(order.iter().map(|sort| &sort.by))
        }
        match self {
            Self::Scan { .. } | Self::SingleRow => Vec::new(),
            Self::Project(columns) => columns.iter().map(|(_, expr)| expr).collect(),
            Self::Filter(exprs) | Self::Graph { edge: exprs, .. } => exprs.iter().collect(),
            Self::Unnest { collection, .. } => vec![collection],
            Self::Window { time, partition, .. } => partition.iter().chain([time]).collect(),
            Self::Aggregate { keys, calls } => {
                keys.iter().map(|(_, key)| key).chain(calls.iter().flat_map(|(_, call)| call.exprs())).collect()
            }
            Self::Join { conditions, as_of, .. } => {
                let version =
                    as_of.iter().flat_map(|as_of| &as_of.version).flat_map(|(key, time)| key.iter().chain([time]));
                conditions.iter().chain(as_of.iter().map(|as_of| &as_of.time)).chain(version).collect()
            }
            Self::Union(columns) => columns.iter().flat_map(|(_, exprs)| exprs).collect(),
            Self::Over { partition, order, calls } => {
                keys(partition, order).chain(calls.iter().flat_map(|(_, call)| call.exprs())).collect()
            }
            Self::Pattern(pattern) => pattern.exprs(),
            Self::Rank { partition, order, .. } => keys(partition, order).collect(),
        }
    }
}

impl Call {
    pub(crate) fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.arguments.iter().chain(&self.filter)
    }
}

impl OverCall {
    fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Aggregate(call, _) => call.exprs().collect(),
            Self::Place(_) => Vec::new(),
            Self::Shift { argument, default, .. } => std::iter::once(argument).chain(default).collect(),
        }
    }

    pub(crate) fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Aggregate(call, _) => call.arguments.iter_mut().chain(&mut call.filter).collect(),
            Self::Place(_) => Vec::new(),
            Self::Shift { argument, default, .. } => std::iter::once(argument).chain(default).collect(),
        }
    }

    pub(crate) fn ty(&self) -> SqlType {
        match self {
            Self::Aggregate(call, _) => call.ty.clone(),
            Self::Place(Place::PercentRank | Place::CumeDist) => SqlType::Double,
            Self::Place(_) => SqlType::BigInt,
            Self::Shift { argument, .. } => argument.ty.clone(),
        }
    }
}
