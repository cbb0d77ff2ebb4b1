//! Function calls, among them those with keywords between their arguments.

use datafusion_sql::sqlparser::tokenizer::Token;
use trift_dataflow::AggregateFunction;

use super::cursor::Cursor;
use super::{Kind, Syntax, literal};
use crate::error::{Result, suggestion};
use crate::scalar::{Operation, Operator, function_names};

const AGGREGATES: [(&str, AggregateFunction); 5] = [
    ("AVG", AggregateFunction::Avg),
    ("COUNT", AggregateFunction::Count),
    ("MAX", AggregateFunction::Max),
    ("MIN", AggregateFunction::Min),
    ("SUM", AggregateFunction::Sum),
];

const WINDOWING: [&str; 5] = ["DESCRIPTOR", "TUMBLE", "TUMBLE_END", "TUMBLE_ROWTIME", "TUMBLE_START"];

const OWN_SYNTAX: [&str; 7] = ["CAST", "EXTRACT", "ROW", "TIMESTAMPADD", "TIMESTAMPDIFF", "TRIM", "TRY_CAST"];

impl Cursor<'_, '_> {
    pub(super) fn call(&mut self) -> Result<Syntax> {
        let called = self.name()?;
        let (name, position) = (called.text.to_ascii_uppercase(), called.position);
        if let Some((_, function)) = AGGREGATES.iter().find(|(known, _)| *known == name) {
            let mut arguments = self.bracketed(|cursor| cursor.aggregate_argument(&name))?;
            let filtered = self.at("FILTER") && *self.peek(1) == Token::LParen;
            if filtered {
                self.advance();
                arguments.push(self.bracketed(|cursor| cursor.expect("WHERE").and_then(|()| cursor.expression()))?);
            }
            return Syntax::new(Kind::Aggregate { function: *function, filtered }, arguments, position);
        }
        if WINDOWING.contains(&name.as_str()) {
            let arguments = self.bracketed(|cursor| cursor.list(Self::maybe_named))?;
            return Syntax::new(Kind::Windowing(name), arguments, position);
        }
        // Before the arguments, whose syntax may be as unknown as the function.
        let known = || function_names().chain(OWN_SYNTAX).chain(WINDOWING).chain(AGGREGATES.map(|(name, _)| name));
        if !known().any(|known| known == name) {
            return Err(position.error(format!("the function {name} is not supported{}", suggestion(&name, known()))));
        }
        let (operation, arguments) = self.bracketed(|cursor| cursor.scalar_call(name))?;
        Syntax::apply(operation, arguments, position)
    }

    fn aggregate_argument(&mut self, name: &str) -> Result<Vec<Syntax>> {
        if self.at("DISTINCT") {
            return Err(self.position().unsupported(format!("{name}(DISTINCT ...)")));
        }
        self.accept("ALL");
        if name == "COUNT" && self.accept_token(&Token::Mul) { Ok(Vec::new()) } else { Ok(vec![self.expression()?]) }
    }

    fn maybe_named(&mut self) -> Result<Syntax> {
        if *self.peek(1) != Token::RArrow {
            return self.expression();
        }
        let name = self.name()?;
        self.advance();
        Syntax::new(Kind::Named(name.text), vec![self.expression()?], name.position)
    }

    fn scalar_call(&mut self, name: String) -> Result<(Operation, Vec<Syntax>)> {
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
