//! Ways to make one value of many, which tables, windows and SQL share.

use std::marker::PhantomData;

use crate::types::Data;

/// A summary of some values, which merges with that of others in any order.
///
/// ```
/// # use serde::{Deserialize, Serialize};
/// # use trift_api::*;
/// #[derive(Serialize, Deserialize)]
/// struct Mean(f64, u64);
///
/// impl Aggregator for Mean {
///     type Input = f64;
///     type Output = f64;
///
///     fn of(value: f64) -> Self {
///         Self(value, 1)
///     }
///
///     fn merge(&mut self, other: Self) {
///         *self = Self(self.0 + other.0, self.1 + other.1);
///     }
///
///     fn result(&self) -> f64 {
///         self.0 / self.1 as f64
///     }
/// }
///
/// let job = Job::new("means");
/// job.source::<f64>(Connector::topic("numbers")).key_by(|number| *number < 0.0).aggregate::<Mean>().view("means");
///
/// let mut driver = TestDriver::new(&job)?;
/// driver.send("numbers", [1.0, 2.0, -4.0])?;
/// assert_eq!(driver.view::<(bool, f64)>("means")?, [(false, 1.5), (true, -4.0)]);
/// # Ok::<(), Error>(())
/// ```
pub trait Aggregator: Data {
    /// What it summarizes. In SQL a tuple is several arguments.
    type Input;
    /// What is shown of it.
    type Output: Data;

    /// The summary of one value. To refuse a value, panic here.
    fn of(value: Self::Input) -> Self;

    /// A panic here makes a dead letter too, but it may cost more values than the one at fault.
    fn merge(&mut self, other: Self);

    /// It may be asked for any number of times.
    fn result(&self) -> Self::Output;
}

pub(crate) trait Fold<T>: Send + Sync + 'static {
    type State: Data;
    type Output: Data;
    const KIND: &'static str;
    const TAKES_ANY_ORDER: bool;

    /// Differs between two of a kind that cannot share their state.
    fn layout(&self) -> String {
        String::new()
    }

    fn lift(&self, value: T) -> Self::State;

    fn merge(&self, state: &mut Self::State, later: Self::State);

    fn result(&self, state: Self::State) -> Self::Output;
}

pub(crate) struct Counting;

impl<T> Fold<T> for Counting {
    type State = u64;
    type Output = u64;
    const KIND: &'static str = "count";
    const TAKES_ANY_ORDER: bool = true;

    fn lift(&self, _: T) -> u64 {
        1
    }

    fn merge(&self, count: &mut u64, later: u64) {
        *count += later;
    }

    fn result(&self, count: u64) -> u64 {
        count
    }
}

pub(crate) struct Reducing<F>(pub(crate) F);

impl<T: Data, F: Fn(&T, T) -> T + Send + Sync + 'static> Fold<T> for Reducing<F> {
    type State = T;
    type Output = T;
    const KIND: &'static str = "reduce";
    const TAKES_ANY_ORDER: bool = false;

    fn lift(&self, value: T) -> T {
        value
    }

    fn merge(&self, state: &mut T, later: T) {
        *state = self.0(state, later);
    }

    fn result(&self, state: T) -> T {
        state
    }
}

pub(crate) struct Aggregating<A>(pub(crate) PhantomData<fn() -> A>);

impl<A: Aggregator> Fold<A::Input> for Aggregating<A> {
    type State = A;
    type Output = A::Output;
    const KIND: &'static str = "aggregate";
    const TAKES_ANY_ORDER: bool = true;

    fn lift(&self, value: A::Input) -> A {
        A::of(value)
    }

    fn merge(&self, state: &mut A, later: A) {
        state.merge(later);
    }

    fn result(&self, state: A) -> A::Output {
        state.result()
    }
}
