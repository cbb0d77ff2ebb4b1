//! LIKE, SIMILAR TO and Java's regular expressions.
//!
//! Patterns run on the `regex` crate, in linear time. One that needs backtracking is refused.

use datafusion_physical_expr::expressions::LikeExpr;
use regex::{Regex, RegexBuilder};

use super::signature::Parameter::{Integer, Text};
use super::signature::{check, literal_text};
use super::{Function, Outcome, Value, kernel};
use crate::types::SqlType;

/// A compiled pattern. It bounds the time to compile a script's patterns, and their memory.
const MAX_REGEX_BYTES: usize = 1 << 20;

pub(super) const FUNCTIONS: &[Function] = &[
    ("REGEXP", |arguments| {
        let (regex, arguments) = with_regex(check(arguments, &[Text, Text], 2)?)?;
        Ok(kernel::booleans(arguments, move |row| Ok(Some(regex.is_match(row.text(0))))))
    }),
    ("REGEXP_COUNT", |arguments| {
        let (regex, arguments) = with_regex(check(arguments, &[Text, Text], 2)?)?;
        Ok(kernel::integers(SqlType::Int, arguments, move |row| Ok(Some(matches(&regex, row.text(0)).count() as i64))))
    }),
    ("REGEXP_SUBSTR", |arguments| {
        let (regex, arguments) = with_regex(check(arguments, &[Text, Text], 2)?)?;
        Ok(kernel::slices(arguments, move |row| Some(regex.find(row.text(0))?.as_str())))
    }),
    ("REGEXP_EXTRACT", |arguments| {
        let (regex, arguments) = with_regex(check(arguments, &[Text, Text, Integer], 2)?)?;
        Ok(kernel::slices(arguments, move |row| {
            Some(regex.captures(row.text(0))?.get(usize::try_from(row.int_or(2, 0)).ok()?)?.as_str())
        }))
    }),
    ("REGEXP_REPLACE", |arguments| {
        let (regex, arguments) = with_regex(check(arguments, &[Text, Text, Text], 3)?)?;
        Ok(kernel::texts(arguments, move |row, out| {
            let (text, mut copied) = (row.text(0), 0);
            for found in matches(&regex, text) {
                // Flink takes the replacement literally: `$1` is no group.
                out.extend([&text[copied..found.start()], row.text(2)]);
                kernel::check_text_length(out.len())?;
                copied = found.end();
            }
            out.push_str(&text[copied..]);
            Ok(true)
        }))
    }),
];

/// Unlike `find_iter`, Java also finds an empty match right after another match.
fn matches<'a>(regex: &Regex, text: &'a str) -> impl Iterator<Item = regex::Match<'a>> {
    std::iter::successors(regex.find(text), move |last| {
        let skipped = if last.is_empty() { text[last.end()..].chars().next()?.len_utf8() } else { 0 };
        regex.find_at(text, last.end() + skipped)
    })
}

fn with_regex(arguments: Vec<Value>) -> Outcome<(Regex, Vec<Value>)> {
    Ok((compile(&from_java(literal_text(&arguments[1], "the pattern")?)?)?, arguments))
}

fn compile(pattern: &str) -> Outcome<Regex> {
    RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build().map_err(|error| {
        let error = error.to_string();
        format!("the pattern is not usable: {}", error.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

/// Respells what the two syntaxes both accept and read differently.
fn from_java(pattern: &str) -> Outcome<String> {
    let (mut out, mut rest) = (String::new(), pattern);
    let (mut class_depth, mut after_quantifier) = (0_usize, false);
    while let Some(character) = rest.chars().next() {
        rest = &rest[character.len_utf8()..];
        match character {
            '\\' => rest = java_escape(rest, &mut out),
            '+' if after_quantifier => return Err("a possessive quantifier is not supported".into()),
            '[' | ']' => {
                class_depth = if character == '[' { class_depth + 1 } else { class_depth.saturating_sub(1) };
                out.push(character);
            }
            '~' => out.push_str(r"\~"),
            _ => out.push(character),
        }
        after_quantifier = class_depth == 0 && matches!(character, '*' | '+' | '?' | '}');
    }
    // In CRLF mode a dot stops at a carriage return, as Java's does.
    Ok(format!("(?R){out}"))
}

/// Translates the escape at the start of `rest`, and returns what follows it.
fn java_escape<'a>(rest: &'a str, out: &mut String) -> &'a str {
    const POSIX: [&str; 13] = [
        "ASCII", "Alnum", "Alpha", "Blank", "Cntrl", "Digit", "Graph", "Lower", "Print", "Punct", "Space", "Upper",
        "XDigit",
    ];
    let mut characters = rest.chars();
    let escaped = characters.next();
    let (after, negation) = (characters.as_str(), if escaped.is_some_and(char::is_uppercase) { "^" } else { "" });
    let mut ascii_class = |name: &str| out.push_str(&format!("[[:{negation}{}:]]", name.to_lowercase()));
    match escaped {
        Some('d' | 'D') => ascii_class("digit"),
        Some('w' | 'W') => ascii_class("word"),
        Some('s' | 'S') => ascii_class("space"),
        Some(letter @ ('p' | 'P' | 'x')) if after.starts_with('{') => {
            let (name, after) = after[1..].split_once('}').unwrap_or((&after[1..], ""));
            if POSIX.contains(&name) {
                ascii_class(name);
            } else {
                out.push_str(&format!("\\{letter}{{{name}}}"));
            }
            return after;
        }
        Some('Q') => {
            let (quoted, after) = after.split_once("\\E").unwrap_or((after, ""));
            out.push_str(&regex::escape(quoted));
            return after;
        }
        Some(symbol) if !symbol.is_ascii_alphanumeric() => out.push_str(&regex::escape(&symbol.to_string())),
        other => out.extend(std::iter::once('\\').chain(other)),
    }
    after
}

/// Removes the ESCAPE argument. Without one, no character escapes.
fn escape_character(arguments: &mut Vec<Value>) -> Outcome<Option<char>> {
    let Some(escape) = arguments.split_off(2).pop() else { return Ok(None) };
    literal_text(&escape, "ESCAPE")?.parse().map(Some).map_err(|_| "ESCAPE takes one character".into())
}

pub(super) fn like(arguments: Vec<Value>) -> Outcome<Value> {
    let mut arguments = check(arguments, &[Text, Text, Text], 2)?;
    let escape = escape_character(&mut arguments)?;
    if let Some(pattern) = arguments[1].constant_text() {
        escape_with_backslashes(pattern, escape, &mut String::new())?;
    }
    let pattern = kernel::texts(arguments.split_off(1), move |row, out| {
        escape_with_backslashes(row.text(0), escape, out).map(|()| true)
    });
    Ok(Value::new(LikeExpr::new(false, false, arguments.remove(0).expr, pattern.folded().expr), SqlType::Boolean))
}

/// Arrow's LIKE always escapes with a backslash.
fn escape_with_backslashes(pattern: &str, escape: Option<char>, out: &mut String) -> Outcome<()> {
    let mut characters = pattern.chars();
    while let Some(mut character) = characters.next() {
        let escaped = Some(character) == escape;
        if escaped {
            let next = characters.next().filter(|next| matches!(next, '%' | '_') || *next == character);
            character = next.ok_or("in a LIKE pattern, the ESCAPE character must come before %, _ or itself")?;
        }
        if character == '\\' || escaped && matches!(character, '%' | '_') {
            out.push('\\');
        }
        out.push(character);
    }
    Ok(())
}

pub(super) fn similar_to(arguments: Vec<Value>) -> Outcome<Value> {
    let mut arguments = check(arguments, &[Text, Text, Text], 2)?;
    let escape = escape_character(&mut arguments)?;
    let pattern = literal_text(&arguments[1], "the pattern of SIMILAR TO")?;
    if pattern.contains("[:") {
        return Err("a named character class in SIMILAR TO is not supported".into());
    }
    let (mut translated, mut characters, mut in_class) = (String::new(), pattern.chars(), false);
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => {
                let next = characters.next().ok_or("the pattern ends with its ESCAPE character")?;
                translated.push_str(&regex::escape(&next.to_string()));
            }
            '%' if !in_class => translated.push_str(".*"),
            '_' if !in_class => translated.push('.'),
            '\\' | '$' => translated.extend(['\\', character]),
            _ => {
                in_class = character == '[' || in_class && character != ']';
                translated.push(character);
            }
        }
    }
    let regex = compile(&format!("(?s)^(?:{translated})$"))?;
    Ok(kernel::booleans(arguments, move |row| Ok(Some(regex.is_match(row.text(0))))))
}
