//! Reads the records inside a batch, once it is decompressed.

/// A name, and a value.
pub type Header = (String, Option<Vec<u8>>);

pub struct Record<'a> {
    pub offset_delta: i64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

impl<'a> Record<'a> {
    /// The first record and what follows it, or `None` if it is malformed.
    #[inline]
    pub fn split_first(bytes: &'a [u8], base_timestamp: i64) -> Option<(Self, &'a [u8])> {
        let mut outer = Cursor(bytes);
        let mut fields = Cursor(outer.nullable_bytes()??);
        let _attributes = fields.0.split_off_first()?;
        let (timestamp, offset_delta) = (base_timestamp.wrapping_add(fields.varlong()?), fields.varint()?);
        let (key, value) = (fields.nullable_bytes()?, fields.nullable_bytes()?);
        let header_count = u32::try_from(fields.varint()?).ok()?;
        let record = Self { offset_delta, timestamp, key, value, headers: Headers(fields) };
        let mut unchecked = record.headers;
        (0..header_count).try_for_each(|_| unchecked.next().map(drop))?;
        unchecked.0.0.is_empty().then_some((record, outer.0))
    }
}

/// A record's headers in order, each as its name and its value.
#[derive(Clone, Copy, Default)]
pub struct Headers<'a>(Cursor<'a>);

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.nullable_bytes()??, self.0.nullable_bytes()?))
    }
}

#[derive(Clone, Copy, Default)]
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    /// Java's consumer fails on more than five bytes, even if they spell a small number.
    #[inline(always)]
    fn varint(&mut self) -> Option<i64> {
        self.zigzag(i32::BITS)
    }

    #[inline(always)]
    fn varlong(&mut self) -> Option<i64> {
        self.zigzag(i64::BITS)
    }

    #[inline(always)]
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

    #[inline(always)]
    fn nullable_bytes(&mut self) -> Option<Option<&'a [u8]>> {
        match self.varint()? {
            -1 => Some(None),
            length => self.0.split_off(..usize::try_from(length).ok()?).map(Some),
        }
    }
}
