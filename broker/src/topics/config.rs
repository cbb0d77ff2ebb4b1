//! A topic's settings: Kafka's names, their defaults, and the values that each takes.
//!
//! All are checked and stored. `docs/storage.md` says which have an effect.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trift_config::broker::limits::{
    DEFAULT_MAX_BATCH_BYTES, DEFAULT_SEGMENT_BYTES, INTERNAL_SEGMENT_BYTES, MAX_BATCH_BYTES,
};

use super::edits::BrokerDefaults;
use crate::wire::{ErrorCode, Refusal};

/// A smaller `segment.bytes` would spend more syncs on rolling than on records.
const MIN_SEGMENT_BYTES: u64 = 4 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Flag {
        default: bool,
    },
    /// A flag for a feature that this broker lacks.
    Off,
    Int {
        default: i64,
        min: i64,
        max: i64,
    },
    Long {
        default: i64,
        min: i64,
    },
    Ratio {
        default: f64,
    },
    /// The first is the default.
    OneOf(&'static [&'static str]),
    /// The first is the default.
    ListOf(&'static [&'static str]),
    /// `*`, or a list of `partition:broker`. Empty by default.
    Replicas,
    Text {
        default: &'static str,
    },
}

const INT_MAX: i64 = i32::MAX as i64;
const DEFAULT_DIRTY_RATIO: f64 = 0.5;
const DAY_MS: i64 = 24 * 60 * 60 * 1000;

/// Every transaction leaves a marker that a coordinator must read when it loads. They need only outlast one load.
const INTERNAL_DELETE_RETENTION_MS: i64 = 5 * 60 * 1000;

const SETTINGS: &[(&str, Kind)] = &[
    ("cleanup.policy", Kind::ListOf(&["delete", "compact"])),
    ("compression.gzip.level", Kind::Int { default: -1, min: -1, max: 9 }),
    ("compression.lz4.level", Kind::Int { default: 9, min: 1, max: 17 }),
    ("compression.type", Kind::OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"])),
    ("compression.zstd.level", Kind::Int { default: 3, min: -131_072, max: 22 }),
    ("delete.retention.ms", Kind::Long { default: DAY_MS, min: 0 }),
    ("file.delete.delay.ms", Kind::Long { default: 60_000, min: 0 }),
    ("flush.messages", Kind::Long { default: 1, min: 1 }),
    ("flush.ms", Kind::Long { default: 0, min: 0 }),
    ("follower.replication.throttled.replicas", Kind::Replicas),
    ("index.interval.bytes", Kind::Int { default: 16 << 10, min: 0, max: INT_MAX }),
    ("leader.replication.throttled.replicas", Kind::Replicas),
    ("local.retention.bytes", Kind::Long { default: -2, min: -2 }),
    ("local.retention.ms", Kind::Long { default: -2, min: -2 }),
    ("max.compaction.lag.ms", Kind::Long { default: i64::MAX, min: 1 }),
    ("max.message.bytes", Kind::Int { default: DEFAULT_MAX_BATCH_BYTES as i64, min: 0, max: INT_MAX }),
    ("message.downconversion.enable", Kind::Flag { default: false }),
    ("message.format.version", Kind::Text { default: "3.0-IV1" }),
    ("message.timestamp.after.max.ms", Kind::Long { default: i64::MAX, min: 0 }),
    ("message.timestamp.before.max.ms", Kind::Long { default: i64::MAX, min: 0 }),
    ("message.timestamp.difference.max.ms", Kind::Long { default: i64::MAX, min: 0 }),
    ("message.timestamp.type", Kind::OneOf(&["CreateTime", "LogAppendTime"])),
    ("min.cleanable.dirty.ratio", Kind::Ratio { default: DEFAULT_DIRTY_RATIO }),
    ("min.compaction.lag.ms", Kind::Long { default: 0, min: 0 }),
    ("min.insync.replicas", Kind::Int { default: 1, min: 1, max: INT_MAX }),
    ("preallocate", Kind::Flag { default: false }),
    ("remote.log.copy.disable", Kind::Flag { default: false }),
    ("remote.log.delete.on.disable", Kind::Flag { default: false }),
    ("remote.storage.enable", Kind::Off),
    ("retention.bytes", Kind::Long { default: -1, min: -1 }),
    ("retention.ms", Kind::Long { default: 7 * DAY_MS, min: -1 }),
    ("segment.bytes", Kind::Int { default: DEFAULT_SEGMENT_BYTES as i64, min: 14, max: INT_MAX }),
    ("segment.index.bytes", Kind::Int { default: 10 << 20, min: 4, max: INT_MAX }),
    ("segment.jitter.ms", Kind::Long { default: 0, min: 0 }),
    ("segment.ms", Kind::Long { default: 7 * DAY_MS, min: 1 }),
    ("unclean.leader.election.enable", Kind::Flag { default: false }),
];

/// Bounds a topic's record in the catalog.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

impl Kind {
    pub(super) fn of(name: &str) -> Result<Self, Refusal> {
        let found = SETTINGS.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind);
        found.ok_or_else(|| ErrorCode::INVALID_CONFIG.because(format!("the topic setting {name} is not supported")))
    }

    pub(super) fn check(self, name: &str, value: &str) -> Result<String, Refusal> {
        if value.len() > MAX_VALUE_BYTES {
            return Err(ErrorCode::INVALID_CONFIG.because(format!("{name} takes up to {MAX_VALUE_BYTES} bytes")));
        }
        self.normalise(value).map_err(|expected| {
            ErrorCode::INVALID_CONFIG.because(format!("{name}={value} is not supported: use {expected}"))
        })
    }

    pub(super) fn default_value(self) -> String {
        match self {
            Self::Off => false.to_string(),
            Self::Replicas => String::new(),
            Self::Text { default } => default.to_owned(),
            Self::Flag { default } => default.to_string(),
            Self::Int { default, .. } | Self::Long { default, .. } => default.to_string(),
            Self::Ratio { default } => default.to_string(),
            Self::OneOf(choices) | Self::ListOf(choices) => choices[0].to_owned(),
        }
    }

    /// The value in its plainest spelling, or else what was expected.
    fn normalise(self, value: &str) -> Result<String, String> {
        let value = value.trim();
        let whole = |min: i64, max: i64| {
            let number = value.parse::<i64>().ok().filter(|number| (min..=max).contains(number));
            number.map(|number| number.to_string()).ok_or(format!("a whole number from {min} to {max}"))
        };
        match self {
            Self::Flag { .. } => Self::OneOf(&["true", "false"]).normalise(&value.to_ascii_lowercase()),
            Self::Off => Self::OneOf(&["false"]).normalise(&value.to_ascii_lowercase()),
            Self::Text { .. } => Ok(value.to_owned()),
            Self::Replicas => {
                let items: Vec<_> = value.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
                let is_id = |text: &str| text.parse::<u32>().is_ok();
                let is_pair = |item: &&str| item.split_once(':').is_some_and(|(one, other)| is_id(one) && is_id(other));
                let is_valid = items == ["*"] || items.iter().all(is_pair);
                is_valid.then(|| items.join(",")).ok_or_else(|| "* or a list of partition:broker".to_owned())
            }
            Self::Int { min, max, .. } => whole(min, max),
            Self::Long { min, .. } => whole(min, i64::MAX),
            Self::Ratio { .. } => {
                let ratio = value.parse::<f64>().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
                ratio.map(|ratio| ratio.to_string()).ok_or_else(|| "a number from 0 to 1".to_owned())
            }
            Self::OneOf(choices) if choices.contains(&value) => Ok(value.to_owned()),
            Self::OneOf(choices) => Err(choices.join(" or ")),
            Self::ListOf(choices) => {
                let items: Vec<_> = value.split(',').map(str::trim).collect();
                let is_valid = items.len() <= choices.len() && items.iter().all(|item| choices.contains(item));
                is_valid.then(|| items.join(",")).ok_or(format!("a list of {}", choices.join(" and ")))
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Topic,
    Group,
    Broker,
    Cluster,
    Default,
}

/// One setting, as DescribeConfigs shows it.
pub(crate) struct Described {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    /// Each value that it has, with the name that it has there. The first counts, and the last is the default.
    pub(crate) layers: Vec<(Source, &'static str, String)>,
}

/// Invariant: each setting is known, valid and in its plainest spelling.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TopicConfig {
    pub(super) own: BTreeMap<String, String>,
    /// The catalog keeps these once, and each node adds them.
    #[serde(skip)]
    inherited: BrokerDefaults,
}

impl TopicConfig {
    /// The settings of the metadata partition and the coordinators'.
    pub(crate) fn internal() -> Self {
        let settings = [
            ("cleanup.policy", "compact".to_owned()),
            ("delete.retention.ms", INTERNAL_DELETE_RETENTION_MS.to_string()),
            ("segment.bytes", shrinkable!(INTERNAL_SEGMENT_BYTES, 1024).to_string()),
        ];
        Self { own: settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(), ..Self::default() }
    }

    pub(crate) fn parse(given: impl IntoIterator<Item = (String, Option<String>)>) -> Result<Self, Refusal> {
        let mut config = Self::default();
        for (name, value) in given {
            let value = Kind::of(&name)?.check(&name, &value.unwrap_or_default())?;
            config.own.insert(name, value);
        }
        Ok(config)
    }

    /// The same settings, with the cluster's defaults for the rest.
    pub(crate) fn under(&self, defaults: &BrokerDefaults) -> Self {
        Self { own: self.own.clone(), inherited: defaults.clone() }
    }

    /// Every setting, defaults included.
    pub(crate) fn describe(&self) -> impl Iterator<Item = Described> {
        SETTINGS.iter().map(|&(name, kind)| {
            let broker_name = BrokerDefaults::name_for(name).unwrap_or(name);
            let layers = [
                self.own.get(name).map(|value| (Source::Topic, name, value.clone())),
                self.inherited.get(name).map(|value| (Source::Cluster, broker_name, value.clone())),
                Some((Source::Default, broker_name, kind.default_value())),
            ];
            Described { name, kind, layers: layers.into_iter().flatten().collect() }
        })
    }

    pub(super) fn get(&self, name: &str) -> Option<&String> {
        self.own.get(name).or_else(|| self.inherited.get(name))
    }

    pub(crate) fn max_batch_bytes(&self) -> usize {
        self.number("max.message.bytes").map_or(DEFAULT_MAX_BATCH_BYTES, |bytes| MAX_BATCH_BYTES.min(bytes as usize))
    }

    pub(crate) fn min_in_sync(&self) -> usize {
        self.number("min.insync.replicas").map_or(1, |count| count as usize)
    }

    pub(crate) fn segment_bytes(&self) -> u64 {
        self.number("segment.bytes").map_or(DEFAULT_SEGMENT_BYTES, |bytes| bytes.max(MIN_SEGMENT_BYTES))
    }

    pub(crate) fn is_compacted(&self) -> bool {
        self.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
    }

    pub(crate) fn uses_append_time(&self) -> bool {
        self.get("message.timestamp.type").is_some_and(|kind| kind == "LogAppendTime")
    }

    /// Whether retention and DeleteRecords apply.
    pub(crate) fn is_trimmed(&self) -> bool {
        self.get("cleanup.policy").is_none_or(|policy| policy.contains("delete"))
    }

    /// `None` keeps records for ever.
    pub(crate) fn retention_ms(&self) -> Option<i64> {
        Some(self.long("retention.ms")).filter(|ms| *ms >= 0 && self.is_trimmed())
    }

    pub(crate) fn retention_bytes(&self) -> Option<u64> {
        u64::try_from(self.long("retention.bytes")).ok().filter(|_| self.is_trimmed())
    }

    pub(crate) fn segment_ms(&self) -> i64 {
        self.long("segment.ms")
    }

    pub(crate) fn delete_retention_ms(&self) -> i64 {
        self.long("delete.retention.ms")
    }

    pub(crate) fn min_compaction_lag_ms(&self) -> i64 {
        self.long("min.compaction.lag.ms")
    }

    pub(crate) fn max_compaction_lag_ms(&self) -> i64 {
        self.long("max.compaction.lag.ms")
    }

    pub(crate) fn min_dirty_ratio(&self) -> f64 {
        self.get("min.cleanable.dirty.ratio").and_then(|ratio| ratio.parse().ok()).unwrap_or(DEFAULT_DIRTY_RATIO)
    }

    fn long(&self, name: &str) -> i64 {
        let default = || match SETTINGS.iter().find(|(known, _)| *known == name) {
            Some((_, Kind::Long { default, .. })) => *default,
            _ => unreachable!("{name} is a long setting"),
        };
        self.get(name).and_then(|value| value.parse().ok()).unwrap_or_else(default)
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok()
    }
}
