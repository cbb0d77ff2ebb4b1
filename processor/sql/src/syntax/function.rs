//! `CREATE FUNCTION`. A declaration holds for the whole script, and says how a call is parsed, so all are read first.

use std::collections::BTreeSet;
use std::sync::Arc;

use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};
use trift_dataflow::code::Slot;

use super::call::built_in_names;
use super::cursor::Cursor;
use super::dialect::Flink;
use super::tokens::tokenize;
use crate::built_in;
use crate::code::{Function, FunctionKind, Signature};
use crate::error::{Notices, Result};
use crate::types::SqlType;

const MAX_FUNCTIONS: usize = 1024;

fn word(token: &TokenWithSpan) -> Option<String> {
    if let Token::Word(word) = &token.token { Some(word.value.to_ascii_uppercase()) } else { None }
}

/// The name that a statement declares. Flink's own form has a class in place of the parameters.
fn declared_name(statement: &[TokenWithSpan]) -> Option<String> {
    let words: Vec<_> = statement.iter().take(4).map_while(word).collect();
    let has_parameters = statement.get(words.len())?.token == Token::LParen;
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["CREATE", "FUNCTION", name] | ["CREATE", "AGGREGATE", "FUNCTION", name] if has_parameters => Some(name.into()),
        _ => None,
    }
}

fn statements(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &[TokenWithSpan]> {
    tokens.split_inclusive(|token| token.token == Token::SemiColon)
}

/// In upper case, each word before a bracket that no declaration has.
pub(crate) fn undeclared_calls(text: &str) -> BTreeSet<String> {
    undeclared_among(&tokenize(text, &mut Notices::default()).unwrap_or_default())
}

fn undeclared_among(tokens: &[TokenWithSpan]) -> BTreeSet<String> {
    let calls = tokens.windows(2).filter(|pair| pair[1].token == Token::LParen).filter_map(|pair| word(&pair[0]));
    &calls.collect::<BTreeSet<_>>() - &statements(tokens).filter_map(declared_name).collect()
}

/// The declarations, with those of the built-in functions that it calls, and the tokens of all other statements.
pub(super) fn take_functions(tokens: Vec<TokenWithSpan>) -> Result<(Vec<Arc<Function>>, Vec<TokenWithSpan>)> {
    let (mut functions, mut others, dialect) = (Vec::<Arc<Function>>::new(), Vec::new(), Flink::default());
    let parse = |tokens| {
        Cursor { parser: &mut Parser::new(&dialect).with_tokens_with_locations(tokens), dialect: &dialect }.function()
    };
    for statement in statements(&tokens) {
        if declared_name(statement).is_none() {
            others.extend_from_slice(statement);
            continue;
        }
        let function = parse(statement.to_vec())?;
        let name = function.signature.name.as_str();
        if built_in_names().chain(functions.iter().map(|it| it.signature.name.as_str())).any(|known| known == name) {
            return Err(function.position.error(format!("the function {name} already exists")));
        } else if functions.len() == MAX_FUNCTIONS {
            return Err(function.position.error(format!("a script may declare {MAX_FUNCTIONS} functions at most")));
        }
        functions.push(Arc::new(function));
        others.extend(statement.last().cloned());
    }
    let called = undeclared_among(&tokens);
    for entry in built_in::FUNCTIONS.iter().filter(|(name, ..)| called.contains(*name)) {
        let function = parse(tokenize(&built_in::declaration(entry), &mut Notices::default())?)?;
        functions.push(Arc::new(Function { built_in: Some(entry.2.clone()), ..function }));
    }
    Ok((functions, others))
}

impl Cursor<'_, '_> {
    fn function(&mut self) -> Result<Function> {
        let position = self.position();
        self.advance();
        let mut kind = if self.accept("AGGREGATE") { FunctionKind::Aggregate } else { FunctionKind::Scalar };
        self.advance();
        let name = self.name()?.text.to_ascii_uppercase();
        let parameters = self.bracketed(|cursor| match cursor.peek(0) {
            Token::RParen => Ok(Vec::new()),
            _ => cursor.list(|cursor| Ok(cursor.declared_type()?.ty)),
        })?;
        self.expect("RETURNS")?;
        let result = if kind == FunctionKind::Scalar && self.accept("TABLE OF") {
            kind = FunctionKind::Table;
            SqlType::Array(Box::new(self.declared_type()?.ty))
        } else {
            self.declared_type()?.ty
        };
        self.expect("LANGUAGE RUST")?;
        if *self.peek(0) != Token::EOF {
            self.expect_token(&Token::SemiColon)?;
        }
        let (slot, signature) = (Slot::new(&name), Signature { name, kind, parameters, result });
        Ok(Function { slot, signature, position, built_in: None })
    }

    pub(super) fn declared(&self, name: &str, kind: FunctionKind) -> Option<Arc<Function>> {
        self.dialect.functions.iter().find(|it| it.signature.name == name && it.signature.kind == kind).cloned()
    }
}
