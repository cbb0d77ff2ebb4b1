//! What a job computes: operators, and what is known of each one's rows. Shuffles follow from it.

mod aggregate;
mod foreign;
mod join;
mod outline;
mod over;
mod pattern;
mod rank;
mod survey;
mod time;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

pub use self::aggregate::*;
pub use self::foreign::*;
pub use self::join::*;
pub use self::outline::{Clock, Outline};
pub use self::over::*;
pub use self::pattern::*;
pub use self::rank::*;
pub(crate) use self::survey::Audience;
pub use self::time::*;
use crate::error::{Error, Result};
use crate::expression::Expr;
use crate::operators::Keyed;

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
    /// The connector delivers retractions too.
    pub updating: bool,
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
    Union,
    Transform(Foreign),
    Keyed(Box<dyn Keyed>),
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
    pub(crate) inputs: Vec<NodeId>,
    pub(crate) operator: Operator,
    pub(crate) shape: Shape,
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
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    /// Every field is nullable.
    pub(crate) schema: SchemaRef,
    pub(crate) updating: bool,
    /// Columns that identify a row, once all changes have arrived.
    pub(crate) key: Option<Vec<usize>>,
    /// All changes to one key come from one shard, and in each step the last of them says what the key now has.
    pub(crate) key_is_ordered: bool,
    /// Each row is on the shard that owns the hash of `key`.
    pub(crate) placed_by_key: bool,
    /// One shard emits all the rows, in the order that the query asks for.
    pub(crate) is_sorted: bool,
}

impl Shape {
    /// Of rows about which nothing more is known.
    pub(crate) fn new(schema: SchemaRef, updating: bool) -> Self {
        Self { schema, updating, key: None, key_is_ordered: false, placed_by_key: false, is_sorted: false }
    }

    /// Of rows that have been shuffled by their key.
    pub(crate) fn placed_by(self, key: Vec<usize>) -> Self {
        Self { key: Some(key), key_is_ordered: true, placed_by_key: true, is_sorted: false, ..self }
    }
}

impl Graph {
    pub fn source(&mut self, label: &str, source: Source) -> Result<NodeId> {
        let shape = Shape::new(schema_of(&source.columns), source.updating);
        self.add(label, &[], Operator::Source(source), shape)
    }

    pub fn project(&mut self, label: &str, input: NodeId, columns: Vec<(String, Expr)>) -> Result<NodeId> {
        let mut shape = self.shape(input);
        shape.schema = schema_of(&columns);
        let copy_of = |&wanted: &usize| columns.iter().position(|(_, expr)| expr.as_column() == Some(wanted));
        shape.key = shape.key.and_then(|key| key.iter().map(copy_of).collect());
        self.add(label, &[input], Operator::Project(columns.into_iter().map(|(_, expr)| expr).collect()), shape)
    }

    pub fn filter(&mut self, label: &str, input: NodeId, predicate: Expr) -> Result<NodeId> {
        if predicate.data_type() != &DataType::Boolean {
            return Err(Error::Unsupported("a condition must be BOOLEAN".into()));
        }
        self.add(label, &[input], Operator::Filter(predicate), self.shape(input))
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
        self.add(label, &[input], Operator::Unnest(unnest), shape)
    }

    /// The rows of all the inputs, which have columns of the same types.
    pub fn union(&mut self, label: &str, inputs: &[NodeId]) -> Result<NodeId> {
        let shape = Shape::new(self.schema(inputs[0]).clone(), inputs.iter().any(|&input| self.is_updating(input)));
        self.add(label, inputs, Operator::Union, shape)
    }

    /// Takes a table's word that these columns identify its rows. That gives views a key, and spares no work.
    pub fn declare_key(&mut self, source: NodeId, key: Vec<usize>) {
        self.nodes[source.0].shape.key = Some(key);
    }

    /// Reads a source of upserts, where weight -1 deletes a key, as an updating table.
    pub fn normalize(&mut self, label: &str, input: NodeId, key: Vec<usize>) -> Result<NodeId> {
        let shape = Shape::new(self.schema(input).clone(), true).placed_by(key.clone());
        self.add(label, &[input], Operator::Normalize { key }, shape)
    }

    /// Hands its input to the runner as it is, retractions included.
    pub fn sink(&mut self, label: &str, input: NodeId) -> Result<NodeId> {
        self.add(label, &[input], Operator::Sink, self.shape(input))
    }

    /// Hands the runner each changed key's latest row, or its last row with weight -1 once it has none.
    pub fn upsert_sink(&mut self, label: &str, input: NodeId, key: Vec<usize>) -> Result<NodeId> {
        if !self.is_updating(input) {
            return self.sink(label, input);
        }
        let shape = self.shape(input);
        let covers = |unique: &Vec<usize>| unique.iter().all(|column| key.contains(column));
        let proven = shape.key_is_ordered && shape.key.as_ref().is_some_and(covers);
        let operator = if proven { Operator::Upserts { key } } else { Operator::CountedUpserts { key } };
        let upserts = self.add(&format!("{label}/upserts"), &[input], operator, shape)?;
        self.sink(label, upserts)
    }

    pub fn view(&mut self, label: &str, input: NodeId, name: &str) -> Result<NodeId> {
        let (mut input, mut shape) = (input, self.shape(input));
        if let Some(key) = shape.key.clone().filter(|_| shape.updating && !shape.key_is_ordered) {
            shape = shape.placed_by(key.clone());
            input = self.add(&format!("{label}/upserts"), &[input], Operator::CountedUpserts { key }, shape.clone())?;
        }
        let (operator, schema, key) = (OperatorId::of(label), shape.schema.clone(), shape.key.clone());
        self.add(label, &[input], Operator::View(View { name: name.into(), operator, schema, key }), shape)
    }

    /// Every field is nullable.
    pub fn schema(&self, node: NodeId) -> &SchemaRef {
        &self.nodes[node.0].shape.schema
    }

    /// The columns that a source's connector delivers.
    pub fn decoded_schema(&self, node: NodeId) -> Option<&SchemaRef> {
        if let Operator::Source(source) = &self.nodes[node.0].operator { Some(&source.decoded) } else { None }
    }

    /// Whether the node's rows may be retracted.
    pub fn is_updating(&self, node: NodeId) -> bool {
        self.nodes[node.0].shape.updating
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

    /// Whether a record's output can grow with the square of its size, as UNNEST copies text for each element.
    pub fn multiplies_bytes(&self) -> bool {
        self.nodes.iter().any(|node| match &node.operator {
            Operator::Unnest(unnest) => {
                node.shape.schema.fields()[..unnest.keep.len()].iter().any(|field| !field.data_type().is_primitive())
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
            (node.operator, node.inputs, node.depth) = (Operator::Retired, Vec::new(), 0);
        }
    }

    /// The operators that may have stored keys.
    pub fn keyed_state(&self) -> impl Iterator<Item = (OperatorId, Retention)> {
        self.nodes.iter().enumerate().filter_map(|(place, node)| Some((node.id, self.retention(NodeId(place))?)))
    }

    /// Whether rows change shard on their way into this node.
    pub(crate) fn shuffles(&self, node: &Node) -> bool {
        match &node.operator {
            Operator::Keyed(_) | Operator::Normalize { .. } | Operator::CountedUpserts { .. } => true,
            Operator::View(view) => view.key.is_none() || !node.shape.placed_by_key,
            _ => false,
        }
    }

    pub(crate) fn shape(&self, node: NodeId) -> Shape {
        self.nodes[node.0].shape.clone()
    }

    pub(crate) fn add_keyed(
        &mut self,
        label: &str,
        inputs: &[NodeId],
        operator: impl Keyed + 'static,
        shape: Shape,
    ) -> Result<NodeId> {
        self.add(label, inputs, Operator::Keyed(Box::new(operator)), shape)
    }

    fn add(&mut self, label: &str, inputs: &[NodeId], operator: Operator, shape: Shape) -> Result<NodeId> {
        let id = OperatorId::of(label);
        if let Some(twin) = self.nodes.iter().find(|node| node.id == id) {
            return Err(Error::Unsupported(format!("`{label}` and `{}` would share state: rename one", twin.label)));
        }
        let mut node = Node { id, label: label.into(), inputs: inputs.to_vec(), operator, shape, depth: 0 };
        let deepest = inputs.iter().map(|input| self.nodes[input.0].depth).max();
        node.depth = deepest.unwrap_or(0) + usize::from(self.shuffles(&node));
        self.nodes.push(node);
        Ok(NodeId(self.nodes.len() - 1))
    }
}

fn schema_of(columns: &[(String, Expr)]) -> SchemaRef {
    let fields = columns.iter().map(|(name, expr)| Field::new(name, expr.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(crate) fn nullable(field: &Field) -> Field {
    field.clone().with_nullable(true)
}
