//! Finds the row that names the table's columns, and each column's place in it.

use arrow::datatypes::Fields as Columns;

use super::sample::{Row, Sample, is_number, is_typed};
use crate::column::excerpt;
use crate::files::{ENCODING_HINT, folded};
use crate::raw::check_utf8;

pub(super) struct Header<'a> {
    pub(super) delimiter: char,
    pub(super) row: &'a Row<'a>,
    /// For each column, the cells that name it.
    places: Vec<Vec<usize>>,
    /// A row above it that would be lost.
    pub(super) data_above: Option<&'a Row<'a>>,
}

impl<'a> Header<'a> {
    /// The first row that names every column, or else the one above the data that names most of them.
    ///
    /// With `is_declared` it is known that there is a header.
    pub(super) fn find(sample: &'a Sample<'a>, columns: &Columns, is_declared: bool) -> Option<Self> {
        let bare_names: Vec<_> = columns.iter().map(|column| folded(column.name())).collect();
        let has_types = columns.iter().any(|column| is_typed(column.data_type()));
        let (mut best, mut data_above) = (None::<Self>, None);
        for (index, row) in sample.rows.iter().enumerate() {
            let is_data = row.is_surely_data(columns);
            // In a single column of text, a name below the first row is just a value.
            if !(has_types && is_data || !has_types && columns.len() == 1 && index > 0 && !is_declared) {
                let places = places(row, columns, &bare_names);
                let header = Self { delimiter: sample.delimiter, row, places, data_above };
                let is_complete = header.named() == columns.len();
                if is_declared || header.is_convincing(&bare_names, has_types, index == 0) {
                    if is_complete {
                        return Some(Self { data_above: data_above.filter(|_| !is_declared), ..header });
                    } else if data_above.is_none() && best.as_ref().is_none_or(|best| best.named() < header.named()) {
                        best = Some(header);
                    }
                }
            }
            data_above = data_above.or(is_data.then_some(row));
        }
        best.or_else(|| {
            let (row, places) = (sample.rows.first().filter(|_| is_declared)?, vec![Vec::new(); columns.len()]);
            Some(Self { delimiter: sample.delimiter, row, places, data_above: None })
        })
    }

    /// Whether the names in the row are too many to be values that happen to equal them.
    fn is_convincing(&self, bare_names: &[String], has_types: bool, is_first: bool) -> bool {
        let named = || self.places.iter().zip(bare_names).enumerate().filter(|(_, (places, _))| !places.is_empty());
        // Single letters are common as values.
        let has_word = named().any(|(_, (_, name))| name.len() > 1);
        let has_number = || self.row.cells.iter().any(|cell| is_number(cell));
        match self.named() {
            0 => false,
            all if all == self.places.len() => has_word || has_types && !self.row.fits && !has_number(),
            _ if !has_word || has_number() => false,
            1 if has_types => !self.row.fits && self.row.width() > 1,
            1 => is_first && self.row.width() > 1 && named().all(|(column, (places, _))| places[0] == column),
            _ => true,
        }
    }

    /// How many of the columns it names.
    pub(super) fn named(&self) -> usize {
        self.places.iter().filter(|places| !places.is_empty()).count()
    }

    /// Whether reading by position gives each column that it names the right field.
    pub(super) fn is_in_order(&self) -> bool {
        self.places.iter().enumerate().all(|(column, places)| places.is_empty() || places.contains(&column))
    }

    /// For each field of a row, its column. The error starts with its line.
    pub(super) fn columns_by_field(&self, columns: &Columns) -> Result<Vec<Option<usize>>, String> {
        let (place, text, lines) = (self.row.place(), excerpt(self.row.text), self.row.lines.end);
        let by_position = format!("to read by position, set 'csv.header' = 'false' and 'csv.skip-rows' = '{lines}'");
        if let Some(data) = self.data_above {
            return Err(format!(
                "{place}: `{text}` looks like a header, but {} above it like data: set 'csv.header' to 'true' to \
                 drop what is above it, or to 'false' to read it as a row",
                data.place()
            ));
        }
        let missing = columns.iter().zip(&self.places).filter(|(_, places)| places.is_empty());
        let missing: Vec<_> = missing.map(|(column, _)| format!("`{}`", column.name())).collect();
        if !missing.is_empty() {
            check_utf8(self.row.text).map_err(|reason| format!("{place}: {reason}{ENCODING_HINT}"))?;
            let missing = missing.join(", ");
            let as_data = if self.row.fits { "; if it is data, set only the first" } else { "" };
            return Err(format!("{place}: the header `{text}` lacks {missing}: correct it, or {by_position}{as_data}"));
        }
        let mut by_field = vec![None; self.row.width()];
        for (index, (column, places)) in columns.iter().zip(&self.places).enumerate() {
            let name = column.name();
            if let [one, other, ..] = places[..] {
                let fields = format!("fields {} and {}", one + 1, other + 1);
                return Err(format!(
                    "{place}: the header has `{name}` twice, in {fields}: rename one, or {by_position}"
                ));
            }
            if let Some(other) = by_field[places[0]].replace(index) {
                let names = format!("`{}` or `{name}`", columns[other].name());
                return Err(format!(
                    "{place}: field {} may be {names}: spell it exactly, or {by_position}",
                    places[0] + 1
                ));
            }
        }
        Ok(by_field)
    }
}

/// A cell that spells a column's name exactly goes before those that are only like it, and to no other column.
fn places(row: &Row, columns: &Columns, bare_names: &[String]) -> Vec<Vec<usize>> {
    let (mut exact, mut alike) = (vec![Vec::new(); columns.len()], vec![Vec::new(); columns.len()]);
    for (place, cell) in row.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        if let Some((column, _)) = columns.find(cell) {
            exact[column].push(place);
            continue;
        }
        let bare = folded(cell);
        let named = bare_names.iter().zip(&mut alike).filter(|(name, _)| !bare.is_empty() && **name == bare);
        named.for_each(|(_, places)| places.push(place));
    }
    exact.into_iter().zip(alike).map(|(exact, alike)| if exact.is_empty() { alike } else { exact }).collect()
}
