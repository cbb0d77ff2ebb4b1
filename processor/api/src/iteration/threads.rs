//! Shares tasks that call users' code among threads.

use parking_lot::Mutex;

use crate::guard::{guarded, or_refuse, or_stop};

/// The results are in the order of the tasks. A panic goes on in the caller, which must be guarded.
pub(crate) fn in_parallel<T: Send, R: Send>(threads: usize, tasks: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let helpers = threads.min(tasks.len()).saturating_sub(1);
    if helpers == 0 {
        return tasks.into_iter().map(work).collect();
    }
    let queue = Mutex::new(tasks.into_iter().enumerate());
    let next = || queue.lock().next();
    let share = || guarded(|| Ok(Vec::from_iter(std::iter::from_fn(next).map(|(place, task)| (place, work(task))))));
    let shares = std::thread::scope(|scope| {
        // What a thread that cannot start would have done, the others do.
        let started = Vec::from_iter((0..helpers).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, share)));
        let joined = started.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Vec::from_iter([share()].into_iter().chain(joined))
    });
    let mut results = Vec::from_iter(shares.into_iter().flat_map(|share| or_refuse(or_stop(share))));
    results.sort_unstable_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}
