//! From text to statements.
//!
//! sqlparser makes the tokens. They are parsed here, since it reads some of Flink's grammar not at all, and some with
//! another meaning.

mod call;
mod catalog;
mod cursor;
mod dialect;
mod expression;
mod from;
mod function;
mod json_call;
mod like;
mod literal;
mod pattern;
mod query;
mod special_call;
mod statement;
mod tokens;
mod types;

use std::sync::Arc;

pub(crate) use self::from::{Factor, From, Join, JoinOn, Rows};
pub(crate) use self::function::undeclared_calls;
pub(crate) use self::pattern::{AfterMatch, MatchRecognize, PatternFunction, Quantified};
pub(crate) use self::query::{Alias, Body, Grouping, Item, Query, Select, SetKind, SetOperation, SortItem};
pub(crate) use self::special_call::{AggregateSyntax, FrameBound, FrameSyntax, WindowSpec};
use crate::code::Function;
use crate::error::{Notices, Result};
use crate::limits::{MAX_COMPILED_STEPS, MAX_EXPRESSION_DEPTH};
use crate::plan::Position;
use crate::scalar::{Operation, Operator, TextLength};
use crate::types::SqlType;

pub(crate) struct Script {
    pub(crate) statements: Vec<Statement>,
    pub(crate) functions: Vec<Arc<Function>>,
    pub(crate) canonical_text: String,
    /// After its last token.
    pub(crate) end: Position,
}

pub(crate) fn parse(text: &str, notices: &mut Notices) -> Result<Script> {
    let tokens = tokens::tokenize(text, notices)?;
    let canonical_text = tokens::canonical_text(&tokens);
    let end = tokens.last().map_or(Position::START, |last| Position::of(last.span.end));
    let (functions, tokens) = function::take_functions(tokens)?;
    let statements = statement::parse_all(tokens, functions.clone())?;
    Ok(Script { statements, functions, canonical_text, end })
}

#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub(crate) text: String,
    pub(crate) position: Position,
}

pub(crate) enum Statement {
    CreateTable(Box<CreateTable>),
    CreateView(CreateView),
    /// It has plain columns, and a query as its input.
    CreateOperator(Box<CreateTable>),
    Insert(Insert),
    Select(Query),
    /// Of a query, or of some INSERTs.
    Explain(Vec<Statement>),
    Set(Property),
}

pub(crate) struct CreateTable {
    pub(crate) position: Position,
    pub(crate) name: Name,
    pub(crate) if_not_exists: bool,
    pub(crate) columns: Vec<ColumnDefinition>,
    pub(crate) watermark: Option<(Name, Syntax)>,
    pub(crate) primary_key: Vec<Name>,
    pub(crate) partitioned_by: Vec<Name>,
    pub(crate) options: Vec<Property>,
    pub(crate) query: Option<Query>,
}

#[derive(Clone)]
pub(crate) struct ColumnDefinition {
    pub(crate) name: Name,
    pub(crate) kind: ColumnKind,
}

#[derive(Clone)]
pub(crate) enum ColumnKind {
    Physical { ty: SqlType, length: Option<TextLength>, not_null: bool },
    Metadata { ty: SqlType, key: Name, is_virtual: bool },
    Computed(Syntax),
}

pub(crate) struct CreateView {
    pub(crate) name: Name,
    pub(crate) if_not_exists: bool,
    pub(crate) materialized: bool,
    pub(crate) columns: Vec<Name>,
    pub(crate) query: Query,
}

pub(crate) struct Insert {
    pub(crate) position: Position,
    pub(crate) table: Name,
    pub(crate) overwrite: bool,
    pub(crate) columns: Vec<Name>,
    pub(crate) query: Query,
}

/// `'key' = 'value'`.
#[derive(Clone)]
pub(crate) struct Property {
    pub(crate) key: Name,
    pub(crate) value: Name,
}

/// An expression as written.
///
/// Invariant: it is at most [`MAX_EXPRESSION_DEPTH`] deep, so it is safe to recurse on.
#[derive(Clone, Debug)]
pub(crate) struct Syntax {
    pub(crate) kind: Kind,
    pub(crate) arguments: Vec<Syntax>,
    pub(crate) position: Position,
    depth: usize,
    /// Its nodes. One that holds clauses of its own counts as many.
    size: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// A dotted name: perhaps a table, then a column, then perhaps fields of a ROW.
    Column(Vec<Name>),
    Operation(Operation),
    /// An aggregate, or a function of OVER.
    Aggregate(Box<AggregateSyntax>),
    /// `TUMBLE`, `TUMBLE_START` and their kin, `DESCRIPTOR` or `GROUPING`.
    Windowing(String),
    /// A function that only MATCH_RECOGNIZE has.
    Pattern(PatternFunction),
    /// `NAME => argument`, of a table function.
    Named(String),
    /// `TABLE t`, of a table function. The arguments are its PARTITION BY.
    Table(Box<Factor>),
    Subquery(Box<Query>),
    Exists(Box<Query>),
    /// The arguments are what must be among its rows.
    InQuery(Box<Query>),
    /// The argument must compare so with one of its rows.
    AnyOfQuery(crate::scalar::Comparison, Box<Query>),
}

impl Syntax {
    fn new(kind: Kind, arguments: Vec<Self>, position: Position) -> Result<Self> {
        let depth = 1 + arguments.iter().map(|argument| argument.depth).max().unwrap_or(0);
        if depth > MAX_EXPRESSION_DEPTH {
            return Err(too_deep(position));
        }
        let own_size = if matches!(kind, Kind::Column(_) | Kind::Operation(_)) { 1 } else { MAX_COMPILED_STEPS / 16 };
        let size = own_size + arguments.iter().map(|argument| argument.size).sum::<usize>();
        Ok(Self { kind, arguments, position, depth, size })
    }

    pub(crate) fn is(&self, operator: Operator) -> bool {
        matches!(self.kind, Kind::Operation(Operation::Operator(own)) if own == operator)
    }

    fn is_row(&self) -> bool {
        self.is(Operator::Row)
    }

    fn apply(operation: impl Into<Operation>, arguments: Vec<Self>, position: Position) -> Result<Self> {
        Self::new(Kind::Operation(operation.into()), arguments, position)
    }
}

fn too_deep(position: Position) -> crate::SqlError {
    position.error(format!("an expression may nest {MAX_EXPRESSION_DEPTH} levels deep at most"))
}
