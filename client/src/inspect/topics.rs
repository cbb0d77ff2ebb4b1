//! A topic's settings, and changes to a topic.

use std::collections::BTreeMap;

use super::{Inspector, check};
use crate::cluster::Result;
use crate::wire::{Fields, Request, Verdict};

const CREATE_TOPICS: i16 = 19;
const DESCRIBE_CONFIGS: i16 = 32;
const CREATE_PARTITIONS: i16 = 37;
const INCREMENTAL_ALTER_CONFIGS: i16 = 44;
const TOPIC_RESOURCE: i8 = 2;
const SET_ON_THE_TOPIC: i8 = 1;
const CHANGE_TIMEOUT_MS: i32 = 15_000;

pub struct Setting {
    pub value: String,
    pub is_default: bool,
}

impl Inspector {
    pub fn settings(&mut self, topic: &str) -> Result<BTreeMap<String, Setting>> {
        let request = Request::plain(DESCRIBE_CONFIGS, 1).count(1).i8(TOPIC_RESOURCE).string(topic).count(-1).i8(0);
        let setting = |fields: &mut Fields<'_>| {
            let (name, value, _read_only) = (fields.string()?, fields.nullable_string()?, fields.i8()?);
            let (source, _is_sensitive, _no_synonyms) = (fields.i8()?, fields.i8()?, fields.count()?);
            Some(value.map(|value| (name, Setting { value, is_default: source != SET_ON_THE_TOPIC })))
        };
        self.persist(&format!("read the settings of topic `{topic}`"), |this| {
            let (verdict, settings) = this.ask_any(&request, |fields| {
                let (_throttle, _count, verdict) = (fields.i32()?, fields.count()?, fields.verdict()?);
                let (_kind, _name) = (fields.i8()?, fields.string()?);
                Some((verdict, fields.list(setting)?))
            })?;
            check(verdict).map(|()| settings.into_iter().flatten().collect())
        })
    }

    /// `None` takes the broker's default.
    pub(crate) fn create_topic(
        &mut self,
        name: &str,
        (partitions, replicas): (Option<i32>, Option<i16>),
        settings: &[(String, String)],
    ) -> Result<()> {
        let mut request = Request::plain(CREATE_TOPICS, 4).count(1).string(name).i32(partitions.unwrap_or(-1));
        request = request.i16(replicas.unwrap_or(-1)).count(0).count(settings.len() as i32);
        for (key, value) in settings {
            request = request.string(key.as_str()).string(value.as_str());
        }
        self.change(&format!("create topic `{name}`"), &request.i32(CHANGE_TIMEOUT_MS).i8(0), named_verdict)
    }

    pub(crate) fn grow_topic(&mut self, name: &str, partitions: i32) -> Result<()> {
        let request = Request::plain(CREATE_PARTITIONS, 1).count(1).string(name).i32(partitions).count(-1);
        let action = format!("give topic `{name}` {partitions} partitions");
        self.change(&action, &request.i32(CHANGE_TIMEOUT_MS).i8(0), named_verdict)
    }

    /// A key without a value goes back to its default. All change, or none does.
    pub(crate) fn alter_topic(&mut self, name: &str, changes: &[(String, Option<String>)]) -> Result<()> {
        let mut request = Request::plain(INCREMENTAL_ALTER_CONFIGS, 0).count(1).i8(TOPIC_RESOURCE).string(name);
        request = request.count(changes.len() as i32);
        for (key, value) in changes {
            request = request.string(key.as_str()).i8(value.is_none().into()).string(value.as_deref());
        }
        self.change(&format!("change the settings of topic `{name}`"), &request.i8(0), |fields| fields.verdict())
    }

    fn change(&mut self, action: &str, request: &Request, read: fn(&mut Fields<'_>) -> Option<Verdict>) -> Result<()> {
        let only_verdict = |fields: &mut Fields<'_>| {
            let (_throttle, _count) = (fields.i32()?, fields.count()?);
            read(fields)
        };
        self.persist(action, |this| check(this.ask_any(request, only_verdict)?))
    }
}

fn named_verdict(fields: &mut Fields<'_>) -> Option<Verdict> {
    fields.string().and_then(|_| fields.verdict())
}
