//! A batched product, as from `torch.bmm` or `torch.matmul`. It is a `grouped_gemm` whose groups have the same size.

use super::axes::{broadcast, swapped};
use super::draft::Draft;
use crate::{Dtype, Invalid, Tensor, ops};

/// The leading axes, and the last two.
fn matrices(tensor: &Tensor) -> Option<(&[usize], [usize; 2])> {
    tensor.shape().split_last_chunk().map(|(leading, &matrix)| (leading, matrix))
}

/// Turns a `gemm` whose matrices each have their own `b`, or whose `a` is transposed matrix by matrix, into groups.
/// In every other file, leading axes count as rows.
pub(super) fn stack(draft: &mut Draft) -> Result<(), Invalid> {
    let (problem, tensors) = (draft.stated()?, draft.tensors.clone());
    let (trans_a, trans_b) = (problem.flag("trans_a"), problem.flag("trans_b"));
    let [Some((of_a, a)), Some((of_b, b)), Some((leading, [m, n]))] =
        ["a", "b", "d"].map(|name| tensors.get(name).and_then(matrices))
    else {
        return Ok(());
    };
    let count = |axes: &[usize]| axes.iter().product::<usize>();
    let ([own_m, k], [own_k, own_n]) = (if trans_a { [a[1], a[0]] } else { a }, if trans_b { [b[1], b[0]] } else { b });
    let batch = count(leading);
    let (a_rows, b_rows) = (count(of_a) * a[0], count(of_b) * b[0]);
    let plain_a = if trans_a { [a[1], a_rows] } else { [a_rows, a[1]] };
    let plain_b = if trans_b { [b[1], b_rows] } else { [b_rows, b[1]] };
    let is_one_product = plain_a[1] == plain_b[0] && [plain_a[0], plain_b[1]] == [batch * m, n];
    if is_one_product || batch < 2 || (count(of_b) < 2 && !trans_a) {
        return Ok(());
    }
    if (own_m, own_k, own_n) != (m, k, n) {
        let [a, b, d] = ["a", "b", "d"].map(|name| tensors[name].shape());
        return Err(Invalid(format!(
            "`a` {a:?} and `b` {b:?} do not give `d` {d:?} as a batched product, with `trans_a` {trans_a} and `trans_b` {trans_b}"
        )));
    }
    if tensors["d"].is_empty() {
        return Err(Invalid("nothing in `d` could be judged: it has no elements".to_owned()));
    }

    let mut expand = |name: &str, last: &[usize]| {
        let Some(tensor) = tensors.get(name) else { return Ok(()) };
        // A per-tensor scale may be one number for all matrices, or one for each.
        let is_listed = last.is_empty() && tensor.len() == batch;
        let shape = [leading, last].concat();
        let expanded = if is_listed { Some(tensor.clone()) } else { broadcast(tensor, &shape) };
        let expanded = expanded.ok_or_else(|| {
            Invalid(format!("`{name}` has shape {:?}, which does not broadcast to {shape:?}", tensor.shape()))
        })?;
        draft.tensors.insert(name.to_owned(), expanded);
        Ok::<_, Invalid>(())
    };
    expand("a", &a)?;
    expand("b", &b)?;
    expand("c", &[m, n])?;
    match tensors.get("bias") {
        Some(bias) if bias.shape().len() > leading.len() + 1 => expand("bias", &[1, n])?,
        _ => expand("bias", &[n])?,
    }
    if problem.choice("recipe") == "tensor" {
        ["a_scale_inv", "b_scale_inv"].into_iter().try_for_each(|name| expand(name, &[]))?;
    }
    if trans_a {
        let turned = swapped(&draft.tensors["a"], 0, 1).expect("it has two axes");
        draft.tensors.insert("a".to_owned(), turned);
        draft.set("trans_a", false);
    }

    draft.op = ops::find("grouped_gemm")?;
    let is_default = |name: &str| problem.op.param(name).is_ok_and(|(_, it)| it.default == problem.param(name));
    draft.params.retain(|name, _| !is_default(name));
    draft.tensors.insert("groups".to_owned(), Tensor::from_fn(Dtype::I64, &[batch], |_| m as f64));
    draft
        .notes
        .push(format!("judged as a grouped_gemm of {batch} products: row r of `d` is row r % {m} of matrix r / {m}"));
    draft
        .inferred()
        .map(drop)
        .map_err(|error| Invalid(format!("a batched product is judged as a grouped_gemm: {error}")))
}
