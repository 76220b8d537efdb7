//! The fill `poisoned`: NaN in every vector that attention has to ignore.

use super::settings::{AttentionSettings, Operand};
use crate::{Tensor, Tensors};

/// Under an arbitrary mask, this fill hides one key in so many from every query.
const HIDDEN_KEY_PERIOD: usize = 11;

pub(super) fn is_hidden_from_all(key: usize) -> bool {
    key % HIDDEN_KEY_PERIOD == 4
}

/// For each batch and token, whether it is a query of some sequence, or a key that some query may see.
fn tokens_in_use(settings: AttentionSettings, lengths: &Tensors, of_keys: bool) -> Vec<Vec<bool>> {
    let mut used = vec![vec![false; if of_keys { settings.sk } else { settings.sq }]; settings.stored_batch()];
    let is_masked = of_keys && settings.problem.choice("mask") == "arbitrary";
    for sequence in settings.sequences(lengths).into_iter().filter(|it| !it.queries.is_empty()) {
        let band = settings.band(&sequence, 0..sequence.queries.len());
        let keys = sequence.keys.start + band.start..sequence.keys.start + band.end;
        for token in if of_keys { keys } else { sequence.queries } {
            used[sequence.batch][token] = !(is_masked && is_hidden_from_all(token));
        }
    }
    used
}

/// The tensor that holds these operands. `lengths` has the prefix sums.
pub(super) fn vectors(settings: AttentionSettings, lengths: &Tensors, tensor: &Tensor, operands: &[Operand]) -> Tensor {
    let width = settings.width(operands[0]);
    let mut ignored = vec![false; tensor.len() / width];
    for &operand in operands {
        let (place, of_keys) = (settings.place(operand), operand.is_on_key_side());
        for (batch, tokens) in tokens_in_use(settings, lengths, of_keys).iter().enumerate() {
            for (token, _) in tokens.iter().enumerate().filter(|(_, is_used)| !**is_used) {
                let heads = if of_keys { settings.kv_heads } else { settings.heads };
                (0..heads).for_each(|head| ignored[place.row(batch, token, head)] = true);
            }
        }
    }
    tensor.with_nan_where(|i| ignored[i / width])
}

pub(super) fn lse(settings: AttentionSettings, lengths: &Tensors, tensor: &Tensor) -> Tensor {
    let used = tokens_in_use(settings, lengths, false);
    tensor.with_nan_where(|i| !used[i / settings.sq / settings.heads][i % settings.sq])
}
