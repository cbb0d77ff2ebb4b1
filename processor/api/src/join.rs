//! Two keyed streams that meet at their keys.

use std::marker::PhantomData;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use trift_dataflow::code::{Domain, Element, Handler, Scope};
use trift_dataflow::{Error, RejectKind};

use crate::attempt::{attempt, dead_letter};
use crate::chain::MAIN;
use crate::guard::or_stop;
use crate::keyed::Keyed;
use crate::stream::Stream;
use crate::time::{millis, ordered, time_at};
use crate::types::{Data, Key, Layout, pack, unpack};

/// Each side's values, named by their time and then their arrival.
const SIDES: [&[u8]; 2] = [&[0], &[1]];
/// In MessagePack.
const ARRAY_OF_TWO: u8 = 0x92;

/// A value of one of two streams.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Either<L, R> {
    /// Of the stream that [`connect`](Keyed::connect) was called on.
    Left(L),
    /// Of its argument.
    Right(R),
}

impl<K: Key, L: Data> Keyed<K, L> {
    /// Both streams as one, for a [`process`](Self::process) or a [`window`](Self::window) that sees both sides.
    pub fn connect<R: Data>(self, other: Keyed<K, R>) -> Keyed<K, Either<L, R>> {
        let left = self.pairs.map(|(key, value)| (key, Either::Left(value)));
        let right = other.pairs.map(|(key, value)| (key, Either::Right(value)));
        Keyed { pairs: left.union(right), name: self.name.or(other.name) }
    }

    /// Each pair of values with the same key. It keeps all values for ever, and its pairs have no event time.
    pub fn join<R: Data>(self, other: Keyed<K, R>) -> Stream<(L, R)> {
        self.connect(other).untimed().joined(None)
    }

    /// Each pair with the same key in which the other's event time is from `before` earlier than this one's to `after`
    /// later. A pair has the later of the two times. A value behind the watermark is a dead letter.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use trift_api::*;
    /// let job = Job::new("paid");
    /// let by_order = |topic| {
    ///     job.source::<(u64, Timestamp)>(Connector::topic(topic).event_time("value1", Duration::ZERO)).key_by(|it| it.0)
    /// };
    /// by_order("orders")
    ///     .join_within(by_order("payments"), Duration::ZERO, Duration::from_secs(10))
    ///     .map(|(order, _)| order.0)
    ///     .view("paid_in_time");
    ///
    /// let mut driver = TestDriver::new(&job)?;
    /// driver.send("orders", [(1_u64, Timestamp(0)), (2, Timestamp(0))])?;
    /// driver.send("payments", [(1_u64, Timestamp(10_000)), (2, Timestamp(10_001))])?;
    /// assert_eq!(driver.view::<u64>("paid_in_time")?, [1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn join_within<R: Data>(self, other: Keyed<K, R>, before: Duration, after: Duration) -> Stream<(L, R)> {
        let both = self.connect(other);
        if !both.is_timed() {
            both.pairs.job.fail("join_within needs an event time on both sides");
        }
        both.joined(Some([millis(after), millis(before)]))
    }
}

impl<K: Key, L: Data, R: Data> Keyed<K, Either<L, R>> {
    fn joined(self, reach: Option<[i64; 2]>) -> Stream<(L, R)> {
        let layout = reach.map(|[after, before]| format!(", {before} before to {after} after")).unwrap_or_default();
        self.add_emitting(("join", layout), reach.is_some(), move || {
            Box::new(Joining::<K, L, R> { reach, keys: Layout::new(), of: PhantomData })
        })
    }
}

struct Joining<K, L, R> {
    /// For a value of each side, how much later its partner may be.
    reach: Option<[i64; 2]>,
    keys: Layout<K>,
    of: PhantomData<fn(L, R)>,
}

impl<K: Key, L: Data, R: Data> Handler for Joining<K, L, R> {
    fn take(&mut self, element: Element<'_>, scope: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        let (cause, time) = ((element.key, Some(element.value)), element.time);
        if self.reach.is_some() && time < element.watermark {
            return dead_letter(scope, &self.keys, cause, RejectKind::Late, "it is behind the watermark".into());
        }
        let outcome = attempt(scope, &self.keys, cause, |attempt| {
            let (mut own, reach) = (Vec::new(), self.reach.unwrap_or_default());
            let side = match unpack::<Either<L, R>>(element.value)? {
                Either::Left(value) => pack(&value, &mut own).map(|()| 0),
                Either::Right(value) => pack(&value, &mut own).map(|()| 1),
            }?;
            let (from, until) = (time.saturating_sub(reach[1 - side]), time.saturating_add(reach[side]));
            for (name, other) in attempt.range(SIDES[1 - side], &ordered(from), |name| or_stop(time_at(name)) <= until)
            {
                let [left, right] = if side == 0 { [&own, &other] } else { [&other, &own] };
                attempt.emit_packed(
                    MAIN,
                    &[&[ARRAY_OF_TWO], &left[..], right].concat(),
                    time.max(or_stop(time_at(&name))),
                );
            }
            let name = [ordered(time), attempt.next_name()].concat();
            attempt.put(SIDES[side], &name, Some(&own));
            if self.reach.is_some() {
                attempt.set_timer((Domain::Event, until.saturating_add(1)), true);
            }
            Ok(())
        });
        outcome.map(drop)
    }

    fn may_put_off(&self) -> bool {
        true
    }

    fn wake(&mut self, key: &[u8], (_, time): (Domain, i64), scope: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        let outcome = attempt(scope, &self.keys, (key, None), |attempt| {
            for (side, reach) in SIDES.into_iter().zip(self.reach.unwrap_or_default()) {
                let passed = attempt.range(side, &[], |name| or_stop(time_at(name)).saturating_add(reach) < time);
                passed.iter().for_each(|(name, _)| attempt.put(side, name, None));
            }
            Ok(())
        });
        outcome.map(drop)
    }
}
