//! What many runs gave for an output that may differ between them. The verdict then sees each element's worst.

use rayon::prelude::*;
use te_check_references::Tensor;

use crate::bulk;

pub struct Envelope {
    first: Tensor,
    runs: u32,
    /// Empty while all runs agree.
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
        Self { first: first.clone(), runs: 1, elements: Vec::new() }
    }

    pub fn add(&mut self, run: &Tensor) {
        self.runs += 1;
        if bulk::equal(run.bytes(), self.first.bytes()) {
            return;
        }
        self.elements.resize(run.len(), Spread::default());
        self.elements.par_iter_mut().enumerate().with_min_len(1 << 16).for_each(|(index, spread)| {
            let (first, value) = (self.first.value(index), run.value(index));
            if first.is_finite() && value.is_finite() {
                let step = value - first;
                (spread.least, spread.most) = (spread.least.min(step), spread.most.max(step));
                spread.sum += step;
            } else if first.is_finite() {
                spread.stray = Some(value);
            }
        });
    }

    /// For each element, the value that lies farthest from the mean of all runs.
    pub fn outliers(self) -> Tensor {
        if self.elements.is_empty() {
            return self.first;
        }
        let format = self.first.dtype().format().expect("only floats are summed with atomics");
        Tensor::from_codes(self.first.dtype(), self.first.shape(), |index| {
            let Spread { least, most, sum, stray } = self.elements[index];
            let (first, mean) = (self.first.value(index), sum / f64::from(self.runs));
            let step = if mean - least > most - mean { least } else { most };
            // The code of a NaN tells poison from a computed one.
            if first.is_finite() { format.encode(stray.unwrap_or(first + step)).into() } else { self.first.code(index) }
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
        let mut envelope = Envelope::of(&tensor([9.0, 1.0, 1.0, 1.0]));
        envelope.add(&tensor([1.0, 1.25, 1.0, 1.0]));
        envelope.add(&tensor([1.0, -7.0, f64::INFINITY, 1.0]));
        envelope.add(&tensor([1.25, 1.0, 1.0, 1.0]));
        assert_eq!(envelope.outliers(), tensor([9.0, -7.0, f64::INFINITY, 1.0]));
    }
}
