//! How jobs are shown.

use std::io::IsTerminal;

use serde_json::Value;

use crate::listing::{OutputFormat, harmless, table};

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// A table of some of the objects' members, or the whole objects as lines.
pub(super) fn objects<'a, const N: usize>(
    format: OutputFormat,
    members: [&str; N],
    objects: impl IntoIterator<Item = &'a Value>,
) -> String {
    match format {
        OutputFormat::Table => table(members, objects.into_iter().map(|it| members.map(|member| cell(&it[member])))),
        OutputFormat::Jsonl => objects.into_iter().map(|object| format!("{object}\n")).collect(),
    }
}

pub(super) fn summaries<'a>(format: OutputFormat, jobs: impl IntoIterator<Item = &'a Value>) -> String {
    objects(format, ["name", "status", "shards", "lag", "dead_letters", "pending", "error"], jobs)
}

pub(super) fn details(format: OutputFormat, job: &Value) -> String {
    let mut sections = vec![summaries(format, [job])];
    if let OutputFormat::Table = format {
        let views = items(&job["views"]).map(|view| ["name", "key", "columns"].map(|member| cell(&view[member])));
        sections.push(table(["view", "key", "columns"], views));
        let shards = items(&job["parts"]).flat_map(|part| {
            items(&part["shards"]).enumerate().map(|(index, shard)| {
                [index.to_string(), cell(&shard["node"]), cell(&shard["standbys"]), cell(&part["statements"])]
            })
        });
        sections.push(table(["shard", "node", "standbys", "statements"], shards));
        sections.extend(Some(notices(job)).filter(|notices| !notices.is_empty()));
    }
    sections.join("\n")
}

pub(super) fn notices(answer: &Value) -> String {
    items(&answer["notices"]).map(|notice| format!("notice: {}", harmless_lines(&cell(notice)))).collect()
}

/// As it was deployed, except on a terminal.
pub(super) fn script(job: &Value) -> String {
    let sql = cell(&job["sql"]);
    if std::io::stdout().is_terminal() { harmless_lines(&sql.replace('\t', "    ")) } else { sql }
}

fn harmless_lines(text: &str) -> String {
    text.lines().map(|line| harmless(line) + "\n").collect()
}
