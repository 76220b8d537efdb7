//! `amax_update`: delayed scaling's step, which rolls the amax history and computes the next scales.

use super::{BuiltIn, FP8, in_f32, required};
use crate::budget::Ball;
use crate::number::pow2;
use crate::verdict::Comparison;
use crate::{Dtype, DtypeChoice, Fill, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

pub(super) const AMAX_UPDATE: BuiltIn = BuiltIn {
    name: "amax_update",
    about: "Rolls each column of `history`, whose row 0 is the newest amax, and computes its next scale",
    dims: &["length", "scales"],
    slots: &[Slot::fixed("fp8", FP8, DtypeChoice::E4m3)],
    outputs: &["history_out", "scale_out"],
    param_groups: &[&[
        Param::choice("algorithm", &["max", "most_recent"], "Which amax of the history decides"),
        Param::integer("margin", 0, 0, 32, "Powers of two to leave free below the format's maximum"),
    ]],
    tensors,
    input,
    infer_settings: |problem, tensors| {
        let scales = required(tensors, "scale")?.len();
        problem.set_dim("length", required(tensors, "history")?.len() / scales.max(1))?;
        problem.set_dim("scales", scales)
    },
    products: |_| 0,
    reference,
};

fn tensors(problem: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
    let (length, scales) = (problem.dim("length"), problem.dim("scales"));
    if length == 0 {
        return Err(Invalid("the history needs a length of at least 1".to_owned()));
    }
    Ok(vec![
        TensorSpec::matrix("history", Role::In, Dtype::F32, length, scales),
        TensorSpec::per_column("scale", Role::In, Dtype::F32, scales),
        TensorSpec::matrix("history_out", Role::Updates("history"), Dtype::F32, length, scales),
        TensorSpec::per_column("scale_out", Role::Updates("scale"), Dtype::F32, scales),
    ])
}

fn input(problem: &Problem, spec: &TensorSpec, _: &Tensors) -> Tensor {
    let [length, scales] = spec.shape[..] else { return problem.draw(spec, Fill::Positive) };
    // Fills vary by row, and here each column is a story of its own.
    let signed = problem.fill.tensor(problem.key(spec.name), spec.dtype, &[scales, length]).transposed();
    Tensor::from_fn(spec.dtype, &spec.shape, |i| signed.value(i).abs())
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let (length, scales) = (problem.dim("length"), problem.dim("scales"));
    let history = |step: usize, col: usize| inputs["history"].value(step * scales + col);
    comparison.expect("history_out", length * scales, |i| match (i / scales, i % scales) {
        (0, _) => Ball::exact(0.0),
        (step, col) => Ball::exact(history((step + 1) % length, col)),
    });

    let target = problem.dtype("fp8").max_value() * pow2(-(problem.number("margin") as i32));
    let considered = if problem.choice("algorithm") == "max" { length } else { 1 };
    comparison.expect("scale_out", scales, |col| {
        let amax = (0..considered).map(|step| history(step, col)).fold(0.0, f64::max);
        let usable = amax > 0.0 && amax.is_finite();
        let scale = if usable { in_f32(target / amax) } else { inputs["scale"].value(col) };
        Ball::exact(if scale == f64::INFINITY { f32::MAX.into() } else { scale })
    });
}
