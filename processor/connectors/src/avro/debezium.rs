//! Reads Debezium's envelope: a change to one row.

use std::sync::Arc;

use arrow::datatypes::{self as arrow_types, DataType};

use super::compile::{Compiler, Target};
use super::cursor::{Cursor, Fault, Result};
use super::decimal::push_spelled;
use super::identity::{check_available, check_whole, delete_by_key};
use super::schema::{Record, Type, TypeId};
use super::steps::Step;
use crate::changes::images_of;
use crate::column::Column;
use crate::epoch::EpochUnit;
use crate::json::Change;
use crate::spec::EnvelopeField;

const IMAGES: [&str; 2] = ["before", "after"];
/// The members that metadata comes from.
const KEPT: [&str; 2] = ["source", "ts_ms"];

/// What a table reads of an envelope.
pub(super) struct Wanted {
    pub(super) targets: Vec<Target>,
    pub(super) columns: arrow_types::Fields,
    pub(super) metadata: Vec<(usize, EnvelopeField, DataType)>,
    pub(super) primary_key: Vec<usize>,
    pub(super) stores_rows: bool,
}

/// For each branch of a schema that is a union, as Flink's is, or else for the schema.
pub(super) struct Envelopes {
    is_union: bool,
    branches: Vec<Branch>,
}

enum Branch {
    Null,
    Foreign,
    Envelope(Box<Envelope>),
}

struct Envelope {
    parts: Vec<Part>,
    images: [Step; 2],
    before: Option<TypeId>,
    source: Option<TypeId>,
    metadata: Vec<(usize, Metadata)>,
}

enum Part {
    Image(usize),
    Op(TypeId),
    Kept(usize, TypeId),
    Skip(TypeId),
}

enum Metadata {
    Null,
    Text(Arc<str>),
    Whole { kept: usize, step: Step },
    OfSource(Step),
}

impl Envelopes {
    pub(super) fn new(
        compiler: &mut Compiler,
        (ty, text): (TypeId, &str),
        declared: Option<TypeId>,
        wanted: &Wanted,
    ) -> Result<Self, String> {
        let (types, text) = (compiler.types, Arc::from(text));
        let declared = declared.and_then(|declared| types.record(declared));
        let branches = types.branches(&ty).iter().map(|&branch| match &types[branch] {
            Type::Null => Ok(Branch::Null),
            Type::Record(record) if record.field("op").is_some() => {
                Envelope::new(compiler, (record, &text), declared, wanted).map(|it| Branch::Envelope(Box::new(it)))
            }
            _ => Ok(Branch::Foreign),
        });
        Ok(Self { is_union: matches!(types[ty], Type::Union(_)), branches: branches.collect::<Result<_, _>>()? })
    }

    /// Appends to its columns, which hold `row` rows.
    pub(super) fn read(
        &self,
        cursor: &mut Cursor,
        wanted: &Wanted,
        columns: &mut [Column],
        row: usize,
    ) -> Result<Change> {
        match if self.is_union { cursor.choose(&self.branches)? } else { &self.branches[0] } {
            Branch::Null => Ok(Change { rows: 0, retracts: false }),
            Branch::Foreign => Err(Fault::of("it has no `op`, so it is no Debezium change: use avro-confluent")),
            Branch::Envelope(envelope) => envelope.read(cursor, wanted, columns, row),
        }
    }
}

impl Envelope {
    fn new(
        compiler: &mut Compiler,
        (record, text): (&Record, &Arc<str>),
        declared: Option<&Record>,
        wanted: &Wanted,
    ) -> Result<Self, String> {
        compiler.spend(record.fields.len() + wanted.metadata.len())?;
        let parts = record.fields.iter().map(|field| {
            let among = |names: [&str; 2]| names.iter().position(|name| *name == field.name);
            match (among(IMAGES), among(KEPT)) {
                (Some(image), _) => Part::Image(image),
                (_, Some(kept)) => Part::Kept(kept, field.ty),
                _ if field.name == "op" => Part::Op(field.ty),
                _ => Part::Skip(field.ty),
            }
        });
        let [before, after] = IMAGES.map(|name| {
            let declared = declared.and_then(|declared| declared.field(name)).map(|field| field.ty);
            let Some(field) = record.field(name) else { return Ok(Step::Null) };
            compiler.row(field.ty, declared, &wanted.targets, &wanted.columns)
        });
        compiler.assumed_unit = Some(EpochUnit::Millis);
        let metadata = wanted.metadata.iter().map(|(column, field, data_type)| {
            let member = |name: &str| Target { column: *column, name: name.into(), data_type: data_type.clone() };
            let of_source = |compiler: &mut Compiler, ty, name| {
                compiler.row(ty, None, &[member(name)], &arrow_types::Fields::empty()).map(Metadata::OfSource)
            };
            let kept = usize::from(*field == EnvelopeField::IngestionTimestamp);
            let metadata = match (field, record.field(KEPT[kept]).map(|field| field.ty)) {
                (EnvelopeField::Schema, _) => Metadata::Text(text.clone()),
                (_, None) => Metadata::Null,
                (EnvelopeField::IngestionTimestamp, Some(ty)) => {
                    Metadata::Whole { kept, step: compiler.value(ty, None, data_type)? }
                }
                (EnvelopeField::SourceProperties, Some(ty)) => {
                    Metadata::Whole { kept, step: compiler.properties(ty, data_type)? }
                }
                (EnvelopeField::SourceTimestamp, Some(ty)) => of_source(compiler, ty, "ts_ms")?,
                (EnvelopeField::SourceDatabase, Some(ty)) => of_source(compiler, ty, "db")?,
                (EnvelopeField::SourceSchema, Some(ty)) => of_source(compiler, ty, "schema")?,
                (EnvelopeField::SourceTable, Some(ty)) => of_source(compiler, ty, "table")?,
            };
            Ok((*column, metadata))
        });
        let metadata = metadata.collect::<Result<_, String>>()?;
        compiler.assumed_unit = None;
        let (images, [before, source]) =
            ([before?, after?], [IMAGES[0], KEPT[0]].map(|name| Some(record.field(name)?.ty)));
        Ok(Self { parts: parts.collect(), images, before, source, metadata })
    }

    /// `op` comes after the images as a rule, so they are read in the hope that they are the ones it asks for.
    fn read(&self, cursor: &mut Cursor, wanted: &Wanted, columns: &mut [Column], row: usize) -> Result<Change> {
        let (types, mut op, mut kept) = (cursor.types, None, [&[][..]; 2]);
        let (mut starts, mut read) = ([&[][..]; 2], [None; 2]);
        let read_image = |cursor: &mut Cursor, image: usize, columns: &mut [Column]| {
            cursor.read_row(&self.images[image], columns).map_err(|fault| fault.within(IMAGES[image]))
        };
        cursor.count_fields(self.parts.len())?;
        for part in &self.parts {
            match *part {
                Part::Image(image) => {
                    starts[image] = cursor.rest;
                    if read_image(cursor, image, columns)? {
                        read[usize::from(read[0].is_some())] = Some(image);
                    }
                }
                Part::Op(ty) => op = cursor.word(ty)?,
                Part::Kept(slot, ty) => {
                    kept[slot] = cursor.rest;
                    cursor.skip(ty)?;
                }
                Part::Skip(ty) => cursor.skip(ty)?,
            }
        }
        let [before, after] = [0, 1].map(|image| read.contains(&Some(image)).then_some(image));
        let (images, retracts) =
            images_of(op.unwrap_or_default(), before, after, wanted.stores_rows).map_err(Fault::of)?;
        if images != read {
            wanted.targets.iter().for_each(|target| columns[target.column].truncate(row));
            for image in images.into_iter().flatten() {
                read_image(&mut Cursor::new(types, starts[image]), image, columns)?;
            }
        }
        let before = || self.before.map(|ty| (Cursor::new(types, starts[0]), ty));
        match (images, retracts, wanted.stores_rows) {
            ([Some(_), None], true, true) => delete_by_key(before(), wanted, columns, row)?,
            ([Some(_), None], true, false) => {
                check_whole(before(), self.source.map(|ty| (Cursor::new(types, kept[0]), ty)), wanted)?;
            }
            ([Some(_), _], false, true) => check_available(wanted, columns)?,
            _ => {}
        }
        let rows = images.iter().flatten().count();
        for (column, metadata) in (0..rows).flat_map(|_| &self.metadata) {
            let at = |slot: usize| Cursor::new(types, kept[slot]);
            let is_pushed = match metadata {
                Metadata::Null => Ok(false),
                Metadata::Text(text) => push_spelled(text.as_bytes(), &mut columns[*column]).map(|()| true),
                Metadata::Whole { kept, step } => {
                    let read = at(*kept).read(step, &mut columns[*column]);
                    read.map(|()| true).map_err(|fault| fault.within(KEPT[*kept]))
                }
                Metadata::OfSource(step) => at(0).read_row(step, columns).map_err(|fault| fault.within(KEPT[0])),
            };
            if !is_pushed? {
                columns[*column].push_null();
            }
        }
        Ok(Change { rows, retracts })
    }
}
