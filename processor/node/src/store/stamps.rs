//! Every value in a changelog or a store ends with the time of its writing: 4 big-endian bytes of seconds since 1970.
//!
//! Operators never see it. It is there with or without a time to live, so that a job can be given one at any time.

use std::time::SystemTime;

use trift_dataflow::Changes;

pub(crate) const LEN: usize = 4;

pub(crate) fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub(crate) fn stamped(changes: &Changes, now: SystemTime) -> Changes {
    changes.with_suffix(&u32::try_from(seconds(now)).unwrap_or(u32::MAX).to_be_bytes())
}

pub(crate) fn written_at(value: &[u8]) -> u64 {
    value.last_chunk().map_or(0, |stamp| u32::from_be_bytes(*stamp).into())
}

pub(super) fn unstamped(value: &[u8]) -> Option<Vec<u8>> {
    value.split_last_chunk::<LEN>().map(|(value, _)| value.to_vec())
}
