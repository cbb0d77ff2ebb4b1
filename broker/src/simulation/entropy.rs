//! Puts the randomness that no trait covers under the seed: hash order, the order in which `select!` polls and `watch`
//! wakes, and openraft's timeouts. All of it starts from libc's `getrandom`, which the test binary replaces.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{c_uint, c_void};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::env::Random;

thread_local!(static SOURCE: RefCell<Option<StdRng>> = const { RefCell::new(None) });

pub(super) fn seed_this_thread(seed: u64) {
    SOURCE.set(Some(StdRng::seed_from_u64(!seed)));
}

/// Threads without a seed get the kernel's bytes.
///
/// # Safety
///
/// `buffer` must have room for `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: usize, flags: c_uint) -> isize {
    let filled = SOURCE.try_with(|source| {
        let mut source = source.borrow_mut();
        let source = source.as_mut()?;
        for index in 0..length {
            // SAFETY: the index is within the caller's buffer.
            unsafe { buffer.cast::<u8>().add(index).write(source.random()) };
        }
        Some(length as isize)
    });
    // SAFETY: the system call has this function's contract.
    filled
        .ok()
        .flatten()
        .unwrap_or_else(|| unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) as isize })
}

/// A node's source of ids, which `getrandom` has seeded.
pub(super) struct Ids;

impl Random for Ids {
    fn next_u64(&self) -> u64 {
        rand::random()
    }
}
