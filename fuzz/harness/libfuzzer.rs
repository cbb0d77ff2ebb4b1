//! Hands a target to libFuzzer, which `fuzz/run` links into the test binary.

#![allow(unsafe_code, reason = "libFuzzer has a C interface")]

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char, c_int, c_uint};
use std::path::Path;
use std::{env, fs, panic, process, ptr, slice};

use super::Mutator;

type Target<'a> = &'a dyn Fn(&[u8]);
type Callback = extern "C" fn(*const u8, usize) -> c_int;

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(count: *mut c_int, arguments: *mut *const *const c_char, callback: Callback) -> c_int;
    fn LLVMFuzzerMutate(data: *mut u8, size: usize, max_size: usize) -> usize;
}

thread_local! {
    /// Points to a `Target` while `run` runs.
    static TARGET: Cell<*const ()> = const { Cell::new(ptr::null()) };
    static MUTATOR: RefCell<Option<Mutator>> = const { RefCell::new(None) };
}

/// Adds the samples to the corpus, and ends the process. Each line of `FUZZ_ARGUMENTS` is an argument of libFuzzer.
pub(super) fn run(corpus: &Path, samples: &[Vec<u8>], mutator: Mutator, target: Target<'_>) {
    for (number, sample) in samples.iter().enumerate() {
        fs::write(corpus.join(format!("sample-{number}")), sample).unwrap();
    }
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
    TARGET.set(ptr::from_ref(&target).cast());
    MUTATOR.set(Some(mutator));
    let given = env::var("FUZZ_ARGUMENTS").unwrap();
    let arguments: Vec<_> = ["fuzz"].into_iter().chain(given.lines()).map(|it| CString::new(it).unwrap()).collect();
    let pointers: Vec<_> = arguments.iter().map(|argument| argument.as_ptr()).chain([ptr::null()]).collect();
    // SAFETY: the arguments are laid out as those of `main`, and outlive the call.
    process::exit(unsafe { LLVMFuzzerRunDriver(&mut (arguments.len() as c_int), &mut pointers.as_ptr(), test_one) })
}

extern "C" fn test_one(data: *const u8, size: usize) -> c_int {
    // SAFETY: libFuzzer calls this on the thread of `run`, before that returns, and with `size` bytes at `data`.
    let (target, input) = unsafe { (*TARGET.get().cast::<Target<'_>>(), slice::from_raw_parts(data, size)) };
    target(input);
    0
}

/// Half of the mutations are libFuzzer's own.
#[unsafe(no_mangle)]
extern "C" fn LLVMFuzzerCustomMutator(data: *mut u8, size: usize, max_size: usize, seed: c_uint) -> usize {
    if seed.is_multiple_of(2) {
        // SAFETY: these are the arguments that libFuzzer gave.
        return unsafe { LLVMFuzzerMutate(data, size, max_size) };
    }
    // SAFETY: libFuzzer's buffer has room for both sizes, and nothing else uses it during this call.
    let buffer = unsafe { slice::from_raw_parts_mut(data, size.max(max_size)) };
    let changed = MUTATOR.with_borrow_mut(|mutator| mutator.as_mut().unwrap().mutate(&buffer[..size]));
    let size = changed.len().min(max_size);
    buffer[..size].copy_from_slice(&changed[..size]);
    size
}
