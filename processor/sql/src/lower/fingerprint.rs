//! Tells whether two scripts' statements compute the same, so that an edit can keep a statement's state.
//!
//! Layout, aliases, other statements and the columns that a statement does not read make no difference.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use datafusion_common::DFSchema;
use datafusion_expr::{Expr, LogicalPlan};
use trift_connectors::{KafkaClientSpec, SourceSpec};

use super::source::needed_columns;
use super::{Destination, Output};
use crate::plan::Target;
use crate::query::{AggregateCall, Call, Scan, Unnest, columns_of};
use crate::table::{Origin, Table};

pub(super) struct Fingerprints {
    target: Target,
    /// Of the materialized views so far, which later statements may read.
    views: HashMap<String, u64>,
}

impl Fingerprints {
    pub(super) fn new(target: Target) -> Self {
        Self { target, views: HashMap::new() }
    }

    pub(super) fn of(&mut self, Output { plan, destination, .. }: &Output) -> u64 {
        let digest = &mut DefaultHasher::new();
        self.plan(plan, digest);
        match destination {
            Destination::Results => {}
            Destination::View(name) => {
                (name, columns_of(plan)).hash(digest);
                self.views.insert(name.clone(), digest.finish());
            }
            Destination::Table { table, filled, .. } => {
                (&table.name, filled, table.is_upsert(), &table.primary_key).hash(digest);
                for column in table.physical_columns().into_iter().map(|column| &table.columns[column]) {
                    (&column.name, &column.ty, column.not_null).hash(digest);
                }
            }
        }
        digest.finish()
    }

    fn plan(&self, plan: &LogicalPlan, digest: &mut DefaultHasher) {
        match plan {
            LogicalPlan::SubqueryAlias(alias) => return self.plan(&alias.input, digest),
            LogicalPlan::TableScan(scan) => match Scan::of(scan) {
                (Scan { table: Some(table), .. }, columns) => self.table(table, &columns, digest),
                (view, columns) => (self.views.get(&view.name.text), columns).hash(digest),
            },
            LogicalPlan::Extension(extension) => {
                extension.node.as_any().downcast_ref::<Unnest>().map(|unnest| unnest.outer).hash(digest);
            }
            _ => {}
        }
        let expressions = plan.expressions();
        (std::mem::discriminant(plan), expressions.len()).hash(digest);
        for input in plan.inputs() {
            expressions.iter().for_each(|expr| expression(expr, Some(input.schema()), digest));
            self.plan(input, digest);
        }
    }

    fn table(&self, table: &Table, read: &[usize], digest: &mut DefaultHasher) {
        let (offered, decoded) =
            needed_columns(table, &read.iter().copied().collect(), &table.primary_key, table.watermark.as_ref());
        for columns in [read, &offered, &decoded, &table.primary_key] {
            columns.len().hash(digest);
            for column in columns.iter().map(|&column| &table.columns[column]) {
                (&column.name, &column.ty).hash(digest);
                match &column.origin {
                    Origin::Computed(expr) => expression(expr, None, digest),
                    stored => format!("{stored:?}").hash(digest),
                }
            }
        }
        if let Some(watermark) = &table.watermark {
            table.columns[watermark.column].name.hash(digest);
            expression(&watermark.expr, None, digest);
        }
        let mut spec = table.source_spec(self.target, &decoded);
        if let Ok(SourceSpec::Topics { client, .. }) = &mut spec {
            *client = KafkaClientSpec::default();
        }
        format!("{spec:?}").hash(digest);
    }
}

/// A column counts by its place in `scope`, or without one by its name.
fn expression(expr: &Expr, scope: Option<&DFSchema>, digest: &mut DefaultHasher) {
    if let Some((call, arguments)) = Call::of(expr) {
        (&call.operation, &call.ty, arguments.len()).hash(digest);
        return arguments.iter().for_each(|argument| expression(argument, scope, digest));
    }
    if let Some((call, argument, filter)) = AggregateCall::of(expr) {
        (call.function, &call.ty, argument.is_some(), filter.is_some()).hash(digest);
        return argument.into_iter().chain(filter).for_each(|part| expression(part, scope, digest));
    }
    match (expr, scope) {
        (Expr::Alias(alias), _) => expression(&alias.expr, scope, digest),
        (Expr::Column(column), Some(scope)) if let Ok(place) = scope.index_of_column(column) => place.hash(digest),
        (Expr::Column(column), _) => column.name.hash(digest),
        (other, _) => other.hash(digest),
    }
}
