//! Judges a dropout mask that the backend drew, over the scores that are visible.

use super::settings::AttentionSettings;
use crate::Tensors;
use crate::ops::dropout::compare_mask;
use crate::verdict::Comparison;

pub(super) fn compare(settings: AttentionSettings, inputs: &Tensors, own: &Comparison) {
    let Some(keep) = own.returned("keep") else { return };
    // A kernel need not draw where nothing is visible.
    let mut visible = vec![false; keep.len()];
    for sequence in settings.sequences(inputs) {
        for (head, query) in
            (0..settings.heads).flat_map(|head| (0..sequence.queries.len()).map(move |query| (head, query)))
        {
            let row = settings.score_place("keep").row(sequence.batch, sequence.queries.start + query, head);
            visible[row * settings.sk + sequence.keys.start..][settings.band(&sequence, query..query + 1)].fill(true);
        }
    }
    let strides = [
        ("key", 1),
        ("query", settings.sk),
        ("head", settings.sq * settings.sk),
        ("batch", settings.heads * settings.sq * settings.sk),
    ];
    compare_mask(own, &visible, &strides, settings.dropout());
}
