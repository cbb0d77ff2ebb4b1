//! What a member asks to read, and which topics that comes to.

use std::collections::BTreeSet;

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use trift_config::broker::limits::MAX_TOPIC_NAME_BYTES;

use crate::topics::{Topic, Topics};
use crate::types::Uuid;
use crate::wire::{ErrorCode, Refusal};

/// The names are looked up at each heartbeat, and stored with each change of the member.
const MAX_NAMES: usize = 10_000;
const MAX_PATTERN_BYTES: usize = 8 << 10;
/// A short pattern can compile to a large program, and matching takes time in proportion to that.
const MAX_COMPILED_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub(crate) names: BTreeSet<String>,
    pub(crate) pattern: Option<String>,
}

/// A topic that a subscription covers.
#[derive(Clone, Debug)]
pub(crate) struct Match {
    pub(crate) id: Uuid,
    pub(crate) name: String,
    pub(crate) size: i32,
    pub(crate) is_by_pattern: bool,
}

impl Match {
    pub(crate) fn of(topic: &Topic, is_by_pattern: bool) -> Self {
        Self { id: topic.id, name: topic.name.clone(), size: topic.placements.len() as i32, is_by_pattern }
    }
}

impl Subscription {
    /// Takes the parts that a heartbeat has. An empty pattern ends the earlier one.
    pub(crate) fn updated(mut self, names: Option<Vec<String>>, pattern: Option<String>) -> Result<Self, Refusal> {
        if let Some(names) = names {
            if names.len() > MAX_NAMES || names.iter().any(|name| name.len() > MAX_TOPIC_NAME_BYTES) {
                let limits = format!("{MAX_NAMES} topics, each in at most {MAX_TOPIC_NAME_BYTES} bytes");
                return Err(ErrorCode::INVALID_REQUEST.because(format!("a subscription may name {limits}")));
            }
            self.names = names.into_iter().collect();
        }
        if let Some(pattern) = pattern {
            // On its own first, since `a)|(b` would pass inside the brackets that anchor it.
            compile(&pattern, ["", ""])?;
            self.pattern = Some(pattern).filter(|pattern| !pattern.is_empty());
        }
        Ok(self)
    }

    /// The pattern must match a whole name, and sees only the topics that its sender may describe.
    pub(crate) fn matches(&self, topics: &Topics, may_describe: impl Fn(&str) -> bool) -> Result<Vec<Match>, Refusal> {
        let named = self.names.iter().filter_map(|name| topics.named(name).ok());
        let mut matches: Vec<_> = named.map(|topic| Match::of(&topic, false)).collect();
        if let Some(pattern) = &self.pattern {
            let pattern = compile(pattern, ["^(?:", ")$"])?;
            let fitting = topics.all().into_iter().filter(|topic| pattern.is_match(topic.name.as_bytes()));
            matches.extend(fitting.filter(|topic| may_describe(&topic.name)).map(|topic| Match::of(&topic, true)));
        }
        Ok(matches)
    }
}

fn compile(pattern: &str, [before, after]: [&str; 2]) -> Result<Regex, Refusal> {
    let refusal = |problem| ErrorCode::INVALID_REGULAR_EXPRESSION.because(format!("the pattern is refused: {problem}"));
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(refusal(format!("it is longer than {MAX_PATTERN_BYTES} bytes")));
    }
    // Names are ASCII, and Unicode's classes would use up the size limit.
    let built =
        RegexBuilder::new(&[before, pattern, after].concat()).unicode(false).size_limit(MAX_COMPILED_BYTES).build();
    built.map_err(|error| refusal(error.to_string()))
}
