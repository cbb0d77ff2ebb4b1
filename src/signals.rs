//! Turns SIGTERM and Ctrl-C into a request to stop.

use std::io;

use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The first signal cancels the token. A second ends the process at once, which is as safe as any other crash.
pub(crate) fn stop_request(runtime: &Runtime) -> io::Result<CancellationToken> {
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
            if request.is_cancelled() {
                tracing::warn!("stopping at once. The next start recovers as after a crash");
                std::process::exit(1);
            }
            tracing::info!("stopping. A second signal stops at once");
            request.cancel();
        }
    });
    Ok(stop)
}
