//! The settings of groups and brokers that can change and are no default for topics.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use trift_config::broker::limits::{MAX_SESSION_TIMEOUT, MIN_SESSION_TIMEOUT};

use super::{Described, Edit, Edits, Kind, Source};
use crate::wire::{ErrorCode, Refusal};

const SESSION: &str = "consumer.session.timeout.ms";
const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";
const INITIAL_DELAY: &str = "group.initial.rebalance.delay.ms";
const MAX_SESSION_MS: i64 = MAX_SESSION_TIMEOUT.as_millis() as i64;

/// Under KIP-848 the broker chooses both. The session is Kafka's. The interval is shorter than Kafka's, since a member
/// hears of a change only at its next heartbeat.
const OF_GROUPS: &[(&str, Kind)] = &[
    (HEARTBEAT, Kind::Int { default: 2000, min: 500, max: MAX_SESSION_MS }),
    (SESSION, Kind::Int { default: 45_000, min: MIN_SESSION_TIMEOUT.as_millis() as i64, max: MAX_SESSION_MS }),
];

const RATE: Kind = Kind::Long { default: i64::MAX, min: 0 };

const fn threads(default: i64) -> Kind {
    Kind::Int { default, min: 1, max: i32::MAX as i64 }
}

const OF_BROKERS: &[(&str, Kind)] = &[
    (INITIAL_DELAY, Kind::Int { default: 0, min: 0, max: MAX_SESSION_MS }),
    // The rest tune parts of Kafka that this broker lacks. They are only checked and stored, so that tools can set them.
    ("background.threads", threads(10)),
    ("follower.replication.throttled.rate", RATE),
    ("leader.replication.throttled.rate", RATE),
    ("log.cleaner.threads", threads(1)),
    ("num.io.threads", threads(8)),
    ("num.network.threads", threads(3)),
    ("num.recovery.threads.per.data.dir", threads(2)),
    ("num.replica.fetchers", threads(1)),
    ("replica.alter.log.dirs.io.max.bytes.per.second", RATE),
    ("sasl.kerberos.min.time.before.relogin", Kind::Long { default: 60_000, min: 0 }),
    ("sasl.kerberos.ticket.renew.jitter", Kind::Ratio { default: 0.05 }),
    ("sasl.kerberos.ticket.renew.window.factor", Kind::Ratio { default: 0.8 }),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Owner {
    AllBrokers,
    Broker(i32),
    Group(String),
}

impl Owner {
    fn settings(&self) -> &'static [(&'static str, Kind)] {
        if matches!(self, Self::Group(_)) { OF_GROUPS } else { OF_BROKERS }
    }

    pub(crate) fn kind_of(&self, name: &str) -> Option<Kind> {
        self.settings().iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind)
    }

    fn unsupported(&self, name: &str) -> Refusal {
        ErrorCode::INVALID_CONFIG.because(match self {
            Self::Group(_) => format!("the group setting {name} is not supported: use {SESSION} or {HEARTBEAT}"),
            // A partition's replicas must agree on its settings.
            _ => format!("changing {name} on one broker is not supported: defaults for topics are the whole cluster's"),
        })
    }
}

/// A KIP-848 group's clocks.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub(crate) session: Duration,
    pub(crate) heartbeat: Duration,
}

/// Invariant: each setting is known to its owner, valid and in its plainest spelling.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tuning(BTreeMap<String, String>);

impl Tuning {
    pub(crate) fn edited(&self, owner: &Owner, edits: &Edits) -> Result<Self, Refusal> {
        let mut next = if edits.replace_all { Self::default() } else { self.clone() };
        for (name, edit) in &edits.by_name {
            let value = match owner.kind_of(name) {
                Some(kind) => edit.apply(name, kind, self.0.get(name))?,
                None if *edit == Edit::Delete => None,
                None => return Err(owner.unsupported(name)),
            };
            match value {
                Some(value) => next.0.insert(name.clone(), value),
                None => next.0.remove(name),
            };
        }
        let Pace { session, heartbeat } = next.pace();
        if heartbeat >= session {
            return Err(ErrorCode::INVALID_CONFIG.because(format!("{SESSION} must exceed {HEARTBEAT}")));
        }
        Ok(next)
    }

    pub(crate) fn pace(&self) -> Pace {
        let duration = |name: &str| {
            let Some((_, Kind::Int { default, .. })) = OF_GROUPS.iter().find(|(known, _)| *known == name) else {
                unreachable!("{name} is a group's whole number");
            };
            Duration::from_millis(self.0.get(name).and_then(|value| value.parse().ok()).unwrap_or(*default as u64))
        };
        Pace { session: duration(SESSION), heartbeat: duration(HEARTBEAT) }
    }
}

/// How long an empty classic group at `node` waits for further members.
pub(super) fn initial_delay(node: i32, tunings: &BTreeMap<Owner, Tuning>) -> Duration {
    let set = [Owner::Broker(node), Owner::AllBrokers].iter().find_map(|it| tunings.get(it)?.0.get(INITIAL_DELAY));
    Duration::from_millis(set.and_then(|value| value.parse().ok()).unwrap_or(0))
}

/// Each of `owner`'s settings, defaults included.
pub(super) fn describe(owner: &Owner, tunings: &BTreeMap<Owner, Tuning>) -> Vec<Described> {
    let sources = match owner {
        Owner::AllBrokers => vec![(Source::Cluster, owner)],
        Owner::Broker(_) => vec![(Source::Broker, owner), (Source::Cluster, &Owner::AllBrokers)],
        Owner::Group(_) => vec![(Source::Group, owner)],
    };
    let described = owner.settings().iter().map(|&(name, kind)| {
        let set =
            sources.iter().filter_map(|(from, owner)| Some((*from, name, tunings.get(owner)?.0.get(name)?.clone())));
        Described { name, kind, layers: set.chain([(Source::Default, name, kind.default_value())]).collect() }
    });
    described.collect()
}
