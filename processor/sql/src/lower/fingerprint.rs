//! Tells whether two scripts' statements compute the same, so that an edit can keep a statement's state.
//!
//! Layout, aliases, other statements and the columns that a statement does not read make no difference.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};

use trift_connectors::{Format, KafkaClientSpec, SinkSpec, SourceSpec};

use super::source::needed_columns;
use super::{Destination, Output};
use crate::operator::Operator;
use crate::plan::Target;
use crate::relation::{Call, ColumnId, Expr, Node, OverCall, Pattern, Relation, Sort, Step};
use crate::settings::Meaning;
use crate::table::{Origin, Table};

pub(super) struct Fingerprints {
    target: Target,
    meaning: Meaning,
    /// Of the materialized views so far, which later statements may read.
    views: HashMap<String, u64>,
}

impl Fingerprints {
    pub(super) fn new(target: Target, meaning: &Meaning) -> Self {
        Self { target, meaning: meaning.clone(), views: HashMap::new() }
    }

    pub(super) fn of(&mut self, Output { rows, destination, .. }: &Output) -> u64 {
        let digest = &mut DefaultHasher::new();
        (&self.meaning.zone, self.meaning.changelogs_repeat).hash(digest);
        self.relation(&rows.relation, digest);
        let places = numbered(&rows.relation.columns);
        rows.columns.iter().for_each(|(_, column)| expression(column, &|id| places.get(&id).copied(), digest));
        match destination {
            Destination::Results => {}
            Destination::View(name) => {
                (name, rows.types()).hash(digest);
                self.views.insert(name.clone(), digest.finish());
            }
            Destination::Operator(operator) => return self.operator(operator, &rows.relation, digest.finish()),
            Destination::Table { table, filled, .. } => {
                (&table.name, filled, table.is_upsert(), &table.primary_key).hash(digest);
                // Rows wait in state for files of this kind.
                if let Ok(SinkSpec::Files { layout, .. }) = table.sink_spec(self.target, false) {
                    format!("{} {:?}", layout.value.format.name(), layout.metadata).hash(digest);
                }
                for column in table.written_columns().into_iter().map(|column| &table.columns[column]) {
                    (&column.name, &column.ty, column.not_null).hash(digest);
                }
            }
        }
        digest.finish()
    }

    /// What an operator in Rust does with its input may change. The layout of its state may not, nor a query before it
    /// that has state of its own. Its readers see only its columns.
    fn operator(&mut self, operator: &Operator, input: &Relation, of_input: u64) -> u64 {
        let (keying, digest) = (operator.keying.as_ref(), &mut DefaultHasher::new());
        let key_columns = keying.and_then(|(keying, _)| keying.key_columns);
        (&operator.columns, operator.output_time, key_columns.map(|count| (count, &operator.name))).hash(digest);
        self.views.insert(operator.name.clone(), digest.finish());
        let has_state = input.parts().any(|part| match &part.step {
            Step::Scan { table, .. } => table.as_ref().is_some_and(|table| table.is_upsert() || table.is_changelog()),
            step => !matches!(step, Step::Project(_) | Step::Filter(_) | Step::Union(_) | Step::Unnest { .. }),
        });
        let own = (
            keying.map(|(_, layout)| (layout, operator.input_time.is_some())),
            key_columns.map(|_| &operator.columns),
            has_state.then_some(of_input),
        );
        BuildHasherDefault::<DefaultHasher>::new().hash_one(own)
    }

    fn relation(&self, relation: &Relation, digest: &mut DefaultHasher) {
        let call = |call: &Call| (call.function, call.distinct, call.arguments.len(), call.filter.is_some());
        let sorts = |order: &[Sort]| order.iter().map(|sort| (sort.descending, sort.nulls_first)).collect::<Vec<_>>();
        std::mem::discriminant(&relation.step).hash(digest);
        match &relation.step {
            Step::Scan { name, table, columns } => {
                let places: Vec<_> = columns.iter().map(|(_, place)| *place).collect();
                match table {
                    Some(table) => self.table(table, &places, digest),
                    None => (self.views.get(&name.text), places).hash(digest),
                }
            }
            Step::SingleRow | Step::Project(_) | Step::Filter(_) | Step::Union(_) => {}
            Step::Unnest { outer, .. } => outer.hash(digest),
            Step::Window { shape, .. } => (shape, self.meaning.allowed_lateness_ms()).hash(digest),
            Step::Aggregate { calls, .. } => calls.iter().for_each(|(_, own)| call(own).hash(digest)),
            Step::Join { kind, conditions, .. } => (kind, conditions.len()).hash(digest),
            Step::Over { partition, order, calls } => {
                (partition.len(), sorts(order)).hash(digest);
                for (_, own) in calls {
                    match own {
                        OverCall::Aggregate(own, frame) => (call(own), frame).hash(digest),
                        OverCall::Place(place) => place.hash(digest),
                        OverCall::Shift { distance, default, .. } => (distance, default.is_some()).hash(digest),
                    }
                }
            }
            Step::Graph { code, .. } => format!("{code:?}").hash(digest),
            Step::Pattern(own) => (sorts(&own.order), pattern(own)).hash(digest),
            Step::Rank { order, places, .. } => (sorts(order), places).hash(digest),
        }
        let offered = numbered(relation.inputs.iter().flat_map(|input| &input.columns));
        let (exprs, defined) = (relation.step.exprs(), numbered(&relation.step.defined()));
        (exprs.len(), relation.inputs.len()).hash(digest);
        exprs.into_iter().for_each(|expr| expression(expr, &|id| offered.get(&id).copied(), digest));
        relation.columns.iter().for_each(|id| (defined.get(id), offered.get(id)).hash(digest));
        relation.inputs.iter().for_each(|input| self.relation(input, digest));
    }

    fn table(&self, table: &Table, read: &[usize], digest: &mut DefaultHasher) {
        let name_of = |ColumnId(column)| &table.columns[column].name;
        let (offered, decoded) =
            needed_columns(table, &read.iter().copied().collect(), &table.primary_key, table.watermark.as_ref());
        for columns in [read, &offered, &decoded, &table.primary_key] {
            columns.len().hash(digest);
            for column in columns.iter().map(|&column| &table.columns[column]) {
                (&column.name, &column.ty).hash(digest);
                match &column.origin {
                    Origin::Computed(expr) => expression(expr, &name_of, digest),
                    stored => format!("{stored:?}").hash(digest),
                }
            }
        }
        if let Some(watermark) = &table.watermark {
            table.columns[watermark.column].name.hash(digest);
            expression(&watermark.expr, &name_of, digest);
        }
        let mut spec = table.source_spec(self.target, &decoded);
        if let Ok(SourceSpec::Topics { client, layout, .. }) = &mut spec {
            *client = KafkaClientSpec::default();
            for part in layout.key.iter_mut().chain([&mut layout.value]) {
                if let Format::Avro(avro) = &mut part.format {
                    let is_read = |name: &String| part.fields.iter().any(|(_, read)| read == name);
                    avro.columns = avro.columns.iter().filter(|column| is_read(column.name())).cloned().collect();
                    avro.subject = None;
                }
            }
        }
        if let Ok(SourceSpec::Files { options, .. }) = &mut spec {
            // A column that nothing reads may come and go.
            options.columns = Default::default();
            options.watch = options.watch.map(|_| Default::default());
        }
        format!("{spec:?}").hash(digest);
    }
}

fn pattern(pattern: &Pattern) -> u64 {
    let digest = &mut DefaultHasher::new();
    (pattern.partition.len(), pattern.within_ms, pattern.skip).hash(digest);
    pattern.registers.iter().for_each(|(_, register)| (register.variable, register.keeps).hash(digest));
    let operands = numbered(pattern.tested.iter().map(|(id, _)| id).chain(pattern.registers.iter().map(|(id, _)| id)));
    for variable in &pattern.variables {
        (variable.definition.min, variable.definition.max, variable.definition.is_possessive).hash(digest);
        variable.condition.iter().for_each(|condition| expression(condition, &|id| operands.get(&id).copied(), digest));
    }
    digest.finish()
}

fn numbered<'a>(columns: impl IntoIterator<Item = &'a ColumnId>) -> HashMap<ColumnId, usize> {
    columns.into_iter().copied().zip(0..).collect()
}

/// A column counts as what `known_as` makes of it, since ids depend on the rest of the script.
fn expression<T: Hash>(expr: &Expr, known_as: &impl Fn(ColumnId) -> T, digest: &mut DefaultHasher) {
    for part in expr.parts() {
        match &part.node {
            Node::Column(id) => known_as(*id).hash(digest),
            Node::Call(operation, arguments) => (operation, &part.ty, arguments.len()).hash(digest),
        }
    }
}
