//! The ends of a run. A [`Renderer`] makes text of rows on any thread, and [`Sinks`] writes it on one at a time.

mod held;
mod part_file;
mod render;
mod table;

use std::io::{self, Seek, Write};

use tempfile::SpooledTempFile;
use trift_connectors::SinkSpec;
use trift_sql::{Plan, PlannedSink};

pub(crate) use self::held::HeldRows;
use self::part_file::PartFile;
pub(crate) use self::render::Renderer;
pub use self::table::{Table, escape};
use crate::{OutputFormat, RunError};

/// A result that waits for an earlier one goes to a temporary file beyond this.
const SPOOL_MEMORY_BYTES: usize = 4 << 20;

pub(crate) struct Sinks<'a> {
    sinks: Vec<Sink>,
    out: Pipe<&'a mut (dyn Write + Send)>,
}

struct Sink {
    /// Lays out the text first.
    table: Option<Table>,
    /// Written with the first rows, so that a run which fails before them prints nothing.
    header: Vec<u8>,
    target: Target,
}

enum Target {
    Out,
    /// Another sink has `out`, so this one's text follows at the end.
    OutLater(SpooledTempFile),
    StandardError(Pipe<io::Stderr>),
    File(PartFile),
    Nowhere,
}

impl<'a> Sinks<'a> {
    pub(crate) fn open(plan: &Plan, format: OutputFormat, out: &'a mut (dyn Write + Send)) -> Result<Self, RunError> {
        let mut sinks: Vec<Sink> = Vec::new();
        for PlannedSink { node, table, position, spec } in &plan.sinks {
            let out_is_taken = sinks.iter().any(|sink| matches!(sink.target, Target::Out));
            let target = match spec {
                SinkSpec::Topic { .. } => return Err(RunError::needs_broker(*position, table)),
                SinkSpec::Files { path, overwrite, .. } => Target::File(PartFile::create(path, *overwrite)?),
                SinkSpec::Discard => Target::Nowhere,
                SinkSpec::Print { standard_error: true, .. } => Target::StandardError(Pipe::new(io::stderr())),
                _ if out_is_taken => Target::OutLater(SpooledTempFile::new(SPOOL_MEMORY_BYTES)),
                _ => Target::Out,
            };
            let mut sink = Sink { table: None, header: Vec::new(), target };
            if matches!(spec, SinkSpec::Results) && format != OutputFormat::Jsonl {
                sink.header.extend(out_is_taken.then_some(b'\n'));
                let schema = plan.graph.schema(*node);
                match format {
                    OutputFormat::Csv => render::write_csv_header(schema, &mut sink.header),
                    _ => sink.table = Some(Table::new(schema)),
                }
            }
            sinks.push(sink);
        }
        let mut out = Pipe::new(out);
        plan.explanations.iter().try_for_each(|text| writeln!(out, "{text}")).map_err(cannot_write_results)?;
        Ok(Self { sinks, out })
    }

    pub(crate) fn write(&mut self, sink: usize, text: &[u8]) -> Result<(), RunError> {
        let sink = &mut self.sinks[sink];
        match sink.table.as_mut().map(|table| table.add(text)) {
            Some(lines) => sink.write(lines.as_bytes(), &mut self.out),
            None => sink.write(text, &mut self.out),
        }
    }

    /// Whether the reader of `out` has left, and no other sink needs the run to go on.
    pub(crate) fn is_unread(&self) -> bool {
        self.out.closed
            && !self.sinks.iter().any(|sink| matches!(sink.target, Target::File(_) | Target::StandardError(_)))
    }

    pub(crate) fn finish(mut self) -> Result<(), RunError> {
        let mut files = Vec::new();
        for mut sink in self.sinks {
            let mut ending = std::mem::take(&mut sink.header);
            ending.extend(sink.table.take().map(Table::finish).unwrap_or_default().bytes());
            sink.write(&ending, &mut self.out)?;
            match sink.target {
                Target::OutLater(mut spool) => {
                    spool.rewind().and_then(|()| io::copy(&mut spool, &mut self.out)).map_err(cannot_write_results)?;
                }
                Target::File(file) => files.push(file),
                _ => {}
            }
        }
        self.out.flush().map_err(cannot_write_results)?;
        PartFile::publish_all(files)
    }
}

impl Sink {
    fn write(&mut self, text: &[u8], out: &mut impl Write) -> Result<(), RunError> {
        if text.is_empty() {
            return Ok(());
        }
        for text in [&std::mem::take(&mut self.header), text] {
            match &mut self.target {
                Target::Out => out.write_all(text).map_err(cannot_write_results)?,
                Target::OutLater(spool) => spool.write_all(text).map_err(|cause| RunError::Write {
                    target: format!("a temporary file in {}", std::env::temp_dir().display()),
                    cause,
                })?,
                Target::StandardError(pipe) => pipe.write_all(text).map_err(cannot_write_results)?,
                Target::File(file) => file.write(text)?,
                Target::Nowhere => {}
            }
        }
        Ok(())
    }
}

fn cannot_write_results(cause: io::Error) -> RunError {
    RunError::Write { target: "the results".into(), cause }
}

/// A reader that leaves, as `head` does, is no error: the rest is dropped.
struct Pipe<W> {
    writer: W,
    closed: bool,
}

impl<W: Write> Pipe<W> {
    fn new(writer: W) -> Self {
        Self { writer, closed: false }
    }

    fn unless_closed<T>(&mut self, otherwise: T, act: impl FnOnce(&mut W) -> io::Result<T>) -> io::Result<T> {
        if !self.closed {
            match act(&mut self.writer) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.closed = true,
                outcome => return outcome,
            }
        }
        Ok(otherwise)
    }
}

impl<W: Write> Write for Pipe<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unless_closed(bytes.len(), |writer| writer.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unless_closed((), Write::flush)
    }
}
