//! Tells most new keys from stored ones, which spares each a search of the store.

/// The least that a filter takes.
const MIN_BYTES: usize = if cfg!(test) { 8 } else { 64 << 10 };

/// What the store may have beyond a cache. Keys are known by their hashes.
pub(crate) enum StoredKeys {
    /// The store was not empty when the cache was made.
    Unknown,
    Nothing,
    /// A Bloom filter of all that was evicted, with four bits of one word for a key. Once it is full it is of no help.
    Evicted(Box<[u64]>),
}

impl StoredKeys {
    pub(crate) fn new(is_store_empty: bool) -> Self {
        if is_store_empty { Self::Nothing } else { Self::Unknown }
    }

    #[inline]
    pub(crate) fn may_have(&self, hash: u64) -> bool {
        match self {
            Self::Unknown => true,
            Self::Nothing => false,
            Self::Evicted(words) => words[hash as usize % words.len()] & bits(hash) == bits(hash),
        }
    }

    /// Takes note of a key that leaves the cache. The first sizes the filter, at a quarter of that cache.
    #[inline]
    pub(crate) fn note(&mut self, hash: u64, cached_bytes: usize) {
        if matches!(self, Self::Nothing) {
            *self = Self::Evicted(vec![0; (cached_bytes / 4).max(MIN_BYTES) / size_of::<u64>()].into());
        }
        if let Self::Evicted(words) = self {
            words[hash as usize % words.len()] |= bits(hash);
        }
    }
}

fn bits(hash: u64) -> u64 {
    [40, 46, 52, 58].map(|shift| 1 << (hash >> shift & 63)).into_iter().fold(0, |all, bit| all | bit)
}
