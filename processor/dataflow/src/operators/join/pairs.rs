//! Candidate pairs, gathered so that the condition is evaluated on many at once.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};

use super::layout::emit_copies;
use crate::batch::{Batch, record_batch};
use crate::codec::RowDecoder;
use crate::counts::Counts;
use crate::effects::{Reject, Rejects};
use crate::error::Result;
use crate::expression::Expr;
use crate::graph::{Join, Shape};
use crate::operators::process::Context;
use crate::operators::{BATCH_BYTES, BATCH_ROWS, filter};

pub(super) struct Pairs {
    condition: Option<Expr>,
    /// The left columns and then the right ones.
    schema: SchemaRef,
    bytes: Vec<u8>,
    pairs: Vec<Pair>,
    /// The rows that they give if all match.
    copies: usize,
    /// Since the counts were last taken: the pairs that have been judged, and those that did not match.
    judged: u64,
    refused: Cell<u64>,
}

struct Pair {
    bytes: Range<usize>,
    right_start: usize,
    weight: i64,
}

impl Pairs {
    pub(super) fn new(join: &Join, inputs: &[&Shape]) -> Self {
        let fields: Vec<_> = inputs.iter().flat_map(|input| input.schema.fields().iter().cloned()).collect();
        let (bytes, pairs, copies, judged, refused) = Default::default();
        Self {
            condition: join.condition.clone(),
            schema: Arc::new(Schema::new(fields)),
            bytes,
            pairs,
            copies,
            judged,
            refused,
        }
    }

    pub(super) fn push(&mut self, left: &[u8], right: &[u8], weight: i64) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(left);
        self.bytes.extend_from_slice(right);
        self.pairs.push(Pair { bytes: start..self.bytes.len(), right_start: start + left.len(), weight });
        self.copies = self.copies.saturating_add(weight.unsigned_abs() as usize);
    }

    pub(super) fn len(&self) -> usize {
        self.pairs.len()
    }

    /// A number that rises with each push, and that clearing leaves as it is.
    pub(super) fn gathered(&self) -> u64 {
        self.judged + self.pairs.len() as u64
    }

    pub(super) fn copies(&self) -> usize {
        self.copies
    }

    pub(super) fn fill_a_batch(&self) -> bool {
        self.pairs.len() >= BATCH_ROWS || self.bytes.len() >= BATCH_BYTES
    }

    /// A pair's left and right rows, and its weight.
    pub(super) fn get(&self, index: usize) -> ([&[u8]; 2], i64) {
        let Pair { bytes, right_start, weight } = &self.pairs[index];
        ([&self.bytes[bytes.start..*right_start], &self.bytes[*right_start..bytes.end]], *weight)
    }

    pub(super) fn take_counts(&mut self, counts: &mut Counts) {
        counts.pairs += std::mem::take(&mut self.judged);
        counts.refused_pairs += self.refused.take();
    }

    pub(super) fn clear(&mut self) {
        self.judged += self.pairs.len() as u64;
        self.bytes.clear();
        self.pairs.clear();
        self.copies = 0;
    }

    /// The places of the pairs that meet the condition, in order.
    pub(super) fn matching(&self, context: &mut Context<'_, '_>) -> Result<Vec<usize>> {
        if self.condition.is_none() || self.pairs.is_empty() {
            return Ok((0..self.len()).collect());
        }
        let places = self.decode_matching(context)?.origins.into_iter();
        Ok(places.flat_map(|places| places.to_vec()).map(|place| place as usize).collect())
    }

    /// All that an inner join has to do. The batch on which the condition was evaluated becomes the output.
    pub(super) fn emit_matching(&self, context: &mut Context<'_, '_>) -> Result<()> {
        if self.pairs.is_empty() || self.copies != self.len() {
            return self
                .matching(context)?
                .into_iter()
                .map(|index| self.get(index))
                .try_for_each(|(rows, weight)| emit_copies(&rows, weight, context));
        }
        let batch = self.decode_matching(context)?;
        context.emit_batch(Batch { origins: None, ..batch })
    }

    /// With a condition, each row's origin is its pair's place.
    fn decode_matching(&self, context: &mut Context<'_, '_>) -> Result<Batch> {
        let rows = self.pairs.iter().map(|pair| &self.bytes[pair.bytes.clone()]);
        let rows = record_batch(&self.schema, RowDecoder::for_schema(&self.schema)?.decode(rows)?, self.len())?;
        let weights = self.pairs.iter().map(|pair| pair.weight);
        let weights = weights.clone().any(|weight| weight != 1).then(|| weights.collect());
        let Some(condition) = &self.condition else { return Ok(Batch { rows, weights, origins: None }) };
        let (all, mut failed) = (Batch { rows, weights, origins: Some((0..self.len() as u32).collect()) }, Vec::new());
        let kept = filter(condition, &all, &mut Rejects { node: context.rejects.node, list: &mut failed })?;
        context.rejects.list.extend(failed.into_iter().map(|reject| Reject { origin: None, ..reject }));
        context.charge(all.len() - kept.len());
        self.refused.set(self.refused.get() + (all.len() - kept.len()) as u64);
        Ok(kept)
    }
}
