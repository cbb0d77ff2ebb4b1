//! A shard's partitions of a Kafka source, each with its own watermark.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use trift_client::{Admin, Mark, Message, Partition, Reader};
use trift_config::job::MAX_UNNESTED_BYTES;
use trift_connectors::{Decoder, Record, RecordLayout, StartAt};
use trift_dataflow::{Activity, Changes, Pace, Progress, RecordTimes, WatermarkMerger};

use super::bookmarks::{Bookmark, Bookmarks};
use super::partitions::{self, MIN_BACKLOG, Part};
use super::{ABSENT, Feed, Flow, Input};
use crate::job::{PartitionFigures, Time};
use crate::names::reader_of;
use crate::node::Node;
use crate::registry::Registries;
use crate::shard::dead_letters::{Origin, Place};
use crate::shard::{FETCH_RECORDS, ShardContext};
use crate::worker::waker;

/// How often the broker is asked whether silent partitions really have nothing unread.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How often it is asked for the ends of partitions that are read in step, while there is a backlog.
const END_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A longer time between two fetches was not spent waiting for records.
const MAX_FETCH_WAIT: Duration = Duration::from_millis(200);

/// Large records make shorter batches, so that a step can end between them.
const BATCH_BYTES: usize = 8 << 20;

pub(super) struct TopicInput {
    node: Arc<Node>,
    /// `None` where the shard has no partition.
    reader: Option<Reader>,
    batch_records: usize,
    /// For each part, whether it waits for the others.
    is_ahead: Vec<bool>,
    is_in_step: bool,
    last_end_check: Duration,
    last_fetch: Duration,
    /// A topic that was deleted and made again. Only reading fails for it, so that the job can still be cut.
    remade: Option<String>,
    decoder: Decoder,
    registries: Registries,
    parts: Vec<Part>,
    bookmarks: Bookmarks,
    watermarks: WatermarkMerger,
    /// `None` where no window depends on the watermark, or idleness is turned off.
    idle_timeout: Option<Duration>,
    /// By the real clock: a partition of a paused job stops being idle once records come.
    last_idle_check: Instant,
    multiplies_bytes: bool,
    max_event_time_lead: Option<Duration>,
    skips_tombstones: bool,
}

impl TopicInput {
    pub(super) fn open(
        context: &ShardContext,
        bookmarks: Bookmarks,
        topics: &[String],
        start: &StartAt,
        layout: &RecordLayout,
        pace: &Pace,
    ) -> Result<Self> {
        let mut partitions: Vec<_> = topics.iter().flat_map(|topic| context.topology.partitions_of(topic)).collect();
        partitions.retain(|partition| {
            reader_of(partition.topic.as_bytes(), partition.index, context.count()) == context.index
        });
        partitions.sort();
        partitions.dedup();

        let floor = |partition: &Partition| context.record.floors.get(partition);
        let (mut known, mut new) = (Vec::new(), Vec::new());
        for partition in partitions {
            // All of a partition that was added later is new to the job.
            let from = floor(&partition).or((!bookmarks.is_first_start()).then_some(0));
            match bookmarks.get(&bookmark_name(&partition)).or(from.map(Bookmark::at)) {
                Some(mark) => known.push((partition, mark)),
                None => new.push(partition),
            }
        }
        let starts = start_offsets(&context.node.control.admin, &new, start)?.into_iter().map(Bookmark::at);
        let (mut parts, mut remade) = (Vec::new(), None);
        for (partition, mut mark) in known.into_iter().chain(new.into_iter().zip(starts)) {
            let topic_id = context.topology.id_of(&partition.topic);
            // A job that has read nothing from the former topic has nothing to mistake.
            if mark.position == 0 || [0, topic_id].contains(&mark.topic_id) {
                mark = Bookmark { topic_id, position: mark.position.max(floor(&partition).unwrap_or(0)), ..mark };
            } else {
                remade = Some(partition.topic.clone());
            }
            parts.push(Part::new(partition, mark));
        }

        let is_in_step = !pace.in_step_with.is_empty();
        if is_in_step || pace.is_looked_up {
            partitions::ask_for_ends(&mut parts, &context.node.control.admin)?;
        }
        if pace.is_looked_up {
            parts.iter_mut().for_each(|part| part.loads_until = part.end);
        }
        let idle_timeout = context.plan.settings.idle_timeout.filter(|_| context.plan.graph.has_windows());
        let mut watermarks = WatermarkMerger::new(parts.len(), idle_timeout.unwrap_or_default());
        for (index, part) in parts.iter().enumerate() {
            watermarks.update(index, Progress::active(part.mark.watermark), Duration::ZERO);
        }
        let (node, decoder) = (context.node.clone(), Decoder::new(layout));
        let from: Vec<_> = parts.iter().map(|part| (part.partition.clone(), part.mark.position)).collect();
        let reader =
            (!from.is_empty()).then(|| Reader::new(&node.control.cluster, from, context.reader_bytes(), waker()));
        Ok(Self {
            registries: Registries::new(node.clone()),
            node,
            reader: reader.transpose()?,
            batch_records: context.portion(FETCH_RECORDS),
            is_ahead: vec![false; parts.len()],
            is_in_step,
            last_end_check: Duration::ZERO,
            last_fetch: Duration::ZERO,
            remade,
            decoder,
            parts,
            bookmarks,
            watermarks,
            idle_timeout,
            last_idle_check: Instant::now(),
            max_event_time_lead: context.plan.settings.max_event_time_lead,
            multiplies_bytes: context.plan.graph.multiplies_bytes(),
            skips_tombstones: !layout.upsert,
        })
    }

    /// The end of a fetch proves nothing: it is the stable offset, and an open transaction may hold records behind it.
    fn check_idleness(&mut self, timeout: Duration, now: Duration) {
        let silent: Vec<_> =
            (0..self.parts.len()).filter(|&index| now - self.parts[index].last_record >= timeout).collect();
        if silent.is_empty() || self.last_idle_check.elapsed() < IDLE_CHECK_INTERVAL {
            return;
        }
        self.last_idle_check = Instant::now();
        let partitions: Vec<_> = silent.iter().map(|&index| self.parts[index].partition.clone()).collect();
        // A partition that the broker cannot vouch for is not idle.
        let ends = self.node.control.admin.offsets(&partitions, Mark::HighWatermark).unwrap_or_default();
        for (asked, index) in silent.into_iter().enumerate() {
            let Bookmark { position, watermark, .. } = self.parts[index].mark;
            let activity =
                if ends.get(asked).is_some_and(|&end| end <= position) { Activity::Idle } else { Activity::Active };
            self.watermarks.update(index, Progress { watermark, activity, is_loading: false }, now);
        }
    }
}

impl Input for TopicInput {
    fn read(&mut self, feed: &mut Feed<'_>, now: Duration) -> Result<Flow> {
        if self.is_in_step && !self.is_loading() {
            self.is_ahead = partitions::ahead(&mut self.parts, now);
        }
        let Some(reader) = &mut self.reader else { return Ok(Flow::Drained) };
        self.is_ahead.iter().enumerate().for_each(|(index, &is_ahead)| reader.set_paused(index, is_ahead));
        if let Some(topic) = &self.remade {
            bail!(
                "topic `{topic}` was deleted and made again, so the job's offsets mean nothing in it: replay the job"
            );
        }
        let mut bytes = 0;
        let fetched = reader.fetch_while(self.batch_records, |message| {
            let size = message.key().map_or(0, <[u8]>::len) + message.value().map_or(0, <[u8]>::len);
            // An element takes at least two bytes, and its share of the row's output is weighed against a larger limit.
            bytes += if self.multiplies_bytes {
                size + size * (size / 2) / (MAX_UNNESTED_BYTES / BATCH_BYTES)
            } else {
                size
            };
            bytes < BATCH_BYTES
        });
        let fetched = fetched.map_err(|error| match error.is_out_of_range() {
            true => anyhow!("input was lost: {error}. To go on without it, resume the job with ?skip_lost_input=true"),
            false => error.into(),
        })?;
        let encoded = fetched.records().iter().map(|message| (message.key(), message.value()));
        self.decoder.fetch_schemas(encoded, self.registries.look_up_afresh())?;
        for records in fetched.records().chunk_by(|a, b| a.partition() == b.partition()) {
            let index = records[0].partition();
            let Part { partition, mark, last_record, .. } = &mut self.parts[index];
            let timestamps_ms = decode(&mut self.decoder, partition, records);
            let max_lead_ms = self.max_event_time_lead.and_then(|lead| lead.as_millis().try_into().ok());
            let times = RecordTimes { timestamps_ms: &timestamps_ms, max_lead_ms: max_lead_ms.unwrap_or(i64::MAX) };
            feed.push_timed(self.decoder.finish(), times, &mut mark.watermark, &|origin| {
                let message = &records[origin as usize];
                let Record { key, value, topic, partition, offset, timestamp_ms, .. } = record(partition, message);
                let place =
                    Place::Topic { topic, partition, offset, timestamp: timestamp_ms, headers: message.headers() };
                Origin { place, key, value }
            })?;
            *last_record = now;
            self.watermarks.update(index, Progress::active(mark.watermark), now);
        }
        feed.intake.ignored += self.decoder.take_ignored();
        if self.skips_tombstones {
            feed.intake.tombstones += fetched.records().iter().filter(|it| it.value().is_none()).count() as u64;
        }
        let more = fetched.is_full();
        drop(fetched);
        let waited = now.saturating_sub(std::mem::replace(&mut self.last_fetch, now)).min(MAX_FETCH_WAIT);
        for (index, &position) in reader.positions().iter().enumerate().filter(|(index, _)| !self.is_ahead[*index]) {
            self.parts[index].move_to(position, waited);
        }
        Ok(match more {
            true => Flow::More,
            false if reader.backlog() > 2 * FETCH_RECORDS as i64 => Flow::Fetching,
            false => Flow::Drained,
        })
    }

    fn progress(&mut self, now: Duration) -> Progress {
        if let Some(timeout) = self.idle_timeout {
            self.check_idleness(timeout, now);
        }
        if self.parts.is_empty() {
            ABSENT
        } else {
            Progress { is_loading: self.is_loading(), ..self.watermarks.merge(now) }
        }
    }

    fn is_loading(&self) -> bool {
        self.parts.iter().any(|part| part.mark.position < part.loads_until)
    }

    fn backlog_watermark(&mut self, now: Duration) -> Option<i64> {
        if now.saturating_sub(self.last_end_check) >= END_CHECK_INTERVAL
            && self.reader.as_ref().is_some_and(|reader| reader.backlog() >= MIN_BACKLOG)
        {
            self.last_end_check = now;
            // Old ends only understate the backlog.
            _ = partitions::ask_for_ends(&mut self.parts, &self.node.control.admin);
        }
        partitions::backlog_watermark(&self.parts)
    }

    fn checkpoint(&mut self, changes: &mut Changes) {
        self.parts.iter().for_each(|part| self.bookmarks.set(&bookmark_name(&part.partition), part.mark));
        self.bookmarks.checkpoint(changes);
    }

    fn positions(&self) -> Vec<(Partition, i64)> {
        self.parts.iter().map(|part| (part.partition.clone(), part.mark.position)).collect()
    }

    fn partitions(&self, now: Duration) -> Vec<PartitionFigures> {
        let figures = |(place, part): (usize, &Part)| PartitionFigures {
            topic: part.partition.topic.clone(),
            index: part.partition.index,
            position: part.mark.position,
            watermark: Time {
                ms: part.mark.watermark,
                is_idle: self.watermarks.input(place).activity == Activity::Idle,
            },
            silent_ms: now.saturating_sub(part.last_record).as_millis() as i64,
        };
        self.parts.iter().enumerate().map(figures).collect()
    }
}

/// Gives each record's timestamp, or the end of time if it has none.
fn decode(decoder: &mut Decoder, partition: &Partition, messages: &[Message<'_>]) -> Vec<i64> {
    let (reads_details, mut headers) = (decoder.reads_details(), Vec::new());
    let mut timestamps_ms = Vec::with_capacity(messages.len());
    for message in messages {
        let mut record = record(partition, message);
        if reads_details {
            headers.clear();
            headers.extend(message.headers());
            let (has_append_time, leader_epoch) = (message.has_append_time(), message.leader_epoch());
            record = Record { has_append_time, leader_epoch, headers: &headers, ..record };
        }
        decoder.push(&record);
        timestamps_ms.push(record.timestamp_ms.unwrap_or(i64::MAX));
    }
    timestamps_ms
}

fn record<'a>(partition: &'a Partition, message: &'a Message<'_>) -> Record<'a> {
    Record {
        key: message.key(),
        value: message.value(),
        topic: &partition.topic,
        partition: partition.index,
        offset: message.offset(),
        timestamp_ms: message.timestamp_ms(),
        ..Record::default()
    }
}

fn bookmark_name(partition: &Partition) -> Vec<u8> {
    [&partition.index.to_be_bytes(), partition.topic.as_bytes()].concat()
}

fn start_offsets(admin: &Admin, partitions: &[Partition], start: &StartAt) -> Result<Vec<i64>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let chosen: Vec<Option<i64>> = match start {
        StartAt::Earliest => vec![None; partitions.len()],
        StartAt::Latest => return Ok(admin.offsets(partitions, Mark::HighWatermark)?),
        StartAt::TimestampMs(time) => return Ok(admin.offsets(partitions, Mark::TimestampMs(*time))?),
        StartAt::GroupOffsets(group) => admin.committed(group, partitions)?,
        StartAt::Offsets(offsets) => partitions
            .iter()
            .map(|partition| Some(offsets.iter().find(|(index, _)| *index == partition.index)?.1))
            .collect(),
    };
    let earliest = admin.offsets(partitions, Mark::Start)?;
    Ok(chosen.into_iter().zip(earliest).map(|(chosen, earliest)| chosen.unwrap_or(earliest)).collect())
}
