//! Turns SIGTERM and Ctrl-C into a request to stop.

use std::io;

use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The first signal cancels the token. A second ends the process at once, which is as safe as any other crash.
pub(crate) fn stop_request(runtime: &Runtime) -> io::Result<CancellationToken> {
    watch(runtime, |is_repeated| match is_repeated {
        false => tracing::info!("stopping. A second signal stops at once"),
        true => tracing::warn!("stopping at once. The next start recovers as after a crash"),
    })
}

/// For a command that is usually ended so.
pub(crate) fn quiet_stop_request(runtime: &Runtime) -> io::Result<CancellationToken> {
    watch(runtime, drop)
}

fn watch(runtime: &Runtime, announce: fn(bool)) -> io::Result<CancellationToken> {
    let _context = runtime.enter();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let request = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            announce(request.is_cancelled());
            if request.is_cancelled() {
                std::process::exit(1);
            }
            request.cancel();
        }
    });
    Ok(stop)
}
