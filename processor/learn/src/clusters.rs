//! k-means over a summary's points: Lloyd's algorithm from several k-means++ starts.

use nalgebra::DVector;

use crate::draws::Draws;
use crate::summary::{Fit, Pair, Point, Scaling, Summary};

const STARTS: usize = 8;
const CANDIDATES: usize = 6;
const MAX_ROUNDS: usize = 30;

fn scaled(points: &[Point], scalings: &[Scaling]) -> Vec<DVector<f64>> {
    let of = |point: &Point, term: usize| scalings[term].apply(point.values[term]);
    points.iter().map(|point| DVector::from_fn(scalings.len(), |term, _| of(point, term))).collect()
}

fn squared_distance(one: &DVector<f64>, other: &DVector<f64>) -> f64 {
    one.as_slice().iter().zip(other.as_slice()).map(|(one, other)| (one - other) * (one - other)).sum()
}

/// The first of the least, with its place.
pub(crate) fn least(values: impl Iterator<Item = f64>) -> Option<(usize, f64)> {
    values.enumerate().min_by(|one, other| one.1.total_cmp(&other.1))
}

/// Each point with the later one whose joining adds the least scatter, as in Ward's method.
pub(crate) fn neighbours(points: &[Point], scalings: &[Scaling]) -> Vec<Pair> {
    let places = scaled(points, scalings);
    let pair = |first: usize| {
        let cost = |second: usize| {
            points[first].reduced_weight(&points[second]) * squared_distance(&places[first], &places[second])
        };
        let (later, cost) = least((first + 1..points.len()).map(cost))?;
        Some(Pair { places: (first, first + 1 + later), cost, stiffness: 0.0 })
    };
    (0..points.len()).filter_map(pair).collect()
}

/// Each center is the best of a few that are drawn by their squared distance from the earlier ones.
fn start(places: &[DVector<f64>], weights: &[f64], count: usize, draws: &mut Draws) -> Vec<DVector<f64>> {
    let (mut centers, mut chances) = (Vec::new(), weights.to_vec());
    while centers.len() < count {
        let with = |chosen: usize| {
            let own = weights.iter().zip(places).map(|(weight, at)| weight * squared_distance(at, &places[chosen]));
            let left: Vec<_> =
                own.zip(&chances).map(|(own, it)| if centers.is_empty() { own } else { own.min(*it) }).collect();
            (left.iter().sum::<f64>(), chosen, left)
        };
        // Choosing the first as well would make all starts alike.
        let drawn = (0..if centers.is_empty() { 1 } else { CANDIDATES }).filter_map(|_| draws.choose(&chances));
        let Some((_, chosen, left)) = drawn.map(with).min_by(|one, other| one.0.total_cmp(&other.0)) else { break };
        chances = left;
        centers.push(places[chosen].clone());
    }
    centers
}

/// Moves the centers until they rest, and gives the sum of squared distances to them.
fn settle(places: &[DVector<f64>], weights: &[f64], centers: &mut [DVector<f64>]) -> f64 {
    let nearest = |centers: &[DVector<f64>]| -> (Vec<_>, Vec<_>) {
        places.iter().filter_map(|place| least(centers.iter().map(|center| squared_distance(place, center)))).unzip()
    };
    let (mut owners, mut distances) = nearest(centers);
    for _ in 0..MAX_ROUNDS {
        let mut held = vec![0.0; centers.len()];
        for ((&owner, place), weight) in owners.iter().zip(places).zip(weights) {
            held[owner] += weight;
            centers[owner].axpy(weight / held[owner], place, 1.0 - weight / held[owner]);
        }
        let former = owners;
        (owners, distances) = nearest(centers);
        if owners == former {
            break;
        }
    }
    distances.iter().zip(weights).map(|(distance, weight)| distance * weight).sum()
}

/// It has fewer than `count` centers if there are fewer distinct points.
pub(crate) fn fit(summary: &Summary, scalings: &[Scaling], count: usize) -> Fit {
    let (places, mut draws) = (scaled(&summary.points, scalings), Draws(0));
    let weights = Vec::from_iter(summary.points.iter().map(|point| point.weight));
    let tries = (0..STARTS).map(|_| {
        let mut centers = start(&places, &weights, count, &mut draws);
        (settle(&places, &weights, &mut centers), centers)
    });
    let (between, centers) = tries.min_by(|one, other| one.0.total_cmp(&other.0)).unwrap_or_default();
    let within: f64 = summary.spread.iter().zip(scalings).map(|(spread, it)| spread / it.scale / it.scale).sum();
    let unscaled =
        |center: &DVector<f64>| center.iter().zip(scalings).map(|(at, it)| at * it.scale + it.mean).collect();
    Fit {
        error: ((between + within) / summary.examples as f64).sqrt(),
        intercept: 0.0,
        weights: vec![0.0; scalings.len()],
        centers: centers.iter().map(unscaled).collect(),
    }
}
