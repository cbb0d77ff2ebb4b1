//! Gathers what a step writes, other than its changelog, until the step commits.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use trift_client::Transaction;
use trift_connectors::{Encoder, RecordMetadata, SinkSpec, WrittenMetadata, print_lines};
use trift_dataflow::{Batch, Changes, Graph, Keyspace, NodeId, RejectKind, Shard, Store};

use super::dead_letters::{DeadLetters, Letter, Origin};
use super::file_sink::FileSink;
use super::records::{Metadata, RECORD_OVERHEAD_BYTES, Records, TimestampBounds};
use super::shuffle::ShuffleOutput;
use super::{BatchLimits, ShardContext};
use crate::registry::Registries;

pub(super) struct Outbox {
    graph: Arc<Graph>,
    sinks: Vec<(NodeId, Sink)>,
    shuffle: ShuffleOutput,
    dead_letters: DeadLetters,
}

enum Sink {
    Topic {
        topic: String,
        encoder: Box<Encoder>,
        metadata: Vec<(usize, RecordMetadata)>,
        max_record_bytes: usize,
        timestamps: TimestampBounds,
        records: Records,
    },
    /// Printed after the commit: once at most, as a terminal takes no part in a transaction.
    Print {
        prefix: Option<String>,
        standard_error: bool,
        text: Vec<u8>,
    },
    Files(Box<FileSink>),
    Discard,
}

/// Finds the record behind a row of the current push.
pub(super) type Origins<'a> = &'a dyn Fn(u32) -> Origin<'a>;

impl Outbox {
    pub(super) fn open(context: &ShardContext, limits: &BatchLimits) -> Result<Self> {
        let room_in = |topic: &String| {
            let limit = limits.get(topic).context("a sink's topic is unknown")?;
            anyhow::Ok((*limit).min(trift_config::job::MAX_INTERNAL_RECORD_BYTES).saturating_sub(RECORD_OVERHEAD_BYTES))
        };
        let mut sinks = Vec::new();
        for planned in &context.plan.sinks {
            let sink = match &planned.spec {
                SinkSpec::Topic { topic, layout, .. } => Sink::Topic {
                    topic: topic.clone(),
                    encoder: Box::new(Registries::new(context.node.clone()).encoder(topic, layout)?),
                    metadata: layout.metadata.clone(),
                    max_record_bytes: room_in(topic)?,
                    timestamps: match layout.metadata.iter().any(|(_, key)| *key == RecordMetadata::Timestamp) {
                        true => TimestampBounds::of(topic, &context.node.control.admin)?,
                        false => TimestampBounds::NONE,
                    },
                    records: Records::default(),
                },
                SinkSpec::Print { prefix, standard_error } => {
                    Sink::Print { prefix: prefix.clone(), standard_error: *standard_error, text: Vec::new() }
                }
                SinkSpec::Discard => Sink::Discard,
                SinkSpec::Files { path, layout, rolling, .. } => {
                    let keyspace = Keyspace::of_shard(context.plan.graph.operator_id(planned.node));
                    Sink::Files(FileSink::open(keyspace, path, layout, *rolling, &**context.store())?.into())
                }
                SinkSpec::Results => {
                    bail!("{}: only `trift run` can write this", planned.position)
                }
            };
            sinks.push((planned.node, sink));
        }
        let dead_letter_topic = context.part.generation.dead_letter_topic();
        let dead_letters = DeadLetters::open(room_in(&dead_letter_topic)?, dead_letter_topic, &**context.store())?;
        Ok(Self { graph: context.plan.graph.clone(), sinks, shuffle: ShuffleOutput::new(context), dead_letters })
    }

    /// Encodes the shard's effects, and gives back its changes to state.
    pub(super) fn take_effects(&mut self, shard: &mut Shard, origins: Option<Origins<'_>>) -> Result<Changes> {
        let effects = shard.take_effects();
        let origin = |index: Option<u32>| Some(origins?(index?));
        for reject in &effects.rejects {
            let (operator, row) = (self.graph.label(reject.node), Some(&reject.row));
            self.dead_letters.add(&Letter {
                kind: reject.kind.into(),
                reason: &reject.reason,
                operator,
                origin: origin(reject.origin),
                row,
            })?;
        }
        for (node, batch) in &effects.outputs {
            let mut refused = self.write(*node, batch)?;
            // Each letter copies the record, which may have given any number of rows.
            refused.dedup_by(|(a, _), (b, _)| batch.origin(*a).is_some_and(|origin| Some(origin) == batch.origin(*b)));
            for (row, reason) in refused {
                shard.count_refusal(*node, &reason);
                let (operator, origin) = (self.graph.label(*node), origin(batch.origin(row)));
                let (kind, row) = (RejectKind::Failed.into(), Some(&batch.rows.slice(row, 1)));
                self.dead_letters.add(&Letter { kind, reason: &reason, operator, origin, row })?;
            }
        }
        effects.messages.iter().try_for_each(|(to, message)| self.shuffle.add(*to, message))?;
        Ok(effects.changes)
    }

    pub(super) fn add_undecodable(&mut self, source: NodeId, reason: &str, origin: Origin<'_>) -> Result<()> {
        let (kind, operator) = (super::dead_letters::Kind::Undecodable, self.graph.label(source));
        self.dead_letters.add(&Letter { kind, reason, operator, origin: Some(origin), row: None })
    }

    /// Gives the rows that the sink cannot take. One record over the broker's limit would abort its step for ever.
    fn write(&mut self, node: NodeId, batch: &Batch) -> Result<Vec<(usize, String)>> {
        let mut refused = Vec::new();
        match self.sinks.iter_mut().find(|(sink, _)| *sink == node).map(|(_, sink)| sink) {
            Some(Sink::Topic { topic, encoder, metadata, max_record_bytes, timestamps, records }) => {
                let (metadata, allowed) = (WrittenMetadata::new(metadata, &batch.rows), timestamps.now());
                encoder.encode(batch, |row, key, value| {
                    let own = Metadata { timestamp_ms: metadata.timestamp_ms(row), headers: metadata.headers(row) };
                    let bytes = key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len) + own.bytes();
                    if own.timestamp_ms.is_some_and(|time| !allowed.contains(&time)) {
                        let bounds = format!("the message.timestamp.before.max.ms or after.max.ms of topic `{topic}`");
                        refused.push((row, format!("its record's timestamp is not after 1970, or is beyond {bounds}")));
                    } else if bytes <= *max_record_bytes {
                        records.push_with(key, value, own);
                    } else {
                        refused.push((
                            row,
                            format!("its record has {bytes} bytes, over the max.message.bytes of topic `{topic}`"),
                        ));
                    }
                });
                refused.append(&mut encoder.take_refused());
            }
            Some(Sink::Print { prefix, text, .. }) => print_lines(batch, prefix.as_deref(), text),
            Some(Sink::Files(files)) => refused = files.write(batch)?,
            Some(Sink::Discard) | None => {}
        }
        Ok(refused)
    }

    fn file_sinks(&mut self) -> impl Iterator<Item = &mut FileSink> {
        self.sinks
            .iter_mut()
            .filter_map(|(_, sink)| if let Sink::Files(files) = sink { Some(&mut **files) } else { None })
    }

    pub(super) fn checkpoint(&mut self, changes: &mut Changes, must_roll: bool) -> Result<()> {
        self.dead_letters.checkpoint(changes);
        self.file_sinks().try_for_each(|files| files.checkpoint(changes, must_roll))
    }

    /// After a commit. Gives the deletions of the rows that are now in files.
    pub(super) fn publish_files(&mut self, store: &dyn Store) -> Result<Changes> {
        let mut deletions = Changes::default();
        for files in self.file_sinks() {
            files.publish(store, false)?;
            files.forget_published(&mut deletions);
        }
        Ok(deletions)
    }

    pub(super) fn has_rows_for_files(&mut self) -> bool {
        self.file_sinks().any(|files| files.has_waiting_rows())
    }

    pub(super) fn bytes(&self) -> usize {
        let of_sink = |(_, sink): &(NodeId, Sink)| match sink {
            Sink::Topic { records, .. } => records.memory_bytes(),
            Sink::Print { text, .. } => text.len(),
            Sink::Files(files) => files.bytes(),
            Sink::Discard => 0,
        };
        self.sinks.iter().map(of_sink).sum::<usize>() + self.shuffle.bytes() + self.dead_letters.bytes()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes() == 0
    }

    pub(super) fn send(&mut self, transaction: &mut Transaction<'_>) -> Result<()> {
        self.shuffle.send(transaction)?;
        for (_, sink) in &mut self.sinks {
            if let Sink::Topic { topic, records, .. } = sink {
                std::mem::take(records).send(topic, transaction)?;
            }
        }
        self.dead_letters.send(transaction)
    }

    pub(super) fn committed(&mut self) {
        for (_, sink) in &mut self.sinks {
            if let Sink::Print { standard_error, text, .. } = sink {
                let text = std::mem::take(text);
                // A closed terminal is no reason to stop a job.
                let _ = if *standard_error {
                    std::io::stderr().write_all(&text)
                } else {
                    std::io::stdout().write_all(&text)
                };
            }
        }
    }

    pub(super) fn dead_letters_written(&self) -> u64 {
        self.dead_letters.total()
    }
}
