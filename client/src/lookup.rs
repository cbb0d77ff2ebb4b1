//! Finds the topic or the group that a user has named, or says what they may have meant.

use crate::cluster::{Cluster, Error, Partition, Result};
use crate::inspect::{Inspector, Topic};
use crate::listing::harmless;

const MAX_SUGGESTIONS: usize = 3;

impl Inspector {
    /// With its offsets. `verb` is what cannot be done without it.
    pub(crate) fn topic(&mut self, verb: &str, name: &str) -> Result<Topic> {
        let mut topics = self.layout(|it| it == name)?.topics;
        topics.remove(name).ok_or_else(|| missing(self.cluster(), verb, ("topic", name), topics.into_keys().collect()))
    }

    /// All of a topic's, or the one that was asked for.
    pub(crate) fn partitions(&mut self, verb: &str, name: &str, only: Option<i32>) -> Result<Vec<Partition>> {
        let all = 0..self.topic(verb, name)?.partitions.len() as i32;
        match only {
            None => Ok(all.map(|index| Partition::new(name, index)).collect()),
            Some(index) if all.contains(&index) => Ok(vec![Partition::new(name, index)]),
            Some(index) => Err(Error::new(
                format_args!("{verb} {}", Partition::new(name, index)),
                format_args!("its last partition is {}", all.end - 1),
            )),
        }
    }
}

pub(crate) fn missing(cluster: &Cluster, verb: &str, (kind, name): (&str, &str), known: Vec<String>) -> Error {
    // Brokers leave out what a user has no ACL for.
    let unseen = if cluster.security.login.is_some() { " that this user may describe" } else { "" };
    let fix = match near(name, known) {
        near if near.is_empty() => format!("`trift {kind} list` shows them"),
        near => format!("Did you mean `{}`?", near.join("` or `")),
    };
    Error::new(
        format_args!("{verb} {kind} `{}`", harmless(name)),
        format_args!("there is no such {kind}{unseen}. {fix}"),
    )
}

/// The nearest first.
fn near(name: &str, known: Vec<String>) -> Vec<String> {
    let name = name.to_lowercase();
    let distance = |candidate: &String| {
        let candidate = candidate.to_lowercase();
        let edits = strsim::osa_distance(&name, &candidate);
        (edits <= (name.len() / 3).max(1) || (name.len() > 2 && candidate.starts_with(&name))).then_some(edits)
    };
    let mut near: Vec<_> = known.into_iter().filter_map(|it| Some((distance(&it)?, harmless(&it)))).collect();
    near.sort();
    near.into_iter().take(MAX_SUGGESTIONS).map(|(_, name)| name).collect()
}
