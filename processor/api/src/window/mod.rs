//! Windows: which values belong together, and when their result is due.

mod contents;
mod panes;

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use trift_dataflow::code::Domain;

use self::contents::{Contents, Folded, Listed};
use self::panes::Panes;
use crate::aggregate::{Aggregating, Aggregator, Counting, Reducing};
use crate::keyed::Keyed;
use crate::process::SideOutput;
use crate::stream::Stream;
use crate::time::{Timestamp, millis};
use crate::types::{Data, Key, Layout};

/// Of sliding windows, that one value is in.
const MAX_OVERLAP: i64 = 10_000;

/// How a key's values are grouped. Windows of time go by event time, unless
/// [`in_processing_time`](Self::in_processing_time) is called.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    shape: Shape,
    offset_ms: i64,
    lateness_ms: i64,
    domain: Domain,
    trigger: Trigger,
}

#[derive(Clone, Copy, Debug)]
enum Shape {
    Sliding { size: i64, slide: i64 },
    Session { gap: i64 },
    Global,
}

impl Windows {
    fn of(shape: Shape) -> Self {
        Self { shape, offset_ms: 0, lateness_ms: 0, domain: Domain::Event, trigger: Trigger::on_close() }
    }

    /// Back to back, counted from 1970.
    pub fn tumbling(size: Duration) -> Self {
        Self::sliding(size, size)
    }

    /// One begins at each `slide`.
    pub fn sliding(size: Duration, slide: Duration) -> Self {
        Self::of(Shape::Sliding { size: millis(size), slide: millis(slide) })
    }

    /// One lasts until its key has had no value for `gap`.
    pub fn session(gap: Duration) -> Self {
        Self::of(Shape::Session { gap: millis(gap) })
    }

    /// Each `values` of a key make one. A rest of fewer is never emitted.
    pub fn count(values: u64) -> Self {
        Self::global().trigger(Trigger::count(values).purging())
    }

    /// One for each key, which only the end of bounded input closes. Give it a trigger.
    pub fn global() -> Self {
        Self::of(Shape::Global)
    }

    /// Moves the bounds of tumbling and sliding windows later.
    pub fn offset(self, offset: Duration) -> Self {
        Self { offset_ms: millis(offset), ..self }
    }

    /// Keeps a window this long after it has closed. It is emitted again when late values have joined it.
    pub fn allowed_lateness(self, lateness: Duration) -> Self {
        Self { lateness_ms: millis(lateness), ..self }
    }

    /// Goes by the time of day at which values reach their key.
    pub fn in_processing_time(self) -> Self {
        Self { domain: Domain::Processing, ..self }
    }

    /// Replaces [`Trigger::on_close`].
    pub fn trigger(self, trigger: Trigger) -> Self {
        Self { trigger, ..self }
    }

    fn goes_by_event_time(&self) -> bool {
        self.domain == Domain::Event && !matches!(self.shape, Shape::Global)
    }

    fn check(&self, is_timed: bool) -> Result<(), String> {
        let problem = match self.shape {
            Shape::Sliding { size: 0, .. } | Shape::Sliding { slide: 0, .. } | Shape::Session { gap: 0 } => {
                "a window's size, slide or gap must be a millisecond or more"
            }
            Shape::Sliding { size, slide } if (size - 1) / slide >= MAX_OVERLAP => {
                return Err(format!("a value would be in more than {MAX_OVERLAP} sliding windows"));
            }
            Shape::Session { .. } | Shape::Global if self.offset_ms > 0 => {
                "only tumbling and sliding windows have an offset"
            }
            _ if self.trigger.count == Some(0) => "a window's count must be 1 or more",
            _ if self.lateness_ms > 0 && !self.goes_by_event_time() => {
                "only windows of event time have an allowed lateness"
            }
            _ if self.goes_by_event_time() && !is_timed => {
                "this window needs an event time: give the source one, or call in_processing_time"
            }
            _ => return Ok(()),
        };
        Err(problem.into())
    }
}

/// When a window's result is emitted. None is emitted twice without a new value.
#[derive(Clone, Copy, Debug)]
pub struct Trigger {
    on_close: bool,
    count: Option<u64>,
    delay_ms: Option<i64>,
    purges: bool,
}

impl Trigger {
    const NEVER: Self = Self { on_close: false, count: None, delay_ms: None, purges: false };

    /// When the watermark, or the clock, passes the window's end.
    pub fn on_close() -> Self {
        Self { on_close: true, ..Self::NEVER }
    }

    /// Whenever it has gained this many values.
    pub fn count(values: u64) -> Self {
        Self { count: Some(values), ..Self::NEVER }
    }

    /// This long, by the clock, after the first value that has not been emitted.
    pub fn after(delay: Duration) -> Self {
        Self { delay_ms: Some(millis(delay)), ..Self::NEVER }
    }

    /// Whichever comes first. It purges if either does.
    pub fn or(self, other: Self) -> Self {
        Self {
            on_close: self.on_close || other.on_close,
            count: self.count.into_iter().chain(other.count).min(),
            delay_ms: self.delay_ms.into_iter().chain(other.delay_ms).min(),
            purges: self.purges || other.purges,
        }
    }

    /// Empties the window each time, so that each value is in one result.
    pub fn purging(self) -> Self {
        Self { purges: true, ..self }
    }
}

/// What a window has come to. If it goes by event time, that of its result is its last millisecond.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowResult<K, V> {
    /// Whose window it is.
    pub key: K,
    /// A count or global window has the time of its earliest value here, by the clock if it has no event time.
    pub start: Timestamp,
    /// The first millisecond after it.
    pub end: Timestamp,
    /// What its values have been made into.
    pub value: V,
}

/// A keyed stream in windows.
///
/// ```
/// # use std::time::Duration;
/// # use trift_api::*;
/// let job = Job::new("clicks");
/// job.source::<(String, Timestamp)>(Connector::topic("clicks").event_time("value1", Duration::ZERO))
///     .key_by(|(page, _)| page.clone())
///     .window(Windows::tumbling(Duration::from_secs(60)))
///     .count()
///     .map(|window| (window.start, window.value))
///     .sink(Connector::topic("per_minute"));
///
/// let mut driver = TestDriver::new(&job)?;
/// driver.send("clicks", [1_000, 2_000, 61_000].map(|time| ("/".to_owned(), Timestamp(time))))?;
/// assert_eq!(driver.output::<(Timestamp, u64)>("per_minute")?, [(Timestamp(0), 2)]);
/// # Ok::<(), Error>(())
/// ```
#[must_use = "only a stream that reaches a sink, a view or a table is run"]
pub struct Windowed<K, T> {
    keyed: Keyed<K, T>,
    windows: Windows,
    late: Option<&'static str>,
}

impl<K: Key, T: Data> Keyed<K, T> {
    /// Groups each key's values.
    pub fn window(self, windows: Windows) -> Windowed<K, T> {
        windows.check(self.is_timed()).unwrap_or_else(|problem| self.pairs.job.fail(problem));
        let keyed = if windows.domain == Domain::Processing { self.untimed() } else { self };
        Windowed { keyed, windows, late: None }
    }
}

impl<K: Key, T: Data> Windowed<K, T> {
    /// Sends the values that are too late for all their windows there, and not to the dead letters.
    pub fn late_to(self, output: &SideOutput<T>) -> Self {
        Self { late: Some(output.name), ..self }
    }

    /// How many values each has.
    pub fn count(self) -> Stream<WindowResult<K, u64>> {
        self.with(Folded::<T, _>(Counting, PhantomData))
    }

    /// As [`Keyed::reduce`].
    pub fn reduce(self, combine: impl Fn(&T, T) -> T + Send + Sync + 'static) -> Stream<WindowResult<K, T>> {
        self.with(Folded(Reducing(combine), PhantomData))
    }

    /// A summary of each. It is stored anew for each value, so keep it small.
    pub fn aggregate<A: Aggregator<Input = T>>(self) -> Stream<WindowResult<K, A::Output>> {
        self.with(Folded(Aggregating::<A>(PhantomData), PhantomData))
    }

    /// Keeps all values, and hands them over in the order of their arrival.
    pub fn apply<V: Data>(self, apply: impl Fn(Vec<T>) -> V + Send + Sync + 'static) -> Stream<WindowResult<K, V>> {
        self.with(Listed(Box::new(apply)))
    }

    fn with<C: Contents>(self, contents: C) -> Stream<WindowResult<K, C::Output>> {
        let (Self { keyed, windows, late }, contents) = (self, Arc::new(contents));
        let shape = match windows.shape {
            Shape::Sliding { size, slide } => format!("{size} every {slide} from {}", windows.offset_ms),
            Shape::Session { gap } => format!("gap {gap}"),
            Shape::Global => "global".into(),
        };
        let clock = if windows.domain == Domain::Event { "watermark" } else { "clock" };
        let layout = format!(", {} of {shape} by {clock}, kept {}", C::KIND, windows.lateness_ms);
        keyed.add_emitting(("window", layout), windows.goes_by_event_time(), move || {
            Box::new(Panes { windows, contents: contents.clone(), late, keys: Layout::<K>::new() })
        })
    }
}
