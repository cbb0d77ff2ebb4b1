//! How one column of a file spells its values, and what those are in the spelling that a column reads.

use std::ops::Range;

use arrow::datatypes::DataType;

use super::dates::{plain_date, plain_time, split_timestamp};
use super::numbers::plain_number;
use crate::column::{Column, Values, excerpt};
use crate::files::DateOrder::{self, DayFirst, MonthFirst, YearFirst};

const NULLS: [&str; 9] = ["", "null", "\\N", "na", "n/a", "#n/a", "none", "nil", "nan"];
/// From 1982 to 2064.
const SPREADSHEET_DAYS: Range<f64> = 30_000.0..60_000.0;
const TRUE: [&str; 6] = ["true", "t", "yes", "y", "1", "on"];
const FALSE: [&str; 6] = ["false", "f", "no", "n", "0", "off"];

/// What is `None` is unknown: each value must then have one meaning by itself.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spelling {
    pub(super) decimal: Option<char>,
    /// `1.234` is a fraction, as Flink has it.
    pub(super) presumes_point: bool,
    /// `1,234` in an integer column has thousands.
    pub(super) presumes_thousands: bool,
    pub(super) order: Option<DateOrder>,
    pub(super) allows_short_year: bool,
    /// Otherwise the table says what NULL is.
    pub(super) knows_nulls: bool,
}

pub(super) enum Respelled {
    Null,
    As(String),
    /// It is no value of the type in any spelling.
    Unknown,
    Refused(String),
    /// It costs its row even if errors are ignored, so that it is counted.
    Ambiguous(String),
}

impl Spelling {
    /// Whether the column would take `text`, and perhaps for another value than it is.
    #[inline(always)]
    pub(super) fn may_mislead(&self, column: &Column, text: &[u8]) -> bool {
        match column.values {
            Values::Boolean(_) => !matches!(text, b"true" | b"false"),
            Values::Float(_) | Values::Double(_) | Values::Decimal { .. } => {
                !self.decimal.map_or(self.presumes_point, |decimal| decimal == '.') && text.contains(&b'.')
            }
            _ => false,
        }
    }

    pub(super) fn respell(&self, data_type: &DataType, text: &str) -> Respelled {
        let text = text.trim();
        let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        match data_type {
            _ if self.knows_nulls && is_among(&NULLS) => Respelled::Null,
            DataType::Boolean if is_among(&TRUE) => Respelled::As("true".into()),
            DataType::Boolean if is_among(&FALSE) || text.is_empty() => Respelled::As("false".into()),
            DataType::Date32 | DataType::Timestamp(..) => self.timestamp(text, *data_type == DataType::Date32),
            DataType::Time32(_) => plain_time(text).map_or(Respelled::Unknown, Respelled::As),
            number if number.is_numeric() => self.number(text, number.is_integer()),
            _ => Respelled::Unknown,
        }
    }

    /// Takes the decimal separator or the order of dates from a value that can only be read in one way.
    pub(super) fn learn(&mut self, data_type: &DataType, text: &str) {
        if data_type.is_numeric() {
            self.decimal = self.decimal.or(only_one(['.', ','], |decimal| plain_number(text.trim(), decimal)));
        } else {
            let (date, _) = split_timestamp(text.trim());
            self.order = self.order.or(only_one([DayFirst, MonthFirst], |order| plain_date(date, order, false)));
        }
    }

    fn number(&self, text: &str, is_integer: bool) -> Respelled {
        let read = |decimal| plain_number(text, decimal);
        let is_presumed = match text.contains(',') {
            true => is_integer && self.presumes_thousands,
            false => !is_integer && self.presumes_point,
        };
        let mut plain = match self.decimal.map(read) {
            Some(Some(plain)) => plain,
            Some(None) if read('.').or(read(',')).is_some() => return unlike(text, "numbers", "decimal-separator"),
            _ => match (read('.'), read(',')) {
                (None, None) => return Respelled::Unknown,
                (Some(point), Some(comma)) if point != comma && !is_presumed => {
                    return Respelled::Ambiguous(format!(
                        "\"{}\" may be {point} or {comma}: set 'csv.decimal-separator' to '.' or ','",
                        excerpt(text.as_bytes())
                    ));
                }
                (Some(plain), _) | (_, Some(plain)) => plain,
            },
        };
        if is_integer && let Some((whole, "")) = plain.trim_end_matches('0').split_once('.') {
            plain.truncate(whole.len());
        }
        Respelled::As(plain)
    }

    fn timestamp(&self, text: &str, is_date: bool) -> Respelled {
        // The usual advice to declare a unit would move such a date by 70 years.
        if text.replace(',', ".").parse().is_ok_and(|number| SPREADSHEET_DAYS.contains(&number)) {
            let (text, fix) = (excerpt(text.as_bytes()), "format its cells as dates, and save it again");
            return Respelled::Refused(format!("{text} looks like a spreadsheet's count of days since 1900: {fix}"));
        }
        let (date, time) = split_timestamp(text);
        let Some(time) = time.map_or(Some("00:00".into()), plain_time) else { return Respelled::Unknown };
        let read = |order| plain_date(date, order, self.allows_short_year);
        let ambiguous = |meanings: String| {
            let fix = "set 'csv.date-order' to 'DMY', 'MDY' or 'YMD'";
            Respelled::Ambiguous(format!("\"{}\" {meanings}: {fix}", excerpt(text.as_bytes())))
        };
        let date = match self.order.map(read) {
            Some(Some(date)) => date,
            Some(None) if read(DayFirst).or(read(MonthFirst)).is_some() => return unlike(text, "dates", "date-order"),
            _ => match (read(DayFirst), read(MonthFirst)) {
                (Some(one), Some(other)) if one != other => return ambiguous(format!("may be {one} or {other}")),
                (Some(date), _) | (_, Some(date)) => date,
                _ if !self.allows_short_year
                    && [DayFirst, MonthFirst, YearFirst].iter().any(|&it| plain_date(date, it, true).is_some()) =>
                {
                    return ambiguous("has a year of two digits".into());
                }
                _ => return Respelled::Unknown,
            },
        };
        match is_date {
            false => Respelled::As(format!("{date} {time}")),
            true if time.bytes().all(|byte| b"0:.".contains(&byte)) => Respelled::As(date),
            true => Respelled::Unknown,
        }
    }
}

fn only_one<T: Copy>([one, other]: [T; 2], read: impl Fn(T) -> Option<String>) -> Option<T> {
    match (read(one), read(other)) {
        (Some(_), None) => Some(one),
        (None, Some(_)) => Some(other),
        _ => None,
    }
}

fn unlike(text: &str, values: &str, option: &str) -> Respelled {
    let text = excerpt(text.as_bytes());
    Respelled::Refused(format!("\"{text}\" is not spelled as 'csv.{option}' says, or as the file's first {values} are"))
}
