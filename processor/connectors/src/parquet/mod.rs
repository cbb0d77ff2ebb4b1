//! Parquet files. Their rows are columns already, so they pass by the decoder's own.

mod conform;

use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::{Arc, Once};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use self::conform::{conform, find_field};
use crate::files::{Chunk, FileInfo, Stored};
use crate::spec::RecordLayout;

/// A batch that is read has about so many bytes, within these numbers of rows.
const BATCH_BYTES: u64 = 512 << 10;
const BATCH_ROWS: (u64, u64) = (1, 8192);

fn invalid(reason: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}

/// Some damage makes the library panic. That is an error of the input, and so is not printed.
fn contained<T>(read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    thread_local!(static IS_READING: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let former = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_READING.get() {
                former(panic);
            }
        }));
    });
    IS_READING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_READING.set(false);
    outcome.unwrap_or_else(|_| Err(invalid("the Parquet file is damaged")))
}

/// Its positions count rows.
pub(crate) struct ParquetReader {
    batches: ParquetRecordBatchReader,
    /// Each with its place in the table's schema, and its name in the file.
    wanted: Vec<(usize, Field, String)>,
    info: Arc<FileInfo>,
    /// Read, and not yet handed out.
    ahead: Option<RecordBatch>,
    row_bytes: u64,
    position: u64,
    rows: u64,
}

impl ParquetReader {
    pub(crate) fn open(path: &Path, position: u64, layout: &RecordLayout) -> io::Result<Self> {
        let stored = Stored::open(path, 0)?;
        let (info, file) = (Arc::new(FileInfo::of(path, stored.facts()?)?), stored.into_file()?);
        contained(|| {
            // Another program's hints would give dictionaries, views and zones of its own.
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options);
            let builder =
                builder.map_err(|error| invalid(format!("it is no Parquet file, or is cut short ({error})")))?;
            let (mut wanted, mut roots) = (Vec::new(), Vec::new());
            for (column, name) in &layout.value.fields {
                let root = find_field(builder.schema().fields(), name).map_err(invalid)?;
                wanted.push((
                    *column,
                    layout.schema.field(*column).clone(),
                    builder.schema().field(root).name().clone(),
                ));
                roots.push(root);
            }
            let (groups, mask) =
                (builder.metadata().row_groups(), ProjectionMask::roots(builder.parquet_schema(), roots));
            let sum = |of: fn(&_) -> i64| groups.iter().map(of).fold(0, i64::saturating_add).max(0) as u64;
            let rows = sum(|group| group.num_rows());
            let row_bytes = (sum(|group| group.total_byte_size()) / rows.max(1)).max(1);
            let batch_rows = (BATCH_BYTES / row_bytes).clamp(BATCH_ROWS.0, BATCH_ROWS.1) as usize;
            let builder = builder.with_projection(mask).with_batch_size(batch_rows);
            let batches =
                if position > 0 { builder.with_offset(position as usize) } else { builder }.build().map_err(invalid)?;
            Ok(Self { batches, wanted, info, ahead: None, row_bytes, position, rows })
        })
    }

    pub(crate) fn next_chunk(&mut self, target_bytes: usize) -> io::Result<Option<Chunk>> {
        let next = self
            .ahead
            .take()
            .map(Ok)
            .or_else(|| contained(|| self.batches.next().transpose().map_err(invalid)).transpose());
        let Some(rows) = next.transpose()? else { return Ok(None) };
        let len = rows.num_rows().min((target_bytes / self.row_bytes as usize).max(1));
        self.ahead = (len < rows.num_rows()).then(|| rows.slice(len, rows.num_rows() - len));
        let column = |(place, field, name): &(usize, Field, String)| {
            let stored = rows.column_by_name(name).ok_or_else(|| invalid(format!("it has no column `{name}`")))?;
            let misfit = |reason| {
                invalid(format!(
                    "column `{name}`, in rows {} to {}: {reason}",
                    self.position + 1,
                    self.position + len as u64
                ))
            };
            Ok((*place, conform(&stored.slice(0, len), field.data_type()).map_err(misfit)?))
        };
        let columns: Vec<(usize, ArrayRef)> = self.wanted.iter().map(column).collect::<io::Result<_>>()?;
        self.position += len as u64;
        Ok(Some(Chunk::of_columns(columns, len, self.position, self.info.clone())))
    }

    pub(crate) fn file_bytes_read(&self) -> u64 {
        (self.info.bytes as f64 * self.position as f64 / self.rows.max(1) as f64) as u64
    }
}

/// Each call appends what is ready of the file to `out`.
pub(crate) struct ParquetWriter {
    writer: ArrowWriter<Vec<u8>>,
    schema: SchemaRef,
    columns: Vec<usize>,
}

impl ParquetWriter {
    pub(crate) fn new(layout: &RecordLayout) -> io::Result<Self> {
        let columns: Vec<_> = layout.value.fields.iter().map(|(column, _)| *column).collect();
        let schema = Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|&it| layout.schema.field(it).clone()))));
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(Self { writer: ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))?, schema, columns })
    }

    pub(crate) fn write(&mut self, rows: &RecordBatch, out: &mut Vec<u8>) -> io::Result<()> {
        let columns = self.columns.iter().map(|&column| rows.column(column).clone()).collect();
        self.writer.write(&RecordBatch::try_new(self.schema.clone(), columns).map_err(io::Error::other)?)?;
        out.append(self.writer.inner_mut());
        Ok(())
    }

    pub(crate) fn held_bytes(&self) -> usize {
        if self.writer.in_progress_rows() > 0 { self.writer.memory_size() } else { 0 }
    }

    pub(crate) fn end_row_group(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        self.writer.flush()?;
        out.append(self.writer.inner_mut());
        Ok(())
    }

    pub(crate) fn finish(self, out: &mut Vec<u8>) -> io::Result<()> {
        out.extend(self.writer.into_inner()?);
        Ok(())
    }
}
