//! Reads the records inside a batch, once it is decompressed.

/// A record, without its headers: the broker checks them, and has no use for them.
pub(crate) struct Record<'a> {
    pub(crate) offset_delta: i64,
    pub(crate) timestamp: i64,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
}

/// The first record and what follows it, or `None` if it is malformed.
pub(super) fn split_first(bytes: &[u8], base_timestamp: i64) -> Option<(Record<'_>, &[u8])> {
    let mut outer = Cursor(bytes);
    let mut fields = Cursor(outer.nullable_bytes()??);
    let _attributes = fields.0.split_off_first()?;
    let record = Record {
        timestamp: base_timestamp.wrapping_add(fields.varlong()?),
        offset_delta: fields.varint()?,
        key: fields.nullable_bytes()?,
        value: fields.nullable_bytes()?,
    };
    for _ in 0..u32::try_from(fields.varint()?).ok()? {
        let _header_key = fields.nullable_bytes()??;
        let _header_value = fields.nullable_bytes()?;
    }
    fields.0.is_empty().then_some((record, outer.0))
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    /// Java's consumer fails on more than five bytes, even if they spell a small number.
    #[inline]
    fn varint(&mut self) -> Option<i64> {
        self.zigzag(i32::BITS)
    }

    #[inline]
    fn varlong(&mut self) -> Option<i64> {
        self.zigzag(i64::BITS)
    }

    #[inline]
    fn zigzag(&mut self, bits: u32) -> Option<i64> {
        let (mut zigzag, mut shift) = (0u64, 0);
        while shift < bits {
            let byte = *self.0.split_off_first()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
            shift += 7;
        }
        None
    }

    #[inline]
    fn nullable_bytes(&mut self) -> Option<Option<&'a [u8]>> {
        match self.varint()? {
            -1 => Some(None),
            length => self.0.split_off(..usize::try_from(length).ok()?).map(Some),
        }
    }
}
