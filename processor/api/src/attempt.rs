//! One call of users' code at a key. It takes effect whole, or not at all.

use trift_dataflow::code::{Domain, Scope};
use trift_dataflow::{Error, RejectKind};

use crate::chain::write_tagged;
use crate::guard::{guarded, or_refuse, or_stop, refuse, unguarded};
use crate::types::{Data, Key, Layout, check_size, pack, unpack};

/// What one call may emit in all.
const MAX_EMITTED_BYTES: usize = 64 << 20;

pub(crate) type Entry = (Vec<u8>, Vec<u8>);

/// A [`Scope`] without its lifetimes.
trait Entries {
    fn get(&mut self, key: &[u8], part: &[u8], name: &[u8]) -> Result<Option<Vec<u8>>, Error>;
    fn put(&mut self, key: &[u8], part: &[u8], name: &[u8], value: Option<&[u8]>);
    fn scan(
        &mut self,
        at: (&[u8], &[u8]),
        from: &[u8],
        visit: &mut dyn FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<(), Error>;
    fn next_sequence(&mut self) -> u64;
}

impl Entries for Scope<'_, '_, '_> {
    fn get(&mut self, key: &[u8], part: &[u8], name: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        Scope::get(self, key, part, name, <[u8]>::to_vec)
    }

    fn put(&mut self, key: &[u8], part: &[u8], name: &[u8], value: Option<&[u8]>) {
        Scope::put(self, key, part, name, value);
    }

    fn scan(
        &mut self,
        at: (&[u8], &[u8]),
        from: &[u8],
        visit: &mut dyn FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<(), Error> {
        Scope::scan(self, at, from, visit)
    }

    fn next_sequence(&mut self) -> u64 {
        Scope::next_sequence(self)
    }
}

pub(crate) struct Attempt<'a> {
    entries: &'a mut dyn Entries,
    key: &'a [u8],
    pub(crate) clock_ms: i64,
    /// The part and the name of each entry that was written, and what it held before.
    undo: Vec<(Entry, Option<Vec<u8>>)>,
    timers: Vec<((Domain, i64), bool)>,
    rows: Vec<Vec<u8>>,
    emitted_bytes: usize,
}

/// Runs `call` for a key and, unless a timer is the cause, a value. Gives `None` if it has made a dead letter of them.
pub(crate) fn attempt<K: Key, T>(
    scope: &mut Scope<'_, '_, '_>,
    keys: &Layout<K>,
    (key, value): (&[u8], Option<&[u8]>),
    call: impl FnOnce(&mut Attempt<'_>) -> Result<T, String>,
) -> Result<Option<T>, Error> {
    let (clock_ms, (undo, timers, rows)) = (scope.clock_ms(), Default::default());
    let mut attempt = Attempt { entries: scope, key, clock_ms, undo, timers, rows, emitted_bytes: 0 };
    let outcome = guarded(|| call(&mut attempt))?;
    let Attempt { undo, timers, rows, .. } = attempt;
    match outcome {
        Ok(result) => {
            timers.into_iter().for_each(|(timer, is_set)| scope.set_timer(key, timer, is_set));
            rows.iter().try_for_each(|row| scope.emit(&[row], 1)).map(|()| Some(result))
        }
        Err(reason) => {
            undo.iter().rev().for_each(|((part, name), former)| scope.put(key, part, name, former.as_deref()));
            dead_letter(scope, keys, (key, value), RejectKind::Failed, reason).map(|()| None)
        }
    }
}

/// Its row has the key and the value as JSON.
pub(crate) fn dead_letter<K: Key>(
    scope: &mut Scope<'_, '_, '_>,
    keys: &Layout<K>,
    (key, value): (&[u8], Option<&[u8]>),
    kind: RejectKind,
    reason: String,
) -> Result<(), Error> {
    let key = guarded(|| serde_json::to_string(&keys.read(key)?).map_err(|error| error.to_string()))?.ok();
    let value = value.and_then(|value| unpack::<serde_json::Value>(value).ok()).map(|value| value.to_string());
    scope.reject(kind, reason, [("key", key), ("value", value)])
}

impl Attempt<'_> {
    pub(crate) fn get(&mut self, part: &[u8], name: &[u8]) -> Option<Vec<u8>> {
        unguarded(|| self.entries.get(self.key, part, name))
    }

    /// `None` removes it.
    pub(crate) fn put(&mut self, part: &[u8], name: &[u8], value: Option<&[u8]>) {
        or_refuse(check_size("a value of its state", value.unwrap_or_default()));
        let former = self.get(part, name);
        if former.as_deref() != value {
            self.undo.push(((part.into(), name.into()), former));
            self.entries.put(self.key, part, name, value);
        }
    }

    /// The entries from `from` on, for as long as their names are wanted.
    pub(crate) fn range(&mut self, part: &[u8], from: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Entry> {
        let mut found = Vec::new();
        let visit =
            &mut |name: &[u8], value: &[u8]| is_wanted(name).then(|| found.push((name.into(), value.into()))).is_some();
        or_stop(self.entries.scan((self.key, part), from, visit));
        found
    }

    /// It sorts after all that were given before.
    pub(crate) fn next_name(&mut self) -> [u8; 8] {
        self.entries.next_sequence().to_be_bytes()
    }

    pub(crate) fn set_timer(&mut self, timer: (Domain, i64), is_set: bool) {
        self.timers.push((timer, is_set));
    }

    pub(crate) fn emit<T: Data>(&mut self, tag: &str, value: &T, time: i64) {
        let mut packed = Vec::with_capacity(64);
        or_refuse(pack(value, &mut packed));
        self.emit_packed(tag, &packed, time);
    }

    pub(crate) fn emit_packed(&mut self, tag: &str, packed: &[u8], time: i64) {
        let mut row = Vec::with_capacity(packed.len() + 32);
        write_tagged(tag, packed, time, &mut row);
        or_refuse(check_size("a value that comes of it", &row));
        self.emitted_bytes += row.len();
        if self.emitted_bytes > MAX_EMITTED_BYTES {
            refuse(format!("more than {} MiB of values come of it", MAX_EMITTED_BYTES >> 20));
        }
        self.rows.push(row);
    }
}
