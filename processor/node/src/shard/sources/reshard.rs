//! Takes a shard's bookmarks out for an image, and deals an image's to the shards that then read those partitions.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use trift_connectors::SourceSpec;
use trift_dataflow::{Changes, Keyspace, Store};

use super::bookmarks::{Bookmark, STARTED};
use crate::catalog::Marks;
use crate::names::reader_of;
use crate::shard::ShardContext;

pub(in crate::shard) fn stored_bookmarks(context: &ShardContext) -> Result<BTreeMap<u32, BTreeMap<String, String>>> {
    let mut all = BTreeMap::new();
    for operator in context.plan.sources.iter().map(|source| context.plan.graph.operator_id(source.node)) {
        let keyspace = Keyspace::of_shard(operator);
        let stored = context.store().scan(keyspace.prefix(), &[], usize::MAX)?;
        let encoded =
            stored.iter().map(|(key, value)| (STANDARD.encode(&key[Keyspace::LEN..]), STANDARD.encode(value)));
        all.insert(operator.0, encoded.collect());
    }
    Ok(all)
}

pub(in crate::shard) fn seed_bookmarks(context: &ShardContext, marks: &Marks, changes: &mut Changes) -> Result<()> {
    for source in &context.plan.sources {
        let operator = context.plan.graph.operator_id(source.node);
        for (name, value) in marks.bookmarks.get(&operator.0).into_iter().flatten() {
            let name = STANDARD.decode(name)?;
            let reader = match &source.spec {
                _ if name == STARTED => context.index,
                SourceSpec::Topics { .. } => {
                    let (index, topic) = name.split_first_chunk().context("a stored input position is damaged")?;
                    reader_of(topic, i32::from_be_bytes(*index).max(0), context.count())
                }
                SourceSpec::Files { .. } => reader_of(&name, 0, context.count()),
                SourceSpec::Generated(_) => reader_of(source.table.as_bytes(), 0, context.count()),
            };
            if reader == context.index {
                // One former shard's watermarks need not hold for this one's files.
                let value = if name == STARTED { Bookmark::at(0).encode() } else { STANDARD.decode(value)? };
                changes.write(0, Keyspace::of_shard(operator), &name, Some(&value));
            }
        }
    }
    Ok(())
}
