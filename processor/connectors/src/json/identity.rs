//! Tells the `before` of a whole row from one that holds only its key, as PostgreSQL logs it by default.
//!
//! Debezium fills the other columns of such an image with null, or if they are NOT NULL with their type's zero.

use std::borrow::Cow;

use super::scanner::Scanner;

/// What an image holds beside its key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rest {
    Nothing,
    Blanks,
    Values,
}

pub(super) fn beside_key(image: &[u8], is_key: impl Fn(&[u8]) -> bool) -> Rest {
    let mut others = members(image).filter(|(name, _)| !is_key(name)).peekable();
    if others.peek().is_none() {
        return Rest::Nothing;
    }
    if others.all(|(_, value)| is_blank(value)) { Rest::Blanks } else { Rest::Values }
}

/// The fields of a record's key, with or without its schema. Failing that, the image's first field.
pub(super) fn key_names<'a>(record_key: Option<&'a [u8]>, image: &'a [u8]) -> Vec<Cow<'a, [u8]>> {
    let key = record_key.unwrap_or_default();
    let key = member(key, b"schema").and(member(key, b"payload")).unwrap_or(key);
    let names: Vec<_> = members(key).map(|(name, _)| name).collect();
    if names.is_empty() { members(image).take(1).map(|(name, _)| name).collect() } else { names }
}

pub(super) fn member<'a>(object: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    members(object).find(|(found, _)| **found == *name).map(|(_, value)| value)
}

/// The names and values of the object that `json` starts with, up to any fault.
fn members(json: &[u8]) -> impl Iterator<Item = (Cow<'_, [u8]>, &[u8])> {
    let mut scanner = Scanner::new(json);
    let (is_object, mut first) = (scanner.eat(b'{'), true);
    let next = move || {
        let name = is_object.then(|| scanner.next_key(std::mem::take(&mut first)))?.ok()??;
        scanner.peek();
        let start = scanner.at;
        scanner.skip_value().ok()?;
        Some((name, scanner.since(start)))
    };
    std::iter::from_fn(next)
}

fn is_blank(value: &[u8]) -> bool {
    match value {
        b"null" | b"false" | b"[]" | b"{}" | br#""{}""# | br#""AA==""# | br#"{"scale":0,"value":"AA=="}"# => true,
        // Also "", "0.00", a time and a UUID.
        _ => value.strip_prefix(b"\"1970-01-01").unwrap_or(value).iter().all(|byte| b"0\".:-TZ".contains(byte)),
    }
}
