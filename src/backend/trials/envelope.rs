//! What many runs gave for an output that may differ between them. The verdict then sees each element's worst.

use rayon::prelude::*;
use te_check_references::Tensor;

use crate::bulk;

/// So many runs take about as much memory as their spreads.
const MOST_HELD: usize = 12;

pub struct Envelope {
    first: Tensor,
    runs: u32,
    /// The latest runs that differ from the first.
    held: Vec<Tensor>,
    /// Of the runs before those. It is empty if there are none.
    elements: Vec<Spread>,
}

/// One element's values, less the first run's.
#[derive(Clone, Copy, Default)]
struct Spread {
    least: f64,
    most: f64,
    sum: f64,
    /// A value that no difference describes: a NaN or an infinity that the first run did not give.
    stray: Option<f64>,
}

impl Envelope {
    pub fn of(first: &Tensor) -> Self {
        Self { first: first.clone(), runs: 1, held: Vec::new(), elements: Vec::new() }
    }

    pub fn add(&mut self, run: &Tensor) {
        self.runs += 1;
        self.held.extend((!bulk::equal(run.bytes(), self.first.bytes())).then(|| run.clone()));
        if self.held.len() == MOST_HELD {
            self.elements =
                (0..run.len()).into_par_iter().with_min_len(1 << 16).map(|index| self.spread(index)).collect();
            self.held.clear();
        }
    }

    fn spread(&self, index: usize) -> Spread {
        let (first, mut spread) = (self.first.value(index), self.elements.get(index).copied().unwrap_or_default());
        for value in self.held.iter().map(|run| run.value(index)).filter(|_| first.is_finite()) {
            if value.is_finite() {
                let step = value - first;
                (spread.least, spread.most) = (spread.least.min(step), spread.most.max(step));
                spread.sum += step;
            } else {
                spread.stray = Some(value);
            }
        }
        spread
    }

    /// For each element, the value that lies farthest from the mean of all runs.
    pub fn outliers(self) -> Tensor {
        if self.elements.is_empty() && self.held.is_empty() {
            return self.first;
        }
        let format = self.first.dtype().format().expect("only floats are summed with atomics");
        Tensor::from_codes(self.first.dtype(), self.first.shape(), |index| {
            let code = self.first.code(index);
            if self.elements.is_empty() && self.held.iter().all(|run| run.code(index) == code) {
                return code;
            }
            let Spread { least, most, sum, stray } = self.spread(index);
            let (first, mean) = (self.first.value(index), sum / f64::from(self.runs));
            let step = if mean - least > most - mean { least } else { most };
            // The code of a NaN tells poison from a computed one.
            if first.is_finite() { format.encode(stray.unwrap_or(first + step)).into() } else { code }
        })
    }
}

#[cfg(test)]
mod tests {
    use te_check_references::Dtype;

    use super::*;

    #[test]
    fn a_rare_value_is_kept_whichever_run_gave_it() {
        let tensor = |values: [f64; 4]| Tensor::from_fn(Dtype::F32, &[4], |i| values[i]);
        for later_runs in [1, 2 * MOST_HELD] {
            let mut envelope = Envelope::of(&tensor([9.0, 1.0, 1.0, 1.0]));
            envelope.add(&tensor([1.0, 1.25, 1.0, 1.0]));
            envelope.add(&tensor([1.0, -7.0, f64::INFINITY, 1.0]));
            (0..later_runs).for_each(|_| envelope.add(&tensor([1.25, 1.0, 1.0, 1.0])));
            assert_eq!(envelope.outliers(), tensor([9.0, -7.0, f64::INFINITY, 1.0]));
        }
    }
}
