//! One value for each key, which is updated as records come.

use std::marker::PhantomData;
use std::sync::Arc;

use trift_dataflow::code::{Domain, Element, Handler, KeyTable, Router, Scope};
use trift_dataflow::{Error, RejectKind};

use crate::aggregate::{Aggregating, Aggregator, Counting, Fold, Reducing};
use crate::attempt::dead_letter;
use crate::chain::{self, Feed};
use crate::connector::Connector;
use crate::guard::{guarded, or_stop};
use crate::job::Job;
use crate::keyed::{Keyed, Step};
use crate::routing::{folding, one_by_one};
use crate::stream::Stream;
use crate::types::{Column, Data, Key, Layout, check_size, pack, quoted, unpack, unpack_state};

/// A key's one entry: the length of the columns that it shows, those columns, and its state.
const SLATE: &[u8] = &[0];

/// The latest value of each key.
///
/// Its columns are the key's and then the value's: a struct's fields, or else `key` and `value`, which a tuple
/// numbers from 0. A field of the key that the value has too gets `key_` before its name.
#[must_use = "only a table that reaches a sink or a view is run"]
pub struct Table<K, V> {
    job: Job,
    name: String,
    columns: Vec<Column>,
    key_columns: usize,
    of: PhantomData<fn() -> (K, V)>,
}

impl<K: Key, V: Data> Table<K, V> {
    /// Has REST serve it, by key.
    pub fn view(&self, name: &str) {
        self.job.add_view(name, &self.name);
    }

    /// A topic gets each key's new row under that key, as SQL's `upsert-kafka` writes it.
    pub fn sink(&self, connector: Connector) {
        self.job.add_sink(&self.name, &connector, connector.sink_table(&self.columns, false, Some(self.key_columns)));
    }

    /// Lets the job's later SQL read it, as a table that updates.
    pub fn to_table(&self, name: &str) {
        self.job.sql(&format!("CREATE VIEW {} AS SELECT * FROM {}", quoted(name), quoted(&self.name)));
    }

    /// Each new value. Of a key's updates that commit together only the last is seen.
    pub fn stream(&self) -> Stream<(K, V)> {
        Stream::new(&self.job, Feed { has_changes: true, ..Feed::of(&self.name, None) }, chain::pairs())
    }
}

impl<K: Key, T: 'static> Keyed<K, T> {
    /// How many values each key has had, in the column `count`.
    pub fn count(self) -> Table<K, u64> {
        self.fold("count", Counting)
    }

    /// A summary of each key's values.
    pub fn aggregate<A: Aggregator<Input = T>>(self) -> Table<K, A::Output> {
        self.fold("value", Aggregating::<A>(PhantomData))
    }

    pub(crate) fn fold<F: Fold<T>>(self, column: &str, fold: F) -> Table<K, F::Output> {
        let (fold, chain) = (Arc::new(fold), self.pairs.chain.clone());
        let (merging, showing, stored) = (fold.clone(), fold.clone(), fold.layout());
        let apply = move |state: Option<F::State>, later| match state {
            Some(mut state) => {
                merging.merge(&mut state, later);
                state
            }
            None => later,
        };
        let router = move || folding(&chain, &fold);
        self.table((F::KIND, stored, column, F::TAKES_ANY_ORDER), router, apply, move |state| showing.result(state))
    }

    fn table<S: Data, P: Data, V: Data>(
        self,
        (kind, stored, column, takes_any_order): (&'static str, String, &str, bool),
        router: impl Fn() -> Box<dyn Router> + Send + Sync + 'static,
        apply: impl Fn(Option<S>, P) -> S + Send + Sync + 'static,
        show: impl Fn(S) -> V + Send + Sync + 'static,
    ) -> Table<K, V> {
        let (mut columns, layout) = (Layout::<K>::new().columns("key"), Layout::<V>::new());
        let (key_columns, shown) = (columns.len(), layout.columns(column));
        for (name, _) in columns.iter_mut().filter(|(name, _)| shown.iter().any(|(other, _)| other == name)) {
            name.insert_str(0, "key_");
        }
        columns.extend(shown);
        let next: Arc<Next> = Arc::new(move |stored, value| {
            let state = apply(stored.map(|stored| or_stop(unpack_state(stored))), unpack(value)?);
            let (mut packed, mut entry) = (Vec::new(), vec![0; size_of::<u32>()]);
            pack(&state, &mut packed)?;
            layout.write(&show(state), &mut entry)?;
            let shown_len = (entry.len() - size_of::<u32>()) as u32;
            entry[..size_of::<u32>()].copy_from_slice(&shown_len.to_be_bytes());
            entry.append(&mut packed);
            check_size("its key's state", &entry).map(|()| entry)
        });
        let mut options = vec![("key-columns", key_columns.to_string())];
        options.extend(takes_any_order.then(|| ("order", "any".into())));
        let open = move || {
            let slates = Slates {
                next: next.clone(),
                keys: Layout::<K>::new(),
                changed: KeyTable::default(),
                entries: Vec::new(),
            };
            (router(), Box::new(slates) as Box<dyn Handler>)
        };
        let this = Self { pairs: self.pairs.untimed(), ..self };
        let name = this.add(Step { kind, layout: stored, columns: columns.clone(), options, open });
        Table { job: this.pairs.job, name, columns, key_columns, of: PhantomData }
    }
}

impl<K: Key, T: Data> Keyed<K, T> {
    /// Combines each key's values, the earlier with the later. Runs of them are combined before they meet, so the
    /// function must be associative.
    pub fn reduce(self, combine: impl Fn(&T, T) -> T + Send + Sync + 'static) -> Table<K, T> {
        self.fold("value", Reducing(combine))
    }

    /// Gives each key a slate, which each of its values updates. After a panic the slate is as it was.
    ///
    /// ```
    /// # use serde::{Deserialize, Serialize};
    /// # use trift_api::*;
    /// #[derive(Default, Serialize, Deserialize)]
    /// struct Visitor {
    ///     visits: u32,
    ///     last_page: String,
    /// }
    ///
    /// let job = Job::new("site");
    /// job.source::<(String, String)>(Connector::topic("clicks"))
    ///     .key_by(|(user, _)| user.clone())
    ///     .update(|visitor: &mut Visitor, (_, page)| (visitor.visits, visitor.last_page) = (visitor.visits + 1, page))
    ///     .view("visitors");
    ///
    /// let mut driver = TestDriver::new(&job)?;
    /// driver.send("clicks", ["/", "/cart"].map(|page| ("u1".to_owned(), page.to_owned())))?;
    /// assert_eq!(driver.view::<(String, u32, String)>("visitors")?, [("u1".into(), 2, "/cart".into())]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn update<S: Data + Default>(self, update: impl Fn(&mut S, T) + Send + Sync + 'static) -> Table<K, S> {
        let chain = self.pairs.chain.clone();
        let apply = move |slate: Option<S>, value| {
            let mut slate = slate.unwrap_or_default();
            update(&mut slate, value);
            slate
        };
        self.table(("update", String::new(), "value", false), move || one_by_one(&chain), apply, |slate| slate)
    }
}

/// From a key's stored state, if it has one, and an element's value to its new entry.
type Next = dyn Fn(Option<&[u8]>, &[u8]) -> Result<Vec<u8>, String> + Send + Sync;

struct Slates<K> {
    next: Arc<Next>,
    keys: Layout<K>,
    /// The keys of this step.
    changed: KeyTable,
    /// For each of them, its entry before the step and its entry now.
    entries: Vec<[Option<Vec<u8>>; 2]>,
}

/// Into the columns and the state.
fn split(entry: &[u8]) -> Result<(&[u8], &[u8]), Error> {
    let parts =
        entry.split_first_chunk().and_then(|(len, rest)| rest.split_at_checked(u32::from_be_bytes(*len) as usize));
    parts.ok_or(Error::Damaged("a key's value is cut short"))
}

impl<K: Key> Handler for Slates<K> {
    fn take(&mut self, element: Element<'_>, scope: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        let number = self.changed.intern(element.key) as usize;
        if number == self.entries.len() {
            self.entries.push([scope.get(element.key, SLATE, &[], <[u8]>::to_vec)?, None]);
        }
        let [former, latest] = &mut self.entries[number];
        let state = latest.as_deref().or(former.as_deref()).map(split).transpose()?.map(|(_, state)| state);
        match guarded(|| (self.next)(state, element.value))? {
            Ok(entry) => *latest = Some(entry),
            Err(reason) => {
                dead_letter(scope, &self.keys, (element.key, Some(element.value)), RejectKind::Failed, reason)?
            }
        }
        Ok(())
    }

    fn wake(&mut self, _: &[u8], _: (Domain, i64), _: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        Ok(())
    }

    fn finish(&mut self, scope: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        for (number, [former, latest]) in (0..).zip(self.entries.drain(..)) {
            let (key, Some(entry)) = (self.changed.key(number), latest) else { continue };
            scope.put(key, SLATE, &[], Some(&entry));
            let (before, now) = (former.as_deref().map(split).transpose()?.map(|(shown, _)| shown), split(&entry)?.0);
            if before != Some(now) || scope.keys_expire() {
                before.map(|before| scope.emit(&[key, before], -1)).transpose()?;
                scope.emit(&[key, now], 1)?;
            }
        }
        self.changed.clear();
        Ok(())
    }
}
