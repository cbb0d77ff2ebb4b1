//! Instants and lengths of time, in milliseconds.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};
pub(crate) use trift_dataflow::code::{ordered_time as ordered, time_at};

/// The name by which a [`Timestamp`] is told from other numbers.
pub(crate) const TIMESTAMP_NAME: &str = "trift::Timestamp";

/// Milliseconds since 1970. As a column it is a `TIMESTAMP(3)`, so sources read it in every spelling that SQL does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename = "trift::Timestamp")]
pub struct Timestamp(pub i64);

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}
