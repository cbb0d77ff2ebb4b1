//! Switches that break a promise on purpose, to show that a check notices. A release build has none.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sabotage {
    /// A write of nothing but producers' batches and markers is not synced. The catalog is, so the cluster survives.
    SkipFsync,
    /// Produce answers once a batch has its offset.
    AckBeforeMajority,
    /// Sequences are not checked.
    NoDeduplication,
}

impl Sabotage {
    /// Whether `BREAK_TRIFT` names it.
    #[cfg(any(test, debug_assertions))]
    pub(crate) fn is_on(self) -> bool {
        static CHOSEN: std::sync::LazyLock<Option<Sabotage>> = std::sync::LazyLock::new(|| {
            let name = std::env::var("BREAK_TRIFT").ok()?;
            let chosen = match name.as_str() {
                "skip-fsync" => Sabotage::SkipFsync,
                "ack-before-majority" => Sabotage::AckBeforeMajority,
                "no-deduplication" => Sabotage::NoDeduplication,
                // The processors' switch.
                "offsets-outside-transaction" => return None,
                _ => {
                    tracing::warn!("BREAK_TRIFT={name} names no switch");
                    return None;
                }
            };
            tracing::warn!("BREAK_TRIFT={name} breaks this broker on purpose");
            Some(chosen)
        });
        *CHOSEN == Some(self)
    }

    #[cfg(not(any(test, debug_assertions)))]
    pub(crate) const fn is_on(self) -> bool {
        false
    }
}
