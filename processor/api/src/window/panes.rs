//! A key's open windows. A timer that finds nothing due does nothing, so only those that may never go off are cancelled.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use trift_dataflow::code::{Domain, Element, Handler, Scope};
use trift_dataflow::{Error, RejectKind};

use super::contents::Contents;
use super::{Shape, WindowResult, Windows};
use crate::attempt::{Attempt, Entry, attempt, dead_letter};
use crate::chain::MAIN;
use crate::guard::{or_refuse, or_stop};
use crate::time::{Timestamp, ordered, time_at};
use crate::types::{Key, Layout, pack, unpack_state};

/// Named by their last millisecond and then their first.
const PANES: &[u8] = &[0];

/// The first and the last millisecond of a window.
type Span = (i64, i64);

const ALWAYS: Span = (i64::MIN, i64::MAX);

fn name_of((first, last): Span) -> Vec<u8> {
    [ordered(last), ordered(first)].concat()
}

fn span_of(name: &[u8]) -> Span {
    (or_stop(time_at(name.get(size_of::<i64>()..).unwrap_or_default())), or_stop(time_at(name)))
}

/// A tuple, so that no field's name is stored.
#[derive(Serialize, Deserialize)]
struct Pane<S>(
    S,
    /// The times of its earliest and its latest value.
    Span,
    /// How many values it has gained since it was last emitted.
    u64,
    /// When those are to be emitted, by the clock.
    Option<i64>,
);

pub(super) struct Panes<K, C> {
    pub(super) windows: Windows,
    pub(super) contents: Arc<C>,
    pub(super) late: Option<&'static str>,
    pub(super) keys: Layout<K>,
}

impl<K: Key, C: Contents> Panes<K, C> {
    fn load(&self, span: Span, attempt: &mut Attempt<'_>) -> Option<Pane<C::State>> {
        attempt.get(PANES, &name_of(span)).map(|stored| or_stop(unpack_state(&stored)))
    }

    fn store(&self, span: Span, pane: &Pane<C::State>, attempt: &mut Attempt<'_>) {
        let mut packed = Vec::with_capacity(64);
        or_refuse(pack(pane, &mut packed));
        attempt.put(PANES, &name_of(span), Some(&packed));
    }

    /// The windows that a value is in, before sessions merge.
    fn spans(&self, time: i64) -> Result<Vec<Span>, String> {
        let beyond = || format!("its time {time} is too far from 1970 for its window");
        match self.windows.shape {
            Shape::Global => Ok(vec![ALWAYS]),
            Shape::Session { gap } => Ok(vec![(time, time.checked_add(gap).ok_or_else(beyond)? - 1)]),
            Shape::Sliding { size, slide } => {
                time.checked_add(size).and(time.checked_sub(size)).ok_or_else(beyond)?;
                let into_latest =
                    (i128::from(time) - i128::from(self.windows.offset_ms)).rem_euclid(slide.into()) as i64;
                Ok((into_latest..size)
                    .step_by(slide as usize)
                    .map(|back| (time - back, time - back + size - 1))
                    .collect())
            }
        }
    }

    /// The open windows that become one with this.
    fn meeting(&self, (first, last): Span, attempt: &mut Attempt<'_>) -> Vec<Span> {
        let Shape::Session { .. } = self.windows.shape else { return vec![(first, last)] };
        let found = attempt.range(PANES, &ordered(first.saturating_sub(1)), |name| span_of(name).0 <= last + 1);
        found.iter().map(|(name, _)| span_of(name)).collect()
    }

    fn kept_until(&self, (_, last): Span) -> i64 {
        last.saturating_add(self.windows.lateness_ms)
    }

    /// Gives the window that the value has joined and whether that is due, or `None` if it is too late.
    fn add(&self, span: Span, element: Element<'_>, attempt: &mut Attempt<'_>) -> Option<(Span, bool)> {
        let (Windows { domain, trigger, .. }, time) = (self.windows, element.time);
        let met = self.meeting(span, attempt);
        let span = met.iter().fold(span, |all, one| (all.0.min(one.0), all.1.max(one.1)));
        if self.windows.goes_by_event_time() && self.kept_until(span) <= element.watermark {
            return None;
        }
        let (mut state, mut times, mut gained, mut due, mut is_new) = (None, (time, time), 1, None, true);
        for former in met {
            let Some(Pane(its_state, (earliest, latest), its_gain, its_due)) = self.load(former, attempt) else {
                continue;
            };
            state = Some(match state {
                Some(state) => self.contents.merge(state, its_state),
                None => its_state,
            });
            (times, gained) = ((times.0.min(earliest), times.1.max(latest)), gained + its_gain);
            due = due.into_iter().chain(its_due).min();
            if former == span { is_new = false } else { attempt.put(PANES, &name_of(former), None) }
        }
        if let (None, Some(delay_ms)) = (due, trigger.delay_ms) {
            let time = *due.insert(attempt.clock_ms.saturating_add(delay_ms));
            attempt.set_timer((Domain::Processing, time), true);
        }
        // After a window has closed, the timer for its end goes off again at once.
        if (is_new || gained == 1) && (span != ALWAYS || trigger.on_close) {
            // While the clock shows a window's last millisecond, values still join it.
            let lag = i64::from(domain == Domain::Processing);
            attempt.set_timer((domain, span.1.saturating_add(lag)), true);
            attempt.set_timer((domain, self.kept_until(span).saturating_add(lag)), true);
        }
        let state = self.contents.add(state, element.value, attempt);
        self.store(span, &Pane(state, times, gained, due), attempt);
        Some((span, trigger.count.is_some_and(|count| gained >= count)))
    }

    /// The window moves on even if its result fails, or one bad value would fail all later results too.
    fn fire(&self, key: &[u8], span: Span, scope: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        attempt(scope, &self.keys, (key, None), |attempt| {
            if let Some(Pane(state, times, 1.., _)) = self.load(span, attempt) {
                let ((first, last), value) =
                    (if span == ALWAYS { times } else { span }, self.contents.result(state, attempt));
                let (start, end) = (Timestamp(first), Timestamp(last.saturating_add(1)));
                attempt.emit(MAIN, &WindowResult { key: self.keys.read(key)?, start, end, value }, last);
            }
            Ok(())
        })?;
        self.settle(key, span, self.windows.trigger.purges, scope)
    }

    fn settle(&self, key: &[u8], span: Span, discards: bool, scope: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        let outcome = attempt(scope, &self.keys, (key, None), |attempt| {
            match self.load(span, attempt) {
                Some(Pane(state, ..)) if discards => {
                    self.contents.discard(state, attempt);
                    attempt.put(PANES, &name_of(span), None);
                    if span == ALWAYS {
                        attempt.set_timer((self.windows.domain, i64::MAX), false);
                    }
                }
                Some(Pane(state, times, ..)) => self.store(span, &Pane(state, times, 0, None), attempt),
                None => {}
            }
            Ok(())
        });
        outcome.map(drop)
    }

    /// The windows that a timer emits, and those that it ends.
    fn due(&self, (domain, time): (Domain, i64), attempt: &mut Attempt<'_>) -> [Vec<Span>; 2] {
        let (Windows { trigger, lateness_ms, .. }, mut fired, mut ended) = (self.windows, Vec::new(), Vec::new());
        let spans = |entries: Vec<Entry>| entries.into_iter().map(|(name, _)| span_of(&name));
        if domain == Domain::Processing && trigger.delay_ms.is_some() {
            let open: Vec<_> = spans(attempt.range(PANES, &[], |_| true)).collect();
            let is_due =
                |span: &Span| self.load(*span, attempt).is_some_and(|pane| pane.3.is_some_and(|due| due <= time));
            fired.extend(open.into_iter().filter(is_due));
        }
        if domain == self.windows.domain {
            let time = time - i64::from(domain == Domain::Processing && time != i64::MAX);
            let closed = attempt.range(PANES, &ordered(time), |name| trigger.on_close && span_of(name).1 == time);
            fired.extend(spans(closed));
            let from = if time == i64::MAX { i64::MIN } else { time.saturating_sub(lateness_ms) };
            ended.extend(spans(attempt.range(PANES, &ordered(from), |name| self.kept_until(span_of(name)) <= time)));
            // A delayed result must not be lost with its window.
            fired.extend(ended.iter().filter(|_| trigger.delay_ms.is_some()));
        }
        [fired, ended]
    }
}

impl<K: Key, C: Contents> Handler for Panes<K, C> {
    fn take(&mut self, mut element: Element<'_>, scope: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        if element.time == i64::MIN {
            element.time = scope.clock_ms();
        }
        let cause = (element.key, Some(element.value));
        let outcome = attempt(scope, &self.keys, cause, |attempt| {
            let spans = self.spans(element.time)?;
            let joined: Vec<_> = spans.iter().rev().filter_map(|&span| self.add(span, element, attempt)).collect();
            let is_late = joined.is_empty() && !spans.is_empty();
            if let Some(tag) = self.late.filter(|_| is_late) {
                attempt.emit_packed(tag, element.value, element.time);
            }
            Ok((joined, is_late))
        })?;
        let (joined, is_late) = outcome.unwrap_or_default();
        if is_late && self.late.is_none() {
            return dead_letter(scope, &self.keys, cause, RejectKind::Late, "its window had closed".into());
        }
        joined.into_iter().filter(|(_, is_due)| *is_due).try_for_each(|(span, _)| self.fire(element.key, span, scope))
    }

    fn wake(&mut self, key: &[u8], timer: (Domain, i64), scope: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        let due = attempt(scope, &self.keys, (key, None), |attempt| Ok(self.due(timer, attempt)))?;
        let [fired, ended] = due.unwrap_or_default();
        fired.into_iter().try_for_each(|span| self.fire(key, span, scope))?;
        ended.into_iter().try_for_each(|span| self.settle(key, span, true, scope))
    }
}
