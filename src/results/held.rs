//! The first rows of a changing result, in bounded memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use anyhow::Result;

use super::rows::{Cell, Rank, Row, Shape};

/// More than a terminal's line shows.
const MAX_CELL_CHARS: usize = 500;
/// Far more than a screen, so that rows can leave and others move up.
const MAX_BYTES: usize = 32 << 20;
/// Roughly what a row costs for each column besides its text, in its cells and in both copies of its rank.
const COLUMN_OVERHEAD: usize = 256;

/// Of rows that rank the same, the newest comes first.
type Place = (Vec<Rank>, Reverse<u64>);

pub(super) struct Held<'a> {
    shape: &'a Shape,
    /// Each with the hash of its key, or else of all its values.
    rows: BTreeMap<Place, (u64, Vec<Cell>)>,
    places: BTreeSet<(u64, Place)>,
    /// Rows from here on have been let go, so none is taken there again: it might show after a gap.
    horizon: Option<Place>,
    hasher: RandomState,
    arrivals: u64,
    room: isize,
    /// Held or not.
    pub(super) count: u64,
}

impl<'a> Held<'a> {
    pub(super) fn new(shape: &'a Shape) -> Self {
        let (rows, places, hasher) = Default::default();
        Self { shape, rows, places, horizon: None, hasher, arrivals: 0, room: MAX_BYTES as isize, count: 0 }
    }

    /// Takes a `row`, `insert`, `update` or `delete`.
    pub(super) fn apply(&mut self, event: &str, json: &str) -> Result<()> {
        let row = Row::parse(json)?;
        let identifying = self.shape.key.as_ref().unwrap_or(&self.shape.columns);
        let identity = self.hasher.hash_one(identifying.iter().map(|column| row.json(column)).collect::<Vec<_>>());
        if matches!(event, "update" | "delete") {
            self.count = self.count.saturating_sub(1);
            let first = self.places.range((identity, (Vec::new(), Reverse(u64::MAX)))..).next();
            if let Some((_, place)) = first.filter(|(found, _)| *found == identity).cloned() {
                self.remove(place);
            }
        }
        if event != "delete" {
            self.insert(identity, &row);
        }
        Ok(())
    }

    fn insert(&mut self, identity: u64, row: &Row<'_>) {
        (self.count, self.arrivals) = (self.count + 1, self.arrivals + 1);
        let place = (self.shape.rank(row, MAX_CELL_CHARS), Reverse(self.arrivals));
        if self.horizon.as_ref().is_some_and(|horizon| place >= *horizon) {
            return;
        }
        let cells: Vec<_> = self.shape.columns.iter().map(|it| row.cell(it).shortened(MAX_CELL_CHARS)).collect();
        self.room -= bytes(&cells);
        self.places.insert((identity, place.clone()));
        self.rows.insert(place, (identity, cells));
        while self.room < 0
            && let Some(last) = self.rows.keys().next_back().cloned()
        {
            self.horizon = Some(last.clone());
            self.remove(last);
        }
    }

    fn remove(&mut self, place: Place) {
        if let Some((identity, cells)) = self.rows.remove(&place) {
            self.room += bytes(&cells);
            self.places.remove(&(identity, place));
        }
    }

    /// Rows with no key and no order are a log, of which the latest are shown.
    pub(super) fn is_log(&self) -> bool {
        self.shape.key.is_none() && !self.shape.is_sorted()
    }

    pub(super) fn shown(&self, most: usize) -> Vec<&[Cell]> {
        let mut rows: Vec<_> = self.rows.values().take(most).map(|(_, cells)| cells.as_slice()).collect();
        if self.is_log() {
            rows.reverse();
        }
        rows
    }
}

fn bytes(cells: &[Cell]) -> isize {
    cells.iter().map(|cell| COLUMN_OVERHEAD + cell.text().len()).sum::<usize>() as isize
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_shown_is_always_the_start_of_the_whole_result() {
        let order = json!([{"column": "n", "descending": true}]);
        let shape = Shape::of(&json!({"columns": ["k", "n"], "key": ["k"], "order": order}));
        let (mut held, mut model) = (Held { room: 20 * 520, ..Held::new(&shape) }, BTreeMap::new());
        let mut random = StdRng::seed_from_u64(1);
        for step in 0..2000 {
            let (k, n) = (random.random_range(0..60), random.random_range(0..100) + step / 10);
            let (event, n) = match model.insert(k, n) {
                None => ("insert", n),
                Some(former) if n % 4 == 0 => model.remove(&k).map(|_| ("delete", former)).unwrap(),
                Some(_) => ("update", n),
            };
            held.apply(event, &json!({"k": k, "n": n}).to_string()).unwrap();
            let mut whole: Vec<_> = model.iter().map(|(k, n)| (Reverse(*n), *k)).collect();
            whole.sort();
            let shown: Vec<_> = held.shown(99).iter().map(|cells| cells[0].text().to_owned()).collect();
            assert_eq!(shown, whole[..shown.len()].iter().map(|(_, k)| k.to_string()).collect::<Vec<_>>());
            assert!(shown.len() <= 20 && (!shown.is_empty() || model.is_empty()) && held.count == model.len() as u64);
        }
    }

    #[test]
    fn a_log_shows_its_latest_rows_and_loses_one_copy_at_a_time() {
        let shape = Shape::of(&json!({"columns": ["n"]}));
        let mut held = Held::new(&shape);
        for (event, n) in [("row", 9), ("insert", 1), ("insert", 2), ("insert", 2), ("insert", 3), ("delete", 2)] {
            held.apply(event, &json!({"n": n}).to_string()).unwrap();
        }
        assert_eq!(held.shown(3).iter().map(|cells| cells[0].text()).collect::<Vec<_>>(), ["1", "2", "3"]);
    }
}
