//! The steps without state between two operators. They run as one closure, so values cross no rows between them.

use std::any::Any;
use std::cell::OnceCell;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryArray};
use trift_dataflow::code::Input;
use trift_dataflow::{Batch, Error, encode_rows};

use crate::connector::TIME;
use crate::guard::{guarded, or_refuse, refuse};
use crate::stream::Change;
use crate::types::{Column, Data, Layout, pack, quoted, unpack, write_text, write_time};

/// What one record may give in all. An iterator that never ends gets here within a second or so.
pub(crate) const MAX_VALUES_OF_A_RECORD: usize = 10_000_000;

/// The tag of an operator's main output.
pub(crate) const MAIN: &str = "";

/// The rows that a chain starts from.
#[derive(Clone)]
pub(crate) struct Feed {
    pub(crate) select: String,
    /// The column with the event time.
    pub(crate) time: Option<String>,
    pub(crate) has_changes: bool,
    pub(crate) has_side_outputs: bool,
}

impl Feed {
    pub(crate) fn query(select: &str, time: Option<String>) -> Self {
        Self { select: select.trim().into(), time, has_changes: false, has_side_outputs: false }
    }

    pub(crate) fn of(table: &str, time: Option<String>) -> Self {
        Self::query(&format!("SELECT * FROM {}", quoted(table)), time)
    }
}

/// Of an operator whose values only Rust reads.
pub(crate) fn packed_columns() -> Vec<Column> {
    [("tag", "STRING"), ("value", "BYTES"), (TIME, "TIMESTAMP(3)")].map(|(name, ty)| (name.into(), ty.into())).into()
}

pub(crate) fn write_packed<T: Data>(tag: &str, value: &T, time: i64, row: &mut Vec<u8>) -> Result<(), String> {
    let mut bytes = Vec::with_capacity(64);
    pack(value, &mut bytes).map(|()| write_tagged(tag, &bytes, time, row))
}

pub(crate) fn write_tagged(tag: &str, packed: &[u8], time: i64, row: &mut Vec<u8>) {
    write_text(tag.as_bytes(), row);
    write_text(packed, row);
    write_time(time, row);
}

pub(crate) struct Rows<'a> {
    batch: &'a Batch,
    encoded: OnceCell<Result<BinaryArray, String>>,
}

impl<'a> Rows<'a> {
    pub(crate) fn of(batch: &'a Batch) -> Self {
        Self { batch, encoded: OnceCell::new() }
    }

    fn encoded(&self, row: usize) -> Result<&[u8], String> {
        let encode = || encode_rows(self.batch.rows.columns(), self.batch.len()).map_err(|error| error.to_string());
        Ok(self.encoded.get_or_init(encode).as_ref().map_err(String::clone)?.value(row))
    }

    /// Lines of text are common enough to skip the codec.
    fn read_string<T: Data>(&self, row: usize) -> Option<T> {
        let mut value = None;
        let string = (&mut value as &mut dyn Any).downcast_mut::<Option<String>>()?;
        let texts = self.batch.rows.columns().first()?.as_string_opt::<i32>()?;
        *string = texts.is_valid(row).then(|| texts.value(row).into());
        value
    }

    fn read<T: Data>(&self, layout: &Layout<T>, row: usize) -> Result<T, String> {
        if let Some(value) = self.read_string(row) {
            return Ok(value);
        }
        Ok(layout.read_from(self.batch.rows.schema_ref().fields(), &mut self.encoded(row)?)?)
    }
}

/// Hands on each value that comes of a row.
pub(crate) type Chain<T> = Arc<dyn Fn(&Rows<'_>, usize, &mut dyn FnMut(T)) -> Result<(), String> + Send + Sync>;

pub(crate) fn typed<T: Data>(layout: Layout<T>) -> Chain<T> {
    Arc::new(move |rows, row, next| {
        (0..rows.batch.weight(row)).try_for_each(|_| rows.read(&layout, row).map(&mut *next))
    })
}

pub(crate) fn changes<T: Data>(layout: Layout<T>) -> Chain<Change<T>> {
    Arc::new(move |rows, row, next| {
        let weight = rows.batch.weight(row);
        let change = if weight > 0 { Change::Insert } else { Change::Retract };
        (0..weight.abs()).try_for_each(|_| rows.read(&layout, row).map(change).map(&mut *next))
    })
}

/// The insertions of a table.
pub(crate) fn pairs<K: Data, V: Data>() -> Chain<(K, V)> {
    let (keys, values) = (Layout::<K>::new(), Layout::<V>::new());
    Arc::new(move |rows, row, next| {
        if rows.batch.weight(row) > 0 {
            let row = &mut rows.encoded(row)?;
            next((keys.read_next(row)?, values.read_next(row)?));
        }
        Ok(())
    })
}

pub(crate) fn tagged<T: Data>(tag: &'static str) -> Chain<T> {
    Arc::new(move |rows, row, next| {
        let (tags, values) =
            (rows.batch.rows.column(0).as_string::<i32>(), rows.batch.rows.column(1).as_binary::<i32>());
        if tags.is_valid(row) && tags.value(row) == tag {
            next(unpack(values.value(row))?);
        }
        Ok(())
    })
}

/// Runs the chain over all rows. `stage` sees each value of a row, and `commit` is called once all of them have
/// passed, so a row that fails leaves nothing behind.
#[inline]
pub(crate) fn run<T, S>(
    chain: &Chain<T>,
    input: &mut Input<'_>,
    mut stage: impl FnMut(T, i64) -> Result<S, String>,
    mut commit: impl FnMut(&Input<'_>, usize, std::vec::Drain<'_, S>) -> Result<(), String>,
) -> Result<(), Error> {
    let (rows, mut staged) = (Rows::of(input.batch()), Vec::new());
    for row in 0..rows.batch.len() {
        staged.clear();
        let outcome = guarded(|| {
            let time = input.time(row).ok_or("it has no event time")?;
            chain(&rows, row, &mut |value| {
                if staged.len() == MAX_VALUES_OF_A_RECORD {
                    refuse(format!("it gives more than {MAX_VALUES_OF_A_RECORD} values"));
                }
                staged.push(or_refuse(stage(value, time)));
            })?;
            commit(input, row, staged.drain(..))
        });
        outcome?.unwrap_or_else(|reason| input.fail(row, reason));
    }
    Ok(())
}
