//! Lets a server use as many open files as the system allows it. The usual soft limit, 1,024, is a few hundred clients.
#![allow(unsafe_code)]

/// A failure leaves the limit as it was, which is enough for most nodes.
pub(crate) fn raise_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a pointer to a live `rlimit`, and keep none.
    let raised = unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0
            && libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit }) == 0
    };
    if !raised {
        tracing::debug!("cannot raise the limit on open files: {}", std::io::Error::last_os_error());
    }
}
