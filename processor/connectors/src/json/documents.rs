//! Finds the objects of a file that does not have one on each line: indented, run together, or in one array.

use std::ops::Range;

use super::scanner::Scanner;

/// How many values at a file's start are checked for standing on a line of their own.
const CHECKED_VALUES: usize = 100;

/// Whether `head` starts such a file. In doubt it does not, as there a broken record costs only its line.
pub(crate) fn has_documents(head: &[u8], line_end: u8) -> bool {
    let mut scanner = Scanner::new(head);
    for index in 0..CHECKED_VALUES {
        let (first, start) = (scanner.peek(), scanner.at);
        if !matches!(first, b'{' | b'[') {
            return false;
        }
        if scanner.skip_value().is_err() {
            // It is broken, or longer than the head.
            let line = head[start..].split(|&byte| byte == line_end).next().unwrap_or_default();
            let opens_objects = first == b'[' && head[start + 1..].trim_ascii_start().starts_with(b"{");
            return index == 0 && (line.trim_ascii().len() == 1 || opens_objects);
        }
        let next = scanner.peek();
        let (value_and_gap, value) = (scanner.since(start), scanner.since(start).trim_ascii_end());
        let shares_its_line = matches!(next, b'{' | b'[' | b',') && !value_and_gap.contains(&line_end);
        if value.contains(&line_end) || shares_its_line || index == 0 && first == b'[' && next == 0 {
            return true;
        }
    }
    false
}

/// The places of the whole records in `text`, which starts between two. `is_whole` says that no more follows.
///
/// Between records, brackets and commas count as space. So no state has to be carried from one chunk to the next.
pub(crate) fn find_documents(text: &[u8], is_whole: bool) -> Vec<Range<usize>> {
    let is_gap = |byte: &u8| byte.is_ascii_whitespace() || matches!(byte, b',' | b'[' | b']');
    let (mut places, mut end, mut open) = (Vec::new(), 0, Vec::new());
    while let Some(gap) = text[end..].iter().position(|byte| !is_gap(byte)) {
        let (start, rest) = (end + gap, &text[end + gap..]);
        let len = match rest[0] {
            b'{' => object_len(rest, &mut open),
            _ => rest.iter().position(|byte| b"\r\n,]{".contains(byte)),
        };
        let Some(len) = len.or(is_whole.then_some(rest.trim_ascii_end().len())) else { break };
        end = start + len;
        places.push(start..end);
    }
    places
}

/// A broken object ends where the next one seems to start. `open` is room for the brackets that are not yet closed.
fn object_len(text: &[u8], open: &mut Vec<u8>) -> Option<usize> {
    open.clear();
    let (mut at, mut previous) = (0, b':');
    loop {
        let byte = *text.get(at)?;
        match byte {
            b'"' => loop {
                at += 1 + memchr::memchr3(b'"', b'\\', b'\n', text.get(at + 1..)?)?;
                if text[at] != b'\\' {
                    break;
                }
                at += 1;
            },
            b'{' if previous != b':' && open.last() == Some(&b'{') => return Some(text[..at].trim_ascii_end().len()),
            b'{' | b'[' => open.push(byte),
            b'}' | b']' if open.len() == 1 => return Some(at + 1),
            b'}' | b']' => _ = open.pop(),
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            previous = byte;
        }
        at += 1;
    }
}
