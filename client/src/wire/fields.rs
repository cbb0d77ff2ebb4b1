//! Writes a request's fields and reads an answer's, in Kafka's plain or flexible encoding.

use super::{CLIENT_ID, Verdict};

/// Answers come in the order of their requests, and a connection that has missed one is not used again.
const CORRELATION_ID: i32 = 1;

pub(crate) struct Request {
    /// The frame, whose length is kept current.
    bytes: Vec<u8>,
    is_flexible: bool,
}

impl Request {
    pub(crate) fn plain(key: i16, version: i16) -> Self {
        Self { bytes: vec![0; 4], is_flexible: false }.i16(key).i16(version).i32(CORRELATION_ID).string(CLIENT_ID)
    }

    pub(crate) fn flexible(key: i16, version: i16) -> Self {
        Self { is_flexible: true, ..Self::plain(key, version) }.end()
    }

    pub(crate) fn raw(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend_from_slice(bytes);
        let length = self.bytes.len() as i32 - 4;
        self.bytes[..4].copy_from_slice(&length.to_be_bytes());
        self
    }

    pub(crate) fn i8(self, value: i8) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub(crate) fn i16(self, value: i16) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub(crate) fn i32(self, value: i32) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub(crate) fn i64(self, value: i64) -> Self {
        self.raw(&value.to_be_bytes())
    }

    /// The length of an array or of bytes, or -1 for none.
    pub(crate) fn count(mut self, count: i32) -> Self {
        if !self.is_flexible {
            return self.i32(count);
        }
        let mut rest = (count + 1) as u32;
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.raw(&[rest as u8])
    }

    pub(crate) fn bytes(self, value: &[u8]) -> Self {
        self.count(value.len() as i32).raw(value)
    }

    /// It must be shorter than 32 KiB.
    pub(crate) fn string<'a>(self, value: impl Into<Option<&'a str>>) -> Self {
        let value = value.into();
        let length = value.map_or(-1, |text| text.len() as i32);
        let counted = if self.is_flexible { self.count(length) } else { self.raw(&(length as i16).to_be_bytes()) };
        counted.raw(value.unwrap_or_default().as_bytes())
    }

    /// Ends a structure, if the request is flexible.
    pub(crate) fn end(self) -> Self {
        if self.is_flexible { self.raw(&[0]) } else { self }
    }

    /// An array of structures.
    pub(crate) fn list<T>(self, items: impl ExactSizeIterator<Item = T>, item: impl Fn(Self, T) -> Self) -> Self {
        let count = items.len() as i32;
        items.fold(self.count(count), |request, next| item(request, next).end())
    }

    pub(crate) fn frame(&self) -> &[u8] {
        &self.bytes
    }

    /// The fields of a frame without its length, if it answers this request.
    pub(crate) fn answer<'a>(&self, frame: &'a [u8]) -> Option<Fields<'a>> {
        Fields::of_answer(frame, self.is_flexible)
    }
}

/// Every read gives `None` once the bytes run out.
pub(crate) struct Fields<'a> {
    rest: &'a [u8],
    is_flexible: bool,
}

impl<'a> Fields<'a> {
    pub(crate) fn plain(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, is_flexible: false }
    }

    pub(crate) fn of_answer(frame: &'a [u8], is_flexible: bool) -> Option<Self> {
        let mut fields = Self { rest: frame, is_flexible };
        fields.i32().filter(|id| *id == CORRELATION_ID)?;
        fields.end()?;
        Some(fields)
    }

    pub(crate) fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }

    pub(crate) fn i8(&mut self) -> Option<i8> {
        self.take().map(i8::from_be_bytes)
    }

    pub(crate) fn i16(&mut self) -> Option<i16> {
        self.take().map(i16::from_be_bytes)
    }

    pub(crate) fn i32(&mut self) -> Option<i32> {
        self.take().map(i32::from_be_bytes)
    }

    pub(crate) fn i64(&mut self) -> Option<i64> {
        self.take().map(i64::from_be_bytes)
    }

    fn varint(&mut self) -> Option<i64> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let [byte] = self.take()?;
            value |= i64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    pub(crate) fn count(&mut self) -> Option<i64> {
        if self.is_flexible { Some(self.varint()? - 1) } else { self.i32().map(i64::from) }
    }

    fn slice(&mut self, length: i64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(length).ok()?)
    }

    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        self.count().and_then(|length| self.slice(length))
    }

    /// None are the same as no bytes.
    pub(crate) fn nullable_bytes(&mut self) -> Option<&'a [u8]> {
        self.count().and_then(|length| self.slice(length.max(0)))
    }

    pub(crate) fn nullable_string(&mut self) -> Option<Option<String>> {
        match if self.is_flexible { self.count()? } else { self.i16()?.into() } {
            ..0 => Some(None),
            length => Some(Some(String::from_utf8_lossy(self.slice(length)?).into_owned())),
        }
    }

    pub(crate) fn string(&mut self) -> Option<String> {
        self.nullable_string()?
    }

    pub(crate) fn verdict(&mut self) -> Option<Verdict> {
        Some(Verdict(self.i16()?, self.nullable_string()?))
    }

    /// An array of structures. A false count allocates nothing: the items run out with the bytes.
    pub(crate) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        self.values(|fields| item(fields).filter(|_| fields.end().is_some()))
    }

    /// An array of numbers or strings.
    pub(crate) fn values<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    /// Passes the tagged fields that end a flexible structure.
    pub(crate) fn end(&mut self) -> Option<()> {
        for _ in 0..if self.is_flexible { self.varint()? } else { 0 } {
            let (_tag, length) = (self.varint()?, self.varint()?);
            self.slice(length)?;
        }
        Some(())
    }
}
