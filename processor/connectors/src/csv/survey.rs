//! Decides from a file's first rows what its delimiter is and where its header stands. Errors start with their line.

use std::cmp::Reverse;

use arrow::datatypes::Fields as Columns;

use super::header::Header;
use super::sample::{Sample, is_typed, is_value};
use crate::column::excerpt;
use crate::files::{FileOptions, Head};
use crate::spec::CsvOptions;

const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];

pub(super) struct Survey<'a> {
    /// The first is that of the table or of a `sep=` line, or else the comma.
    samples: Vec<Sample<'a>>,
    /// No other delimiter than the first may be used.
    is_settled: bool,
    /// Those of `csv.skip-rows`, or a `sep=` line.
    pub(super) skipped_lines: u32,
    options: &'a CsvOptions,
    file: &'a FileOptions,
}

impl<'a> Survey<'a> {
    pub(super) fn new(head: Head<'a>, options: &'a CsvOptions, file: &'a FileOptions) -> Result<Self, String> {
        let is_free =
            |it: &char| ![options.quote, options.escape].iter().flatten().any(|&byte| *it == char::from(byte));
        let declared = declared_delimiter(head).filter(is_free);
        let skipped_lines = file.csv.skip_rows.unwrap_or(0).max(declared.is_some().into());
        let too_far = || format!("'csv.skip-rows' reaches past the first {} KiB", head.text.len() >> 10);
        let head = head.after_lines(skipped_lines).ok_or_else(too_far)?;
        let first = declared.filter(|_| !file.csv.sets_delimiter).unwrap_or(options.delimiter);
        let others = DELIMITERS.into_iter().filter(|&it| it != first && is_free(&it));
        let others = others.filter(|&other| memchr::memchr(other as u8, head.text).is_some());
        let sample =
            |delimiter| Sample::new(head, skipped_lines, &CsvOptions { delimiter, ..options.clone() }, &file.columns);
        let samples = [first].into_iter().chain(others).map(sample).collect();
        Ok(Self { samples, is_settled: file.csv.sets_delimiter || declared.is_some(), skipped_lines, options, file })
    }

    fn columns(&self) -> &Columns {
        &self.file.columns
    }

    fn best_header(&self) -> Option<Header<'_>> {
        let is_declared = self.file.csv.header;
        let samples = self.samples.iter().filter(|_| is_declared != Some(false));
        let headers = samples.filter_map(|sample| Header::find(sample, self.columns(), is_declared.is_some()));
        let is_required = |header: &Header| self.is_settled && header.delimiter == self.samples[0].delimiter;
        headers.min_by_key(|header| Reverse((header.named(), is_required(header), header.row.cells.len())))
    }

    pub(super) fn header(&self) -> Result<Option<Header<'_>>, String> {
        match self.best_header() {
            Some(header) if self.is_settled && header.delimiter != self.samples[0].delimiter => {
                Err(self.other_delimiter(&header.row.place(), header.delimiter))
            }
            header => Ok(header),
        }
    }

    /// The sample with another delimiter that fits best, if it fits half of the rows.
    fn rival(&self) -> Option<&Sample<'a>> {
        let rivals = self.samples[1..].iter().filter(|it| it.fitting_rows() * 2 >= it.rows.len().max(1));
        rivals.min_by_key(|sample| Reverse(sample.fitting_rows())).filter(|_| self.columns().len() > 1)
    }

    /// The sample with the right delimiter, of a file without a header.
    pub(super) fn by_position(&self) -> Result<&Sample<'a>, String> {
        let first = &self.samples[0];
        let types = || self.columns().iter().map(|column| column.data_type());
        // Text and collections hold any delimiter, so for them a tie means nothing.
        let tie_counts = types().any(is_typed) && !types().any(|data_type| data_type.is_nested());
        let sample = match self.rival().map(|rival| (rival, rival.fitting_rows(), first.fitting_rows())) {
            Some((rival, _, 0)) if self.is_settled && self.options.ignore_parse_errors => {
                return Err(self.other_delimiter(&rival.rows[0].place(), rival.delimiter));
            }
            _ if self.is_settled => first,
            Some((rival, fitting, usual)) if fitting > usual => rival,
            Some((rival, fitting, usual)) if fitting == usual && tie_counts => {
                let (row, other) = (&rival.rows[0], shown(rival.delimiter));
                let (place, text) = (row.place(), excerpt(row.text));
                return Err(format!("{place}: `,` or `{other}` may separate `{text}`: set 'csv.field-delimiter'"));
            }
            _ => first,
        };
        self.refuse_strange_header(sample).map(|()| sample)
    }

    /// A query that reads only text columns would take it for a row.
    fn refuse_strange_header(&self, sample: &Sample) -> Result<(), String> {
        let ([row, below @ ..], None) = (&sample.rows[..], self.file.csv.header) else { return Ok(()) };
        let typed = row.cells.iter().zip(self.columns()).filter(|(_, column)| is_typed(column.data_type()));
        let mut are_words = typed.map(|(cell, column)| {
            cell.starts_with(char::is_alphabetic) && !is_value(cell, column.data_type(), self.options)
        });
        let is_header = row.width() >= self.columns().len() && are_words.next() == Some(true) && are_words.all(|it| it);
        if is_header && below.first().is_some_and(|next| next.fits) {
            let (place, text, lines) = (row.place(), excerpt(row.text), row.lines.end);
            return Err(format!(
                "{place}: `{text}` looks like a header, but names no column: correct it, or set 'csv.skip-rows' = \
                 '{lines}' to read the rest by position, or 'csv.header' = 'false' if it is a bad row"
            ));
        }
        Ok(())
    }

    /// Refuses a file of which Flink's reading, with its errors ignored, would leave nothing or nonsense.
    pub(super) fn check_for_flink(&self) -> Result<(), String> {
        let first = &self.samples[0];
        let is_too_wide = |width| width > self.columns().len() && !self.options.ignore_extra_fields;
        if let Some(header) = self.header()?.filter(|header| header.data_above.is_none())
            && (header.delimiter != self.options.delimiter || !header.is_in_order() || is_too_wide(header.row.width()))
        {
            let (place, text) = (header.row.place(), excerpt(header.row.text));
            return Err(format!(
                "{place}: `{text}` is a header that does not list the columns in order with `{}` between, and \
                 'csv.ignore-parse-errors' alone reads by position: set 'csv.header' = 'true'",
                shown(self.options.delimiter)
            ));
        }
        let fitting = first.fitting_rows();
        let rival = self.rival().filter(|rival| rival.fitting_rows() > fitting && (fitting == 0 || !self.is_settled));
        let declared = Some(first).filter(|it| it.delimiter != self.options.delimiter && !it.rows.is_empty());
        match declared.or(rival) {
            Some(sample) => Err(self.other_delimiter(&sample.rows[0].place(), sample.delimiter)),
            None => self.refuse_if_all_skipped(first, self.columns().len()),
        }
    }

    /// For a table that ignores errors, and whose rows should have `width` fields.
    pub(super) fn refuse_if_all_skipped(&self, sample: &Sample, width: usize) -> Result<(), String> {
        match &sample.rows[..] {
            [row, _, ..] if !self.options.ignore_extra_fields && sample.rows.iter().all(|it| it.width() > width) => {
                Err(format!(
                    "{}: expected {width} fields, found {} in `{}`, and too many in the next rows too: declare the \
                     other columns, or set 'csv.ignore-trailing-unmappable'",
                    row.place(),
                    row.width(),
                    excerpt(row.text)
                ))
            }
            _ => Ok(()),
        }
    }

    fn other_delimiter(&self, place: &str, found: char) -> String {
        let found = shown(found);
        format!("{place}: the fields have `{found}` between them: set 'csv.field-delimiter' = '{found}'")
    }
}

fn shown(delimiter: char) -> String {
    excerpt(delimiter.to_string().as_bytes())
}

/// Excel's first line, as in `sep=;`.
fn declared_delimiter(head: Head) -> Option<char> {
    let line = head.text.split(|&byte| byte == head.line_end).next()?;
    let line = str::from_utf8(line).ok()?.trim_end_matches('\r').trim_matches('"');
    let mut rest = line.split_at_checked(4).filter(|(key, _)| key.eq_ignore_ascii_case("sep="))?.1.chars();
    rest.next().filter(|&delimiter| !delimiter.is_control() || delimiter == '\t').filter(|&it| rest.all(|c| c == it))
}
