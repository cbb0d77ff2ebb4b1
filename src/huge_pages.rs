//! The allocator asks for transparent huge pages, which speed `trift run` up. A server would pay too much for them: each
//! thread and each Raft group reserves memory that it barely touches, and huge pages make all of that resident.
#![allow(unsafe_code)]

/// Holds for the memory that the process touches from now on.
pub(crate) fn allow(allowed: bool) {
    let (disabled, unused): (libc::c_ulong, libc::c_ulong) = ((!allowed).into(), 0);
    // SAFETY: this option takes no pointer. A failure costs only memory or speed.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, disabled, unused, unused, unused) };
}
