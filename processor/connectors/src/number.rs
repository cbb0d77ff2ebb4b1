//! Decimals and floating-point numbers as text, spelled as Java spells them.

/// PostgreSQL's greatest precision, 1,000 digits, takes 416. Converting takes quadratic time.
pub(crate) const MAX_DECIMAL_BYTES: usize = 512;

/// What becomes of the digits below a decimal's scale.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rounding {
    HalfUp,
    TowardZero,
    Floor,
}

/// The number times ten to the `scale`, which saturates. `None` if the text is no number.
pub(crate) fn parse_decimal(text: &[u8], scale: i8, rounding: Rounding) -> Option<i128> {
    let (negative, text) = split_sign(text);
    let (whole, rest) = split_digits(text);
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
    let exponent = match rest {
        [] => 0,
        [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse::<i32>().ok()?,
        _ => return None,
    };
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut places = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let mut magnitude = 0_u128;
    let mut digits = whole.iter().chain(fraction).map(|digit| digit - b'0');
    while let Some(digit) = digits.next() {
        if places <= 0 {
            let grows = match rounding {
                Rounding::HalfUp => places == 0 && digit >= 5,
                Rounding::TowardZero => false,
                Rounding::Floor => negative && (digit > 0 || digits.any(|digit| digit > 0)),
            };
            magnitude = magnitude.saturating_add(grows.into());
            break;
        }
        magnitude = magnitude.saturating_mul(10).saturating_add(u128::from(digit));
        places -= 1;
    }
    let magnitude = magnitude.saturating_mul(10_u128.saturating_pow(places.clamp(0, 40) as u32));
    let magnitude = i128::try_from(magnitude).unwrap_or(i128::MAX);
    Some(if negative { -magnitude } else { magnitude })
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'+' | b'-'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

pub(crate) fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Every digit of the scale, and no exponent.
pub(crate) fn write_plain_decimal(unscaled: i128, scale: i8, out: &mut Vec<u8>) {
    if unscaled < 0 {
        out.push(b'-');
    }
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(unscaled.unsigned_abs()),
    };
    write_with_point(digits.as_bytes(), scale.into(), out);
}

/// No trailing zeros, and an exponent where Java's `BigDecimal` then shows one: 100.00 is `1E+2`.
pub(crate) fn write_shortest_decimal(unscaled: i128, scale: i8, out: &mut Vec<u8>) {
    match unscaled {
        0 => return out.push(b'0'),
        ..0 => out.push(b'-'),
        _ => {}
    }
    let mut buffer = itoa::Buffer::new();
    let all = buffer.format(unscaled.unsigned_abs());
    let digits = all.trim_end_matches('0').as_bytes();
    let scale = i32::from(scale) - (all.len() - digits.len()) as i32;
    let exponent = digits.len() as i32 - 1 - scale;
    if scale >= 0 && exponent >= -6 {
        return write_with_point(digits, scale, out);
    }
    write_with_point(digits, digits.len() as i32 - 1, out);
    out.extend_from_slice(if exponent < 0 { b"E" } else { b"E+" });
    write_integer(exponent, out);
}

fn write_with_point(digits: &[u8], scale: i32, out: &mut Vec<u8>) {
    let places = scale.unsigned_abs() as usize;
    if scale <= 0 {
        out.extend_from_slice(digits);
        return out.resize(out.len() + places, b'0');
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.resize(out.len() + places - fraction.len(), b'0');
    out.extend_from_slice(fraction);
}

/// The shortest digits that read back the same, with an exponent below 0.001 and from ten million on.
pub(crate) fn write_float<F: ryu::Float + Into<f64>>(value: F, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if !wide.is_finite() {
        let name = if wide.is_nan() { "NaN" } else { ["Infinity", "-Infinity"][usize::from(wide < 0.0)] };
        return out.extend_from_slice(name.as_bytes());
    }
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format_finite(value);
    if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        return out.extend_from_slice(text.as_bytes());
    }
    if wide < 0.0 {
        out.push(b'-');
    }
    let text = text.trim_start_matches('-');
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let digits = mantissa.replace('.', "");
    let leading_zeros = digits.len() - digits.trim_start_matches('0').len();
    let whole_digits = mantissa.find('.').unwrap_or(mantissa.len());
    let (first, rest) = digits.trim_matches('0').as_bytes().split_at(1);
    out.extend_from_slice(&[first[0], b'.']);
    out.extend_from_slice(if rest.is_empty() { b"0" } else { rest });
    out.push(b'E');
    write_integer(exponent.parse().unwrap_or(0) + whole_digits as i32 - leading_zeros as i32 - 1, out);
}

/// A big-endian two's complement number of any length, in decimal digits.
pub(crate) fn integer_text(mut bytes: Vec<u8>) -> Option<String> {
    let negative = *bytes.first()? >= 0x80;
    if bytes.len() <= 16 {
        let value = bytes.iter().fold(-i128::from(negative), |value, &byte| value << 8 | i128::from(byte));
        return Some(itoa::Buffer::new().format(value).into());
    }
    if negative {
        let mut carry = true;
        bytes.iter_mut().rev().for_each(|byte| (*byte, carry) = (!*byte).overflowing_add(carry.into()));
    }
    let mut reversed = String::new();
    while reversed.is_empty() || bytes.iter().any(|&byte| byte != 0) {
        let last_digit = bytes.iter_mut().fold(0_u16, |remainder, byte| {
            let dividend = remainder << 8 | u16::from(*byte);
            *byte = (dividend / 10) as u8;
            dividend % 10
        });
        reversed.push(char::from(b'0' + last_digit as u8));
    }
    reversed.extend(negative.then_some('-'));
    Some(reversed.chars().rev().collect())
}
