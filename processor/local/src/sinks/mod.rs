//! The ends of a run. A [`Renderer`] makes text of rows on any thread, and [`Sinks`] writes it on one at a time.

mod held;
mod part_file;
mod render;
mod table;
mod topic;

use std::io::{self, Seek, Write};

use tempfile::SpooledTempFile;
use trift_connectors::SinkSpec;
use trift_sql::{Plan, PlannedSink};

pub(crate) use self::held::HeldRows;
use self::part_file::PartFile;
pub(crate) use self::render::{Rendered, Renderer};
pub use self::table::{Table, escape};
use self::topic::TopicSink;
use crate::topics::KafkaTable;
use crate::{OutputFormat, RunError, RunOptions};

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
    File(Box<PartFile>),
    Topic(Box<TopicSink>),
    Nowhere,
}

impl<'a> Sinks<'a> {
    pub(crate) fn open(plan: &Plan, options: &RunOptions, out: &'a mut (dyn Write + Send)) -> Result<Self, RunError> {
        let (mut sinks, format) = (Vec::<Sink>::new(), options.output);
        for PlannedSink { node, table, position, spec } in &plan.sinks {
            let out_is_taken = sinks.iter().any(|sink| matches!(sink.target, Target::Out));
            let target = match spec {
                SinkSpec::Topic { topic, layout, client } => {
                    let table = KafkaTable::new(&options.brokers, client, (table, *position))?;
                    Target::Topic(TopicSink::new(table, topic, layout).into())
                }
                SinkSpec::Files { path, layout, overwrite, .. } => {
                    Target::File(PartFile::create(path, layout, *overwrite)?.into())
                }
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

    pub(crate) fn write(&mut self, sink: usize, rendered: &Rendered) -> Result<(), RunError> {
        let sink = &mut self.sinks[sink];
        let text = match (rendered, &mut sink.target) {
            (Rendered::Text(text), _) => text,
            (Rendered::Rows(batch), Target::File(file)) => return file.write_rows(batch),
            (Rendered::Rows(batch), Target::Topic(topic)) => return topic.write(batch),
            (Rendered::Rows(_), _) => return Ok(()),
        };
        match sink.table.as_mut().map(|table| table.add(text)) {
            Some(lines) => sink.write(lines.as_bytes(), &mut self.out),
            None => sink.write(text, &mut self.out),
        }
    }

    /// Whether the reader of `out` has left, and no other sink needs the run to go on.
    pub(crate) fn is_unread(&self) -> bool {
        self.out.closed
            && !self
                .sinks
                .iter()
                .any(|sink| matches!(sink.target, Target::File(_) | Target::Topic(_) | Target::StandardError(_)))
    }

    pub(crate) fn finish(mut self) -> Result<(), RunError> {
        let (mut files, mut topics) = (Vec::new(), Vec::new());
        for mut sink in self.sinks {
            let mut ending = std::mem::take(&mut sink.header);
            ending.extend(sink.table.take().map(Table::finish).unwrap_or_default().bytes());
            sink.write(&ending, &mut self.out)?;
            match sink.target {
                Target::OutLater(mut spool) => {
                    spool.rewind().and_then(|()| io::copy(&mut spool, &mut self.out)).map_err(cannot_write_results)?;
                }
                Target::File(file) => files.push(*file),
                Target::Topic(topic) => topics.push(*topic),
                _ => {}
            }
        }
        self.out.flush().map_err(cannot_write_results)?;
        PartFile::publish_all(files, || TopicSink::commit_all(topics))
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
                Target::Topic(_) | Target::Nowhere => {}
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
