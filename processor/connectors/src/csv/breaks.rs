//! Tells the line breaks that end a record from those inside a field, so that a file can be cut between records.
//!
//! One thread does this for all the decoders, so it looks only at quotes, escapes and line breaks.

use super::Dialect;

#[derive(Default)]
pub(crate) struct LineBreaks {
    /// Where the last whole record ends, after its line break.
    pub(crate) records_end: Option<usize>,
    /// The places of the line breaks inside records, in order.
    pub(crate) inner: Vec<usize>,
}

impl LineBreaks {
    /// Of text in which every line is a record.
    pub(crate) fn of_lines(text: &[u8], line_end: u8) -> Self {
        Self { records_end: memchr::memrchr(line_end, text).map(|last| last + 1), inner: Vec::new() }
    }

    /// `text` starts with a record, and may stop in the middle of one.
    pub(crate) fn of_csv(text: &[u8], line_end: u8, dialect: &Dialect) -> Self {
        let Some(either) = dialect.quote.or(dialect.escape) else { return Self::of_lines(text, line_end) };
        let (quote, escape) = (dialect.quote.unwrap_or(either), dialect.escape.unwrap_or(either));
        if memchr::memchr2(quote, escape, text).is_none() {
            return Self::of_lines(text, line_end);
        }
        let mut breaks = Self::default();
        // `plain` is where the text after the latest quote, escaped byte or record starts.
        let (mut plain, mut quoted, mut in_comment) = (0, false, dialect.is_comment(text));
        for at in memchr::memchr3_iter(line_end, quote, escape, text) {
            match text[at] {
                byte if byte == line_end && (quoted || at < plain) => breaks.inner.push(at),
                byte if byte == line_end => {
                    (plain, breaks.records_end) = (at + 1, Some(at + 1));
                    in_comment = dialect.is_comment(&text[plain..]);
                }
                _ if in_comment || at < plain => {}
                byte if Some(byte) == dialect.escape => plain = at + 2,
                _ if quoted && text.get(at + 1) == Some(&quote) => plain = at + 2,
                _ => {
                    let from_record_start = plain == breaks.records_end.unwrap_or(0);
                    quoted = !quoted && starts_field(&text[plain..at], from_record_start, dialect);
                    plain = at + 1;
                }
            }
        }
        breaks
    }
}

/// Whether a field starts after `before`. Anywhere else a quote is an ordinary character.
fn starts_field(mut before: &[u8], from_record_start: bool, dialect: &Dialect) -> bool {
    while let [rest @ .., last] = before
        && dialect.trims
        && dialect.is_padding(*last)
    {
        before = rest;
    }
    before.ends_with(&dialect.delimiter) || from_record_start && dialect.without_indent(before).is_empty()
}
