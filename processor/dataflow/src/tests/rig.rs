//! Durable shards joined by queues, with stores in memory, over rows of nullable integers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit};
use trift_config::job::MAX_INTERNAL_RECORD_BYTES;

use crate::error::Result;
use crate::*;

pub(super) type Row = Vec<Option<i64>>;
pub(super) const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

type Function = Box<dyn Fn(&RecordBatch) -> Result<ArrayRef, String> + Send + Sync>;

struct Closure(DataType, Option<usize>, Function);

impl std::fmt::Debug for Closure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a function to {}", self.0)
    }
}

impl Expression for Closure {
    fn data_type(&self) -> &DataType {
        &self.0
    }

    fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef, String> {
        (self.2)(rows)
    }

    fn as_column(&self) -> Option<usize> {
        self.1
    }
}

pub(super) fn column(index: usize, data_type: &DataType) -> (String, Expr) {
    (
        format!("c{index}"),
        Arc::new(Closure(data_type.clone(), Some(index), Box::new(move |rows| Ok(rows.column(index).clone())))),
    )
}

/// A function of each row.
pub(super) fn computed(
    data_type: DataType,
    of_row: impl Fn(&Row) -> Result<Option<i64>, String> + Send + Sync + 'static,
) -> (String, Expr) {
    let to = data_type.clone();
    let function = move |rows: &RecordBatch| {
        let values = rows_of(rows).iter().map(&of_row).collect::<Result<Int64Array, _>>()?;
        Ok(cast(&values, &to).unwrap())
    };
    ("computed".into(), Arc::new(Closure(data_type, None, Box::new(function))))
}

pub(super) fn source(graph: &mut Graph, types: &[DataType], event_time: Option<EventTime>) -> NodeId {
    graph.source("source", source_of(types, event_time)).unwrap()
}

pub(super) fn source_of(types: &[DataType], event_time: Option<EventTime>) -> Source {
    let fields =
        types.iter().enumerate().map(|(index, data_type)| Field::new(format!("c{index}"), data_type.clone(), true));
    let columns = types.iter().enumerate().map(|(index, data_type)| column(index, data_type)).collect();
    Source { decoded: Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns, event_time, updating: false }
}

pub(super) fn call(function: AggregateFunction, argument: Option<usize>) -> AggregateCall {
    AggregateCall { function, arguments: argument.into_iter().collect(), distinct: false, filter: None, code: None }
}

pub(super) fn group_by(keys: &[usize], calls: &[AggregateCall]) -> Aggregate {
    Aggregate { keys: keys.to_vec(), calls: calls.to_vec(), window: None, row_when_empty: false }
}

pub(super) fn tumble(time: usize, size: i64, offset: i64) -> Window {
    Window { time: Time::Event(time), shape: WindowShape::Tumble { size, offset }, zone: None, allowed_lateness_ms: 0 }
}

pub(super) fn rows_of(batch: &RecordBatch) -> Vec<Row> {
    let columns: Vec<_> = batch.columns().iter().map(|column| cast(column, &DataType::Int64).unwrap()).collect();
    let columns: Vec<Row> = columns.iter().map(|column| column.as_primitive::<Int64Type>().iter().collect()).collect();
    (0..batch.num_rows()).map(|row| columns.iter().map(|column| column[row]).collect()).collect()
}

pub(super) fn batch_of(schema: &SchemaRef, changes: &[(Row, i64)]) -> Batch {
    let column = |(index, field): (usize, &Arc<Field>)| {
        cast(&changes.iter().map(|(row, _)| row[index]).collect::<Int64Array>(), field.data_type()).unwrap()
    };
    let rows = RecordBatch::try_new(schema.clone(), schema.fields().iter().enumerate().map(column).collect()).unwrap();
    let weights =
        changes.iter().any(|(_, weight)| *weight != 1).then(|| changes.iter().map(|(_, weight)| *weight).collect());
    Batch { rows, weights, origins: None }
}

pub(super) fn counted(rows: impl IntoIterator<Item = (Row, i64)>) -> BTreeMap<Row, i64> {
    let mut counts = BTreeMap::new();
    rows.into_iter().for_each(|(row, weight)| *counts.entry(row).or_default() += weight);
    counts.retain(|_, count| *count != 0);
    counts
}

/// The values, and the key group that each is filed under.
#[derive(Default)]
pub(super) struct MemoryStore(pub(super) Mutex<BTreeMap<Vec<u8>, Vec<u8>>>, Mutex<BTreeMap<Vec<u8>, u8>>);

impl MemoryStore {
    /// Also checks that the changelog and the local store would take each record.
    pub(super) fn apply(&self, changes: &Changes) {
        let (mut entries, mut groups) = (self.0.lock().unwrap(), self.1.lock().unwrap());
        for ((key, value), is_creation) in changes.iter().zip(changes.creations()) {
            assert!(!is_creation || !entries.contains_key(&key[1..]), "a stored key is said to be new");
            assert!(key.len() < 1 << 16 && key.len() + value.map_or(0, <[u8]>::len) < MAX_INTERNAL_RECORD_BYTES);
            assert_eq!(*groups.entry(key[1..].to_vec()).or_insert(key[0]), key[0], "a key has changed its group");
            match value {
                Some(value) => entries.insert(key[1..].to_vec(), value.to_vec()),
                None => entries.remove(&key[1..]),
            };
        }
    }
}

impl Store for MemoryStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().unwrap().get(key).cloned())
    }

    fn scan(&self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<Entry>> {
        let entries = self.0.lock().unwrap();
        let found = entries.iter().filter(|(key, _)| key.starts_with(prefix) && key.as_slice() >= from);
        Ok(found.take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}

/// How a test's job is run. None of it may change an answer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Setup {
    pub(super) shards: usize,
    pub(super) cache_bytes: usize,
    pub(super) fired_per_step: usize,
}

pub(super) fn any_setup() -> impl proptest::strategy::Strategy<Value = Setup> {
    use proptest::prelude::*;
    (1..4_usize, prop::sample::select(vec![0, 300, usize::MAX]), prop::sample::select(vec![1, 3, 1000]))
        .prop_map(|(shards, cache_bytes, fired_per_step)| Setup { shards, cache_bytes, fired_per_step })
}

pub(super) struct Rig {
    pub(super) graph: Arc<Graph>,
    /// Also the time of day.
    pub(super) now: Duration,
    pub(super) outputs: Vec<(NodeId, Row, i64)>,
    pub(super) rejects: Vec<Reject>,
    pub(super) stores: Vec<Arc<MemoryStore>>,
    /// How many steps wrote anything.
    pub(super) commits: usize,
    /// It takes effect when a shard is restored.
    pub(super) keys_expire: bool,
    setup: Setup,
    source: NodeId,
    shards: Vec<Shard>,
    disturbances: usize,
    /// Each of the setup's shards has one source partition. Those that a rescale adds have none.
    progress: Vec<Progress>,
    /// For each shard, the steps that others have sent it.
    inboxes: Vec<VecDeque<(usize, Vec<Message>)>>,
}

impl Rig {
    pub(super) fn new(graph: Graph, source: NodeId, setup: Setup) -> Self {
        let mut rig = Self {
            graph: Arc::new(graph),
            now: Duration::ZERO,
            outputs: Vec::new(),
            rejects: Vec::new(),
            stores: (0..setup.shards).map(|_| Arc::default()).collect(),
            commits: 0,
            keys_expire: false,
            setup,
            source,
            shards: Vec::new(),
            disturbances: 0,
            progress: vec![Progress::START; setup.shards],
            inboxes: vec![VecDeque::new(); setup.shards],
        };
        rig.shards = (0..setup.shards).map(|shard| rig.open(shard)).collect();
        rig
    }

    fn open(&self, shard: usize) -> Shard {
        let (shards, fired_per_step) = (self.stores.len(), self.setup.fired_per_step);
        let with = Durability {
            store: self.stores[shard].clone(),
            fired_per_step,
            max_bytes: usize::MAX,
            idle_timeout: IDLE_TIMEOUT,
            keys_expire: self.keys_expire,
        };
        Shard::durable(self.graph.clone(), shard, shards, &with, self.now).unwrap()
    }

    pub(super) fn restore(&mut self, shard: usize) {
        self.shards[shard] = self.open(shard);
    }

    /// By turns, restores the shard and changes the number of shards.
    pub(super) fn disturb(&mut self, shard: usize) {
        self.disturbances += 1;
        match self.disturbances % 2 {
            0 => self.restore(shard),
            _ => self.rescale(self.setup.shards + [2, 0, 3, 1][self.disturbances / 2 % 4]),
        }
    }

    /// Drains the shuffle, and deals the keyed state out to new shards. Alarms that are due and backlogs go with it.
    fn rescale(&mut self, shards: usize) {
        while let Some(shard) = self.inboxes.iter().position(|inbox| !inbox.is_empty()) {
            self.step_alone(shard, &[], usize::MAX);
        }
        let keyspaces: Vec<_> = self.graph.keyed_state().map(|(operator, _)| Keyspace::keyed(operator)).collect();
        let (mut shares, mut watermarks) = (Vec::new(), Watermarks::new());
        shares.resize_with(shards, Changes::default);
        for store in &self.stores {
            for (operator, reached) in self.graph.stored_watermarks(&**store).unwrap() {
                let greatest = watermarks.entry(operator).or_insert(reached);
                *greatest = reached.max(*greatest);
            }
            for (key, value) in keyspaces.iter().flat_map(|it| store.scan(it.prefix(), &[], usize::MAX).unwrap()) {
                let group = store.1.lock().unwrap()[&key];
                shares[shard_of_group(group, shards)].push(&[&[group], &key[..]].concat(), Some(&value));
            }
        }
        self.stores = (0..shards).map(|_| Arc::default()).collect();
        for (store, mut share) in self.stores.iter().zip(shares) {
            self.graph.seed_watermarks(&watermarks, shards, &mut share);
            store.apply(&share);
        }
        self.progress.resize(shards, Progress { activity: Activity::Absent, ..Progress::active(i64::MIN) });
        self.inboxes = vec![VecDeque::new(); shards];
        self.shards = (0..shards).map(|shard| self.open(shard)).collect();
    }

    pub(super) fn doubt_idleness(&mut self, shard: usize) {
        self.shards[shard].doubt_idleness(self.now);
    }

    pub(super) fn set_activity(&mut self, shard: usize, activity: Activity) {
        self.progress[shard].activity = activity;
    }

    pub(super) fn finish_loading(&mut self, shard: usize) {
        self.progress[shard].is_loading = false;
    }

    /// One step, which reads `input` and up to `received` of the steps that wait for the shard. Added shards take one too.
    pub(super) fn step(&mut self, index: usize, input: &[(Row, i64)], received: usize) {
        self.step_alone(index, input, received);
        (self.setup.shards..self.shards.len()).for_each(|added| self.step_alone(added, &[], received));
    }

    fn step_alone(&mut self, index: usize, input: &[(Row, i64)], received: usize) {
        let (shard, inbox, progress) = (&mut self.shards[index], &mut self.inboxes[index], &mut self.progress[index]);
        for (from, messages) in inbox.drain(..received.min(inbox.len())) {
            messages.into_iter().for_each(|message| shard.receive(from, message, self.now).unwrap());
        }
        for batch in input.chunks(5) {
            let prepared = shard.prepare(self.source, batch_of(self.graph.schema(self.source), batch)).unwrap();
            let reached = Progress::active(prepared.watermark().max(progress.watermark));
            let before = std::mem::replace(progress, Progress { is_loading: progress.is_loading, ..reached });
            shard.push(prepared, Some(before.watermark)).unwrap();
        }
        shard.advance(self.source, *progress);
        shard.set_clock(self.now.as_millis() as i64);
        shard.flush(self.now).unwrap();
        shard.limit_caches(self.setup.cache_bytes);

        let Effects { outputs, rejects, messages, changes } = shard.take_effects();
        self.commits += usize::from(!(outputs.is_empty() && messages.is_empty() && changes.is_empty()));
        for (node, batch) in outputs {
            self.outputs
                .extend(rows_of(&batch.rows).into_iter().enumerate().map(|(at, row)| (node, row, batch.weight(at))));
        }
        self.rejects.extend(rejects);
        for (to, inbox) in self.inboxes.iter_mut().enumerate() {
            let sent: Vec<_> =
                messages.iter().filter(|(target, _)| *target == to).map(|(_, message)| message.clone()).collect();
            inbox.extend((!sent.is_empty()).then_some((index, sent)));
        }
        self.stores[index].apply(&changes);
    }

    /// Steps until nothing more is written.
    pub(super) fn settle(&mut self) {
        loop {
            let before = self.commits;
            (0..self.shards.len()).for_each(|shard| self.step_alone(shard, &[], usize::MAX));
            if self.commits == before {
                return assert!(!self.shards.iter().any(Shard::has_more_to_fire));
            }
        }
    }

    pub(super) fn finish(&mut self) {
        self.progress.fill(Progress::END);
        self.settle();
        assert!(self.shards.iter().all(Shard::is_finished));
    }

    pub(super) fn output(&self, sink: NodeId) -> Vec<(Row, i64)> {
        self.outputs.iter().filter(|(node, ..)| *node == sink).map(|(_, row, weight)| (row.clone(), *weight)).collect()
    }

    pub(super) fn keyed_state(&self, operator: OperatorId) -> Vec<(usize, Entry)> {
        let keyspace = Keyspace::keyed(operator);
        let of_shard = |(shard, store): (usize, &Arc<MemoryStore>)| {
            store.scan(keyspace.prefix(), &[], usize::MAX).unwrap().into_iter().map(move |entry| (shard, entry))
        };
        self.stores.iter().enumerate().flat_map(of_shard).collect()
    }

    /// Also checks that each row is where a reader will look for it.
    pub(super) fn view(&self, name: &str) -> BTreeMap<Row, i64> {
        let view = self.graph.views().find(|view| view.name == name).unwrap();
        counted(self.keyed_state(view.operator).into_iter().map(|(shard, (key, value))| {
            let CountedRow { count, row } = CountedRow::decode(&value).unwrap();
            let columns = RowDecoder::for_schema(&view.schema).unwrap().decode([row]).unwrap();
            let row = RecordBatch::try_new(view.schema.clone(), columns).unwrap();
            if let Some(columns) = &view.key {
                assert_eq!(
                    &key[Keyspace::LEN..],
                    encode_rows(row.project(columns).unwrap().columns(), 1).unwrap().value(0)
                );
            }
            assert_eq!(shard_of(&key[Keyspace::LEN..], self.shards.len()), shard);
            (rows_of(&row).remove(0), count)
        }))
    }
}
