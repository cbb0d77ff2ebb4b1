//! Cuts what was typed into statements, and tells what each is for. The planner does the real parsing.

use std::ops::Range;
use std::rc::Rc;

use trift_sql::Position;

use crate::script::Script;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token {
    /// With `-` and `.`, which jobs' names have.
    Word(String),
    Quoted(String),
    Sign(char),
}

#[derive(Clone)]
pub(super) struct Statement {
    pub(super) source: Rc<Script>,
    pub(super) start: Position,
    /// From its first token to its `;`.
    pub(super) text: String,
    /// Without that `;`.
    pub(super) tokens: Vec<Token>,
}

/// Also tells whether the text ends outside any quote or comment.
fn tokenize(text: &str) -> (Vec<(Range<usize>, Token)>, bool) {
    let (mut tokens, mut start) = (Vec::new(), 0);
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let (length, token) = match first {
            '-' if rest.starts_with("--") => (rest.find('\n').or(Some(rest.len())), None),
            '/' if rest.starts_with("/*") => (rest[2..].find("*/").map(|end| end + 4), None),
            '\'' | '"' | '`' => {
                let length = quoted_length(rest, first);
                let unquoted = |length: usize| rest[1..length - 1].replace(&format!("{first}{first}"), &rest[..1]);
                (length, length.map(unquoted).map(Token::Quoted))
            }
            _ if first.is_whitespace() => (Some(first.len_utf8()), None),
            _ if first.is_alphanumeric() || first == '_' => {
                let ends = |&(at, c): &(usize, char)| {
                    !c.is_alphanumeric() && (!"_$.-".contains(c) || rest[at..].starts_with("--"))
                };
                let length = rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at);
                (Some(length), Some(Token::Word(rest[..length].into())))
            }
            _ => (Some(first.len_utf8()), Some(Token::Sign(first))),
        };
        let Some(length) = length else {
            tokens.push((start..text.len(), Token::Sign(first)));
            return (tokens, false);
        };
        tokens.extend(token.map(|token| (start..start + length, token)));
        start += length;
    }
    (tokens, true)
}

/// A doubled quote stands for one.
fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut length = 0;
    while text[length..].starts_with(quote) {
        length += text[length + 1..].find(quote)? + 2;
    }
    Some(length)
}

/// Also tells whether the last one is ended.
pub(super) fn split(source: Script) -> (Vec<Statement>, bool) {
    let (source, mut statements) = (Rc::new(source), Vec::new());
    let (tokens, is_closed) = tokenize(&source.sql);
    let (mut open, mut counted, mut position) = (None::<Statement>, 0, Position { line: 1, column: 1 });
    for (span, token) in tokens {
        let is_semicolon = token == Token::Sign(';');
        if open.is_none() && !is_semicolon {
            for character in source.sql[counted..span.start].chars() {
                position = match character {
                    '\n' => Position { line: position.line + 1, column: 1 },
                    _ => Position { column: position.column + 1, ..position },
                };
            }
            counted = span.start;
            open = Some(Statement { source: source.clone(), start: position, text: String::new(), tokens: Vec::new() });
        }
        let Some(statement) = &mut open else { continue };
        statement.text += &source.sql[counted + statement.text.len()..span.end];
        if is_semicolon && !statement.is_inside_a_set() {
            statements.extend(open.take());
        } else {
            statement.tokens.push(token);
        }
    }
    let is_ended = is_closed && open.is_none();
    statements.extend(open);
    (statements, is_ended)
}

impl Token {
    fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword))
    }
}

impl Statement {
    /// The tokens after these keywords. One that ends in `?` may be missing.
    pub(super) fn after(&self, keywords: &str) -> Option<&[Token]> {
        keywords.split(' ').try_fold(self.tokens.as_slice(), |tokens, keyword| match tokens.split_first() {
            Some((first, rest)) if first.is(keyword.trim_end_matches('?')) => Some(rest),
            _ => keyword.ends_with('?').then_some(tokens),
        })
    }

    pub(super) fn is(&self, keywords: &str) -> bool {
        self.after(keywords).is_some_and(<[_]>::is_empty)
    }

    pub(super) fn starts_with(&self, keywords: &str) -> bool {
        self.after(keywords).is_some()
    }

    /// The name that is all that follows these keywords.
    pub(super) fn name_after(&self, keywords: &str) -> Option<&str> {
        if let [Token::Word(name) | Token::Quoted(name)] = self.after(keywords)? { Some(name) } else { None }
    }

    pub(super) fn defines(&self, wanted: &str) -> bool {
        let rest = self.after("CREATE TEMPORARY? TABLE? VIEW? IF? NOT? EXISTS?");
        matches!(rest, Some([Token::Word(name) | Token::Quoted(name), ..]) if name == wanted)
    }

    pub(super) fn is_query(&self) -> bool {
        self.tokens.first() == Some(&Token::Sign('('))
            || ["EXECUTE? SELECT", "EXECUTE? WITH", "EXECUTE? VALUES"].iter().any(|start| self.starts_with(start))
    }

    fn is_inside_a_set(&self) -> bool {
        let has_ended = matches!(self.tokens.as_slice(), [.., before, last] if last.is("END") && (before.is("BEGIN") || *before == Token::Sign(';')));
        self.starts_with("EXPLAIN? PLAN? FOR? EXECUTE? BEGIN? STATEMENT SET") && !has_ended
    }

    /// The same view as one that no job keeps, with every position as it was.
    pub(super) fn unmaterialized(&self) -> Option<Self> {
        self.after("CREATE TEMPORARY? MATERIALIZED VIEW")?;
        let (place, mut plain) = (self.tokens.iter().position(|token| token.is("MATERIALIZED"))?, self.clone());
        let (span, _) = tokenize(&self.text).0.swap_remove(place);
        plain.text.replace_range(span.clone(), &" ".repeat(span.len()));
        plain.tokens.remove(place);
        Some(plain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(sql: &str) -> (Vec<Statement>, bool) {
        split(Script { path: "".into(), sql: sql.into() })
    }

    #[test]
    fn a_statement_ends_at_a_semicolon_outside_quotes_comments_and_sets() {
        let whole = ["SELECT ';''', `;` /* ; */ a--;\n;", "BEGIN STATEMENT SET; INSERT a END; INSERT b; END;", "é;"];
        let (statements, is_ended) = cut(&format!(";; {} -- end", whole.join("\n  ")));
        assert!(is_ended);
        assert_eq!(statements.iter().map(|it| it.text.as_str()).collect::<Vec<_>>(), whole);
        assert_eq!(
            statements.iter().map(|it| (it.start.line, it.start.column)).collect::<Vec<_>>(),
            [(1, 4), (3, 3), (4, 3)]
        );
        for statement in whole {
            let mut prefixes = statement.char_indices().skip(1).map(|(at, _)| &statement[..at]);
            assert_eq!(prefixes.find(|prefix| cut(prefix).1), None);
        }
    }
}
