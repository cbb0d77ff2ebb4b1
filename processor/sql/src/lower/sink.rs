//! The end of each output: a table, a materialized view or the caller.

use trift_connectors::SinkSpec;
use trift_dataflow::NodeId;

use super::{Destination, Lowering, Output};
use crate::error::Result;
use crate::plan::PlannedSink;
use crate::scalar::{Value, cast, require_not_null};
use crate::table::Table;

impl Lowering {
    pub(super) fn output(&mut self, Output { rows, destination, position }: Output) -> Result<NodeId> {
        self.position = position;
        let (stream, label) = (self.step(&rows.relation)?, self.statement.clone());
        let columns = self.compile_all(rows.columns.iter().map(|(_, column)| column), &stream)?;
        let values = columns.iter().map(|column| column.value.clone()).collect();
        if let Destination::Table { table, spec, filled } = destination {
            return self.insert((stream.node, values), &table, *spec, &filled);
        }
        let input =
            self.exactly(stream.node, values, Some(rows.columns.into_iter().map(|(name, _)| name).collect()))?;
        if let Destination::Operator(operator) = destination {
            return self.operator(&operator, input, &columns);
        } else if let Destination::View(name) = destination {
            let view = self.add_as(&label, position, |graph, label| graph.view(label, input, &name))?;
            if !self.is_updating(input) {
                self.note_growth(view, position, "this view keeps every row that is added to it");
            }
            self.materialized
                .insert(name, (input, columns.iter().enumerate().map(|(place, column)| column.at(place)).collect()));
            return Ok(view);
        }
        let node = self.add_as(&label, position, |graph, label| graph.sink(label, input))?;
        self.sinks.push(PlannedSink { node, table: String::new(), position, spec: SinkSpec::Results });
        Ok(node)
    }

    fn insert(
        &mut self,
        (input, given): (NodeId, Vec<Value>),
        table: &Table,
        spec: SinkSpec,
        filled: &[usize],
    ) -> Result<NodeId> {
        if self.is_updating(input) && !table.takes_updates() {
            return Err(self.position.error(format!(
                "the query updates its earlier rows, but `{}` only appends: write to an upsert-kafka table with a PRIMARY \
                 KEY, use CREATE MATERIALIZED VIEW, or group by a window's window_start and window_end",
                table.name
            )));
        }
        let written = table.written_columns();
        let values = written.iter().map(|&column| {
            let ty = &table.columns[column].ty;
            let given = filled.iter().position(|filled| *filled == column).map(|place| given[place].clone());
            let value = given.map_or_else(|| Value::null(ty), |given| cast(given, ty));
            value
                .and_then(|value| cast(value, table.columns[column].delivered_type()))
                .map_err(|message| self.position.error(message))
        });
        let values = values.collect::<Result<_>>()?;
        let names = written.iter().map(|&column| table.columns[column].name.clone()).collect();
        let mut rows = self.exactly(input, values, Some(names))?;
        let columns = written.iter().map(|&column| &table.columns[column]).enumerate();
        let required = columns.filter(|(_, column)| column.not_null).map(|(index, column)| {
            let failure = format!("`{}` of `{}` is NOT NULL, but the row has no value for it", column.name, table.name);
            (Value::column(index, column.ty.clone()), failure)
        });
        let required: Vec<_> = required.collect();
        if !required.is_empty() {
            rows = self.filter(rows, require_not_null(required))?;
        }
        let key =
            table.primary_key.iter().filter_map(|part| written.iter().position(|column| column == part)).collect();
        // A bounded run writes only final rows, for which it needs the retractions.
        let is_upsert = table.is_upsert() && self.target == crate::plan::Target::Cluster;
        let node = self.add_as(&self.statement.clone(), self.position, |graph, label| {
            if is_upsert { graph.upsert_sink(label, rows, key) } else { graph.sink(label, rows) }
        })?;
        self.sinks.push(PlannedSink { node, table: table.name.clone(), position: self.position, spec });
        Ok(node)
    }
}
