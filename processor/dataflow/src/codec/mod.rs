//! Rows as bytes, for keys and for state. This is a stored format: Arrow's own row format may change between releases.
//!
//! Bytes compare as their rows do, NULL first, and no row is a prefix of another. A row is its values in turn.
//! A value is `00` for NULL, or `01` and then:
//!
//! | Type | Bytes |
//! | --- | --- |
//! | boolean | `00` or `01` |
//! | integer, decimal, date, time, timestamp | big-endian, with the sign bit flipped |
//! | float | its big-endian bits: all flipped if it is negative, else only the sign |
//! | string, binary | the bytes with `00` written as `00 ff`, then `00 00` |
//! | array, map | `01` before each element, then `00` |
//! | row | its fields in turn |

mod decode;
mod encode;

pub use decode::RowDecoder;
pub use encode::encode_rows;

const NULL: u8 = 0;
const PRESENT: u8 = 1;
const ESCAPED_ZERO: u8 = 0xff;
const SIGN: u8 = 0x80;

fn unsupported(data_type: &arrow::datatypes::DataType) -> crate::Error {
    crate::Error::Unsupported(format!("a value of type {data_type} cannot be part of a key or of state"))
}
