//! From the relational plans of a script's outputs to one dataflow graph.
//!
//! A node's label is its statement's, then its kind and its ordinal among that kind: `view totals/aggregate 1`. Stored
//! state is found by these labels, so those of sources, sinks and stateful nodes must never change.

mod aggregate;
mod fingerprint;
mod interval;
mod join;
mod operator;
mod over;
mod pattern;
mod rank;
mod sink;
mod source;
mod stream;
mod term;
mod window;

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use trift_connectors::SinkSpec;
use trift_dataflow::code::Slot;
use trift_dataflow::{Graph, NodeId, Retention, Unnest};

use self::fingerprint::Fingerprints;
use self::rank::Ranking;
use self::source::Sources;
use self::stream::{Computed, Feed, Role, Scope, Stream};
use crate::built_in::BuiltIn;
use crate::error::{Allowance, Result};
use crate::limits::MAX_OPERATORS;
use crate::operator::Operator;
use crate::plan::{JobSettings, PlannedOutput, PlannedSink, PlannedSource, Position, Target};
use crate::query::Rows;
use crate::relation::{ColumnId, Expr, Relation, Step};
use crate::scalar::Value;
use crate::table::Table;
use crate::types::SqlType;

const OPERATOR_LABEL: &str = "operator ";

type Added = Result<NodeId, trift_dataflow::Error>;

#[derive(Clone)]
pub(crate) struct Output {
    pub(crate) rows: Rows,
    pub(crate) destination: Destination,
    pub(crate) position: Position,
}

#[derive(Clone)]
pub(crate) enum Destination {
    Results,
    View(String),
    Operator(Arc<Operator>),
    /// `filled` has the table's column for each of the query's.
    Table {
        table: Arc<Table>,
        spec: Box<SinkSpec>,
        filled: Vec<usize>,
    },
}

impl Destination {
    /// The name by which later statements read it.
    pub(crate) fn read_as(&self) -> Option<&String> {
        match self {
            Self::View(name) => Some(name),
            Self::Operator(operator) => Some(&operator.name),
            _ => None,
        }
    }
}

pub(crate) struct Lowered {
    pub(crate) varies: bool,
    pub(crate) graph: Graph,
    pub(crate) sources: Vec<PlannedSource>,
    pub(crate) sinks: Vec<PlannedSink>,
    pub(crate) outputs: Vec<PlannedOutput>,
    pub(crate) operators: Vec<PlannedOutput>,
    pub(crate) places: BTreeMap<NodeId, Vec<Position>>,
    pub(crate) algorithms: Vec<(BuiltIn, Slot)>,
    /// The nodes whose state has no bound, and what each keeps.
    pub(crate) growing: Vec<(NodeId, Position, &'static str)>,
}

/// With `only`, the other outputs are lowered too and then retired, so that no node's columns change.
pub(crate) fn lower(
    outputs: Vec<Output>,
    target: Target,
    settings: &JobSettings,
    only: Option<&[String]>,
) -> Result<Lowered> {
    let labels = labels(&outputs);
    // An operator runs only for an output that reads it.
    let is_wanted = |label: &String| !label.starts_with(OPERATOR_LABEL) && only.is_none_or(|only| only.contains(label));
    let mut lowering = Lowering {
        graph: Graph::default(),
        operators: Allowance::new("operators", MAX_OPERATORS),
        patterns: Allowance::patterns(),
        target,
        sources: Sources::read_by(&outputs, labels.iter().map(is_wanted).collect()),
        allowed_lateness_ms: settings.meaning.allowed_lateness_ms().min(if target == Target::LocalBatch {
            0
        } else {
            i64::MAX
        }),
        normalizes_changelogs: settings.meaning.changelogs_repeat,
        put_off_window: None,
        wants_versions: false,
        varies: Cell::new(false),
        places: BTreeMap::new(),
        growing: Vec::new(),
        algorithms: Vec::new(),
        materialized: HashMap::new(),
        sinks: Vec::new(),
        ordinals: HashMap::new(),
        statement: String::new(),
        position: Position::START,
    };
    let mut fingerprints = Fingerprints::new(target, &settings.meaning);
    let outputs = outputs.into_iter().zip(labels).map(|(output, label)| {
        lowering.statement = label.clone();
        Ok(PlannedOutput { label, fingerprint: fingerprints.of(&output), node: lowering.output(output)? })
    });
    let mut outputs: Vec<_> = outputs.collect::<Result<_>>()?;
    let operators: Vec<_> = outputs.extract_if(.., |output| output.label.starts_with(OPERATOR_LABEL)).collect();
    let (mut graph, mut sources, mut sinks) = (lowering.graph, lowering.sources.planned, lowering.sinks);
    if only.is_some() || !operators.is_empty() {
        outputs.retain(|output| is_wanted(&output.label));
        graph.retain(outputs.iter().map(|output| output.node));
        sources.retain(|source| graph.retention(source.node) != Some(Retention::Retired));
        sinks.retain(|sink| graph.retention(sink.node) != Some(Retention::Retired));
    }
    Ok(Lowered {
        varies: lowering.varies.get(),
        graph,
        sources,
        sinks,
        outputs,
        operators,
        places: lowering.places,
        growing: lowering.growing,
        algorithms: lowering.algorithms,
    })
}

fn labels(outputs: &[Output]) -> Vec<String> {
    let mut counts = HashMap::new();
    let label = |output: &Output| {
        let stem = match &output.destination {
            Destination::Results => "select".into(),
            Destination::View(name) => format!("view {name}"),
            Destination::Operator(operator) => format!("{OPERATOR_LABEL}{}", operator.name),
            Destination::Table { table, .. } => format!("sink {}", table.name),
        };
        match *counts.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => stem,
            ordinal => format!("{stem} #{ordinal}"),
        }
    };
    outputs.iter().map(label).collect()
}

struct Lowering {
    graph: Graph,
    operators: Allowance,
    patterns: Allowance,
    target: Target,
    sources: Sources,
    allowed_lateness_ms: i64,
    normalizes_changelogs: bool,
    /// The start of the window step that the aggregate in hand will do itself.
    put_off_window: Option<ColumnId>,
    /// The step in hand is the right side of a temporal join.
    wants_versions: bool,
    /// An expression so far reads the clock or draws random values.
    varies: Cell<bool>,
    places: BTreeMap<NodeId, Vec<Position>>,
    growing: Vec<(NodeId, Position, &'static str)>,
    algorithms: Vec<(BuiltIn, Slot)>,
    materialized: HashMap<String, (NodeId, Vec<Computed>)>,
    sinks: Vec<PlannedSink>,
    /// How many labels have been made of each stem.
    ordinals: HashMap<String, usize>,
    /// The label and the position of the output in hand.
    statement: String,
    position: Position,
}

impl Lowering {
    /// Adds a node of the statement in hand. `position` is for its errors.
    fn add(&mut self, kind: &str, position: Position, make: impl FnOnce(&mut Graph, &str) -> Added) -> Result<NodeId> {
        let stem = format!("{}/{kind}", self.statement);
        let label =
            format!("{stem} {}", self.ordinals.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1));
        self.add_as(&label, position, make)
    }

    fn add_as(
        &mut self,
        label: &str,
        position: Position,
        make: impl FnOnce(&mut Graph, &str) -> Added,
    ) -> Result<NodeId> {
        self.operators.take_one(self.position)?;
        let node = make(&mut self.graph, label).map_err(|error| position.error(error.to_string()))?;
        self.places.insert(node, vec![position]);
        Ok(node)
    }

    /// Notes the node if no watermark ever frees its state.
    fn note_growth(&mut self, node: NodeId, position: Position, what: &'static str) {
        if self.graph.retention(node) == Some(Retention::UntilExpired) {
            self.growing.push((node, position, what));
        }
    }

    fn step(&mut self, relation: &Relation) -> Result<Stream> {
        // Only projections stand between a temporal join and its table.
        let gives_versions = self.wants_versions;
        self.wants_versions &= matches!(relation.step, Step::Project(_));
        match &relation.step {
            Step::Scan { table: Some(table), columns, name } => {
                self.scan(table, columns, name.position, gives_versions)
            }
            Step::Scan { name, columns, .. } => {
                let (node, all) = &self.materialized[&name.text];
                Ok(Stream {
                    node: *node,
                    columns: columns.iter().map(|(id, place)| (*id, all[*place].clone())).collect(),
                })
            }
            Step::SingleRow => self.single_row(),
            Step::Project(columns) => {
                let input = self.step(&relation.inputs[0])?;
                let columns = columns.iter().map(|(id, expr)| Ok((*id, self.compile(expr, &input)?)));
                self.project(input.node, columns.collect::<Result<_>>()?)
            }
            Step::Filter(conditions) => {
                let input = self.step(&relation.inputs[0])?;
                let input = self.without_unused_columns(input)?;
                let condition = self.compile_conditions(conditions, &input.columns, self.is_updating(input.node))?;
                let Some(condition) = condition else { return Ok(input) };
                let node = self.filter(input.node, condition)?;
                self.places.insert(node, conditions.iter().map(|condition| condition.position).collect());
                Ok(Stream { node, ..input })
            }
            Step::Unnest { collection, elements, outer } => self.unnest(relation, collection, elements, *outer),
            Step::Window { .. } => self.window(relation),
            Step::Aggregate { keys, calls } => self.aggregate(relation, keys, calls),
            Step::Join { kind, conditions, as_of } => self.join(relation, *kind, conditions, as_of.as_deref()),
            Step::Union(columns) => self.union(relation, columns),
            Step::Over { partition, order, calls } => self.over(relation, partition, order, calls),
            Step::Graph { name, code, edge, results } => self.algorithm(relation, (name, code), edge, results),
            Step::Pattern(pattern) => self.pattern(relation, pattern),
            Step::Rank { partition, order, places, number } => {
                let input = self.step(&relation.inputs[0])?;
                self.rank(
                    relation,
                    input,
                    Ranking { partition, order, places: places.clone(), number: *number, gives_versions },
                )
            }
        }
    }

    fn unnest(
        &mut self,
        relation: &Relation,
        collection: &Expr,
        elements: &[(ColumnId, SqlType)],
        outer: bool,
    ) -> Result<Stream> {
        let (input, mut feed) = (self.step(&relation.inputs[0])?, Feed::default());
        let mut columns = feed.carry(&input, relation.columns.iter().copied());
        let added = elements.iter().zip(feed.columns.len()..);
        columns.extend(added.map(|((id, ty), place)| (*id, Computed::plain(Value::column(place, ty.clone())))));
        let (kept, collection) =
            (feed.columns.into_iter().map(|column| column.value).collect(), self.compile(collection, &input)?);
        Ok(Stream { node: self.unnested(input.node, kept, collection.value, outer)?, columns })
    }

    /// Output: `kept`, and then the columns of an element.
    fn unnested(&mut self, input: NodeId, mut kept: Vec<Value>, collection: Value, outer: bool) -> Result<NodeId> {
        let operator = Unnest { keep: (0..kept.len()).collect(), collection: kept.len(), outer };
        kept.push(collection);
        let input = self.exactly(input, kept, None)?;
        self.add("unnest", self.position, |graph, label| graph.unnest(label, input, operator))
    }

    fn union(&mut self, relation: &Relation, definitions: &[(ColumnId, Vec<Expr>)]) -> Result<Stream> {
        let (mut nodes, mut columns) = (Vec::new(), Scope::new());
        for (side, input) in relation.inputs.iter().enumerate() {
            let input = self.step(input)?;
            let own = self.compile_all(definitions.iter().map(|(_, exprs)| &exprs[side]), &input)?;
            for (place, ((id, _), column)) in definitions.iter().zip(&own).enumerate() {
                let shared = &mut columns.entry(*id).or_insert_with(|| column.at(place)).role;
                if *shared != column.role {
                    *shared = Some(shared.without_window())
                        .filter(|role| *role == column.role.without_window())
                        .unwrap_or(Role::Plain);
                }
            }
            nodes.push(self.exactly(input.node, own.into_iter().map(|column| column.value).collect(), None)?);
        }
        Ok(Stream { node: self.add("union", relation.position, |graph, label| graph.union(label, &nodes))?, columns })
    }

    /// In batch mode only final rows are shown, so nothing is ever retracted.
    fn is_updating(&self, node: NodeId) -> bool {
        self.target != Target::LocalBatch && self.graph.is_updating(node)
    }
}
