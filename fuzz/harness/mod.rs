//! Runs a target on seeded mutations of its samples, or under libFuzzer. `docs/fuzzing.md` explains both.
//!
//! Each crate's tests include this module by its path, so that it is in no other build.

#![allow(unexpected_cfgs, reason = "only fuzz/run sets `fuzzing`")]

#[cfg(any(fuzzing, clippy))]
mod libfuzzer;
mod mutator;

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use mutator::Mutator;

/// Stands between the records, requests or files of one input.
const SEPARATOR: &[u8] = b"\n~~\n";

thread_local! {
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Shows `target` each sample, and then `mutations` changed ones. It fails by any panic on this thread, caught or not.
pub(crate) fn check(samples: &[Vec<u8>], mutations: usize, target: impl Fn(&[u8])) {
    let mut mutator = Mutator::new(samples);
    #[cfg(any(fuzzing, clippy))]
    if let Ok(corpus) = std::env::var("FUZZ_CORPUS") {
        return libfuzzer::run(corpus.as_ref(), samples, mutator, &target);
    }
    note_panics();
    let changed = samples.iter().cycle().take(mutations).map(|sample| mutator.mutate(sample));
    for input in samples.iter().cloned().chain(changed) {
        drop(panic::catch_unwind(AssertUnwindSafe(|| target(&input))));
        assert!(!HAS_PANICKED.get(), "the input was b\"{}\"", input.escape_ascii());
    }
}

/// Tokio catches the panics of its tasks.
fn note_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            earlier(panic);
        }));
    });
    HAS_PANICKED.set(false);
}

pub(crate) fn join(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    parts.into_iter().map(|part| part.as_ref().to_vec()).collect::<Vec<_>>().join(SEPARATOR)
}

/// Undoes `join`. There is at least one part.
pub(crate) fn split(mut input: &[u8]) -> Vec<&[u8]> {
    let (mut parts, mut at) = (Vec::new(), 0);
    while at < input.len() {
        if input[at] == SEPARATOR[0] && input[at..].starts_with(SEPARATOR) {
            parts.push(&input[..at]);
            (input, at) = (&input[at + SEPARATOR.len()..], 0);
        } else {
            at += 1;
        }
    }
    parts.push(input);
    parts
}
