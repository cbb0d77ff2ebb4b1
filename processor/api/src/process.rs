//! A function of each value and each timer, with state of its own.

use std::marker::PhantomData;
use std::sync::Arc;

use trift_dataflow::Error;
use trift_dataflow::code::{Domain, Element, Handler, Scope};

use crate::attempt::{Attempt, attempt};
use crate::chain::MAIN;
use crate::guard::refuse;
use crate::keyed::Keyed;
use crate::state::{self, CLOCK_TIMERS};
use crate::stream::Stream;
use crate::time::{Timestamp, ordered};
use crate::types::{Data, Key, Layout, unpack};

/// The most general step. If a call panics, it has changed and emitted nothing, and its value is a dead letter.
///
/// ```
/// # use std::time::Duration;
/// # use trift_api::*;
/// /// Names each sensor that has been silent for a minute.
/// struct Silence;
///
/// const DEADLINE: ValueState<Timestamp> = ValueState::new("deadline");
///
/// impl Process<String, String> for Silence {
///     type Output = String;
///
///     fn on_value(&self, _: String, context: &mut Context<String, String>) {
///         if let Some(former) = DEADLINE.get(context) {
///             context.cancel_timer(Timer::Clock(former));
///         }
///         let deadline = context.now() + Duration::from_secs(60);
///         DEADLINE.set(context, &deadline);
///         context.set_timer(Timer::Clock(deadline));
///     }
///
///     fn on_timer(&self, _: Timer, context: &mut Context<String, String>) {
///         DEADLINE.clear(context);
///         context.emit(context.key().clone());
///     }
/// }
///
/// let job = Job::new("silence");
/// job.source(Connector::topic("beats")).key_by(String::clone).process(Silence).sink(Connector::topic("silent"));
///
/// let mut driver = TestDriver::new(&job)?;
/// driver.send("beats", ["a".to_owned(), "b".to_owned()])?;
/// driver.advance_clock(Duration::from_secs(40))?;
/// driver.send("beats", ["a".to_owned()])?;
/// driver.advance_clock(Duration::from_secs(40))?;
/// assert_eq!(driver.output::<String>("silent")?, ["b"]);
/// # Ok::<(), Error>(())
/// ```
pub trait Process<K, T>: Send + Sync + 'static {
    /// What it emits.
    type Output: Data;

    /// Values come as they arrive, and the late ones too.
    fn on_value(&self, value: T, context: &mut Context<'_, '_, K, Self::Output>);

    /// At the end of bounded input all timers go off, and this can set no further ones.
    fn on_timer(&self, _timer: Timer, _context: &mut Context<'_, '_, K, Self::Output>) {}
}

/// When a key is to be woken. Timers are state, and a key has each one once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    /// Once the watermark reaches this event time.
    Watermark(Timestamp),
    /// At this time of day, or as soon after it as the job runs.
    Clock(Timestamp),
}

/// A second stream out of a step, with a type of its own.
pub struct SideOutput<T> {
    pub(crate) name: &'static str,
    of: PhantomData<fn(T) -> T>,
}

impl<T> SideOutput<T> {
    /// The name tells it from the step's other ones, and must not be empty.
    pub const fn new(name: &'static str) -> Self {
        assert!(!name.is_empty(), "a side output needs a name");
        Self { name, of: PhantomData }
    }
}

/// What a [`Process`] knows and can do during one call.
pub struct Context<'c, 'a, K, O> {
    pub(crate) attempt: &'c mut Attempt<'a>,
    key: K,
    time: i64,
    watermark: i64,
    is_timed: bool,
    takes_timers: bool,
    of: PhantomData<fn(O)>,
}

fn known(time: i64) -> Option<Timestamp> {
    (time != i64::MIN).then_some(Timestamp(time))
}

impl<K, O: Data> Context<'_, '_, K, O> {
    /// Whose value, timer and state this is.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// The event time of the value or the timer, which is also that of what is emitted. For a timer by the clock it
    /// is just past the watermark, or its own time before the first watermark and after the last.
    pub fn time(&self) -> Option<Timestamp> {
        known(self.time)
    }

    /// The event time up to which the input was taken to be complete when the value was read, or the timer went off.
    pub fn watermark(&self) -> Option<Timestamp> {
        known(self.watermark)
    }

    /// The time of day. Use it in place of the system's, so that a test can move it.
    pub fn now(&self) -> Timestamp {
        Timestamp(self.attempt.clock_ms)
    }

    /// Adds a value to the step's stream.
    pub fn emit(&mut self, value: O) {
        self.attempt.emit(MAIN, &value, self.time);
    }

    /// Adds a value to a side output.
    pub fn emit_to<U: Data>(&mut self, output: &SideOutput<U>, value: U) {
        self.attempt.emit(output.name, &value, self.time);
    }

    /// One that is already due goes off after the values at hand.
    pub fn set_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Watermark(_) if !self.is_timed => refuse("a timer by the watermark needs an event time".into()),
            _ if !self.takes_timers => {}
            Timer::Watermark(Timestamp(time)) => self.attempt.set_timer((Domain::Event, time), true),
            Timer::Clock(Timestamp(time)) => {
                let time = time.max(i64::MIN + 1);
                self.attempt.put(CLOCK_TIMERS, &ordered(time), Some(&[]));
                self.attempt.set_timer((Domain::Processing, time), true);
            }
        }
    }

    /// Does nothing if it is not set.
    pub fn cancel_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Watermark(Timestamp(time)) => self.attempt.set_timer((Domain::Event, time), false),
            Timer::Clock(Timestamp(time)) => {
                let time = time.max(i64::MIN + 1);
                self.attempt.put(CLOCK_TIMERS, &ordered(time), None);
                let is_still_needed = state::expires_at(self.attempt, time);
                self.attempt.set_timer((Domain::Processing, time), is_still_needed);
            }
        }
    }
}

impl<K: Key, T: Data> Keyed<K, T> {
    /// What `process` emits.
    pub fn process<P: Process<K, T>>(self, process: P) -> Stream<P::Output> {
        let (process, is_timed) = (Arc::new(process), self.is_timed());
        self.add_emitting(("process", String::new()), is_timed, move || {
            Box::new(Processing { process: process.clone(), keys: Layout::new(), is_timed, of: PhantomData })
        })
    }
}

struct Processing<K, T, P> {
    process: Arc<P>,
    keys: Layout<K>,
    is_timed: bool,
    of: PhantomData<fn(T)>,
}

impl<K: Key, T: Data, P: Process<K, T>> Handler for Processing<K, T, P> {
    fn take(&mut self, element: Element<'_>, scope: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        let (Element { key, value, time, watermark }, is_timed) = (element, self.is_timed);
        let outcome = attempt(scope, &self.keys, (key, Some(value)), |attempt| {
            let key = self.keys.read(key)?;
            let context = &mut Context { attempt, key, time, watermark, is_timed, takes_timers: true, of: PhantomData };
            unpack(value).map(|value| self.process.on_value(value, context))
        });
        outcome.map(drop)
    }

    fn wake(&mut self, key: &[u8], (domain, due): (Domain, i64), scope: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        let (takes_timers, is_timed) = (scope.watermark() != i64::MAX, self.is_timed);
        let watermark = if is_timed { scope.watermark() } else { i64::MIN };
        let (timer, time) = match domain {
            Domain::Event => (Timer::Watermark(Timestamp(due)), due),
            Domain::Processing => {
                attempt(scope, &self.keys, (key, None), |attempt| state::expire(attempt, due))?;
                if scope.get(key, CLOCK_TIMERS, &ordered(due), |_| ())?.is_none() {
                    return Ok(());
                }
                scope.put(key, CLOCK_TIMERS, &ordered(due), None);
                let next = watermark.checked_add(1).filter(|_| watermark != i64::MIN);
                (Timer::Clock(Timestamp(due)), next.unwrap_or(if is_timed { due } else { i64::MIN }))
            }
        };
        let outcome = attempt(scope, &self.keys, (key, None), |attempt| {
            let key = self.keys.read(key)?;
            let context = &mut Context { attempt, key, time, watermark, is_timed, takes_timers, of: PhantomData };
            self.process.on_timer(timer, context);
            Ok(())
        });
        outcome.map(drop)
    }
}
