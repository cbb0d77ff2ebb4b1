//! Progress bars. They go to standard error if that is a terminal, and clear themselves when dropped.

use indicatif::{ProgressBar, ProgressStyle};

/// Its position counts bytes.
pub fn bytes_bar(verb: &'static str, total: u64) -> ProgressBar {
    bar(verb, total, "{bytes}/{total_bytes}, {bytes_per_sec}, {eta} left")
}

/// Its position counts `things`.
pub fn count_bar(verb: &'static str, total: u64, things: &str) -> ProgressBar {
    bar(verb, total, &format!("{{human_pos}}/{{human_len}} {things}, {{elapsed}}"))
}

fn bar(verb: &'static str, total: u64, figures: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{prefix}} [{{wide_bar}}] {figures}"));
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    ProgressBar::new(total).with_style(style).with_prefix(verb)
}
