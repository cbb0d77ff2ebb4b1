//! A place in a topic, as users write it.

use std::str::FromStr;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};

use crate::admin::{Admin, Mark};
use crate::cluster::{Partition, Result};

const UNITS_MS: [(&str, i64); 4] = [("s", 1_000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Earliest,
    Latest,
    Offset(i64),
    /// The first record at or after it.
    TimeMs(i64),
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let position = match text {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            _ => count(text).map(Self::Offset).or_else(|| ago(text).or_else(|| instant(text)).map(Self::TimeMs)),
        };
        position
            .ok_or("expected earliest, latest, an offset, a time such as 2026-03-01T09:30:00Z, or an age such as 15m")
    }
}

impl Position {
    /// Its offset in each partition, or the nearest one that the partition has.
    pub(crate) fn offsets(self, admin: &Admin, partitions: &[Partition]) -> Result<Vec<i64>> {
        match self {
            Self::Earliest => admin.offsets(partitions, Mark::Start),
            Self::Latest => admin.offsets(partitions, Mark::HighWatermark),
            Self::TimeMs(time) => admin.offsets(partitions, Mark::TimestampMs(time)),
            Self::Offset(at) => Ok(admin.ranges(partitions)?.iter().map(|it| at.min(it.end).max(it.start)).collect()),
        }
    }
}

fn count(text: &str) -> Option<i64> {
    text.parse().ok().filter(|&count| count >= 0)
}

fn ago(text: &str) -> Option<i64> {
    let age = UNITS_MS.iter().find_map(|(unit, ms)| count(text.strip_suffix(unit)?)?.checked_mul(*ms))?;
    Some(Utc::now().timestamp_millis() - age)
}

/// Without a zone it is UTC, as in a job.
fn instant(text: &str) -> Option<i64> {
    let text = text.replacen(' ', "T", 1);
    let zoned = DateTime::parse_from_rfc3339(&text).ok().map(|time| time.naive_utc());
    let plain = |form| NaiveDateTime::parse_from_str(text.trim_end_matches('Z'), form).ok();
    let day = || NaiveDate::parse_from_str(&text, "%F").ok().map(|day| day.and_time(NaiveTime::MIN));
    let time = zoned.or_else(|| plain("%FT%T%.f")).or_else(|| plain("%FT%R")).or_else(day)?;
    Some(time.and_utc().timestamp_millis())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_several_spellings_and_a_number_is_an_offset() {
        for text in ["1970-01-02", "1970-01-02 00:00", "1970-01-02T00:00:00.000Z", "1970-01-02T01:00:00+01:00"] {
            assert_eq!(text.parse(), Ok(Position::TimeMs(86_400_000)), "{text}");
        }
        assert_eq!("2026".parse(), Ok(Position::Offset(2026)));
        let (before, age, after) = (Utc::now(), ago("2h").unwrap(), Utc::now());
        assert!((before.timestamp_millis()..=after.timestamp_millis()).contains(&(age + 7_200_000)));
        for text in ["", "-1", "-1h", "h", "first", "2026-13-01", "9223372036854775807d"] {
            assert!(text.parse::<Position>().is_err(), "{text}");
        }
    }
}
