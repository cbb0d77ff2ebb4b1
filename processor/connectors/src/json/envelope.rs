//! The members of a Debezium record, and the rows that they stand for.

use std::sync::Arc;

use super::identity::member;
use super::read::Fault;
use super::scanner::Scanner;
use crate::changes::images_of;
use crate::encoding::Encodings;
use crate::spec::{DebeziumOptions, EnvelopeField};

pub(super) type Result<T> = std::result::Result<T, Box<Fault>>;

/// The text of a record from the start of each member's value on. A null is as good as no member.
#[derive(Default)]
pub(super) struct Envelope<'a> {
    pub(super) before: Option<&'a [u8]>,
    pub(super) after: Option<&'a [u8]>,
    pub(super) op: Option<&'a [u8]>,
    pub(super) source: Option<&'a [u8]>,
    pub(super) ts_ms: Option<&'a [u8]>,
    pub(super) schema: Option<&'a [u8]>,
    pub(super) declared: Option<Arc<Encodings>>,
    pub(super) payload: Payload<'a>,
    /// The images that were read into the columns on the way, in order.
    pub(super) read: [Option<&'a [u8]>; 2],
}

#[derive(Clone, Copy, Default)]
pub(super) enum Payload<'a> {
    #[default]
    Absent,
    Null,
    /// It came before any schema, or the table's options rule it out.
    Skipped(&'a [u8]),
    Read,
}

impl<'a> Envelope<'a> {
    /// The rows that the change consists of, and whether the first is retracted.
    pub(super) fn images(&self, options: &DebeziumOptions) -> Result<([Option<&'a [u8]>; 2], bool)> {
        let Some(op) = self.op else {
            let option = format!("'{}schema-include'", options.prefix);
            return Err(Fault::value(match (options.schema_include, self.payload) {
                // A tombstone, as some versions of Kafka Connect write it.
                (_, Payload::Null) => return Ok(([None, None], false)),
                (_, Payload::Skipped(_)) => {
                    format!("the change is under `payload`: remove {option}, or set it to 'true'")
                }
                (Some(true), Payload::Absent) => format!("the record has no `payload`, but {option} is set"),
                _ => "the record has no `op`, so it is no Debezium change".into(),
            }));
        };
        let mut scanner = Scanner::new(op);
        scanner.skip_value()?;
        let op = scanner.since(0);
        let op = op.strip_prefix(b"\"").and_then(|op| op.strip_suffix(b"\"")).unwrap_or(op);
        images_of(op, self.before, self.after, options.stores_rows).map_err(Fault::value)
    }

    pub(super) fn is_from_postgres(&self) -> bool {
        self.source.and_then(|source| member(source, b"connector")).is_some_and(|name| name == br#""postgresql""#)
    }

    pub(super) fn metadata(&self, field: EnvelopeField) -> Option<&'a [u8]> {
        let name: &[u8] = match field {
            EnvelopeField::Schema => return self.schema,
            EnvelopeField::IngestionTimestamp => return self.ts_ms,
            EnvelopeField::SourceProperties => return self.source,
            EnvelopeField::SourceTimestamp => b"ts_ms",
            EnvelopeField::SourceDatabase => b"db",
            EnvelopeField::SourceSchema => b"schema",
            EnvelopeField::SourceTable => b"table",
        };
        member(self.source?, name).filter(|value| *value != b"null")
    }
}
