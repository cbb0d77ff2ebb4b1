//! The options of `kafka` and `upsert-kafka`.

use trift_connectors::{Format, KafkaClientSpec, StartAt};

use super::layout::{Layout, named, take_part};
use super::options::Options;
use super::{Column, find_column, physical_columns};
use crate::error::{Notices, Result};

/// Kafka's own limit.
const MAX_TOPIC_NAME_BYTES: usize = 249;

#[derive(Debug)]
pub(super) struct Kafka {
    pub(super) topics: Vec<String>,
    pub(super) start: StartAt,
    pub(super) end: Option<StartAt>,
    pub(super) layout: Layout,
    pub(super) client: KafkaClientSpec,
}

impl Kafka {
    /// `upsert_key` is the primary key of an `upsert-kafka` table.
    pub(super) fn new(
        options: &mut Options,
        columns: &[Column],
        upsert_key: Option<&[usize]>,
        notices: &mut Notices,
    ) -> Result<Self> {
        // What Trift does in any case.
        options.choice("properties.isolation.level", &["read_committed"])?;
        options.choice("properties.security.protocol", &["PLAINTEXT"]).map_err(|mut error| {
            error.message += ". A job connects as its processor does, by --kafka-security";
            error
        })?;
        options.choice("sink.partitioner", &["default"])?;
        if let Some(timeout) = options.take("scan.watermark.idle-timeout") {
            let remedy = "SET 'table.exec.source.idle-timeout' for the whole job";
            return Err(timeout.position.error(format!("`scan.watermark.idle-timeout` is not supported: {remedy}")));
        }
        let (topics, mut group) = (topics(options)?, None);
        let start = upsert_key.is_none().then(|| bound(options, ("startup", "earliest-offset"), &mut group));
        let kafka = Self {
            topics,
            start: start.transpose()?.flatten().unwrap_or(StartAt::Earliest),
            end: bound(options, ("bounded", "unbounded"), &mut group)?,
            layout: layout(options, columns, upsert_key, notices)?,
            client: KafkaClientSpec {
                servers: options.take("properties.bootstrap.servers").map(|servers| servers.text),
            },
        };
        // These matter only to 'group-offsets', which has taken them.
        options.ignore("properties.group.id", notices);
        options.ignore("properties.auto.offset.reset", notices);
        Ok(kafka)
    }

    pub(super) fn has_avro(&self) -> bool {
        self.layout.key.iter().chain([&self.layout.value]).any(|part| matches!(part.format, Format::Avro(_)))
    }
}

fn topics(options: &mut Options) -> Result<Vec<String>> {
    if let Some(pattern) = options.take("topic-pattern") {
        return Err(pattern
            .position
            .error("`topic-pattern` is not supported: list the topics in `topic`, with `;` between"));
    }
    let list = options.require("topic")?;
    let mut topics: Vec<_> = list.text.split(';').map(|topic| topic.trim().to_owned()).collect();
    let is_legal = |topic: &String| {
        (1..=MAX_TOPIC_NAME_BYTES).contains(&topic.len())
            && !matches!(topic.as_str(), "." | "..")
            && topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    if !topics.iter().all(is_legal) {
        let rule =
            format!("a topic's name has 1 to {MAX_TOPIC_NAME_BYTES} letters, digits, dots, hyphens and underscores");
        return Err(list.position.error(rule));
    }
    topics.sort();
    topics.dedup();
    Ok(topics)
}

/// The options `scan.{kind}.*`, or `None` for the `usual` mode. Both kinds share the `group`.
fn bound(
    options: &mut Options,
    (kind, usual): (&str, &'static str),
    group: &mut Option<String>,
) -> Result<Option<StartAt>> {
    let modes = [usual, "latest-offset", "group-offsets", "timestamp", "specific-offsets"];
    Ok(Some(match options.choice(&format!("scan.{kind}.mode"), &modes)? {
        Some("latest-offset") => StartAt::Latest,
        Some("group-offsets") => {
            options.choice("properties.auto.offset.reset", &["earliest"])?;
            let name = group.take().map_or_else(|| options.require("properties.group.id").map(|name| name.text), Ok)?;
            StartAt::GroupOffsets(group.insert(name).clone())
        }
        Some("timestamp") => {
            let key = &format!("scan.{kind}.timestamp-millis");
            StartAt::TimestampMs(options.number(key, 0..=i64::MAX)?.ok_or_else(|| options.missing(key))?)
        }
        Some("specific-offsets") => {
            let key = &format!("scan.{kind}.specific-offsets");
            let list = options.require(key)?;
            let offsets = list.text.split(';').map(partition_and_offset).collect::<Option<_>>();
            let form = format!("`{key}` has the form 'partition:0,offset:42;partition:1,offset:300'");
            StartAt::Offsets(offsets.ok_or_else(|| list.position.error(form))?)
        }
        _ => return Ok(None),
    }))
}

fn partition_and_offset(pair: &str) -> Option<(i32, i64)> {
    let (partition, offset) = pair.split_once(',')?;
    let partition = partition.trim().strip_prefix("partition:")?.trim().parse().ok()?;
    let offset = offset.trim().strip_prefix("offset:")?.trim().parse().ok()?;
    (partition >= 0 && offset >= 0).then_some((partition, offset))
}

fn layout(
    options: &mut Options,
    columns: &[Column],
    upsert_key: Option<&[usize]>,
    notices: &mut Notices,
) -> Result<Layout> {
    let key_fields = match upsert_key {
        Some(key) => key.to_vec(),
        None => listed_key_fields(options, columns)?,
    };
    let mut value_fields = physical_columns(columns);
    let except_key = options.choice("value.fields-include", &["ALL", "EXCEPT_KEY"])? == Some("EXCEPT_KEY");
    value_fields.retain(|column| !(except_key && key_fields.contains(column)));
    let mut key_names = named(columns, &key_fields);
    if !key_names.is_empty() {
        strip_prefix(options, &mut key_names, except_key)?;
    }
    let key = take_part(options, "key.", columns, key_names, notices)?;
    match (&key, key_fields.is_empty()) {
        (Some(_), true) => return Err(options.missing("key.fields")),
        (None, false) => return Err(options.missing("key.format")),
        _ => {}
    }
    let value = match take_part(options, "value.", columns, named(columns, &value_fields), notices)? {
        None => take_part(options, "", columns, named(columns, &value_fields), notices)?,
        value => value,
    };
    let value = value.ok_or_else(|| options.missing(if upsert_key.is_some() { "value.format" } else { "format" }))?;
    if value.format == Format::Parquet {
        return Err(options.table.error("parquet is not supported in topics, only in files"));
    } else if upsert_key.is_some() && value.format.is_debezium() {
        let format = value.format.name();
        return Err(options.table.error(format!("{format} carries its own changes: use the connector 'kafka'")));
    }
    Ok(Layout { key, value, upsert: upsert_key.is_some(), partitions: Vec::new() })
}

fn listed_key_fields(options: &mut Options, columns: &[Column]) -> Result<Vec<usize>> {
    let Some(list) = options.take("key.fields") else { return Ok(Vec::new()) };
    let mut fields = Vec::new();
    for name in list.text.split(';') {
        let column = find_column(columns, name.trim(), list.position)?;
        if !columns[column].is_physical() || fields.contains(&column) {
            return Err(list.position.error("`key.fields` lists physical columns, each once"));
        }
        fields.push(column);
    }
    Ok(fields)
}

fn strip_prefix(options: &mut Options, key: &mut [(usize, String)], except_key: bool) -> Result<()> {
    let Some(prefix) = options.take("key.fields-prefix").filter(|prefix| !prefix.text.is_empty()) else {
        return Ok(());
    };
    if !except_key {
        return Err(prefix.position.error("`key.fields-prefix` needs 'value.fields-include' = 'EXCEPT_KEY'"));
    }
    for (_, name) in key {
        let stripped = name.strip_prefix(&prefix.text).map(String::from);
        *name = stripped.ok_or_else(|| prefix.position.error(format!("the key column `{name}` lacks this prefix")))?;
    }
    Ok(())
}
