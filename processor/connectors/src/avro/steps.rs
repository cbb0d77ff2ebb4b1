//! A plan for reading one writer's schema into columns, and how it runs.

use super::cursor::{Cursor, Fault, Result};
use super::decimal::{push_decimal, push_spelled};
use super::schema::{Type, TypeId};
use crate::column::{Column, Mismatch, Values, excerpt};
use crate::epoch::EpochUnit;
use crate::number::{write_float, write_integer};

/// Reads one value. It was made for its column's type.
pub(super) enum Step {
    Null,
    /// The type does not fit the column. As in Avro's own rules, that matters only to a record that holds such a value.
    Misfit(String),
    Union(Vec<Step>),
    Boolean,
    Integer,
    /// Without a unit, in the one that the table declares.
    Epoch(Option<EpochUnit>),
    Float,
    Double,
    Text(Option<usize>),
    /// A string that holds a decimal, a date or a time.
    Spelled {
        ends_in_z: bool,
    },
    Symbol(TypeId),
    Binary(Option<usize>),
    Uuid,
    Decimal {
        size: Option<usize>,
        scale: i32,
    },
    BigDecimal,
    VariableScaleDecimal,
    Array(Box<Step>),
    Map(Box<Step>),
    Row(Fields),
    /// A record as a map from its fields' names to their text.
    Properties(Vec<(String, Step)>),
    /// Gives NULL.
    Skip(TypeId),
}

#[derive(Default)]
pub(super) struct Fields {
    /// In the writer's order.
    pub(super) members: Vec<Member>,
    /// The columns that the writer lacks, each with its default as Avro bytes and the step that reads those.
    pub(super) absent: Vec<(usize, Vec<u8>, Step)>,
}

pub(super) enum Member {
    Skip(TypeId),
    Read { column: usize, name: String, step: Step },
}

impl Cursor<'_> {
    /// Reads a record whose fields go to `columns`. For a null it appends nothing, and gives false.
    #[inline]
    pub(super) fn read_row(&mut self, step: &Step, columns: &mut [Column]) -> Result<bool> {
        match self.branch(step)? {
            Step::Row(fields) => self.read_fields(fields, columns).map(|()| true),
            Step::Misfit(reason) => Err(Fault::of(reason)),
            _ => Ok(false),
        }
    }

    #[inline]
    fn branch<'s>(&mut self, step: &'s Step) -> Result<&'s Step> {
        if let Step::Union(branches) = step { self.choose(branches) } else { Ok(step) }
    }

    fn read_fields(&mut self, fields: &Fields, columns: &mut [Column]) -> Result<()> {
        self.count_fields(fields.members.len())?;
        for member in &fields.members {
            match member {
                Member::Skip(ty) => self.skip(*ty)?,
                Member::Read { column, name, step } => {
                    self.read(step, &mut columns[*column]).map_err(|fault| fault.within(name))?;
                }
            }
        }
        let mut absent = fields.absent.iter();
        absent.try_for_each(|(column, bytes, step)| Cursor::new(self.types, bytes).read(step, &mut columns[*column]))
    }

    pub(super) fn read(&mut self, step: &Step, column: &mut Column) -> Result<()> {
        match (self.branch(step)?, &mut column.values) {
            (Step::Null, _) => return push_null(column),
            (Step::Skip(ty), _) => return self.skip(*ty).and_then(|()| push_null(column)),
            (Step::Misfit(reason), _) => return Err(Fault::of(reason)),
            (Step::Boolean, Values::Boolean(values)) => values.push(self.boolean()?),
            (Step::Boolean, _) => return push_spelled(if self.boolean()? { b"true" } else { b"false" }, column),
            (Step::Integer, Values::Integer(..)) => {
                let value = self.long()?;
                return column.push_integer(value).map_err(|mismatch| misfit(column, mismatch, value));
            }
            (Step::Integer, Values::Float(values)) => values.push(self.long()? as f32),
            (Step::Integer, Values::Double(values)) => values.push(self.long()? as f64),
            (Step::Integer, Values::Text(_, text)) => write_integer(self.long()?, text),
            (Step::Integer, _) => return push_spelled(itoa::Buffer::new().format(self.long()?).as_bytes(), column),
            (Step::Epoch(unit), _) => {
                let (count, unit) = (self.long()?, unit.map_or_else(|| column.declared_unit(), Ok));
                let pushed = unit.and_then(|unit| column.push_epoch(count, unit));
                return pushed.map_err(|mismatch| misfit(column, mismatch, count));
            }
            (Step::Float, Values::Float(values)) => values.push(f32::from_le_bytes(self.array()?)),
            (Step::Float, Values::Double(values)) => values.push(f32::from_le_bytes(self.array()?).into()),
            (Step::Float, Values::Text(_, text)) => write_float(f32::from_le_bytes(self.array()?), text),
            (Step::Double, Values::Double(values)) => values.push(f64::from_le_bytes(self.array()?)),
            (Step::Double, Values::Text(_, text)) => write_float(f64::from_le_bytes(self.array()?), text),
            (Step::Text(size), Values::Text(_, text)) => text.extend_from_slice(self.text(*size)?),
            (Step::Spelled { ends_in_z }, _) => {
                let text = self.text(None)?;
                return push_spelled(text.strip_suffix(b"Z").filter(|_| *ends_in_z).unwrap_or(text), column);
            }
            (Step::Symbol(ty), Values::Text(_, text)) => text.extend_from_slice(self.word(*ty)?.unwrap_or_default()),
            (Step::Binary(size), Values::Binary(_, bytes)) => bytes.extend_from_slice(self.bytes(*size)?),
            (Step::Uuid, Values::Text(_, text)) => write_uuid(self.array()?, text),
            (Step::Decimal { size, scale }, _) => return push_decimal(self.bytes(*size)?, (*scale).into(), column),
            (Step::BigDecimal, _) => {
                let mut inner = Cursor::new(self.types, self.bytes(None)?);
                return push_decimal(inner.bytes(None)?, inner.long()?, column).and_then(|()| inner.finish());
            }
            (Step::VariableScaleDecimal, _) => {
                let scale = self.long()?;
                return push_decimal(self.bytes(None)?, scale, column);
            }
            (Step::Array(step), Values::Collection(_, items)) => self.items(|cursor| cursor.read(step, items))?,
            (Step::Map(step), Values::Collection(_, entries)) => self.read_map(step, entries)?,
            (Step::Properties(members), Values::Collection(_, entries)) => {
                self.count_fields(members.len())?;
                members.iter().try_for_each(|(name, step)| self.read_entry(name.as_bytes(), step, entries))?;
            }
            (Step::Row(fields), Values::Row(columns)) => self.read_fields(fields, columns)?,
            _ => unreachable!("a step is made for its column"),
        }
        close(column)
    }

    fn boolean(&mut self) -> Result<bool> {
        match self.array()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            [byte] => Err(Fault::of(format!("a boolean is the byte {byte}"))),
        }
    }

    fn read_map(&mut self, step: &Step, entries: &mut Column) -> Result<()> {
        let mut keys = Vec::new();
        self.items(|cursor| {
            let key = cursor.text(None)?;
            keys.push(key);
            cursor.read_entry(key, step, entries)
        })?;
        keys.sort_unstable();
        match keys.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(Fault::of(format!("the map has the key `{}` twice", excerpt(pair[0])))),
            None => Ok(()),
        }
    }

    fn read_entry(&mut self, key: &[u8], step: &Step, entries: &mut Column) -> Result<()> {
        let Values::Row(parts) = &mut entries.values else { unreachable!("a map holds rows") };
        push_spelled(key, &mut parts[0])?;
        self.read(step, &mut parts[1])?;
        close(entries)
    }
}

impl<'a> Cursor<'a> {
    /// A string or an enum's symbol. Any other value is passed over.
    pub(super) fn word(&mut self, ty: TypeId) -> Result<Option<&'a [u8]>> {
        let types = self.types;
        match &types[ty] {
            Type::String { .. } => self.bytes(None).map(Some),
            Type::Enum(symbols) => {
                // One byte could otherwise stand for a megabyte of text, in each item of an array.
                let symbol = self.choose(symbols)?;
                self.count_fields(symbol.len() / 8).map(|()| Some(symbol.as_bytes()))
            }
            Type::Union(branches) => self.choose(branches).and_then(|&branch| self.word(branch)),
            _ => self.skip(ty).map(|()| None),
        }
    }
}

#[inline]
fn push_null(column: &mut Column) -> Result<()> {
    column.push_null();
    Ok(())
}

#[inline]
fn close(column: &mut Column) -> Result<()> {
    column.close_value().map_err(|mismatch| Fault::of(column.explain(mismatch, b"")))
}

#[cold]
fn misfit(column: &Column, mismatch: Mismatch, value: i64) -> Box<Fault> {
    Fault::of(column.explain(mismatch, value.to_string().as_bytes()))
}

fn write_uuid(bytes: [u8; 16], out: &mut Vec<u8>) {
    for (index, byte) in bytes.into_iter().enumerate() {
        out.extend(matches!(index, 4 | 6 | 8 | 10).then_some(b'-'));
        out.extend([byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
    }
}
