//! Bounded ranges of topics as a run's input.

use std::ops::Range;

use trift_client::{Admin, Cluster, Content, Mark, Message, Partition, Scan};
use trift_config::credentials::ClientSecurity;
use trift_connectors::{Decoder, KafkaClientSpec, Record, StartAt};
use trift_sql::Position;

use crate::RunError;

const FETCH_RECORDS: usize = 4096;

/// How a run reaches Kafka.
#[derive(Clone, Default)]
pub struct Brokers {
    /// In place of each table's `properties.bootstrap.servers`.
    pub servers: Option<String>,
    pub security: ClientSecurity,
}

/// A table in Kafka, as errors name it.
#[derive(Clone)]
pub(crate) struct KafkaTable {
    pub(crate) cluster: Cluster,
    name: String,
}

impl KafkaTable {
    pub(crate) fn new(
        brokers: &Brokers,
        client: &KafkaClientSpec,
        (name, position): (&str, Position),
    ) -> Result<Self, RunError> {
        let lacking =
            || format!("`{name}` is a topic, and `trift run` has no broker: give --brokers, or use `trift dev`");
        let servers = brokers
            .servers
            .as_ref()
            .or(client.servers.as_ref())
            .ok_or_else(|| RunError::refused(position, lacking()))?;
        let cluster = Cluster::secured(servers, &brokers.security)
            .map_err(|error| RunError::refused(position, error.to_string()))?;
        let table = Self { cluster, name: name.into() };
        table.cluster.obstacle().map_or(Ok(()), |obstacle| Err(table.failed(obstacle))).map(|()| table)
    }

    pub(crate) fn failed(&self, cause: impl ToString) -> RunError {
        RunError::Kafka { table: self.name.clone(), cause: cause.to_string() }
    }

    /// Every partition's range, as things stand now.
    pub(crate) fn ranges(
        &self,
        topics: &[String],
        start: &StartAt,
        end: &StartAt,
    ) -> Result<Vec<TopicRange>, RunError> {
        let admin = Admin::new(&self.cluster).map_err(|error| self.failed(error))?;
        let partitions = admin.partitions(topics).map_err(|error| self.failed(error))?;
        if let Some(topic) = topics.iter().find(|&topic| partitions.iter().all(|it| it.topic != *topic)) {
            return Err(self.failed(format!("there is no topic `{topic}`")));
        }
        let chosen = |bound: &StartAt| match bound {
            StartAt::Earliest | StartAt::Latest => Ok(vec![None; partitions.len()]),
            StartAt::TimestampMs(time) => {
                Ok(admin.offsets(&partitions, Mark::TimestampMs(*time))?.into_iter().map(Some).collect())
            }
            StartAt::GroupOffsets(group) => admin.committed(group, &partitions),
            StartAt::Offsets(offsets) => {
                Ok(partitions.iter().map(|it| Some(offsets.iter().find(|(index, _)| *index == it.index)?.1)).collect())
            }
        };
        let bounds = chosen(start).and_then(|starts| Ok((starts, chosen(end)?, admin.ranges(&partitions)?)));
        let (starts, ends, logs) = bounds.map_err(|error| self.failed(error))?;
        let high_watermarks = partitions.iter().cloned().zip(logs.iter().map(|log| log.end)).collect();
        let open = self.cluster.open_transactions(&high_watermarks).map_err(|error| self.failed(error))?;
        let range = |(place, (partition, log)): (usize, (&Partition, Range<i64>))| {
            let from = starts[place].unwrap_or(if *start == StartAt::Latest { log.end } else { log.start });
            let stable = open.get(partition).map_or(log.end, |transaction| transaction.first_offset);
            let until = ends[place].unwrap_or(if matches!(end, StartAt::GroupOffsets(_)) { log.start } else { stable });
            if until > log.end || from < log.start && from < until {
                return Err(self.failed(format!("{partition} has the offsets {log:?}, and not all of {from}..{until}")));
            }
            Ok(TopicRange { table: self.clone(), partition: partition.clone(), offsets: from..until, scan: None })
        };
        partitions.iter().zip(logs).enumerate().map(range).collect()
    }
}

pub(crate) struct TopicRange {
    table: KafkaTable,
    pub(crate) partition: Partition,
    pub(crate) offsets: Range<i64>,
    scan: Option<Scan>,
}

impl TopicRange {
    /// `None` at its end.
    pub(crate) fn next(&mut self) -> Result<Option<Records>, RunError> {
        let scan = match &mut self.scan {
            Some(scan) => scan,
            unopened => {
                let scan =
                    Scan::new(&self.table.cluster, std::slice::from_ref(&self.partition), vec![self.offsets.clone()]);
                unopened.insert(scan.map_err(|error| self.table.failed(error))?)
            }
        };
        let mut records = Vec::new();
        let keep = |_, message: &Message<'_>| {
            records.push((message.offset(), Content::of(message), message.has_append_time(), message.leader_epoch()));
        };
        if scan.visit_next(FETCH_RECORDS, keep).map_err(|error| self.table.failed(error))? {
            return Ok(Some(Records { partition: self.partition.clone(), records }));
        } else if scan.has_fallen_short() {
            return Err(self
                .table
                .failed(format!("an open transaction holds back part of the range of {}", self.partition)));
        }
        Ok(None)
    }
}

pub(crate) struct Records {
    partition: Partition,
    /// Each with its offset, whether the broker set its time, and its leader's epoch.
    records: Vec<(i64, Content, bool, Option<i32>)>,
}

impl Records {
    pub(crate) fn push_into(&self, decoder: &mut Decoder) {
        for &(offset, ref content, has_append_time, leader_epoch) in &self.records {
            let headers: Vec<_> =
                content.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref())).collect();
            decoder.push(&Record {
                key: content.key.as_deref(),
                value: content.value.as_deref(),
                topic: &self.partition.topic,
                partition: self.partition.index,
                offset,
                timestamp_ms: content.timestamp_ms,
                has_append_time,
                leader_epoch,
                headers: &headers,
            });
        }
    }

    pub(crate) fn place_of(&self, record: u32) -> String {
        format!("{}, offset {}", self.partition, self.records[record as usize].0)
    }
}
