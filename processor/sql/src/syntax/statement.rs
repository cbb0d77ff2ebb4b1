//! Statements: DDL, INSERT, statement sets and SET.

use std::sync::Arc;

use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::catalog::Catalog;
use super::cursor::Cursor;
use super::dialect::Flink;
use super::{ColumnDefinition, ColumnKind, CreateTable, CreateView, Insert, Name, Property, Statement};
use crate::code::Function;
use crate::error::{Result, suggestion};
use crate::plan::Position;

const OTHER_STATEMENTS: [&str; 14] = [
    "ADD", "ALTER", "ANALYZE", "CALL", "COMPILE", "DELETE", "DESC", "DESCRIBE", "LOAD", "REPLACE", "SHOW", "TRUNCATE",
    "UNLOAD", "UPDATE",
];

pub(super) fn parse_all(tokens: Vec<TokenWithSpan>, functions: Vec<Arc<Function>>) -> Result<Vec<Statement>> {
    let dialect = Flink { functions, ..Flink::default() };
    let mut parser = Parser::new(&dialect).with_tokens_with_locations(tokens);
    let mut cursor = Cursor { parser: &mut parser, dialect: &dialect };
    let mut catalog = Catalog::default();
    while *cursor.peek(0) != Token::EOF {
        if cursor.accept_token(&Token::SemiColon) {
            continue;
        }
        catalog.read(&mut cursor, Cursor::statement)?;
        if *cursor.peek(0) != Token::EOF {
            cursor.expect_token(&Token::SemiColon)?;
        }
    }
    Ok(catalog.into_statements())
}

impl Cursor<'_, '_> {
    fn statement(&mut self, statements: &mut Vec<Statement>) -> Result<()> {
        let position = self.position();
        self.refuse(&OTHER_STATEMENTS)?;
        if self.accept("EXPLAIN") {
            self.accept("PLAN FOR");
            while ["CHANGELOG_MODE", "ESTIMATED_COST", "PLAN_ADVICE"].iter().any(|detail| self.accept(detail)) {
                self.accept_token(&Token::Comma);
            }
            self.refuse(&["JSON_EXECUTION_PLAN"])?;
            if !(self.at_query(0) || self.at("INSERT") || self.at("STATEMENT SET") || self.at("EXECUTE")) {
                return Err(self.expected("a query, an INSERT or a STATEMENT SET"));
            }
            let mut explained = Vec::new();
            self.accept("EXECUTE");
            self.refuse(&["CREATE", "EXPLAIN", "SET"])?;
            self.statement(&mut explained)?;
            statements.push(Statement::Explain(explained));
            return Ok(());
        }
        self.accept("EXECUTE");
        if self.accept("STATEMENT SET BEGIN") || self.accept("BEGIN STATEMENT SET") {
            // A script is one job as it is, so a set only lists its statements.
            self.accept_token(&Token::SemiColon);
            while !self.accept("END") {
                if !self.at("INSERT") {
                    return Err(self.expected("INSERT or END"));
                }
                statements.push(self.insert()?);
                self.expect_token(&Token::SemiColon)?;
            }
        } else if self.accept("CREATE") {
            statements.push(self.create(position)?);
        } else if self.at("INSERT") {
            statements.push(self.insert()?);
        } else if self.accept("SET") {
            statements.push(Statement::Set(self.property()?));
        } else if self.at_query(0) {
            statements.push(Statement::Select(self.query()?));
        } else {
            let mut error = self.expected("CREATE, INSERT, SELECT or SET");
            error.message += &suggestion(&self.word(0), ["CREATE", "INSERT", "SELECT", "SET"]);
            return Err(error);
        }
        Ok(())
    }

    fn at_query(&self, ahead: usize) -> bool {
        *self.peek(ahead) == Token::LParen || matches!(self.word(ahead).as_str(), "SELECT" | "WITH" | "VALUES")
    }

    fn create(&mut self, position: Position) -> Result<Statement> {
        self.refuse(&["OR REPLACE", "OR ALTER", "MATERIALIZED TABLE"])?;
        self.accept("TEMPORARY");
        if self.accept("TABLE") {
            return Ok(Statement::CreateTable(Box::new(self.create_table(position)?)));
        }
        if self.accept("OPERATOR") {
            return Ok(Statement::CreateOperator(Box::new(self.create_table(position)?)));
        }
        let materialized = self.accept("MATERIALIZED");
        if !self.accept("VIEW") {
            return Err(match self.word(0).as_str() {
                what @ ("CATALOG" | "DATABASE" | "FUNCTION" | "MODEL") => {
                    position.unsupported(format!("CREATE {what}"))
                }
                "SYSTEM" => position.unsupported("CREATE FUNCTION"),
                _ => self.expected("TABLE, VIEW or MATERIALIZED VIEW"),
            });
        }
        let if_not_exists = self.accept("IF NOT EXISTS");
        let name = self.table_name()?;
        let columns = if *self.peek(0) == Token::LParen { self.names()? } else { Vec::new() };
        self.skip_comment()?;
        self.expect("AS")?;
        Ok(Statement::CreateView(CreateView { name, if_not_exists, materialized, columns, query: self.query()? }))
    }

    fn create_table(&mut self, position: Position) -> Result<CreateTable> {
        let mut table = CreateTable {
            position,
            if_not_exists: self.accept("IF NOT EXISTS"),
            name: self.table_name()?,
            columns: Vec::new(),
            watermark: None,
            primary_key: Vec::new(),
            partitioned_by: Vec::new(),
            options: Vec::new(),
            query: None,
        };
        if *self.peek(0) == Token::LParen {
            self.bracketed(|cursor| cursor.list(|cursor| cursor.table_element(&mut table)))?;
        }
        self.skip_comment()?;
        self.refuse(&["DISTRIBUTED"])?;
        if self.accept("PARTITIONED BY") {
            table.partitioned_by = self.names()?;
        }
        if self.accept("WITH") {
            table.options = self.bracketed(|cursor| cursor.list(Self::property))?;
        }
        if self.accept("AS") {
            table.query = Some(self.query()?);
        }
        Ok(table)
    }

    fn table_element(&mut self, table: &mut CreateTable) -> Result<()> {
        let position = self.position();
        if self.accept("WATERMARK FOR") {
            let column = self.name()?;
            self.expect("AS")?;
            return match table.watermark.replace((column, self.expression()?)) {
                Some(_) => Err(position.error("a table has one WATERMARK at most")),
                None => Ok(()),
            };
        }
        if self.at_constraint() {
            return self.primary_key(table, None);
        }
        let name = self.name()?;
        let kind =
            if self.accept("AS") { ColumnKind::Computed(self.expression()?) } else { self.stored_column(&name)? };
        self.skip_comment()?;
        if self.at_constraint() {
            self.primary_key(table, Some(&name))?;
        }
        self.skip_comment()?;
        table.columns.push(ColumnDefinition { name, kind });
        Ok(())
    }

    fn stored_column(&mut self, name: &Name) -> Result<ColumnKind> {
        let declared = self.declared_type()?;
        if !self.accept("METADATA") {
            return Ok(ColumnKind::Physical { ty: declared.ty, length: declared.length, not_null: declared.not_null });
        }
        let key = if self.accept("FROM") { self.string()? } else { name.clone() };
        Ok(ColumnKind::Metadata { ty: declared.ty, key, is_virtual: self.accept("VIRTUAL") })
    }

    fn at_constraint(&self) -> bool {
        self.at("CONSTRAINT") || self.at("PRIMARY KEY") || self.at("UNIQUE")
    }

    fn primary_key(&mut self, table: &mut CreateTable, column: Option<&Name>) -> Result<()> {
        if self.accept("CONSTRAINT") {
            self.name()?;
        }
        self.refuse(&["UNIQUE"])?;
        if !table.primary_key.is_empty() {
            return Err(self.position().error("a table has one PRIMARY KEY at most"));
        }
        self.expect("PRIMARY KEY")?;
        table.primary_key = match column {
            Some(column) => vec![column.clone()],
            None => self.names()?,
        };
        self.expect("NOT ENFORCED")
    }

    fn skip_comment(&mut self) -> Result<()> {
        if self.accept("COMMENT") {
            self.string()?;
        }
        Ok(())
    }

    fn property(&mut self) -> Result<Property> {
        let key = self.string()?;
        self.expect_token(&Token::Eq)?;
        Ok(Property { key, value: self.string()? })
    }

    fn insert(&mut self) -> Result<Statement> {
        let position = self.position();
        self.advance();
        let overwrite = self.accept("OVERWRITE");
        if !overwrite {
            self.expect("INTO")?;
        }
        let table = self.table_name()?;
        self.refuse(&["PARTITION"])?;
        let columns = if *self.peek(0) == Token::LParen && !self.at_query(1) { self.names()? } else { Vec::new() };
        Ok(Statement::Insert(Insert { position, table, overwrite, columns, query: self.query()? }))
    }
}
