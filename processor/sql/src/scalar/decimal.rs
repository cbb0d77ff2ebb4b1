//! Exact numbers as unscaled integers: rounding, reading and writing. `None` is an overflow.

use std::fmt::Write;

use arrow::datatypes::i256;

use crate::types::MAX_DECIMAL_PRECISION;

/// The precision and scale of a result that may want more than 38 digits. It gives up fraction digits, down to six.
pub(super) fn fit(precision: u8, scale: u8) -> (u8, u8) {
    if precision <= MAX_DECIMAL_PRECISION {
        return (precision.max(1), scale);
    }
    (MAX_DECIMAL_PRECISION, MAX_DECIMAL_PRECISION.saturating_sub(precision - scale).max(scale.min(6)))
}

pub(super) fn power_of_ten(exponent: u8) -> Option<i256> {
    match 10_i128.checked_pow(exponent.into()) {
        Some(power) => Some(i256::from_i128(power)),
        None => i256::from_i128(10).checked_pow(exponent.into()),
    }
}

/// Adds `digits` zeros. Two 38-digit numbers brought to one scale still fit.
pub(super) fn widen(value: i128, digits: u8) -> Option<i256> {
    i256::from_i128(value).checked_mul(power_of_ten(digits)?)
}

/// Rounds half away from zero.
pub(super) fn divide(dividend: i256, divisor: i256) -> Option<i128> {
    let (quotient, remainder) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?.wrapping_abs());
    if remainder < divisor.wrapping_abs() - remainder {
        return quotient.to_i128();
    }
    quotient.to_i128()?.checked_add(if dividend.is_negative() == divisor.is_negative() { 1 } else { -1 })
}

pub(super) fn rescale(value: i256, from: u8, to: u8) -> Option<i128> {
    match to.checked_sub(from) {
        Some(0) => value.to_i128(),
        Some(digits) => value.checked_mul(power_of_ten(digits)?)?.to_i128(),
        None => divide(value, power_of_ten(from - to)?),
    }
}

/// Reads what Java's `BigDecimal` reads, rounding half away from zero. The outer `None` means that it is no number.
pub(super) fn parse(text: &str, scale: u8) -> Option<Option<i128>> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let Ok(kept) = usize::try_from(whole.len() as i64 + i64::from(exponent) + i64::from(scale)) else {
        return Some(Some(0));
    };
    // Past this many padding zeros, anything but zero has overflowed.
    let padding = std::iter::repeat_n(b'0', usize::from(MAX_DECIMAL_PRECISION) + 2);
    let mut padded = digits().chain(padding).take(kept);
    let magnitude = padded.try_fold(0_i128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()));
    let rounded = magnitude.and_then(|sum| sum.checked_add(digits().nth(kept).is_some_and(|next| next >= b'5').into()));
    Some(rounded.map(|value| if mantissa.starts_with('-') { -value } else { value }))
}

pub(super) fn write(value: i128, scale: u8, out: &mut String) {
    let scale = usize::from(scale);
    let _ = write!(out, "{}{:02$}", if value < 0 { "-" } else { "" }, value.unsigned_abs(), scale + 1);
    if scale > 0 {
        out.insert(out.len() - scale, '.');
    }
}
