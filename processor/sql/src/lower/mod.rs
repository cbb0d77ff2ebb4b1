//! From the logical plans of a script's outputs to one dataflow graph.
//!
//! A node's label is its statement's, then its kind and its ordinal among that kind: `view totals/aggregate 1`. Stored
//! state is found by these labels, so those of sources, sinks and stateful nodes must never change.

mod aggregate;
mod fingerprint;
mod sink;
mod source;
mod stream;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion_expr::{Distinct, Expr, LogicalPlan};
use trift_connectors::SinkSpec;
use trift_dataflow::{Graph, NodeId, Retention};

use self::fingerprint::Fingerprints;
use self::source::Sources;
use self::stream::{Computed, Role, Stream, StreamColumn};
use crate::error::{Allowance, Result};
use crate::limits::MAX_OPERATORS;
use crate::plan::{PlannedOutput, PlannedSink, PlannedSource, Position, Target};
use crate::query::{Scan, Unnest};
use crate::table::Table;
use crate::types::SqlType;

pub(crate) struct Output {
    pub(crate) plan: LogicalPlan,
    pub(crate) destination: Destination,
    pub(crate) position: Position,
}

pub(crate) enum Destination {
    Results,
    View(String),
    /// `filled` has the table's column for each of the query's.
    Table {
        table: Arc<Table>,
        spec: SinkSpec,
        filled: Vec<usize>,
    },
}

pub(crate) struct Lowered {
    pub(crate) graph: Graph,
    pub(crate) sources: Vec<PlannedSource>,
    pub(crate) sinks: Vec<PlannedSink>,
    pub(crate) outputs: Vec<PlannedOutput>,
}

/// With `only`, the other outputs are lowered too and then retired, so that no node's columns change.
pub(crate) fn lower(outputs: Vec<Output>, target: Target, only: Option<&[String]>) -> Result<Lowered> {
    let (labels, is_wanted) = (labels(&outputs), |label: &String| only.is_none_or(|only| only.contains(label)));
    let mut lowering = Lowering {
        graph: Graph::default(),
        operators: Allowance::new("operators", MAX_OPERATORS),
        patterns: Allowance::patterns(),
        target,
        sources: Sources::read_by(&outputs, labels.iter().map(is_wanted).collect()),
        materialized: HashMap::new(),
        sinks: Vec::new(),
        ordinals: HashMap::new(),
        statement: String::new(),
        position: Position::START,
    };
    let mut fingerprints = Fingerprints::new(target);
    let outputs = outputs.into_iter().zip(labels).map(|(output, label)| {
        lowering.statement = label.clone();
        Ok(PlannedOutput { label, fingerprint: fingerprints.of(&output), node: lowering.output(output)? })
    });
    let mut outputs: Vec<_> = outputs.collect::<Result<_>>()?;
    let (mut graph, mut sources, mut sinks) = (lowering.graph, lowering.sources.planned, lowering.sinks);
    if only.is_some() {
        outputs.retain(|output| is_wanted(&output.label));
        graph.retain(outputs.iter().map(|output| output.node));
        sources.retain(|source| graph.retention(source.node) != Some(Retention::Retired));
        sinks.retain(|sink| graph.retention(sink.node) != Some(Retention::Retired));
    }
    Ok(Lowered { graph, sources, sinks, outputs })
}

fn labels(outputs: &[Output]) -> Vec<String> {
    let mut counts = HashMap::new();
    let label = |output: &Output| {
        let stem = match &output.destination {
            Destination::Results => "select".into(),
            Destination::View(name) => format!("view {name}"),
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
    materialized: HashMap<String, Stream>,
    sinks: Vec<PlannedSink>,
    /// How many labels have been made of each stem.
    ordinals: HashMap<String, usize>,
    /// The label and the position of the output in hand.
    statement: String,
    position: Position,
}

impl Lowering {
    fn label(&mut self, kind: &str) -> String {
        let stem = format!("{}/{kind}", self.statement);
        format!("{stem} {}", self.ordinals.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1))
    }

    fn added(&self, node: Result<NodeId, trift_dataflow::Error>) -> Result<NodeId> {
        self.operators.take_one(self.position)?;
        node.map_err(|error| self.position.error(error.to_string()))
    }

    fn step(&mut self, plan: &LogicalPlan) -> Result<Stream> {
        match plan {
            LogicalPlan::TableScan(scan) => {
                let (scan, columns) = Scan::of(scan);
                match &scan.table {
                    Some(table) => self.scan(table, &columns, scan.name.position),
                    None => Ok(self.materialized[&scan.name.text].select(columns)),
                }
            }
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => self.single_row(),
            LogicalPlan::SubqueryAlias(alias) => self.step(&alias.input),
            LogicalPlan::Projection(projection) => {
                let input = self.step(&projection.input)?;
                let columns = self.compile_all(&projection.expr, &projection.input, &input)?;
                self.project(input.node, columns)
            }
            LogicalPlan::Filter(filter) => {
                let input = self.step(&filter.input)?;
                let input = self.without_unused_columns(input)?;
                let condition = self.compile(&filter.predicate, &filter.input, &input)?;
                self.filter(input, condition.value)
            }
            LogicalPlan::Aggregate(aggregate) => {
                self.aggregate(&aggregate.input, &aggregate.group_expr, &aggregate.aggr_expr)
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let keys: Vec<_> = input.schema().columns().into_iter().map(Expr::Column).collect();
                self.aggregate(input, &keys, &[])
            }
            LogicalPlan::Extension(extension) if let Some(unnest) = extension.node.as_any().downcast_ref() => {
                self.unnest(unnest, plan)
            }
            other => {
                let step = other.display().to_string();
                Err(self.position.unsupported(format!("the step {}", step.split(':').next().unwrap_or_default())))
            }
        }
    }

    fn unnest(&mut self, unnest: &Unnest, plan: &LogicalPlan) -> Result<Stream> {
        let input = self.step(&unnest.input)?;
        let (collection, kept) = input.columns.split_last().expect("the collection is a column");
        let keep = kept.iter().map(|column| column.index).collect();
        let operator = trift_dataflow::Unnest { keep, collection: collection.index, outer: unnest.outer };
        let label = self.label("unnest");
        let node = self.graph.unnest(&label, input.node, operator);
        let columns = plan.schema().fields().iter().enumerate().map(|(index, field)| StreamColumn {
            index,
            ty: SqlType::of_field(field),
            role: kept.get(index).map_or(Role::Plain, |column| column.role),
        });
        Ok(Stream { node: self.added(node)?, columns: columns.collect() })
    }

    fn compile(&self, expr: &Expr, over: &LogicalPlan, input: &Stream) -> Result<Computed> {
        let inputs: Vec<_> = input.columns.iter().map(StreamColumn::computed).collect();
        self.compiler(over.schema(), &inputs, self.is_updating(input)).compile(expr)
    }

    fn compile_all(&self, exprs: &[Expr], over: &LogicalPlan, input: &Stream) -> Result<Vec<Computed>> {
        let inputs: Vec<_> = input.columns.iter().map(StreamColumn::computed).collect();
        let compiler = self.compiler(over.schema(), &inputs, self.is_updating(input));
        exprs.iter().map(|expr| compiler.compile(expr)).collect()
    }

    /// In batch mode an aggregate gives only its final rows, so nothing is ever retracted.
    fn is_updating(&self, stream: &Stream) -> bool {
        self.target != Target::LocalBatch && self.graph.is_updating(stream.node)
    }
}
