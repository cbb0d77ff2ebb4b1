//! Dates, times and timestamps as text, in the proleptic Gregorian calendar. Named zones are left out.

use arrow::datatypes::TimeUnit;

pub(crate) const SECONDS_PER_DAY: i64 = 86_400;
const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// From 0000-03-01, where a 400-year cycle starts, to 1970-01-01.
const DAYS_BEFORE_EPOCH: i64 = 719_468;
const DAYS_PER_CYCLE: i64 = 146_097;

pub(crate) fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => NANOS_PER_SECOND,
    }
}

/// Days since 1970.
pub(crate) fn parse_date(text: &[u8]) -> Option<i64> {
    date(text).and_then(|(days, rest)| rest.is_empty().then_some(days))
}

/// Milliseconds since midnight.
pub(crate) fn parse_time(text: &[u8]) -> Option<i64> {
    let (seconds, nanos, rest) = time_of_day(text)?;
    rest.is_empty().then_some(seconds * 1_000 + nanos / 1_000_000)
}

/// Ticks since 1970 in UTC, which may not fit 64 bits. Digits finer than the unit are dropped.
#[inline]
pub(crate) fn parse_timestamp(text: &[u8], unit: TimeUnit) -> Option<i128> {
    let (days, [b' ' | b'T' | b't', rest @ ..]) = date(text)? else { return None };
    let (seconds, nanos, zone) = time_of_day(rest)?;
    let offset_seconds = if zone.is_empty() { 0 } else { zone_offset(zone)? };
    let fraction = match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => nanos / 1_000_000,
        TimeUnit::Microsecond => nanos / 1_000,
        TimeUnit::Nanosecond => nanos,
    };
    let seconds = i128::from(days * SECONDS_PER_DAY + seconds - offset_seconds);
    Some(seconds * i128::from(ticks_per_second(unit)) + i128::from(fraction))
}

#[inline]
fn two_digits(tens: u8, ones: u8) -> Option<i64> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| i64::from(tens * 10 + ones))
}

#[inline]
fn date(text: &[u8]) -> Option<(i64, &[u8])> {
    let (year, rest) = match text {
        [b'+' | b'-', ..] => signed_year(text)?,
        [a, b, c, d, rest @ ..] => (two_digits(*a, *b)? * 100 + two_digits(*c, *d)?, rest),
        _ => return None,
    };
    let [b'-', a, b, b'-', c, d, rest @ ..] = rest else { return None };
    let (month, day) = (two_digits(*a, *b)?, two_digits(*c, *d)?);
    let days_in_month = match month {
        1 | 3 | 5 | 7 | 8 | 10 | 12 => 31,
        4 | 6 | 9 | 11 => 30,
        2 => 28 + i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        _ => return None,
    };
    (1..=days_in_month).contains(&day).then(|| (days_since_epoch(year, month, day), rest))
}

/// ISO 8601 gives a sign to the years outside 0000 to 9999.
#[cold]
fn signed_year(text: &[u8]) -> Option<(i64, &[u8])> {
    let digits = text[1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (year, rest) = text.split_at(1 + digits);
    (4..=9).contains(&digits).then_some((str::from_utf8(year).ok()?.parse().ok()?, rest))
}

/// Seconds since midnight, nanoseconds, and the text after them.
#[inline]
fn time_of_day(text: &[u8]) -> Option<(i64, i64, &[u8])> {
    let [a, b, b':', c, d, rest @ ..] = text else { return None };
    let (hour, minute) = (two_digits(*a, *b)?, two_digits(*c, *d)?);
    let (second, nanos, rest) = match rest {
        [b':', a, b, b'.' | b',', rest @ ..] => {
            let (nanos, rest) = fraction(rest)?;
            (two_digits(*a, *b)?, nanos, rest)
        }
        [b':', a, b, rest @ ..] => (two_digits(*a, *b)?, 0, rest),
        _ => (0, 0, rest),
    };
    (hour < 24 && minute < 60 && second < 60).then_some((hour * 3_600 + minute * 60 + second, nanos, rest))
}

#[inline]
fn fraction(text: &[u8]) -> Option<(i64, &[u8])> {
    const PLACES: [i64; 9] = [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1_000, 100, 10, 1];
    let (digits, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let nanos = digits.iter().zip(PLACES).map(|(digit, place)| i64::from(digit - b'0') * place).sum();
    (!digits.is_empty()).then_some((nanos, rest))
}

/// Seconds ahead of UTC.
fn zone_offset(text: &[u8]) -> Option<i64> {
    let (sign, rest) = match text.strip_prefix(b" ").unwrap_or(text) {
        b"Z" | b"z" | b"UTC" => return Some(0),
        [b'+', rest @ ..] => (1, rest),
        [b'-', rest @ ..] => (-1, rest),
        _ => return None,
    };
    let (hours, minutes) = match *rest {
        [a, b] => (two_digits(a, b)?, 0),
        [a, b, c, d] | [a, b, b':', c, d] => (two_digits(a, b)?, two_digits(c, d)?),
        _ => return None,
    };
    (hours <= 18 && minutes < 60).then_some(sign * (hours * 3_600 + minutes * 60))
}

/// Both conversions count years from March, which puts the leap day last.
#[inline]
fn days_since_epoch(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = if month <= 2 { (year - 1, month + 9) } else { (year, month - 3) };
    let year_of_cycle = year.rem_euclid(400) as u32;
    let day_of_year = (153 * month as u32 + 2) / 5 + day as u32 - 1;
    let day_of_cycle = year_of_cycle * 365 + year_of_cycle / 4 - year_of_cycle / 100 + day_of_year;
    year.div_euclid(400) * DAYS_PER_CYCLE + i64::from(day_of_cycle) - DAYS_BEFORE_EPOCH
}

fn year_month_day(days: i64) -> (i64, i64, i64) {
    let days = days + DAYS_BEFORE_EPOCH;
    let day = days.rem_euclid(DAYS_PER_CYCLE);
    let year = (day - day / 1_460 + day / 36_524 - day / 146_096) / 365;
    let day_of_year = day - (year * 365 + year / 4 - year / 100);
    let month = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * month + 2) / 5 + 1;
    let year = year + days.div_euclid(DAYS_PER_CYCLE) * 400;
    if month < 10 { (year, month + 3, day) } else { (year + 1, month - 9, day) }
}

/// How much of a time of day is written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Precision {
    /// No trailing zeros in the fraction.
    Shortest,
    /// Whole groups of three digits, as Java's `Instant` prints.
    Thousands,
    /// The same, and no seconds on the minute, as Java's `LocalTime` prints.
    ThousandsOrMinute,
}

fn digit_pair(value: i64) -> [u8; 2] {
    [b'0' + value as u8 / 10, b'0' + value as u8 % 10]
}

pub(crate) fn write_date(days: i64, out: &mut Vec<u8>) {
    let (year, month, day) = year_month_day(days);
    if (0..=9_999).contains(&year) {
        out.extend_from_slice([digit_pair(year / 100), digit_pair(year % 100)].as_flattened());
    } else {
        out.extend_from_slice(format!("{year:+05}").as_bytes());
    }
    let ([a, b], [c, d]) = (digit_pair(month), digit_pair(day));
    out.extend_from_slice(&[b'-', a, b, b'-', c, d]);
}

/// Writes the time of day of `ticks` since any midnight.
pub(crate) fn write_time(ticks: i64, unit: TimeUnit, precision: Precision, out: &mut Vec<u8>) {
    let per_second = ticks_per_second(unit);
    let seconds = ticks.div_euclid(per_second).rem_euclid(SECONDS_PER_DAY);
    let nanos = ticks.rem_euclid(per_second) * (NANOS_PER_SECOND / per_second);
    let [[a, b], [c, d], [e, f]] = [seconds / 3_600, seconds / 60 % 60, seconds % 60].map(digit_pair);
    if precision == Precision::ThousandsOrMinute && seconds % 60 == 0 && nanos == 0 {
        return out.extend_from_slice(&[a, b, b':', c, d]);
    }
    out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
    if nanos != 0 {
        let mut buffer = itoa::Buffer::new();
        // The leading 1 keeps the zeros after it.
        let digits = &buffer.format(NANOS_PER_SECOND + nanos)[1..];
        let needed = digits.trim_end_matches('0').len();
        let shown = if precision == Precision::Shortest { needed } else { needed.next_multiple_of(3) };
        out.push(b'.');
        out.extend_from_slice(&digits.as_bytes()[..shown]);
    }
}

pub(crate) fn write_timestamp(ticks: i64, unit: TimeUnit, separator: u8, precision: Precision, out: &mut Vec<u8>) {
    write_date(ticks.div_euclid(ticks_per_second(unit) * SECONDS_PER_DAY), out);
    out.push(separator);
    write_time(ticks, unit, precision, out);
}
