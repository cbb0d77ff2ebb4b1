//! Numbers as people write them.

/// What may stand between groups of digits, whichever the decimal separator is.
const SPACERS: [char; 6] = [' ', '\u{A0}', '\u{202F}', '\u{2009}', '\'', '’'];

/// The number in the usual spelling, if `text` is one with this decimal separator.
pub(super) fn plain_number(text: &str, decimal: char) -> Option<String> {
    let negated = text.strip_prefix(['-', '−']).or_else(|| text.strip_suffix('-'));
    let negated = negated.or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    let text = negated.or_else(|| text.strip_prefix('+')).unwrap_or(text);
    let (mantissa, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
    let (whole, fraction) = mantissa.split_once(decimal).unwrap_or((mantissa, ""));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let has_exponent = exponent.get(1..).is_some_and(|power| power.parse::<i32>().is_ok());
    if !is_digits(fraction) || whole.len() + fraction.len() == 0 || !(exponent.is_empty() || has_exponent) {
        return None;
    }
    if let Some(spacer) = whole.chars().find(|character| !character.is_ascii_digit()) {
        let (first, rest) = whole.split_once(spacer)?;
        let (middle, last) = rest.rsplit_once(spacer).map_or((None, rest), |(middle, last)| (Some(middle), last));
        // India groups by two, above the thousands.
        let groups_have = |len| middle.is_none_or(|middle| middle.split(spacer).all(|group| group.len() == len));
        let is_grouped = (1..=3).contains(&first.len()) && last.len() == 3 && (groups_have(3) || groups_have(2));
        let is_spacer = matches!(spacer, '.' | ',') || SPACERS.contains(&spacer);
        if !(is_spacer && is_grouped && whole.split(spacer).all(is_digits)) || first.starts_with('0') || has_exponent {
            return None;
        }
    }
    let mut plain = String::with_capacity(text.len() + 1);
    plain.extend(negated.map(|_| '-'));
    plain.extend(whole.chars().filter(char::is_ascii_digit));
    plain.extend([if fraction.is_empty() { "" } else { "." }, fraction, exponent]);
    Some(plain)
}
