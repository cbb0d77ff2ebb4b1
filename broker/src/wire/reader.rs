//! A cursor over one received frame.

use bytes::{Buf, Bytes};
use trift_config::broker::limits::MAX_REQUEST_ELEMENTS;

use super::{Width, Wire};

/// Why a frame cannot be understood. Its connection is closed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub(crate) &'static str);

const ENDS_EARLY: Malformed = Malformed("the frame ends inside a field");

pub(crate) struct Reader {
    bytes: Bytes,
    version: i16,
    flexible: bool,
    elements_left: usize,
}

impl Reader {
    pub(crate) fn new(bytes: Bytes, version: i16, flexible: bool) -> Self {
        Self { bytes, version, flexible, elements_left: MAX_REQUEST_ELEMENTS }
    }

    pub(crate) fn version(&self) -> i16 {
        self.version
    }

    pub(crate) fn into_rest(self) -> Bytes {
        self.bytes
    }

    pub(crate) fn skip_tagged_fields(&mut self) -> Result<(), Malformed> {
        self.tagged_fields(|_, _| Ok(()))
    }

    /// Gives `read` each field's tag, and a reader of its value.
    pub(crate) fn tagged_fields(
        &mut self,
        mut read: impl FnMut(u32, &mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        if self.flexible {
            let count = self.varint()?;
            self.admit_elements(count as usize)?;
            for _ in 0..count {
                let (tag, size) = (self.varint()?, self.varint()?);
                let mut value = Self { bytes: self.take(size as usize)?, ..*self };
                read(tag, &mut value)?;
                self.elements_left = value.elements_left;
            }
        }
        Ok(())
    }

    pub(super) fn take(&mut self, count: usize) -> Result<Bytes, Malformed> {
        if count <= self.bytes.len() { Ok(self.bytes.split_to(count)) } else { Err(ENDS_EARLY) }
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let array = *self.bytes.first_chunk().ok_or(ENDS_EARLY)?;
        self.bytes.advance(N);
        Ok(array)
    }

    /// `None` is null.
    pub(super) fn length(&mut self, width: Width) -> Result<Option<usize>, Malformed> {
        let length = match width {
            _ if self.flexible => i64::from(self.varint()?) - 1,
            Width::Short => i16::decode(self)?.into(),
            Width::Long => i32::decode(self)?.into(),
        };
        Ok(usize::try_from(length).ok())
    }

    pub(super) fn admit_elements(&mut self, count: usize) -> Result<(), Malformed> {
        self.elements_left = self.elements_left.checked_sub(count).ok_or(Malformed("it has too many elements"))?;
        Ok(())
    }

    fn varint(&mut self) -> Result<u32, Malformed> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let [byte] = self.array()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed("a varint is too long"))
    }
}
