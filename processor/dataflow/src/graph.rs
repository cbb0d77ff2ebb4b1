//! What a job computes: operators, and what is known of each one's rows. Shuffles follow from it.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};

use crate::error::{Error, Result};
use crate::expression::Expr;

/// A node's place in its graph. An input always comes before its readers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) usize);

/// Names an operator's state and shuffle for good: the low 32 bits of the XXH3-64 of its label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperatorId(pub u32);

impl OperatorId {
    pub fn of(label: &str) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(label.as_bytes()) as u32)
    }
}

/// The start of a stream: decoded columns, then computed ones, then event time.
#[derive(Clone, Debug)]
pub struct Source {
    /// The columns that the connector delivers.
    pub decoded: SchemaRef,
    /// The source's output, as named expressions over `decoded`.
    pub columns: Vec<(String, Expr)>,
    pub event_time: Option<EventTime>,
}

#[derive(Clone, Debug)]
pub struct EventTime {
    /// The output column that holds it. A row where it is NULL is rejected.
    pub column: usize,
    /// A millisecond timestamp, over the source's output.
    pub watermark: Expr,
}

/// One row for each element of an array or entry of a map. Output: the `keep` columns, then the element's.
#[derive(Clone, Debug)]
pub struct Unnest {
    pub keep: Vec<usize>,
    /// A ROW element gives a column for each field, and a MAP gives its key and value.
    pub collection: usize,
    /// An empty or NULL collection gives one row of NULLs, as in a LEFT JOIN.
    pub outer: bool,
}

/// Output: the keys, a column for each call, and with a window its start and its end.
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub keys: Vec<usize>,
    pub calls: Vec<AggregateCall>,
    pub window: Option<Tumble>,
    /// Gives one row for no input, as a batch query without GROUP BY does.
    pub row_when_empty: bool,
}

#[derive(Clone, Debug)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    /// `None` only for `COUNT(*)`.
    pub argument: Option<usize>,
    /// A BOOLEAN column: the call sees only the rows where it is true.
    pub filter: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AggregateFunction {
    Count,
    Sum,
    Avg,
    Min,
    Max,
}

impl AggregateFunction {
    /// Flink's result type, or `None` if the function does not take this argument.
    pub fn result_type(self, argument: &DataType) -> Option<DataType> {
        use DataType::{Decimal128, Float32, Float64, Int8, Int16, Int32, Int64};
        match (self, argument) {
            (Self::Count, _) => Some(Int64),
            (Self::Min | Self::Max, _) => (!argument.is_nested()).then(|| argument.clone()),
            (_, Int8 | Int16 | Int32 | Int64 | Float32 | Float64) => Some(argument.clone()),
            (Self::Sum, Decimal128(_, scale)) => Some(Decimal128(38, *scale)),
            (Self::Avg, Decimal128(_, scale)) => Some(Decimal128(38, (*scale).max(6))),
            _ => None,
        }
    }
}

/// Event-time windows of one size, back to back.
#[derive(Clone, Copy, Debug)]
pub struct Tumble {
    /// The input column with the event time, a millisecond timestamp.
    pub time: usize,
    pub size_ms: i64,
    pub offset_ms: i64,
}

impl Tumble {
    /// The exclusive end of the window that holds `time_ms`.
    pub fn end_of(&self, time_ms: i64) -> i64 {
        let into_window = time_ms.saturating_sub(self.offset_ms).rem_euclid(self.size_ms);
        time_ms.saturating_add(self.size_ms - into_window)
    }
}

/// A result that is kept in state, to be queried.
#[derive(Clone, Debug)]
pub struct View {
    pub name: String,
    pub operator: OperatorId,
    pub schema: SchemaRef,
    /// The columns that identify a row, where the graph proves that some do.
    pub key: Option<Vec<usize>>,
}

/// When an operator's keys leave its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// The watermark frees them.
    UntilClosed,
    /// Only a time to live frees them, which is the runner's to enforce.
    UntilExpired,
    /// Nothing reads them any more.
    Retired,
}

#[derive(Debug)]
pub(crate) enum Operator {
    Source(Source),
    Project(Vec<Expr>),
    Filter(Expr),
    Unnest(Unnest),
    Aggregate(Aggregate),
    /// Turns upserts into retractions and insertions.
    Normalize {
        key: Vec<usize>,
    },
    /// Turns retractions and insertions into upserts, on a key that is provably the input's.
    Upserts {
        key: Vec<usize>,
    },
    /// The same on any other key.
    CountedUpserts {
        key: Vec<usize>,
    },
    View(View),
    Sink,
    /// It served only outputs that the job no longer has.
    Retired,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) id: OperatorId,
    pub(crate) label: String,
    pub(crate) input: Option<NodeId>,
    pub(crate) operator: Operator,
    pub(crate) schema: SchemaRef,
    pub(crate) updating: bool,
    /// Columns that identify a row. All changes to one such key come from one shard, in order.
    pub(crate) key: Option<Vec<usize>>,
    /// Each row is on the shard that owns the hash of `key`.
    pub(crate) placed_by_key: bool,
    /// The most shuffles between a source and this node's output.
    depth: usize,
}

/// Operators in an order in which they can run.
///
/// A `label` names a node in errors and its state in the changelog. It must be unique, and must stay the same for the
/// same script in every release.
#[derive(Debug, Default)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
}

/// What a node's rows are like.
struct Shape {
    schema: SchemaRef,
    updating: bool,
    key: Option<Vec<usize>>,
    placed_by_key: bool,
}

impl Graph {
    pub fn source(&mut self, label: &str, source: Source) -> Result<NodeId> {
        let shape = Shape { schema: schema_of(&source.columns), updating: false, key: None, placed_by_key: false };
        self.add(label, None, Operator::Source(source), shape)
    }

    pub fn project(&mut self, label: &str, input: NodeId, columns: Vec<(String, Expr)>) -> Result<NodeId> {
        let mut shape = self.shape(input);
        shape.schema = schema_of(&columns);
        let copy_of = |&wanted: &usize| columns.iter().position(|(_, expr)| expr.as_column() == Some(wanted));
        shape.key = shape.key.and_then(|key| key.iter().map(copy_of).collect());
        self.add(label, Some(input), Operator::Project(columns.into_iter().map(|(_, expr)| expr).collect()), shape)
    }

    pub fn filter(&mut self, label: &str, input: NodeId, predicate: Expr) -> Result<NodeId> {
        if predicate.data_type() != &DataType::Boolean {
            return Err(Error::Unsupported("a condition must be BOOLEAN".into()));
        }
        self.add(label, Some(input), Operator::Filter(predicate), self.shape(input))
    }

    pub fn unnest(&mut self, label: &str, input: NodeId, unnest: Unnest) -> Result<NodeId> {
        let from = self.schema(input);
        let (DataType::List(element) | DataType::Map(element, _)) = from.field(unnest.collection).data_type() else {
            return Err(Error::Unsupported("UNNEST takes an ARRAY or a MAP".into()));
        };
        let mut fields: Vec<_> = unnest.keep.iter().map(|&column| nullable(from.field(column))).collect();
        match element.data_type() {
            DataType::Struct(parts) => fields.extend(parts.iter().map(|part| nullable(part))),
            _ => fields.push(nullable(element)),
        }
        let shape = Shape { schema: Arc::new(Schema::new(fields)), key: None, ..self.shape(input) };
        self.add(label, Some(input), Operator::Unnest(unnest), shape)
    }

    pub fn aggregate(&mut self, label: &str, input: NodeId, aggregate: Aggregate) -> Result<NodeId> {
        let from = self.schema(input);
        let mut fields: Vec<_> = aggregate.keys.iter().map(|&column| nullable(from.field(column))).collect();
        for (index, call) in aggregate.calls.iter().enumerate() {
            let name = format!("{:?}", call.function).to_uppercase();
            if matches!(call.function, AggregateFunction::Min | AggregateFunction::Max) && self.is_updating(input) {
                return Err(Error::Unsupported(format!("{name} over an updating table is not supported")));
            }
            let argument = call.argument.map_or(&DataType::Null, |column| from.field(column).data_type());
            let result = call.function.result_type(argument);
            let result = result.ok_or_else(|| Error::Unsupported(format!("{name} does not take {argument}")))?;
            fields.push(Field::new(format!("aggregate_{index}"), result, true));
        }
        let mut key: Vec<_> = (0..aggregate.keys.len()).collect();
        if let Some(window) = &aggregate.window {
            if self.is_updating(input) {
                return Err(Error::Unsupported("a window over an updating table is not supported".into()));
            }
            let in_ms = matches!(from.field(window.time).data_type(), DataType::Timestamp(TimeUnit::Millisecond, _));
            if !in_ms || window.size_ms <= 0 {
                return Err(Error::Unsupported("a window needs an event time and a positive size".into()));
            }
            key.push(fields.len());
            let bound = DataType::Timestamp(TimeUnit::Millisecond, None);
            fields.extend(["window_start", "window_end"].map(|name| Field::new(name, bound.clone(), true)));
        }
        let updating = aggregate.window.is_none();
        let shape = Shape { schema: Arc::new(Schema::new(fields)), updating, key: Some(key), placed_by_key: updating };
        self.add(label, Some(input), Operator::Aggregate(aggregate), shape)
    }

    /// Reads a source of upserts, where weight -1 deletes a key, as an updating table.
    pub fn normalize(&mut self, label: &str, input: NodeId, key: Vec<usize>) -> Result<NodeId> {
        let shape = Shape { updating: true, key: Some(key.clone()), placed_by_key: true, ..self.shape(input) };
        self.add(label, Some(input), Operator::Normalize { key }, shape)
    }

    /// Hands its input to the runner as it is, retractions included.
    pub fn sink(&mut self, label: &str, input: NodeId) -> Result<NodeId> {
        self.add(label, Some(input), Operator::Sink, self.shape(input))
    }

    /// Hands the runner each changed key's latest row, or its last row with weight -1 once it has none.
    pub fn upsert_sink(&mut self, label: &str, input: NodeId, key: Vec<usize>) -> Result<NodeId> {
        if !self.is_updating(input) {
            return self.sink(label, input);
        }
        let proven =
            self.nodes[input.0].key.as_ref().is_some_and(|unique| unique.iter().all(|column| key.contains(column)));
        let operator = if proven { Operator::Upserts { key } } else { Operator::CountedUpserts { key } };
        let upserts = self.add(&format!("{label}/upserts"), Some(input), operator, self.shape(input))?;
        self.sink(label, upserts)
    }

    pub fn view(&mut self, label: &str, input: NodeId, name: &str) -> Result<NodeId> {
        let shape = self.shape(input);
        let (operator, schema, key) = (OperatorId::of(label), shape.schema.clone(), shape.key.clone());
        self.add(label, Some(input), Operator::View(View { name: name.into(), operator, schema, key }), shape)
    }

    /// Every field is nullable.
    pub fn schema(&self, node: NodeId) -> &SchemaRef {
        &self.nodes[node.0].schema
    }

    /// Whether the node's rows may be retracted.
    pub fn is_updating(&self, node: NodeId) -> bool {
        self.nodes[node.0].updating
    }

    pub fn label(&self, node: NodeId) -> &str {
        &self.nodes[node.0].label
    }

    pub fn operator_id(&self, node: NodeId) -> OperatorId {
        self.nodes[node.0].id
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.nodes.iter().filter_map(|node| match &node.operator {
            Operator::View(view) => Some(view),
            _ => None,
        })
    }

    /// Whether any result depends on watermarks.
    pub fn has_windows(&self) -> bool {
        self.nodes.iter().any(|node| matches!(&node.operator, Operator::Aggregate(Aggregate { window: Some(_), .. })))
    }

    /// Whether a record's output can grow with the square of its size, as UNNEST copies text for each element.
    pub fn multiplies_bytes(&self) -> bool {
        self.nodes.iter().any(|node| match &node.operator {
            Operator::Unnest(unnest) => {
                node.schema.fields()[..unnest.keep.len()].iter().any(|field| !field.data_type().is_primitive())
            }
            _ => false,
        })
    }

    /// The most shuffles that a record can cross.
    pub fn depth(&self) -> usize {
        self.nodes.iter().map(|node| node.depth).max().unwrap_or(0)
    }

    /// Retires every node that none of `outputs` depends on. The others keep their places and their state.
    pub fn retain(&mut self, outputs: impl IntoIterator<Item = NodeId>) {
        let needed: BTreeSet<_> = outputs.into_iter().flat_map(|output| self.lineage(output)).collect();
        for (_, node) in self.nodes.iter_mut().enumerate().filter(|(place, _)| !needed.contains(&NodeId(*place))) {
            (node.operator, node.input, node.depth) = (Operator::Retired, None, 0);
        }
    }

    /// The node, and those that its rows have passed through.
    pub fn lineage(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |node| self.nodes[node.0].input)
    }

    /// How long the node keeps its keys, if it keeps any.
    pub fn retention(&self, node: NodeId) -> Option<Retention> {
        match &self.nodes[node.0].operator {
            Operator::Aggregate(Aggregate { window: Some(_), .. }) => Some(Retention::UntilClosed),
            Operator::Aggregate(_)
            | Operator::Normalize { .. }
            | Operator::CountedUpserts { .. }
            | Operator::View(_) => Some(Retention::UntilExpired),
            Operator::Retired => Some(Retention::Retired),
            _ => None,
        }
    }

    /// The operators that may have stored keys.
    pub fn keyed_state(&self) -> impl Iterator<Item = (OperatorId, Retention)> {
        self.nodes.iter().enumerate().filter_map(|(place, node)| Some((node.id, self.retention(NodeId(place))?)))
    }

    /// Whether rows change shard on their way into this node.
    pub(crate) fn shuffles(&self, node: &Node) -> bool {
        match &node.operator {
            Operator::Aggregate(_) | Operator::Normalize { .. } | Operator::CountedUpserts { .. } => true,
            Operator::View(view) => view.key.is_none() || !node.placed_by_key,
            _ => false,
        }
    }

    fn shape(&self, node: NodeId) -> Shape {
        let Node { schema, updating, key, placed_by_key, .. } = &self.nodes[node.0];
        Shape { schema: schema.clone(), updating: *updating, key: key.clone(), placed_by_key: *placed_by_key }
    }

    fn add(&mut self, label: &str, input: Option<NodeId>, operator: Operator, shape: Shape) -> Result<NodeId> {
        let id = OperatorId::of(label);
        if let Some(twin) = self.nodes.iter().find(|node| node.id == id) {
            return Err(Error::Unsupported(format!("`{label}` and `{}` would share state: rename one", twin.label)));
        }
        let Shape { schema, updating, key, placed_by_key } = shape;
        let mut node =
            Node { id, label: label.into(), input, operator, schema, updating, key, placed_by_key, depth: 0 };
        node.depth = input.map_or(0, |input| self.nodes[input.0].depth) + usize::from(self.shuffles(&node));
        self.nodes.push(node);
        Ok(NodeId(self.nodes.len() - 1))
    }
}

fn schema_of(columns: &[(String, Expr)]) -> SchemaRef {
    let fields = columns.iter().map(|(name, expr)| Field::new(name, expr.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn nullable(field: &Field) -> Field {
    field.clone().with_nullable(true)
}
