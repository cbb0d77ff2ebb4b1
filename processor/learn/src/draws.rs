//! Random choices, by a linear congruential generator that no crate's update can change.

use crate::summary::Point;

pub(crate) struct Draws(pub(crate) u64);

impl Draws {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        self.0 >> 11
    }

    fn fraction(&mut self) -> f64 {
        self.next() as f64 / (1_u64 << 53) as f64
    }

    /// A place, with a chance in proportion to its value. `None` if all are 0.
    pub(crate) fn choose(&mut self, chances: &[f64]) -> Option<usize> {
        let mut left = self.fraction() * chances.iter().sum::<f64>();
        chances.iter().position(|chance| {
            left -= chance;
            left < 0.0
        })
    }

    /// Keeps about `count` at most, by systematic sampling. Each one's expected weight stays what it was.
    pub(crate) fn sample(&mut self, points: &mut Vec<Point>, count: usize) {
        // A stream with a period would otherwise beat against the sampling's.
        points.sort_by_cached_key(|_| self.next());
        let step = points.iter().map(|point| point.weight).sum::<f64>() / count as f64;
        let mut passed = self.fraction() * step;
        for point in points.iter_mut().filter(|point| point.weight < step) {
            passed += point.weight;
            point.weight = if passed >= step { step } else { 0.0 };
            passed -= point.weight;
        }
        points.retain(|point| point.weight > 0.0);
    }
}
