//! Calls of the functions that read more than one row: aggregates, and those of OVER and of group windows.

use std::sync::Arc;

use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::pattern::PATTERN_FUNCTIONS;
use super::query::SortItem;
use super::{Kind, Name, Syntax};
use crate::code::{Function, FunctionKind};
use crate::error::Result;
use crate::plan::Position;

const AGGREGATES: &str = "ARRAY_AGG AVG COLLECT COUNT CUME_DIST DENSE_RANK FIRST_VALUE JSON_ARRAYAGG \
    JSON_OBJECTAGG LAG LAST_VALUE LEAD LISTAGG MAX MIN NTILE PERCENT_RANK RANK ROW_NUMBER \
    STDDEV STDDEV_POP STDDEV_SAMP SUM VAR_POP VAR_SAMP VARIANCE";

const WINDOWING: &str = "DESCRIPTOR GROUPING GROUPING_ID HOP HOP_END HOP_PROCTIME HOP_ROWTIME HOP_START SESSION \
    SESSION_END SESSION_PROCTIME SESSION_ROWTIME SESSION_START TUMBLE TUMBLE_END TUMBLE_PROCTIME TUMBLE_ROWTIME TUMBLE_START";

#[derive(Clone, Debug)]
pub(crate) struct AggregateSyntax {
    /// In upper case.
    pub(crate) name: String,
    pub(crate) code: Option<Arc<Function>>,
    pub(crate) distinct: bool,
    /// `IGNORE NULLS` or `RESPECT NULLS`, if either is written.
    pub(crate) ignores_nulls: Option<bool>,
    pub(crate) filter: Option<Syntax>,
    pub(crate) over: Option<WindowSpec>,
}

/// What follows OVER.
#[derive(Clone, Debug, Default)]
pub(crate) struct WindowSpec {
    /// A window of the WINDOW clause, to which this adds.
    pub(crate) base: Option<Name>,
    pub(crate) partition: Vec<Syntax>,
    pub(crate) order: Vec<SortItem>,
    pub(crate) frame: Option<FrameSyntax>,
}

#[derive(Clone, Debug)]
pub(crate) struct FrameSyntax {
    pub(crate) position: Position,
    pub(crate) is_range: bool,
    pub(crate) start: FrameBound,
    pub(crate) end: FrameBound,
}

#[derive(Clone, Debug)]
pub(crate) enum FrameBound {
    Unbounded,
    CurrentRow,
    Preceding(Syntax),
    Following(Syntax),
}

pub(super) fn special_names<'a>() -> impl Iterator<Item = &'a str> {
    AGGREGATES.split_whitespace().chain(WINDOWING.split_whitespace()).chain(PATTERN_FUNCTIONS.map(|(name, _)| name))
}

impl Cursor<'_, '_> {
    /// What follows the name, if it is that of such a function.
    pub(super) fn special_call(&mut self, name: &str, position: Position) -> Result<Option<Syntax>> {
        if WINDOWING.split_whitespace().any(|known| known == name) {
            let arguments = self.bracketed(|cursor| cursor.list(Self::expression))?;
            return Syntax::new(Kind::Windowing(name.into()), arguments, position).map(Some);
        }
        let code = self.declared(name, FunctionKind::Aggregate);
        if code.is_none() && !AGGREGATES.split_whitespace().any(|known| known == name) {
            return self.pattern_call(name, position);
        }
        let mut call =
            AggregateSyntax { name: name.into(), code, distinct: false, ignores_nulls: None, filter: None, over: None };
        let arguments = self.bracketed(|cursor| {
            call.distinct = !cursor.accept("ALL") && cursor.accept("DISTINCT");
            let has_none = name == "COUNT" && cursor.accept_token(&Token::Mul) || *cursor.peek(0) == Token::RParen;
            let arguments = match name {
                "JSON_OBJECTAGG" => cursor.json_member()?.into(),
                _ if has_none => Vec::new(),
                _ => cursor.list(Self::expression)?,
            };
            call.ignores_nulls = cursor.null_treatment();
            cursor.refuse(&["ORDER BY"])?;
            Ok(arguments)
        })?;
        call.ignores_nulls = call.ignores_nulls.or_else(|| self.null_treatment());
        self.refuse(&["WITHIN GROUP"])?;
        if *self.peek(1) == Token::LParen && self.accept("FILTER") {
            call.filter = Some(self.bracketed(|cursor| cursor.expect("WHERE").and_then(|()| cursor.expression()))?);
        }
        call.over = self.accept("OVER").then(|| self.window_spec()).transpose()?;
        Syntax::new(Kind::Aggregate(Box::new(call)), arguments, position).map(Some)
    }

    fn null_treatment(&mut self) -> Option<bool> {
        let phrases =
            [("IGNORE NULLS", true), ("ABSENT ON NULL", true), ("RESPECT NULLS", false), ("NULL ON NULL", false)];
        phrases.into_iter().find(|(phrase, _)| self.accept(phrase)).map(|(_, ignores)| ignores)
    }

    pub(super) fn window_spec(&mut self) -> Result<WindowSpec> {
        if *self.peek(0) != Token::LParen {
            return Ok(WindowSpec { base: Some(self.name()?), ..WindowSpec::default() });
        }
        self.bracketed(|cursor| {
            let is_clause = matches!(cursor.word(0).as_str(), "PARTITION" | "ORDER" | "ROWS" | "RANGE");
            let base = (!is_clause && *cursor.peek(0) != Token::RParen).then(|| cursor.name()).transpose()?;
            let partition =
                if cursor.accept("PARTITION BY") { cursor.short_list(Self::expression)? } else { Vec::new() };
            let spec = WindowSpec { base, partition, order: cursor.order_by()?, frame: cursor.frame()? };
            cursor.refuse(&["EXCLUDE", "GROUPS"])?;
            Ok(spec)
        })
    }

    fn frame(&mut self) -> Result<Option<FrameSyntax>> {
        let (position, is_range) = (self.position(), self.accept("RANGE"));
        if !is_range && !self.accept("ROWS") {
            return Ok(None);
        }
        let has_end = self.accept("BETWEEN");
        let (start, mut end) = (self.frame_bound("UNBOUNDED PRECEDING")?, FrameBound::CurrentRow);
        if has_end {
            self.expect("AND")?;
            end = self.frame_bound("UNBOUNDED FOLLOWING")?;
        }
        Ok(Some(FrameSyntax { position, is_range, start, end }))
    }

    fn frame_bound(&mut self, unbounded: &str) -> Result<FrameBound> {
        if self.at("UNBOUNDED") {
            return self.expect(unbounded).map(|()| FrameBound::Unbounded);
        } else if self.accept("CURRENT ROW") {
            return Ok(FrameBound::CurrentRow);
        }
        let distance = self.sum()?;
        if self.accept("FOLLOWING") {
            return Ok(FrameBound::Following(distance));
        }
        self.expect("PRECEDING").map(|()| FrameBound::Preceding(distance))
    }
}
