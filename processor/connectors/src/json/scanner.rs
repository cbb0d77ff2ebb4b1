//! JSON's syntax: a cursor over one record that yields or skips values, and builds no tree.
//!
//! Like Flink, it allows control characters inside strings.

use std::borrow::Cow;

/// Bounds the stack that a skipped value can take.
const MAX_DEPTH: usize = 256;
/// Times a byte, it repeats that byte across a word.
const ONES: u64 = u64::from_ne_bytes([1; 8]);

/// What should have stood at the scanner's position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Expected {
    Value,
    Key,
    Colon,
    ObjectEnd,
    ArrayEnd,
    ClosingQuote,
    Escape,
    Digit,
    LessNesting,
    End,
}

impl Expected {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Value => "a value",
            Self::Key => "a key in double quotes",
            Self::Colon => "`:`",
            Self::ObjectEnd => "`,` or `}`",
            Self::ArrayEnd => "`,` or `]`",
            Self::ClosingQuote => "a closing quote",
            Self::Escape => "an escape such as \\n or \\u00e9",
            Self::Digit => "a digit",
            Self::LessNesting => "at most 256 levels of nesting",
            Self::End => "nothing more",
        }
    }
}

type Result<T> = std::result::Result<T, Expected>;

/// Invariant: `at <= bytes.len()`.
pub(super) struct Scanner<'a> {
    bytes: &'a [u8],
    pub(super) at: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    #[inline]
    pub(super) fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    pub(super) fn since(&self, start: usize) -> &'a [u8] {
        &self.bytes[start..self.at]
    }

    /// Skips white space and shows the next byte, or 0 at the end.
    #[inline]
    pub(super) fn peek(&mut self) -> u8 {
        loop {
            match self.current() {
                byte @ b'!'.. => return byte,
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return byte,
            }
        }
    }

    #[inline]
    fn current(&self) -> u8 {
        self.bytes.get(self.at).copied().unwrap_or(0)
    }

    #[inline]
    pub(super) fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    #[inline]
    pub(super) fn finish(&mut self) -> Result<()> {
        self.peek();
        if self.at == self.bytes.len() { Ok(()) } else { Err(Expected::End) }
    }

    /// Inside an array, moves to the next element, or past the `]`.
    pub(super) fn next_element(&mut self, first: bool) -> Result<bool> {
        if self.eat(b']') {
            return Ok(false);
        }
        if first || self.eat(b',') { Ok(true) } else { Err(Expected::ArrayEnd) }
    }

    /// Inside an object, moves past the next key and its colon, or past the `}`.
    pub(super) fn next_key(&mut self, first: bool) -> Result<Option<Cow<'a, [u8]>>> {
        if self.eat(b'}') {
            return Ok(None);
        }
        if !first && !self.eat(b',') {
            return Err(Expected::ObjectEnd);
        }
        if self.peek() != b'"' {
            return Err(Expected::Key);
        }
        let key = self.string()?;
        if self.eat(b':') { Ok(Some(key)) } else { Err(Expected::Colon) }
    }

    /// At an opening quote.
    #[inline]
    pub(super) fn string(&mut self) -> Result<Cow<'a, [u8]>> {
        self.at += 1;
        let plain = self.plain_run();
        if self.current() == b'"' {
            self.at += 1;
            return Ok(Cow::Borrowed(plain));
        }
        let mut text = plain.to_vec();
        self.escaped_tail(|part| text.extend_from_slice(part))?;
        Ok(Cow::Owned(text))
    }

    #[inline]
    fn skip_string(&mut self) -> Result<()> {
        self.at += 1;
        self.plain_run();
        if self.current() == b'"' {
            self.at += 1;
            return Ok(());
        }
        self.escaped_tail(|_| {})
    }

    /// Moves to the next quote or backslash, eight bytes at a time.
    #[inline]
    fn plain_run(&mut self) -> &'a [u8] {
        // The lowest flagged byte is the first that equals `byte`. Flags above it may be false.
        let flags = |word: u64, byte: u8| {
            let difference = word ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference
        };
        let rest = self.rest();
        let (words, tail) = rest.as_chunks::<8>();
        let in_words = words.iter().enumerate().find_map(|(index, word)| {
            let word = u64::from_le_bytes(*word);
            let found = (flags(word, b'"') | flags(word, b'\\')) & (ONES << 7);
            (found != 0).then(|| index * 8 + found.trailing_zeros() as usize / 8)
        });
        let len = in_words.unwrap_or_else(|| {
            words.len() * 8 + tail.iter().take_while(|&&byte| byte != b'"' && byte != b'\\').count()
        });
        self.at += len;
        &rest[..len]
    }

    #[inline(never)]
    fn escaped_tail(&mut self, mut emit: impl FnMut(&[u8])) -> Result<()> {
        while self.current() == b'\\' {
            emit(self.escape()?.encode_utf8(&mut [0; 4]).as_bytes());
            emit(self.plain_run());
        }
        if self.eat(b'"') { Ok(()) } else { Err(Expected::ClosingQuote) }
    }

    fn escape(&mut self) -> Result<char> {
        let character = match self.rest().get(1) {
            Some(&plain @ (b'"' | b'\\' | b'/')) => char::from(plain),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            _ => return self.unicode_escape(),
        };
        self.at += 2;
        Ok(character)
    }

    /// Half a surrogate pair becomes the replacement character.
    fn unicode_escape(&mut self) -> Result<char> {
        let mut code = self.code_unit().ok_or(Expected::Escape)?;
        self.at += 6;
        if let (0xD800..0xDC00, Some(low @ 0xDC00..0xE000)) = (code, self.code_unit()) {
            code = 0x1_0000 + ((code - 0xD800) << 10) + (low - 0xDC00);
            self.at += 6;
        }
        Ok(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
    }

    fn code_unit(&self) -> Option<u32> {
        let digits = self.rest().strip_prefix(b"\\u")?.get(..4)?;
        digits.iter().try_fold(0, |code, &digit| Some(code * 16 + char::from(digit).to_digit(16)?))
    }

    /// Takes a number that is digits alone and cannot overflow. Any other is left for [`Self::token`].
    #[inline(always)]
    pub(super) fn small_integer(&mut self) -> Option<i64> {
        let negative = self.current() == b'-';
        let start = self.at + usize::from(negative);
        let (digits, mut value) = self.bytes[start..].first_chunk().map_or((0, 0), |word| leading_digits(*word));
        let mut end = start + digits;
        while let Some(digit @ 0..10) = self.bytes.get(end).map(|byte| byte.wrapping_sub(b'0')) {
            value = value.wrapping_mul(10).wrapping_add(digit.into());
            end += 1;
        }
        let plain = (1..=18).contains(&(end - start))
            && (self.bytes[start] != b'0' || end == start + 1)
            && !matches!(self.bytes.get(end), Some(b'.' | b'e' | b'E'));
        plain.then(|| {
            self.at = end;
            if negative { -value } else { value }
        })
    }

    /// A number, `true`, `false` or `null`, as written.
    #[inline]
    pub(super) fn token(&mut self) -> Result<&'a [u8]> {
        let start = self.at;
        match self.rest() {
            [b'-' | b'0'..=b'9', ..] => self.skip_number()?,
            [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => self.at += 4,
            [b'f', b'a', b'l', b's', b'e', ..] => self.at += 5,
            _ => return Err(Expected::Value),
        }
        Ok(self.since(start))
    }

    #[inline]
    fn skip_number(&mut self) -> Result<()> {
        self.at += usize::from(self.current() == b'-');
        if self.current() == b'0' {
            self.at += 1
        } else {
            self.skip_digits()?
        }
        if self.current() == b'.' {
            self.at += 1;
            self.skip_digits()?;
        }
        if matches!(self.current(), b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.current(), b'+' | b'-'));
            self.skip_digits()?;
        }
        Ok(())
    }

    #[inline]
    fn skip_digits(&mut self) -> Result<()> {
        let digits = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += digits;
        if digits > 0 { Ok(()) } else { Err(Expected::Digit) }
    }

    #[inline]
    pub(super) fn skip_value(&mut self) -> Result<()> {
        self.skip_within(MAX_DEPTH)
    }

    #[inline(always)]
    fn skip_within(&mut self, levels: usize) -> Result<()> {
        match self.peek() {
            b'"' => self.skip_string(),
            b'{' | b'[' => self.skip_container(levels),
            _ if self.small_integer().is_some() => Ok(()),
            _ => self.token().map(drop),
        }
    }

    #[inline(never)]
    fn skip_container(&mut self, levels: usize) -> Result<()> {
        let levels = levels.checked_sub(1).ok_or(Expected::LessNesting)?;
        let object = self.current() == b'{';
        self.at += 1;
        let mut first = true;
        while if object { self.next_key(first)?.is_some() } else { self.next_element(first)? } {
            self.skip_within(levels)?;
            first = false;
        }
        Ok(())
    }
}

/// How many digits `word` starts with, and their value. It has no loop, whose end the processor would mispredict.
#[inline]
fn leading_digits(word: [u8; 8]) -> (usize, i64) {
    let values = u64::from_le_bytes(word) ^ (ONES * u64::from(b'0'));
    let above_nine = (values.wrapping_add(ONES * (0x80 - 10)) | values) & (ONES << 7);
    let count = above_nine.trailing_zeros() / 8;
    // The shift drops what follows the digits and gives them leading zeros. Then neighbours merge, three times.
    let digits = values.unbounded_shl(64 - 8 * count);
    let pairs = (digits * 10 + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    (count as usize, i64::from(fours.wrapping_mul(10_000).wrapping_add(fours >> 32) as u32))
}

/// Copies valid JSON without the white space between its tokens.
pub(super) fn write_compact(json: &[u8], out: &mut Vec<u8>) {
    let mut scanner = Scanner::new(json);
    while scanner.peek() != 0 {
        let start = scanner.at;
        if scanner.current() != b'"' {
            scanner.at += 1;
        } else if scanner.skip_string().is_err() {
            return;
        }
        out.extend_from_slice(scanner.since(start));
    }
}
