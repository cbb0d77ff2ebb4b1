//! Reading Avro's binary encoding, in time that the record's length bounds.

use super::schema::{Type, TypeId, Types};

const MAX_DEPTH: usize = 256;
/// A null and an empty record take no bytes, so a record may hold a few more items than it has bytes.
const SPARE_ITEMS: usize = 1_000;
const SPARE_FIELDS: usize = 10_000;
const FIELDS_PER_BYTE: usize = 16;

pub(super) type Result<T, E = Box<Fault>> = std::result::Result<T, E>;

pub(super) struct Fault {
    path: String,
    reason: String,
}

impl Fault {
    #[cold]
    pub(super) fn of(reason: impl Into<String>) -> Box<Self> {
        Box::new(Self { path: String::new(), reason: reason.into() })
    }

    #[cold]
    pub(super) fn within(mut self: Box<Self>, field: &str) -> Box<Self> {
        self.path = if self.path.is_empty() { field.into() } else { format!("{field}.{}", self.path) };
        self
    }

    pub(super) fn describe(&self) -> String {
        if self.path.is_empty() { self.reason.clone() } else { format!("field `{}`: {}", self.path, self.reason) }
    }
}

#[cold]
fn ends_early() -> Box<Fault> {
    Fault::of("the record ends before its schema does")
}

#[cold]
fn too_many() -> Box<Fault> {
    Fault::of("the record claims far more values than it has bytes")
}

pub(super) struct Cursor<'a> {
    pub(super) types: &'a Types,
    pub(super) rest: &'a [u8],
    items_left: usize,
    fields_left: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub(super) fn new(types: &'a Types, bytes: &'a [u8]) -> Self {
        let fields_left = bytes.len() * FIELDS_PER_BYTE + SPARE_FIELDS;
        Self { types, rest: bytes, items_left: bytes.len() + SPARE_ITEMS, fields_left }
    }

    #[inline]
    pub(super) fn long(&mut self) -> Result<i64> {
        let mut bits = 0_u64;
        for (index, &byte) in self.rest.iter().enumerate() {
            if index == 9 && byte > 1 {
                return Err(Fault::of("a number has more than 64 bits"));
            }
            bits |= u64::from(byte & 0x7F) << (7 * index);
            if byte < 0x80 {
                self.rest = &self.rest[index + 1..];
                return Ok((bits >> 1) as i64 ^ -((bits & 1) as i64));
            }
        }
        Err(ends_early())
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(ends_early)?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// As many as `size`, or without one as many as the record says.
    #[inline]
    pub(super) fn bytes(&mut self, size: Option<usize>) -> Result<&'a [u8]> {
        let size = match size {
            Some(size) => size,
            None => self.long()?.try_into().map_err(|_| Fault::of("a length is negative"))?,
        };
        self.rest.split_off(..size).ok_or_else(ends_early)
    }

    #[inline]
    pub(super) fn text(&mut self, size: Option<usize>) -> Result<&'a [u8]> {
        let text = self.bytes(size)?;
        crate::raw::check_utf8(text).map_err(Fault::of)?;
        Ok(text)
    }

    /// A union's branch or an enum's symbol.
    #[inline]
    pub(super) fn choose<'b, T>(&mut self, choices: &'b [T]) -> Result<&'b T> {
        let index = self.long()?;
        let chosen = usize::try_from(index).ok().and_then(|index| choices.get(index));
        chosen.ok_or_else(|| Fault::of(format!("a union or an enum of {} has no choice {index}", choices.len())))
    }

    /// Calls `item` for each of an array's or a map's.
    #[inline]
    pub(super) fn items(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let count = match self.long()? {
                0 => return Ok(()),
                // The block's size in bytes follows.
                count @ ..0 => self.long().map(|_| count.unsigned_abs())?,
                count => count.unsigned_abs(),
            };
            let left = usize::try_from(count).ok().and_then(|count| self.items_left.checked_sub(count));
            self.items_left = left.ok_or_else(too_many)?;
            (0..count).try_for_each(|_| item(self))?;
        }
    }

    /// To be called for each record, as records of records can multiply without taking a byte.
    #[inline]
    pub(super) fn count_fields(&mut self, fields: usize) -> Result<()> {
        self.fields_left = self.fields_left.checked_sub(fields).ok_or_else(too_many)?;
        Ok(())
    }

    #[inline]
    pub(super) fn skip(&mut self, ty: TypeId) -> Result<()> {
        self.skip_within(ty, MAX_DEPTH)
    }

    fn skip_within(&mut self, ty: TypeId, levels: usize) -> Result<()> {
        let types = self.types;
        let below = || levels.checked_sub(1).ok_or_else(|| Fault::of(format!("it nests over {MAX_DEPTH} deep")));
        match &types[ty] {
            Type::Null => Ok(()),
            Type::Boolean => self.array::<1>().map(drop),
            Type::Integer { .. } | Type::Enum(_) => self.long().map(drop),
            Type::Float => self.array::<4>().map(drop),
            Type::Double => self.array::<8>().map(drop),
            Type::Bytes { size, .. } => self.bytes(*size).map(drop),
            Type::String { .. } => self.bytes(None).map(drop),
            Type::Array(item) => self.items(|cursor| cursor.skip_within(*item, below()?)),
            Type::Map(item) => {
                self.items(|cursor| cursor.bytes(None).and_then(|_| cursor.skip_within(*item, below()?)))
            }
            Type::Union(branches) => {
                let branch = *self.choose(branches)?;
                self.skip_within(branch, levels)
            }
            Type::Record(record) => {
                let below = below()?;
                self.count_fields(record.fields.len())?;
                record.fields.iter().try_for_each(|field| self.skip_within(field.ty, below))
            }
        }
    }

    #[inline]
    pub(super) fn finish(&self) -> Result<()> {
        match self.rest.len() {
            0 => Ok(()),
            left => Err(Fault::of(format!("the record goes on for {left} bytes after its schema ends"))),
        }
    }
}
