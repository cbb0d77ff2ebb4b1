//! Reads a key or a value by the schema whose id it starts with.

use std::collections::{BTreeMap, BTreeSet};

use super::compile::{Compiler, Target};
use super::cursor::{Cursor, Fault, Result};
use super::debezium::{Envelopes, Wanted};
use super::schema::{Type, Types};
use super::steps::Step;
use crate::column::{Column, excerpt};
use crate::json::Change;
use crate::spec::{AvroOptions, RecordLayout, RecordMetadata};

/// Past about this much memory, the plans are dropped and made again as records need them.
const MAX_PLAN_BYTES: usize = 32 << 20;
/// What a schema's graph weighs for each byte of its text, roughly.
const GRAPH_BYTES_PER_BYTE: usize = 8;

/// What a registry says of an id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Registered {
    /// The schemas that it refers to, each after those that it needs, and then its own.
    Avro(Vec<String>),
    /// Why it can never be read.
    Unusable(String),
    Missing,
}

pub(crate) struct AvroReader {
    options: AvroOptions,
    wanted: Wanted,
    plans: BTreeMap<u32, Result<Plan, String>>,
    plan_bytes: usize,
}

struct Plan {
    types: Types,
    body: Body,
}

enum Body {
    Row(Step),
    Change(Envelopes),
}

#[inline]
fn split_id(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (id, body) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), body))
}

impl AvroReader {
    pub(crate) fn new(layout: &RecordLayout, fields: &[(usize, String)], options: &AvroOptions) -> Self {
        let type_of = |column: usize| layout.schema.field(column).data_type().clone();
        let target = |(column, name): &(usize, String)| Target {
            column: *column,
            name: name.clone(),
            data_type: type_of(*column),
        };
        let metadata = layout.metadata.iter().filter_map(|&(column, ref metadata)| match *metadata {
            RecordMetadata::Envelope(field) => Some((column, field, type_of(column))),
            _ => None,
        });
        let targets = fields.iter().map(target).collect();
        let wanted = Wanted {
            targets,
            columns: options.columns.clone(),
            metadata: metadata.collect(),
            primary_key: options.primary_key.clone(),
            stores_rows: options.stores_rows,
        };
        Self { options: options.clone(), wanted, plans: BTreeMap::new(), plan_bytes: 0 }
    }

    /// Asks once for each schema of `encoded` that it lacks. That one is missing is never remembered.
    pub(crate) fn fetch_schemas<'a, E>(
        &mut self,
        encoded: impl Iterator<Item = &'a [u8]>,
        look_up: &mut impl FnMut(&AvroOptions, u32) -> Result<Registered, E>,
    ) -> Result<(), E> {
        if self.plan_bytes > MAX_PLAN_BYTES {
            (self.plans, self.plan_bytes) = (BTreeMap::new(), 0);
        }
        let ids = encoded.filter_map(split_id).map(|(id, _)| id);
        for id in ids.filter(|id| !self.plans.contains_key(id)).collect::<BTreeSet<_>>() {
            let plan = match look_up(&self.options, id)? {
                Registered::Avro(texts) => self.plan(&texts),
                Registered::Unusable(reason) => Err(reason),
                Registered::Missing => continue,
            };
            self.plan_bytes += size_of::<Plan>();
            self.plans.insert(id, plan);
        }
        Ok(())
    }

    fn plan(&mut self, texts: &[String]) -> Result<Plan, String> {
        let mut types = Types::default();
        let ty = types.add(texts)?;
        let declared = self.options.schema.as_ref().map(|text| types.add(&[text])).transpose()?;
        let (mut compiler, wanted) = (Compiler { types: &types, steps: 0, assumed_unit: None }, &self.wanted);
        let has_a_record = types.branches(&ty).iter().any(|&branch| matches!(types[branch], Type::Record(_)));
        let body = if self.options.is_debezium {
            Body::Change(Envelopes::new(&mut compiler, (ty, &texts[texts.len() - 1]), declared, wanted)?)
        } else if !has_a_record && wanted.columns.len() == 1 {
            Body::Row(compiler.lone_value(ty, wanted.targets.first())?)
        } else {
            Body::Row(compiler.row(ty, declared, &wanted.targets, &wanted.columns)?)
        };
        let text_bytes: usize = texts.iter().chain(&self.options.schema).map(String::len).sum();
        self.plan_bytes += compiler.steps * size_of::<Step>() + text_bytes * GRAPH_BYTES_PER_BYTE;
        Ok(Plan { types, body })
    }

    /// Appends to its columns, which hold `row` rows.
    pub(crate) fn read(&self, bytes: &[u8], columns: &mut [Column], row: usize) -> Result<Change, String> {
        let Some((id, body)) = split_id(bytes) else {
            // Some tools write a tombstone so.
            let is_tombstone = self.options.is_debezium && bytes.is_empty();
            return if is_tombstone { Ok(Change { rows: 0, retracts: false }) } else { Err(not_framed(bytes)) };
        };
        match self.plans.get(&id) {
            Some(Ok(plan)) => {
                self.run(plan, body, columns, row).map_err(|fault| format!("with schema {id}, {}", fault.describe()))
            }
            Some(Err(reason)) => Err(format!("schema {id} cannot be used: {reason}")),
            None => Err(format!("the registry has no schema {id}: check that the producer uses the same registry")),
        }
    }

    #[inline]
    fn run(&self, plan: &Plan, body: &[u8], columns: &mut [Column], row: usize) -> Result<Change> {
        let mut cursor = Cursor::new(&plan.types, body);
        let change = match &plan.body {
            Body::Change(envelopes) => envelopes.read(&mut cursor, &self.wanted, columns, row)?,
            Body::Row(step) => match cursor.read_row(step, columns)? {
                true => Change { rows: 1, retracts: false },
                false => return Err(Fault::of("expected a record, found null")),
            },
        };
        cursor.finish().map(|()| change)
    }
}

#[cold]
fn not_framed(bytes: &[u8]) -> String {
    let guess = match bytes {
        [b'{' | b'[', ..] => ", and looks like JSON",
        [b'O', b'b', b'j', 1, ..] => ", and looks like an Avro file",
        _ => "",
    };
    format!("`{}` does not start with Confluent's magic byte 0 and a schema's id{guess}", excerpt(bytes))
}
