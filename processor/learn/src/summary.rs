//! All the examples so far, as a few weighted points. Where two are joined into their mean, the scatter between them is
//! kept. That loses nothing of a linear regression, and little of the others if the right two are chosen.

use serde::{Deserialize, Serialize};

use crate::draws::Draws;
use crate::{BadExample, Model, Task, Term, Value, check, clusters, fault_of, regression};

/// Numbers and categories together. With the next two, a summary stays below the 1 MiB of an aggregate's state.
const MAX_TERMS: usize = 256;
const MAX_POINTS: usize = 512;
const MAX_COORDINATES: usize = 60_000;
/// Of each label. The second is below half of the least room for points.
const EXAMPLES_OF_A_TERM: usize = 8;
const ENOUGH_EXAMPLES: usize = 100;

/// Its fields are a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    task: Task,
    pub(crate) examples: u64,
    /// A feature's place, and one of its categories unless it is a number.
    terms: Vec<(usize, Option<String>)>,
    pub(crate) points: Vec<Point>,
    /// For each term, the sum of squares within the points. Empty until two are joined.
    pub(crate) spread: Vec<f64>,
    /// The same between any two of the label and the terms, weighted by the loss's second derivative. A lower triangle.
    curvature: Vec<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) weight: f64,
    pub(crate) label: f64,
    /// For each term.
    pub(crate) values: Vec<f64>,
}

/// Two points that could be joined.
pub(crate) struct Pair {
    pub(crate) places: (usize, usize),
    /// What the loss would forget.
    pub(crate) cost: f64,
    /// The loss's second derivative there.
    pub(crate) stiffness: f64,
}

/// A term's mean, and what it is divided by.
#[derive(Clone, Copy)]
pub(crate) struct Scaling {
    pub(crate) mean: f64,
    pub(crate) scale: f64,
    pub(crate) is_category: bool,
}

/// In the units of the features, and in the order of the summary's terms.
pub(crate) struct Fit {
    pub(crate) error: f64,
    pub(crate) intercept: f64,
    pub(crate) weights: Vec<f64>,
    pub(crate) centers: Vec<Vec<f64>>,
}

impl Scaling {
    pub(crate) fn apply(&self, value: f64) -> f64 {
        (value - self.mean) / self.scale
    }
}

impl Point {
    /// What a squared distance between the two counts for in their scatter.
    pub(crate) fn reduced_weight(&self, other: &Self) -> f64 {
        self.weight * other.weight / (self.weight + other.weight)
    }
}

fn in_triangle(row: usize, column: usize) -> usize {
    let (row, column) = (row.max(column), row.min(column));
    row * (row + 1) / 2 + column
}

impl Summary {
    /// Summaries that are merged must be of one task, and have the same kinds of features in the same order.
    pub fn of(task: Task, label: Option<f64>, features: Vec<Value>) -> Result<Self, BadExample> {
        let label = label.ok_or_else(|| BadExample("the label is missing".into()))?;
        fault_of(label).map_or_else(|| check(&features), |fault| Err(BadExample(format!("the label {fault}"))))?;
        let term = |(place, value)| match value {
            Value::Category(text) => ((place, Some(text)), 1.0),
            Value::Number(number) => ((place, None), number),
            Value::Missing => ((place, None), 0.0),
        };
        let (terms, values) = features.into_iter().enumerate().map(term).unzip();
        let points = vec![Point { weight: 1.0, label, values }];
        Ok(Self { task, examples: 1, terms, points, spread: Vec::new(), curvature: Vec::new() })
    }

    pub fn merge(&mut self, other: Self) {
        let places: Vec<_> =
            other.terms.into_iter().enumerate().map(|(hint, term)| self.place_of(term, hint)).collect();
        let kept = || places.iter().enumerate().filter_map(|(theirs, own)| Some((theirs, (*own)?)));
        for mut point in other.points {
            let theirs = std::mem::replace(&mut point.values, vec![0.0; self.terms.len()]);
            kept().for_each(|(from, to)| point.values[to] = theirs[from]);
            self.points.push(point);
        }
        if !other.spread.is_empty() {
            self.make_room_for_scatter();
            kept().for_each(|(from, to)| self.spread[to] += other.spread[from]);
        }
        if !other.curvature.is_empty() {
            let sides = Vec::from_iter([(0, 0)].into_iter().chain(kept().map(|(from, to)| (from + 1, to + 1))));
            for (count, row) in (1..).zip(&sides) {
                for column in &sides[..count] {
                    self.curvature[in_triangle(row.1, column.1)] += other.curvature[in_triangle(row.0, column.0)];
                }
            }
        }
        self.examples += other.examples;
        let room = MAX_POINTS.min(MAX_COORDINATES / self.terms.len().max(1));
        match self.task {
            Task::Linear => self.thin(1, |_| vec![Pair { places: (0, 1), cost: 0.0, stiffness: 1.0 }]),
            _ if self.points.len() <= room => {}
            Task::Logistic => match self.scarce_label() {
                Some(scarce) => {
                    let mut common = Vec::from_iter(self.points.extract_if(.., |point| point.label != scarce));
                    let seed = common.iter().flat_map(|point| point.values.first()).map(|value| value.to_bits());
                    Draws(seed.fold(self.examples, u64::wrapping_add)).sample(&mut common, room / 2);
                    self.points.append(&mut common);
                }
                None => {
                    let fit = regression::logistic(self, &self.scalings());
                    self.thin(room / 2, |points| regression::neighbours(points, &fit));
                }
            },
            Task::Clusters(_) => {
                let scalings = self.scalings();
                self.thin(room / 2, |points| clusters::neighbours(points, &scalings));
            }
        }
    }

    /// `names` are the features'.
    pub fn model(&self, names: &[String]) -> Model {
        let scalings = self.scalings();
        let mut order = Vec::from_iter(0..self.terms.len());
        order.sort_by_key(|&place| &self.terms[place]);
        let (kind, Fit { error, intercept, weights, mut centers }) = match self.task {
            Task::Linear => (Model::LINEAR, regression::linear(self, &scalings)),
            Task::Logistic => (Model::LOGISTIC, regression::logistic(self, &scalings)),
            Task::Clusters(count) => (Model::K_MEANS, clusters::fit(self, &scalings, count)),
        };
        centers.sort_by(|one, other| {
            let mut orderings = order.iter().map(|&place| one[place].total_cmp(&other[place]));
            orderings.find(|ordering| ordering.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
        });
        let term = |place: usize| {
            let (feature, category) = self.terms[place].clone();
            Term {
                feature: feature as i32 + 1,
                name: names.get(feature).cloned().unwrap_or_default(),
                category,
                scale: scalings[place].scale,
                weight: weights[place],
                centers: centers.iter().map(|center| center[place]).collect(),
            }
        };
        let terms = order.iter().copied().map(term).collect();
        Model { kind: kind.into(), examples: self.examples, error, intercept, terms }
    }

    /// Places count from the label, which is 0.
    pub(crate) fn curvature(&self, row: usize, column: usize) -> f64 {
        self.curvature.get(in_triangle(row, column)).copied().unwrap_or(0.0)
    }

    /// A label with too few examples for a fit to tell which points are alike. A sample then stands for the other's.
    fn scarce_label(&self) -> Option<f64> {
        let enough = (EXAMPLES_OF_A_TERM * (self.terms.len() + 1)).min(ENOUGH_EXAMPLES) as f64;
        let count = |label| self.points.iter().filter(|it| it.label == label).map(|it| it.weight).sum::<f64>();
        let rarer = f64::from(count(1.0) < count(0.0));
        (count(rarer) < enough).then_some(rarer)
    }

    /// `None` for a category that comes too late to have a term.
    fn place_of(&mut self, term: (usize, Option<String>), hint: usize) -> Option<usize> {
        if self.terms.get(hint) == Some(&term) {
            return Some(hint);
        }
        let known = self.terms.iter().position(|own| *own == term);
        known.or_else(|| {
            (self.terms.len() < MAX_TERMS).then(|| {
                self.terms.push(term);
                self.points.iter_mut().for_each(|point| point.values.push(0.0));
                if !self.spread.is_empty() {
                    self.make_room_for_scatter();
                }
                self.terms.len() - 1
            })
        })
    }

    fn make_room_for_scatter(&mut self) {
        self.spread.resize(self.terms.len(), 0.0);
        if !matches!(self.task, Task::Clusters(_)) {
            self.curvature.resize(in_triangle(self.terms.len() + 1, 0), 0.0);
        }
    }

    /// Numbers get a variance of 1. Categories are left as 0 and 1, or a rare one would outweigh all else.
    fn scalings(&self) -> Vec<Scaling> {
        let count = self.examples as f64;
        let scaling = |(place, (_, category)): (usize, &(usize, Option<String>))| {
            // Measured from one of its values, a constant has a variance of exactly 0.
            let origin = self.points[0].values[place];
            let offsets = || self.points.iter().map(|point| (point.weight, point.values[place] - origin));
            let shift = offsets().map(|(weight, offset)| weight * offset).sum::<f64>() / count;
            let between: f64 = offsets().map(|(weight, offset)| weight * (offset - shift) * (offset - shift)).sum();
            let deviation = ((between + self.spread.get(place).unwrap_or(&0.0)) / count).sqrt();
            let scale = if category.is_none() && deviation > 0.0 { deviation } else { 1.0 };
            Scaling { mean: origin + shift, scale, is_category: category.is_some() }
        };
        self.terms.iter().enumerate().map(scaling).collect()
    }

    /// Joins the cheaper of the pairs that `neighbours` offers, again and again, until `left` points are left.
    fn thin(&mut self, left: usize, neighbours: impl Fn(&[Point]) -> Vec<Pair>) {
        self.make_room_for_scatter();
        while self.points.len() > left {
            let (mut pairs, mut is_used) = (neighbours(&self.points), vec![false; self.points.len()]);
            pairs.sort_by(|one, other| one.cost.total_cmp(&other.cost));
            let mut excess = self.points.len() - left;
            for &Pair { places: (kept, gone), stiffness, .. } in &pairs[..pairs.len().div_ceil(2)] {
                if excess > 0 && !is_used[kept] && !is_used[gone] {
                    (is_used[kept], is_used[gone], excess) = (true, true, excess - 1);
                    self.join(kept, gone, stiffness);
                }
            }
            self.points.retain(|point| point.weight > 0.0);
        }
    }

    /// Leaves the second without weight.
    fn join(&mut self, kept: usize, gone: usize, stiffness: f64) {
        let Ok([kept, gone]) = self.points.get_disjoint_mut([kept, gone]) else { return };
        let (reduced, share) = (kept.reduced_weight(gone), gone.weight / (kept.weight + gone.weight));
        let of_terms = kept.values.iter().zip(&gone.values).map(|(own, other)| other - own);
        let gaps = Vec::from_iter([gone.label - kept.label].into_iter().chain(of_terms));
        kept.weight += std::mem::take(&mut gone.weight);
        kept.label += share * gaps[0];
        for ((value, spread), gap) in kept.values.iter_mut().zip(&mut self.spread).zip(&gaps[1..]) {
            *value += share * gap;
            *spread += reduced * gap * gap;
        }
        for (row, gap) in gaps.iter().enumerate().filter(|_| stiffness > 0.0) {
            let (cells, factor) = (&mut self.curvature[in_triangle(row, 0)..][..=row], stiffness * reduced * gap);
            cells.iter_mut().zip(&gaps).for_each(|(cell, other)| *cell += factor * other);
        }
    }
}
