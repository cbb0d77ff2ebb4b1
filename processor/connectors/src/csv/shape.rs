//! How one file is read: its delimiter, the column of each field, its spellings, and the rows that hold no data.

use arrow::datatypes::DataType;

use super::Dialect;
use super::fields::Fields;
use super::sample::{cells, each_record, is_number, is_typed};
use super::spelling::{Respelled, Spelling};
use super::survey::Survey;
use crate::column::excerpt;
use crate::files::{FileOptions, Head, Totals, folded};
use crate::spec::CsvOptions;

const TOTALS: [&str; 9] = ["total", "totals", "totaal", "totale", "subtotal", "grandtotal", "sum", "summe", "gesamt"];

#[derive(Debug)]
pub(crate) struct Shape {
    /// The table's, with the file's delimiter and order of fields.
    pub(crate) options: CsvOptions,
    pub(crate) lines_above_rows: u32,
    /// For each field.
    pub(super) spellings: Vec<Spelling>,
    /// A row with fewer is bad, even if no statement reads what it lacks.
    pub(super) least_fields: usize,
    pub(super) allows_empty_columns: bool,
    /// As it is written. Files that were joined repeat it.
    header: Option<Box<[u8]>>,
    /// Of a file without a header, if it does not fit the columns.
    odd_first_row: Option<Box<[u8]>>,
    /// Flink reads a row of the right number of empty fields.
    keeps_empty_fields: bool,
    totals: Option<Totals>,
    /// For each field, whether Flink fails if it is empty.
    needs_value: Vec<bool>,
}

impl Shape {
    /// `None` if the file is read exactly as Flink reads it. `read` has the columns that the job needs.
    pub(crate) fn of(
        head: Head,
        table: &CsvOptions,
        read: &[(usize, String)],
        file: &FileOptions,
    ) -> Result<Option<Self>, String> {
        let (survey, columns) = (Survey::new(head, table, file)?, &file.columns);
        if table.ignore_parse_errors && !file.csv.go_beyond_flink() {
            return survey.check_for_flink().map(|()| None);
        }
        let (mut options, mut lines_above_rows, mut odd_first_row) = (table.clone(), survey.skipped_lines, None);
        let header = survey.header()?;
        let by_field = if let Some(header) = &header {
            let by_field = header.columns_by_field(columns)?;
            let name = |(column, cell): (&Option<usize>, &String)| {
                column.map_or_else(|| excerpt(cell.as_bytes()), |column| columns[column].name().clone())
            };
            options.field_names = by_field.iter().zip(&header.row.cells).map(name).collect();
            options.trim_spaces |= !file.csv.sets_trimming;
            (options.delimiter, lines_above_rows) = (header.delimiter, header.row.lines.end);
            by_field
        } else {
            let sample = survey.by_position()?;
            if table.ignore_parse_errors {
                survey.refuse_if_all_skipped(sample, columns.len())?;
            }
            let comments = sample.rows.iter().take_while(|row| row.text.starts_with(b"#") && !row.fits);
            let comments = if file.csv.sets_comments { 0 } else { comments.count() };
            // If no row below them fits either, they are more likely bad data.
            if comments > 0 && sample.rows.get(comments).is_none_or(|row| row.fits) {
                lines_above_rows = sample.rows[comments - 1].lines.end;
            } else {
                odd_first_row = sample.rows.first().filter(|row| !row.fits).map(|row| row.text.into());
            }
            options.delimiter = sample.delimiter;
            (0..columns.len()).map(Some).collect()
        };

        let types: Vec<_> = by_field.iter().map(|column| column.map(|column| columns[column].data_type())).collect();
        let is_flinks = header.is_none() && options.delimiter == table.delimiter;
        let empty_is_null = table.empty_is_null || table.null_literal.as_deref() == Some("");
        let needs_value: Vec<_> = types.iter().map(|it| it.is_some_and(is_typed) && !empty_is_null).collect();
        let spelling = Spelling {
            decimal: file.csv.decimal_separator,
            presumes_point: is_flinks || options.delimiter == ',',
            presumes_thousands: options.delimiter == ',',
            order: file.csv.date_order,
            allows_short_year: file.csv.date_order.is_some(),
            knows_nulls: !file.csv.sets_nulls,
        };
        let last_column = by_field.iter().rposition(Option::is_some).filter(|_| header.is_some());
        let mut shape = Self {
            options,
            lines_above_rows,
            spellings: vec![spelling; types.len()],
            least_fields: last_column.map_or(0, |last| last + 1),
            allows_empty_columns: !file.csv.sets_trailing_delimiter,
            header: header.map(|header| header.row.text.into()),
            odd_first_row,
            keeps_empty_fields: is_flinks && !needs_value.contains(&true),
            totals: file.csv.totals,
            needs_value,
        };
        if let Some(rows) = head.after_lines(lines_above_rows) {
            shape.learn_spellings(rows, &types, read)?;
        }
        Ok(Some(shape))
    }

    /// A column follows its first value that has one meaning, or else the other columns if they agree.
    fn learn_spellings(
        &mut self,
        rows: Head,
        types: &[Option<&DataType>],
        read: &[(usize, String)],
    ) -> Result<(), String> {
        let (dialect, mut scratch) = (Dialect::new(&self.options), Vec::new());
        let mut doubts: Vec<Option<(u32, String)>> = vec![None; types.len()];
        each_record(rows, &dialect, |lines, record| {
            let mut fields = Fields::new(record, &dialect, &mut scratch);
            for ((data_type, spelling), doubt) in types.iter().zip(&mut self.spellings).zip(&mut doubts) {
                let Ok(Some(field)) = fields.next() else { break };
                let Some(data_type) = data_type.filter(|data_type| may_teach(spelling, data_type, field)) else {
                    continue;
                };
                let text = String::from_utf8_lossy(field);
                spelling.learn(data_type, &text);
                if doubt.is_none() && matches!(spelling.respell(data_type, &text), Respelled::Ambiguous(_)) {
                    *doubt = Some((self.lines_above_rows + lines.start + 1, text.into()));
                }
            }
            true
        });
        let decimal = unanimous(self.spellings.iter().filter_map(|spelling| spelling.decimal));
        let order = unanimous(self.spellings.iter().filter_map(|spelling| spelling.order));
        let has_commas = self.spellings.iter().any(|spelling| spelling.decimal == Some(','));
        for spelling in &mut self.spellings {
            // Where a point is presumed and another column says otherwise, neither wins.
            spelling.decimal = spelling.decimal.or(decimal.filter(|_| !(has_commas && spelling.presumes_point)));
            spelling.presumes_point &= !has_commas;
            spelling.presumes_thousands &= !has_commas;
            spelling.order = spelling.order.or(order);
        }
        let open = doubts.into_iter().enumerate().filter_map(|(field, doubt)| {
            let ((line, text), name) = (doubt?, &self.options.field_names[field]);
            let Respelled::Ambiguous(reason) = self.spellings[field].respell(types[field]?, &text) else { return None };
            read.iter().any(|(_, read)| read == name).then(|| (line, format!("line {line}: field `{name}`: {reason}")))
        });
        open.min().map_or(Ok(()), |(_, reason)| Err(reason))
    }

    /// Whether the record is empty, repeats the header, or holds totals that the table leaves out.
    #[inline]
    pub(super) fn skips(&self, record: &[u8], dialect: &Dialect) -> Result<bool, String> {
        let is_filler = |byte: &u8| *byte <= b' ' || Some(*byte) == dialect.quote || dialect.delimiter.contains(byte);
        let Some(start) = record.iter().position(|byte| !is_filler(byte)) else {
            let is_row = self.keeps_empty_fields && cells(record, dialect).len() >= self.spellings.len();
            return Ok(!is_row && dialect.is_empty_row(record));
        };
        let initials = record[start..].first_chunk().map(|initials: &[u8; 3]| initials.map(|byte| byte | 0x20));
        if matches!(initials.as_ref(), Some(b"tot" | b"sub" | b"gra" | b"sum" | b"ges"))
            && self.totals != Some(Totals::Keep)
            && self.looks_like_totals(record, dialect)
        {
            let fix = "set 'csv.totals-rows' to 'skip', or to 'keep' if it is data";
            return self.totals.map(|_| true).ok_or_else(|| format!("`{}` looks like totals: {fix}", excerpt(record)));
        }
        Ok(self.header.as_deref() == Some(record) && self.spellings.len() > 1)
    }

    /// A word for totals, and then nothing but numbers.
    #[cold]
    fn looks_like_totals(&self, record: &[u8], dialect: &Dialect) -> bool {
        let cells = cells(record, dialect);
        let mut filled = cells.iter().filter(|cell| !cell.is_empty());
        let Some(label) = filled.next() else { return false };
        let lacks_value =
            cells.iter().zip(&self.needs_value).any(|(cell, &needs_value)| needs_value && cell.is_empty());
        let is_label = |text: &str| TOTALS.contains(&folded(text).as_str());
        // Without a header, a row that Flink reads is data.
        (self.header.is_some() || self.totals.is_some() || lacks_value)
            && (is_label(label) || lacks_value && label.split(' ').next().is_some_and(is_label))
            && filled.clone().next().is_some()
            && filled.all(|cell| is_number(cell.trim_matches(['$', '€', '£', '%', ' '])))
    }

    /// Adds the likely cause to the reason why a record is bad.
    #[cold]
    pub(super) fn explain(&self, record: &[u8], reason: String) -> String {
        if self.odd_first_row.as_deref() == Some(record) {
            return reason + ". If the line is a title, set 'csv.skip-rows'; otherwise check 'csv.field-delimiter'";
        }
        reason
    }
}

/// Quickly rules out most fields that say nothing new about the spelling.
fn may_teach(spelling: &Spelling, data_type: &DataType, field: &[u8]) -> bool {
    match data_type {
        DataType::Date32 | DataType::Timestamp(..) => spelling.order.is_none() && field.get(4) != Some(&b'-'),
        _ => spelling.decimal.is_none() && data_type.is_numeric() && field.iter().any(|byte| b".,".contains(byte)),
    }
}

fn unanimous<T: PartialEq>(mut votes: impl Iterator<Item = T>) -> Option<T> {
    votes.next().filter(|first| votes.all(|vote| vote == *first))
}
