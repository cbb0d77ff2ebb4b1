//! Changes that do not hold their whole old row, as PostgreSQL logs them by default.
//!
//! Beside the key, Debezium fills such a `before` with null, or where a column is NOT NULL with its type's zero.

use super::compile::Target;
use super::cursor::{Cursor, Fault, Result};
use super::debezium::Wanted;
use super::schema::{Record, Type, TypeId};
use crate::changes::{LACKS_KEY, NOT_LOGGED, OLD_ROW_REMEDY, UNAVAILABLE};
use crate::column::Column;

/// A member of an envelope, if its schema has it. It has been read once, so it is whole and of bounded depth.
type Member<'a> = Option<(Cursor<'a>, TypeId)>;

impl Wanted {
    fn key(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|target| self.primary_key.contains(&target.column))
    }

    fn is_key(&self, name: &str, image: &Record) -> bool {
        match self.primary_key.is_empty() {
            true => image.places.get(name) == Some(&0),
            false => self.key().any(|part| part.name == name),
        }
    }
}

/// The job takes back the row that it has stored, so the key is all that a deletion needs.
pub(super) fn delete_by_key(before: Member, wanted: &Wanted, columns: &mut [Column], row: usize) -> Result<()> {
    if let Some(part) = wanted.key().find(|part| columns[part.column].ends_with_null()) {
        return Err(Fault::of(LACKS_KEY).within(&part.name).within("before"));
    }
    // A filler must not pass for an event time, or fail a computed column.
    if key_alone(before, wanted).is_some() {
        for target in wanted.targets.iter().filter(|target| !wanted.primary_key.contains(&target.column)) {
            columns[target.column].truncate(row);
            columns[target.column].push_null();
        }
    }
    Ok(())
}

/// Retracting less than the row would lower a count, and leave the row's values in every sum.
pub(super) fn check_whole(before: Member, source: Member, wanted: &Wanted) -> Result<()> {
    let reads_more = |image: &Record| wanted.targets.iter().any(|target| !wanted.is_key(&target.name, image));
    if key_alone(before, wanted).is_some_and(reads_more) && connector(source) == Some(&b"postgresql"[..]) {
        return Err(Fault::of(format!("a deletion's `before` holds nothing but a key: {OLD_ROW_REMEDY}")));
    }
    Ok(())
}

pub(super) fn check_available(wanted: &Wanted, columns: &[Column]) -> Result<()> {
    let unavailable = wanted.targets.iter().find(|target| columns[target.column].ends_with(UNAVAILABLE));
    unavailable.map_or(Ok(()), |target| Err(Fault::of(NOT_LOGGED).within(&target.name).within("after")))
}

/// The image's type, if all beside its key is blank.
fn key_alone<'a>(image: Member<'a>, wanted: &Wanted) -> Option<&'a Record> {
    let (mut cursor, record) = open(image)?;
    for field in &record.fields {
        match wanted.is_key(&field.name, record) {
            true => cursor.skip(field.ty).ok()?,
            false => pass_blank(&mut cursor, field.ty)?,
        }
    }
    Some(record)
}

fn connector<'a>(source: Member<'a>) -> Option<&'a [u8]> {
    let (mut cursor, record) = open(source)?;
    let (earlier, own) = record.fields.split_at(*record.places.get("connector")?);
    earlier.iter().try_for_each(|field| cursor.skip(field.ty)).ok()?;
    cursor.word(own[0].ty).ok()?
}

fn open<'a>(member: Member<'a>) -> Option<(Cursor<'a>, &'a Record)> {
    let (mut cursor, ty) = member?;
    let (types, ty) = (cursor.types, branch(&mut cursor, ty)?);
    if let Type::Record(record) = &types[ty] { Some((cursor, record)) } else { None }
}

fn branch(cursor: &mut Cursor, ty: TypeId) -> Option<TypeId> {
    let types = cursor.types;
    if let Type::Union(branches) = &types[ty] { cursor.choose(branches).ok().copied() } else { Some(ty) }
}

/// `None` if the value is not blank.
fn pass_blank(cursor: &mut Cursor, ty: TypeId) -> Option<()> {
    let (types, ty) = (cursor.types, branch(cursor, ty)?);
    let is_zero = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
    let is_blank = match &types[ty] {
        Type::Record(record) => return record.fields.iter().try_for_each(|field| pass_blank(cursor, field.ty)),
        Type::Bytes { size, .. } => is_zero(cursor.bytes(*size).ok()?),
        // Also "0.00", a time and a UUID.
        Type::String { .. } => {
            let text = cursor.bytes(None).ok()?;
            text.strip_prefix(b"1970-01-01").unwrap_or(text).iter().all(|byte| b"0.:-TZ{}".contains(byte))
        }
        _ => {
            let start = cursor.rest;
            cursor.skip(ty).ok()?;
            is_zero(&start[..start.len() - cursor.rest.len()])
        }
    };
    is_blank.then_some(())
}
