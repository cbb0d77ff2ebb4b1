//! Groups of either protocol, and those that only hold offsets.

use std::collections::{BTreeMap, BTreeSet};

use super::{Attempt, Failure, Inspector, check};
use crate::cluster::{Partition, Result};
use crate::wire::{Fields, Request, Verdict};

const OFFSET_FETCH: i16 = 9;
const DESCRIBE_GROUPS: i16 = 15;
const LIST_GROUPS: i16 = 16;
const CONSUMER_GROUP_DESCRIBE: i16 = 69;
/// What DescribeGroups calls a group of the newer protocol.
const NOT_CLASSIC: &str = "Dead";

pub struct Group {
    pub name: String,
    /// As the broker names it, or `Unknown` if it does not say.
    pub state: String,
    pub members: Vec<Member>,
    /// In order of partition.
    pub offsets: Vec<GroupOffset>,
}

pub struct Member {
    pub id: String,
    pub client_id: String,
    pub host: String,
    pub partitions: Vec<Partition>,
}

pub struct GroupOffset {
    pub partition: Partition,
    /// `None` for a partition that is assigned and has no commit yet.
    pub committed: Option<i64>,
    /// `None` if its leader does not answer.
    pub end: Option<i64>,
}

impl GroupOffset {
    pub fn lag(&self) -> Option<i64> {
        Some((self.end? - self.committed?).max(0))
    }
}

impl Group {
    /// Over the partitions that have a commit. `None` if the end of one is unknown.
    pub fn lag(&self) -> Option<i64> {
        self.offsets.iter().filter(|offset| offset.committed.is_some()).map(GroupOffset::lag).sum()
    }
}

impl Inspector {
    /// The groups for which `is_wanted` holds, by name.
    pub fn groups(&mut self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Group>> {
        let mut groups = self.persist("describe the groups", |this| {
            let mut groups = BTreeMap::new();
            for broker in this.brokers()? {
                let names = Vec::from_iter(this.group_names_at(broker)?.into_iter().filter(|name| is_wanted(name)));
                for mut group in this.describe_groups(broker, &names)? {
                    group.offsets = this.group_offsets(broker, &group)?;
                    groups.insert(group.name.clone(), group);
                }
            }
            Ok(Vec::from_iter(groups.into_values()))
        })?;
        // The ends are asked for last, so that no commit is beyond them.
        let offsets = groups.iter().flat_map(|group| &group.offsets);
        let read: BTreeSet<_> = offsets.map(|offset| offset.partition.topic.as_str()).collect();
        let topics = self.layout(|name| read.contains(name))?.topics;
        for GroupOffset { partition, end, .. } in groups.iter_mut().flat_map(|group| &mut group.offsets) {
            let placement = topics.get(&partition.topic).and_then(|it| it.partitions.get(partition.index as usize));
            *end = placement.and_then(|it| it.offsets.as_ref()).map(|offsets| offsets.end);
        }
        Ok(groups)
    }

    pub(crate) fn group_names(&mut self) -> Result<Vec<String>> {
        self.persist("list the groups", |this| {
            let names = this.brokers()?.into_iter().map(|broker| this.group_names_at(broker));
            Ok(names.collect::<Attempt<Vec<_>>>()?.concat())
        })
    }

    /// A broker lists the groups that it coordinates.
    fn group_names_at(&mut self, broker: i32) -> Attempt<Vec<String>> {
        let (error, names) = self.ask(broker, &Request::plain(LIST_GROUPS, 2), |fields| {
            let (_throttle, error) = (fields.i32()?, fields.i16()?);
            Some((error, fields.list(|fields| fields.string().filter(|_| fields.string().is_some()))?))
        })?;
        check(Verdict(error, None)).map(|()| names)
    }

    fn describe_groups(&mut self, broker: i32, names: &[String]) -> Attempt<Vec<Group>> {
        let (classic, newer): (Vec<_>, Vec<_>) = self
            .described(broker, naming(Request::plain(DESCRIBE_GROUPS, 2), names), classic_group)?
            .into_iter()
            .partition(|group| group.state != NOT_CLASSIC);
        if newer.is_empty() {
            return Ok(classic);
        }
        let names = Vec::from_iter(newer.into_iter().map(|group| group.name));
        let request = naming(Request::flexible(CONSUMER_GROUP_DESCRIBE, 0), &names).i8(0).end();
        Ok(self.described(broker, request, consumer_group)?.into_iter().chain(classic).collect())
    }

    fn described(
        &mut self,
        broker: i32,
        request: Request,
        read: fn(&mut Fields<'_>) -> Option<(i16, Group)>,
    ) -> Attempt<Vec<Group>> {
        let described = self.ask(broker, &request, |fields| fields.i32().and_then(|_throttle| fields.list(read)))?;
        let group = |(error, group): (i16, Group)| match check(Verdict(error, None)) {
            // One group that is closed to this user must not hide the others.
            Err(Failure::Lasting(_)) => Ok(Group { state: "Unknown".into(), ..group }),
            outcome => outcome.map(|()| group),
        };
        described.into_iter().map(group).collect()
    }

    fn group_offsets(&mut self, broker: i32, group: &Group) -> Attempt<Vec<GroupOffset>> {
        let assigned = group.members.iter().flat_map(|member| &member.partitions);
        let mut commits: BTreeMap<_, _> = assigned.map(|partition| (partition.clone(), None)).collect();
        let request = Request::plain(OFFSET_FETCH, 3).string(group.name.as_str()).count(-1);
        let error = self.ask(broker, &request, |fields| {
            let _throttle = fields.i32()?;
            fields.list(|fields| {
                let topic = fields.string()?;
                fields.list(|fields| {
                    let (index, offset) = (fields.i32()?, fields.i64()?);
                    let (_metadata, _error) = (fields.nullable_string()?, fields.i16()?);
                    commits.extend((offset >= 0).then(|| (Partition::new(&topic, index), Some(offset))));
                    Some(())
                })
            })?;
            fields.i16()
        })?;
        if let Err(failure @ Failure::Passing(_)) = check(Verdict(error, None)) {
            return Err(failure);
        }
        Ok(commits.into_iter().map(|(partition, committed)| GroupOffset { partition, committed, end: None }).collect())
    }
}

fn naming(request: Request, names: &[String]) -> Request {
    names.iter().fold(request.count(names.len() as i32), |request, name| request.string(name.as_str()))
}

fn classic_group(fields: &mut Fields<'_>) -> Option<(i16, Group)> {
    let (error, name, state) = (fields.i16()?, fields.string()?, fields.string()?);
    let (kind, _assignor) = (fields.string()?, fields.string()?);
    let members = fields.list(|fields| {
        let (id, client_id, host) = (fields.string()?, fields.string()?, fields.string()?);
        let (_subscription, mut assignment) = (fields.bytes()?, Fields::plain(fields.bytes()?));
        // The members write these bytes, and only consumers have agreed on their form.
        let partitions = assignment.i16().filter(|_| kind == "consumer").and_then(|_| assignment.list(partitions));
        Some(member(id, client_id, &host, partitions.unwrap_or_default()))
    })?;
    Some((error, Group { name, state, members, offsets: Vec::new() }))
}

fn consumer_group(fields: &mut Fields<'_>) -> Option<(i16, Group)> {
    let (Verdict(error, _), name, state) = (fields.verdict()?, fields.string()?, fields.string()?);
    let (_epoch, _assignment_epoch, _assignor) = (fields.i32()?, fields.i32()?, fields.string()?);
    let assignment = |fields: &mut Fields<'_>| {
        let topics = fields.list(|fields| fields.i64().and(fields.i64()).and_then(|_topic_id| partitions(fields)));
        fields.end().and(topics)
    };
    let members = fields.list(|fields| {
        let (id, _instance, _rack) = (fields.string()?, fields.nullable_string()?, fields.nullable_string()?);
        let (_epoch, client_id, host) = (fields.i32()?, fields.string()?, fields.string()?);
        let (_topics, _pattern) = (fields.values(Fields::string)?, fields.nullable_string()?);
        let (assigned, _target) = (assignment(fields)?, assignment(fields)?);
        Some(member(id, client_id, &host, assigned))
    })?;
    let _operations = fields.i32()?;
    Some((error, Group { name, state, members, offsets: Vec::new() }))
}

/// Those of one topic.
fn partitions(fields: &mut Fields<'_>) -> Option<Vec<Partition>> {
    let topic = fields.string()?;
    fields.values(|fields| Some(Partition::new(&topic, fields.i32()?)))
}

fn member(id: String, client_id: String, host: &str, by_topic: Vec<Vec<Partition>>) -> Member {
    let mut partitions = by_topic.concat();
    partitions.sort();
    // Java writes an address so.
    Member { id, client_id, host: host.trim_start_matches('/').into(), partitions }
}
