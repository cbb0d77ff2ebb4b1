//! Where a run keeps the rows that its memory cannot: a temporary file without a name, which ends with the process.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use trift_dataflow::{Error, Shelf, Shelved, Spill};
use trift_sql::Plan;

use crate::input::Input;
use crate::{Mode, RunOptions};

/// State can take several times the room of the input that it comes of.
const STATE_PER_INPUT_BYTE: u64 = 4;

#[derive(Default)]
pub(crate) struct TemporaryShelf {
    file: OnceLock<io::Result<File>>,
    pub(crate) len: AtomicU64,
}

impl TemporaryShelf {
    /// `None` if the state is sure to fit. Streaming mode frees state as it goes, and needs each row when it comes.
    pub(crate) fn spill_for(
        self: &Arc<Self>,
        plan: &Plan,
        input: &Input,
        options: &RunOptions,
        threads: usize,
    ) -> Option<Spill> {
        let (budget, keepers) = (options.memory_bytes?, plan.graph.keyed_state().count());
        let may_overflow = || input.rough_bytes().saturating_mul(STATE_PER_INPUT_BYTE) > budget as u64;
        let held_bytes = budget / 4 / (threads * keepers + plan.sinks.len()).max(1);
        (options.mode == Mode::Batch && keepers > 0 && may_overflow())
            .then(|| Spill { shelf: self.clone(), held_bytes })
    }

    fn with_file(&self, act: impl FnOnce(&File) -> io::Result<()>) -> Result<(), Error> {
        let file = self.file.get_or_init(tempfile::tempfile).as_ref().map_err(ToString::to_string);
        file.and_then(|file| act(file).map_err(|cause| cause.to_string())).map_err(|cause| {
            let folder = std::env::temp_dir();
            Error::TooLarge(format!("cannot spill to {}: {cause}. Set TMPDIR to a folder with room", folder.display()))
        })
    }
}

impl Shelf for TemporaryShelf {
    /// They all have the same types of columns.
    fn put(&self, batches: &[RecordBatch]) -> Result<Shelved, Error> {
        let Some(first) = batches.first() else { return Ok(Shelved(0..0)) };
        // A batch may call a column nullable only if it has a NULL there.
        let fields = first.schema_ref().fields().iter().map(|field| Field::clone(field).with_nullable(true));
        let mut writer = StreamWriter::try_new(Vec::new(), &Schema::new(Vec::from_iter(fields)))?;
        batches.iter().try_for_each(|rows| writer.write(rows))?;
        let bytes = writer.into_inner()?;
        let start = self.len.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.with_file(|file| file.write_all_at(&bytes, start)).map(|()| Shelved(start..start + bytes.len() as u64))
    }

    fn take(&self, Shelved(place): Shelved) -> Result<Vec<RecordBatch>, Error> {
        let mut bytes = vec![0; (place.end - place.start) as usize];
        self.with_file(|file| file.read_exact_at(&mut bytes, place.start))?;
        Ok(StreamReader::try_new(bytes.as_slice(), None)?.collect::<Result<_, _>>()?)
    }
}
