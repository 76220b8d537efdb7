//! Moves `k` and `v` between a paged cache and the dense tensors of the same problem without pages, which is all that the rest
//! of attention's reference knows.

use super::cache::Cache;
use super::settings::{AttentionSettings, Operand};
use crate::ops::keys::tensor;
use crate::{Fill, Role, Tensor, TensorSpec, Tensors};

/// The row in the dense tensor and that in the cache, for each vector of each key. `inputs` has the lengths and the table.
fn rows(settings: AttentionSettings, inputs: &Tensors, operand: Operand) -> Vec<[usize; 2]> {
    let (cache, place, mut rows) = (Cache::of(settings.problem), settings.place(operand), Vec::new());
    for sequence in settings.sequences(inputs) {
        for (position, token) in sequence.keys.clone().enumerate() {
            let cached = |head| cache.row(&inputs[tensor::PAGE_TABLE], sequence.index, position, head);
            rows.extend((0..settings.kv_heads).map(|head| [place.row(sequence.batch, token, head), cached(head)]));
        }
    }
    rows
}

/// `rest` with some of its rows replaced by rows of `source`.
fn with_rows(rest: &Tensor, source: &Tensor, moves: impl Iterator<Item = [usize; 2]>) -> Tensor {
    let (length, mut bytes) = (rest.dtype().bytes(rest.rows_and_cols().1), rest.bytes().to_vec());
    moves.for_each(|[from, to]| {
        bytes[to * length..][..length].copy_from_slice(&source.bytes()[from * length..][..length])
    });
    Tensor::from_bytes(rest.dtype(), rest.shape(), bytes)
}

/// The cache that holds a dense operand. Its unused slots hold other values, or under the fill `poisoned` NaN.
pub fn paged(
    settings: AttentionSettings,
    lengths: &Tensors,
    operand: Operand,
    dense: &Tensor,
    spec: &TensorSpec,
) -> Tensor {
    let stale = Fill::Normal.tensor(settings.problem.key("stale slots"), spec.dtype, &spec.shape);
    let stale = stale.with_nan_where(|_| settings.problem.fill == Fill::Poisoned);
    with_rows(&stale, dense, rows(settings, lengths, operand).into_iter())
}

/// The inputs, with dense tensors in place of the caches.
pub fn unpaged(settings: AttentionSettings, inputs: &Tensors) -> Tensors {
    let mut dense = inputs.clone();
    for (operand, name) in [(Operand::K, tensor::K), (Operand::V, tensor::V)] {
        let spec = settings.spec(operand, name, Role::In, inputs[name].dtype());
        let moves = rows(settings, inputs, operand).into_iter().map(|[dense, cached]| [cached, dense]);
        dense.insert(
            name.to_owned(),
            with_rows(&Tensor::from_codes(spec.dtype, &spec.shape, |_| 0), &inputs[name], moves),
        );
    }
    dense
}
