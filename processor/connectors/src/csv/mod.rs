//! The `csv` format.

mod breaks;
mod dates;
mod fields;
mod header;
mod numbers;
mod read;
mod sample;
mod shape;
mod spelling;
mod survey;
mod write;

pub(crate) use breaks::LineBreaks;
pub(crate) use read::CsvReader;
pub(crate) use shape::Shape;
pub(crate) use write::CsvWriter;

use crate::spec::CsvOptions;

/// The options that decide where fields and records end.
#[derive(Clone)]
pub(crate) struct Dialect {
    /// One character, which may take several bytes.
    delimiter: Box<[u8]>,
    quote: Option<u8>,
    escape: Option<u8>,
    comments: bool,
    trims: bool,
}

impl Dialect {
    pub(crate) fn usual(delimiter: char) -> Self {
        let delimiter = delimiter.to_string().into_bytes().into();
        Self { delimiter, quote: Some(b'"'), escape: None, comments: false, trims: false }
    }

    pub(crate) fn new(options: &CsvOptions) -> Self {
        Self {
            delimiter: options.delimiter.to_string().into_bytes().into(),
            quote: options.quote,
            escape: options.escape,
            comments: options.allow_comments,
            trims: options.trim_spaces,
        }
    }

    /// As in Flink, allowing comments also drops the spaces at the start of every record.
    fn without_indent<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        if !self.comments || *self.delimiter == *b" " {
            return record;
        }
        &record[record.iter().take_while(|&&byte| byte == b' ').count()..]
    }

    fn is_comment(&self, record: &[u8]) -> bool {
        self.comments && self.without_indent(record).starts_with(b"#")
    }

    /// Whether it has nothing but delimiters, spaces and empty quotes.
    fn is_empty_row(&self, record: &[u8]) -> bool {
        let mut scratch = Vec::new();
        let mut fields = fields::Fields::new(record.trim_ascii(), self, &mut scratch);
        loop {
            match fields.next() {
                Ok(Some(field)) if field.trim_ascii().is_empty() => {}
                end => return end == Ok(None),
            }
        }
    }

    /// What may follow a closing quote, and what `trim-spaces` drops.
    fn is_padding(&self, byte: u8) -> bool {
        byte <= b' ' && !matches!(byte, b'\r' | b'\n') && byte != self.delimiter[0]
    }
}
