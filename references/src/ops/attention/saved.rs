//! The inputs `o` and `lse` of the backward pass: the exact results of the forward pass, rounded once.

use super::context::Context;
use super::exact::{self, Dropout};
use super::head::{Block, Head, map_blocks};
use super::settings::{AttentionSettings, Operand};
use crate::{Tensor, TensorSpec, Tensors};

/// The exact values of `o` or of `lse` in one block, as runs that each have the index at which they start.
pub fn runs(name: &str, head: &Head, block: &Block) -> Vec<(usize, Vec<f64>)> {
    let softmax = exact::softmax(head, block);
    if name == "lse" {
        return vec![(head.lse_index(block.queries.start), softmax.rows.iter().map(|row| row.lse()).collect())];
    }
    let o = exact::output(head, block, &Dropout::new(head, block).applied_to(softmax.p));
    let start = |query| head.context.vector_start(Operand::O, head.sequence, query, head.index);
    block.queries.clone().enumerate().map(|(row, query)| (start(query), o.row(row).to_vec())).collect()
}

pub fn saved(settings: AttentionSettings, inputs: &Tensors, spec: &TensorSpec) -> Tensor {
    let runs = |head: &Head, block: &Block| runs(spec.name, head, block);
    let mut values = vec![0.0; spec.elements()];
    for (start, run) in map_blocks(&Context::new(settings, inputs, None), runs).flatten() {
        values[start..start + run.len()].copy_from_slice(&run);
    }
    let unit = inputs.get("o_scale_inv").filter(|_| spec.name == "o").map_or(1.0, |scale| scale.value(0));
    Tensor::from_fn(spec.dtype, &spec.shape, |i| values[i] / unit)
}
