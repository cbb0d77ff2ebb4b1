//! Values on their way, and what can be done with them without state.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::chain::{self, Chain, Feed, MAIN, packed_columns, write_packed};
use crate::connector::{Connector, TIME};
use crate::job::{Definition, Job};
use crate::keyed::Keyed;
use crate::output::writing;
use crate::process::SideOutput;
use crate::types::{Data, Key, Layout, quoted, write_time};

/// The column in which SQL finds a stream's event time.
const ROWTIME: &str = "rowtime";

/// A row that a query has added to its result, or has taken back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change<T> {
    /// It is in the result from now on.
    Insert(T),
    /// It was inserted before, and no longer holds.
    Retract(T),
}

/// An endless or bounded sequence of values. Clone it to use it twice.
///
/// Its functions run again after a failure, and once for each use, so they should do nothing but return a result. If
/// one panics, the record that it was given becomes a dead letter and the job goes on.
#[must_use = "only a stream that reaches a sink, a view or a table is run"]
pub struct Stream<T> {
    pub(crate) job: Job,
    pub(crate) feed: Feed,
    pub(crate) chain: Chain<T>,
}

impl<T> Clone for Stream<T> {
    fn clone(&self) -> Self {
        Self { job: self.job.clone(), feed: self.feed.clone(), chain: self.chain.clone() }
    }
}

impl<T: 'static> Stream<T> {
    pub(crate) fn new(job: &Job, feed: Feed, chain: Chain<T>) -> Self {
        Self { job: job.clone(), feed, chain }
    }

    /// Any number of values for each one.
    pub fn flat_map<I>(self, expand: impl Fn(T) -> I + Send + Sync + 'static) -> Stream<I::Item>
    where
        I: IntoIterator<Item: 'static>,
    {
        self.expand(move |value, emit| expand(value).into_iter().for_each(emit))
    }

    /// The same, by a function that hands its values on one by one, and so need not collect them.
    pub fn expand<U: 'static>(self, expand: impl Fn(T, &mut dyn FnMut(U)) + Send + Sync + 'static) -> Stream<U> {
        let Self { job, feed, chain } = self;
        Stream { job, feed, chain: Arc::new(move |rows, row, next| chain(rows, row, &mut |value| expand(value, next))) }
    }

    /// One value for each one.
    pub fn map<U: 'static>(self, change: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<U> {
        self.flat_map(move |value| Some(change(value)))
    }

    /// Only the values that pass.
    pub fn filter(self, passes: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.flat_map(move |value| passes(&value).then_some(value))
    }

    /// Brings the values of each key to the shard that has its state.
    pub fn key_by<K: Key>(self, key_of: impl Fn(&T) -> K + Send + Sync + 'static) -> Keyed<K, T> {
        Keyed::new(self.map(move |value| (key_of(&value), value)))
    }

    /// Makes each value a key, without a copy, as for a [`count`](Keyed::count).
    pub fn into_keys(self) -> Keyed<T, ()>
    where
        T: Key,
    {
        Keyed::new(self.map(|value| (value, ())))
    }

    /// What the [`process`](Keyed::process) or the window that made this stream has sent aside.
    pub fn side_output<U: Data>(&self, output: &SideOutput<U>) -> Stream<U> {
        if !self.feed.has_side_outputs {
            self.job.fail(format!("the side output `{}` must be taken from a process or a window", output.name));
        }
        Stream::new(&self.job, self.feed.clone(), chain::tagged(output.name))
    }

    /// For a step that has no use for the event time, and so takes values that lack it.
    pub(crate) fn untimed(self) -> Self {
        Self { feed: Feed { time: None, ..self.feed }, ..self }
    }
}

impl<T: Data> Stream<T> {
    /// The values of both, in no fixed order. It has an event time if both have.
    pub fn union(self, other: Self) -> Self {
        let (job, is_timed) = (self.job.clone(), self.feed.time.is_some() && other.feed.time.is_some());
        if !job.is(&other.job) {
            job.fail(format!("a stream of the job `{}` cannot meet one of this job", other.job.name()));
        }
        let inputs = [self, other].map(|input| {
            let (name, input) = (job.fresh_name("part of a union"), if is_timed { input } else { input.untimed() });
            let code = writing(input.chain, |value, time, row| write_packed(MAIN, value, time, row));
            let options = Vec::from_iter(is_timed.then(|| ("output-time", TIME.into())));
            job.add_operator(&name, &input.feed, Definition { columns: packed_columns(), options, code });
            Feed::of(&name, None).select
        });
        Self::new(&job, Feed::query(&inputs.join(" UNION ALL "), is_timed.then(|| TIME.into())), chain::tagged(MAIN))
    }

    /// Writes each value, exactly once.
    pub fn sink(self, connector: Connector) {
        let (job, layout) = (self.job.clone(), Layout::<T>::new());
        let rows = job.fresh_name(&format!("rows for {}", connector.name()));
        self.untimed().to_table(&rows);
        job.add_sink(&rows, &connector, connector.sink_table(&layout.columns("value"), layout.is_raw(), None));
    }

    /// Keeps every value in a view, which REST serves.
    pub fn view(self, name: &str) {
        let (job, rows) = (self.job.clone(), self.job.fresh_name(&format!("rows for {name}")));
        self.untimed().to_table(&rows);
        job.add_view(name, &rows);
    }

    /// Lets the job's later SQL read it. The columns are a struct's fields, or `value`, or for a tuple `value0` and so
    /// on. The event time, if there is one, is a last column `rowtime`.
    pub fn to_table(self, name: &str) {
        let (layout, is_timed) = (Layout::<T>::new(), self.feed.time.is_some());
        let mut columns = layout.columns("value");
        columns.extend(is_timed.then(|| (ROWTIME.into(), "TIMESTAMP(3)".into())));
        let code = writing(self.chain, move |value, time, row| {
            layout.write(value, row)?;
            if is_timed {
                write_time(time, row);
            }
            Ok(())
        });
        let options = Vec::from_iter(is_timed.then(|| ("output-time", ROWTIME.into())));
        self.job.add_operator(name, &self.feed, Definition { columns, options, code });
    }
}

impl Job {
    /// `table` is what follows the name in a `CREATE TABLE`.
    pub(crate) fn add_sink(&self, rows: &str, connector: &Connector, table: String) {
        let name = quoted(&self.fresh_name(&format!("to {}", connector.name())));
        self.sql(&format!("CREATE TABLE {name} {table}"));
        self.sql(&format!("INSERT INTO {name} SELECT * FROM {}", quoted(rows)));
    }

    pub(crate) fn add_view(&self, name: &str, rows: &str) {
        self.sql(&format!("CREATE MATERIALIZED VIEW {} AS SELECT * FROM {}", quoted(name), quoted(rows)));
    }
}
