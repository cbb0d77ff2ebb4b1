//! `trift topic`.

use std::io::Write;

use serde_json::{Value, json};

use crate::admin::Admin;
use crate::cluster::{Cluster, Error, Result};
use crate::inspect::{Inspector, is_internal_topic, is_topic_name};
use crate::listing::{OutputFormat, harmless, objects, print, tabulated};
use crate::position::Position;

#[derive(Debug)]
pub enum TopicCommand {
    List {
        with_internal: bool,
    },
    /// `None` takes the brokers' default.
    Create {
        name: String,
        partitions: Option<i32>,
        replicas: Option<i16>,
        settings: Vec<(String, String)>,
    },
    Describe {
        name: String,
    },
    /// A setting without a value goes back to its default.
    Alter {
        name: String,
        partitions: Option<i32>,
        settings: Vec<(String, Option<String>)>,
    },
    Delete {
        name: String,
    },
    Trim {
        name: String,
        before: Position,
        partition: Option<i32>,
    },
}

impl TopicCommand {
    pub fn run(self, cluster: &Cluster, format: OutputFormat, out: &mut impl Write) -> Result<()> {
        let brokers = &mut Inspector::connect(cluster)?;
        match self {
            Self::List { with_internal } => print(&list(brokers, with_internal, format)?, out),
            Self::Describe { name } => print(&describe(brokers, &name, format)?, out),
            Self::Create { name, partitions, replicas, settings } => {
                check_changeable("create", &name)?;
                brokers.create_topic(&name, (partitions, replicas), &settings)
            }
            Self::Alter { name, partitions, settings } => alter(brokers, &name, partitions, &settings),
            Self::Delete { name } => {
                check_changeable("delete", &name)?;
                brokers.topic("delete", &name)?;
                Admin::new(cluster)?.delete_topics(&[&name])
            }
            Self::Trim { name, before, partition } => print(&trim(brokers, &name, before, partition, format)?, out),
        }
    }
}

fn check_changeable(verb: &str, name: &str) -> Result<()> {
    let cause = if !is_topic_name(name) {
        "a topic's name has 1 to 249 ASCII letters, digits, `-`, `_` and `.`"
    } else if is_internal_topic(name) {
        "it is internal, and jobs or brokers depend on it. A job's own topics go with `trift job delete`"
    } else {
        return Ok(());
    };
    Err(Error::new(format_args!("{verb} topic `{:.300}`", harmless(name)), cause))
}

fn list(brokers: &mut Inspector, with_internal: bool, format: OutputFormat) -> Result<String> {
    let topics = brokers.layout(|name| with_internal || !is_internal_topic(name))?.topics;
    let rows = topics.iter().filter(|(_, topic)| with_internal || !topic.is_internal);
    let rows =
        rows.map(|(name, it)| [json!(name), json!(it.partitions.len()), json!(it.replicas()), json!(it.records())]);
    Ok(tabulated(format, ["name", "partitions", "replicas", "records"], rows.collect()))
}

fn describe(brokers: &mut Inspector, name: &str, format: OutputFormat) -> Result<String> {
    const HEADINGS: [&str; 6] = ["partition", "leader", "replicas", "in_sync", "start", "end"];
    let partitions = brokers.topic("describe", name)?.partitions.into_iter().map(|it| {
        let (start, end) = it.offsets.map(|offsets| (offsets.start, offsets.end)).unzip();
        [json!(it.index), json!(it.leader), json!(it.replicas), json!(it.in_sync), json!(start), json!(end)]
    });
    // They take a permission of their own, without which the partitions are still worth showing.
    let (settings, refusal) = match brokers.settings(name) {
        Ok(settings) => (settings.into_iter(), None),
        Err(error) => (Default::default(), Some(format!("{error}\n"))),
    };
    Ok(match format {
        OutputFormat::Jsonl => {
            let settings = Value::Object(settings.map(|(key, it)| (key, it.value.into())).collect());
            let partitions = objects(HEADINGS, partitions.collect());
            format!("{}\n", json!({"name": name, "partitions": partitions, "settings": settings}))
        }
        OutputFormat::Table => {
            let source = |is_default| if is_default { "default" } else { "topic" };
            let rows = settings.map(|(key, it)| [json!(key), json!(it.value), json!(source(it.is_default))]);
            let settings = refusal.unwrap_or_else(|| tabulated(format, ["setting", "value", "source"], rows.collect()));
            format!("{}\n{settings}", tabulated(format, HEADINGS, partitions.collect()))
        }
    })
}

fn alter(
    brokers: &mut Inspector,
    name: &str,
    partitions: Option<i32>,
    settings: &[(String, Option<String>)],
) -> Result<()> {
    check_changeable("alter", name)?;
    let now = brokers.topic("alter", name)?.partitions.len() as i32;
    if partitions.is_some_and(|wanted| wanted < now) {
        let cause = format_args!("it has {now} partitions, and can only gain more. Copy it to a new topic instead");
        return Err(Error::new(format_args!("alter topic `{name}`"), cause));
    }
    // New partitions cannot be taken back, so they come after what is more likely refused.
    if !settings.is_empty() {
        brokers.alter_topic(name, settings)?;
    }
    partitions.filter(|&wanted| wanted > now).map_or(Ok(()), |wanted| brokers.grow_topic(name, wanted))
}

fn trim(
    brokers: &mut Inspector,
    name: &str,
    before: Position,
    only: Option<i32>,
    format: OutputFormat,
) -> Result<String> {
    check_changeable("trim", name)?;
    let refusal = |cause: &str| Err(Error::new(format_args!("trim topic `{name}`"), cause));
    let (partitions, admin) = (brokers.partitions("trim", name, only)?, Admin::new(brokers.cluster())?);
    let (ranges, policy) =
        (admin.ranges(&partitions)?, brokers.settings(name).unwrap_or_default().remove("cleanup.policy"));
    match before {
        _ if policy.is_some_and(|policy| !policy.value.contains("delete")) => {
            return refusal(
                "it is only compacted. First give it cleanup.policy=compact,delete with `trift topic alter`",
            );
        }
        Position::Offset(_) if partitions.len() > 1 => {
            return refusal("an offset is a place in one partition: add --partition, or give a time");
        }
        Position::Offset(offset) if offset > ranges[0].end => {
            return refusal(&format!("it ends at offset {}. To delete every record, give `latest`", ranges[0].end));
        }
        _ => {}
    }
    let below: Vec<_> = partitions.iter().cloned().zip(before.offsets(&admin, &partitions)?).collect();
    admin.delete_records(&below)?;
    let rows =
        below.iter().zip(ranges).map(|((it, start), was)| [json!(it.index), json!(start - was.start), json!(start)]);
    Ok(tabulated(format, ["partition", "deleted", "start"], rows.collect()))
}
