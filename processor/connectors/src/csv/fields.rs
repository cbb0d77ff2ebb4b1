//! Cuts one record into fields. A field is borrowed from the record, unless it holds a doubled quote or an escape.

use super::Dialect;
use crate::column::excerpt;

/// Times a byte, it repeats that byte across a word.
const ONES: u64 = u64::from_ne_bytes([1; 8]);

pub(super) struct Fields<'a> {
    dialect: &'a Dialect,
    /// From the start of the next field. `None` after the last.
    rest: Option<&'a [u8]>,
    unescaped: &'a mut Vec<u8>,
}

impl<'a> Fields<'a> {
    pub(super) fn new(record: &'a [u8], dialect: &'a Dialect, scratch: &'a mut Vec<u8>) -> Self {
        Self { dialect, rest: Some(dialect.without_indent(record)), unescaped: scratch }
    }

    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<Option<&[u8]>, String> {
        let (Some(rest), dialect) = (self.rest, self.dialect) else { return Ok(None) };
        if rest.first().is_some_and(|&first| Some(first) == dialect.quote || dialect.trims && first <= b' ') {
            return self.next_with_care(rest).map(Some);
        }
        let (field, after) = rest.split_at(self.plain_len(rest));
        self.rest = match (after, &*dialect.delimiter) {
            ([], _) => None,
            ([first, following @ ..], [delimiter]) if first == delimiter => Some(following),
            _ => return self.next_with_care(rest).map(Some),
        };
        Ok(Some(if dialect.trims { field.trim_ascii_end() } else { field }))
    }

    #[inline(never)]
    fn next_with_care(&mut self, mut rest: &'a [u8]) -> Result<&[u8], String> {
        if self.dialect.trims {
            rest = self.after_padding(rest);
        }
        match rest {
            [first, inside @ ..] if Some(*first) == self.dialect.quote => self.quoted(inside, *first),
            _ if self.dialect.trims => self.unquoted(rest).map(<[u8]>::trim_ascii_end),
            _ => self.unquoted(rest),
        }
    }

    /// Up to the first byte that may end an unquoted field, eight bytes at a time.
    #[inline(always)]
    fn plain_len(&self, text: &[u8]) -> usize {
        let delimiter = self.dialect.delimiter[0];
        let stops = [delimiter, self.dialect.escape.unwrap_or(delimiter), b'\r', b'\n'];
        let (words, tail) = text.as_chunks::<8>();
        for (index, word) in words.iter().enumerate() {
            // The lowest flagged byte is the first stop. Flags above it may be false.
            let differences = stops.map(|stop| u64::from_le_bytes(*word) ^ (ONES * u64::from(stop)));
            let flags = differences.iter().fold(0, |flags, word| flags | word.wrapping_sub(ONES) & !word) & (ONES << 7);
            if flags != 0 {
                return index * 8 + flags.trailing_zeros() as usize / 8;
            }
        }
        words.len() * 8 + tail.iter().take_while(|&&byte| stops.iter().all(|&stop| stop != byte)).count()
    }

    #[inline(never)]
    fn unquoted(&mut self, mut rest: &'a [u8]) -> Result<&[u8], String> {
        self.unescaped.clear();
        loop {
            let (plain, after) = rest.split_at(self.plain_len(rest));
            self.unescaped.extend_from_slice(plain);
            rest = match after {
                _ if self.ends_field(after) => return Ok(self.unescaped),
                [b'\r', ..] => return Err("a CR stands outside quotes: end each line with LF or CR LF".into()),
                [b'\n', ..] => return Err("a line break stands outside quotes, but a record holds one row".into()),
                [first, escaped @ ..] if Some(*first) == self.dialect.escape => self.unescape(escaped)?,
                // Another character that starts with the delimiter's first byte.
                _ => {
                    self.unescaped.push(after[0]);
                    &after[1..]
                }
            };
        }
    }

    /// After the opening quote.
    fn quoted(&mut self, inside: &'a [u8], quote: u8) -> Result<&[u8], String> {
        let (escape, mut rest) = (self.dialect.escape.unwrap_or(quote), inside);
        self.unescaped.clear();
        let (last, after) = loop {
            let unclosed = || format!("the quote before `{}` is never closed", excerpt(inside));
            let at = memchr::memchr2(quote, escape, rest).ok_or_else(unclosed)?;
            let (plain, after) = (&rest[..at], &rest[at + 1..]);
            if rest[at] != quote {
                self.unescaped.extend_from_slice(plain);
                rest = self.unescape(after)?;
            } else if after.first() == Some(&quote) {
                self.unescaped.extend_from_slice(&rest[..=at]);
                rest = &after[1..];
            } else {
                break (plain, after);
            }
        };
        if !self.ends_field(self.after_padding(after)) {
            let (delimiter, found) = (excerpt(&self.dialect.delimiter), excerpt(after));
            return Err(format!(
                "expected `{delimiter}` after a closing quote, found `{found}`: a quote in a field is written twice"
            ));
        }
        if self.unescaped.is_empty() {
            return Ok(last);
        }
        self.unescaped.extend_from_slice(last);
        Ok(self.unescaped)
    }

    /// Moves on to the next field, if `text` is empty or starts with the delimiter.
    fn ends_field(&mut self, text: &'a [u8]) -> bool {
        self.rest = match (text, &*self.dialect.delimiter) {
            ([first, following @ ..], [delimiter]) if first == delimiter => Some(following),
            (_, delimiter) => text.strip_prefix(delimiter),
        };
        text.is_empty() || self.rest.is_some()
    }

    fn after_padding(&self, text: &'a [u8]) -> &'a [u8] {
        &text[text.iter().take_while(|&&byte| self.dialect.is_padding(byte)).count()..]
    }

    /// Takes the byte after an escape character, and gives the text after that.
    fn unescape(&mut self, text: &'a [u8]) -> Result<&'a [u8], String> {
        let (byte, rest) = text.split_first().ok_or("the record ends with the escape character")?;
        self.unescaped.push(match byte {
            b'0' => 0,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            other => *other,
        });
        Ok(rest)
    }
}
