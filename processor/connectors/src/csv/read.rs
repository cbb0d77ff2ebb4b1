//! CSV records straight into columns, with Flink's rules and those that a file's [`Shape`] adds.
//!
//! A field that no column takes is only stepped over.

use std::sync::Arc;

use super::fields::Fields;
use super::spelling::{Respelled, Spelling};
use super::{Dialect, Shape};
use crate::column::{Column, Mismatch, Values, excerpt};
use crate::files::BYTE_ORDER_MARK;
use crate::raw::check_utf8;
use crate::spec::CsvOptions;

const EMPTY_LINE: &str = "the line is empty: remove it, or set 'csv.allow-comments', which skips such lines";

/// Reads the key or the value of a record.
pub(crate) struct CsvReader {
    options: CsvOptions,
    dialect: Dialect,
    /// For each field of a record, the column that takes it.
    targets: Vec<Option<usize>>,
    scratch: Vec<u8>,
    /// The columns that are read, with their names.
    fields: Vec<(usize, String)>,
    /// Of the current file.
    shape: Option<Arc<Shape>>,
}

impl CsvReader {
    pub(crate) fn new(fields: &[(usize, String)], options: &CsvOptions) -> Self {
        let target = |name: &String| fields.iter().find(|(_, read)| read == name).map(|(column, _)| *column);
        let targets = options.field_names.iter().map(target).collect();
        let (dialect, fields) = (Dialect::new(options), fields.to_vec());
        Self { options: options.clone(), dialect, targets, scratch: Vec::new(), fields, shape: None }
    }

    pub(crate) fn set_shape(&mut self, shape: &Arc<Shape>) {
        *self = Self { shape: Some(shape.clone()), ..Self::new(&self.fields, &shape.options) };
    }

    /// Appends to its columns, and says how many rows it added: none for a comment.
    #[inline]
    pub(crate) fn read(&mut self, record: &[u8], columns: &mut [Column]) -> Result<usize, String> {
        let record = record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record);
        let record = record.strip_suffix(b"\n").map_or(record, |line| line.strip_suffix(b"\r").unwrap_or(line));
        if self.dialect.comments && matches!(self.dialect.without_indent(record), [] | [b'#', ..]) {
            return Ok(0);
        }
        check_utf8(record)?;
        if let Some(shape) = &self.shape
            && shape.skips(record, &self.dialect)?
        {
            return Ok(0);
        }
        self.read_row(record, columns).map_err(|reason| match &self.shape {
            Some(shape) => shape.explain(record, reason),
            None => reason,
        })
    }

    #[inline]
    fn read_row(&mut self, record: &[u8], columns: &mut [Column]) -> Result<usize, String> {
        let shape = self.shape.as_deref();
        let (options, mut fields) = (&self.options, Fields::new(record, &self.dialect, &mut self.scratch));
        for (place, target) in self.targets.iter().enumerate() {
            let in_field = |reason| format!("field `{}`: {reason}", options.field_names[place]);
            let Some(text) = fields.next().map_err(in_field)? else {
                return self.fill_short_row(record, place, columns).map(|()| 1);
            };
            if let Some(column) = target {
                let spelling = shape.map(|shape| &shape.spellings[place]);
                let pushed = push_field(&mut columns[*column], text, options, spelling);
                pushed.map_err(|reason| match record {
                    [] if self.targets.len() > 1 => EMPTY_LINE.into(),
                    _ if shape.is_some() => in_field(reason),
                    _ => in_field(reason + hint(text, place, options)),
                })?;
            }
        }
        let (mut extra, mut is_blank) = (0, true);
        while let Some(text) = fields.next()? {
            extra += 1;
            is_blank &= text.trim_ascii().is_empty();
        }
        let allows_blanks =
            extra == 1 && options.allow_trailing_delimiter || shape.is_some_and(|shape| shape.allows_empty_columns);
        if extra == 0 || options.ignore_extra_fields || is_blank && allows_blanks {
            return Ok(1);
        }
        Err(self.wrong_count(record, self.targets.len() + extra))
    }

    #[cold]
    fn fill_short_row(&self, record: &[u8], found: usize, columns: &mut [Column]) -> Result<(), String> {
        let mut missing = self.targets[found..].iter().flatten().peekable();
        let lacks_column = missing.peek().is_some() || self.shape.as_ref().is_some_and(|it| found < it.least_fields);
        if self.options.fail_on_missing_fields || lacks_column && !self.options.ignore_parse_errors {
            return Err(self.wrong_count(record, found));
        }
        missing.for_each(|&column| columns[column].push_null());
        Ok(())
    }

    #[cold]
    fn wrong_count(&self, record: &[u8], found: usize) -> String {
        let (expected, delimiter) = (self.targets.len(), excerpt(&self.dialect.delimiter));
        match record {
            [] => EMPTY_LINE.into(),
            _ => {
                format!("expected {expected} fields with `{delimiter}` between, found {found} in `{}`", excerpt(record))
            }
        }
    }
}

/// The likely cause of a field that does not fit its column.
#[cold]
fn hint(text: &[u8], place: usize, options: &CsvOptions) -> &'static str {
    if text.trim_ascii().eq_ignore_ascii_case(options.field_names[place].as_bytes()) {
        ". A topic has no header: remove it, or put `#` before it and set 'csv.allow-comments'"
    } else if place == 0 && text.iter().any(|byte| b",;|\t".contains(byte)) {
        ". Check 'csv.field-delimiter'"
    } else {
        ""
    }
}

#[inline(always)]
fn push_field(
    column: &mut Column,
    text: &[u8],
    options: &CsvOptions,
    spelling: Option<&Spelling>,
) -> Result<(), String> {
    match column.values {
        Values::Collection(..) | Values::Row(_) => push_nested(column, text, options, spelling),
        _ => push_scalar(column, text, options, spelling),
    }
}

#[inline(always)]
fn push_scalar(
    column: &mut Column,
    text: &[u8],
    options: &CsvOptions,
    spelling: Option<&Spelling>,
) -> Result<(), String> {
    if options.null_literal.as_ref().is_some_and(|literal| literal.as_bytes() == text)
        || options.empty_is_null && text.is_empty()
    {
        column.push_null();
        return Ok(());
    }
    let pushed = if let Values::Integer(..) = column.values
        && let Some(value) = small_integer(text)
    {
        column.push_integer(value)
    } else if spelling.is_some_and(|spelling| spelling.may_mislead(column, text)) {
        Err(Mismatch::Type)
    } else {
        column.push_text(text)
    };
    pushed.or_else(|mismatch| match spelling {
        Some(spelling) if mismatch != Mismatch::BatchFull => push_respelled(column, mismatch, text, options, spelling),
        _ => retry_or_refuse(column, mismatch, text, options),
    })
}

#[inline(never)]
fn push_respelled(
    column: &mut Column,
    mismatch: Mismatch,
    text: &[u8],
    options: &CsvOptions,
    spelling: &Spelling,
) -> Result<(), String> {
    column.truncate(column.len());
    let pushed = match spelling.respell(column.data_type(), &String::from_utf8_lossy(text)) {
        Respelled::As(plain) => column.push_text(plain.as_bytes()),
        Respelled::Unknown => Err(mismatch),
        Respelled::Ambiguous(reason) => return Err(reason),
        Respelled::Refused(reason) if !options.ignore_parse_errors => return Err(reason),
        Respelled::Null | Respelled::Refused(_) => {
            column.push_null();
            Ok(())
        }
    };
    pushed.or_else(|mismatch| retry_or_refuse(column, mismatch, text, options))
}

/// A number that is digits alone and cannot overflow.
#[inline(always)]
fn small_integer(text: &[u8]) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if !(1..=18).contains(&digits.len()) {
        return None;
    }
    let append = |value: i64, digit: &u8| digit.is_ascii_digit().then(|| value * 10 + i64::from(digit - b'0'));
    let value = digits.iter().try_fold(0, append)?;
    Some(if digits.len() < text.len() { -value } else { value })
}

#[cold]
fn retry_or_refuse(column: &mut Column, mismatch: Mismatch, text: &[u8], options: &CsvOptions) -> Result<(), String> {
    column.truncate(column.len());
    if respelled(column, text).is_some_and(|text| column.push_text(text.as_bytes()).is_ok()) {
        return Ok(());
    }
    if options.ignore_parse_errors && mismatch != Mismatch::BatchFull {
        column.push_null();
        return Ok(());
    }
    Err(match text {
        [] => column.explain(mismatch, b"an empty field") + ": set 'csv.null-literal' = '' to read it as NULL",
        _ => column.explain(mismatch, format!("\"{}\"", String::from_utf8_lossy(text)).as_bytes()),
    })
}

/// The usual spelling of the rarer ones that Flink reads: `2026-1-5` and `2.5f`.
fn respelled(column: &Column, text: &[u8]) -> Option<String> {
    let text = str::from_utf8(text).ok()?.trim();
    match column.values {
        Values::Date(_) => Some(text.splitn(3, '-').map(|part| format!("{part:0>2}")).collect::<Vec<_>>().join("-")),
        Values::Float(_) | Values::Double(_) => text.strip_suffix(['d', 'D', 'f', 'F']).map(String::from),
        _ => None,
    }
}

/// An ARRAY or a ROW of scalars.
#[inline(never)]
fn push_nested(
    column: &mut Column,
    text: &[u8],
    options: &CsvOptions,
    spelling: Option<&Spelling>,
) -> Result<(), String> {
    let text = if options.trim_spaces { text.trim_ascii() } else { text };
    let (row, mut rest) = (column.len(), Some(text).filter(|text| !text.is_empty()));
    let delimiter = options.array_delimiter.as_bytes();
    let mut elements = std::iter::from_fn(|| {
        let text = rest?;
        let end = memchr::memchr_iter(delimiter[0], text).find(|&at| text[at..].starts_with(delimiter));
        rest = end.map(|end| &text[end + delimiter.len()..]);
        let element = &text[..end.unwrap_or(text.len())];
        Some(if options.trim_spaces { element.trim_ascii() } else { element })
    });
    // Flink writes a NULL row as the literal, but reads that as a row's first field. Where it then fails, this is NULL.
    let is_null = !options.ignore_parse_errors && options.null_literal.as_ref().is_some_and(|it| it.as_bytes() == text);
    match &mut column.values {
        Values::Collection(_, items) => {
            elements.try_for_each(|element| push_scalar(items, element, options, spelling))?
        }
        Values::Row(fields) if !(text.is_empty() || is_null && fields.len() > 1) => {
            let expected = fields.len();
            for field in fields {
                match elements.next() {
                    Some(element) => push_scalar(field, element, options, spelling)?,
                    None if options.ignore_parse_errors => field.push_null(),
                    None => {
                        let (delimiter, found) = (excerpt(delimiter), excerpt(text));
                        return Err(format!("expected {expected} values with `{delimiter}` between, found `{found}`"));
                    }
                }
            }
        }
        _ => column.push_null(),
    }
    if column.len() > row { Ok(()) } else { column.close_value().map_err(|full| column.explain(full, text)) }
}
