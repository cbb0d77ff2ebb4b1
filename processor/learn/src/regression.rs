//! Least squares, and logistic regression by Newton's method, both over scaled terms.

use nalgebra::{DMatrix, DVector};

use crate::summary::{Fit, Pair, Point, Scaling, Summary};

/// For each example. They only decide between fits that are equally good, as one-hot terms always are. The first is just
/// above the rounding, so that the gap between two timestamps can still be learned.
const NUMBER_PENALTY: f64 = 1e-14;
const CATEGORY_PENALTY: f64 = 1e-10;
/// On the squares of the scaled weights, as scikit-learn's default.
const LOGISTIC_PENALTY: f64 = 1.0;
/// Keeps it finite while all examples have one label.
const INTERCEPT_PENALTY: f64 = 1e-4;
/// A deviation of this many times the range of the middle 80% is that of a few outliers.
const OUTLYING_DEVIATION: f64 = 10.0;
const MAX_NEWTON_STEPS: usize = 50;
/// Of the loss: a step that would gain less is not taken.
const NEWTON_TOLERANCE: f64 = 1e-9;
const MAX_HALVINGS: usize = 30;

fn scaled_curvature(summary: &Summary, scalings: &[Scaling], size: usize) -> DMatrix<f64> {
    DMatrix::from_fn(size, size, |row, column| match (scalings.get(row), scalings.get(column)) {
        (Some(one), Some(other)) => summary.curvature(row + 1, column + 1) / one.scale / other.scale,
        _ => 0.0,
    })
}

/// Adds `ridge` to the diagonal, or more where rounding has left the matrix indefinite.
fn solve(matrix: &DMatrix<f64>, right: &DVector<f64>, ridge: f64) -> DVector<f64> {
    let identity = DMatrix::<f64>::identity(right.len(), right.len());
    let mut ridges = std::iter::successors(Some(ridge), |ridge| Some(ridge * 1e3)).take(10);
    let factors = ridges.find_map(|ridge| (matrix + &identity * ridge).cholesky());
    factors.map_or_else(|| DVector::zeros(right.len()), |factors| factors.solve(right))
}

fn unscaled(error: f64, at_mean: f64, scaled: &DVector<f64>, scalings: &[Scaling]) -> Fit {
    let weights: Vec<_> = scalings.iter().zip(scaled.iter()).map(|(scaling, weight)| weight / scaling.scale).collect();
    let offset: f64 = scalings.iter().zip(&weights).map(|(scaling, weight)| weight * scaling.mean).sum();
    Fit { error, intercept: at_mean - offset, weights, centers: Vec::new() }
}

/// The summary has one point.
pub(crate) fn linear(summary: &Summary, scalings: &[Scaling]) -> Fit {
    let (count, scatter) = (summary.examples as f64, scaled_curvature(summary, scalings, scalings.len()));
    let with_label = DVector::from_fn(scalings.len(), |term, _| summary.curvature(term + 1, 0) / scalings[term].scale);
    let ridges = scalings.iter().map(|it| if it.is_category { CATEGORY_PENALTY * count } else { 0.0 });
    let penalized = &scatter + DMatrix::from_diagonal(&DVector::from_iterator(scalings.len(), ridges));
    let weights = solve(&penalized, &with_label, NUMBER_PENALTY * count);
    let squares = summary.curvature(0, 0) - 2.0 * weights.dot(&with_label) + weights.dot(&(&scatter * &weights));
    unscaled((squares.max(0.0) / count).sqrt(), summary.points[0].label, &weights, scalings)
}

pub(crate) fn probability(margin: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-margin))
}

fn stiffness(margin: f64) -> f64 {
    probability(margin) * probability(-margin)
}

fn log_loss(point: &Point, margin: f64) -> f64 {
    point.weight * (margin.max(0.0) - point.label * margin + libm::log1p(libm::exp(-margin.abs())))
}

/// One wild value would otherwise inflate its term's scale for good, and the penalty then crush that term's weight.
fn logistic_penalty(summary: &Summary, term: usize, scaling: &Scaling) -> f64 {
    let mut sorted = Vec::from_iter(summary.points.iter().map(|point| (point.values[term], point.weight)));
    sorted.sort_by(|one, other| one.0.total_cmp(&other.0));
    let quantile = |share: f64| {
        let mut left = share * summary.examples as f64;
        let reached = sorted.iter().find(|(_, weight)| {
            left -= weight;
            left <= 0.0
        });
        reached.map_or(0.0, |(value, _)| *value)
    };
    let middle = (quantile(0.9) - quantile(0.1)) / scaling.scale;
    let has_outliers = !scaling.is_category && middle > 0.0 && middle * OUTLYING_DEVIATION < 1.0;
    if has_outliers { LOGISTIC_PENALTY * middle * middle } else { LOGISTIC_PENALTY }
}

pub(crate) fn logistic(summary: &Summary, scalings: &[Scaling]) -> Fit {
    let (points, terms) = (&summary.points, scalings.len());
    // The last column is the intercept's.
    let design = DMatrix::from_fn(points.len(), terms + 1, |point, term| {
        scalings.get(term).map_or(1.0, |scaling| scaling.apply(points[point].values[term]))
    });
    let within = scaled_curvature(summary, scalings, terms + 1);
    let penalty = |term| scalings.get(term).map_or(INTERCEPT_PENALTY, |it| logistic_penalty(summary, term, it));
    let penalties = DVector::from_fn(terms + 1, |term, _| penalty(term));
    let quadratic = &within + DMatrix::from_diagonal(&penalties);
    let loss = |weights: &DVector<f64>, quadratic: &DMatrix<f64>| {
        let at_points: f64 =
            points.iter().zip((&design * weights).iter()).map(|(it, margin)| log_loss(it, *margin)).sum();
        at_points + weights.dot(&(quadratic * weights)) / 2.0
    };

    let mut weights = DVector::zeros(terms + 1);
    for _ in 0..MAX_NEWTON_STEPS {
        let (margins, before) = (&design * &weights, loss(&weights, &quadratic));
        let of_points = |of: fn(&Point, f64) -> f64| {
            DVector::from_fn(points.len(), |at, _| points[at].weight * of(&points[at], margins[at]))
        };
        let gradient = design.tr_mul(&of_points(|it, margin| probability(margin) - it.label)) + &quadratic * &weights;
        let (stiffnesses, mut weighted) = (of_points(|_, margin| stiffness(margin)), design.clone());
        weighted.column_iter_mut().for_each(|mut column| column.component_mul_assign(&stiffnesses));
        let step = solve(&(weighted.tr_mul(&design) + &quadratic), &gradient, f64::EPSILON);
        if gradient.dot(&step) <= NEWTON_TOLERANCE * before {
            break;
        }
        let mut trials = (0..MAX_HALVINGS).map(|halvings| &weights - &step / f64::from(1 << halvings));
        let Some(better) = trials.find(|trial| loss(trial, &quadratic) < before) else { break };
        weights = better;
    }
    unscaled(loss(&weights, &within) / summary.examples as f64, weights[terms], &weights, scalings)
}

/// Points of one label that the fit scores most alike. Joining those hardly moves it.
pub(crate) fn neighbours(points: &[Point], fit: &Fit) -> Vec<Pair> {
    let margin = |point: &Point| fit.intercept + point.values.iter().zip(&fit.weights).map(|(x, w)| x * w).sum::<f64>();
    let mut ranked = Vec::from_iter(points.iter().enumerate().map(|(place, point)| (place, point, margin(point))));
    ranked.sort_by(|one, other| one.1.label.total_cmp(&other.1.label).then(one.2.total_cmp(&other.2)));
    let pair = |&[(first, one, low), (second, other, high)]: &[(usize, &Point, f64); 2]| {
        let (gap, share) = (high - low, other.weight / (one.weight + other.weight));
        let steepest = stiffness(low.max(0.0).min(high));
        let cost = one.reduced_weight(other) * steepest * gap * gap;
        (one.label == other.label).then(|| Pair {
            places: (first, second),
            cost,
            stiffness: stiffness(low + share * gap),
        })
    };
    ranked.array_windows().filter_map(pair).collect()
}
