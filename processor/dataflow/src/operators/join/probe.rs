//! Looks up each arrival's partners among the other input's stored rows.
//!
//! A run is of one input, so it adds no candidates for its own rows. That lets verdicts come later, for a batch at once.

use std::ops::Range;

use super::LEFT;
use super::layout::{Layout, Stored, emit_copies, section};
use super::pairs::Pairs;
use crate::collections::Sorted;
use crate::counts::Counts;
use crate::error::Result;
use crate::graph::JoinKind;
use crate::operators::process::{Arrival, Context, Logic};

/// What sets one sort of join apart. For each row come `admit`, then `meet` with each partner, then `close`. Rows are
/// closed in their order, but later ones may have been admitted by then.
pub(super) trait Rules: Send {
    /// What is remembered of a row until it is closed.
    type Note: Send;

    /// `None` if the row seeks no partners, and is done with.
    fn admit(
        &mut self,
        row: &Arrival<'_>,
        layout: &Layout,
        context: &mut Context<'_, '_>,
    ) -> Result<Option<Self::Note>>;

    /// The entries that may be the row's partners, from the name `from` on.
    fn candidates<'s>(
        &self,
        row: &Arrival<'_>,
        layout: &Layout,
        others: &'s Sorted,
        from: &[u8],
    ) -> impl Iterator<Item = (&'s [u8], &'s [u8])>;

    /// Not called for an inner join, which only emits the pair.
    fn meet(
        &mut self,
        row: (&Arrival<'_>, &mut Self::Note),
        partner: Partner<'_>,
        layout: &Layout,
        context: &mut Context<'_, '_>,
    ) -> Result<()>;

    fn close(&mut self, row: (&Arrival<'_>, &Self::Note), layout: &Layout, context: &mut Context<'_, '_>)
    -> Result<()>;

    /// The weight with which an admitted row joins.
    fn weight(&self, row: &Arrival<'_>, _note: &Self::Note) -> i64 {
        row.weight
    }

    fn wake(&mut self, _key: &[u8], _layout: &Layout, _context: &mut Context<'_, '_>) -> Result<()> {
        Ok(())
    }

    fn may_put_off(&self, _side: usize) -> bool {
        true
    }
}

pub(super) struct Partner<'a> {
    pub(super) side: usize,
    pub(super) name: &'a [u8],
    /// As it was when it became a candidate.
    pub(super) stored: Stored<'a>,
    pair: ([&'a [u8]; 2], i64),
}

impl Partner<'_> {
    pub(super) fn emit_pair(&self, layout: &Layout, context: &mut Context<'_, '_>) -> Result<()> {
        if layout.kind.gives_pairs() { emit_copies(&self.pair.0, self.pair.1, context) } else { Ok(()) }
    }
}

/// Whose a pair is.
struct Candidate {
    /// A place in `admitted`.
    seeker: usize,
    name: Range<usize>,
    count: i64,
    matches: i64,
}

pub(super) struct Prober<R: Rules> {
    rules: R,
    layout: Layout,
    pairs: Pairs,
    /// One for each pair, unless the join is inner.
    candidates: Vec<Candidate>,
    names: Vec<u8>,
    /// Places in the run.
    admitted: Vec<(usize, R::Note)>,
    closed: usize,
    unmatched: [u64; 2],
}

impl<R: Rules> Prober<R> {
    pub(super) fn new(rules: R, layout: Layout, pairs: Pairs) -> Self {
        let (candidates, names, admitted) = (Vec::new(), Vec::new(), Vec::new());
        Self { rules, layout, pairs, candidates, names, admitted, closed: 0, unmatched: [0; 2] }
    }

    /// Adds pairs for the row that was admitted last. If they fill a batch, it gives the name from which to go on.
    fn gather(&mut self, row: &Arrival<'_>, from: &[u8], context: &mut Context<'_, '_>) -> Result<Option<Vec<u8>>> {
        let others = context.state.read(section(1 - row.side), row.key)?;
        if others.is_empty() {
            return Ok(None);
        }
        let seeker = self.admitted.len() - 1;
        let weight = self.rules.weight(row, &self.admitted[seeker].1);
        for (name, value) in self.rules.candidates(row, &self.layout, others, from) {
            if self.pairs.fill_a_batch() {
                return Ok(Some(name.to_vec()));
            }
            let Stored { count, matches, row: other } = Stored::decode(value)?;
            let (left, right) = if row.side == LEFT { (row.row, other) } else { (other, row.row) };
            self.pairs.push(left, right, weight.saturating_mul(count));
            if self.layout.kind != JoinKind::Inner {
                let start = self.names.len();
                self.names.extend_from_slice(name);
                self.candidates.push(Candidate { seeker, name: start..self.names.len(), count, matches });
            }
        }
        Ok(None)
    }

    fn fills_the_step(&self, context: &Context<'_, '_>) -> bool {
        (if self.layout.kind.gives_pairs() { self.pairs.copies() } else { self.pairs.len() }) >= context.allowance()
    }

    /// Judges the gathered pairs and acts on them.
    fn settle(&mut self, rows: &[Arrival<'_>], context: &mut Context<'_, '_>) -> Result<()> {
        if self.layout.kind == JoinKind::Inner {
            self.pairs.emit_matching(context)?;
        } else {
            for index in self.pairs.matching(context)? {
                self.close_before(self.candidates[index].seeker, rows, context)?;
                let Candidate { seeker, ref name, count, matches } = self.candidates[index];
                let ((place, note), pair) = (&mut self.admitted[seeker], self.pairs.get(index));
                let side = 1 - rows[*place].side;
                let stored = Stored { count, matches, row: pair.0[side] };
                let partner = Partner { side, name: &self.names[name.clone()], stored, pair };
                self.rules.meet((&rows[*place], note), partner, &self.layout, context)?;
                context.charge(usize::from(!self.layout.kind.gives_pairs()));
            }
        }
        self.pairs.clear();
        self.candidates.clear();
        self.names.clear();
        Ok(())
    }

    fn close_before(&mut self, seeker: usize, rows: &[Arrival<'_>], context: &mut Context<'_, '_>) -> Result<()> {
        for (place, note) in &self.admitted[std::mem::replace(&mut self.closed, seeker)..seeker] {
            self.rules.close((&rows[*place], note), &self.layout, context)?;
        }
        Ok(())
    }
}

impl<R: Rules> Logic for Prober<R> {
    fn take(&mut self, rows: &[Arrival<'_>], context: &mut Context<'_, '_>) -> Result<usize> {
        let mut taken = 0;
        for (place, row) in rows.iter().enumerate() {
            taken += 1;
            if let Some(note) = self.rules.admit(row, &self.layout, context)? {
                self.admitted.push((place, note));
                let (mut from, gathered) = (Vec::new(), self.pairs.gathered());
                while let Some(next) = self.gather(row, &from, context)? {
                    self.settle(rows, context)?;
                    from = next;
                }
                self.unmatched[row.side] += u64::from(row.weight > 0 && self.pairs.gathered() == gathered);
            }
            if self.fills_the_step(context) && self.rules.may_put_off(row.side) {
                break;
            }
        }
        // Nothing depends on an inner join's verdicts, so its pairs wait until they make a whole batch.
        if self.layout.kind != JoinKind::Inner || self.fills_the_step(context) {
            self.settle(rows, context)?;
        }
        self.close_before(self.admitted.len(), rows, context)?;
        self.admitted.clear();
        self.closed = 0;
        Ok(taken)
    }

    fn wake(&mut self, key: &[u8], _: i64, context: &mut Context<'_, '_>) -> Result<()> {
        self.rules.wake(key, &self.layout, context)
    }

    fn finish(&mut self, context: &mut Context<'_, '_>) -> Result<()> {
        self.settle(&[], context)
    }

    fn take_counts(&mut self, counts: &mut Counts) {
        counts.add(&Counts { unmatched: std::mem::take(&mut self.unmatched), ..Counts::default() });
        self.pairs.take_counts(counts);
    }

    fn may_put_off(&self, side: usize) -> bool {
        self.rules.may_put_off(side)
    }
}
