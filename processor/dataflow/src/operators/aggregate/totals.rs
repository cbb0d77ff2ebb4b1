//! One group's lanes as an encoded row, which merges with others without being decoded.

use std::cmp::Ordering;

use arrow::datatypes::i256;

use super::lanes::LaneKind;
use super::merged::merge_encoded;
use crate::error::{Error, Result};

pub(super) const MALFORMED: Error = Error::Damaged("an aggregate's totals cannot be read");
pub(super) const NULL: u8 = 0;
pub(super) const PRESENT: u8 = 1;
const SIGN: u8 = 0x80;

/// The totals of no rows.
pub(super) fn empty(lanes: &[LaneKind]) -> Vec<u8> {
    let mut totals = Vec::new();
    for lane in lanes {
        match lane {
            LaneKind::SumInteger | LaneKind::SumFloat => totals.extend(integer_bytes(0)),
            LaneKind::SumDecimal => totals.extend(decimal_bytes(i256::ZERO)),
            LaneKind::ExtremeInteger(_) | LaneKind::ExtremeEncoded(_) | LaneKind::Merged(_) => totals.push(NULL),
        }
    }
    totals
}

/// Adds `times` the lanes with which `other` begins, and gives what follows them.
pub(super) fn merge<'a>(lanes: &[LaneKind], totals: &mut Vec<u8>, mut other: &'a [u8], times: i64) -> Result<&'a [u8]> {
    let mut at = 0;
    for &lane in lanes {
        let (mut own_len, added_len) = (lane_len(lane, &totals[at..])?, lane_len(lane, other)?);
        let (own, added) = (&mut totals[at..at + own_len], &other[..added_len]);
        match lane {
            LaneKind::ExtremeInteger(wins) | LaneKind::ExtremeEncoded(wins) => {
                if beats(added, own, wins) {
                    totals.splice(at..at + own_len, added.iter().copied());
                    own_len = added_len;
                }
            }
            LaneKind::Merged(code) => {
                let merged = merge_encoded(code, own, added)?;
                totals.splice(at..at + own_len, merged.iter().copied());
                own_len = merged.len();
            }
            _ => add(lane, own, added, times)?,
        }
        (at, other) = (at + own_len, &other[added_len..]);
    }
    Ok(other)
}

fn beats(value: &[u8], best: &[u8], wins: Ordering) -> bool {
    value != [NULL] && (best == [NULL] || value.cmp(best) == wins)
}

/// Adds an encoded number of any width to a sum's lane.
pub(super) fn add(lane: LaneKind, sum: &mut [u8], number: &[u8], times: i64) -> Result<()> {
    match lane {
        LaneKind::SumFloat => {
            let bits = (float(sum)? + float(number)? * times as f64).to_bits() as i64;
            sum.copy_from_slice(&integer_bytes(bits ^ ((bits >> 63) & i64::MAX)));
        }
        LaneKind::SumDecimal => {
            let total = decimal(sum)?.wrapping_add(decimal(number)?.wrapping_mul(times.into()));
            sum.copy_from_slice(&decimal_bytes(total));
        }
        _ => sum.copy_from_slice(&integer_bytes(integer(sum)?.wrapping_add(integer(number)?.wrapping_mul(times)))),
    }
    Ok(())
}

/// How many rows the totals are of, net of retractions.
pub(super) fn rows(totals: &[u8]) -> Result<i64> {
    integer(totals.get(..9).ok_or(MALFORMED)?)
}

/// Whether all that was added has been taken away. The count of rows does not tell, as a retraction may overtake its
/// insertion. Nor do floating-point sums, which keep rounding errors.
pub(super) fn cancel_out(lanes: &[LaneKind], mut totals: &[u8]) -> Result<bool> {
    for &lane in lanes {
        let (own, rest) = totals.split_at(lane_len(lane, totals)?);
        if matches!(lane, LaneKind::SumInteger | LaneKind::SumDecimal) && decimal(own)? != i256::ZERO {
            return Ok(false);
        }
        totals = rest;
    }
    Ok(true)
}

fn lane_len(lane: LaneKind, bytes: &[u8]) -> Result<usize> {
    let len = match lane {
        LaneKind::ExtremeEncoded(_) | LaneKind::Merged(_) => return text_len(bytes),
        LaneKind::ExtremeInteger(_) if bytes.first() == Some(&NULL) => 1,
        LaneKind::SumDecimal => 33,
        _ => 9,
    };
    if len <= bytes.len() { Ok(len) } else { Err(MALFORMED) }
}

/// Of the encoded string, or NULL, with which the bytes begin.
pub(super) fn text_len(bytes: &[u8]) -> Result<usize> {
    match bytes.first() {
        Some(&NULL) => Ok(1),
        _ => bytes.windows(2).position(|pair| pair == [0, 0]).map(|end| end + 2).ok_or(MALFORMED),
    }
}

/// An encoded signed number as `N` big-endian bytes.
#[inline]
fn widened<const N: usize>(encoded: &[u8]) -> Result<[u8; N]> {
    let [PRESENT, first, rest @ ..] = encoded else { return Err(MALFORMED) };
    let start = N.checked_sub(1 + rest.len()).ok_or(MALFORMED)?;
    let mut bytes = [if first & SIGN == 0 { u8::MAX } else { 0 }; N];
    bytes[start] = first ^ SIGN;
    bytes[start + 1..].copy_from_slice(rest);
    Ok(bytes)
}

#[inline]
pub(super) fn integer(encoded: &[u8]) -> Result<i64> {
    match encoded {
        &[PRESENT, a, b, c, d, e, f, g, h] => Ok(i64::from_be_bytes([a ^ SIGN, b, c, d, e, f, g, h])),
        _ => widened(encoded).map(i64::from_be_bytes),
    }
}

fn decimal(encoded: &[u8]) -> Result<i256> {
    widened(encoded).map(i256::from_be_bytes)
}

fn float(encoded: &[u8]) -> Result<f64> {
    let bits = integer(encoded)?;
    Ok(match encoded.len() {
        9 => f64::from_bits((bits ^ ((bits >> 63) & i64::MAX)) as u64),
        _ => f32::from_bits((bits ^ ((bits >> 63) & i64::from(i32::MAX))) as u32).into(),
    })
}

/// An encoded BIGINT or timestamp.
#[inline]
pub(super) fn integer_bytes(value: i64) -> [u8; 9] {
    let mut bytes = [PRESENT; 9];
    bytes[1..].copy_from_slice(&(value ^ i64::MIN).to_be_bytes());
    bytes
}

fn decimal_bytes(value: i256) -> [u8; 33] {
    let mut bytes = [PRESENT; 33];
    bytes[1..].copy_from_slice(&value.to_be_bytes());
    bytes[1] ^= SIGN;
    bytes
}
