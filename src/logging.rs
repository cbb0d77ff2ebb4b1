//! Sends the log to standard error, which leaves standard output to results.

use std::io::IsTerminal;

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// `level` is for Trift's own crates. Dependencies log only their warnings, unless `RUST_LOG` asks for more.
pub(crate) fn start(level: LevelFilter, format: Format) {
    let overrides = std::env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default();
    let dependencies = level.min(LevelFilter::WARN);
    // openraft warns of routine elections and stops, once for each partition. The broker reports what affects users.
    // librdkafka reports each lost connection, for each client. Whatever fails for that is reported by its caller.
    let chatty = if level >= LevelFilter::DEBUG { dependencies } else { LevelFilter::OFF };
    let directives =
        format!("{dependencies},trift={level},openraft={chatty},rdkafka={chatty},librdkafka={chatty},{overrides}");
    let logger = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(directives))
        .with_writer(std::io::stderr)
        // Reporting a failed write panics when standard error is a closed pipe.
        .log_internal_errors(false);
    match format {
        Format::Text => {
            logger.with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).init()
        }
        Format::Json => logger.json().flatten_event(true).init(),
    }
}

/// Says why the process fails, at every level, and in a form that a collector of JSON lines keeps.
pub(crate) fn last_words(format: Format, error: &anyhow::Error) {
    if format == Format::Json && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error}");
    } else {
        eprintln!("error: {error}");
    }
}
