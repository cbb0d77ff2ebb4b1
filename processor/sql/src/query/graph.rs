//! CONNECTED_COMPONENTS, PAGE_RANK and SHORTEST_PATHS, which make a table of vertices of one of edges.

use datafusion_common::ScalarValue;

use super::{Context, Rows};
use crate::built_in::{Algorithm, BuiltIn, MAX_DAMPING};
use crate::error::Result;
use crate::plan::Position;
use crate::relation::{Expr, Step};
use crate::syntax::{Kind, Syntax};
use crate::types::SqlType;

const DEFAULT_DAMPING: f64 = 0.85;

impl Context<'_> {
    pub(super) fn graph(self, name: &str, arguments: &[Syntax], position: Position) -> Result<Rows> {
        let (rest, result) = match name {
            "PAGE_RANK" => ("[, weight]), and perhaps the damping", "page_rank"),
            "SHORTEST_PATHS" => ("[, weight]) and the vertex to start from", "distance"),
            _ => (")", "component"),
        };
        let usage = || position.error(format!("{name} takes TABLE edges, DESCRIPTOR(source, target{rest}"));
        let [data, descriptor, settings @ ..] = arguments else { return Err(usage()) };
        let (Kind::Table(table), [], Kind::Windowing(word)) = (&data.kind, &data.arguments[..], &descriptor.kind)
        else {
            return Err(usage());
        };
        let (input, columns) = self.factor(table)?;
        let named =
            descriptor.arguments.iter().map(|column| self.plain(column, &columns)).collect::<Result<Vec<_>>>()?;
        let (source, target, weight) = match (word.as_str(), &named[..]) {
            ("DESCRIPTOR", [source, target]) => (source, target, Expr::big_int(1, position)),
            ("DESCRIPTOR", [source, target, weight]) if result != "component" => (source, target, weight.clone()),
            _ => return Err(usage()),
        };
        let vertex = match (vertex_type(&source.ty), vertex_type(&target.ty)) {
            (Some(one), Some(other)) if one == other => one,
            _ => {
                let given = format!("{} and {}", source.ty, target.ty);
                return Err(source.position.error(format!("an edge joins two integers or two strings, not {given}")));
            }
        };
        if !weight.ty.is_numeric() {
            return Err(weight.position.error(format!("an edge's weight must be a number, not {}", weight.ty)));
        }
        let algorithm = match (result, settings) {
            ("component", []) => Algorithm::Components,
            ("page_rank", []) => Algorithm::PageRank { damping: DEFAULT_DAMPING },
            ("page_rank", [given]) => Algorithm::PageRank { damping: damping(self.plain(given, &[])?)? },
            ("distance", [given]) => Algorithm::ShortestPaths { start: start(self.plain(given, &[])?, &vertex)? },
            _ => return Err(usage()),
        };
        let edge = [source.clone().cast(&vertex)?, target.clone().cast(&vertex)?, weight.cast(&SqlType::Double)?];
        let types = [vertex.clone(), if result == "component" { vertex.clone() } else { SqlType::Double }];
        let results = types.map(|ty| (self.planner.new_id(), ty));
        let columns = ["vertex", result].into_iter().zip(&results);
        let columns = columns.map(|(name, (id, ty))| (name.into(), Expr::column(*id, ty.clone(), position))).collect();
        let code = BuiltIn::Graph { algorithm, has_text_vertices: vertex == SqlType::String };
        let step = Step::Graph { name: name.into(), code, edge: edge.into(), results: results.into() };
        Ok(Rows { relation: self.planner.step(step, vec![input], position)?, columns })
    }
}

fn vertex_type(given: &SqlType) -> Option<SqlType> {
    if given.is_integer() { Some(SqlType::BigInt) } else { Some(SqlType::String).filter(|text| text == given) }
}

fn damping(given: Expr) -> Result<f64> {
    let position = given.position;
    let number = given.ty.is_numeric().then(|| given.cast(&SqlType::Double)).transpose()?;
    match number.as_ref().and_then(Expr::constant) {
        Some(&ScalarValue::Float64(Some(damping @ 0.0..=MAX_DAMPING))) => Ok(damping),
        _ => Err(position.error(format!("the damping must be a constant from 0 to {MAX_DAMPING}"))),
    }
}

fn start(given: Expr, vertex: &SqlType) -> Result<String> {
    let fitting = given.constant().filter(|value| !value.is_null() && vertex_type(&given.ty).as_ref() == Some(vertex));
    let refusal = || given.position.error(format!("the vertex to start from must be a constant {vertex}"));
    fitting.map(ToString::to_string).ok_or_else(refusal)
}
