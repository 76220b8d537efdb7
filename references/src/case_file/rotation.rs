//! RoPE as frameworks call it: with tables of cosines and sines in place of angles, and with heads before tokens.

use super::axes::{broadcast, sliced, swapped};
use super::draft::{Draft, has_same_values};
use crate::{Invalid, Tensor, ops};

pub(super) fn restate(draft: &mut Draft) -> Result<(), Invalid> {
    if draft.has("cos") && draft.has("sin") && !draft.has("freqs") {
        from_tables(draft)
    } else if draft.params.get("format").is_some_and(|format| format == "bhsd") {
        put_tokens_before_heads(draft)
    } else {
        Ok(())
    }
}

fn put_tokens_before_heads(draft: &mut Draft) -> Result<(), Invalid> {
    for name in [draft.op.slots()[0].name, draft.op.outputs()[0]] {
        let Some(tensor) = draft.tensors.get_mut(name) else { continue };
        *tensor = swapped(tensor, 1, 2)
            .ok_or_else(|| Invalid(format!("`{name}` has shape {:?}, and `bhsd` needs more axes", tensor.shape())))?;
    }
    draft.set("format", "bshd");
    draft.notes.push("indexes are in the order batch, token, head, channel".to_owned());
    Ok(())
}

/// Rounded tables are the cosines and sines of no angles, so the file becomes one of the op that takes tables.
fn from_tables(draft: &mut Draft) -> Result<(), Invalid> {
    let format = draft.params.shift_remove("format").map_or("sbhd".to_owned(), |it| super::container::as_text(&it));
    let (stated, name) = (draft.stated()?, draft.op.slots()[0].name);
    let shape =
        draft.tensors.get(name).ok_or_else(|| Invalid(format!("the input `{name}` is missing")))?.shape().to_vec();
    let (batch_axis, token_axis) = match (&*format, shape.len()) {
        ("sbhd", 4) => (Some(1), 0),
        ("bshd", 4) => (Some(0), 1),
        ("bhsd", 4) => (Some(0), 2),
        ("bhsd", 3) => (None, 1),
        ("sbhd" | "bshd" | "thd", 2 | 3) => (None, 0),
        _ => return Err(Invalid(format!("`{name}` has shape {shape:?}, which the format `{format}` does not fit"))),
    };
    let (interleaved, channels) = (stated.flag("interleaved"), shape[shape.len() - 1]);
    let rotary = Some(stated.number("rotary") as usize).filter(|&rotary| rotary > 0);
    let width = draft.tensors["cos"].rows_and_cols().1;
    // A table may have one column for each pair. A full one has each value twice.
    let is_doubled = |name: &str| {
        width.is_multiple_of(2)
            && has_same_values(&draft.tensors[name], &doubled(&halved(&draft.tensors[name], interleaved), interleaved))
    };
    let is_half =
        rotary.map_or(2 * width <= channels && !(is_doubled("cos") && is_doubled("sin")), |it| it == 2 * width);
    for table in ["cos", "sin"] {
        let own = if is_half { doubled(&draft.tensors[table], interleaved) } else { draft.tensors[table].clone() };
        let expanded = for_each_vector(&own, &shape, batch_axis, token_axis).ok_or_else(|| {
            let own = draft.tensors[table].shape();
            Invalid(format!(
                "`{table}` has shape {own:?}, which does not fit `{name}` {shape:?} in the format `{format}`"
            ))
        })?;
        draft.tensors.insert(table.to_owned(), expanded);
    }
    draft.op = ops::find(if name == "x" { "apply_rotary_fwd" } else { "apply_rotary_bwd" })?;
    draft.params.retain(|param, _| param == "interleaved");
    draft.notes.push(format!("it has `cos` and `sin`, so it is judged as {}", draft.op.name()));
    Ok(())
}

/// The table with its columns chosen by `column`.
fn with_columns(table: &Tensor, count: usize, column: impl Fn(usize) -> usize + Sync) -> Tensor {
    let (width, leading) = table.shape().split_last().unwrap_or((&1, &[]));
    Tensor::from_codes(table.dtype(), &[leading, &[count]].concat(), |i| {
        table.code(i / count * width + column(i % count))
    })
}

fn halved(table: &Tensor, interleaved: bool) -> Tensor {
    with_columns(table, table.rows_and_cols().1 / 2, |pair| if interleaved { 2 * pair } else { pair })
}

fn doubled(table: &Tensor, interleaved: bool) -> Tensor {
    let pairs = table.rows_and_cols().1;
    with_columns(table, 2 * pairs, |channel| if interleaved { channel / 2 } else { channel % pairs })
}

/// A row of the table for each vector of a tensor of this shape. The table is `[tokens, columns]`,
/// `[batch, tokens, columns]`, or has the tensor's own axes. It may have more tokens than the tensor.
fn for_each_vector(table: &Tensor, shape: &[usize], batch_axis: Option<usize>, token_axis: usize) -> Option<Tensor> {
    let (&width, leading) = table.shape().split_last()?;
    let mut own = vec![1; shape.len() - 1];
    let table = match (leading, batch_axis) {
        _ if leading.len() == own.len() => {
            own = leading.to_vec();
            table.clone()
        }
        (&[tokens] | &[1, tokens] | &[tokens, 1] | &[tokens, 1, 1], _) => {
            own[token_axis] = tokens;
            table.clone()
        }
        (&[batch, tokens], Some(axis)) => {
            (own[axis], own[token_axis]) = (batch, tokens);
            if axis > token_axis { swapped(table, 1, 2)? } else { table.clone() }
        }
        _ => return None,
    };
    let table =
        sliced(&table.reshaped(&[&own[..], &[width]].concat()), token_axis, 0..own[token_axis].min(shape[token_axis]));
    broadcast(&table, &[&shape[..shape.len() - 1], &[width]].concat())
}
