//! Changes to settings, and the whole cluster's defaults for topics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Described, Kind, TopicConfig};
use crate::wire::{ErrorCode, Refusal};

/// A broker setting, and the topic setting that it is the default of. Only those that have an effect are here.
const DEFAULTS: &[(&str, &str)] = &[
    ("log.cleaner.delete.retention.ms", "delete.retention.ms"),
    ("log.cleaner.max.compaction.lag.ms", "max.compaction.lag.ms"),
    ("log.cleaner.min.cleanable.ratio", "min.cleanable.dirty.ratio"),
    ("log.cleaner.min.compaction.lag.ms", "min.compaction.lag.ms"),
    ("log.cleanup.policy", "cleanup.policy"),
    ("log.message.timestamp.type", "message.timestamp.type"),
    ("log.retention.bytes", "retention.bytes"),
    ("log.retention.ms", "retention.ms"),
    ("log.roll.ms", "segment.ms"),
    ("log.segment.bytes", "segment.bytes"),
    ("message.max.bytes", "max.message.bytes"),
    ("min.insync.replicas", "min.insync.replicas"),
];

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Edit {
    Set(String),
    Delete,
    Append(String),
    Subtract(String),
}

/// Applied all or none. Applying them twice is the same as once, so a call may be repeated.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Edits {
    /// What is not named goes back to its default.
    pub(crate) replace_all: bool,
    pub(crate) by_name: BTreeMap<String, Edit>,
}

impl Edit {
    /// The new value, if the setting is to have one.
    pub(super) fn apply(&self, name: &str, kind: Kind, present: Option<&String>) -> Result<Option<String>, Refusal> {
        let given = match self {
            Self::Set(value) => return kind.check(name, value).map(Some),
            Self::Delete => return Ok(None),
            Self::Append(given) | Self::Subtract(given) => given,
        };
        if !matches!(kind, Kind::ListOf(_) | Kind::Replicas) {
            return Err(ErrorCode::INVALID_CONFIG.because(format!("{name} is not a list: set or delete it")));
        }
        let present = present.cloned().unwrap_or_else(|| kind.default_value());
        let mut list: Vec<_> = present.split(',').filter(|item| !item.is_empty()).collect();
        for item in given.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            match self {
                Self::Subtract(_) => list.retain(|other| *other != item),
                _ if list.contains(&item) => {}
                _ => list.push(item),
            }
        }
        kind.check(name, &list.join(",")).map(Some)
    }
}

impl TopicConfig {
    pub(crate) fn edited(&self, edits: &Edits, defaults: &BrokerDefaults) -> Result<Self, Refusal> {
        let mut config = if edits.replace_all { Self::default() } else { self.clone() };
        for (name, edit) in &edits.by_name {
            match edit.apply(name, Kind::of(name)?, self.get(name).or(defaults.get(name)))? {
                Some(value) => config.own.insert(name.clone(), value),
                None => config.own.remove(name),
            };
        }
        Ok(config)
    }
}

/// By the names of the topic settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BrokerDefaults(BTreeMap<String, String>);

impl BrokerDefaults {
    pub(super) fn name_for(topic_setting: &str) -> Option<&'static str> {
        DEFAULTS.iter().find(|(_, known)| *known == topic_setting).map(|(name, _)| *name)
    }

    pub(super) fn get(&self, topic_setting: &str) -> Option<&String> {
        self.0.get(topic_setting)
    }

    pub(crate) fn edited(&self, edits: &Edits) -> Result<Self, Refusal> {
        let mut defaults = if edits.replace_all { Self::default() } else { self.clone() };
        for (name, edit) in &edits.by_name {
            let Some(&(_, setting)) = DEFAULTS.iter().find(|(known, _)| known == name) else {
                if *edit == Edit::Delete {
                    continue;
                }
                return Err(ErrorCode::INVALID_CONFIG.because(format!("changing {name} is not supported")));
            };
            match edit.apply(name, Kind::of(setting)?, self.get(setting))? {
                Some(value) => defaults.0.insert(setting.to_owned(), value),
                None => defaults.0.remove(setting),
            };
        }
        Ok(defaults)
    }

    /// Each by its name as a broker setting, whether or not it is set.
    pub(crate) fn describe(&self) -> Vec<Described> {
        let renamed = |setting: Described| Some(Described { name: Self::name_for(setting.name)?, ..setting });
        TopicConfig::default().under(self).describe().filter_map(renamed).collect()
    }
}
