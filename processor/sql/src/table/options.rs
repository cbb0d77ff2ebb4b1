//! A table's `WITH` options, taken one by one, so that whatever is left over is unknown.
//!
//! A message names a key, and never quotes the value of one that could be a secret.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::error::{Notices, Result, suggestion};
use crate::plan::{Position, SqlError};
use crate::syntax::{Name, Property};

/// Options that cannot change an answer. The `properties.*` among them are never passed to a client.
const TUNING: &str = "auto-compaction compaction.file-size scan.parallelism scan.topic-partition-discovery.interval \
    scan.watermark.alignment.* scan.watermark.emit.strategy sink.buffer-flush.* sink.delivery-guarantee \
    sink.parallelism sink.rolling-policy.* sink.semantic sink.shuffle-by-partition.enable \
    sink.transaction-naming-strategy sink.transactional-id-prefix properties.acks \
    properties.allow.auto.create.topics properties.auto.commit.interval.ms properties.batch.size \
    properties.buffer.memory properties.client.id properties.client.id.prefix properties.commit.offsets.on.checkpoint \
    properties.compression.type properties.delivery.timeout.ms properties.enable.auto.commit \
    properties.enable.idempotence properties.fetch.max.bytes properties.fetch.max.wait.ms properties.fetch.min.bytes \
    properties.heartbeat.interval.ms properties.linger.ms properties.max.in.flight.requests.per.connection \
    properties.max.partition.fetch.bytes properties.max.poll.interval.ms properties.max.poll.records \
    properties.max.request.size properties.metadata.max.age.ms properties.request.timeout.ms properties.retries \
    properties.retry.backoff.ms properties.session.timeout.ms properties.transaction.timeout.ms \
    properties.check.crcs properties.client.dns.lookup properties.client.rack properties.connections.max.idle.ms \
    properties.default.api.timeout.ms properties.max.block.ms properties.partition.discovery.interval.ms \
    properties.receive.buffer.bytes properties.reconnect.backoff.* properties.register.consumer.metrics \
    properties.send.buffer.bytes source.report-statistics";

pub(crate) fn is_tuning_option(key: &str) -> bool {
    matches_any(TUNING, key)
}

/// `patterns` has spaces between its keys, and one that ends in `*` stands for all that begin so.
pub(crate) fn matches_any(patterns: &str, key: &str) -> bool {
    patterns
        .split_whitespace()
        .any(|pattern| pattern.strip_suffix('*').map_or(pattern == key, |start| key.starts_with(start)))
}

/// Flink's spelling, such as `10 s` or `5min`. A bare number counts milliseconds.
pub(crate) fn parse_duration(key: &str, value: &Name) -> Result<Duration> {
    let text = value.text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|character: char| !character.is_ascii_digit()).unwrap_or(text.len()));
    let unit_ms = match unit.trim() {
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => Some(1),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1_000),
        "m" | "min" | "minute" | "minutes" => Some(60_000),
        "h" | "hour" | "hours" => Some(3_600_000),
        "d" | "day" | "days" => Some(86_400_000),
        _ => None,
    };
    let ms = number.parse::<u32>().ok().zip(unit_ms).map(|(number, unit_ms)| u64::from(number) * unit_ms);
    ms.map(Duration::from_millis)
        .ok_or_else(|| value.position.error(format!("`{key}` takes a duration, such as '10 s'")))
}

pub(super) struct Options {
    remaining: BTreeMap<String, Property>,
    /// Every key that this table could have had, for suggestions.
    asked: Vec<String>,
    taken: Vec<String>,
    pub(super) table: Position,
}

impl Options {
    pub(super) fn new(properties: Vec<Property>, table: Position) -> Result<Self> {
        let mut remaining = BTreeMap::new();
        for property in properties {
            let Name { text, position } = property.key.clone();
            if remaining.insert(text.clone(), property).is_some() {
                return Err(position.error(format!("the option `{text}` is given twice")));
            }
        }
        Ok(Self { remaining, asked: Vec::new(), taken: Vec::new(), table })
    }

    pub(super) fn take(&mut self, key: &str) -> Option<Name> {
        self.asked.push(key.into());
        self.remaining.remove(key).map(|property| property.value).inspect(|_| self.taken.push(key.into()))
    }

    pub(super) fn was_taken(&self, key: &str) -> bool {
        self.taken.iter().any(|taken| taken == key)
    }

    /// The first key in the script that is left and starts so.
    pub(super) fn starting_with(&self, start: &str) -> Option<&Name> {
        let keys = self.remaining.values().map(|property| &property.key).filter(|key| key.text.starts_with(start));
        keys.min_by_key(|key| (key.position.line, key.position.column))
    }

    pub(super) fn require(&mut self, key: &str) -> Result<Name> {
        self.take(key).ok_or_else(|| self.missing(key))
    }

    /// Points at a misspelling of the key, if there is one.
    pub(super) fn missing(&self, key: &str) -> SqlError {
        let misspelt = self.remaining.values().map(|other| (&other.key, suggestion(&other.key.text, [key])));
        match misspelt.into_iter().find(|(other, hint)| !hint.is_empty() && other.text.len().abs_diff(key.len()) < 2) {
            Some((other, hint)) => other.position.error(format!("the option `{}` is not supported{hint}", other.text)),
            None => self.table.error(format!("the table needs the option `{key}`")),
        }
    }

    /// One of a few words, in any case, returned as it is spelled in `words`.
    pub(super) fn choice(&mut self, key: &str, words: &[&'static str]) -> Result<Option<&'static str>> {
        let Some(value) = self.take(key) else { return Ok(None) };
        let word = words.iter().find(|word| word.eq_ignore_ascii_case(&value.text)).ok_or_else(|| {
            // A word is safe to repeat. Anything else may be a secret that was pasted in the wrong place.
            let is_word =
                value.text.len() <= 24 && value.text.chars().all(|c| c.is_ascii_alphabetic() || "-_".contains(c));
            let given = if is_word { format!("'{}'", value.text) } else { "this value".into() };
            let hint = suggestion(&value.text, words);
            let hint = if hint.is_empty() { format!(": use '{}'", words.join("' or '")) } else { hint };
            value.position.error(format!("{given} is not supported for `{key}`{hint}"))
        })?;
        Ok(Some(word))
    }

    pub(super) fn flag(&mut self, key: &str) -> Result<bool> {
        Ok(self.choice(key, &["true", "false"])? == Some("true"))
    }

    pub(super) fn number<T>(&mut self, key: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: std::str::FromStr + PartialOrd + std::fmt::Display,
    {
        let Some(value) = self.take(key) else { return Ok(None) };
        let number = value.text.trim().parse().ok().filter(|number| range.contains(number));
        let rule = || format!("`{key}` takes a number from {} to {}", range.start(), range.end());
        number.map(Some).ok_or_else(|| value.position.error(rule()))
    }

    /// Accepts an option that has no effect where it stands.
    pub(super) fn ignore(&mut self, key: &str, notices: &mut Notices) {
        self.asked.push(key.into());
        if let Some(property) = self.remaining.remove(key) {
            notices.ignored(property.key.position, format!("the option `{key}`"));
        }
    }

    pub(super) fn finish(self, notices: &mut Notices) -> Result<()> {
        let mut keys: Vec<_> = self.remaining.into_values().map(|property| property.key).collect();
        keys.sort_by_key(|key| (key.position.line, key.position.column));
        for Name { text, position } in keys {
            if !is_tuning_option(&text) {
                let tuning = TUNING.split_whitespace().filter(|key| !key.ends_with('*'));
                let hint = suggestion(&text, self.asked.iter().map(String::as_str).chain(tuning));
                return Err(position.error(format!("the option `{text}` is not supported on this table{hint}")));
            }
            notices.ignored(position, format!("the option `{text}`"));
        }
        Ok(())
    }
}
