//! Messages between shards, as records of the job's shuffle topic: one partition for each receiver.
//!
//! A record is a frame: format (1 byte), flags (1), sender (2), operator (4), and then either an encoded watermark or
//! an Arrow IPC stream. The last frame of a sender's step is marked, because a receiver applies only whole steps and a
//! fetch can end anywhere.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use trift_client::{OutRecord, Reader, Transaction};
use trift_dataflow::{Changes, Keyspace, Message, OperatorId, Payload, Progress, Shard, Store};

use super::ShardContext;
use super::rhythm::Rhythm;
use super::sources::Flow;

const FORMAT: u8 = 1;
const FLAGS_AT: usize = 1;
const ENDS_STEP: u8 = 1;
const IS_PROGRESS: u8 = 2;
/// Frames are large, so few make a batch of work.
const FETCH_FRAMES: usize = 16;
/// The state under this label is an encoded [`Assembler`].
const LABEL: &str = "trift/shuffle";

struct Frame {
    sender: usize,
    ends_step: bool,
    message: Message,
}

fn encode(sender: usize, message: &Message) -> Result<Vec<u8>> {
    let mut frame = vec![FORMAT, 0];
    frame.extend_from_slice(&u16::try_from(sender)?.to_be_bytes());
    frame.extend_from_slice(&message.operator.0.to_be_bytes());
    match &message.payload {
        Payload::Progress(progress) => {
            frame[FLAGS_AT] |= IS_PROGRESS;
            progress.encode(&mut frame);
        }
        Payload::Rows(rows) => {
            let mut writer = StreamWriter::try_new(&mut frame, rows.schema_ref())?;
            writer.write(rows)?;
            writer.finish()?;
        }
    }
    Ok(frame)
}

fn decode(frame: &[u8]) -> Result<Frame> {
    let [FORMAT, flags, s0, s1, o0, o1, o2, o3, body @ ..] = frame else { bail!("it is not in this release's format") };
    let payload = match flags & IS_PROGRESS {
        0 => Payload::Rows(StreamReader::try_new(body, None)?.next().context("it has no rows")??),
        _ => Payload::Progress(Progress::decode(body)?),
    };
    let message = Message { operator: OperatorId(u32::from_be_bytes([*o0, *o1, *o2, *o3])), payload };
    Ok(Frame { sender: u16::from_be_bytes([*s0, *s1]).into(), ends_step: flags & ENDS_STEP != 0, message })
}

pub(super) struct ShuffleOutput {
    topic: String,
    sender: usize,
    /// This step's frames for each shard.
    frames: Vec<Vec<Vec<u8>>>,
}

impl ShuffleOutput {
    pub(super) fn new(context: &ShardContext) -> Self {
        Self {
            topic: context.part.generation.shuffle_topic(),
            sender: context.index,
            frames: vec![Vec::new(); context.count()],
        }
    }

    pub(super) fn add(&mut self, to: usize, message: &Message) -> Result<()> {
        self.frames[to].push(encode(self.sender, message)?);
        Ok(())
    }

    pub(super) fn bytes(&self) -> usize {
        self.frames.iter().flatten().map(Vec::len).sum()
    }

    pub(super) fn send(&mut self, transaction: &mut Transaction<'_>) -> Result<()> {
        for (to, frames) in self.frames.iter_mut().enumerate() {
            frames.last_mut().into_iter().for_each(|last| last[FLAGS_AT] |= ENDS_STEP);
            for frame in frames.drain(..) {
                transaction.send(OutRecord {
                    topic: &self.topic,
                    partition: Some(to as i32),
                    value: Some(&frame),
                    ..OutRecord::default()
                })?;
            }
        }
        Ok(())
    }
}

/// Puts senders' interleaved frames together into whole steps, each exactly once.
///
/// After a restart reading resumes at the first frame of any step that was incomplete, so frames of other senders'
/// steps come again. Each sender's `applied` offset tells those apart.
struct Assembler<T> {
    /// For each sender, the offset after its last applied step.
    applied: Vec<i64>,
    /// For each sender, the frames of its incomplete step, with their offsets.
    partial: Vec<Vec<(i64, T)>>,
}

impl<T> Assembler<T> {
    /// Also gives the offset at which to resume. The stored form is that offset and then `applied`, 8 bytes each.
    fn open(senders: usize, stored: Option<&[u8]>) -> Result<(Self, i64)> {
        let mut offsets = stored.map_or(vec![0; senders + 1], |stored| {
            stored.as_chunks().0.iter().copied().map(i64::from_be_bytes).collect()
        });
        ensure!(offsets.len() == senders + 1, "the stored shuffle position is that of another number of shards");
        let resume = offsets.remove(0);
        Ok((Self { applied: offsets, partial: (0..senders).map(|_| Vec::new()).collect() }, resume))
    }

    /// Gives the sender's step, if this frame completes it.
    fn add(&mut self, sender: usize, offset: i64, ends_step: bool, frame: T) -> Result<Vec<(i64, T)>> {
        let applied = self.applied.get_mut(sender).context("it is from no shard of this job")?;
        if offset >= *applied {
            self.partial[sender].push((offset, frame));
            if ends_step {
                *applied = offset + 1;
                return Ok(std::mem::take(&mut self.partial[sender]));
            }
        }
        Ok(Vec::new())
    }

    /// The offset below which every frame is applied, when reading has reached `read`.
    fn resume_offset(&self, read: i64) -> i64 {
        self.partial.iter().filter_map(|frames| Some(frames.first()?.0)).fold(read, i64::min)
    }

    fn encode(&self, read: i64) -> Vec<u8> {
        std::iter::once(&self.resume_offset(read))
            .chain(&self.applied)
            .flat_map(|offset| offset.to_be_bytes())
            .collect()
    }
}

pub(super) struct ShuffleInput {
    reader: Reader,
    pub(super) rhythm: Rhythm,
    assembler: Assembler<Message>,
    /// Passing a marker alone is not written down, or each commit would cause another.
    applied_in_step: bool,
    /// The resume offset of the last checkpoint.
    stored: i64,
}

impl ShuffleInput {
    pub(super) fn open(context: &ShardContext) -> Result<Option<Self>> {
        let partitions = context.part.shuffle_partitions(&context.plan);
        let Some(partition) = partitions.get(context.index) else { return Ok(None) };
        let (assembler, resume) =
            Assembler::open(context.count(), context.store().get(keyspace().prefix())?.as_deref())?;
        let rhythm = Rhythm::default();
        let from = vec![(partition.clone(), resume)];
        let reader = Reader::new(&context.node.control.cluster, from, context.reader_bytes(), rhythm.listener())?;
        Ok(Some(Self { reader, rhythm, assembler, applied_in_step: false, stored: resume }))
    }

    pub(super) fn read(&mut self, shard: &mut Shard, now: Duration) -> Result<Flow> {
        let fetched = self.reader.fetch(FETCH_FRAMES)?;
        for record in fetched.records() {
            let unreadable = || format!("cannot read the shuffle record at offset {}", record.offset());
            let Frame { sender, ends_step, message } =
                decode(record.value().unwrap_or_default()).with_context(unreadable)?;
            for (_, message) in
                self.assembler.add(sender, record.offset(), ends_step, message).with_context(unreadable)?
            {
                self.applied_in_step = true;
                shard.receive(sender, message, now)?;
            }
        }
        Ok(if fetched.is_full() { Flow::More } else { Flow::Drained })
    }

    pub(super) fn position(&self) -> i64 {
        self.assembler.resume_offset(self.reader.positions()[0])
    }

    pub(super) fn backlog(&self) -> i64 {
        self.reader.backlog()
    }

    /// Once the step of the last checkpoint has committed, no restart reads below this.
    pub(super) fn stored_resume_offset(&self) -> i64 {
        self.stored
    }

    pub(super) fn checkpoint(&mut self, changes: &mut Changes) {
        if std::mem::take(&mut self.applied_in_step) {
            let read = self.reader.positions()[0];
            changes.write(0, keyspace(), &[], Some(&self.assembler.encode(read)));
            self.stored = self.assembler.resume_offset(read);
        }
    }
}

fn keyspace() -> Keyspace {
    Keyspace::of_shard(OperatorId::of(LABEL))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_watermark_frame_has_a_fixed_stored_form() {
        let message = Message { operator: OperatorId(0x0a0b_0c0d), payload: Payload::Progress(Progress::active(5)) };
        let frame = encode(3, &message).unwrap();
        assert_eq!(frame, [1, 2, 0, 3, 0x0a, 0x0b, 0x0c, 0x0d, 0, 0, 0, 0, 0, 0, 0, 5, 0]);
        let decoded = decode(&frame).unwrap();
        assert_eq!((decoded.sender, decoded.ends_step, decoded.message.operator), (3, false, message.operator));
        assert!(decode(&[&[2], &frame[1..]].concat()).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// Each run reads some frames, and then either commits or loses what it did. All runs end in a restart.
        #[test]
        fn every_frame_is_applied_once_in_order_and_with_its_whole_step(
            mut log in prop::collection::vec((0..3_usize, any::<bool>()), 0..60),
            mut runs in prop::collection::vec((0..20_usize, any::<bool>()), 0..12),
        ) {
            log.extend((0..3).map(|sender| (sender, true)));
            runs.push((usize::MAX, true));
            let (mut stored, mut committed, mut trimmed) = (None::<Vec<u8>>, Vec::new(), 0);
            for (frames, commits) in runs {
                let (mut assembler, mut read) = Assembler::open(3, stored.as_deref()).unwrap();
                prop_assert!(read >= trimmed);
                let mut applied = Vec::new();
                for &(sender, ends_step) in log.iter().skip(read as usize).take(frames) {
                    let step = assembler.add(sender, read, ends_step, read as usize).unwrap();
                    prop_assert!(step.last().is_none_or(|&(_, frame)| log[frame].1));
                    applied.extend(step.into_iter().map(|(_, frame)| frame));
                    read += 1;
                }
                if commits && !applied.is_empty() {
                    stored = Some(assembler.encode(read));
                    trimmed = trimmed.max(assembler.resume_offset(read));
                    committed.extend(applied);
                }
            }
            for sender in 0..3 {
                let of_sender = |frame: &usize| log[*frame].0 == sender;
                let expected: Vec<_> = (0..log.len()).filter(of_sender).collect();
                prop_assert_eq!(committed.iter().copied().filter(of_sender).collect::<Vec<_>>(), expected);
            }
        }
    }
}
