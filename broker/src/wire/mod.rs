//! Kafka's wire encoding. Messages are declared with `message!`, beside their handlers.
//!
//! Decoding trusts no stated length: memory grows only with bytes that really arrived. Tagged fields are skipped,
//! as all that these APIs define are optional. Only ApiVersions sends any.

mod error_code;
mod reader;
#[cfg(test)]
pub(crate) mod sample;
mod writer;

use bytes::Bytes;

pub(crate) use error_code::{ErrorCode, Refusal};
pub(crate) use reader::{Malformed, Reader};
pub(crate) use writer::Writer;

use crate::env::Chunk;
use crate::types::{Offset, Producer, Uuid};

/// A value with a place in Kafka's messages.
pub(crate) trait Wire: Sized {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed>;
    fn encode(&self, writer: &mut Writer);
}

/// Declares structs that implement `Wire`. A field reads `name: Type [versions] = default`, and the last two are
/// optional. In other versions the field is not sent, and decodes as its default.
macro_rules! message {
    ($(struct $name:ident { $($field:ident: $type:ty $([$versions:expr])? $(= $default:expr)?),* $(,)? })*) => {$(
        #[derive(Clone, Debug, PartialEq)]
        pub(crate) struct $name {
            $(pub(crate) $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::wire::message!(@or Default::default() $(, $default)?),)* }
            }
        }

        impl $crate::wire::Wire for $name {
            fn decode(reader: &mut $crate::wire::Reader) -> Result<Self, $crate::wire::Malformed> {
                let mut message = Self::default();
                $(if $crate::wire::message!(@or true $(, ($versions).contains(&reader.version()))?) {
                    message.$field = $crate::wire::Wire::decode(reader)?;
                })*
                reader.skip_tagged_fields()?;
                Ok(message)
            }

            fn encode(&self, writer: &mut $crate::wire::Writer) {
                $(if $crate::wire::message!(@or true $(, ($versions).contains(&writer.version()))?) {
                    $crate::wire::Wire::encode(&self.$field, writer);
                })*
                writer.no_tagged_fields();
            }
        }

        #[cfg(test)]
        impl $crate::wire::sample::Sample for $name {
            fn sample(random: &mut rand::rngs::StdRng) -> Self {
                Self { $($field: $crate::wire::sample::Sample::sample(random),)* }
            }
        }
    )*};
    (@or $fallback:expr) => { $fallback };
    (@or $fallback:expr, $given:expr) => { $given };
}
pub(crate) use message;

/// How wide a length is before the flexible versions, which make them all varints.
#[derive(Clone, Copy)]
enum Width {
    Short,
    Long,
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
                reader.array().map(Self::from_be_bytes)
            }

            fn encode(&self, writer: &mut Writer) {
                writer.copy(&self.to_be_bytes());
            }
        }
    )*};
}
integers!(i8, i16, i32, i64, u128);

macro_rules! newtypes {
    ($($type:ident),*) => {$(
        impl Wire for $type {
            fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
                Wire::decode(reader).map(Self)
            }

            fn encode(&self, writer: &mut Writer) {
                self.0.encode(writer);
            }
        }
    )*};
}
newtypes!(Offset, Uuid);

impl Wire for ErrorCode {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        Wire::decode(reader).map(Self)
    }

    fn encode(&self, writer: &mut Writer) {
        if writer.first_error == Self::NONE {
            writer.first_error = *self;
        }
        self.0.encode(writer);
    }
}

/// Two plain fields, wherever they appear: not a nested struct with tagged fields of its own.
impl Wire for Producer {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self { id: Wire::decode(reader)?, epoch: Wire::decode(reader)? })
    }

    fn encode(&self, writer: &mut Writer) {
        self.id.encode(writer);
        self.epoch.encode(writer);
    }
}

impl Wire for bool {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(i8::decode(reader)? != 0)
    }

    fn encode(&self, writer: &mut Writer) {
        i8::from(*self).encode(writer);
    }
}

/// A value that starts with its length, which can also say "null".
trait Counted: Sized + Default {
    const WIDTH: Width;
    fn decode_counted(reader: &mut Reader, count: usize) -> Result<Self, Malformed>;
}

fn decode_nullable<T: Counted>(reader: &mut Reader) -> Result<Option<T>, Malformed> {
    reader.length(T::WIDTH)?.map(|count| T::decode_counted(reader, count)).transpose()
}

/// Some clients send null for an empty value that the protocol calls mandatory.
fn decode_or_empty<T: Counted>(reader: &mut Reader) -> Result<T, Malformed> {
    Ok(decode_nullable(reader)?.unwrap_or_default())
}

impl<T: Counted + Wire> Wire for Option<T> {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        decode_nullable(reader)
    }

    fn encode(&self, writer: &mut Writer) {
        match self {
            Some(value) => value.encode(writer),
            None => writer.length(T::WIDTH, None),
        }
    }
}

/// A struct that may be null, which a byte before it tells.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Nullable<T>(pub(crate) Option<T>);

impl<T: Wire> Wire for Nullable<T> {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        (i8::decode(reader)? >= 0).then(|| T::decode(reader)).transpose().map(Self)
    }

    fn encode(&self, writer: &mut Writer) {
        let presence: i8 = if self.0.is_some() { 1 } else { -1 };
        presence.encode(writer);
        self.0.iter().for_each(|value| value.encode(writer));
    }
}

const MAX_STRING_BYTES: usize = i16::MAX as usize;

impl Counted for String {
    const WIDTH: Width = Width::Short;

    fn decode_counted(reader: &mut Reader, count: usize) -> Result<Self, Malformed> {
        if count > MAX_STRING_BYTES {
            return Err(Malformed("a string is longer than 32,767 bytes"));
        }
        String::from_utf8(reader.take(count)?.to_vec()).map_err(|_| Malformed("a string is not UTF-8"))
    }
}

impl Wire for String {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        decode_or_empty(reader)
    }

    fn encode(&self, writer: &mut Writer) {
        // Only an error message that quotes a client's longest string can be too long.
        let text = &self[..self.floor_char_boundary(MAX_STRING_BYTES)];
        writer.length(Width::Short, Some(text.len()));
        writer.copy(text.as_bytes());
    }
}

impl Counted for Bytes {
    const WIDTH: Width = Width::Long;

    fn decode_counted(reader: &mut Reader, count: usize) -> Result<Self, Malformed> {
        reader.take(count)
    }
}

impl Wire for Bytes {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        decode_or_empty(reader)
    }

    fn encode(&self, writer: &mut Writer) {
        writer.length(Width::Long, Some(self.len()));
        writer.share(&self.clone().into());
    }
}

impl<T: Wire> Counted for Vec<T> {
    const WIDTH: Width = Width::Long;

    fn decode_counted(reader: &mut Reader, count: usize) -> Result<Self, Malformed> {
        reader.admit_elements(count)?;
        (0..count).map(|_| T::decode(reader)).collect()
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        decode_or_empty(reader)
    }

    fn encode(&self, writer: &mut Writer) {
        writer.length(Width::Long, Some(self.len()));
        self.iter().for_each(|element| element.encode(writer));
    }
}

/// A byte field made of pieces that are never joined in memory: the batches of a fetch.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pieces(pub(crate) Vec<Chunk>);

impl Pieces {
    pub(crate) fn bytes(&self) -> usize {
        self.0.iter().map(|piece| piece.len()).sum()
    }
}

impl Wire for Pieces {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self(vec![Bytes::decode(reader)?.into()]))
    }

    fn encode(&self, writer: &mut Writer) {
        writer.length(Width::Long, Some(self.bytes()));
        self.0.iter().for_each(|piece| writer.share(piece));
    }
}
