//! The rules for Debezium's changes, whichever way they are encoded.

use crate::column::excerpt;

/// For a change that does not say what its row was.
pub(crate) const OLD_ROW_REMEDY: &str = "in PostgreSQL, give the table REPLICA IDENTITY FULL, \
    or here declare its PRIMARY KEY and SET 'table.exec.source.cdc-events-duplicate' = 'true'";

/// What Debezium sends for a large value that an update left as it was, unless PostgreSQL logs whole rows.
pub(crate) const UNAVAILABLE: &[u8] = b"__debezium_unavailable_value";

pub(crate) const NOT_LOGGED: &str =
    "PostgreSQL did not log this large value, which the update left as it was: give the table REPLICA IDENTITY FULL";
pub(crate) const LACKS_KEY: &str =
    "a deletion lacks this part of the PRIMARY KEY: declare the key that the database has";

/// The rows that a change consists of, and whether the first is retracted.
pub(crate) fn images_of<T>(
    op: &[u8],
    before: Option<T>,
    after: Option<T>,
    stores_rows: bool,
) -> Result<([Option<T>; 2], bool), String> {
    let after = after.map(Some).ok_or("an insertion or an update has no `after`");
    match (op, before) {
        (b"c" | b"r", _) => Ok(([after?, None], false)),
        (b"u", Some(before)) => Ok(([Some(before), after?], true)),
        (b"u", None) if stores_rows => Ok(([after?, None], false)),
        (b"u", None) => Err(format!("an update has no `before`: {OLD_ROW_REMEDY}")),
        (b"d", Some(before)) => Ok(([Some(before), None], true)),
        (b"d", None) => Err("a deletion has no `before`: in PostgreSQL, give the table REPLICA IDENTITY FULL".into()),
        // A message that an application wrote to PostgreSQL's log changes no row.
        (b"m", _) => Ok(([None, None], false)),
        (b"t", _) => Err("the table was truncated, but the record does not list its rows, so they still count: \
                          take a new snapshot into a new topic, and empty the table with DELETE from then on"
            .into()),
        (other, _) => Err(format!(r#"`op` is "{}", and not "c", "r", "u" or "d""#, excerpt(other))),
    }
}
