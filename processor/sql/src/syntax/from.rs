//! FROM: tables, table functions and joins.

use sqlparser::tokenizer::Token;
use trift_dataflow::JoinKind;

use super::cursor::Cursor;
use super::query::{Alias, Query};
use super::{Kind, MatchRecognize, Name, Syntax};
use crate::built_in::ALGORITHMS;
use crate::code::FunctionKind;
use crate::error::Result;
use crate::plan::Position;

/// Joined from left to right.
#[derive(Clone, Debug)]
pub(crate) struct From {
    pub(crate) first: Factor,
    pub(crate) joins: Vec<Join>,
}

#[derive(Clone, Debug)]
pub(crate) struct Join {
    pub(crate) position: Position,
    pub(crate) kind: JoinKind,
    pub(crate) right: Factor,
    pub(crate) on: JoinOn,
}

#[derive(Clone, Debug)]
pub(crate) enum JoinOn {
    Always,
    Condition(Syntax),
    Using(Vec<Name>),
    Natural,
}

#[derive(Clone, Debug)]
pub(crate) struct Factor {
    pub(crate) position: Position,
    pub(crate) rows: Rows,
    /// `FOR SYSTEM_TIME AS OF`.
    pub(crate) as_of: Option<Syntax>,
    pub(crate) alias: Option<Alias>,
}

#[derive(Clone, Debug)]
pub(crate) enum Rows {
    Named(Name),
    Query {
        query: Box<Query>,
        is_lateral: bool,
    },
    Joined(Box<From>),
    Unnest {
        collection: Syntax,
        with_ordinality: bool,
    },
    /// A call of TUMBLE or its kin.
    Windowed(Syntax),
    /// A call of PAGE_RANK or its kin.
    Graph(String, Vec<Syntax>),
    Matched(Box<Factor>, Box<MatchRecognize>),
}

impl Cursor<'_, '_> {
    pub(super) fn from(&mut self) -> Result<From> {
        let (first, mut joins) = (self.factor()?, Vec::new());
        loop {
            let position = self.position();
            self.refuse(&["CROSS APPLY", "OUTER APPLY", "PIVOT", "TABLESAMPLE", "UNPIVOT"])?;
            if self.accept_token(&Token::Comma) || self.accept("CROSS JOIN") {
                joins.push(Join { position, kind: JoinKind::Inner, right: self.factor()?, on: JoinOn::Always });
                continue;
            }
            let is_natural = self.accept("NATURAL");
            let kinds = [
                ("INNER", JoinKind::Inner),
                ("LEFT", JoinKind::Left),
                ("RIGHT", JoinKind::Right),
                ("FULL", JoinKind::Full),
            ];
            let kind = kinds.into_iter().find(|(word, _)| self.accept(word)).map(|(_, kind)| kind);
            if !is_natural && kind.is_none() && !self.at("JOIN") {
                return Ok(From { first, joins });
            }
            self.accept("OUTER");
            self.expect("JOIN")?;
            let right = self.factor()?;
            let on = if is_natural { JoinOn::Natural } else { self.join_condition()? };
            joins.push(Join { position, kind: kind.unwrap_or(JoinKind::Inner), right, on });
        }
    }

    fn join_condition(&mut self) -> Result<JoinOn> {
        if self.accept("USING") {
            return self.names().map(JoinOn::Using);
        }
        self.expect("ON")?;
        self.expression().map(JoinOn::Condition)
    }

    fn factor(&mut self) -> Result<Factor> {
        let is_lateral = self.accept("LATERAL");
        let (position, is_call) = (self.position(), *self.peek(1) == Token::LParen);
        let rows = if self.at_subquery() {
            Rows::Query { query: Box::new(self.bracketed(Self::query)?), is_lateral }
        } else if *self.peek(0) == Token::LParen {
            Rows::Joined(Box::new(self.bracketed(Self::from)?))
        } else if is_call && self.accept("UNNEST") {
            let collection = self.bracketed(Self::expression)?;
            Rows::Unnest { collection, with_ordinality: self.accept("WITH ORDINALITY") }
        } else if is_call && self.accept("TABLE") {
            self.bracketed(Self::table_function)?
        } else if is_call {
            self.table_function()?
        } else {
            Rows::Named(self.table_name()?)
        };
        let as_of = self.accept("FOR SYSTEM_TIME AS OF").then(|| self.expression()).transpose()?;
        let alias = self.alias_name()?.map(|name| self.with_column_names(name)).transpose()?;
        let factor = Factor { position, rows, as_of, alias };
        if factor.as_of.is_some() || !self.at("MATCH_RECOGNIZE") {
            return Ok(factor);
        }
        let rows = Rows::Matched(Box::new(factor), Box::new(self.match_recognize()?));
        let alias = self.alias_name()?.map(|name| self.with_column_names(name)).transpose()?;
        Ok(Factor { position, rows, as_of: None, alias })
    }

    fn table_function(&mut self) -> Result<Rows> {
        let Name { text, position } = self.name()?;
        let name = text.to_ascii_uppercase();
        if let Some(function) = self.declared(&name, FunctionKind::Table) {
            return Ok(Rows::Unnest { collection: self.foreign_call(function, position)?, with_ordinality: false });
        } else if ALGORITHMS.contains(&name.as_str()) {
            return Ok(Rows::Graph(name, self.bracketed(|cursor| cursor.list(Self::unnamed_table_argument))?));
        } else if !matches!(name.as_str(), "CUMULATE" | "HOP" | "SESSION" | "TUMBLE") {
            return Err(position.unsupported(format!("the table function {name}")));
        }
        let arguments = self.bracketed(|cursor| cursor.list(Self::table_argument))?;
        Syntax::new(Kind::Windowing(name), arguments, position).map(Rows::Windowed)
    }

    fn table_argument(&mut self) -> Result<Syntax> {
        if *self.peek(1) != Token::RArrow {
            return self.unnamed_table_argument();
        }
        let name = self.name()?;
        self.advance();
        Syntax::new(Kind::Named(name.text.to_uppercase()), vec![self.unnamed_table_argument()?], name.position)
    }

    fn unnamed_table_argument(&mut self) -> Result<Syntax> {
        let position = self.position();
        if !self.accept("TABLE") && !self.at_subquery() {
            return self.expression();
        }
        let rows = match self.peek(0) {
            _ if self.at_subquery() => Rows::Query { query: Box::new(self.bracketed(Self::query)?), is_lateral: false },
            Token::LParen => Rows::Named(self.bracketed(Self::table_name)?),
            _ => Rows::Named(self.table_name()?),
        };
        let mut partition = Vec::new();
        if self.accept("PARTITION BY") {
            let key = self.expression()?;
            partition = if key.is_row() { key.arguments } else { vec![key] };
        }
        Syntax::new(Kind::Table(Box::new(Factor { position, rows, as_of: None, alias: None })), partition, position)
    }
}
