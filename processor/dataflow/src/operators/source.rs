//! A source's computed columns, and the watermark that each of its records is judged by.

use arrow::array::{Array, Int64Array};
use arrow::datatypes::SchemaRef;

use super::project::{evaluate, without};
use super::{milliseconds, spelled_time};
use crate::batch::Batch;
use crate::effects::{Reject, RejectKind, Rejects};
use crate::error::Result;
use crate::graph::{NodeId, Source};

/// Consecutive rows of one source partition, ready to be pushed.
pub struct Prepared {
    pub(crate) source: NodeId,
    pub(crate) batch: Batch,
    pub(crate) rejects: Vec<Reject>,
    /// The watermark that each row proposes.
    proposals: Option<Int64Array>,
}

/// What event times are held against, so that a wild one cannot make all that follows it late.
#[derive(Clone, Copy, Default)]
pub struct RecordTimes<'a> {
    /// Each record's own timestamp, by origin. A record that is not listed has no bound.
    pub timestamps_ms: &'a [i64],
    pub max_lead_ms: i64,
}

impl RecordTimes<'_> {
    fn without_wild_rows(self, batch: Batch, column: usize, rejects: &mut Rejects<'_>) -> Result<Batch> {
        let Some(earliest) = self.timestamps_ms.iter().min() else { return Ok(batch) };
        let times = milliseconds(batch.rows.column(column))?;
        if arrow::compute::max(&times) <= Some(earliest.saturating_add(self.max_lead_ms)) {
            return Ok(batch);
        }
        let mut wild = Vec::new();
        for (row, time) in times.iter().enumerate() {
            let own = batch.origin(row).and_then(|origin| self.timestamps_ms.get(origin as usize));
            let Some((time, &own)) = time.zip(own) else { continue };
            if time > own.saturating_add(self.max_lead_ms) {
                wild.push(row);
                rejects.add(&batch, row, RejectKind::Failed, || {
                    format!(
                        "the event time {} is too far ahead of the record's own timestamp, {}. If it is right, raise \
                         'trift.max-event-time-lead'",
                        spelled_time(time),
                        spelled_time(own)
                    )
                });
            }
        }
        without(&batch, &wild)
    }
}

impl Prepared {
    pub(crate) fn new(
        source: NodeId,
        definition: &Source,
        schema: &SchemaRef,
        mut decoded: Batch,
        times: RecordTimes<'_>,
    ) -> Result<Self> {
        let mut list = Vec::new();
        let rejects = &mut Rejects { node: source, list: &mut list };
        decoded.origins = decoded.origins.or_else(|| Some((0..decoded.rows.num_rows() as u32).collect()));
        let expressions: Vec<_> = definition.columns.iter().map(|(_, expression)| expression.clone()).collect();
        let (survivors, columns) = evaluate(&expressions, &decoded, rejects)?;
        let mut batch = survivors.with_columns(schema, columns)?;
        let mut proposals = None;
        if let Some(event_time) = &definition.event_time {
            if let Some(present) = batch.rows.column(event_time.column).nulls().filter(|nulls| nulls.null_count() > 0) {
                // A delete holds only its key.
                let lacks_time = |&row: &usize| present.is_null(row) && batch.weight(row) > 0;
                let timeless: Vec<_> = (0..batch.len()).filter(lacks_time).collect();
                let name = schema.field(event_time.column).name();
                for &row in &timeless {
                    rejects.add(&batch, row, RejectKind::Failed, || format!("the event time `{name}` is missing"));
                }
                batch = without(&batch, &timeless)?;
            }
            batch = times.without_wild_rows(batch, event_time.column, rejects)?;
            let (survivors, columns) = evaluate(std::slice::from_ref(&event_time.watermark), &batch, rejects)?;
            (batch, proposals) = (survivors, Some(milliseconds(&columns[0])?));
        }
        Ok(Self { source, batch, rejects: list, proposals })
    }

    /// The greatest watermark that these rows propose, or `i64::MIN`. It is never that of the end of input.
    pub fn watermark(&self) -> i64 {
        self.proposals.as_ref().and_then(arrow::compute::max).map_or(i64::MIN, |greatest| greatest.min(i64::MAX - 1))
    }

    /// A record is judged by the records before it, so none makes itself late.
    pub(crate) fn watermarks_by_origin(&self, mut watermark: i64) -> Vec<i64> {
        let (Some(proposals), Some(origins)) = (&self.proposals, &self.batch.origins) else { return Vec::new() };
        let mut by_origin = Vec::with_capacity(origins.len());
        for (&origin, proposal) in origins.iter().zip(proposals) {
            by_origin.resize(origin as usize + 1, watermark);
            watermark = watermark.max(proposal.unwrap_or(i64::MIN));
        }
        by_origin
    }
}
