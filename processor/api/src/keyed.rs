//! A stream whose values have keys, and so can have state.

use std::sync::Arc;

use trift_dataflow::code::{Code, Handler, KeyedCode, Router};

use crate::chain::{self, Feed, MAIN, packed_columns};
use crate::connector::TIME;
use crate::job::Definition;
use crate::routing::one_by_one;
use crate::stream::Stream;
use crate::types::{Column, Data, Key};

/// A stream by key. A key's values from one partition or file arrive in their order.
#[must_use = "only a stream that reaches a sink, a view or a table is run"]
pub struct Keyed<K, T> {
    pub(crate) pairs: Stream<(K, T)>,
    pub(crate) name: Option<String>,
}

impl<K, T> Clone for Keyed<K, T> {
    fn clone(&self) -> Self {
        Self { pairs: self.pairs.clone(), name: self.name.clone() }
    }
}

/// An operator with state.
pub(crate) struct Step<F> {
    /// What it is called if the user has not named it.
    pub(crate) kind: &'static str,
    /// Two steps with the same one can read each other's state, given that their values deserialize.
    pub(crate) layout: String,
    pub(crate) columns: Vec<Column>,
    pub(crate) options: Vec<(&'static str, String)>,
    pub(crate) open: F,
}

pub(crate) type Halves = (Box<dyn Router>, Box<dyn Handler>);

struct Opening<F>(F);

impl<F: Fn() -> Halves + Send + Sync> KeyedCode for Opening<F> {
    fn open(&self) -> Halves {
        self.0()
    }
}

pub(crate) fn keyed_code(open: impl Fn() -> Halves + Send + Sync + 'static) -> Code {
    Code::Keyed(Arc::new(Opening(open)))
}

impl<K: Key, T: 'static> Keyed<K, T> {
    pub(crate) fn new(pairs: Stream<(K, T)>) -> Self {
        Self { pairs, name: None }
    }

    /// Names the state of the next step, so that it is kept when a later build has other steps around it.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Adds the operator, and gives its name.
    pub(crate) fn add(&self, step: Step<impl Fn() -> Halves + Send + Sync + 'static>) -> String {
        let (job, Step { kind, layout, columns, mut options, open }) = (&self.pairs.job, step);
        let wanted = self.name.as_ref().map_or(format!("#{kind}"), |name| format!("step {name}"));
        let name = job.fresh_name(&wanted);
        if let Some(given) = self.name.as_ref().filter(|_| name.contains('#')) {
            job.fail(format!("the name `{given}` is given to two steps, or has a `#`"));
        }
        let key = crate::types::Layout::<K>::new().whole().0;
        options.push(("state", format!("{kind} 1 by {key}{layout}")));
        job.add_operator(&name, &self.pairs.feed, Definition { columns, options, code: keyed_code(open) });
        name
    }
}

impl<K: Key, T: Data> Keyed<K, T> {
    /// Adds an operator that is given each value, and emits tagged ones.
    pub(crate) fn add_emitting<U: Data>(
        &self,
        (kind, layout): (&'static str, String),
        has_timed_output: bool,
        handler: impl Fn() -> Box<dyn Handler> + Send + Sync + 'static,
    ) -> Stream<U> {
        let (chain, time) = (self.pairs.chain.clone(), has_timed_output.then(|| TIME.to_owned()));
        let options = Vec::from_iter(time.clone().map(|time| ("output-time", time)));
        let open = move || (one_by_one(&chain), handler());
        let name = self.add(Step { kind, layout, columns: packed_columns(), options, open });
        Stream::new(&self.pairs.job, Feed { has_side_outputs: true, ..Feed::of(&name, time) }, chain::tagged(MAIN))
    }

    pub(crate) fn is_timed(&self) -> bool {
        self.pairs.feed.time.is_some()
    }

    pub(crate) fn untimed(self) -> Self {
        Self { pairs: self.pairs.untimed(), ..self }
    }
}
