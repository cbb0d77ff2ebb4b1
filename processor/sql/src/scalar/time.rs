//! Date and time functions, and the bounds of tumbling windows.

use chrono::{DateTime, NaiveDateTime, TimeZone, Utc};
use chrono_tz::Tz;

use super::arithmetic::multiply_interval;
use super::calendar::{self, DAY_MS, OUT_OF_RANGE, Unit};
use super::signature::Parameter::{Integer, Number, Temporal, Text};
use super::signature::{check, convert, exactly, literal_text};
use super::time_text::{Pattern, parse_date, parse_timestamp};
use super::{Function, Outcome, Value, cast, kernel};
use crate::types::{IntervalKind, SqlType};

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

/// The range of TO_TIMESTAMP_LTZ: the years 0 to 9999.
const EPOCH_MS: std::ops::RangeInclusive<i64> = -62_167_219_200_000..=253_402_300_799_999;

pub(super) const FUNCTIONS: &[Function] = &[
    ("YEAR", |arguments| extract(Unit::Year, arguments)),
    ("QUARTER", |arguments| extract(Unit::Quarter, arguments)),
    ("MONTH", |arguments| extract(Unit::Month, arguments)),
    ("WEEK", |arguments| extract(Unit::Week, arguments)),
    ("DAYOFYEAR", |arguments| extract(Unit::DayOfYear, arguments)),
    ("DAYOFMONTH", |arguments| extract(Unit::Day, arguments)),
    ("DAYOFWEEK", |arguments| extract(Unit::DayOfWeek, arguments)),
    ("HOUR", |arguments| extract(Unit::Hour, arguments)),
    ("MINUTE", |arguments| extract(Unit::Minute, arguments)),
    ("SECOND", |arguments| extract(Unit::Second, arguments)),
    ("DATE_FORMAT", date_format),
    ("TO_TIMESTAMP", |arguments| parse(arguments, SqlType::TIMESTAMP)),
    ("TO_DATE", |arguments| parse(arguments, SqlType::Date)),
    ("TO_TIMESTAMP_LTZ", to_timestamp_ltz),
    ("UNIX_TIMESTAMP", unix_timestamp),
    ("FROM_UNIXTIME", from_unix_time),
    ("CONVERT_TZ", convert_zone),
];

pub(super) const CLOCKS: &[Function] = &[
    ("CURRENT_TIMESTAMP CURRENT_ROW_TIMESTAMP NOW PROCTIME", |arguments| clock(arguments, &SqlType::TIMESTAMP_LTZ)),
    ("LOCALTIMESTAMP", |arguments| clock(arguments, &SqlType::TIMESTAMP)),
    ("CURRENT_DATE", |arguments| clock(arguments, &SqlType::Date)),
    ("CURRENT_TIME LOCALTIME", |arguments| clock(arguments, &SqlType::time(0))),
];

fn clock(arguments: Vec<Value>, ty: &SqlType) -> Outcome<Value> {
    Ok(kernel::datetimes(ty.clone(), check(arguments, &[], 0)?, |_| Ok(Some(Utc::now().naive_utc()))))
}

pub(super) fn extract(unit: Unit, arguments: Vec<Value>) -> Outcome<Value> {
    let [time] = exactly(arguments, [Temporal])?;
    if matches!(time.ty, SqlType::Time { .. }) && !matches!(unit.length(), Some((_, IntervalKind::Millis))) {
        return Err("a TIME has no date to take this from".into());
    }
    Ok(kernel::integers(SqlType::BigInt, vec![time], move |row| Ok(Some(unit.extract(row.datetime(0)?)))))
}

fn length_of(unit: Unit) -> Outcome<(i64, IntervalKind)> {
    unit.length().ok_or_else(|| "this takes a span of time from YEAR to MILLISECOND".into())
}

pub(super) fn round(time: Value, unit: Unit, up: bool) -> Outcome<Value> {
    let (time, (length, kind)) = (convert(time, Temporal)?, length_of(unit)?);
    Ok(kernel::datetimes(time.ty.clone(), vec![time], move |row| {
        let time = row.datetime(0)?;
        let start = unit.floor(time).ok_or(OUT_OF_RANGE)?;
        Ok(Some(if up && start < time { calendar::add(start, length, kind).ok_or(OUT_OF_RANGE)? } else { start }))
    }))
}

/// Adds an interval.
pub(super) fn shift(time: Value, interval: Value) -> Outcome<Value> {
    let SqlType::Interval(kind) = interval.ty else { unreachable!("the caller has matched an interval") };
    let ty = time.ty.clone();
    if matches!(ty, SqlType::Time { .. }) && kind == IntervalKind::Months {
        return Err("months cannot be added to a TIME".into());
    }
    if time.ty.is_timestamp() && kind != IntervalKind::Months {
        // A watermark takes this path for every record, so it skips the calendar.
        let ticks_per_ms = calendar::ticks_per_ms(&ty.arrow());
        return Ok(kernel::integers(ty, vec![time, interval], move |row| {
            let shifted = row.int(1).checked_mul(ticks_per_ms).and_then(|ticks| ticks.checked_add(row.int(0)));
            Ok(Some(shifted.ok_or(OUT_OF_RANGE)?))
        }));
    }
    // A DATE takes only an interval's whole days.
    let step = if ty == SqlType::Date && kind == IntervalKind::Millis { DAY_MS } else { 1 };
    Ok(kernel::datetimes(ty, vec![time, interval], move |row| {
        Ok(Some(calendar::add(row.datetime(0)?, row.int(1) / step * step, kind).ok_or(OUT_OF_RANGE)?))
    }))
}

pub(super) fn timestamp_add(unit: Unit, arguments: Vec<Value>) -> Outcome<Value> {
    let ([count, time], (length, kind)) = (exactly(arguments, [Integer, Temporal])?, length_of(unit)?);
    let needs_time_of_day = time.ty == SqlType::Date && kind == IntervalKind::Millis;
    let time =
        if needs_time_of_day { cast(time, &SqlType::Timestamp { precision: 6, local_zone: false })? } else { time };
    shift(time, multiply_interval(kind, count, Value::literal(length.into(), SqlType::BigInt)))
}

pub(super) fn timestamp_diff(unit: Unit, arguments: Vec<Value>) -> Outcome<Value> {
    let (length, kind) = length_of(unit)?;
    Ok(kernel::integers(SqlType::Int, check(arguments, &[Temporal, Temporal], 2)?, move |row| {
        let (from, to) = (row.datetime(0)?, row.datetime(1)?);
        let apart = if kind == IntervalKind::Months {
            calendar::whole_months(from, to)
        } else {
            (to - from).num_milliseconds()
        };
        Ok(Some(apart / length))
    }))
}

/// Removes the pattern, which follows the first argument.
fn take_pattern(arguments: &mut Vec<Value>) -> Outcome<Option<Pattern>> {
    arguments.split_off(1).first().map(|pattern| Pattern::new(literal_text(pattern, "the pattern")?)).transpose()
}

fn format(mut arguments: Vec<Value>) -> Outcome<Value> {
    let pattern = take_pattern(&mut arguments)?.map_or_else(|| Pattern::new(DEFAULT_PATTERN), Ok)?;
    Ok(kernel::texts(arguments, move |row, out| {
        pattern.write(row.datetime(0)?, out);
        Ok(true)
    }))
}

fn date_format(mut arguments: Vec<Value>) -> Outcome<Value> {
    if arguments.first().is_some_and(|time| time.ty == SqlType::String) {
        arguments[0] = parse(vec![arguments[0].clone()], SqlType::TIMESTAMP)?;
    }
    format(check(arguments, &[Temporal, Text], 2)?)
}

/// Text that fits neither the pattern nor SQL's spelling gives NULL.
fn parse(arguments: Vec<Value>, ty: SqlType) -> Outcome<Value> {
    let mut arguments = check(arguments, &[Text, Text], 1)?;
    let pattern = take_pattern(&mut arguments)?;
    let fallback: fn(&str) -> Option<NaiveDateTime> = match (&ty, &pattern) {
        (SqlType::Date, Some(_)) => |_| None,
        (SqlType::Date, None) => parse_date,
        _ => parse_timestamp,
    };
    Ok(kernel::datetimes(ty, arguments, move |row| {
        let parsed = pattern.as_ref().and_then(|pattern| pattern.parse(row.text(0)));
        Ok(parsed.or_else(|| fallback(row.text(0).trim())))
    }))
}

fn to_timestamp_ltz(arguments: Vec<Value>) -> Outcome<Value> {
    if arguments.first().is_some_and(|first| first.ty == SqlType::String) {
        return parse(arguments, SqlType::TIMESTAMP_LTZ);
    }
    let mut arguments = check(arguments, &[Number, Integer], 1)?;
    let unit_ms = match arguments.split_off(1).pop().unwrap_or_else(|| Value::integer(3)).constant_integer() {
        Some(0) => 1_000,
        Some(3) => 1,
        _ => return Err("the precision must be the literal 0, for seconds, or 3, for milliseconds".into()),
    };
    let one = arguments[0].ty.digits().map(|(_, scale)| 10_i128.pow(scale.into()));
    Ok(kernel::integers(SqlType::TIMESTAMP_LTZ, arguments, move |row| {
        let ms = match one {
            Some(1) => i64::try_from(row.unscaled(0)).ok().and_then(|epoch| epoch.checked_mul(unit_ms)),
            Some(one) => row.unscaled(0).checked_mul(unit_ms.into()).and_then(|scaled| (scaled / one).try_into().ok()),
            None => Some((row.float(0) * unit_ms as f64) as i64),
        };
        Ok(ms.filter(|ms| EPOCH_MS.contains(ms)))
    }))
}

fn unix_timestamp(arguments: Vec<Value>) -> Outcome<Value> {
    if arguments.is_empty() {
        return extract(Unit::Epoch, vec![clock(arguments, &SqlType::TIMESTAMP)?]);
    }
    let mut arguments = check(arguments, &[Text, Text], 1)?;
    let pattern = take_pattern(&mut arguments)?;
    Ok(kernel::integers(SqlType::BigInt, arguments, move |row| {
        let with_time_of_day = || parse_timestamp(row.text(0)).filter(|_| row.text(0).contains(':'));
        let time = pattern.as_ref().map_or_else(with_time_of_day, |pattern| pattern.parse(row.text(0)));
        // Flink's answer for text that it cannot read.
        Ok(Some(time.map_or(i64::MIN, |time| time.and_utc().timestamp())))
    }))
}

fn from_unix_time(arguments: Vec<Value>) -> Outcome<Value> {
    let mut arguments = check(arguments, &[Number, Text], 1)?;
    arguments[0] = kernel::datetimes(SqlType::TIMESTAMP, vec![cast(arguments[0].clone(), &SqlType::BigInt)?], |row| {
        Ok(Some(DateTime::from_timestamp(row.int(0), 0).ok_or(OUT_OF_RANGE)?.naive_utc()))
    });
    format(arguments)
}

fn convert_zone(arguments: Vec<Value>) -> Outcome<Value> {
    let [text, from, to] = exactly(arguments, [Text, Text, Text])?;
    let zone = |name: &Value| {
        let name = literal_text(name, "a time zone")?;
        name.parse::<Tz>()
            .map_err(|_| format!("the time zone '{name}' is not supported: use a name such as 'Europe/Paris'"))
    };
    let (from, to) = (zone(&from)?, zone(&to)?);
    // A time that the clocks skip is read with the offset before the change, and one that they repeat with the later.
    let instant = move |local: NaiveDateTime| {
        let day_before = || from.from_local_datetime(&calendar::add(local, -DAY_MS, IntervalKind::Days)?).latest();
        from.from_local_datetime(&local).latest().or_else(|| Some(day_before()? + chrono::TimeDelta::days(1)))
    };
    format(vec![kernel::datetimes(SqlType::TIMESTAMP, vec![text], move |row| {
        Ok(parse_timestamp(row.text(0)).and_then(instant).map(|time| time.with_timezone(&to).naive_local()))
    })])
}

/// Windows of one size, back to back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub(crate) size_ms: i64,
    pub(crate) offset_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WindowBound {
    Start,
    End,
    /// The window's last millisecond.
    Time,
    /// `GROUP BY TUMBLE(...)`: the start, standing for the whole window.
    Whole,
}

pub(super) fn window_bound(time: Value, bound: WindowBound, window: Window) -> Outcome<Value> {
    let SqlType::Timestamp { local_zone, .. } = time.ty else {
        return Err(format!("a window's time must be a timestamp, not {}", time.ty));
    };
    let (from_start_ms, local_zone) = match bound {
        WindowBound::Start => (0, false),
        WindowBound::End => (window.size_ms, false),
        WindowBound::Time => (window.size_ms - 1, local_zone),
        WindowBound::Whole => (0, local_zone),
    };
    let ticks_per_ms = calendar::ticks_per_ms(&time.ty.arrow());
    Ok(kernel::integers(SqlType::Timestamp { precision: 3, local_zone }, vec![time], move |row| {
        let ms = if ticks_per_ms == 1 { row.int(0) } else { row.int(0).div_euclid(ticks_per_ms) };
        let into_window = ms.saturating_sub(window.offset_ms).rem_euclid(window.size_ms);
        Ok(Some(ms.checked_add(from_start_ms - into_window).ok_or(OUT_OF_RANGE)?))
    }))
}
