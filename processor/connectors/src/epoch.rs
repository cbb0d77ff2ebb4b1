//! Dates and times as numbers, and the names by which Debezium and Kafka Connect declare what a number means.

use arrow::datatypes::{DataType, TimeUnit};

use crate::column::{Column, Mismatch, Values};
use crate::number::{Rounding, parse_decimal};
use crate::time::{SECONDS_PER_DAY, ticks_per_second};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// What a number counts since 1970, or for a TIME since midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochUnit {
    Days,
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl EpochUnit {
    /// Each as an option spells it. Only a DATE takes the last.
    pub const NAMED: [(&str, Self); 5] =
        [("s", Self::Seconds), ("ms", Self::Millis), ("us", Self::Micros), ("ns", Self::Nanos), ("d", Self::Days)];

    pub(crate) fn of_ticks(unit: TimeUnit) -> Self {
        match unit {
            TimeUnit::Second => Self::Seconds,
            TimeUnit::Millisecond => Self::Millis,
            TimeUnit::Microsecond => Self::Micros,
            TimeUnit::Nanosecond => Self::Nanos,
        }
    }

    pub(crate) fn nanos(self) -> i64 {
        match self {
            Self::Days => SECONDS_PER_DAY * NANOS_PER_SECOND,
            Self::Seconds => NANOS_PER_SECOND,
            Self::Millis => 1_000_000,
            Self::Micros => 1_000,
            Self::Nanos => 1,
        }
    }

    /// `count` in the unit `to`, rounded towards the past.
    #[inline]
    fn convert(self, count: i64, to: Self) -> Option<i64> {
        match (self.nanos(), to.nanos()) {
            (from, to) if from == to => Some(count),
            (from, to) if from > to => count.checked_mul(from / to),
            (from, to) => Some(count.div_euclid(to / from)),
        }
    }

    /// `count` in the unit `to` exactly, as digits and how many of them follow the point. Only days become days.
    pub(crate) fn convert_exactly(self, count: i64, to: Self) -> (i128, i8) {
        if self.nanos() >= to.nanos() {
            return (i128::from(count) * i128::from(self.nanos() / to.nanos()), 0);
        }
        let (mut digits, mut scale) = (count, (to.nanos() / self.nanos()).ilog10() as i8);
        while scale > 0 && digits % 10 == 0 {
            (digits, scale) = (digits / 10, scale - 1);
        }
        (digits.into(), scale)
    }
}

/// A format's `timestamp-unit` options.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TimestampUnits {
    /// As the table must spell it, such as `value.json.timestamp-unit`.
    pub option: String,
    /// Of every TIMESTAMP and TIMESTAMP_LTZ. The DATE beside them seldom counts the same, so it needs its own.
    pub timestamps: Option<EpochUnit>,
    /// Of single values, by the paths of [`crate::single_values`].
    pub by_path: Vec<(String, EpochUnit)>,
}

impl TimestampUnits {
    pub(crate) fn of(&self, path: &str, data_type: &DataType) -> Option<EpochUnit> {
        let own = self.by_path.iter().find(|(named, _)| named == path).map(|(_, unit)| *unit);
        match data_type {
            DataType::Timestamp(..) => own.or(self.timestamps),
            DataType::Date32 | DataType::Time32(_) => own,
            _ => None,
        }
    }

    /// What settles a number at `path`.
    pub(crate) fn remedy(&self, path: &str, data_type: &DataType) -> String {
        let (option, units) = (&self.option, "'s', 'ms', 'us' or 'ns'");
        match data_type {
            DataType::Date32 => format!("set '{option}.{path}' to 'd' for days since 1970, or to {units}"),
            DataType::Time32(_) => format!("set '{option}.{path}' to {units} since midnight"),
            _ => format!("set '{option}' to {units}, or '{option}.{path}' for this field alone"),
        }
    }
}

/// What a value of a plainer type stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Semantic {
    /// A date or a timestamp.
    SinceEpoch(EpochUnit),
    SinceMidnight(EpochUnit),
    /// A date or a time as text that ends in `Z`.
    UtcText,
    /// Big-endian two's complement bytes. The scale is a parameter of the schema.
    Decimal {
        scale: i32,
    },
    /// A record of a `scale` and such bytes as its `value`.
    VariableScaleDecimal,
}

impl Semantic {
    /// By a schema's `name`, which Avro has as `connect.name`. Any other type is read as what it is stored as.
    pub(crate) fn named(name: &str, scale: Option<i32>) -> Option<Self> {
        use EpochUnit::{Days, Micros, Millis, Nanos};
        let connect = name.strip_prefix("org.apache.kafka.connect.data.");
        Some(match connect.or_else(|| name.strip_prefix("io.debezium.time.")).unwrap_or(name) {
            "io.debezium.data.VariableScaleDecimal" => Self::VariableScaleDecimal,
            short if short.len() == name.len() => return None,
            "Date" => Self::SinceEpoch(Days),
            "Timestamp" => Self::SinceEpoch(Millis),
            "MicroTimestamp" => Self::SinceEpoch(Micros),
            "NanoTimestamp" => Self::SinceEpoch(Nanos),
            "Time" => Self::SinceMidnight(Millis),
            "MicroTime" => Self::SinceMidnight(Micros),
            "NanoTime" => Self::SinceMidnight(Nanos),
            "ZonedTime" | "IsoTime" | "IsoDate" => Self::UtcText,
            "Decimal" => Self::Decimal { scale: scale? },
            _ => return None,
        })
    }
}

impl Column {
    /// Appends to a timestamp or a DATE, counting from 1970, or to a TIME, counting from midnight.
    #[inline]
    pub(crate) fn push_epoch(&mut self, count: i64, unit: EpochUnit) -> Result<(), Mismatch> {
        let convert = |to| unit.convert(count, to).ok_or(Mismatch::Range);
        match &mut self.values {
            Values::Timestamp(values, ticks) => values.push(convert(EpochUnit::of_ticks(*ticks))?),
            Values::Date(values) => values.push(convert(EpochUnit::Days)?.try_into().or(Err(Mismatch::Range))?),
            Values::Time(_) if convert(EpochUnit::Days)? != 0 => return Err(Mismatch::Range),
            Values::Time(values) => values.push(convert(EpochUnit::Millis)? as i32),
            _ => return Err(Mismatch::Type),
        }
        self.close_value()
    }

    /// The unit of a number in this column, by what was declared about it.
    pub(crate) fn declared_unit(&self) -> Result<EpochUnit, Mismatch> {
        match (self.encoding.semantic, &self.values) {
            (Some(Semantic::SinceEpoch(unit)), Values::Timestamp(..) | Values::Date(_))
            | (Some(Semantic::SinceMidnight(unit)), Values::Time(_)) => Ok(unit),
            (None, _) => Err(Mismatch::EpochNumber),
            _ => Err(Mismatch::Type),
        }
    }

    /// Appends text that is not the usual spelling of a date or a time.
    pub(crate) fn push_other_time(&mut self, text: &[u8]) -> Result<(), Mismatch> {
        if let Some(count) = str::from_utf8(text).ok().and_then(|text| text.parse().ok()) {
            return self.push_epoch(count, self.declared_unit()?);
        }
        if let (Some(Semantic::UtcText), [local @ .., b'0'..=b'9', b'Z']) = (self.encoding.semantic, text) {
            return self.push_text(&text[..=local.len()]);
        }
        let billionths = parse_decimal(text, 9, Rounding::Floor).ok_or(Mismatch::Type)?;
        let nanos = billionths.checked_mul(self.declared_unit()?.nanos().into()).ok_or(Mismatch::Range)?;
        let ticks = if let Values::Timestamp(_, ticks) = self.values { ticks } else { TimeUnit::Millisecond };
        let count =
            nanos.div_euclid(i128::from(NANOS_PER_SECOND) * i128::from(NANOS_PER_SECOND / ticks_per_second(ticks)));
        self.push_epoch(count.try_into().or(Err(Mismatch::Range))?, EpochUnit::of_ticks(ticks))
    }
}
