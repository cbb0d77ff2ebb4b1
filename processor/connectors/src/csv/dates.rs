//! Dates and times as people write them.

use crate::files::DateOrder;
use crate::time::parse_date;

const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";

/// The date, and the time of day if there is one.
pub(super) fn split_timestamp(text: &str) -> (&str, Option<&str>) {
    let Some(colon) = text.find(':') else { return (text, None) };
    let date = text[..colon].trim_end_matches(|character: char| character.is_ascii_digit());
    (date.trim_end_matches([' ', ',', 'T']).trim_end_matches(" at"), Some(&text[date.len()..]))
}

/// As in `2026-01-31`. `order` counts only where neither a month's name nor a leading year of four digits does.
pub(super) fn plain_date(text: &str, order: DateOrder, allows_short_year: bool) -> Option<String> {
    let mut parts = text.split([' ', '/', '.', '-', ',']).filter(|part| !part.is_empty()).peekable();
    parts.next_if(|part| place_in(WEEKDAYS, part).is_some());
    let (Some(a), Some(b), Some(c), None) = (parts.next(), parts.next(), parts.next(), parts.next()) else {
        return None;
    };
    let is_month = |part| place_in(MONTHS, part).is_some();
    let (year, month, day) = match order {
        _ if is_month(a) => (c, a, b),
        _ if a.len() == 4 && digits(a).is_some() => (a, b, c),
        DateOrder::YearFirst if c.len() <= 2 => (a, b, c),
        _ if is_month(b) => (c, b, a),
        DateOrder::DayFirst => (c, b, a),
        DateOrder::MonthFirst => (c, a, b),
        DateOrder::YearFirst => return None,
    };
    let year = match (year.len(), digits(year)?) {
        (4, year) => year,
        // As POSIX has it.
        (2, year) if allows_short_year => year + if year < 69 { 2_000 } else { 1_900 },
        _ => return None,
    };
    let month = place_in(MONTHS, month).or_else(|| digits(month))?;
    let day = digits(["st", "nd", "rd", "th"].iter().find_map(|suffix| day.strip_suffix(suffix)).unwrap_or(day))?;
    Some(format!("{year:04}-{month:02}-{day:02}")).filter(|date| parse_date(date.as_bytes()).is_some())
}

/// With two digits for the hour of a 24-hour clock. What follows the hour is left for the column to check.
pub(super) fn plain_time(text: &str) -> Option<String> {
    let (hour, rest) = text.split_once(':')?;
    let is_clock = |character: char| character.is_ascii_digit() || ":.,".contains(character);
    let (clock, words) = rest.split_at(rest.find(|character| !is_clock(character)).unwrap_or(rest.len()));
    let words = words.trim_start().to_ascii_uppercase().replace('.', "");
    let (hour, zone) = match (digits(hour)?, words.split_at_checked(2)) {
        (hour @ 1..=12, Some(("AM", zone))) => (hour % 12, zone),
        (hour @ 1..=12, Some(("PM", zone))) => (hour % 12 + 12, zone),
        (hour, _) => (hour, &*words),
    };
    Some(format!("{hour:02}:{clock}{}", if zone.trim() == "GMT" { "Z" } else { zone.trim() }))
}

fn digits(text: &str) -> Option<usize> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// From 1, of the name that starts with these three letters or more.
fn place_in(names: &str, start: &str) -> Option<usize> {
    if start.len() < 3 || !start.starts_with(char::is_alphabetic) {
        return None;
    }
    let is_start = |name: &str| name.get(..start.len()).is_some_and(|name| name.eq_ignore_ascii_case(start));
    names.split(' ').position(is_start).map(|index| index + 1)
}
