//! Which of a sender's rows can be added up before the shuffle. Rows are judged late here, while their origins are known.

use arrow::array::{Array, BinaryArray};
use foldhash::fast::RandomState;
use hashbrown::HashMap;
use trift_config::job::MAX_ROW_BYTES;

use super::windows::late_reason;
use crate::batch::Batch;
use crate::codec::encode_rows;
use crate::effects::{RejectKind, Rejects};
use crate::error::Result;
use crate::graph::{Time, Window, WindowShape};
use crate::key_table::KeyTable;
use crate::operators::{Lateness, milliseconds};

/// The cell of the rows that are left out. It is never sent.
pub(super) const NOWHERE: u32 = 0;

/// Rows of one key that count in the same windows.
#[derive(Clone, Default)]
pub(super) struct Cell {
    pub(super) key: u32,
    /// The ends of their first and last windows, or a session's start and end.
    pub(super) span: (i64, i64),
    /// A row so far behind that it matters which sessions its watermark has closed is alone in its cell.
    pub(super) straggler: Option<Box<Straggler>>,
}

#[derive(Clone)]
pub(super) struct Straggler {
    pub(super) watermark: i64,
    /// For the dead letter, if it can be late.
    pub(super) row: Vec<u8>,
}

pub(super) struct Cells {
    window: Option<Window>,
    /// Then a key's cells are in the order of its rows.
    keeps_order: bool,
    pub(super) keys: KeyTable,
    pub(super) all: Vec<Cell>,
    /// For each key, the cell that its last row went to.
    latest: Vec<u32>,
    /// The cells that have been their key's latest.
    earlier: HashMap<(u32, (i64, i64)), u32, RandomState>,
    straggler_bytes: usize,
}

impl Cells {
    pub(super) fn new(window: Option<Window>, keeps_order: bool) -> Self {
        let (keys, latest, earlier) = Default::default();
        Self { window, keeps_order, keys, all: vec![Cell::default()], latest, earlier, straggler_bytes: 0 }
    }

    /// Each row's cell. `is_left_out` says which rows have been rejected already.
    pub(super) fn assign(
        &mut self,
        batch: &Batch,
        (keys, is_left_out): (&BinaryArray, &[bool]),
        lateness: Lateness<'_>,
        rejects: &mut Rejects<'_>,
    ) -> Result<Vec<u32>> {
        let keys = self.keys.intern_all(keys);
        self.latest.resize(self.keys.len(), NOWHERE);
        let mut cells = vec![NOWHERE; batch.len()];
        let rows = keys.into_iter().enumerate().filter(|&(row, _)| !is_left_out[row]);
        let Some(window @ Window { time: Time::Event(column), .. }) = self.window else {
            rows.for_each(|(row, key)| cells[row] = self.cell_of(key, (0, 0)));
            return Ok(cells);
        };
        let (times, mut slice) = (milliseconds(batch.rows.column(column))?, Slice::default());
        for (row, key) in rows {
            if times.is_null(row) {
                rejects.add(batch, row, RejectKind::Failed, || "it has no time for its window".into());
                continue;
            }
            let (time, watermark) = (window.local(times.value(row)), lateness.watermark(batch.origin(row)));
            if let WindowShape::Session { gap } = window.shape {
                let span = (time, time.saturating_add(gap));
                cells[row] = match window.expiry(time) > watermark {
                    true => self.session_of(key, span),
                    false => self.straggler(
                        key,
                        span,
                        watermark,
                        (window.expiry(span.1) <= watermark).then(|| batch.slice(row, 1)),
                    )?,
                };
                continue;
            }
            // Neighbours mostly share a slice, which spares the divisions.
            if !slice.times.contains(&time) {
                slice = Slice::of(&window, time);
            }
            let first = if slice.expiry > watermark { slice.times.end } else { window.first_unexpired(watermark) };
            if first <= slice.last {
                cells[row] = self.cell_of(key, (first, slice.last));
            } else if slice.times.end <= slice.last {
                rejects.add(batch, row, RejectKind::Late, || late_reason(slice.last));
            }
        }
        Ok(cells)
    }

    /// The cell for one that another sender has had.
    pub(super) fn like(&mut self, key: &[u8], span: (i64, i64)) -> u32 {
        let key = self.keys.intern(key);
        self.latest.resize(self.keys.len(), NOWHERE);
        match self.window {
            Some(Window { shape: WindowShape::Session { .. }, .. }) => self.session_of(key, span),
            _ => self.cell_of(key, span),
        }
    }

    /// Of the cells to send.
    pub(super) fn numbers(&self) -> Vec<u32> {
        (NOWHERE + 1..self.all.len() as u32).collect()
    }

    pub(super) fn clear(&mut self) {
        self.keys.clear();
        self.all.truncate(1);
        self.latest.clear();
        self.earlier.clear();
        self.straggler_bytes = 0;
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.keys.memory_bytes() + size_of_val(&self.all[1..]) + self.straggler_bytes
    }

    #[inline]
    fn cell_of(&mut self, key: u32, span: (i64, i64)) -> u32 {
        let latest = self.latest[key as usize];
        if latest != NOWHERE {
            let latest_span = self.all[latest as usize].span;
            if latest_span == span {
                return latest;
            } else if !self.keeps_order {
                self.earlier.insert((key, latest_span), latest);
                if let Some(&cell) = self.earlier.get(&(key, span)) {
                    self.latest[key as usize] = cell;
                    return cell;
                }
            }
        }
        self.add(Cell { key, span, straggler: None })
    }

    fn session_of(&mut self, key: u32, (start, end): (i64, i64)) -> u32 {
        let latest = self.latest[key as usize];
        let Cell { span, straggler, .. } = &mut self.all[latest as usize];
        if latest == NOWHERE || straggler.is_some() || start > span.1 || end < span.0 {
            return self.add(Cell { key, span: (start, end), straggler: None });
        }
        *span = (start.min(span.0), end.max(span.1));
        latest
    }

    fn straggler(&mut self, key: u32, span: (i64, i64), watermark: i64, row: Option<Batch>) -> Result<u32> {
        let row = row.map(|row| encode_rows(row.rows.columns(), 1)).transpose()?;
        let row = row.map(|row| row.value(0).to_vec()).filter(|row| row.len() <= MAX_ROW_BYTES / 2).unwrap_or_default();
        self.straggler_bytes += size_of::<Straggler>() + row.len();
        Ok(self.add(Cell { key, span, straggler: Some(Box::new(Straggler { watermark, row })) }))
    }

    fn add(&mut self, cell: Cell) -> u32 {
        let number = self.all.len() as u32;
        self.latest[cell.key as usize] = number;
        self.all.push(cell);
        number
    }
}

/// Local times that lie in the same windows. The first of those ends where they do.
#[derive(Default)]
struct Slice {
    times: std::ops::Range<i64>,
    last: i64,
    /// Of the first window.
    expiry: i64,
}

impl Slice {
    fn of(window: &Window, time: i64) -> Self {
        let (ends, last) = (window.shape.ends(), window.shape.last_end(time));
        let end = ends.end_of(time);
        let start = end.saturating_sub(ends.size_ms);
        // Where the size is no whole number of slides, a window also starts between two ends.
        let is_uniform = window.shape.last_end(start) == window.shape.last_end(end - 1);
        Self { times: if is_uniform { start..end } else { end..end }, last, expiry: window.expiry(end) }
    }
}
