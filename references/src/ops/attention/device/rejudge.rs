//! The CPU's verdict on single vectors of attention's outputs.
//!
//! A vector of `o` or `dq` needs one row of scores, and the CPU works out all of it. One of `dk` or `dv` depends on every
//! query's whole row. For those it takes the sums over each row from the device, which the vectors of `dq` put to the test.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::pass::Figures;
use crate::budget::{Draws, Noisy};
use crate::device::Tile;
use crate::ops::attention::context::Context;
use crate::ops::attention::error::figures::QueryFigures;
use crate::ops::attention::error::gradients::for_sums_over_queries;
use crate::ops::attention::error::key_gradients::{KeyGradients, QueryNoise};
use crate::ops::attention::error::sums::Sums;
use crate::ops::attention::head::{BLOCK_QUERIES, Block, Group, Head};
use crate::ops::attention::panel::Panel;
use crate::ops::attention::settings::{Format, Operand};
use crate::ops::attention::vectors::ExpectedVector;
use crate::ops::attention::{backward, forward};
use crate::verdict::{Comparison, Rejudged};

/// A vector of an output, or an element of `lse`.
#[derive(Clone, Copy)]
pub struct Vector {
    /// `None` for `lse`.
    operand: Option<Operand>,
    pub sequence: usize,
    /// It counts from the start of the sequence.
    pub token: usize,
    /// For `dk` and `dv`, the first query head of the group.
    pub head: usize,
}

/// The vector with this element. For padding, the error says whether a kernel must write zeros there.
pub fn locate(context: &Context, output: &str, index: usize) -> Result<Vector, bool> {
    let settings = context.settings;
    let first = settings.first_operands().find(|&operand| settings.place(operand).gradient == output);
    let (operand, [batch, token, head]) = if output == "lse" {
        (None, [index / settings.sq / settings.heads, index % settings.sq, index / settings.sq % settings.heads])
    } else {
        let first = first.unwrap_or(Operand::O);
        let row = index / settings.width(first);
        let (operand, group) = (settings.owner(first, row), settings.group());
        let (tokens, group) = if operand.is_on_key_side() { (settings.sk, group) } else { (settings.sq, 1) };
        let (place, sizes) = (settings.place(operand), [settings.stored_batch(), tokens, settings.heads / group]);
        let along = |stride: usize, size: usize| (row - place.first).checked_div(stride).unwrap_or(0) % size;
        (
            Some(operand),
            [along(place.batch, sizes[0]), along(place.token, sizes[1]), along(place.head, sizes[2]) * group],
        )
    };
    let side = operand.unwrap_or(Operand::O);
    let Some(sequence) = context.sequences.iter().find(|it| it.batch == batch && it.tokens(side).contains(&token))
    else {
        let is_beyond =
            settings.format == Format::Thd && context.sequences.iter().all(|it| it.padding(side).end <= token);
        return Err(operand.is_some() && !is_beyond);
    };
    Ok(Vector { operand, sequence: sequence.index, token: token - sequence.tokens(side).start, head })
}

pub fn tiles(context: &Context, figures: &Figures, own: &Comparison, tiles: &[Tile]) -> Vec<Rejudged> {
    let (mut by_group, mut expected) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for (at, tile) in tiles.iter().enumerate() {
        match locate(context, tile.output, tile.window.start) {
            Ok(it) => by_group.entry((it.sequence, it.head / context.settings.group())).or_default().push((at, it)),
            Err(is_due) => {
                let channels = vec![if is_due { Noisy::default() } else { Noisy::UNDEFINED }; tile.window.len()];
                expected.insert(at, ExpectedVector { channels, draws: Draws::spread(0.0) });
            }
        }
    }
    expected.par_extend(by_group.into_par_iter().flat_map_iter(|((sequence, index), vectors)| {
        of_group(&Group::new(context, &context.sequences[sequence], index), figures, &vectors)
    }));
    let rejudge = |(tile, ExpectedVector { channels, draws }): (&Tile, ExpectedVector)| {
        own.rejudge(tile.output, tile.window, |own| own.checker(&[tile.output]).expect_drawn(0, &channels, draws))
    };
    tiles.iter().zip(expected.into_values()).map(rejudge).collect()
}

/// `vectors` come with numbers, which the results keep.
fn of_group(group: &Group, figures: &Figures, vectors: &[(usize, Vector)]) -> Vec<(usize, ExpectedVector)> {
    let (context, is_key) = (group.context, |vector: &Vector| vector.operand.is_some_and(Operand::is_on_key_side));
    let (keys, queries): (Vec<_>, Vec<_>) = vectors.iter().copied().partition(|(_, vector)| is_key(vector));
    let of_head = |index: usize| {
        let head = group.head(index);
        let upstream = context.settings.backward.then(|| context.panel(Operand::O, group.sequence, index));
        let own = queries.iter().filter(|(_, vector)| vector.head == index);
        let of_queries: Vec<_> = own.map(|&(at, vector)| (at, of_query(&head, upstream.as_ref(), vector))).collect();
        let of_key = |(_, vector): &(usize, Vector)| {
            let upstream = upstream.as_ref().expect("only the backward pass has a vector for each key");
            let part = of_key(&head, upstream, &figures[&[group.sequence.index, index]], vector.token);
            if group.heads().len() > 1 { part.stored(context) } else { part }
        };
        (of_queries, keys.iter().map(of_key).collect::<Vec<_>>())
    };
    let is_needed = |&index: &usize| !keys.is_empty() || queries.iter().any(|(_, vector)| vector.head == index);
    let (of_queries, parts): (Vec<_>, Vec<_>) = group.heads().into_par_iter().filter(is_needed).map(of_head).unzip();
    let add =
        |sums: Vec<KeyGradients>, parts: Vec<_>| sums.into_iter().zip(parts).map(|(sum, part)| sum.add(part)).collect();
    let of_keys = keys.iter().zip(parts.into_iter().reduce(add).unwrap_or_default());
    let of_keys = of_keys.map(|(&(at, vector), KeyGradients { dk, dv })| {
        (at, if vector.operand == Some(Operand::K) { dk } else { dv }.remove(0))
    });
    of_keys.chain(of_queries.into_iter().flatten()).collect()
}

fn of_query(head: &Head, upstream: Option<&Panel>, Vector { operand, token, .. }: Vector) -> ExpectedVector {
    // The query comes with the neighbour that it has in its whole block.
    let first = token - usize::from(token % BLOCK_QUERIES > 0);
    let (block, row) = (head.block(first..head.sequence.queries.len().min(first + 2)), token - first);
    if let Some(upstream) = upstream {
        let pass = backward::Pass::new(head.context);
        let (_, ds, deltas) = pass.weights(head, &block, upstream, true);
        return pass.dq(head, &block, &ds, &deltas).remove(row);
    }
    let mut expected = forward::expected(head, &block);
    let lse =
        ExpectedVector { channels: vec![Noisy { ball: expected.lse.at(row), noise: 0.0 }], draws: Draws::spread(0.0) };
    if operand.is_some() { expected.o.remove(row) } else { lse }
}

/// What one head adds to the gradients of one key.
fn of_key(head: &Head, upstream: &Panel, figures: &[QueryFigures], key: usize) -> KeyGradients {
    let (settings, pass) = (head.context.settings, backward::Pass::new(head.context));
    let [mut dk, mut dv] = [settings.d, settings.d_v].map(|width| Sums::for_keys(key..key + 1, width));
    for Block { queries, .. } in head.blocks(0..figures.len()).into_iter().filter(|block| block.keys.contains(&key)) {
        let block = Block { known: Some(figures[queries.clone()].to_vec()), queries, keys: key..key + 1 };
        let (kept_p, ds, deltas) = pass.weights(head, &block, upstream, true);
        dv.add_over_queries(&kept_p, upstream, &block);
        dk.add_over_queries(&for_sums_over_queries(ds, &deltas), &head.q, &block);
    }
    KeyGradients::new(head, upstream, [&dk, &dv], &QueryNoise::of_known(figures.iter().copied()))
}
