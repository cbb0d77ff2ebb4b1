//! Matches a table's columns with the schema that it writes: the one in its options, or else the one that it derives.

use arrow::datatypes::{DataType, Fields};
use serde_json::Value;

use super::compile::{MAX_STEPS, map_values, unit_for};
use super::derive::derive_schema;
use super::schema::{Content, Field, Record, Type, TypeId, Types};
use super::wire::{write_constant, write_long};
use super::write::{Piece, Put, write_row};
use crate::cells::Cells;
use crate::column::{excerpt, type_name};
use crate::epoch::TimestampUnits;
use crate::number::MAX_DECIMAL_BYTES;
use crate::spec::AvroOptions;

type Result<T> = std::result::Result<T, String>;

/// Whether the `schema` option is a schema with a field for each column.
pub fn check_avro_schema(options: &AvroOptions) -> Result<()> {
    let Some(text) = &options.schema else { return Ok(()) };
    let mut types = Types::default();
    let ty = types.add(&[text])?;
    let mut record = types.record(ty).ok_or("it is no record")?;
    if options.is_debezium {
        record.field("op").ok_or("it has no field `op`")?;
        record = record.field("after").and_then(|it| types.record(it.ty)).ok_or("it has no record `after`")?;
    }
    check_has(record, &options.columns, "")
}

/// Whether a table with these options can be written.
pub fn check_avro_writing(options: &AvroOptions, units: &TimestampUnits) -> Result<()> {
    AvroWriter::new(options, units).map(drop)
}

fn check_has(record: &Record, columns: &Fields, path: &str) -> Result<()> {
    let lacking = columns.iter().find(|column| record.field(column.name()).is_none());
    lacking.map_or(Ok(()), |column| Err(format!("it has no field `{}`", below(path, column.name()))))
}

fn below(path: &str, name: &str) -> String {
    if path.is_empty() { name.into() } else { format!("{path}.{name}") }
}

pub(crate) struct AvroWriter {
    pub(crate) schema: String,
    pub(crate) id: u32,
    insertion: Vec<Piece>,
    /// Only Debezium has any.
    deletion: Vec<Piece>,
}

impl AvroWriter {
    pub(crate) fn new(options: &AvroOptions, units: &TimestampUnits) -> Result<Self> {
        let columns = &options.columns;
        let schema = options.schema.clone().map_or_else(|| derive_schema(columns, options.is_debezium), Ok)?;
        let mut types = Types::default();
        let ty = types.add(&[&schema])?;
        let mut matcher = Matcher { types: &types, units, steps: 0 };
        let (insertion, deletion) = match options.is_debezium {
            true => (matcher.change(ty, columns, "after", "c")?, matcher.change(ty, columns, "before", "d")?),
            false => (matcher.whole_row(ty, columns)?, Vec::new()),
        };
        Ok(Self { schema, id: 0, insertion, deletion })
    }

    /// `columns` are those of its options, in their order.
    pub(crate) fn write(&self, columns: &[Cells], row: usize, retracts: bool, out: &mut Vec<u8>) -> Result<()> {
        out.push(0);
        out.extend(self.id.to_be_bytes());
        let pieces = if retracts && !self.deletion.is_empty() { &self.deletion } else { &self.insertion };
        write_row(pieces, |index| columns[index].get(row), out).map_err(|fault| fault.describe())
    }
}

struct Matcher<'a> {
    types: &'a Types,
    units: &'a TimestampUnits,
    steps: usize,
}

impl<'a> Matcher<'a> {
    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps > MAX_STEPS { Err(format!("writing it takes a plan of over {MAX_STEPS} steps")) } else { Ok(()) }
    }

    /// The type's record, and what chooses it if it is the branch of a union.
    fn open(&self, ty: TypeId) -> Result<(&'a Record, Vec<Piece>)> {
        let (types, mut choice) = (self.types, Vec::new());
        let record = types.record(ty).ok_or("it has no record where the table has a row")?;
        if let Type::Union(branches) = &types[ty] {
            let nulls = branches.iter().take_while(|&&branch| matches!(types[branch], Type::Null));
            write_long(nulls.count() as i64, &mut choice);
        }
        Ok((record, vec![Piece::Constant(choice)]))
    }

    fn whole_row(&mut self, ty: TypeId, columns: &Fields) -> Result<Vec<Piece>> {
        let (record, mut pieces) = self.open(ty)?;
        pieces.extend(self.row(record, columns, "")?);
        Ok(pieces)
    }

    fn change(&mut self, ty: TypeId, columns: &Fields, image: &str, op: &str) -> Result<Vec<Piece>> {
        let (envelope, mut pieces) = self.open(ty)?;
        envelope.field(image).ok_or_else(|| format!("it has no field `{image}`"))?;
        for field in &envelope.fields {
            match field.name.as_str() {
                name if name == image => pieces.extend(self.whole_row(field.ty, columns)?),
                "op" => pieces.push(self.constant(field, Some(&op.into()), "")?),
                _ => pieces.push(self.constant(field, field.default.as_ref(), "")?),
            }
        }
        Ok(pieces)
    }

    fn constant(&mut self, field: &Field, value: Option<&Value>, path: &str) -> Result<Piece> {
        let mut bytes = Vec::new();
        write_constant(self.types, field.ty, value.unwrap_or(&Value::Null), &mut bytes).ok_or_else(|| {
            let path = below(path, &excerpt(field.name.as_bytes()));
            format!("its field `{path}` has neither a column nor a default of its type")
        })?;
        self.spend(bytes.len() / size_of::<Put>())?;
        Ok(Piece::Constant(bytes))
    }

    fn row(&mut self, record: &Record, columns: &Fields, path: &str) -> Result<Vec<Piece>> {
        self.spend(record.fields.len() + columns.len())?;
        check_has(record, columns, path)?;
        let mut indexes = vec![None; record.fields.len()];
        for (index, column) in columns.iter().enumerate() {
            indexes[record.places[column.name()]] = Some(index);
        }
        let pieces = record.fields.iter().zip(indexes).map(|(field, index)| {
            let Some(index) = index else { return self.constant(field, field.default.as_ref(), path) };
            let put = self.value(field.ty, columns[index].data_type(), &below(path, &field.name))?;
            Ok(Piece::Column { index, name: field.name.clone(), put })
        });
        pieces.collect()
    }

    fn value(&mut self, ty: TypeId, from: &DataType, path: &str) -> Result<Put> {
        use DataType::*;
        self.spend(1)?;
        let types = self.types;
        let misfit = || format!("`{path}` is {}, and the schema has a {} for it", type_name(from), types[ty].name());
        Ok(match (&types[ty], from) {
            (Type::Union(branches), _) => return self.union(branches, from, path)?.ok_or_else(misfit),
            (Type::Boolean, Boolean) => Put::Boolean,
            (&Type::Integer { is_long, .. }, Int8 | Int16 | Int32 | Int64) => Put::Integer { is_long },
            (&Type::Integer { is_long, meaning }, Date32 | Time32(_) | Timestamp(..)) => {
                let unit = match meaning {
                    Some(meaning) => unit_for(meaning, from).ok_or_else(misfit)?,
                    None => {
                        let unknown = || format!("{}: {}", misfit(), self.units.remedy(path, from));
                        self.units.of(path, from).ok_or_else(unknown)?
                    }
                };
                Put::Epoch { is_long, unit }
            }
            (Type::Float, Float32) => Put::Float,
            (Type::Double, Float32 | Float64) => Put::Double,
            (Type::String { .. }, Utf8) => Put::Bytes(None),
            (Type::String { .. }, Timestamp(..)) => Put::Instant,
            (&Type::Bytes { size, .. }, Binary) => Put::Bytes(size),
            (Type::Bytes { content: Content::Uuid, .. }, Utf8) => Put::Uuid,
            (&Type::Bytes { size, content: Content::Decimal { precision, scale } }, &Decimal128(_, own))
                if size.is_none_or(|size| size <= MAX_DECIMAL_BYTES) =>
            {
                let added = u32::try_from(i64::from(scale) - i64::from(own)).ok();
                let factor = added.and_then(|added| 10_i128.checked_pow(added));
                let factor = factor.ok_or_else(|| format!("{}, of scale {scale}", misfit()))?;
                let limit = precision.and_then(|digits| 10_u128.checked_pow(digits.try_into().ok()?));
                Put::Decimal { size, factor, limit: limit.unwrap_or(u128::MAX) }
            }
            (Type::Enum(symbols), Utf8) => {
                self.spend(symbols.iter().map(|symbol| 1 + symbol.len() / size_of::<Put>()).sum())?;
                Put::Symbol(symbols.iter().map(|symbol| symbol.as_bytes().to_vec()).zip(0..).collect())
            }
            (Type::Array(item), List(from)) => Put::Array(Box::new(self.value(*item, from.data_type(), path)?)),
            (Type::Map(item), Map(..)) => {
                Put::Map(Box::new(self.value(*item, map_values(from).ok_or_else(misfit)?, path)?))
            }
            (Type::Record(record), Struct(columns)) => Put::Row(self.row(record, columns, path)?),
            _ => return Err(misfit()),
        })
    }

    /// By the first branch that fits. Where there was only one to try, its own reason says more than `None`.
    fn union(&mut self, branches: &[TypeId], from: &DataType, path: &str) -> Result<Option<Put>> {
        self.spend(branches.len())?;
        let (types, indexed) = (self.types, (0..).zip(branches));
        let (nulls, others): (Vec<_>, Vec<_>) = indexed.partition(|&(_, &branch)| matches!(types[branch], Type::Null));
        for &(other, &branch) in &others {
            match self.value(branch, from, path) {
                Ok(put) => {
                    return Ok(Some(Put::Union { null: nulls.first().map(|it| it.0), other, put: Box::new(put) }));
                }
                Err(reason) if others.len() == 1 || self.steps > MAX_STEPS => return Err(reason),
                Err(_) => {}
            }
        }
        Ok(None)
    }
}
