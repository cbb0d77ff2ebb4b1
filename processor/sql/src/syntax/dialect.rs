//! What sqlparser's tokenizer must know of Flink's spelling.

use std::cell::Cell;
use std::sync::Arc;

use sqlparser::dialect::Dialect;

use crate::code::Function;

#[derive(Debug, Default)]
pub(super) struct Flink {
    /// Of the expression being parsed.
    pub(super) depth: Cell<usize>,
    /// Those that the script declares.
    pub(super) functions: Vec<Arc<Function>>,
}

impl Dialect for Flink {
    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        ch == '`'
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        ch.is_alphabetic() || ch == '_'
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        ch.is_alphanumeric() || ch == '_' || ch == '$'
    }

    fn supports_unicode_string_literal(&self) -> bool {
        true
    }
}
