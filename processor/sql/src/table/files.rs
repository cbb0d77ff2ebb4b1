//! The options of a `filesystem` table. Flink has none of those that say how its files were saved.

use std::time::Duration;

use arrow::datatypes::Field;
use trift_connectors::{CsvFileOptions, DateOrder, FileOptions, Format, RecordPart, Rolling, TextEncoding, Totals};

use super::options::{Options, parse_duration};
use super::{Column, find_column, physical_columns};
use crate::error::Result;
use crate::syntax::Name;
use crate::types::SqlType;

const MAX_SKIPPED_ROWS: u32 = 10_000;
/// A shard writes its files between two steps, so larger ones would hold it up for long.
const MAX_ROLLED_BYTES: u64 = 1 << 30;
const MIN_WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn partitions(columns: &[Column], names: &[Name]) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for Name { text, position } in names {
        let place = find_column(columns, text, *position)?;
        let (column, is_last) = (&columns[place], found.len() + 1 == physical_columns(columns).len());
        if !column.is_physical() || found.contains(&place) || is_last {
            return Err(position.error("PARTITIONED BY lists physical columns, each once, and not all of them"));
        } else if column.ty.arrow().is_nested() || column.ty == SqlType::Bytes {
            return Err(position.unsupported(format!("PARTITIONED BY a column of {}", column.ty)));
        } else if text.starts_with(['.', '_']) {
            return Err(position.error("a folder whose name starts with `.` or `_` is never read: rename the column"));
        }
        found.push(place);
    }
    Ok(found)
}

fn duration(options: &mut Options, key: &str) -> Result<Option<Duration>> {
    options.take(key).map(|value| parse_duration(key, &value)).transpose()
}

pub(super) fn rolling(options: &mut Options) -> Result<Rolling> {
    let bytes = options.take("sink.rolling-policy.file-size").map(|size| {
        let text = size.text.trim().to_lowercase();
        let (number, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
        let shift =
            ["", "k", "m", "g"].iter().position(|it| *it == unit.trim().trim_end_matches('b')).map(|power| 10 * power);
        let bytes = number.parse::<u32>().ok().zip(shift).map(|(number, shift)| u64::from(number) << shift);
        let rule = "`sink.rolling-policy.file-size` takes a size of up to '1GB', such as '128MB'";
        bytes.filter(|bytes| *bytes <= MAX_ROLLED_BYTES).ok_or_else(|| size.position.error(rule))
    });
    let interval = duration(options, "sink.rolling-policy.rollover-interval")?;
    Ok(Rolling {
        bytes: bytes.transpose()?.unwrap_or(128 << 20),
        interval: interval.unwrap_or(Duration::from_secs(60)),
    })
}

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
        watch: duration(options, "source.monitor-interval")?.map(|interval| interval.max(MIN_WATCH_INTERVAL)),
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
