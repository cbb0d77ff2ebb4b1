//! A list of byte strings in one buffer, for copies that last no longer than a step.

#[derive(Default)]
pub(crate) struct Packed {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Packed {
    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Adds the parts as one string, and gives its index.
    pub(crate) fn push(&mut self, parts: &[&[u8]]) -> usize {
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.ends.push(self.bytes.len());
        self.ends.len() - 1
    }

    pub(crate) fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    /// Replaces the contents with names and values in turn.
    pub(crate) fn copy_entries<'a>(&mut self, entries: impl Iterator<Item = (&'a [u8], &'a [u8])>) {
        self.clear();
        for (name, value) in entries {
            self.push(&[name]);
            self.push(&[value]);
        }
    }

    pub(crate) fn entries(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> {
        (0..self.len() / 2).map(|entry| (self.get(2 * entry), self.get(2 * entry + 1)))
    }
}

/// Replaces a buffer's contents, which spares the allocation of a `concat`.
pub(crate) fn refill<'a>(buffer: &'a mut Vec<u8>, parts: &[&[u8]]) -> &'a [u8] {
    buffer.clear();
    parts.iter().for_each(|part| buffer.extend_from_slice(part));
    buffer
}
