//! Compaction and deletion against the whole history, kept in a list, on a disk that loses power.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::batch::BatchBuilder;
use crate::batch::tests::compressed;
use crate::env::memory::MemoryDisk;
use crate::types::{Outcome, Producer};

const RETENTION_MS: i64 = 40;
const SEGMENT_BYTES: u64 = 700;

#[derive(Clone, Debug, PartialEq)]
struct Written {
    key: Vec<u8>,
    value: Option<Vec<u8>>,
    at_ms: i64,
}

type Records = BTreeMap<Offset, Written>;

fn records_of(batch: &Batch) -> Records {
    let mut records = Records::new();
    let walked = batch.for_each_record(|record| {
        let (key, value) = (record.key.unwrap().to_vec(), record.value.map(<[u8]>::to_vec));
        records.insert(batch.base_offset() + record.offset_delta, Written { key, value, at_ms: record.timestamp });
        Ok(())
    });
    walked.map(|()| records).unwrap()
}

/// What some batches add up to, going by their markers.
#[derive(Default)]
struct Replay {
    committed: Records,
    open: BTreeMap<i64, Records>,
    aborted: BTreeMap<(i64, Offset), Offset>,
}

impl Replay {
    fn of<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Self {
        let mut replay = Self::default();
        for batch in batches {
            match (batch.producer(), batch.marker()) {
                (None, _) => replay.committed.extend(records_of(batch)),
                (Some(Producer { id, .. }), None) => replay.open.entry(id).or_default().extend(records_of(batch)),
                (Some(Producer { id, .. }), Some(outcome)) => {
                    let records = replay.open.remove(&id).unwrap_or_default();
                    match outcome {
                        Outcome::Commit => replay.committed.extend(records),
                        Outcome::Abort => {
                            replay
                                .aborted
                                .extend(records.keys().next().map(|first| ((id, *first), batch.base_offset())));
                        }
                    }
                }
            }
        }
        replay
    }
}

#[derive(Default)]
struct Model {
    entries: Vec<Entry>,
    start: Offset,
    now_ms: i64,
}

impl Model {
    fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.entries.iter().filter_map(|it| if let Payload::Batch(batch) = &it.payload { Some(batch) } else { None })
    }

    fn end(&self) -> Offset {
        self.batches().last().map_or(Offset(0), Batch::end_offset)
    }

    fn stable(&self) -> Offset {
        Replay::of(self.batches()).open.values().flat_map(Records::keys).min().copied().unwrap_or(self.end())
    }

    fn append(&mut self, log: &Log, batch: Option<Batch>) -> io::Result<()> {
        let payload = batch.map_or(Payload::Blank, |mut batch| {
            batch.assign(self.end(), Term(1));
            Payload::Batch(batch)
        });
        self.entries.push(Entry { index: LogIndex(self.entries.len() as u64), term: Term(1), payload });
        log.files.append(&self.entries[self.entries.len() - 1..])
    }

    fn compact(&self, log: &Arc<Log>, max_keys: usize) -> io::Result<()> {
        let mut aborted = Replay::of(self.batches()).aborted;
        aborted.retain(|_, marker| *marker >= self.start.max(log.clean_end()));
        let (start, now_ms) = (self.start, self.now_ms);
        log.compaction(self.stable()).run(&Rules {
            start,
            aborted,
            now_ms,
            delete_retention_ms: RETENTION_MS,
            max_keys,
        })
    }

    fn step(&mut self, log: &Arc<Log>, random: &mut StdRng) -> io::Result<()> {
        self.now_ms += 1;
        let producer = Producer { id: random.random_range(0..3), epoch: 0 };
        match random.random_range(0..40) {
            0 => self.append(log, None),
            1 => log.files.roll(&mut log.files.change()?),
            2 if random.random_ratio(1, 3) => {
                self.start = Offset(random.random_range(self.start.0..=self.stable().0.min(self.start.0 + 60)));
                log.files.delete_below(self.start)
            }
            3..7 => {
                let last = self.entries.len().checked_sub(random.random_range(1..4));
                last.into_iter().for_each(|last| log.purge((Term(1), LogIndex(last as u64))));
                self.compact(log, [1, 5, 1000][random.random_range(0..3)])
            }
            7..17 if Replay::of(self.batches()).open.contains_key(&producer.id) => {
                let outcome = if random.random() { Outcome::Commit } else { Outcome::Abort };
                self.append(log, Some(BatchBuilder::marker(self.now_ms, producer, outcome, Term(1))))
            }
            _ => {
                let mut builder = BatchBuilder::new(self.now_ms, random.random_ratio(1, 3).then_some(producer));
                for _ in 0..random.random_range(1..4) {
                    let value = random.random_ratio(3, 4).then(|| random.random::<[u8; 9]>());
                    builder.push(Some(&[random.random_range(0..16)]), value.as_ref().map(|value| &value[..]));
                }
                let setting = if random.random_ratio(1, 9) { random.random_range(0..6) } else { 5 };
                let batch = builder.finish();
                self.append(log, Some(if setting == 5 { batch } else { compressed(batch, setting) }))
            }
        }
    }

    /// Reads as a consumer does, and returns what it delivers and the batches that it took for that.
    fn consume(&self, log: &Log, whole: &Replay, random: &mut StdRng) -> (Records, Vec<Batch>) {
        let (mut delivered, mut all, mut next, end) = (Records::new(), Vec::new(), self.start, self.stable());
        while next < end {
            let budget = Budget { bytes: random.random_range(0..900), at_least_one: true };
            let batches = log.batches(next..end, budget).unwrap();
            assert!(batches.len() == 1 || batches.iter().all(|batch| !records_of(batch).is_empty()));
            assert!(
                batches.last().is_some_and(|last| (next + 1..=end).contains(&last.end_offset())),
                "stuck at {next:?}"
            );
            let listed = whole.aborted.iter().filter(|(_, marker)| **marker >= next.max(log.clean_end()));
            let (mut listed, mut hidden) = (listed.map(|(key, _)| *key).collect::<Vec<_>>(), BTreeSet::new());
            for batch in batches {
                hidden.extend(listed.extract_if(.., |(_, first)| *first < batch.end_offset()).map(|(id, _)| id));
                let producer_id = batch.producer().unwrap_or(Producer::ABSENT).id;
                match batch.marker() {
                    Some(Outcome::Abort) => drop(hidden.remove(&producer_id)),
                    None if !hidden.contains(&producer_id) => delivered.extend(records_of(&batch).split_off(&next)),
                    _ => {}
                }
                next = batch.end_offset();
                all.push(batch);
            }
        }
        (delivered, all)
    }

    /// Returns the latest value of each key that has one, and the log's batches.
    fn check(&self, log: &Log, random: &mut StdRng) -> (Records, Vec<Batch>) {
        let (whole, stable) = (Replay::of(self.batches()), self.stable());
        let (delivered, batches) = self.consume(log, &whole, random);
        assert!(delivered.iter().all(|(offset, record)| whole.committed.get(offset) == Some(record)));
        let latest = |records: &Records| -> BTreeMap<_, _> {
            records.range(self.start..stable).map(|(offset, record)| (record.key.clone(), *offset)).collect()
        };
        let (found, mut live) = (latest(&delivered), Records::new());
        for (key, offset) in latest(&whole.committed) {
            let record = &whole.committed[&offset];
            let may_be_gone = record.value.is_none() && self.now_ms - record.at_ms >= RETENTION_MS;
            assert!(found.get(&key).map_or(may_be_gone, |found| *found == offset), "{offset:?} is lost");
            live.extend(record.value.as_ref().map(|_| (offset, record.clone())));
        }
        // A coordinator goes by markers alone. Transactions that end beyond the stable offset stay open for it.
        let replay = Replay::of(&batches);
        let unended = Replay::of(self.batches().filter(|batch| batch.end_offset() <= stable)).open;
        assert!(replay.committed.keys().all(|offset| whole.committed.contains_key(offset)));
        assert!(replay.open.iter().all(|(id, records)| records.keys().all(|it| unended[id].contains_key(it))));
        (live, batches)
    }
}

fn open(disk: &MemoryDisk) -> io::Result<Arc<Log>> {
    Log::open(Arc::new(disk.clone()), "log".into(), SEGMENT_BYTES, Arc::default())
}

#[test]
fn cleaning_keeps_what_readers_need_and_in_the_end_nothing_else() {
    for seed in 0..std::env::var("SEEDS").map_or(8, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let random = &mut StdRng::seed_from_u64(seed);
        let (mut disk, mut model) = (MemoryDisk::new(seed), Model::default());
        let reopen = |disk: &MemoryDisk, model: &mut Model| {
            let log = open(disk).unwrap();
            assert!(log.next_index().0 + 1 >= model.entries.len() as u64);
            model.entries.truncate(log.next_index().0 as usize);
            model.check(&log, &mut StdRng::seed_from_u64(seed));
            log
        };
        for _ in 0..12 {
            let log = reopen(&disk, &mut model);
            disk.lose_power_after(random.random_range(0..300));
            while model.step(&log, random).is_ok() {
                if random.random_ratio(1, 12) {
                    model.check(&log, random);
                }
            }
            assert_eq!(*log.damage().borrow(), None);
            if random.random() { disk = disk.reboot() } else { disk.restore_power() }
        }

        let log = reopen(&disk, &mut model);
        for id in Replay::of(model.batches()).open.into_keys() {
            let marker = BatchBuilder::marker(0, Producer { id, epoch: 0 }, Outcome::Commit, Term(1));
            model.append(&log, Some(marker)).unwrap();
        }
        log.files.roll(&mut log.files.change().unwrap()).unwrap();
        log.purge(log.files.last_entry().unwrap());
        while log.clean_end() < model.end() {
            let before = log.clean_end();
            model.compact(&log, 7).unwrap();
            assert!(log.clean_end() > before);
        }
        for _ in 0..3 {
            model.now_ms += RETENTION_MS;
            model.compact(&log, 7).unwrap();
        }
        let (live, batches) = model.check(&log, random);
        assert_eq!(Replay::of(&batches).committed.split_off(&model.start), live);
        for (at, marker) in batches.iter().enumerate().filter(|(_, batch)| batch.marker().is_some()) {
            assert!(
                Replay::of(&batches[..at]).open.contains_key(&marker.producer().unwrap().id),
                "a marker ends nothing"
            );
        }
        let sizes: Vec<_> = log.observe(0).iter().map(Extent::bytes).collect();
        assert!(sizes[..sizes.len() - 1].windows(2).all(|pair| pair[0] + pair[1] > SEGMENT_BYTES / 2), "{sizes:?}");
        assert_eq!(disk.paths().len(), sizes.len() + 1, "{:?}", disk.paths());
    }
}

#[test]
fn readers_on_other_threads_see_no_damage_while_segments_are_swapped() {
    let (disk, mut model, random) = (MemoryDisk::new(0), Model::default(), &mut StdRng::seed_from_u64(0));
    let (log, end) = (open(&disk).unwrap(), AtomicU64::new(0));
    let numbered = |number: u64| {
        let mut builder = BatchBuilder::new(0, None);
        builder.push(Some(&[(number % 23) as u8]), Some(&number.to_be_bytes()));
        builder.finish()
    };
    const RECORDS: u64 = 400;
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for number in 0..RECORDS {
                model.append(&log, Some(numbered(number))).unwrap();
                end.store(number + 1, Ordering::SeqCst);
                if random.random_ratio(1, 5) {
                    log.purge((Term(1), LogIndex(number)));
                    model.compact(&log, 1000).unwrap();
                }
            }
        });
        while !writer.is_finished() {
            let (mut next, end) = (Offset(0), Offset(end.load(Ordering::SeqCst) as i64));
            while next < end {
                let batches = log.batches(next..end, Budget { bytes: 300, at_least_one: true }).unwrap();
                next = batches.last().unwrap().end_offset();
                for (offset, record) in batches.iter().flat_map(records_of) {
                    assert_eq!(record.value.unwrap(), offset.0.to_be_bytes());
                }
            }
        }
    });
    assert!(log.clean_end() > Offset(300) && log.damage().borrow().is_none());
}

#[test]
fn a_tombstone_outlives_its_key_however_many_passes_it_takes_to_reach_it() {
    let (mut model, random) = (Model::default(), &mut StdRng::seed_from_u64(0));
    let log = open(&MemoryDisk::new(0)).unwrap();
    for (key, value) in [(b"a", Some(&b"1"[..])), (b"b", Some(b"1")), (b"c", Some(b"1")), (b"a", None)] {
        let mut builder = BatchBuilder::new(0, None);
        builder.push(Some(key), value);
        model.append(&log, Some(builder.finish())).unwrap();
    }
    log.files.roll(&mut log.files.change().unwrap()).unwrap();
    log.purge((Term(1), LogIndex(3)));
    let offsets_after_pass: [&[i64]; 5] = [&[0, 1, 2, 3], &[0, 1, 2, 3], &[0, 1, 2, 3], &[1, 2, 3], &[1, 2]];
    for expected in offsets_after_pass {
        model.now_ms += RETENTION_MS;
        model.compact(&log, 1).unwrap();
        let left = Replay::of(&model.check(&log, random).1).committed;
        assert_eq!(left.keys().map(|offset| offset.0).collect::<Vec<_>>(), expected);
    }
}
