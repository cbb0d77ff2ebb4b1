//! The step that brings all of its input to one shard, in bundles, and computes its output there at the end.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use trift_dataflow::Error;
use trift_dataflow::code::{Code, Domain, Element, Handler, Input, Parcels, Router, Scope};

use super::threads::in_parallel;
use crate::chain::{self, Chain};
use crate::guard::{guarded, or_refuse};
use crate::keyed::keyed_code;
use crate::stream::Change;
use crate::types::{Data, check_size, pack, unpack};

/// A bundle's first byte. Packed values follow, each after its length.
const INSERTED: u8 = 0;
const RETRACTED: u8 = 1;
const BUNDLE_BYTES: usize = 256 << 10;
type Length = u32;

/// `compute` gets the values in parts, in no fixed order, and a count of threads. It is not called if none has come.
pub(crate) fn gathering<T: Data, U: 'static>(
    chain: Chain<Change<T>>,
    compute: impl Fn(Vec<Vec<T>>, usize) -> Result<Vec<U>, String> + Send + Sync + 'static,
    write: impl Fn(&U, &mut Vec<u8>) -> Result<(), String> + Send + Sync + 'static,
) -> Code {
    let work = Arc::new((compute, write));
    keyed_code(move || {
        let gatherer = Gatherer { work: work.clone(), bundles: Vec::new(), threads: 1, of: PhantomData };
        (Box::new(Bundler(chain.clone())), Box::new(gatherer))
    })
}

struct Bundler<T>(Chain<Change<T>>);

fn append<T: Data>(value: &T, bundle: &mut Vec<u8>) -> Result<(), String> {
    let start = bundle.len() + size_of::<Length>();
    bundle.extend_from_slice(&[0; size_of::<Length>()]);
    let packed = pack(value, bundle).and_then(|()| check_size("a value", &bundle[start..]));
    let len = (bundle.len() - start) as Length;
    bundle[start - size_of::<Length>()..start].copy_from_slice(&len.to_le_bytes());
    packed.inspect_err(|_| bundle.truncate(start - size_of::<Length>()))
}

fn values_of(bundle: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = &bundle[1..];
    std::iter::from_fn(move || {
        let len = Length::from_le_bytes(*rest.split_off(..size_of::<Length>())?.first_chunk()?);
        rest.split_off(..len as usize)
    })
}

impl<T: Data> Router for Bundler<T> {
    fn push(&mut self, input: &mut Input<'_>, parcels: &mut Parcels) -> Result<(), Error> {
        let mut bundles = [vec![INSERTED], vec![RETRACTED]];
        let mut send_beyond = |len: usize, bundle: &mut Vec<u8>| {
            if bundle.len() > len {
                parcels.send(Element { key: &[], value: bundle, time: i64::MIN, watermark: i64::MIN });
                bundle.truncate(1);
            }
        };
        let bundle_all = |_: &Input<'_>, _, mut changes: std::vec::Drain<'_, Change<T>>| {
            changes.try_for_each(|change| {
                let (value, bundle) = match change {
                    Change::Insert(value) => (value, &mut bundles[0]),
                    Change::Retract(value) => (value, &mut bundles[1]),
                };
                append(&value, bundle).map(|()| send_beyond(BUNDLE_BYTES, bundle))
            })
        };
        chain::run(&self.0, input, |change, _| Ok(change), bundle_all)?;
        bundles.iter_mut().for_each(|bundle| send_beyond(1, bundle));
        Ok(())
    }
}

/// Only a batch has it, so unlike other handlers it may keep its input outside of its scope.
struct Gatherer<T, C, W> {
    work: Arc<(C, W)>,
    bundles: Vec<Vec<u8>>,
    threads: usize,
    of: PhantomData<fn(T)>,
}

/// The values that were inserted more often than retracted.
fn unbundle<T: Data>(bundles: Vec<Vec<u8>>, threads: usize) -> Vec<Vec<T>> {
    let (inserted, retracted): (Vec<_>, Vec<_>) = bundles.into_iter().partition(|bundle| bundle[0] == INSERTED);
    if retracted.is_empty() {
        return in_parallel(threads, inserted, |bundle| values_of(&bundle).map(|it| or_refuse(unpack(it))).collect());
    }
    let mut counts = HashMap::<&[u8], i64>::new();
    for (bundles, weight) in [(&inserted, 1), (&retracted, -1)] {
        bundles.iter().flat_map(|it| values_of(it)).for_each(|value| *counts.entry(value).or_default() += weight);
    }
    vec![counts.into_iter().flat_map(|(value, count)| (0..count).map(|_| or_refuse(unpack(value)))).collect()]
}

impl<T: Data, U, C, W> Handler for Gatherer<T, C, W>
where
    C: Fn(Vec<Vec<T>>, usize) -> Result<Vec<U>, String> + Send + Sync,
    W: Fn(&U, &mut Vec<u8>) -> Result<(), String> + Send + Sync,
{
    fn take(&mut self, element: Element<'_>, _: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        self.bundles.push(element.value.into());
        Ok(())
    }

    fn wake(&mut self, _: &[u8], _: (Domain, i64), _: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        Ok(())
    }

    /// The other shards have nothing to do meanwhile, so it may have their cores.
    fn set_shards(&mut self, count: usize) {
        self.threads = count;
    }

    fn finish(&mut self, scope: &mut Scope<'_, '_, '_>) -> Result<(), Error> {
        if scope.watermark() < i64::MAX || self.bundles.is_empty() {
            return Ok(());
        }
        let ((compute, write), bundles, mut row) = (&*self.work, std::mem::take(&mut self.bundles), Vec::new());
        let failed = |reason| Error::Unsupported(format!("the iteration has failed: {reason}"));
        for result in guarded(|| compute(unbundle(bundles, self.threads), self.threads))?.map_err(failed)? {
            row.clear();
            guarded(|| write(&result, &mut row))?.map_err(failed)?;
            scope.emit(&[&row], 1)?;
        }
        Ok(())
    }
}
