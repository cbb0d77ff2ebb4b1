//! One source node for each table, which decodes only what the script's statements read between them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::Schema;
use trift_connectors::{GeneratorSpec, SourceSpec};
use trift_dataflow::{EventTime, NodeId, Source};

use super::stream::{Computed, Role, Scope, Stream, is_proctime};
use super::{Lowering, Output};
use crate::error::Result;
use crate::plan::{PlannedSource, Position, Target};
use crate::relation::{ColumnId, Expr, Step};
use crate::scalar::{Value, cast};
use crate::table::{Origin, Table, Watermark};

const SINGLE_ROW: &str = "single row";

#[derive(Default)]
pub(super) struct Sources {
    /// The columns that any query reads, by table.
    read: HashMap<String, BTreeSet<usize>>,
    /// Those that a query reads which will run. The others are offered as NULL, so that no record fails for them.
    live: HashMap<String, BTreeSet<usize>>,
    opened: HashMap<String, Opened>,
    single_row: Option<NodeId>,
    pub(super) upsert_sources: Vec<NodeId>,
    pub(super) planned: Vec<PlannedSource>,
}

struct Opened {
    records: NodeId,
    /// The same with the former row of each key retracted, where the records do not say that themselves.
    rows: NodeId,
    /// Until the first reader that needs that done.
    upsert_key: Option<Vec<usize>>,
    /// By their places in the table.
    columns: Scope,
}

impl Sources {
    /// `is_wanted` has an entry for each output.
    pub(super) fn read_by(outputs: &[Output], is_wanted: Vec<bool>) -> Self {
        let mut sources = Self::default();
        // Last first, as an output that is not wanted still runs if a later one reads its view.
        for (output, is_wanted) in outputs.iter().zip(is_wanted).rev() {
            let runs = is_wanted || output.destination.read_as().is_some_and(|name| sources.live.contains_key(name));
            for relation in output.rows.relation.parts() {
                if let Step::Scan { name, columns, .. } = &relation.step {
                    let places = || columns.iter().map(|(_, place)| *place);
                    if runs {
                        sources.live.entry(name.text.clone()).or_default().extend(places());
                    }
                    sources.read.entry(name.text.clone()).or_default().extend(places());
                }
            }
        }
        sources
    }
}

impl Lowering {
    /// With `gives_versions`, each change comes as its record has it.
    pub(super) fn scan(
        &mut self,
        table: &Table,
        columns: &[(ColumnId, usize)],
        position: Position,
        gives_versions: bool,
    ) -> Result<Stream> {
        let mut opened = match self.sources.opened.remove(&table.name) {
            Some(opened) => opened,
            None => self.open(table, position)?,
        };
        if let Some(key) = opened.upsert_key.take_if(|_| !gives_versions) {
            let label = format!("table {}/normalize", table.name);
            opened.rows = self.add_as(&label, position, |graph, label| graph.normalize(label, opened.records, key))?;
            self.note_growth(opened.rows, table.position, "this table keeps the latest row of every key");
        }
        let columns = columns.iter().map(|(id, place)| (*id, opened.columns[&ColumnId(*place)].clone())).collect();
        let node = if gives_versions { opened.records } else { opened.rows };
        self.sources.opened.insert(table.name.clone(), opened);
        Ok(Stream { node, columns })
    }

    fn open(&mut self, table: &Table, position: Position) -> Result<Opened> {
        let is_changelog = table.is_changelog();
        // In batch mode no row is late.
        let watermark = table.watermark.as_ref().filter(|_| self.target != Target::LocalBatch);
        let key = if table.is_upsert() || is_changelog { table.primary_key.as_slice() } else { &[] };
        let (offered, underlying) = needed_columns(table, &self.sources.read[&table.name], key, watermark);
        let (live, decoded) =
            needed_columns(table, self.sources.live.get(&table.name).unwrap_or(&BTreeSet::new()), key, watermark);
        let mut spec = table.source_spec(self.target, &decoded).map_err(|message| position.error(message))?;
        // A retraction would read the clock again, or its own record's metadata, so it takes the stored row instead.
        let reads_clock =
            |&column: &usize| matches!(&table.columns[column].origin, Origin::Computed(expr) if expr.reads_clock());
        let is_metadata = |&column: &usize| matches!(table.columns[column].origin, Origin::Metadata { .. });
        let differs = offered.iter().any(reads_clock) || underlying.iter().any(is_metadata);
        let is_stored = table.is_upsert() || self.normalizes_changelogs || differs;
        spec.declare_key(places(key, &decoded), is_stored && !key.is_empty());

        let values = self.output_values(table, (&offered, &live), &decoded, is_changelog && key.is_empty())?;
        let mut columns: Scope = offered
            .iter()
            .zip(&values)
            .zip(0..)
            .map(|((&column, value), place)| (ColumnId(column), value.at(place)))
            .collect();
        let event_time = watermark.map(|Watermark { column, expr }| {
            columns.entry(ColumnId(*column)).and_modify(|time| time.role = Role::EventTime);
            let watermark = self.compile_in(expr, &columns, false)?.value.into_expression();
            Ok(EventTime { column: places(&[*column], &offered)[0], watermark })
        });
        let names = offered.iter().map(|&column| table.columns[column].name.clone());
        let source = Source {
            decoded: table.delivered_schema(&decoded),
            columns: names.zip(values.into_iter().map(|column| column.value.into_expression())).collect(),
            event_time: event_time.transpose()?,
            updating: is_changelog,
        };

        let node =
            self.add_as(&format!("table {}", table.name), position, |graph, label| graph.source(label, source))?;
        self.sources.planned.push(PlannedSource { node, table: table.name.clone(), position: table.position, spec });
        let key = Some(places(key, &offered)).filter(|key| !key.is_empty());
        if table.is_upsert() {
            self.sources.upsert_sources.push(node);
        } else if let Some(key) = &key {
            self.graph.declare_key(node, key.clone());
        }
        Ok(Opened { records: node, rows: node, columns, upsert_key: key.filter(|_| is_stored) })
    }

    /// Each offered column as an expression of the decoded ones.
    fn output_values(
        &self,
        table: &Table,
        (offered, live): (&[usize], &[usize]),
        decoded: &[usize],
        updating: bool,
    ) -> Result<Vec<Computed>> {
        let failed = |message| table.position.error(message);
        let inputs = decoded.iter().enumerate().map(|(index, &column)| {
            let declared =
                cast(Value::column(index, table.columns[column].delivered_type().clone()), &table.columns[column].ty);
            Ok((ColumnId(column), Computed::plain(declared.map_err(failed)?)))
        });
        let inputs: Scope = inputs.collect::<Result<_>>()?;
        let values = offered.iter().map(|&column| match &table.columns[column].origin {
            origin if live.binary_search(&column).is_err() => {
                let role = if matches!(origin, Origin::Computed(expr) if is_proctime(expr)) {
                    Role::ProcessingTime
                } else {
                    Role::Plain
                };
                Ok(Computed { value: Value::null(&table.columns[column].ty).map_err(failed)?, role })
            }
            Origin::Computed(expr) => self.compile_in(expr, &inputs, updating),
            _ => Ok(inputs[&ColumnId(column)].clone()),
        });
        values.collect()
    }

    /// The input of a SELECT without FROM, and of VALUES.
    pub(super) fn single_row(&mut self) -> Result<Stream> {
        if let Some(node) = self.sources.single_row {
            return Ok(Stream { node, columns: Scope::new() });
        }
        let schema = Arc::new(Schema::empty());
        let source = Source { decoded: schema.clone(), columns: Vec::new(), event_time: None, updating: false };
        let node = self.add_as(SINGLE_ROW, self.position, |graph, label| graph.source(label, source))?;
        let spec =
            SourceSpec::Generated(GeneratorSpec { schema, fields: Vec::new(), rows_per_second: 1_000, rows: Some(1) });
        self.sources.planned.push(PlannedSource { node, table: SINGLE_ROW.into(), position: self.position, spec });
        self.sources.single_row = Some(node);
        Ok(Stream { node, columns: Scope::new() })
    }
}

/// The columns that the source node offers, and those that the connector must decode for them, both in order.
pub(super) fn needed_columns(
    table: &Table,
    read: &BTreeSet<usize>,
    key: &[usize],
    watermark: Option<&Watermark>,
) -> (Vec<usize>, Vec<usize>) {
    let used_by = |expr: &Expr| expr.columns().map(|ColumnId(column)| column).collect::<Vec<_>>();
    let mut offered = read.clone();
    offered.extend(key);
    if let Some(Watermark { column, expr }) = watermark {
        offered.insert(*column);
        offered.extend(used_by(expr));
    }
    let decoded = offered.iter().flat_map(|&column| match &table.columns[column].origin {
        Origin::Computed(expr) => used_by(expr),
        _ => vec![column],
    });
    let decoded: BTreeSet<_> = decoded.collect();
    (offered.into_iter().collect(), decoded.into_iter().collect())
}

/// Where each of `columns` is in the sorted list `among`.
fn places(columns: &[usize], among: &[usize]) -> Vec<usize> {
    columns.iter().map(|column| among.binary_search(column).expect("every needed column is listed")).collect()
}
