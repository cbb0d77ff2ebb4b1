//! Function calls, among them those with keywords between their arguments.

use std::sync::Arc;

use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::special_call::special_names;
use super::{Syntax, json_call, literal};
use crate::built_in::FUNCTIONS;
use crate::code::{Function, FunctionKind};
use crate::error::{Result, suggestion};
use crate::plan::Position;
use crate::scalar::{Operation, Operator, Stage, function_names};

const OWN_SYNTAX: [&str; 7] = ["CAST", "EXTRACT", "ROW", "TIMESTAMPADD", "TIMESTAMPDIFF", "TRIM", "TRY_CAST"];

pub(super) fn built_in_names<'a>() -> impl Iterator<Item = &'a str> {
    function_names().chain(OWN_SYNTAX).chain(json_call::NAMES).chain(special_names())
}

impl Cursor<'_, '_> {
    pub(super) fn call(&mut self) -> Result<Syntax> {
        let called = self.name()?;
        let (name, position) = (called.text.to_ascii_uppercase(), called.position);
        if let Some(call) = self.special_call(&name, position)? {
            return Ok(call);
        }
        if let Some(function) = self.declared(&name, FunctionKind::Scalar) {
            return self.foreign_call(function, position);
        } else if self.declared(&name, FunctionKind::Table).is_some() {
            return Err(position.error(format!("{name} gives rows: write FROM ..., LATERAL TABLE({name}(...))")));
        }
        // Before the arguments, whose syntax may be as unknown as the function.
        if !built_in_names().any(|known| known == name) {
            let hint = suggestion(&name, built_in_names().chain(FUNCTIONS.map(|(name, ..)| name)));
            return Err(position.error(format!("the function {name} is not supported{hint}")));
        }
        let (operation, arguments) = self.bracketed(|cursor| cursor.scalar_call(name, position))?;
        Syntax::apply(operation, arguments, position)
    }

    /// What follows the name.
    pub(super) fn foreign_call(&mut self, function: Arc<Function>, position: Position) -> Result<Syntax> {
        let arguments = self.bracketed(|cursor| match cursor.peek(0) {
            Token::RParen => Ok(Vec::new()),
            _ => cursor.list(Self::expression),
        })?;
        Syntax::apply(Operation::Foreign(function, Stage::Whole), arguments, position)
    }

    fn scalar_call(&mut self, name: String, position: Position) -> Result<(Operation, Vec<Syntax>)> {
        let operation = match name.as_str() {
            "CAST" | "TRY_CAST" => {
                let operand = self.expression()?;
                self.expect("AS")?;
                let target = self.declared_type()?;
                let cast = Operation::Cast { to: target.ty, length: target.length, lenient: name == "TRY_CAST" };
                return Ok((cast, vec![operand]));
            }
            "EXTRACT" => {
                let unit = self.time_unit()?;
                self.expect("FROM")?;
                Operator::Extract(unit).into()
            }
            "TIMESTAMPADD" | "TIMESTAMPDIFF" => {
                let unit = self.time_unit()?;
                self.expect_token(&Token::Comma)?;
                (if name == "TIMESTAMPADD" { Operator::TimestampAdd(unit) } else { Operator::TimestampDiff(unit) })
                    .into()
            }
            "FLOOR" | "CEIL" | "CEILING" => {
                let operand = vec![self.expression()?];
                if !self.accept("TO") {
                    return Ok((Operation::Function(name), operand));
                }
                return Ok((Operator::RoundTime { unit: self.time_unit()?, up: name != "FLOOR" }.into(), operand));
            }
            json if json_call::NAMES.contains(&json) => return self.json_call(json, position),
            "TRIM" => return self.trim(),
            "POSITION" => return Ok((Operation::Function(name), self.separated_by(&["IN", "FROM"])?)),
            "SUBSTRING" => return Ok((Operation::Function(name), self.separated_by(&["FROM", "FOR"])?)),
            "OVERLAY" => return Ok((Operation::Function(name), self.separated_by(&["PLACING", "FROM", "FOR"])?)),
            "ROW" => Operator::Row.into(),
            _ if *self.peek(0) == Token::RParen => return Ok((Operation::Function(name), Vec::new())),
            _ => Operation::Function(name),
        };
        Ok((operation, self.list(Self::expression)?))
    }

    /// Arguments with these keywords, or else commas, between them.
    fn separated_by(&mut self, keywords: &[&str]) -> Result<Vec<Syntax>> {
        let mut arguments = vec![self.sum()?];
        for keyword in keywords {
            if !self.accept(keyword) && !self.accept_token(&Token::Comma) {
                break;
            }
            arguments.push(self.sum()?);
        }
        Ok(arguments)
    }

    fn trim(&mut self) -> Result<(Operation, Vec<Syntax>)> {
        let sides = [("LEADING", "LTRIM"), ("TRAILING", "RTRIM"), ("BOTH", "BTRIM")];
        let function = sides.into_iter().find(|(side, _)| self.accept(side)).map_or("BTRIM", |(_, function)| function);
        let first = if self.at("FROM") { literal::text(" ", self.position())? } else { self.expression()? };
        let arguments = if self.accept("FROM") { vec![self.expression()?, first] } else { vec![first] };
        Ok((Operation::Function(function.into()), arguments))
    }
}
