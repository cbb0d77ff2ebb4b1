//! A run's rows for a topic. They wait in a temporary file, and go out in one transaction once the run has succeeded.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufReader, BufWriter, Seek};
use std::sync::Arc;
use std::time::Duration;

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use trift_client::{Admin, OutRecord, TopicSpec, Transaction, TransactionalWriter};
use trift_connectors::{Encoder, RecordLayout, WrittenMetadata};
use trift_dataflow::Batch;

use crate::RunError;
use crate::topics::KafkaTable;

/// The most that Kafka allows by default.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(900);
const BATCH_BYTES: usize = 1_000_000;
const UNSENT_BYTES: usize = 8 << 20;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

pub(super) struct TopicSink {
    table: KafkaTable,
    topic: String,
    layout: RecordLayout,
    spool: Option<StreamWriter<BufWriter<File>>>,
}

impl TopicSink {
    pub(super) fn new(table: KafkaTable, topic: &str, layout: &RecordLayout) -> Self {
        Self { table, topic: topic.into(), layout: layout.clone(), spool: None }
    }

    /// The batch has no retractions.
    pub(super) fn write(&mut self, batch: &Batch) -> Result<(), RunError> {
        let mut write = || -> Outcome<()> {
            let spool = match &mut self.spool {
                Some(spool) => spool,
                none => none.insert(StreamWriter::try_new_buffered(tempfile::tempfile()?, batch.rows.schema_ref())?),
            };
            match batch.weights {
                None => Ok(spool.write(&batch.rows)?),
                Some(_) => {
                    let copies = (0..batch.len()).flat_map(|row| (0..batch.weight(row)).map(move |_| row as u32));
                    let copies = arrow::array::UInt32Array::from_iter_values(copies);
                    Ok(spool.write(&arrow::compute::take_record_batch(&batch.rows, &copies)?)?)
                }
            }
        };
        write().map_err(|cause| self.table.failed(format!("cannot keep its rows in a temporary file: {cause}")))
    }

    /// The topics of one cluster share a transaction.
    pub(super) fn commit_all(mut sinks: Vec<Self>) -> Result<(), RunError> {
        while let Some(table) = sinks.first().map(|sink| sink.table.clone()) {
            let together =
                sinks.extract_if(.., |sink| sink.table.cluster.servers() == table.cluster.servers()).collect();
            commit(&table, together).map_err(|cause| table.failed(cause))?;
        }
        Ok(())
    }

    fn send(self, transaction: &mut Transaction<'_>) -> Outcome<()> {
        let Some(spool) = self.spool else { return Ok(()) };
        let mut file = spool.into_inner()?.into_inner()?;
        file.rewind()?;
        let (mut encoder, mut unsent_bytes) = (Encoder::new(&self.layout), 0);
        for rows in StreamReader::try_new(BufReader::new(file), None)? {
            let (batch, mut outcome) = (Batch::insertions(rows?), Ok(()));
            let metadata = WrittenMetadata::new(&self.layout.metadata, &batch.rows);
            encoder.encode(&batch, |row, key, value| {
                let (timestamp_ms, headers) = (metadata.timestamp_ms(row), &metadata.headers(row));
                unsent_bytes += size_of::<OutRecord>() + key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len);
                if outcome.is_ok() {
                    outcome = transaction.send(OutRecord {
                        topic: &self.topic,
                        partition: None,
                        key,
                        value,
                        timestamp_ms,
                        headers,
                    });
                }
            });
            outcome?;
            if unsent_bytes > UNSENT_BYTES {
                unsent_bytes = 0;
                transaction.flush()?;
            }
        }
        Ok(())
    }
}

fn commit(table: &KafkaTable, sinks: Vec<TopicSink>) -> Outcome<()> {
    let (admin, mut batch_bytes) = (Admin::new(&table.cluster)?, BATCH_BYTES);
    for TopicSink { topic, layout, .. } in &sinks {
        let settings = Vec::from_iter(layout.upsert.then(|| ("cleanup.policy", "compact".into())));
        admin.ensure_topics(&[TopicSpec { name: topic.clone(), partitions: None, settings }])?;
        batch_bytes = batch_bytes.min(admin.batch_limit(topic)?);
    }
    if sinks.iter().all(|sink| sink.spool.is_none()) {
        return Ok(());
    }
    let id = format!("trift-run-{:016x}", RandomState::new().hash_one(0));
    let fence =
        || TransactionalWriter::fence_for(TRANSACTION_TIMEOUT, &table.cluster, &id, batch_bytes, Arc::default());
    let mut writer = fence()?;
    let write = || {
        let mut transaction = writer.begin()?;
        sinks.into_iter().try_for_each(|sink| sink.send(&mut transaction))?;
        Ok(transaction.commit().map(drop)?)
    };
    // Fencing ends the transaction, which would otherwise hold up the topics' readers until it times out.
    write().inspect_err(|_| _ = fence())
}
