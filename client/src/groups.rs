//! `trift group`.

use std::collections::BTreeMap;
use std::io::Write;

use serde_json::json;

use crate::admin::Admin;
use crate::cluster::{Cluster, Error, Partition, Result};
use crate::group_offsets::GroupOffsets;
use crate::inspect::{Group, INTERNAL_PREFIX, Inspector};
use crate::listing::{OutputFormat, harmless, objects, print, tabulated};
use crate::lookup::missing;
use crate::position::Position;

/// With a job's name, the group whose offsets show its lag.
pub const JOB_GROUP_PREFIX: &str = "trift.";

#[derive(Debug)]
pub enum GroupCommand {
    List { with_internal: bool },
    Describe { name: String },
    Reset(Reset),
    Delete { name: String },
}

#[derive(Debug)]
pub struct Reset {
    pub group: String,
    pub to: Position,
    /// If it is empty, those that the group has offsets in.
    pub topics: Vec<String>,
    pub partition: Option<i32>,
    pub is_dry_run: bool,
}

impl GroupCommand {
    pub fn run(self, cluster: &Cluster, format: OutputFormat, out: &mut impl Write) -> Result<()> {
        let brokers = &mut Inspector::connect(cluster)?;
        match self {
            Self::List { with_internal } => {
                let groups = brokers.groups(|name| with_internal || !name.starts_with(INTERNAL_PREFIX))?;
                let row = |it: &Group| [json!(it.name), json!(it.state), json!(it.members.len()), json!(it.lag())];
                print(&tabulated(format, ["name", "state", "members", "lag"], groups.iter().map(row).collect()), out)
            }
            Self::Describe { name } => print(&describe(&find(brokers, "describe", &name)?, format), out),
            Self::Reset(reset) => print(&reset.run(brokers, format)?, out),
            Self::Delete { name } => {
                check_empty("delete", &find(brokers, "delete", &name)?)?;
                Admin::new(cluster)?.delete_group(&name)
            }
        }
    }
}

fn find(brokers: &mut Inspector, verb: &str, name: &str) -> Result<Group> {
    if let Some(group) = brokers.groups(|it| it == name)?.pop() {
        return Ok(group);
    }
    let known = brokers.group_names()?;
    Err(missing(brokers.cluster(), verb, ("group", name), known))
}

fn refusal(verb: &str, group: &str, cause: &str) -> Error {
    Error::new(format_args!("{verb} group `{}`", harmless(group)), cause)
}

fn check_empty(verb: &str, group: &Group) -> Result<()> {
    let Some(first) = group.members.first() else { return Ok(()) };
    let (count, who) = (group.members.len(), harmless(&format!("{} at {}", first.client_id, first.host)));
    Err(refusal(verb, &group.name, &format!("it has members ({count}), such as {who}. Stop them first")))
}

/// A job keeps its real positions with its state, and only reports them to its group.
pub(crate) fn check_not_ours(verb: &str, group: &str) -> Result<()> {
    if group.starts_with(JOB_GROUP_PREFIX) {
        Err(refusal(verb, group, "it only shows how far a job has read. To move a job, use `trift job replay`"))
    } else if group.starts_with(INTERNAL_PREFIX) {
        Err(refusal(verb, group, "it is the processors' own"))
    } else {
        Ok(())
    }
}

fn describe(group: &Group, format: OutputFormat) -> String {
    const OFFSET: [&str; 5] = ["topic", "partition", "committed", "end", "lag"];
    const MEMBER: [&str; 4] = ["id", "client_id", "host", "partitions"];
    let offsets = group.offsets.iter().map(|it| {
        [json!(it.partition.topic), json!(it.partition.index), json!(it.committed), json!(it.end), json!(it.lag())]
    });
    let partition = |Partition { topic, index }: &Partition| match format {
        OutputFormat::Table => json!(format!("{topic}/{index}")),
        OutputFormat::Jsonl => json!({"topic": topic, "partition": index}),
    };
    let members = group.members.iter();
    let members = members
        .map(|it| [json!(it.id), json!(it.client_id), json!(it.host), it.partitions.iter().map(partition).collect()]);
    let (offsets, members) = (offsets.collect(), members.collect());
    if let OutputFormat::Jsonl = format {
        let (members, offsets) = (objects(MEMBER, members), objects(OFFSET, offsets));
        return format!(
            "{}\n",
            json!({"name": group.name, "state": group.state, "members": members, "offsets": offsets})
        );
    }
    let members =
        if group.members.is_empty() { "It has no members.\n".into() } else { tabulated(format, MEMBER, members) };
    let title = harmless(&format!("Group `{}` is {}.", group.name, group.state));
    format!("{title}\n\n{}\n{members}", tabulated(format, OFFSET, offsets))
}

impl Reset {
    fn run(&self, brokers: &mut Inspector, format: OutputFormat) -> Result<String> {
        check_not_ours("reset", &self.group)?;
        // With topics named, a group can be placed before its first member starts.
        let group = match self.topics.is_empty() {
            true => Some(find(brokers, "reset", &self.group)?),
            false => brokers.groups(|name| name == self.group)?.pop(),
        };
        group.iter().try_for_each(|group| check_empty("reset", group))?;
        let offsets = group.into_iter().flat_map(|group| group.offsets);
        let before: BTreeMap<_, _> = offsets.map(|offset| (offset.partition, offset.committed)).collect();
        let mut partitions = Vec::from_iter(before.keys().filter(|_| self.topics.is_empty()).cloned());
        for topic in &self.topics {
            partitions.extend(brokers.partitions("reset the offsets in", topic, self.partition)?);
        }
        partitions.sort();
        partitions.dedup();
        if partitions.is_empty() {
            return Err(refusal("reset", &self.group, "it has no offsets yet. Name its topics with --topic"));
        }
        let offsets = self.to.offsets(&Admin::new(brokers.cluster())?, &partitions)?;
        let moves = || partitions.iter().zip(offsets.iter().copied());
        if !self.is_dry_run {
            GroupOffsets::new(brokers.cluster(), &self.group)?.commit(moves())?;
        }
        let rows = moves().map(|(it, to)| [json!(it.topic), json!(it.index), json!(before.get(it)), json!(to)]);
        Ok(tabulated(format, ["topic", "partition", "from", "to"], rows.collect()))
    }
}
