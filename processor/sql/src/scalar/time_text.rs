//! Times as text: SQL's spelling, and Java's patterns with English names.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

use super::Outcome;
use crate::types::SqlType;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const HALF_DAYS: [&str; 2] = ["AM", "PM"];

/// A date, and perhaps a time after a space or a `T`.
pub(super) fn parse_timestamp(text: &str) -> Option<NaiveDateTime> {
    let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "0:0"));
    let mut parts = date.split('-');
    let (year, month, day) = (digits(parts.next()?, 4)?, digits(parts.next()?, 2)?, digits(parts.next()?, 2)?);
    let date = NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| parts.next().is_none())?;
    Some(date.and_time(parse_time(time.strip_suffix('Z').unwrap_or(time))?.time()))
}

/// Also takes a year alone, or a year and a month.
pub(super) fn parse_date(text: &str) -> Option<NaiveDateTime> {
    match text.matches('-').count() {
        0 => parse_timestamp(&format!("{text}-1-1")),
        1 => parse_timestamp(&format!("{text}-1")),
        _ => parse_timestamp(text),
    }
}

pub(super) fn parse_time(text: &str) -> Option<NaiveDateTime> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let mut parts = whole.split(':');
    let (hour, minute) = (digits(parts.next()?, 2)?, digits(parts.next()?, 2)?);
    let second = parts.next().map_or(Some(0), |second| digits(second, 2))?;
    let nanos = digits(fraction, 9)? * 10_u32.pow(9 - fraction.len() as u32);
    let time = NaiveTime::from_hms_nano_opt(hour, minute, second, nanos).filter(|_| parts.next().is_none())?;
    Some(NaiveDate::default().and_time(time))
}

fn digits(text: &str, most: usize) -> Option<u32> {
    (text.len() <= most && text.bytes().all(|digit| digit.is_ascii_digit())).then(|| text.parse().ok())?
}

/// A timestamp shows exactly as many fraction digits as its type has. A TIME drops trailing zeros, all but one.
pub(super) fn write(time: NaiveDateTime, ty: &SqlType, out: &mut String) {
    let (SqlType::Time { precision } | SqlType::Timestamp { precision, .. }) = *ty else {
        _ = write!(out, "{}", time.date());
        return;
    };
    if ty.is_timestamp() {
        _ = write!(out, "{} ", time.date());
    }
    _ = write!(out, "{:02}:{:02}:{:02}", time.hour(), time.minute(), time.second());
    if precision > 0 {
        _ = write!(out, ".{:01$}", time.nanosecond() / 10_u32.pow(9 - u32::from(precision)), usize::from(precision));
        while !ty.is_timestamp() && out.ends_with('0') && !out.ends_with(".0") {
            out.pop();
        }
    }
}

/// A `DateTimeFormatter` pattern.
pub(super) struct Pattern(Vec<Part>);

enum Part {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

fn names(letter: char, width: usize) -> Option<impl Iterator<Item = &'static str>> {
    let names: &[&str] = match letter {
        'M' if width >= 3 => &MONTHS,
        'E' => &WEEKDAYS,
        'a' => &HALF_DAYS,
        _ => return None,
    };
    Some(names.iter().map(move |name| if width < 4 { &name[..name.len().min(3)] } else { name }))
}

impl Pattern {
    pub(super) fn new(pattern: &str) -> Outcome<Self> {
        let (mut parts, mut characters, mut quoted) = (Vec::new(), pattern.chars().peekable(), false);
        while let Some(character) = characters.next() {
            if character == '\'' && characters.next_if_eq(&'\'').is_none() {
                quoted = !quoted;
            } else if quoted || !(character.is_ascii_alphabetic() || "[]{}#".contains(character)) {
                parts.push(Part::Literal(character));
            } else {
                let width = 1 + std::iter::from_fn(|| characters.next_if_eq(&character)).count();
                let widest = match character {
                    'S' => 9,
                    'y' | 'u' | 'M' | 'E' => 4,
                    'd' | 'H' | 'h' | 'm' | 's' => 2,
                    'a' => 1,
                    _ => 0,
                };
                if width > widest {
                    return Err(format!(
                        "`{}` in a time pattern is not supported",
                        character.to_string().repeat(width)
                    ));
                }
                parts.push(Part::Field(if character == 'u' { 'y' } else { character }, width));
            }
        }
        if quoted { Err("the time pattern has an unclosed quote".into()) } else { Ok(Self(parts)) }
    }

    pub(super) fn write(&self, time: NaiveDateTime, out: &mut String) {
        for part in &self.0 {
            let (letter, width) = match *part {
                Part::Field(letter, width) => (letter, width),
                Part::Literal(character) => {
                    out.push(character);
                    continue;
                }
            };
            let number: i64 = match letter {
                'y' if width == 2 => time.year().rem_euclid(100).into(),
                'y' => time.year().into(),
                'M' => time.month().into(),
                'd' => time.day().into(),
                'E' => time.weekday().number_from_monday().into(),
                'a' => 1 + i64::from(time.hour12().0),
                'H' => time.hour().into(),
                'h' => time.hour12().1.into(),
                'm' => time.minute().into(),
                's' => time.second().into(),
                _ => (time.nanosecond() / 10_u32.pow(9 - width as u32)).into(),
            };
            match names(letter, width) {
                Some(mut names) => out.extend(names.nth(number as usize - 1)),
                None => _ = write!(out, "{number:0width$}"),
            }
        }
    }

    /// A field that the pattern lacks is that of 1970-01-01 00:00:00.
    pub(super) fn parse(&self, mut text: &str) -> Option<NaiveDateTime> {
        let [mut year, mut month, mut day, mut hour, mut minute, mut second, mut nanos] = [1970, 1, 1, 0, 0, 0, 0];
        let (mut hour_of_half, mut half_day) = (None, 0);
        for (index, part) in self.0.iter().enumerate() {
            let (letter, width) = match *part {
                Part::Field(letter, width) => (letter, width),
                Part::Literal(character) => {
                    text = text.strip_prefix(character)?;
                    continue;
                }
            };
            let (number, length) = match names(letter, width) {
                Some(names) => {
                    names.zip(1..).find(|(name, _)| text.starts_with(name)).map(|(name, n)| (n, name.len()))?
                }
                None => {
                    let adjacent = matches!(self.0.get(index + 1), Some(Part::Field(..)));
                    let most = if width > 1 || adjacent || letter == 'S' {
                        width
                    } else if letter == 'y' {
                        4
                    } else {
                        2
                    };
                    let length = text.bytes().take(most).take_while(u8::is_ascii_digit).count();
                    (digits(&text[..length], most).filter(|_| length >= width)?, length)
                }
            };
            text = &text[length..];
            match letter {
                'y' => year = if width == 2 { 2000 + number } else { number },
                'M' => month = number,
                'd' => day = number,
                'H' => hour = number,
                'h' => hour_of_half = Some(number % 12),
                'a' => half_day = number - 1,
                'm' => minute = number,
                's' => second = number,
                'S' => nanos = number * 10_u32.pow(9 - width as u32),
                _ => {}
            }
        }
        let hour = hour_of_half.map_or(hour, |hour| hour + 12 * half_day);
        NaiveDate::from_ymd_opt(year as i32, month, day)?
            .and_hms_nano_opt(hour, minute, second, nanos)
            .filter(|_| text.is_empty())
    }
}
