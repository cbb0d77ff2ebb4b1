//! Calls users' code, so that a panic costs one record and not the process.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use trift_dataflow::Error;

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
    static PLACE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Unwinds through users' code, which so need not handle what it cannot mend.
enum Interruption {
    /// The record is at fault.
    Refusal(String),
    /// The shard must stop.
    Fatal(Error),
    /// The engine has panicked, which is no fault of the record.
    Crash(Box<dyn Any + Send>),
}

pub(crate) fn refuse(reason: String) -> ! {
    panic::resume_unwind(Box::new(Interruption::Refusal(reason)))
}

pub(crate) fn or_refuse<T>(outcome: Result<T, impl ToString>) -> T {
    outcome.unwrap_or_else(|reason| refuse(reason.to_string()))
}

/// Calls the engine from within a guard.
pub(crate) fn unguarded<T>(call: impl FnOnce() -> Result<T, Error>) -> T {
    let was_guarded = IS_GUARDED.replace(false);
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    IS_GUARDED.set(was_guarded);
    or_stop(outcome.unwrap_or_else(|panic| panic::resume_unwind(Box::new(Interruption::Crash(panic)))))
}

pub(crate) fn or_stop<T>(outcome: Result<T, Error>) -> T {
    outcome.unwrap_or_else(|error| panic::resume_unwind(Box::new(Interruption::Fatal(error))))
}

/// A dead letter tells of a guarded panic. On standard error a bad stream would drown all else.
pub(crate) fn silence_guarded_panics() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let former = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match IS_GUARDED.get() {
            true => PLACE.set(panic.location().map(|place| format!(" at {place}")).unwrap_or_default()),
            false => former(panic),
        }));
    });
}

/// The inner error is the reason for a dead letter.
#[inline]
pub(crate) fn guarded<T>(call: impl FnOnce() -> Result<T, String>) -> Result<Result<T, String>, Error> {
    let was_guarded = IS_GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    IS_GUARDED.set(was_guarded);
    outcome.or_else(|panic| match panic.downcast().map(|interruption| *interruption) {
        Ok(Interruption::Fatal(error)) => Err(error),
        Ok(Interruption::Crash(panic)) => panic::resume_unwind(panic),
        Ok(Interruption::Refusal(reason)) => Ok(Err(reason)),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Ok(Err(format!("a panic in Rust code{}: {}", PLACE.take(), text.unwrap_or("no message"))))
        }
    })
}
