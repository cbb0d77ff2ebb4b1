//! Runs a job in a test: on the real operators, with no broker, no threads and no clock but the test's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, TimestampMillisecondArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Fields, SchemaRef};
use parking_lot::Mutex;
use trift_connectors::{RecordMetadata, SinkSpec, SourceSpec};
use trift_dataflow::{
    Batch, CountedRow, Durability, Entry, Keyspace, NodeId, Progress, RejectKind, RowDecoder, Shard, Store, encode_rows,
};
use trift_sql::{Plan, PlanOptions, Target};

use crate::job::{Error, Job, Program};
use crate::time::{Timestamp, millis};
use crate::types::{Data, Layout};

/// Timers that keep setting timers that are due would never let a call return.
const MAX_STEPS_OF_A_CALL: usize = 1000;
const ROWS_OF_A_STEP: usize = 10_000;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// A record that a job has left out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// It came after its window had closed. Otherwise something failed on it.
    pub is_late: bool,
    /// As the job's dead-letter topic would give it.
    pub reason: String,
}

/// A job with one shard, and one partition for each source. Every call returns once all that follows from it is done.
///
/// Its clock starts at 1970, and moves only when it is told to. Values pass through no format.
pub struct TestDriver {
    job: String,
    plan: Plan,
    shard: Shard,
    store: Arc<MemoryStore>,
    clock_ms: i64,
    /// By source table.
    watermarks: BTreeMap<String, i64>,
    /// By topic or path.
    written: BTreeMap<String, Vec<Batch>>,
    dead_letters: Vec<DeadLetter>,
}

#[derive(Default)]
struct MemoryStore(Mutex<BTreeMap<Vec<u8>, Vec<u8>>>);

impl Store for MemoryStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, trift_dataflow::Error> {
        Ok(self.0.lock().get(key).cloned())
    }

    fn scan(&self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<Entry>, trift_dataflow::Error> {
        let entries = self.0.lock();
        let found = entries.range(from.max(prefix).to_vec()..).take_while(|(key, _)| key.starts_with(prefix));
        Ok(found.take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}

fn open(job: &Job, store: &Arc<MemoryStore>) -> Result<(Plan, Shard), Error> {
    let (name, program) = (job.name(), Program::new(std::slice::from_ref(job))?);
    let script = program.jobs.first().map_or("", |(_, script)| script);
    // Only a local run writes files.
    let for_target = |target| trift_sql::plan(script, &PlanOptions { target });
    let plan = for_target(Target::Cluster)
        .or_else(|error| for_target(Target::LocalStreaming).ok().filter(|plan| !plan.outputs.is_empty()).ok_or(error));
    // Only a batch iterates. Its other freedoms must not let a job pass that could not be deployed.
    let plan = plan.or_else(|error| for_target(Target::LocalBatch).ok().filter(Plan::iterates).ok_or(error));
    let plan = plan.and_then(|plan| program.library.bind(&plan).map(|()| plan));
    let plan = plan.map_err(|error| Error::in_script(&name, script, &error))?;
    let with = Durability {
        store: store.clone(),
        fired_per_step: ROWS_OF_A_STEP,
        max_bytes: usize::MAX,
        idle_timeout: Duration::MAX,
        keys_expire: false,
    };
    let shard =
        Shard::durable(plan.graph.clone(), 0, 1, &with, Duration::ZERO).map_err(|error| Error::new(&name, error))?;
    Ok((plan, shard))
}

fn reads(source: &SourceSpec, name: &str) -> bool {
    match source {
        SourceSpec::Topics { topics, .. } => topics.iter().any(|topic| topic == name),
        SourceSpec::Files { path, .. } => path.as_os_str() == name,
        SourceSpec::Generated(_) => false,
    }
}

fn destination(sink: &SinkSpec) -> String {
    match sink {
        SinkSpec::Topic { topic, .. } => topic.clone(),
        SinkSpec::Files { path, .. } => path.to_string_lossy().into(),
        _ => "print".into(),
    }
}

impl TestDriver {
    /// Fails if the job could not be deployed, unless it iterates. That gives its results at the end of input.
    pub fn new(job: &Job) -> Result<Self, Error> {
        let (store, (watermarks, written, dead_letters)) = (Arc::default(), Default::default());
        let (plan, shard) = open(job, &store)?;
        Ok(Self { job: job.name(), plan, shard, store, clock_ms: 0, watermarks, written, dead_letters })
    }

    /// Forgets all that is not stored, as a crash does, and goes on with `job`, which may be a later build.
    pub fn restart(&mut self, job: &Job) -> Result<(), Error> {
        (self.plan, self.shard) = open(job, &self.store)?;
        self.act(|_| Ok(()))
    }

    /// Appends values to a topic or a path that the job reads. Columns take a struct's fields by name.
    pub fn send<T: Data>(&mut self, topic: &str, values: impl IntoIterator<Item = T>) -> Result<(), Error> {
        self.act(|driver| {
            let layout = Layout::<T>::new();
            let (mut decoder, mut len) = (RowDecoder::new(layout.fields().iter().map(|it| it.data_type()))?, 0);
            for value in values {
                let mut row = Vec::new();
                layout.write(&value, &mut row)?;
                decoder.push(&row)?;
                len += 1;
            }
            let columns: Vec<_> =
                layout.columns("value").into_iter().map(|(name, _)| name).zip(decoder.finish()?).collect();
            let readers = driver.plan.sources.iter().filter(|source| reads(&source.spec, topic));
            let read = |source: &trift_sql::PlannedSource| {
                let schema = driver.plan.graph.decoded_schema(source.node).ok_or("a source has no columns")?;
                Ok((source.node, source.table.clone(), driver.records(schema, &source.spec, &columns, len)?))
            };
            let batches: Vec<_> = readers.map(read).collect::<Outcome<_>>()?;
            if batches.is_empty() {
                return Err(format!("it does not read `{topic}`").into());
            }
            batches.into_iter().try_for_each(|(node, table, rows)| driver.push(node, table, rows))
        })
    }

    /// Moves the time of day on.
    pub fn advance_clock(&mut self, by: Duration) -> Result<(), Error> {
        self.clock_ms = self.clock_ms.saturating_add(millis(by));
        self.act(|_| Ok(()))
    }

    /// Moves every source's watermark up to this time. `Timestamp(i64::MAX)` is the end of bounded input.
    pub fn advance_watermark(&mut self, Timestamp(time): Timestamp) -> Result<(), Error> {
        for source in &self.plan.sources {
            let watermark = self.watermarks.entry(source.table.clone()).or_insert(time);
            *watermark = time.max(*watermark);
        }
        self.act(|_| Ok(()))
    }

    /// A view's rows, sorted. A struct takes its columns by name, and a tuple by position.
    pub fn view<T: Data>(&self, name: &str) -> Result<Vec<T>, Error> {
        let read = || -> Outcome<Vec<T>> {
            let view =
                self.plan.graph.views().find(|view| view.name == name).ok_or(format!("it has no view `{name}`"))?;
            let (layout, mut rows) = (Layout::new(), Vec::new());
            let stored = self.store.scan(Keyspace::keyed(view.operator).prefix(), &[], usize::MAX)?;
            let mut counted: Vec<_> =
                stored.iter().map(|(_, value)| CountedRow::decode(value)).collect::<Result<_, _>>()?;
            counted.sort_by_key(|it| it.row);
            for CountedRow { count, row } in counted {
                rows.extend(copies(&layout, view.schema.fields(), row, count)?);
            }
            Ok(rows)
        };
        read().map_err(|error| Error::new(&self.job, error))
    }

    /// Takes what has been written to a topic, a path or `print` since the last call. Deletions are left out.
    pub fn output<T: Data>(&mut self, topic: &str) -> Result<Vec<T>, Error> {
        let mut read = || -> Outcome<Vec<T>> {
            if self.plan.sinks.iter().all(|sink| destination(&sink.spec) != topic) {
                return Err(format!("it does not write to `{topic}`").into());
            }
            let (layout, mut rows) = (Layout::new(), Vec::new());
            for batch in self.written.remove(topic).unwrap_or_default() {
                for (place, row) in encode_rows(batch.rows.columns(), batch.len())?.iter().flatten().enumerate() {
                    rows.extend(copies(&layout, batch.rows.schema_ref().fields(), row, batch.weight(place))?);
                }
            }
            Ok(rows)
        };
        read().map_err(|error| Error::new(&self.job, error))
    }

    /// Takes the dead letters since the last call.
    pub fn dead_letters(&mut self) -> Vec<DeadLetter> {
        std::mem::take(&mut self.dead_letters)
    }

    /// How many entries the steps in Rust have stored, timers included, to show that state does not pile up.
    pub fn stored_entries(&self) -> usize {
        let graph = &self.plan.graph;
        let keyspaces: Vec<_> =
            self.plan.operators.iter().map(|it| Keyspace::keyed(graph.operator_id(it.node))).collect();
        self.store.0.lock().keys().filter(|key| keyspaces.iter().any(|it| key.starts_with(it.prefix()))).count()
    }

    #[cfg(test)]
    pub(crate) fn entries(&self) -> parking_lot::MutexGuard<'_, BTreeMap<Vec<u8>, Vec<u8>>> {
        self.store.0.lock()
    }

    fn records(
        &self,
        schema: &SchemaRef,
        source: &SourceSpec,
        given: &[(String, ArrayRef)],
        len: usize,
    ) -> Outcome<RecordBatch> {
        let (SourceSpec::Topics { layout, .. } | SourceSpec::Files { layout, .. }) = source else {
            return Err("a generator takes no values".into());
        };
        let now: ArrayRef = Arc::new(TimestampMillisecondArray::from_value(self.clock_ms, len));
        let columns = schema.fields().iter().enumerate().map(|(place, field)| {
            let is_only = given.len() == 1
                && given[0].0 == "value"
                && matches!(layout.value.fields[..], [(only, _)] if only == place);
            let column = match layout.metadata.contains(&(place, RecordMetadata::Timestamp)) {
                true => Some(&now),
                false => given.iter().find(|(name, _)| is_only || name == field.name()).map(|(_, column)| column),
            };
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            column.map_or(Ok(new_null_array(field.data_type(), len)), |it| {
                cast_with_options(it, field.data_type(), &strict)
            })
        });
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)?)
    }

    fn push(&mut self, source: NodeId, table: String, rows: RecordBatch) -> Outcome<()> {
        let prepared = self.shard.prepare(source, Batch { rows, weights: None, origins: None })?;
        let watermark = self.watermarks.entry(table).or_insert(i64::MIN);
        let before = std::mem::replace(watermark, prepared.watermark().max(*watermark));
        Ok(self.shard.push(prepared, Some(before))?)
    }

    fn act(&mut self, action: impl FnOnce(&mut Self) -> Outcome<()>) -> Result<(), Error> {
        self.shard.set_clock(self.clock_ms);
        action(self).and_then(|()| self.settle()).map_err(|error| Error::new(&self.job, error))
    }

    fn settle(&mut self) -> Outcome<()> {
        for source in &self.plan.sources {
            let watermark = self.watermarks.get(&source.table).copied().unwrap_or(i64::MIN);
            self.shard
                .advance(source.node, if watermark == i64::MAX { Progress::END } else { Progress::active(watermark) });
        }
        for _ in 0..MAX_STEPS_OF_A_CALL {
            self.shard.flush(Duration::ZERO)?;
            let effects = self.shard.take_effects();
            let is_done = effects.changes.is_empty()
                && effects.messages.is_empty()
                && !self.shard.has_more_to_fire()
                && !self.shard.has_backlog();
            for (key, value) in effects.changes.iter() {
                // Its first byte is its key group.
                let (mut entries, key) = (self.store.0.lock(), &key[1..]);
                match value {
                    Some(value) => entries.insert(key.into(), value.into()),
                    None => entries.remove(key),
                };
            }
            for (node, batch) in effects.outputs {
                if let Some(sink) = self.plan.sinks.iter().find(|sink| sink.node == node) {
                    self.written.entry(destination(&sink.spec)).or_default().push(batch);
                }
            }
            let letters = effects
                .rejects
                .into_iter()
                .map(|it| DeadLetter { is_late: it.kind == RejectKind::Late, reason: it.reason });
            self.dead_letters.extend(letters);
            effects.messages.into_iter().try_for_each(|(_, message)| self.shard.receive(0, message, Duration::ZERO))?;
            if is_done {
                return Ok(());
            }
        }
        Err("its timers keep going off".into())
    }
}

fn copies<T: Data>(layout: &Layout<T>, columns: &Fields, row: &[u8], count: i64) -> Outcome<Vec<T>> {
    Ok((0..count).map(|_| layout.read_from(columns, &mut { row })).collect::<Result<_, _>>()?)
}
