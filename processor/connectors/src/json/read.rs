//! JSON objects straight into columns, with Flink's coercions.
//!
//! The records of one stream nearly always list the same keys in the same order. So a reader remembers the text that
//! led to each member of the last object, and one comparison replaces parsing the key and looking it up.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Schema};

use super::Alias;
use super::connect::{push_base64_decimal, push_scaled_decimal};
use super::scanner::{Expected, Scanner, write_compact};
use crate::column::{Column, Mismatch, Values, excerpt};
use crate::epoch::Semantic;
use crate::number::{Rounding, parse_decimal};
use crate::spec::JsonOptions;

/// Members of an object past this many are looked up every time.
const MAX_REMEMBERED_MEMBERS: usize = 1_024;
/// The same for members whose lead-in is longer than this.
const MAX_REMEMBERED_BYTES: usize = 256;

pub(super) enum Fault {
    Syntax(Expected),
    /// `path` grows outwards as the fault travels up.
    Value {
        path: String,
        reason: String,
    },
}

impl From<Expected> for Box<Fault> {
    #[cold]
    fn from(expected: Expected) -> Self {
        Box::new(Fault::Syntax(expected))
    }
}

impl Fault {
    #[cold]
    pub(super) fn value(reason: String) -> Box<Self> {
        Box::new(Self::Value { path: String::new(), reason })
    }

    #[cold]
    pub(super) fn within(mut self: Box<Self>, field: &str) -> Box<Self> {
        if let Self::Value { path, .. } = &mut *self {
            *path = if path.is_empty() { field.into() } else { format!("{field}.{path}") };
        }
        self
    }

    #[cold]
    pub(super) fn describe(&self, scanner: &Scanner) -> String {
        match self {
            Self::Syntax(expected) => {
                let (expected, byte) = (expected.describe(), scanner.at + 1);
                let found = if scanner.rest().is_empty() {
                    "the end; a record must be a whole object".into()
                } else {
                    format!("`{}`", excerpt(scanner.rest()))
                };
                format!("not valid JSON: expected {expected} at byte {byte}, found {found}")
            }
            Self::Value { path, reason } if path.is_empty() => reason.clone(),
            Self::Value { path, reason } => format!("field `{path}`: {reason}"),
        }
    }
}

type Outcome = Result<(), Box<Fault>>;

/// Reads the key or the value of a record.
pub(crate) struct JsonReader {
    object: ObjectReader,
    options: JsonOptions,
    /// How far it got in the latest record that was bad.
    pub(crate) failed_at: usize,
}

impl JsonReader {
    pub(crate) fn new(schema: &Schema, fields: &[(usize, String)], options: &JsonOptions) -> Self {
        let fields = fields.iter().map(|(column, name)| (*column, name.as_str(), schema.field(*column).data_type()));
        Self { object: ObjectReader::new(fields), options: options.clone(), failed_at: 0 }
    }

    /// Replaces any earlier aliases.
    pub(crate) fn set_aliases(&mut self, aliases: &[Alias]) {
        self.object.set_aliases(aliases);
    }

    /// Appends to its columns, which hold `row` rows, and says how many it added: an array gives one an object.
    #[inline]
    pub(crate) fn read(&mut self, json: &[u8], columns: &mut [Column], row: usize) -> Result<usize, String> {
        crate::raw::check_utf8(json)?;
        let mut scanner = Scanner::new(json.strip_prefix(crate::files::BYTE_ORDER_MARK).unwrap_or(json));
        self.read_rows(&mut scanner, columns, row).map_err(|fault| {
            self.failed_at = scanner.at;
            fault.describe(&scanner)
        })
    }

    #[inline]
    fn read_rows(&mut self, scanner: &mut Scanner, columns: &mut [Column], row: usize) -> Result<usize, Box<Fault>> {
        let mut rows = 0;
        let array = scanner.eat(b'[');
        while if array { scanner.next_element(rows == 0)? } else { rows == 0 } {
            if !scanner.eat(b'{') {
                return Err(not_an_object(scanner.rest()));
            }
            self.object.read(scanner, columns, row + rows, &self.options)?;
            rows += 1;
        }
        scanner.finish()?;
        Ok(rows)
    }
}

#[cold]
pub(super) fn not_an_object(rest: &[u8]) -> Box<Fault> {
    Fault::value(match rest {
        [] => "expected a JSON object, found the end; a record must be whole".into(),
        _ => format!("expected a JSON object, found `{}`", excerpt(rest)),
    })
}

/// Appends the one value that `json` holds.
pub(crate) fn read_one_value(json: &[u8], column: &mut Column) -> Result<(), String> {
    let mut scanner = Scanner::new(json);
    let read = Nested::new(column.data_type()).read(&mut scanner, column, &JsonOptions::default());
    read.and_then(|()| Ok(scanner.finish()?)).map_err(|fault| fault.describe(&scanner))
}

pub(super) struct ObjectReader {
    fields: Vec<FieldReader>,
    /// By position in the object.
    remembered: Vec<LeadIn>,
}

struct FieldReader {
    name: String,
    /// The key that the current file has for it.
    alias: Option<Vec<u8>>,
    column: usize,
    nested: Nested,
}

/// The text before a member's value, such as `,"price":`, and the field that it names.
#[derive(Default)]
struct LeadIn {
    text: Vec<u8>,
    /// A text of up to 16 bytes again, to compare in registers.
    packed: u128,
    mask: u128,
    field: Option<usize>,
}

impl LeadIn {
    fn set(&mut self, text: &[u8], field: Option<usize>) {
        self.text.clear();
        self.text.extend_from_slice(text);
        self.field = field;
        (self.packed, self.mask) = (0, 0);
        if text.len() <= 16 {
            self.packed = text.iter().rev().fold(0, |packed, &byte| packed << 8 | u128::from(byte));
            self.mask = u128::MAX >> (128 - 8 * text.len());
        }
    }

    #[inline]
    fn starts(&self, json: &[u8]) -> bool {
        match json.first_chunk::<16>() {
            Some(head) if self.mask != 0 => u128::from_le_bytes(*head) & self.mask == self.packed,
            _ => json.len() > self.text.len() && !self.text.is_empty() && json.starts_with(&self.text),
        }
    }
}

impl ObjectReader {
    pub(super) fn new<'a>(fields: impl Iterator<Item = (usize, &'a str, &'a DataType)>) -> Self {
        let fields = fields.map(|(column, name, data_type)| FieldReader {
            name: name.into(),
            alias: None,
            column,
            nested: Nested::new(data_type),
        });
        Self { fields: fields.collect(), remembered: Vec::new() }
    }

    fn set_aliases(&mut self, aliases: &[Alias]) {
        self.remembered.clear();
        for field in &mut self.fields {
            field.alias = aliases.iter().find(|alias| alias.name == field.name).map(|alias| alias.key.clone().into());
            let mut nested = &mut field.nested;
            while let Nested::Array(item) = nested {
                nested = item;
            }
            if let Nested::Row(object) = nested {
                object.set_aliases(aliases);
            }
        }
    }

    /// After the `{`. Gives each field's column its row number `row`.
    pub(super) fn read(
        &mut self,
        scanner: &mut Scanner,
        columns: &mut [Column],
        row: usize,
        options: &JsonOptions,
    ) -> Outcome {
        let mut filled = 0;
        for position in 0.. {
            let field = match self.remembered.get(position) {
                Some(lead_in) if lead_in.starts(scanner.rest()) => {
                    scanner.at += lead_in.text.len();
                    lead_in.field
                }
                _ if scanner.eat(b'}') => break,
                _ => self.look_up(scanner, position)?,
            };
            let Some(field) = field else {
                scanner.skip_value()?;
                continue;
            };
            let field = &mut self.fields[field];
            let column = &mut columns[field.column];
            // Of two members with one name, the last counts.
            if column.len() > row {
                column.truncate(row)
            } else {
                filled += 1
            }
            field.nested.read(scanner, column, options).map_err(|fault| fault.within(&field.name))?;
        }
        if filled < self.fields.len() {
            for field in &self.fields {
                if columns[field.column].len() > row {
                    continue;
                }
                if options.fail_on_missing_field {
                    let reason = "it is missing, and 'json.fail-on-missing-field' is set";
                    return Err(Fault::value(reason.into()).within(&field.name));
                }
                columns[field.column].push_null();
            }
        }
        Ok(())
    }

    /// Before a member that is not the remembered one.
    #[inline(never)]
    fn look_up(&mut self, scanner: &mut Scanner, position: usize) -> Result<Option<usize>, Expected> {
        let start = scanner.at - scanner.since(0).iter().rev().take_while(|byte| byte.is_ascii_whitespace()).count();
        let key = scanner.next_key(position == 0)?.ok_or(Expected::Key)?;
        let field = self.fields.iter().position(|field| field.name.as_bytes() == &*key);
        let field = field.or_else(|| self.fields.iter().position(|field| field.alias.as_deref() == Some(&*key)));
        let text = scanner.since(start);
        if position < MAX_REMEMBERED_MEMBERS && text.len() <= MAX_REMEMBERED_BYTES {
            self.remembered.resize_with(self.remembered.len().max(position + 1), LeadIn::default);
            self.remembered[position].set(text, field);
        }
        Ok(field)
    }
}

/// What it takes to read inside a value. Its depth is the type's, so input cannot deepen the recursion.
pub(super) enum Nested {
    Nothing,
    Row(ObjectReader),
    Array(Box<Nested>),
    Map(Box<Nested>),
}

impl Nested {
    pub(super) fn new(data_type: &DataType) -> Self {
        match data_type {
            DataType::Struct(fields) => Self::Row(ObjectReader::new(
                fields.iter().enumerate().map(|(index, field)| (index, field.name().as_str(), field.data_type())),
            )),
            DataType::List(item) => Self::Array(Box::new(Self::new(item.data_type()))),
            DataType::Map(entry, _) => match entry.data_type() {
                DataType::Struct(parts) if parts.len() == 2 => Self::Map(Box::new(Self::new(parts[1].data_type()))),
                _ => Self::Nothing,
            },
            _ => Self::Nothing,
        }
    }

    /// Appends one value to `column`.
    #[inline(always)]
    pub(super) fn read(&mut self, scanner: &mut Scanner, column: &mut Column, options: &JsonOptions) -> Outcome {
        let first = scanner.peek();
        let start = scanner.at;
        let pushed = if first == b'"' {
            let text = scanner.string()?;
            match column.encoding.semantic {
                Some(Semantic::Decimal { scale }) => push_base64_decimal(column, &text, scale),
                _ => column.push_text(&text),
            }
        } else if let Values::Integer(..) = column.values
            && let Some(value) = scanner.small_integer()
        {
            column.push_integer(value)
        } else if matches!(first, b'{' | b'[') {
            self.read_container(scanner, column, options)?
        } else {
            push_token(column, scanner.token()?)
        };
        pushed.or_else(|mismatch| refuse(column, mismatch, scanner.since(start), options))
    }

    #[inline(never)]
    fn read_container(
        &mut self,
        scanner: &mut Scanner,
        column: &mut Column,
        options: &JsonOptions,
    ) -> Result<Result<(), Mismatch>, Box<Fault>> {
        let (start, row) = (scanner.at, column.len());
        match (self, &mut column.values) {
            (Self::Row(object), Values::Row(fields)) if scanner.eat(b'{') => {
                object.read(scanner, fields, row, options)?;
            }
            (Self::Array(item), Values::Collection(_, items)) if scanner.eat(b'[') => {
                while scanner.next_element(scanner.at == start + 1)? {
                    item.read(scanner, items, options)?;
                }
            }
            (Self::Map(value), Values::Collection(_, entries)) if scanner.eat(b'{') => {
                if let Err(mismatch) = value.read_entries(scanner, entries, options)? {
                    return Ok(Err(mismatch));
                }
            }
            _ if matches!(
                column.encoding.semantic,
                Some(Semantic::Decimal { .. } | Semantic::VariableScaleDecimal)
            ) =>
            {
                scanner.skip_value()?;
                return Ok(push_scaled_decimal(column, scanner.since(start)));
            }
            (_, values) => {
                scanner.skip_value()?;
                let Values::Text(_, bytes) = values else { return Ok(Err(Mismatch::Type)) };
                write_compact(scanner.since(start), bytes);
            }
        }
        Ok(column.close_value())
    }

    /// After the `{` of a map. The keys are read first, as only the last value of a repeated one counts.
    fn read_entries(
        &mut self,
        scanner: &mut Scanner,
        entries: &mut Column,
        options: &JsonOptions,
    ) -> Result<Result<(), Mismatch>, Box<Fault>> {
        let mut value_starts = HashMap::new();
        while let Some(key) = scanner.next_key(value_starts.is_empty())? {
            value_starts.insert(key, scanner.at);
            scanner.skip_value()?;
        }
        let end = scanner.at;
        let mut members: Vec<_> = value_starts.into_iter().collect();
        members.sort_unstable_by_key(|&(_, value_start)| value_start);
        for (key, value_start) in members {
            let Values::Row(parts) = &mut entries.values else { return Ok(Err(Mismatch::Type)) };
            if parts[0].push_text(&key).is_err() || parts[0].ends_with_null() {
                scanner.at = end;
                return Ok(Err(Mismatch::Type));
            }
            scanner.at = value_start;
            self.read(scanner, &mut parts[1], options).map_err(|fault| fault.within(&excerpt(&key)))?;
            if let Err(mismatch) = entries.close_value() {
                scanner.at = end;
                return Ok(Err(mismatch));
            }
        }
        scanner.at = end;
        Ok(Ok(()))
    }
}

/// Appends a number, `true`, `false` or `null`.
pub(super) fn push_token(column: &mut Column, token: &[u8]) -> Result<(), Mismatch> {
    match &column.values {
        _ if token == b"null" => {
            column.push_null();
            Ok(())
        }
        Values::Binary(..) => Err(Mismatch::Type),
        // Flink drops the fraction for INT and BIGINT, and refuses one for the smaller types.
        Values::Integer(_, range) if *range.end() >= i32::MAX.into() => {
            let whole = parse_decimal(token, 0, Rounding::TowardZero).ok_or(Mismatch::Type)?;
            column.push_integer(whole.try_into().or(Err(Mismatch::Range))?)
        }
        _ => column.push_text(token),
    }
}

#[cold]
fn refuse(column: &mut Column, mismatch: Mismatch, written: &[u8], options: &JsonOptions) -> Outcome {
    if !options.ignore_parse_errors || mismatch == Mismatch::BatchFull {
        return Err(Fault::value(column.explain(mismatch, written)));
    }
    column.truncate(column.len());
    column.push_null();
    Ok(())
}
