//! The members of a Debezium record, and the rows that they stand for.

use std::sync::Arc;

use super::identity::member;
use super::read::Fault;
use super::scanner::Scanner;
use crate::column::excerpt;
use crate::encoding::Encodings;
use crate::spec::{DebeziumOptions, EnvelopeField};

pub(super) type Result<T> = std::result::Result<T, Box<Fault>>;

/// For a change that does not say what its row was.
pub(super) const OLD_ROW_REMEDY: &str = "in PostgreSQL, give the table REPLICA IDENTITY FULL, \
    or here declare its PRIMARY KEY and SET 'table.exec.source.cdc-events-duplicate' = 'true'";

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
        let refuse = |reason: &str| Fault::value(reason.into());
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
        let after = || self.after.map(Some).ok_or_else(|| refuse("an insertion or an update has no `after`"));
        let mut scanner = Scanner::new(op);
        scanner.skip_value()?;
        match (scanner.since(0), self.before) {
            (br#""c""# | br#""r""#, _) => Ok(([after()?, None], false)),
            (br#""u""#, Some(before)) => Ok(([Some(before), after()?], true)),
            (br#""u""#, None) if options.stores_rows => Ok(([after()?, None], false)),
            (br#""u""#, None) => Err(refuse(&format!("an update has no `before`: {OLD_ROW_REMEDY}"))),
            (br#""d""#, Some(before)) => Ok(([Some(before), None], true)),
            (br#""d""#, None) => {
                Err(refuse("a deletion has no `before`: in PostgreSQL, give the table REPLICA IDENTITY FULL"))
            }
            // A message that an application wrote to PostgreSQL's log changes no row.
            (br#""m""#, _) => Ok(([None, None], false)),
            (br#""t""#, _) => Err(refuse(
                "the table was truncated, but the record does not list its rows, so they still count: \
                 take a new snapshot into a new topic, and empty the table with DELETE from then on",
            )),
            (other, _) => Err(refuse(&format!(r#"`op` is {}, and not "c", "r", "u" or "d""#, excerpt(other)))),
        }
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
