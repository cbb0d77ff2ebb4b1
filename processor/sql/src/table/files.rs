//! The options of a `filesystem` table that say how its files were saved. Flink has none of them.

use arrow::datatypes::Field;
use trift_connectors::{CsvFileOptions, DateOrder, FileOptions, Format, RecordPart, TextEncoding, Totals};

use super::Column;
use super::options::Options;
use crate::error::Result;

const MAX_SKIPPED_ROWS: u32 = 10_000;

/// `options` has had the format's own taken.
pub(super) fn file_options(options: &mut Options, columns: &[Column], part: &RecordPart) -> Result<FileOptions> {
    let encoding = options.take("encoding").map(|label| {
        let rule = "`encoding` takes a name such as 'windows-1252', 'utf-16le' or 'shift_jis'";
        TextEncoding::named(&label.text).ok_or_else(|| label.position.error(rule))
    });
    let field = |(column, name): &(usize, String)| Field::new(name, columns[*column].ty.arrow(), true);
    Ok(FileOptions {
        columns: part.fields.iter().map(field).collect(),
        encoding: encoding.transpose()?,
        exact_keys: matches!(part.format, Format::Json(_)) && options.flag("json.exact-keys")?,
        csv: if matches!(part.format, Format::Csv(_)) { csv(options)? } else { CsvFileOptions::default() },
    })
}

fn csv(options: &mut Options) -> Result<CsvFileOptions> {
    let date_order = options.choice("csv.date-order", &["DMY", "MDY", "YMD"])?.map(|order| match order {
        "DMY" => DateOrder::DayFirst,
        "MDY" => DateOrder::MonthFirst,
        _ => DateOrder::YearFirst,
    });
    let totals = options.choice("csv.totals-rows", &["skip", "keep"])?;
    Ok(CsvFileOptions {
        header: options.choice("csv.header", &["true", "false"])?.map(|word| word == "true"),
        skip_rows: options.number("csv.skip-rows", 0..=MAX_SKIPPED_ROWS)?,
        decimal_separator: options.choice("csv.decimal-separator", &[".", ","])?.and_then(|mark| mark.parse().ok()),
        date_order,
        totals: totals.map(|word| if word == "skip" { Totals::Skip } else { Totals::Keep }),
        sets_delimiter: options.was_taken("csv.field-delimiter"),
        sets_nulls: options.was_taken("csv.null-literal") || options.was_taken("csv.empty-string-as-null"),
        sets_trimming: options.was_taken("csv.trim-spaces"),
        sets_comments: options.was_taken("csv.allow-comments"),
        sets_trailing_delimiter: options.was_taken("csv.allow-trailing-comma"),
    })
}

/// An option that a written file would not obey, so that the table would misread it.
pub(super) fn only_for_reading(FileOptions { encoding, csv, .. }: &FileOptions) -> Option<&'static str> {
    let options = [
        ("encoding", encoding.is_some_and(|encoding| !encoding.is_utf8())),
        ("csv.header", csv.header == Some(true)),
        ("csv.skip-rows", csv.skip_rows.is_some_and(|rows| rows > 0)),
        ("csv.decimal-separator", csv.decimal_separator == Some(',')),
        ("csv.date-order", csv.date_order.is_some_and(|order| order != DateOrder::YearFirst)),
    ];
    options.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
}
