//! The reference of a norm's backward pass.

use std::ops::Range;

use super::{applied_gamma, averaged, is_layernorm};
use crate::budget::{Ball, ColumnSums, Sum, reduce_bands, spans};
use crate::ops::keys::tensor;
use crate::ops::matrix_dims;
use crate::ops::ranks::{parts, ranks};
use crate::verdict::Comparison;
use crate::{Problem, Tensors};

pub fn compare(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let ((rows, cols), centred) = (matrix_dims(problem), is_layernorm(problem));
    let gamma = applied_gamma(problem, inputs);
    let band = |band: Range<usize>| {
        let mut dx = comparison.checker(&[tensor::DX]);
        let (mut dgamma, mut dbeta) = (ColumnSums::new(rows, cols), ColumnSums::new(rows, cols));
        let mut terms = Vec::new();
        for row in band {
            let mu = Ball::exact(if centred { inputs[tensor::MU].value(row) } else { 0.0 });
            let rsigma = Ball::exact(inputs[tensor::RSIGMA].value(row));
            let (mut along, mut level) = (Sum::new(cols), Sum::new(cols));
            terms.clear();
            for ((col, len), gamma) in spans(0..cols).zip(&gamma) {
                let dy = inputs[tensor::DY].tile(row * cols + col, len);
                let normalised = inputs[tensor::X].tile(row * cols + col, len).map(|x| (x - mu) * rsigma);
                let weighted = dy.zip(gamma, |dy, gamma| dy * gamma);
                along.add(&weighted.zip(&normalised, |w, n| w * n));
                level.add(&weighted);
                dgamma.add(col, &dy.zip(&normalised, |dy, n| dy * n));
                dbeta.add(col, &dy);
                terms.push((weighted, normalised));
            }
            let (along, level) = (averaged(problem, &along), if centred { level.mean() } else { Ball::exact(0.0) });
            for ((col, len), (weighted, normalised)) in spans(0..cols).zip(&terms) {
                let mut gradient = weighted.zip(
                    normalised,
                    #[inline(always)]
                    |w, n| (w - n * along - level) * rsigma,
                );
                if let Some(added) = inputs.get(tensor::DRESIDUAL) {
                    gradient = gradient.zip(&added.tile(row * cols + col, len), |own, added| own + added);
                }
                dx.expect(row * cols + col, &gradient);
            }
        }
        (dgamma, dbeta)
    };
    let of_rank = |rows| reduce_bands(rows, cols, &band, &|a, b| (a.0.merge(b.0), a.1.merge(b.1)));
    let (dgamma, dbeta): (Vec<_>, Vec<_>) = parts(rows, ranks(problem)).map(of_rank).unzip();
    let format = problem.dtype(tensor::GAMMA).format().expect("weights are floats");
    for (name, sums) in [(tensor::DGAMMA, dgamma), (tensor::DBETA, dbeta)] {
        comparison.expect(name, cols, |col| match &sums[..] {
            [whole] => whole.total(col),
            // Each rank stores its sum before they are added.
            _ => {
                let added =
                    |stored: &dyn Fn(Ball) -> Ball| Sum::of(sums.len(), |rank| stored(sums[rank].total(col))).total();
                added(&|sum| sum).hull(added(&|sum| sum.rounded_to(format)))
            }
        });
    }
}
