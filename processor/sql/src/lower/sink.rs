//! The end of each output: a table, a materialized view or the caller.

use trift_connectors::SinkSpec;
use trift_dataflow::NodeId;

use super::stream::{Computed, Stream, StreamColumn};
use super::{Destination, Lowering, Output};
use crate::error::Result;
use crate::plan::PlannedSink;
use crate::scalar::{Value, cast, require_not_null};
use crate::table::Table;

impl Lowering {
    pub(super) fn output(&mut self, Output { plan, destination, position }: Output) -> Result<NodeId> {
        self.position = position;
        let rows = self.step(&plan)?;
        if let Destination::Table { table, spec, filled } = destination {
            return self.insert(rows, &table, spec, &filled);
        }
        let names = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        let rows = self.exactly(rows.node, rows.columns.iter().map(StreamColumn::computed).collect(), Some(names))?;
        if let Destination::View(name) = destination {
            let view = self.graph.view(&self.statement, rows.node, &name);
            self.materialized.insert(name, rows);
            return self.added(view);
        }
        let node = self.graph.sink(&self.statement, rows.node);
        let node = self.added(node)?;
        self.sinks.push(PlannedSink { node, table: String::new(), position, spec: SinkSpec::Results });
        Ok(node)
    }

    fn insert(&mut self, rows: Stream, table: &Table, spec: SinkSpec, filled: &[usize]) -> Result<NodeId> {
        if self.is_updating(&rows) && !table.takes_updates() {
            return Err(self.position.error(format!(
                "the query updates its earlier rows, but `{}` only appends: write to an upsert-kafka table with a PRIMARY \
                 KEY, use CREATE MATERIALIZED VIEW, or group by a window's window_start and window_end",
                table.name
            )));
        }
        let physical = table.physical_columns();
        let values = physical.iter().map(|&column| {
            let ty = &table.columns[column].ty;
            let given = filled.iter().position(|filled| *filled == column).map(|given| rows.columns[given].computed());
            let value = given.map_or_else(|| Value::null(ty), |given| cast(given.value, ty));
            value.map(Computed::plain).map_err(|message| self.position.error(message))
        });
        let values = values.collect::<Result<_>>()?;
        let names = physical.iter().map(|&column| table.columns[column].name.clone()).collect();
        let mut rows = self.exactly(rows.node, values, Some(names))?;
        let columns = physical.iter().map(|&column| &table.columns[column]).enumerate();
        let required = columns.filter(|(_, column)| column.not_null).map(|(index, column)| {
            let failure = format!("`{}` of `{}` is NOT NULL, but the row has no value for it", column.name, table.name);
            (Value::column(index, column.ty.clone()), failure)
        });
        let required: Vec<_> = required.collect();
        if !required.is_empty() {
            rows = self.filter(rows, require_not_null(required))?;
        }
        let node = if table.is_upsert() {
            let key = table.primary_key.iter().filter_map(|part| physical.iter().position(|column| column == part));
            self.graph.upsert_sink(&self.statement, rows.node, key.collect())
        } else {
            self.graph.sink(&self.statement, rows.node)
        };
        let node = self.added(node)?;
        self.sinks.push(PlannedSink { node, table: table.name.clone(), position: self.position, spec });
        Ok(node)
    }
}
