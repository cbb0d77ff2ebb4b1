//! The records that a step will write to a topic, and what that topic would refuse.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use anyhow::Result;
use trift_client::{Admin, Header, OutRecord, Transaction};

/// A batch's header and one record's framing, at their largest.
pub(super) const RECORD_OVERHEAD_BYTES: usize = 100;
const HEADER_OVERHEAD_BYTES: usize = 10;

/// Keys and values, end to end.
#[derive(Default)]
pub(super) struct Records {
    bytes: Vec<u8>,
    lengths: Vec<[Option<u32>; 2]>,
    /// Of those that have any, by their places.
    metadata: Vec<(usize, Metadata)>,
    metadata_bytes: usize,
}

#[derive(Default)]
pub(super) struct Metadata {
    pub(super) timestamp_ms: Option<i64>,
    pub(super) headers: Vec<Header>,
}

impl Metadata {
    pub(super) fn bytes(&self) -> usize {
        let of_header =
            |(name, value): &Header| HEADER_OVERHEAD_BYTES + name.len() + value.as_ref().map_or(0, Vec::len);
        self.headers.iter().map(of_header).sum()
    }
}

impl Records {
    pub(super) fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) {
        let lengths = [key, value]
            .map(|part| part.inspect(|part| self.bytes.extend_from_slice(part)).map(|part| part.len() as u32));
        self.lengths.push(lengths);
    }

    pub(super) fn push_with(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, metadata: Metadata) {
        if metadata.timestamp_ms.is_some() || !metadata.headers.is_empty() {
            self.metadata_bytes += metadata.bytes();
            self.metadata.push((self.lengths.len(), metadata));
        }
        self.push(key, value);
    }

    /// With each record's framing, as many tiny ones cost more than their bytes.
    pub(super) fn memory_bytes(&self) -> usize {
        self.bytes.len() + self.metadata_bytes + size_of_val(&self.lengths[..])
    }

    pub(super) fn send(self, topic: &str, transaction: &mut Transaction<'_>) -> Result<()> {
        let (mut rest, mut metadata) = (self.bytes.as_slice(), self.metadata.iter().peekable());
        for (place, lengths) in self.lengths.into_iter().enumerate() {
            let [key, value] = lengths.map(|len| rest.split_off(..len? as usize));
            let mut record = OutRecord { topic, key, value, ..OutRecord::default() };
            if let Some((_, own)) = metadata.next_if(|(at, _)| *at == place) {
                (record.timestamp_ms, record.headers) = (own.timestamp_ms, &own.headers);
            }
            transaction.send(record)?;
        }
        Ok(())
    }
}

/// How far before and after its arrival a record's timestamp may be.
#[derive(Clone, Copy)]
pub(super) struct TimestampBounds([i64; 2]);

impl TimestampBounds {
    pub(super) const NONE: Self = Self([i64::MAX; 2]);

    /// Kafka had one setting for both sides before it had two.
    pub(super) fn of(topic: &str, admin: &Admin) -> Result<Self> {
        let settings = admin.settings(topic)?;
        let bound = |side| settings.get(&format!("message.timestamp.{side}.max.ms")).and_then(|it| it.parse().ok());
        Ok(Self(
            ["before", "after"]
                .map(|side| bound(side).into_iter().chain(bound("difference")).min().unwrap_or(i64::MAX)),
        ))
    }

    /// Kafka has no time before 1970, and to many clients zero means none.
    pub(super) fn now(self) -> RangeInclusive<i64> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        // A record grows older on its way.
        let before = self.0[0] - (self.0[0] / 2).min(60_000);
        now.saturating_sub(before).max(1)..=now.saturating_add(self.0[1])
    }
}
